import pytest
from watched import WatchedJob

from hpcal.runtime.threads import Threads


@pytest.fixture
def watched(tmp_path):
    return WatchedJob(tmp_path)


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The watched job, run to its end without any trouble."""
    job = WatchedJob(tmp_path_factory.mktemp("unbroken"))
    job.calibrate()
    return job


@pytest.fixture
def one_thread():
    with Threads(1).limited():
        yield
