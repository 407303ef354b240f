import functools

import pytest
from threadpoolctl import threadpool_limits

from hpcal.models.cz import mean_state
from hpcal.models.cz.engine import Engine


@pytest.fixture(scope="session")
def shipped():
    state = mean_state.read(mean_state.SHIPPED)
    for months in state.values():
        months.flags.writeable = False
    return state


@pytest.fixture(scope="session")
def engine_for(shipped):
    @functools.cache
    def build(season, precision="float64"):
        return Engine(mean_state.phases(shipped, season), precision)

    return build


@pytest.fixture(scope="module", autouse=True)
def _one_blas_thread():
    """Threads only slow down the transcription's small products, badly so on a busy machine."""
    with threadpool_limits(1):
        yield
