"""`check`: whether a run's posterior holds up against the real model."""

import math
import os
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from hpcal import stop
from hpcal.errors import BadInput, Damaged
from hpcal.job.job import JobSource
from hpcal.results import Status, status
from hpcal.runtime.pool import Pool, open_pool
from hpcal.runtime.predicting import Predictor
from hpcal.runtime.progress import Progress
from hpcal.runtime.trials import Trial, Trials
from hpcal.scores import ranks
from hpcal.scores.predictive import FEWEST_RUNS, PredictiveCheck, check_predictions
from hpcal.seeds import Stage, generator
from hpcal.store import hdf5
from hpcal.store.claims import claiming
from hpcal.store.seals import glance
from hpcal.text.analysis import cost_text

USUAL_ANSWERS = 500  # trials of a network that is reused, or the run's own budget if that is less
MOST_TRIALS = 10_000


@dataclass(frozen=True)
class Cost:
    """Of what is not stored yet, at the calibration's own pace."""

    trials: int
    reuses_network: bool
    runs: int  # of the model, at most
    worker_seconds: float | None  # in those runs
    method_seconds: float  # on rank 0


@dataclass(frozen=True)
class Check:
    status: Status  # of the calibration, in the light of this check
    cost: Cost
    enough_trials: int  # for a verdict, given how many are left out
    cost_of_enough: Cost
    calibration: ranks.RankCheck | None  # None in a dry run, as is the next
    predictive: PredictiveCheck | None
    left_out: dict[str, int]  # trials, by their verdict
    first_failure: str = ""

    @property
    def verdict(self) -> str:
        return self.status.check

    def to_dict(self) -> dict[str, Any]:
        return self.status.findings() | {
            "cost": asdict(self.cost),
            "calibration": self.calibration and self.calibration.to_dict(),
            "predictive": self.predictive and asdict(self.predictive),
            "left_out": self.left_out,
        }


def check(
    run: str | os.PathLike[str],
    *,
    trials: int | None = None,
    draws: int | None = None,
    job: JobSource | None = None,
    dry_run: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> Check | None:
    """Run the model at that many posterior `draws`, and make that many twin experiments.

    Each of the `trials` repeats the calibration, so by default there are none. An npe network that
    learned from the prior answers each at once. Under an MPI launcher every rank makes this call,
    and all but rank 0 get None.
    """
    with open_pool(workers) as pool:
        if pool is None:
            return None
        with stop.interruptible():
            checker = Checker(Predictor(run, job), trials, draws)
        if dry_run:
            return Check(
                checker.run.summary.status, checker.cost, *checker.enough(), None, None, {}
            )
        with Progress(shown=progress) as bar:
            return checker.check(pool, bar)


class Checker:
    def __init__(self, run: Predictor, trials: int | None, draws: int | None) -> None:
        if not run.summary.has_posterior:
            raise BadInput(
                "eki gives a best fit, and no posterior to check: calibrate with ces for one. "
                "`hpcal predict` runs the model at the best fit"
            )
        if draws is not None and draws < FEWEST_RUNS:
            raise BadInput(f"a predictive check needs {FEWEST_RUNS} draws, and has {draws}")
        self.run, self.trials, self.request = run, Trials(run), run.request(draws)
        with suppress(Damaged):  # a weaker test must not take the place of an earlier one
            earlier = glance(run.folder.check_result)["draws"]
            if draws is None or draws < earlier:
                self.request = run.request(earlier)
        usual = min(USUAL_ANSWERS, run.record.plan.simulations) * self.trials.reuses_network
        self.count = usual if trials is None else trials
        if not 0 <= self.count <= MOST_TRIALS:
            raise BadInput(f"trials must be from 0 to {MOST_TRIALS}, and is {self.count}")

    @property
    def cost(self) -> Cost:
        return self._cost(self.count, self.request.count * (not self.request.is_made()))

    def enough(self, made: int = 0, counted: int = 0) -> tuple[int, Cost]:
        count = math.ceil(ranks.FEWEST_TRIALS * (made + 1) / (counted + 1))
        return count, self._cost(count, 0)

    def _cost(self, count: int, predictions: int) -> Cost:
        left, reuses, own = self.trials.left_of(count), self.trials.reuses_network, self.run
        repeats, each = left * (not reuses), own.seconds_per_run
        runs, seconds = (
            predictions + left + repeats * own.record.plan.simulations,
            own.summary.status.seconds,
        )
        thinking = repeats * (seconds["storing"] + seconds["updating"] + seconds["concluding"])
        return Cost(left, reuses, runs, each and each * runs, thinking)

    def check(self, pool: Pool, progress: Progress) -> Check:
        folder, cost = self.run.folder, self.cost
        if cost.runs:
            progress.say(f"this check makes {cost_text(cost)}")
        with claiming(folder.check, pool.is_this_process), pool.supervised():
            predictive = self._predictive(pool, progress)
            trials = self.trials.made(self.count, pool, progress)
            # What matters is whether results with a verdict as good as this run's can be trusted.
            flagged = {"failed", "misfit"} | {"unreliable"} - {glance(folder.posterior)["verdict"]}
            calibration = self._ranked([each for each in trials if each.verdict not in flagged])
            left_out = dict(Counter(each.verdict for each in trials if each.verdict in flagged))
            contents = vars(calibration.ranks) | {
                "predictive": asdict(predictive),
                "table": calibration.table,
            }
            facts = {
                "calibration": calibration.verdict,
                "calibration_findings": calibration.findings(),
                "is_overconfident": calibration.is_overconfident,
                "predictive": predictive.verdict,
                "draws": self.request.count,
                "predictive_findings": predictive.findings(),
            }
            hdf5.save(folder.check_result, contents | {"left_out": left_out}, **facts)
        reason = next((each.reason for each in trials if each.reason), "")
        enough = self.enough(len(trials), calibration.trials)
        return Check(status(folder.path), cost, *enough, calibration, predictive, left_out, reason)

    def _predictive(self, pool: Pool, progress: Progress) -> PredictiveCheck:
        with hdf5.reading(self.run.run(self.request, pool, progress).file, pool.map) as file:
            summaries = file["summary"][()]
        rng = generator(self.run.record.job["seed"], Stage.SCORES)
        return check_predictions(self.run.record.observed, summaries, rng)

    def _ranked(self, trials: list[Trial]) -> ranks.RankCheck:
        truths, draws = np.array([each.truth for each in trials]), [each.draws for each in trials]
        names = [*self.run.summary.draws]
        return ranks.judged(ranks.Ranks.of(names, truths, draws, self.run.record.job["seed"]))
