import pytest
from mpi4py import MPI


@pytest.fixture(scope="session")
def world():
    assert MPI.COMM_WORLD.size == 2, "run these tests under mpirun -np 2"
    return MPI.COMM_WORLD


@pytest.fixture
def shared_folder(world, tmp_path_factory):
    return world.bcast(tmp_path_factory.mktemp("shared") if world.rank == 0 else None)
