"""Inference methods: each is a state and pure functions, and knows nothing of MPI or files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from hpcal.arrays import Floats, Integers, Mask
from hpcal.covariance import Covariance
from hpcal.priors import Prior

NOISE_FLOOR = 1e-6  # of an output's spread under the prior
RUNS_FOR_FLOOR = 5000

# How a method got on, for the figures: arrays by topic and name.
type Traces = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Observed:
    names: list[str]
    values: Floats  # (d,), after the summary
    noise: Covariance  # Γ, with any stated discrepancy; zero where the model draws its own noise
    series: Floats  # before the summary, with NaN in its gaps; empty for ready statistics
    floor: Floats | float = 0.0  # the part of Γ's diagonal that the user did not state
    latent_truth: dict[str, float] = field(default_factory=dict)  # of a twin experiment
    running_mean: int = 1  # the months of which each value of the series is the mean
    are_anomalies: bool = False  # whether the series was rid of its monthly means
    first_month: int | None = None  # of a monthly series, since January of the year 0


@dataclass(frozen=True)
class KalmanPlan:
    MOST_FAILURES: ClassVar[float] = 2 / 3  # of a batch: an ensemble needs its members
    RUNS_PER_LENGTH: ClassVar[float] = 0  # of the emulator's kernel, at least

    ensemble: int
    iterations: int
    draws: int
    start: str = "eki"  # ces's first stage
    kernel: str = "matern52"
    train_on: int = 3  # the last iterations, in the classic form
    localisation: bool = False  # eki's, as is inflation
    inflation: bool = False

    @property
    def simulations(self) -> int:
        return self.ensemble * self.iterations


@dataclass(frozen=True)
class RoundsPlan:
    """Of the neural methods and abc. The rounds share what is left of the budget equally."""

    MOST_FAILURES: ClassVar[float] = 0.95  # draws of the prior only need to be enough

    name: str
    simulations: int
    rounds: int
    draws: int
    estimator: str = "nsf"
    proposal: str = "truncated"
    start: str = "prior"
    ensemble: int = 0  # of eki, where that comes first, as are the iterations
    iterations: int = 0
    learns_summary: bool = False
    device: str = "auto"
    keep: int | None = None  # abc's

    @property
    def is_amortised(self) -> bool:
        """Runs from the whole prior serve any observations."""
        return self.name == "npe" and self.start == "prior"

    @staticmethod
    def smallest_round(parameters: int) -> int:
        return max(50, 5 * parameters)


@dataclass(frozen=True)
class DesignPlan:
    """Of boed. Runs that it is given count toward the budget."""

    MOST_FAILURES_IN_A_ROW: ClassVar[int] = 10  # its batches may be small, and its runs are dear
    RUNS_PER_LENGTH: ClassVar[float] = 2
    ROUNDING: ClassVar[float] = 0.01  # in the prior's sds: a run so near a proposed one is that one

    simulations: int
    batch: int
    opening: int  # runs that are spread over the prior, before the first emulator
    draws: int
    design: str = "adaptive"
    rule: str = "log_variance"
    kernel: str = "matern52"
    latents: int = 0

    @staticmethod
    def fewest_runs(parameters: int) -> int:
        """For the emulator's plane, and a few errors about it."""
        return parameters + 4


type Plan = KalmanPlan | RoundsPlan | DesignPlan


def _no_rows() -> Floats:
    return np.empty((0, 0))


@dataclass(frozen=True)
class Stock:
    """The parameters of another run's stored runs that no batch holds yet, in the user's units.

    A proposed row that equals one of them is copied instead of simulated.
    """

    prior_draws: Floats = field(default_factory=_no_rows)  # (n, p): independent, failed ones too
    others: Floats = field(default_factory=_no_rows)  # (m, p), the oldest first
    salt: int = 0  # keeps this run's random streams from the other's, also once all is taken

    def joined(self, parameters: int) -> Floats:
        return np.concatenate([x.reshape(-1, parameters) for x in (self.prior_draws, self.others)])


@dataclass(frozen=True)
class Problem[AnyPlan: Plan = KalmanPlan]:
    prior: Prior
    observed: Observed
    plan: AnyPlan
    stock: Stock = field(default_factory=Stock)

    def with_noise_floor(self, first: Runs) -> Self:
        """An output without any error would squeeze the posterior down to rounding errors."""
        if not len(rows := np.flatnonzero(first.sound)[:RUNS_FOR_FLOOR]):
            return self
        low, high = np.quantile(first.summary[rows], [0.25, 0.75], axis=0)
        floor = np.where(self.observed.noise.variances > 0, 0, NOISE_FLOOR * (high - low)) ** 2
        noise, floor = self.observed.noise.plus(floor), self.observed.floor + floor
        return replace(self, observed=replace(self.observed, noise=noise, floor=floor))


@dataclass(frozen=True)
class Runs:
    """Stored runs, oldest first."""

    theta: Floats  # (n, p)
    summary: Floats  # (n, d)
    sound: Mask  # False for a failed run
    latent: Floats | None = None  # (n, quantities), where the job names any

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, rows: slice | Mask | Integers) -> Runs:
        return Runs(*(column[rows] for column in self._columns))

    @property
    def _columns(self) -> list[Any]:
        return [column for column in vars(self).values() if column is not None]

    @staticmethod
    def joined(batches: Sequence[Runs]) -> Runs:
        columns = zip(*(runs._columns for runs in batches), strict=True)
        return Runs(*map(np.concatenate, columns))


@dataclass(frozen=True)
class Conclusion:
    draws: Floats  # (chain, draw, p), in the user's units
    verdict: str  # "ok", "misfit", "unreliable", "gaussian" or "best_fit"
    warnings: list[str]
    diagnostics: dict[str, Any]
    by_parameter: dict[str, Floats]  # each (p,): map or best_fit, and any of r_hat and ess
    sample_stats: dict[str, Floats]  # each (chain, draw)
    traces: Traces = field(default_factory=dict)
    estimator: Any = None  # a state that answers other observations too
    latent: Floats | None = None  # (chain, draw, quantities)
    latent_prior: Floats | None = None  # at the prior's even draws


class Method(Protocol):
    """A module of `hpcal.methods`. Its `State` is one that `hpcal.methods.state` can flatten.

    It may also have `prior_draws(problem, state) -> int`: how many leading rows of the batch now
    proposed are independent draws of the prior. Another run can then reuse them as such. And it may
    have `traces(state) -> Traces`, which are stored with each checkpoint and with the posterior.
    """

    State: Any

    def start(self, problem: Problem[Any], rng: np.random.Generator) -> Any: ...

    def propose(self, problem: Problem[Any], state: Any) -> Floats | None:
        """The next batch, (n, p): empty while there is thinking to do, and None at the end."""
        ...

    def update(
        self, problem: Problem[Any], state: Any, batches: Sequence[Runs], rng: np.random.Generator
    ) -> Any:
        """The next state, after a piece of work whose size is set by counts, never by the clock.

        It is called after each batch, and again for as long as the proposal is empty. Empty batches
        are not among `batches`. Calls that see the same batches share one continuing generator.
        """
        ...

    def conclude(
        self, problem: Problem[Any], state: Any, batches: Sequence[Runs], rng: np.random.Generator
    ) -> Conclusion: ...
