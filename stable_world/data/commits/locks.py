"""The locks of a dataset: one writer at a time, and a gate between its commits and its readers.

Every lock is an ``flock`` on a regular file, opened for writing if the lock is exclusive, since NFS
shares no other kind between machines. No call here blocks in the kernel.
"""

import contextlib
import errno
import fcntl
import os
import re
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from stable_world.core.progress import notify
from stable_world.errors import DatasetError

#: Seconds until a wait is announced, and until a commit stops waiting for a reader.
QUIET_WAIT, COMMIT_PATIENCE = 1.0, 10.0
#: Seconds that a writer allows for a reader that is finishing a dead writer's commit.
WRITER_PATIENCE = 0.5
_POLL_INTERVAL = 0.001
#: Lustre without ``flock``, NFS without its lock service, FUSE, and Cray's DVS.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)
#: Starts a lock file that counts by being there, because its disk has no locks.
_CLAIM = "claimed by "

_descriptors: set[int] = set()


def _close_descriptors() -> None:
    while _descriptors:
        os.close(_descriptors.pop())


# A fork shares a lock, and would go on holding it after its parent is killed.
os.register_at_fork(after_in_child=_close_descriptors)


class BusyError(DatasetError):
    """Another process holds the lock."""


class _NoLocksError(OSError):
    """The file system has no ``flock``."""


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Hold the right to write ``path``, or refuse. The system frees it if we die."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The mode counts too, so that root respects the protection.
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "It is write-protected", str(path))
    with contextlib.ExitStack() as stack:
        may_claim = os.environ.get("HDF5_USE_FILE_LOCKING") in ("FALSE", "0")
        stack.enter_context(held(_lock_path(path), path, WRITER_PATIENCE, may_claim=may_claim))
        stack.callback(_remove, _gate_path(path), os.getpid())
        if path.exists():
            stack.enter_context(no_hdf5_writer(path))
        yield


@contextlib.contextmanager
def held(
    lock: Path, guarded: Path, patience: float = 0, *, may_claim: bool = True
) -> Iterator[None]:
    """Hold the file ``lock``, which names its holder and is removed afterwards, or refuse.

    With ``may_claim``, creating the file is enough on a disk that has no locks.
    """
    _drop_dead_claim(lock)
    deadline = time.monotonic() + patience
    while True:
        with contextlib.ExitStack() as stack:
            if _take(lock, guarded, stack, may_claim):
                yield
                return
        if time.monotonic() >= deadline:
            raise BusyError(
                f"{guarded} is being written by another writer ({_holder(lock) or 'unknown'}). "
                "Wait for it, or use another name."
            )
        time.sleep(10 * _POLL_INTERVAL)


@contextlib.contextmanager
def no_hdf5_writer(path: Path) -> Iterator[None]:
    """Take the lock that HDF5's readers take: it lets them in, and keeps its writers out."""
    with _opened(path, os.O_RDONLY) as descriptor:
        with contextlib.suppress(_NoLocksError):
            if not _try_lock(descriptor, fcntl.LOCK_SH):
                raise DatasetError(
                    f"{path} is open for writing in another program, such as a notebook with "
                    'h5py.File(..., "r+"). Close it there, or use another name.'
                )
        yield


def has_lock_file(path: Path) -> bool:
    return _lock_path(path).exists()


def writer_may_live(path: Path) -> bool:
    return _may_live(_holder(_lock_path(path)))


def _may_live(holder: str) -> bool:
    """Unless it is known to be dead. Some mounts keep each machine's locks to itself."""
    named = re.search(r"process (\d+) on (.+)", holder)
    if not named:  # A writer names itself before it begins.
        return False
    process, host = named.groups()
    if host != socket.gethostname():
        return True
    try:
        os.getpgid(int(process))
    except (ProcessLookupError, OverflowError):
        return False
    return True


@contextlib.contextmanager
def gate_for_reading(path: Path) -> Iterator[None]:
    """Ask the writer, if there is one, to hold back its commits. The reader checks that it did."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor = stack.enter_context(_opened(_gate_path(path), os.O_RDONLY))
            _wait(descriptor, fcntl.LOCK_SH, QUIET_WAIT)
        yield


@contextlib.contextmanager
def gate_for_commit(path: Path, interrupted: Callable[[], bool]) -> Iterator[None]:
    """Let readers finish. One that takes too long is overtaken, and has to look again."""
    gate = _gate_path(path)
    with _opened(gate, os.O_WRONLY | os.O_CREAT) as descriptor:
        with contextlib.suppress(_NoLocksError):
            if not _wait(descriptor, fcntl.LOCK_EX, QUIET_WAIT, interrupted):
                notify(f"Waiting up to {COMMIT_PATIENCE:g} s for a reader of {path}.")
                if not _wait(descriptor, fcntl.LOCK_EX, COMMIT_PATIENCE, interrupted):
                    gate.unlink()  # A stopped reader keeps the old gate, and delays no more.
        yield


def _drop_dead_claim(lock: Path) -> None:
    holder = _holder(lock)
    if holder.startswith(_CLAIM) and not _may_live(holder):
        # One process at a time, or the second could remove the first one's new claim.
        turn = lock.with_name(f"{lock.name}.turn")
        with contextlib.suppress(FileExistsError), contextlib.ExitStack() as stack:
            turn.touch(exist_ok=False)
            stack.callback(turn.unlink)
            if _holder(lock) == holder:
                lock.unlink()


def _take(lock: Path, guarded: Path, stack: contextlib.ExitStack, may_claim: bool) -> bool:
    try:
        try:
            descriptor = stack.enter_context(_opened(lock, os.O_RDWR | os.O_CREAT | os.O_EXCL))
            is_new = True
        except FileExistsError:
            descriptor, is_new = stack.enter_context(_opened(lock, os.O_RDWR)), False
        is_locked, no_locks = False, None
        try:
            is_locked = _try_lock(descriptor, fcntl.LOCK_EX)
        except _NoLocksError as error:
            no_locks = error
        # The last holder removes the file, and may have done so since we opened it.
        if not (is_locked or no_locks) or not os.path.samestat(os.fstat(descriptor), lock.stat()):
            return False
    except FileNotFoundError:
        return False
    if _holder(lock).startswith(_CLAIM) or (no_locks and not is_new):
        raise DatasetError(
            f"{guarded} is being written, or its writer was killed ({_holder(lock) or 'unknown'}). "
            f"Its disk has no locks that would tell. If that process has ended, delete {lock}."
        )
    stack.callback(_remove, lock, os.getpid())
    if no_locks and not may_claim:
        raise DatasetError(
            f"{guarded} is on a disk without file locks ({no_locks.strerror}). Set "
            "HDF5_USE_FILE_LOCKING=FALSE to keep other writers out with a lock file alone, write "
            "to another disk, or have this one mounted with locks (Lustre: -o flock)."
        )
    name = f"{_CLAIM if no_locks else ''}process {os.getpid()} on {socket.gethostname()}"
    os.ftruncate(descriptor, 0)
    os.pwrite(descriptor, f"{name}\n".encode(), 0)
    return True


@contextlib.contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor, owner = os.open(path, flags, 0o666), os.getpid()
    _descriptors.add(descriptor)
    try:
        yield descriptor
    finally:
        if owner == os.getpid():
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # A fork made in C still shares it.
            _descriptors.remove(descriptor)
            os.close(descriptor)


def _remove(path: Path, owner: int) -> None:
    if owner == os.getpid():  # A fork leaves the same blocks as it exits.
        path.unlink(missing_ok=True)


def _try_lock(descriptor: int, operation: int) -> bool:
    try:
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno in _NO_LOCKS:
            raise _NoLocksError(error.errno, error.strerror) from error
        raise
    return True


def _wait(
    descriptor: int, operation: int, seconds: float, interrupted: Callable[[], bool] = bool
) -> bool:
    deadline = time.monotonic() + seconds
    while not _try_lock(descriptor, operation):
        if interrupted() or time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_INTERVAL)
    return True


def _holder(lock: Path) -> str:
    try:
        return lock.read_text(errors="replace").rpartition("\n")[0]
    except OSError:
        return ""


def _lock_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def _gate_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.gate")
