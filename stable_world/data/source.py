"""An open dataset file that can be shared with forked and spawned processes."""

import contextlib
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 (registers the zstd and Blosc filters)

from stable_world.data.journal import PagedFile, commit_gate, recover
from stable_world.errors import DatasetError

_CHUNK_CACHE_BYTES = 64 * 2**20


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        # Where the folder is read-only, the side file is laid over the file instead.
        with contextlib.suppress(OSError):
            recover(path)
        self._open()
        #: Whether another library's writer has the file open, or died with it open.
        self.left_open = False

    @contextlib.contextmanager
    def structure(self) -> Iterator[h5py.File]:
        """The file as of its last commit, which no writer changes during the block."""
        with commit_gate(self.path, exclusive=False):
            self.bytes.pages = {}
            self.bytes.load_journal()
            with self._open_h5() as file:
                yield file

    def dataset(self, name: str) -> h5py.Dataset:
        """A column through a handle of this process's own, for layouts that only h5py reads."""
        if self._pid != os.getpid():
            self._h5 = self._open_h5(rdcc_nbytes=_CHUNK_CACHE_BYTES)
            self._pid, self._datasets = os.getpid(), {}
            weakref.finalize(self, self._h5.close)
        if name not in self._datasets:
            self._datasets[name] = self._h5[name]
        return self._datasets[name]

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "left_open": self.left_open, "_inode": self._inode}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.path, self.left_open = state["path"], state["left_open"]
        self._open()
        self.bytes.load_journal()
        if self._inode != state["_inode"]:
            raise DatasetError(f"{self.path} was replaced after it was opened. Open it again.")

    def _open(self) -> None:
        self.bytes = PagedFile(self.path)
        self._inode = os.fstat(self.bytes.descriptor).st_ino
        self._pid = -1
        self._datasets: dict[str, h5py.Dataset] = {}

    def _open_h5(self, **options: Any) -> h5py.File:
        try:
            if not self.left_open:
                try:
                    return h5py.File(self.bytes, "r", **options)
                except OSError as error:
                    if "already open for write" not in str(error):
                        raise
                self.left_open = True
            return h5py.File(self.path, "r", swmr=True, **options)
        except OSError as error:
            if "truncated" in str(error):
                cause = "is truncated: copy or download it again"
            elif "signature" in str(error):
                cause = "is not an HDF5 file"
            else:
                cause = "is damaged, or is open for writing in another program"
            raise DatasetError(f"{self.path} {cause}. HDF5 says: {error}") from error
