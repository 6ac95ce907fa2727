"""Keeps the frames of episodes that are under way, in bounded memory and one open file."""

import array
import math
import os
import tempfile
import threading
import weakref
from collections import defaultdict, deque

from stable_world.core.files import write_all
from stable_world.errors import DatasetError

# Each spool may hold this much whatever its budget, and there may be thousands.
_PAGE_BYTES = 64 * 2**10


class _PageFile:
    """A temporary file without a name, so that a kill leaves nothing behind."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed with the last spool)
        weakref.finalize(self, self.file.close)
        self._end, self._lock = 0, threading.Lock()
        #: By their number of pages, where the stretches lie that no spool needs any more.
        self.freed: defaultdict[int, deque[int]] = defaultdict(deque)

    def room_for(self, pages: int) -> int:
        with self._lock:
            if self.freed[pages]:
                return self.freed[pages].popleft()
            self._end += pages * _PAGE_BYTES
            return self._end - pages * _PAGE_BYTES


#: By process id: a fork must not write to its parent's.
_page_files: weakref.WeakValueDictionary[int, _PageFile] = weakref.WeakValueDictionary()


class Spool:
    """Numbered byte strings, in memory up to a budget, and past it in a file that spools share."""

    _file: _PageFile

    def __init__(self, budget: float) -> None:
        self.size, self._budget = 0, budget
        #: The first strings stay in memory, the next lie in the file, and the last wait for it.
        self._first: list[bytes] = []
        self._offsets, self._sizes = array.array("q"), array.array("q")
        self._last: list[bytes] = []
        self._last_bytes = 0
        self._stretches: list[tuple[int, int]] = []

    @property
    def count(self) -> int:
        return len(self._first) + len(self._sizes) + len(self._last)

    def add(self, data: bytes) -> None:
        """If the disk is full, nothing is added."""
        if self.size + len(data) <= self._budget:
            self._first.append(data)
        else:
            if self._last_bytes >= _PAGE_BYTES:
                try:
                    self._spill()
                except OSError as error:
                    raise DatasetError(
                        f"Could not keep an episode's frames in {tempfile.gettempdir()}: "
                        f"{error.strerror}. The episodes saved so far are safe. Make room there, "
                        "or set TMPDIR to a larger disk, then repeat the call to carry on."
                    ) from error
            self._last.append(data)
            self._last_bytes += len(data)
        self.size += len(data)

    def get(self, number: int) -> bytes:
        if (later := number - len(self._first)) < 0:
            return self._first[number]
        if later >= len(self._sizes):
            return self._last[later - len(self._sizes)]
        return os.pread(self._file.file.fileno(), self._sizes[later], self._offsets[later])

    def _spill(self) -> None:
        if not self._stretches:
            self._file = _page_files[os.getpid()] = _page_files.get(os.getpid()) or _PageFile()
        pages = math.ceil(self._last_bytes / _PAGE_BYTES)
        offset = self._file.room_for(pages)
        self._stretches.append((pages, offset))
        write_all(self._file.file.fileno(), b"".join(self._last), offset)
        for data in self._last:
            self._offsets.append(offset)
            self._sizes.append(len(data))
            offset += len(data)
        self._last, self._last_bytes = [], 0

    def __getstate__(self) -> tuple[list[bytes]]:
        return ([self.get(number) for number in range(self.count)],)

    def __setstate__(self, state: tuple[list[bytes]]) -> None:
        Spool.__init__(self, math.inf)
        self._first, self.size = state[0], sum(map(len, state[0]))

    def __del__(self) -> None:
        for pages, offset in self._stretches:
            self._file.freed[pages].append(offset)
