"""Communicators, and an orderly end. MPI is finalized by whoever started it."""

import atexit
import os
import sys
import weakref
from typing import NamedTuple, Protocol

from . import _native
from ._errors import InputError


class Communicator(Protocol):
    """An mpi4py intracommunicator."""

    def py2f(self) -> int: ...


class World(NamedTuple):
    """This process's number, and the count of all."""

    rank: int
    ranks: int


def world() -> World:
    """This process's place among all that mpirun started. It starts MPI if nobody has."""
    return World(*_native.rank_and_size(handle_of(None)))


def handle_of(comm: Communicator | None) -> int:
    if comm is None:
        return _native.world_handle()
    if not hasattr(comm, "py2f"):
        raise InputError(f"comm is a {type(comm).__name__}, but must be an mpi4py communicator")
    return comm.py2f()


def refuse_other_launchers() -> None:
    """For a world of one rank, which is what each process of torchrun or `mp.spawn` has."""
    announced = os.environ.get("WORLD_SIZE", "")
    processes = int(announced) if announced.isdecimal() else 1
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        processes = max(processes, distributed.get_world_size())
    if processes > 1:
        raise InputError(
            f"torch.distributed or WORLD_SIZE has {processes} processes, but MPI has only this "
            "one, so each would have whole tables of its own: start the job with mpirun, or give "
            "comm=mpi4py.MPI.COMM_SELF if that is what you want"
        )


class _Closable(Protocol):
    def close(self) -> None: ...

    def _abandon(self) -> None: ...


_open: list[weakref.ref[_Closable]] = []


def close_at_exit(instance: _Closable) -> None:
    _open.append(weakref.ref(instance, _open.remove))


def _ends_with_an_exception() -> bool:
    # Test runners and interactive interpreters also note exceptions that they have handled.
    trace = getattr(sys, "last_traceback", None)
    return trace is not None and trace.tb_frame.f_back is None and not hasattr(sys, "ps1")


@atexit.register
def _end() -> None:
    """Runs before MPI is finalized, whether by mpi4py or by this package."""
    if not _native.mpi_is_running():
        return
    failed = (_ends_with_an_exception() or _native.peers_may_be_lost()) and world().ranks > 1
    for reference in list(_open):
        if instance := reference():
            # Closing is collective, and the peers may be in any call.
            end = instance._abandon if failed else instance.close
            end()
    if failed and "mpi4py.MPI" in sys.modules:
        from mpi4py.run import set_abort_status

        # mpi4py would finalize, and so wait for peers that are waiting for this rank.
        set_abort_status(1)
