"""A method's sizes: those that the job left out are filled in, within its budget."""

import math
from typing import TYPE_CHECKING

from hpcal.methods import DesignPlan, KalmanPlan, RoundsPlan

if TYPE_CHECKING:
    from hpcal.job.method import MethodSettings

MOST_SIMULATIONS = 10_000_000
USUAL_ENSEMBLE = 100
MEMBERS_PER_PARAMETER = 10
USUAL_ITERATIONS = 10
ITERATIONS_TO_CONVERGE = 30  # a cap, for the methods that stop by themselves
SWEEPS = 8  # through all the parameters, by an ensemble that cannot span them
KALMAN_OPTIONS = {"start", "kernel", "train_on", "localisation", "inflation"}

USUAL_SIMULATIONS = 10_000
USUAL_ROUNDS = 4
KALMAN_SHARE = 0.25  # of the budget, at most, unless the job sizes eki itself
KALMAN_ITERATIONS = 8
ROUNDS_OPTIONS = {"estimator", "proposal", "start", "device", "keep"}

MOST_DESIGNED = 2500  # one exact emulator learns from them all
MOST_OPTIMISED = 500  # together, by gradients
DESIGNED_PER_PARAMETER, FEWEST_USUALLY_DESIGNED = 10, 60
USUAL_DESIGN_ROUNDS = 12
OPENING_SHARE = 1 / 3


def kalman_plan(method: MethodSettings, parameters: int) -> KalmanPlan:
    ensemble, iterations = _sizes(method, parameters)
    runs, budget = ensemble * iterations, method.simulations or MOST_SIMULATIONS
    if runs > budget:
        raise ValueError(
            f"method: {ensemble} members x {iterations} iterations is over the budget of "
            f"{budget} simulations"
        )
    if ensemble < (smallest := _smallest_ensemble(method, parameters)):
        name = method.name + (f" with start = {method.start}" if method.start else "")
        raise ValueError(f"method: {name} needs an ensemble of at least {smallest} here")
    if method.name == "ces" and runs < (fewest := 4 * (parameters + 1)):
        raise ValueError(f"method: ces needs at least {fewest} simulations for its emulator")
    options = method.model_dump(include=KALMAN_OPTIONS, exclude_none=True)
    if method.name == "eki" and ensemble <= parameters:
        options = {"localisation": True, "inflation": True} | options
    return KalmanPlan(ensemble, iterations, method.draws, **options)


def _smallest_ensemble(method: MethodSettings, parameters: int) -> int:
    if "uki" in (method.name, method.start):
        return 2 * parameters + 1
    return parameters + 1 if method.classic else 2


def _sizes(method: MethodSettings, parameters: int) -> tuple[int, int]:
    ensemble, iterations = method.ensemble, method.iterations
    if budget := method.simulations:
        usual = max(
            budget // USUAL_ITERATIONS, parameters + 3, _smallest_ensemble(method, parameters)
        )
        if method.name == "eki" and budget < 3 * usual:  # localisation and inflation do better
            usual = max(budget // USUAL_ITERATIONS, min(budget, 4))
        ensemble = ensemble or (budget // iterations if iterations else usual)
        return ensemble, iterations or max(1, budget // ensemble)
    if method.name == "uki":
        ensemble = ensemble or max(USUAL_ENSEMBLE // 2, 4 * parameters + 2)
    ensemble = ensemble or max(USUAL_ENSEMBLE, MEMBERS_PER_PARAMETER * parameters)
    if method.name == "ces":
        return ensemble, iterations or USUAL_ITERATIONS
    cap = max(ITERATIONS_TO_CONVERGE, SWEEPS * parameters // ensemble)
    return ensemble, iterations or min(cap, MOST_SIMULATIONS // ensemble)


def rounds_plan(method: MethodSettings, parameters: int, learns_summary: bool) -> RoundsPlan:
    budget = method.simulations or USUAL_SIMULATIONS
    ensemble, iterations = _kalman_start(method, parameters, budget)
    smallest = RoundsPlan.smallest_round(parameters)
    left = budget - ensemble * iterations
    usual = 1 if method.name in ("npe", "abc") else USUAL_ROUNDS - (method.start == "eki")
    rounds = method.rounds or max(1, min(usual, left // smallest))
    if left < rounds * smallest:
        raise ValueError(
            f"method: {method.name} needs at least {budget - left + rounds * smallest} simulations "
            f"here, which is {smallest} a round" + " and those of eki" * (method.start == "eki")
        )
    if method.keep and method.keep >= budget:
        raise ValueError(f"method: keep must be less than the {budget} simulations")
    options = method.model_dump(include=ROUNDS_OPTIONS, exclude_none=True)
    if method.name in ("npe", "snpe"):
        options.setdefault("proposal", "atomic")
    options |= {"ensemble": ensemble, "iterations": iterations, "learns_summary": learns_summary}
    return RoundsPlan(method.name, budget, rounds, method.draws, **options)


def _kalman_start(method: MethodSettings, parameters: int, budget: int) -> tuple[int, int]:
    """The ensemble, and the most iterations."""
    if method.start != "eki":
        return 0, 0
    share, smallest = int(KALMAN_SHARE * budget), 2 * parameters + 6
    usual = min(share // KALMAN_ITERATIONS, max(USUAL_ENSEMBLE, MEMBERS_PER_PARAMETER * parameters))
    ensemble = method.ensemble or max(usual, smallest)
    if ensemble < smallest:
        raise ValueError(f'method: start = "eki" needs an ensemble of at least {smallest} here')
    return ensemble, method.iterations or max(2, min(share // ensemble, KALMAN_ITERATIONS))


def design_plan(method: MethodSettings, parameters: int, latents: int) -> DesignPlan:
    usual = max(FEWEST_USUALLY_DESIGNED, DESIGNED_PER_PARAMETER * parameters)
    budget = method.simulations or usual
    fewest, design = DesignPlan.fewest_runs(parameters), method.design or "adaptive"
    if not fewest <= budget <= MOST_DESIGNED:
        raise ValueError(
            f"method: boed takes {fewest} to {MOST_DESIGNED} simulations here, not {budget}"
            + "; with more, use ces" * (budget > MOST_DESIGNED)
        )
    rounds = method.rounds or (USUAL_DESIGN_ROUNDS if design == "adaptive" else 1)
    batch = min(method.batch or math.ceil(budget / rounds), budget)
    rule = method.rule or ("pce" if design == "static" else "log_variance")
    if rule == "pce" and (budget if design == "static" else batch) > MOST_OPTIMISED:
        raise ValueError(
            f"method: the bound is optimised for at most {MOST_OPTIMISED} runs at once; "
            'set rule = "log_variance"'
        )
    opening = max(round(OPENING_SHARE * budget), fewest + parameters // 2)
    kernel = method.kernel or DesignPlan.kernel
    return DesignPlan(budget, batch, opening, method.draws, design, rule, kernel, latents)
