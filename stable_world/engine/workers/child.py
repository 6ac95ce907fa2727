"""A fresh Python process that answers requests, and never outlives this one.

It is started with ``subprocess``, not ``multiprocessing``, which would run the user's script again
in each. Nothing is forked: a child of a process that has rendered would hang.
"""

import contextlib
import fcntl
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe

from stable_world.errors import StableWorldError, WorkerError

#: How often an episode is run before its crashes count as its own.
MAX_ATTEMPTS = 3
#: Importing torch on a cold disk can take this long, whatever a step may take.
START_SECONDS = 120
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)
_BOOT = (
    "import sys; sys.path[:] = sys.argv[4:]; "
    "from stable_world.engine.workers.child import main; "
    "main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))"
)
#: This process's ends of pipes that carry nothing. They close when it dies, however it dies.
_lifelines: weakref.WeakSet[Connection] = weakref.WeakSet()


def _drop_lifelines() -> None:
    for lifeline in _lifelines:
        lifeline.close()


os.register_at_fork(after_in_child=_drop_lifelines)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def thread_limits(cores: int) -> dict[str, str]:
    """The variables that hold a process to so many cores, or to one."""
    limits = dict.fromkeys(_THREAD_LIMITS, str(max(1, cores)))
    # Mesa's software renderer counts its own threads. With none, it draws in the caller's.
    return limits | {"LP_NUM_THREADS": str(cores if cores > 1 else 0)}


def for_the_parent(error: Exception, who: str) -> StableWorldError:
    """The exception that is being handled, in a form that is sure to arrive."""
    if isinstance(error, StableWorldError):
        return error
    return WorkerError(f"{who} raised an exception:\n\n{traceback.format_exc()}")


class Child:
    """Runs ``serve(connection)``, which is to return when it receives None."""

    def __init__(
        self,
        serve: Callable[[Connection], None],
        default_environment: dict[str, str],
        descriptors: Sequence[int] = (),
        overrides: dict[str, str] | None = None,
    ) -> None:
        self.connection, theirs = Pipe()
        their_lifeline, self._lifeline = Pipe(duplex=False)
        _lifelines.add(self._lifeline)
        with theirs, their_lifeline:
            name = f"{serve.__module__}:{serve.__name__}"
            arguments = [name, str(theirs.fileno()), str(os.getpid()), *map(str, sys.path)]
            # In a session of its own, so that Ctrl-C reaches the parent alone.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *arguments],
                env=default_environment | dict(os.environ) | (overrides or {}),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), their_lifeline.fileno(), *descriptors],
                start_new_session=True,
            )
            _kill_group_on_close(their_lifeline, self._process.pid)
        self._kill = weakref.finalize(self, _kill, self._process, os.getpid())

    @property
    def is_stopped(self) -> bool:
        return not self._kill.alive

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.send(None)

    def stop(self, *, at_once: bool) -> None:
        if not at_once:
            self.ask_to_stop()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
        self._kill()

    def cause_of_death(self) -> str:
        """Call once the connection has broken."""
        self.stop(at_once=False)
        status = self._process.wait()
        return signal.Signals(-status).name if status < 0 else f"exit status {status}"


def _kill_group_on_close(reading_end: Connection, group: int) -> None:
    """Have Linux kill a worker and its children when the pipe's other end closes.

    That needs no GIL, which a stuck env may hold. PR_SET_PDEATHSIG would spare the children, and
    would fire when the thread that started the worker ends.
    """
    if sys.platform == "linux":
        fcntl.fcntl(reading_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(reading_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(reading_end, fcntl.F_SETFL, os.O_ASYNC)


def _kill(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:  # Not a fork of the owner, such as a DataLoader's.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def main(serve: str, descriptor: int, parent: int) -> None:
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    os.set_inheritable(descriptor, False)
    pkgutil.resolve_name(serve)(Connection(descriptor))


def _die_with(parent: int) -> None:
    """For systems where ``_kill_group_on_close`` does nothing."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)
