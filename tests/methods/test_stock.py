"""Batches that are made of another run's stored runs."""

import numpy as np
import pytest

from hpcal.methods import Problem, Stock
from hpcal.methods.stock import first_batch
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
