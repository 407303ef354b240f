"""What is done to the runs in float64, before a float32 network sees them.

A regression takes out all that is linear, and the network models its whitened residual. So an
untrained network is already right for a linear model, however narrow the posterior.
"""

from dataclasses import dataclass

import numpy as np

from hpcal.arrays import Floats
from hpcal.covariance import Covariance
from hpcal.methods import RoundsPlan
from hpcal.methods.linear import Cloud
from hpcal.methods.neural.regression import Regression
from hpcal.methods.neural.scaling import Scaling, squashed

FEWEST_FEATURES = 64  # that more outputs are reduced to, or twice the parameters
FEWEST_MODELLED = 40  # the same, for a likelihood
RUNS_PER_NOISY_FEATURE = 150  # with fewer, a network learns its runs by their noise
FEW = 12  # features, which any number of runs affords
LEAST_PLAIN = 0.8  # of the runs


def _no_noise(size: int) -> Covariance:
    return Covariance(np.zeros(size))


@dataclass(frozen=True)
class Frame:
    """Points are parameters. Values are outputs after `scaling`, and noise is added to them."""

    scaling: Scaling
    reduction: Scaling | None  # from the values to the features, where the values are a series
    spread: Cloud  # of the points
    regression: Regression  # of the points on the features; the reverse for a likelihood

    @staticmethod
    def of(points: Floats, outputs: Floats, noise: Covariance, plan: RoundsPlan) -> Frame:
        size, is_series, is_likelihood = points.shape[1], plan.learns_summary, plan.name == "nle"
        most = max(FEWEST_MODELLED if is_likelihood else FEWEST_FEATURES, 2 * size)
        by_runs = max(len(points) // RUNS_PER_NOISY_FEATURE, FEW, 2 * size)
        affordable = most if is_likelihood else min(by_runs, most)
        if is_series:
            scaling = Scaling.of(outputs, noise, outputs.shape[1], outputs.shape[1])
        else:
            scaling = Scaling.of(outputs, noise, most, affordable)
        values, noise, reduction = scaling(outputs), scaling.noise(noise), None
        if is_series:
            reduction = Scaling.of(values, noise, most, affordable)
            values, noise = reduction(values), reduction.noise(noise)
        # Beside later rounds, some runs of the first are freaks, and squashing would bend the line.
        is_plain = np.all(squashed(values) == values, axis=1)
        if not plan.is_amortised and is_plain.mean() > LEAST_PLAIN:
            points, values = points[is_plain], values[is_plain]
        spread = Cloud.of(points)
        if is_likelihood:
            regression = Regression.of(
                spread.whiten(points), squashed(values), _no_noise(size), noise
            )
        else:
            regression = Regression.of(squashed(values), points, noise, _no_noise(size))
        return Frame(scaling, reduction, spread, regression)

    def features(self, values: Floats) -> Floats:
        return squashed(self.reduction(values) if self.reduction else values)

    def posterior_pairs(self, points: Floats, values: Floats) -> tuple[Floats, Floats]:
        """The targets and the context, from (..., n, p) points and n values or one."""
        features = self.features(values)
        expected = self.regression.colour(np.zeros(points.shape[-1]), features)
        context = [features, squashed(self.spread.whiten(expected))]
        context += [squashed(values)] if self.reduction else []
        return self.regression.whiten(points, features), np.concatenate(context, axis=1)

    def likelihood_pairs(self, points: Floats, values: Floats) -> tuple[Floats, Floats]:
        inputs = self.spread.whiten(points)
        return self.regression.whiten(self.features(values), inputs), inputs
