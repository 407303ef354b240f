"""Batches that are made of another run's stored runs."""

import numpy as np
import pytest
from scipy.linalg import eigvalsh

from hpcal.methods import Problem, Stock
from hpcal.methods.stock import NARROWEST, first_batch, with_stand_ins
from hpcal.priors import Marginal, Normal, Prior

PRIOR = Prior(dict.fromkeys("xy", Marginal(Normal(0, 1))))


def batch(stock, count, takes_others=True):
    problem = Problem(PRIOR, None, None, stock)
    return first_batch(problem, count, np.random.default_rng(0), takes_others)


@pytest.mark.parametrize(
    ("draws", "others", "takes_others", "expected"),
    [(150, 50, True, 100), (30, 500, False, 100), (30, 500, True, 30), (5, 500, True, 20)],
)
def test_stored_draws_come_first_and_other_runs_last(draws, others, takes_others, expected):
    stock = Stock(batch(Stock(), draws)[0], 10 + np.arange(2.0 * others).reshape(-1, 2))
    rows, leading = batch(stock, 100, takes_others)
    assert (rows.shape, leading) == ((100, 2), expected)
    np.testing.assert_array_equal(rows[:draws], stock.prior_draws[:100])
    np.testing.assert_array_equal(rows[leading:], stock.others[others - 100 + leading :])


def test_new_draws_share_no_number_with_those_of_a_run_of_the_same_seed():
    stored, _ = batch(Stock(), 50)
    assert len(np.unique(batch(Stock(stored[:, ::-1]), 100)[0])) == 200
    assert not np.isin(batch(Stock(salt=7), 50)[0], stored).any()


@pytest.mark.parametrize("parameters", [2, 20])
@pytest.mark.parametrize(("width", "fewest"), [(1.0, 100), (0.05, 0)])
def test_stand_ins_replace_most_members_but_keep_the_ensemble_wide(parameters, width, fewest):
    rng = np.random.default_rng(0)
    ensemble, stored = rng.normal(size=(200, parameters)), rng.normal(0, width, (2000, parameters))
    prior = Prior(dict.fromkeys(map(str, range(parameters)), Marginal(Normal(0, 1))))
    rows = with_stand_ins(Problem(prior, None, None, Stock(others=stored)), ensemble)
    assert np.isin(rows[:, 0], stored[:, 0]).sum() >= fewest
    assert len(np.unique(rows, axis=0)) == 200
    assert eigvalsh(np.cov(rows.T), np.cov(ensemble.T)).min() >= NARROWEST**2
