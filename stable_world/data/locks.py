"""The locks that keep a dataset's writers apart from each other, and from its readers."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from stable_world.errors import DatasetError

_descriptors: set[int] = set()


def _close_descriptors() -> None:
    while _descriptors:
        os.close(_descriptors.pop())


# A fork shares a lock, and would go on holding it after its parent is killed.
os.register_at_fork(after_in_child=_close_descriptors)


@contextlib.contextmanager
def _locked(path: Path, flags: int, operation: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    _descriptors.add(descriptor)
    try:
        fcntl.flock(descriptor, operation)
        yield descriptor
    finally:
        if descriptor in _descriptors:
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # A fork made in C still shares it.
            _descriptors.remove(descriptor)
            os.close(descriptor)


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Hold the right to write ``path``, or refuse at once. The system frees it if we die."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{path.name}.lock")
    with contextlib.ExitStack() as stack:
        try:
            held = stack.enter_context(
                _locked(lock, os.O_WRONLY | os.O_CREAT, fcntl.LOCK_EX | fcntl.LOCK_NB)
            )
            # The last writer removes the lock file, and may have done so since we opened it.
            is_ours = os.path.samestat(os.fstat(held), lock.stat())
        except (BlockingIOError, FileNotFoundError):
            is_ours = False
        if not is_ours:
            raise DatasetError(
                f"{path} is being written by another writer. Wait for it, or use another name."
            )
        stack.callback(lock.unlink, missing_ok=True)
        yield


@contextlib.contextmanager
def commit_gate(path: Path, *, exclusive: bool) -> Iterator[None]:
    """Keeps a reader's look at the file's structure apart from a commit.

    The lock is on the folder: HDF5 locks the file for as long as any program has it open.
    """
    operation = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
    with contextlib.ExitStack() as stack:
        # As HDF5 does, carry on where the file system has no locks.
        with contextlib.suppress(OSError):
            stack.enter_context(_locked(path.parent, os.O_RDONLY, operation))
        yield
