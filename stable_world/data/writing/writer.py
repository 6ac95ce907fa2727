"""Adds whole episodes to a dataset file, in commits that survive a kill."""

import contextlib
import errno
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import h5py

from stable_world.core.files import drafted, is_at, rename, sync_folder
from stable_world.data import schema
from stable_world.data.commits.history import CommitCounter, fingerprint
from stable_world.data.commits.journal import TransactionalFile, journal_path
from stable_world.data.commits.journal_format import PAGE
from stable_world.data.commits.locks import gate_for_commit, no_hdf5_writer, sole_writer
from stable_world.data.commits.recovery import recover
from stable_world.data.hdf5.cache import with_small_cache
from stable_world.data.hdf5.contents import append_contents, packed_contents
from stable_world.data.hdf5.file_store import FileStore
from stable_world.data.hdf5.metadata import Metadata, MetadataLog
from stable_world.data.reader import DatasetReader
from stable_world.data.writing.buffer import MEMORY_BUDGET, Episode
from stable_world.data.writing.column_set import ColumnSet
from stable_world.errors import DatasetError

MAX_COMMIT_INTERVAL = 1.0
# Waiting this many times as long as a commit takes keeps commits a small part of the work.
_WORK_PER_COMMIT = 20
_CONTENTS_SHARE = 0.1
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)


class DatasetWriter:
    """The one writer of a dataset. Use it in a ``with`` block, which commits when it ends.

    An added episode is saved once ``saved`` counts it. With ``overwrite``, the old file stays until
    the first commit. ``metadata`` is stored by the next commit; of its stored runs, only the last
    may change. A file that may not be written opens all the same, and refuses the first write.

    ``is_checked`` says that an earlier writer of this process has looked through the file for
    damage, which takes the longer the larger it is.
    """

    #: The file as it was before this writer, or None for a new one.
    before: DatasetReader | None
    metadata: Metadata
    _file: TransactionalFile

    def __init__(self, path: Path, *, overwrite: bool = False, is_checked: bool = False) -> None:
        self.path, self._overwrite, self._is_checked = path.resolve(), overwrite, is_checked
        self._locks, self._handles = contextlib.ExitStack(), contextlib.ExitStack()
        self._waiting: list[Episode] = []
        self._waiting_bytes = 0
        self._is_edited = False
        self._next_commit = 0.0
        self._refusal: OSError | None = None
        self.has_failed = False
        try:
            self._lock()
            if self._refusal:
                self._read(DatasetReader(self.path, round="latest"))
            else:
                self.reopen()
        except BaseException:
            self._close()
            raise

    @property
    def columns(self) -> ColumnSet:
        self.check_writable()
        return self._columns

    @property
    def saved(self) -> int:
        """The number of episodes that a kill cannot take away."""
        return self._saved

    @property
    def size(self) -> int:
        return self._file.size

    @property
    def is_full(self) -> bool:
        """Whether what waits for a commit takes all the memory that it may."""
        return self._waiting_bytes > MEMORY_BUDGET

    def check_writable(self) -> None:
        if self._refusal:
            raise _not_written(self.path, self._refusal) from self._refusal

    def reopen(self) -> None:
        """Start from what is saved, as after a failure. The lock is kept."""
        self.has_failed = False
        self._waiting, self._waiting_bytes = [], 0
        with self._transaction():
            self._handles.close()
            if self.path.exists():
                with contextlib.suppress(*([DatasetError] if self._overwrite else [])):
                    recover(self.path)
            is_new = self._overwrite or not self.path.exists()
            self._read(None if is_new else DatasetReader(self.path, round="latest"))
            self._open()

    def add(self, episode: Episode) -> None:
        if self.has_failed or not self.columns.admit_if_plain(episode):
            with self._transaction(harmless=schema.UnstorableKeyError):
                self._columns.admit(episode, self._waiting)
        self._waiting.append(episode)
        self._waiting_bytes += episode.nbytes

    @contextlib.contextmanager
    def editing(self, nbytes: int = 0) -> Iterator[h5py.File]:
        """For a change that is no episode. A writer that changes columns may add no episodes."""
        with self._transaction():
            yield self._h5
            self._file.check()
            self._is_edited = True
            self._waiting_bytes += nbytes

    def note_progress(self) -> None:
        """Have ``metadata`` committed when due, even with no episode. It replaces no old file."""
        self._is_edited = not self._is_staged

    def commit_if_due(self) -> bool:
        """Commit the first episode at once, and later ones when they are old or large enough."""
        due = self.is_full or time.monotonic() >= self._next_commit
        if not (due and (self._waiting or self._is_edited)):
            return False
        began = time.monotonic()
        self.commit()
        ended = time.monotonic()
        self._next_commit = ended + min(MAX_COMMIT_INTERVAL, _WORK_PER_COMMIT * (ended - began))
        return True

    def commit(self) -> None:
        with self._transaction() as interrupted:
            if self._is_staged or self._is_edited or self._has_news():
                with gate_for_commit(self.path, interrupted):
                    self._commit()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            is_usable = not (self.has_failed or self._refusal)
            if is_usable and (self._waiting or not self._is_staged):
                self.commit()
                if error_type is None and self._needs_contents():
                    with interrupts_deferred():
                        append_contents(self.path)
        finally:
            self._close()

    @property
    def _is_staged(self) -> bool:
        return self._file.path != self.path

    def _needs_contents(self) -> bool:
        """Making them reads every index, which many small appends should not each pay for."""
        added = self._saved - (len(self.before.lengths) if self.before else 0)
        return added >= _CONTENTS_SHARE * self._saved if added else self._had_contents

    def _has_news(self) -> bool:
        return bool(self._waiting) or self._log.differs(self.metadata)

    def _lock(self) -> None:
        try:
            self._locks.enter_context(sole_writer(self.path))
        except DatasetError:
            raise
        except OSError as error:
            if self._overwrite or not self.path.is_file():
                raise _not_written(self.path, error) from error
            self._refusal = error

    def _read(self, before: DatasetReader | None) -> None:
        if before is not None:
            _check_appendable(before, self._is_checked)
        self.before, self._saved = before, len(before.lengths) if before else 0
        stored = before.metadata if before else Metadata(runs=[])
        runs = stored["runs"]
        self.metadata = stored | {"runs": runs[:-1] + [last.copy() for last in runs[-1:]]}

    def _open(self) -> None:
        target = self.path
        if not self.before:
            target = self._handles.enter_context(drafted(self.path, is_locked=True))
        self._file = self._handles.enter_context(TransactionalFile(target))
        self._handles.enter_context(no_hdf5_writer(target))
        start = fingerprint(self._file) if self.before else None
        self._had_contents = packed_contents(self._file) is not None
        # The newer file format marks an open file in a way that blocks readers after a kill.
        self._h5 = h5py.File(
            self._file, "r+" if self.before else "w", libver=("v108", "v108"), rdcc_nbytes=0
        )
        self._handles.callback(with_small_cache(self._h5).close)
        self._handles.callback(self._file.abandon)  # Closing adds nothing that a commit lacks.
        self._columns = ColumnSet(self._h5, self._file.check)
        self._log = MetadataLog(self._h5, self.before.metadata if self.before else None)
        self._commits = CommitCounter(self._h5, start)
        if self.before:
            self._h5.flush()  # Tells the file where its committed part ends.
            self._file.drop_uncommitted_tail()
        self._left_as = self._file.read_disk(0, PAGE)

    def _commit(self) -> None:
        was_staged = self._is_staged
        if not was_staged:
            self._check_untouched()
        if self._waiting:
            self._columns.append(self._waiting)
        self._log.write(self.metadata)
        self._commits.count()
        self._h5.flush()
        self._file.store()
        if was_staged:
            rename(self._file.path, self.path)
            self._file.path, self._overwrite = self.path, False
        self._saved = self._columns.episodes
        self._waiting, self._waiting_bytes, self._is_edited = [], 0, False
        self._file.settle()
        if was_staged:
            sync_folder(self.path.parent)
            journal_path(self.path).unlink(missing_ok=True)
        self._left_as = self._file.read_disk(0, PAGE)

    def _check_untouched(self) -> None:
        """No lock stops ``cp``, ``mv`` or ``rm``."""
        is_there = is_at(os.fstat(self._file.descriptor), self.path)
        if not is_there or self._file.read_disk(0, PAGE) != self._left_as:
            raise DatasetError(
                f"{self.path} was moved, replaced or changed by another program while it was being "
                "written, and is left as it is. Check it, then repeat the call."
            )

    def _close(self) -> None:
        with interrupts_deferred(), self._locks:
            self._handles.close()

    @contextlib.contextmanager
    def _transaction(
        self, harmless: type[BaseException] | tuple[()] = ()
    ) -> Iterator[Callable[[], bool]]:
        """Work on the file that Ctrl-C may not cut short. After a failure, no more is done."""
        self.check_writable()
        if self.has_failed:
            raise DatasetError(f"The writer of {self.path} has failed. Open the dataset again.")
        with interrupts_deferred() as interrupted:
            try:
                yield interrupted
            except harmless:
                raise
            except BaseException as error:
                self.has_failed = True
                if isinstance(error, OSError) and error.errno:
                    raise _not_written(self.path, error) from error
                raise


def _not_written(path: Path, error: OSError) -> DatasetError:
    if error.errno in _READ_ONLY:
        mend = "Use another name or folder, or allow writing"
    elif error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        mend = "Make room on the disk"
    else:
        mend = "Mend the cause"
    return DatasetError(
        f"Could not write {path}: {error.strerror}. The episodes saved so far are safe. {mend}, "
        "then repeat the call to carry on."
    )


def _check_appendable(existing: DatasetReader, is_checked: bool) -> None:
    if not existing.metadata:
        raise DatasetError(
            f"{existing.path} was written by another library, and is left as it is. Use another "
            "name or mode='overwrite', or convert it with sw.data.repack."
        )
    assert isinstance(existing.store, FileStore)
    existing.store.check_growable()
    if not is_checked:
        existing.store.check_sound()


class _Deferred(list[int]):
    """A signal handler that only notes the signals."""

    def __call__(self, number: int, _: object) -> None:
        self.append(number)


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[Callable[[], bool]]:
    """Run the handlers of Ctrl-C and SIGTERM after the block, not inside a call from HDF5.

    Gives a function that tells whether one of them is waiting.
    """
    received, handlers = _Deferred(), {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(number)
            if isinstance(handler, _Deferred):  # An outer block has them.
                received = handler
            elif callable(handler):
                handlers[number] = signal.signal(number, received)
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for got in received if handlers else ():
            signal.raise_signal(got)
