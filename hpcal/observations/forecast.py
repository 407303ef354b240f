"""What a prediction stores beside a run's output, which may go on past the observations."""

from dataclasses import dataclass

from hpcal.arrays import Floats, Mask
from hpcal.observations.summaries import Comparison


@dataclass(frozen=True)
class Forecast(Comparison):
    window: int | None = None  # the values that were compared, if the model is not the run's own

    @property
    def changes_series(self) -> bool:
        """Else the output is the series itself."""
        hides = any(latent.span for latent in self.latents)
        return bool(self.to_months or hides or self.running_mean > 1 or self.takes_anomalies)

    def are_gaps(self, marked: Mask) -> bool:
        within = marked[: self.window]
        return within.sum() == marked.sum() and super().are_gaps(within)

    def arrays(self, output: Floats) -> dict[str, Floats]:
        if len(output := output[: self.window]) < (self.window or 0):
            return {}
        series = {"series": self.with_gaps(self.series(output))} if self.changes_series else {}
        return super().arrays(output) | series
