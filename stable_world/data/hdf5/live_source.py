"""A local dataset file, which a writer may add to and another program may replace."""

import contextlib
import os
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import h5py

from stable_world.core.progress import notify
from stable_world.data.commits import locks
from stable_world.data.commits.history import HDF5_SIGNATURE, State
from stable_world.data.commits.journal import PagedFile
from stable_world.data.commits.recovery import pending_journal, recover_if_abandoned
from stable_world.data.hdf5.checksums import Checksums
from stable_world.data.hdf5.chunk_index import ChunkPlaces, chunk_places
from stable_world.data.hdf5.source import Source
from stable_world.data.store import T
from stable_world.errors import DatasetError

#: Seconds for which a reader keeps trying to find a file between two commits.
READ_PATIENCE = 60.0
_OPEN_FOR_SWMR_WRITE = 4
#: By a column's path in the file, and its salt.
_Places = dict[tuple[str, int | None], ChunkPlaces]


class _Status(NamedTuple):
    size: int
    modified: int


class LiveSource(Source):
    """Reads need no lock to be right: each is checked afterwards, and repeated if need be."""

    path: Path
    _inherited: _Places

    def __init__(self, path: Path) -> None:
        self.path = path
        recover_if_abandoned(path)
        self._open()
        self._seen = self._status()
        self._state: State | None = None
        #: For each column that is read without HDF5, a digest of where its chunks were found.
        self._layouts: dict[str, int] = {}

    def inspect(self, look: Callable[[h5py.File], T]) -> T:
        if self.left_open:
            return super().inspect(look)
        began, is_announced = time.monotonic(), False
        while (waited := time.monotonic() - began) < READ_PATIENCE:
            if waited > locks.QUIET_WAIT and not is_announced:
                notify(f"Waiting for a pause in the writing of {self.path}.")
                is_announced = True
            with locks.gate_for_reading(self.path):
                status = self._fresh_status()
                try:
                    state, found = self._look(look, status)
                except Exception:
                    if self._fresh_status() == status:
                        raise
                    continue
                if self._fresh_status() == status:
                    self._seen, self._state = status, state
                    return found
        raise DatasetError(
            f"{self.path} kept changing for {READ_PATIENCE:g} s while it was read. Open it when "
            "its writer has ended."
        )

    def steady(self, read: Callable[[], T]) -> T:
        seen = self._seen
        try:
            found = read()
        except Exception:
            if self._is_as(seen):
                raise
            return self.inspect(lambda _: read())
        if self._is_as(seen):
            return found
        # Saved rows stay where they are, but h5py may have followed an index as it changed.
        used_h5py = bool(self._datasets)
        return self.inspect(lambda _: read() if used_h5py else found)

    def chunk_places(self, dataset: h5py.Dataset) -> ChunkPlaces:
        checksums = Checksums.of(dataset)
        salt = checksums.salt if checksums else None
        places = chunk_places(self.bytes, dataset, self._inherited.pop((dataset.name, salt), None))
        self._layouts[dataset.name] = places.digest
        if salt is not None:  # It tells a column from a wider one that took its name.
            self._found[dataset.name, salt] = places
        return places

    def follow(self, earlier: "LiveSource", rewritten: Collection[str]) -> None:
        """Take over the places of chunks that were found before the file grew."""
        self._inherited = {k: v for k, v in earlier._found.items() if k[0][1:] not in rewritten}

    def __getstate__(self) -> dict[str, object]:
        return {
            key: getattr(self, key) for key in ("path", "_inode", "_seen", "_state", "_layouts")
        }

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        self._open()
        if self._inode != state["_inode"]:
            raise self._replaced()
        with contextlib.suppress(DatasetError):  # The first read says so, where it can be caught.
            self._load_journal()

    def _look(self, look: Callable[[h5py.File], T], status: _Status) -> tuple[State, T]:
        had_journal = bool(self.bytes.pages)
        self._load_journal()
        if self._state and status == self._seen:
            with self._open_h5() as file:
                return self._state, look(file)
        if self._pid == os.getpid():
            self._pid = -1
            self._close_h5()
        try:
            file = self._open_h5()
        except DatasetError as error:
            if self._state:
                raise self._replaced() from error
            raise
        with file:
            state = self._state_of(file)
            if self._state:
                # A fingerprint skips most bytes, so a file without a mark needs a closer look.
                has_cause = had_journal or status.size != self._seen.size
                is_explained = state.commit or has_cause or locks.has_lock_file(self.path)
                is_same = self._state.led_to(state, file)
                if not (is_same and (is_explained or self._chunks_stayed(file))):
                    raise self._replaced()
            return state, look(file)

    def _chunks_stayed(self, file: h5py.File) -> bool:
        """Whether reading on gives what opening the file again would, as after ``touch``."""
        return all(
            name in file and chunk_places(self.bytes, file[name]).digest == digest
            for name, digest in self._layouts.items()
        )

    def _load_journal(self) -> None:
        journal = pending_journal(self.bytes)
        self.bytes.pages = journal.pages if journal else {}

    def _state_of(self, file: h5py.File) -> State:
        try:
            return State.of(self.bytes, file)
        except (OSError, RuntimeError, KeyError, TypeError, ValueError) as error:
            raise DatasetError(f"{self.path} is damaged. HDF5 says: {error}") from error

    def _status(self) -> _Status:
        found = os.fstat(self.bytes.descriptor)
        return _Status(found.st_size, found.st_mtime_ns)

    def _fresh_status(self) -> _Status:
        with contextlib.suppress(OSError):  # NFS asks the server only when a file is opened.
            os.close(os.open(self.path, os.O_RDONLY))
        return self._status()

    def _is_as(self, seen: _Status) -> bool:
        found = os.fstat(self.bytes.descriptor)  # Once a batch, so it builds no _Status.
        if self.left_open and found.st_size < seen.size:
            raise self._replaced()
        return (found.st_size, found.st_mtime_ns) == seen or self.left_open

    def _open(self) -> None:
        super().__init__(self.path, PagedFile(self.path))
        self._inode = os.fstat(self.bytes.descriptor).st_ino
        self._found: _Places = {}
        self._inherited = {}
        # From version 2 on, HDF5's superblock has its version in byte 8 and its flags in byte 11.
        head = self.bytes.read_at(0, 12).ljust(12, b"\0")
        has_flags = head.startswith(HDF5_SIGNATURE) and head[8] >= 2
        self.left_open = has_flags and bool(head[11] & _OPEN_FOR_SWMR_WRITE)
