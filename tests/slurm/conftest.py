import pytest
from cluster import running_cluster
from gated import GatedJob


@pytest.fixture
def cluster(request):
    """With MpiDefault=none, so that a missing --mpi shows, unless a test asks for another."""
    with running_cluster(getattr(request, "param", "none")) as cluster:
        yield cluster


@pytest.fixture
def job(tmp_path):
    return GatedJob(tmp_path)


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The same job in one process, without Slurm."""
    job = GatedJob(tmp_path_factory.mktemp("unbroken"))
    job.calibrate()
    return job
