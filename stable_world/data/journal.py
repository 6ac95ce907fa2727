"""Transactions for a file that HDF5 reads and writes through h5py's file-object driver.

Writes past the last committed end go straight to disk, where no committed byte points at them.
Writes below it wait in memory. A commit stores those in a checksummed side file, applies them and
removes the side file, so the file is always one commit or the next, or can be made the next.
"""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stable_world.data.locks import commit_gate
from stable_world.files import sync_folder

PAGE = 4096
_APPEND_BYTES = 2**20
_MAGIC = b"SWREDO01"
_HEADER = struct.Struct("<8sQI")  # Magic, the file's size, the checksum of its last page.
_ENTRY = struct.Struct("<QI")  # A page's number and length.
_CHECKSUM = struct.Struct("<I")

Pages = dict[int, bytearray]


def journal_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.journal")


class PagedFile(io.RawIOBase):
    """A file seen through pages that are not on disk yet."""

    def __init__(self, path: Path, flags: int = os.O_RDONLY) -> None:
        self.descriptor = -1
        self.path = path
        self.descriptor = os.open(path, flags, 0o666)
        self.pages: Pages = {}
        self._position = 0

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence:
            offset += self.size if whence == os.SEEK_END else self._position
        self._position = offset
        return offset

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        self.read_into(view, self._position)
        self._position += len(view)
        return len(view)

    def read_at(self, offset: int, size: int) -> bytes:
        if not self.pages:
            return os.pread(self.descriptor, size, offset)
        buffer = bytearray(size)
        self.read_into(memoryview(buffer), offset)
        return bytes(buffer)

    def read_into(self, view: memoryview, offset: int) -> None:
        count = os.preadv(self.descriptor, [view], offset)
        if count < len(view):
            view[count:] = bytes(len(view) - count)
        if self.pages:
            for number, in_page, in_view in _spans(offset, len(view)):
                if part := self.pages.get(number, b"")[in_page]:
                    view[in_view.start : in_view.start + len(part)] = part

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1
        super().close()

    def load_journal(self) -> None:
        """See the file as its side file leaves it, if that is whole and was written for it."""
        side = journal_path(self.path)
        data = side.read_bytes() if side.exists() else b""
        body, checksum = data[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
        if not body.startswith(_MAGIC) or checksum != _CHECKSUM.pack(zlib.crc32(body)):
            return
        _, size, tail = _HEADER.unpack_from(body)
        position = _HEADER.size
        while position < len(body):
            number, length = _ENTRY.unpack_from(body, position)
            position += _ENTRY.size + length
            self.pages[number] = bytearray(body[position - length : position])
        if self.size < size or self._tail_checksum(size) != tail:
            self.pages = {}

    def apply_journal(self) -> None:
        for number, page in self.pages.items():
            _write_all(self.descriptor, page, number * PAGE)
        os.fsync(self.descriptor)
        journal_path(self.path).unlink(missing_ok=True)
        self.pages = {}

    def _tail_checksum(self, size: int) -> int:
        return zlib.crc32(self.read_at(max(0, size - PAGE), min(size, PAGE)))


class TransactionalFile(PagedFile):
    """A file whose writes count only once ``commit`` returns. Use it from one thread."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, os.O_RDWR | os.O_CREAT)
        self._size = self._committed = super().size
        # An exception raised into HDF5 can crash it later, so it waits here for the commit.
        self.failure: BaseException | None = None
        self._abandoned = False
        # HDF5 appends one frame at a time. These bytes wait for one system call.
        self._appended, self._appended_at = bytearray(), 0

    @property
    def size(self) -> int:
        return self._size

    def write(self, buffer: Any) -> int:
        offset, waiting = self._position, len(self._appended)
        if offset != self._appended_at + waiting or waiting > _APPEND_BYTES:
            self._store_appended()
            self._appended_at = offset
        self._appended += buffer
        self._position = end = self._appended_at + len(self._appended)
        if end > self._size:
            self._size = end
        return end - offset

    def read_into(self, view: memoryview, offset: int) -> None:
        self._store_appended()
        super().read_into(view, offset)

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        return self._size

    def check(self) -> None:
        if self.failure is not None:
            raise self.failure

    def abandon(self) -> None:
        """Let nothing more reach the disk. HDF5 still reads back what it writes."""
        self._abandoned = True

    def commit(self) -> None:
        self._store_appended()
        self.check()
        if os.fstat(self.descriptor).st_size < self._size:
            os.ftruncate(self.descriptor, self._size)
        os.fsync(self.descriptor)
        if self.pages:
            with commit_gate(self.path, exclusive=True):
                self._write_journal()
                self.apply_journal()
        self.drop_uncommitted_tail()

    def drop_uncommitted_tail(self) -> None:
        """Take the size that HDF5 last gave as the committed end, and cut what lies beyond."""
        self._store_appended()
        if os.fstat(self.descriptor).st_size > self._size:
            os.ftruncate(self.descriptor, self._size)
        self._committed = self._size

    def _store_appended(self) -> None:
        view, offset = memoryview(self._appended), self._appended_at
        self._appended, end = bytearray(), offset + len(view)
        if not view:
            return
        try:
            if self._abandoned:
                self._hold(view, offset, end)
            else:
                below = max(0, self._committed - offset)
                if below:
                    self._hold(view[:below], offset, self._committed)
                _write_all(self.descriptor, view[below:], offset + below)
        except BaseException as error:
            self.failure = self.failure or error
            self.abandon()
            self._hold(view, offset, end)

    def _hold(self, view: memoryview, offset: int, limit: int) -> None:
        """Keep a write in pages, which cover the file no further than ``limit``."""
        for number, in_page, in_view in _spans(offset, len(view)):
            page = self.pages.setdefault(number, bytearray())
            missing = min(PAGE, limit - number * PAGE) - len(page)
            if missing > 0:
                on_disk = os.pread(self.descriptor, missing, number * PAGE + len(page))
                page += on_disk.ljust(missing, b"\0")
            page[in_page] = view[in_view]

    def _write_journal(self) -> None:
        body = bytearray(_HEADER.pack(_MAGIC, self._size, self._tail_checksum(self._size)))
        for number, page in self.pages.items():
            body += _ENTRY.pack(number, len(page)) + page
        body += _CHECKSUM.pack(zlib.crc32(body))
        side = os.open(journal_path(self.path), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        try:
            _write_all(side, body, 0)
            os.fsync(side)
        finally:
            os.close(side)
        sync_folder(self.path.parent)


def recover(path: Path) -> None:
    """Finish the commit that a dead writer left, or drop it if it was never stored whole."""
    if journal_path(path).exists():
        with commit_gate(path, exclusive=True), PagedFile(path, os.O_RDWR) as file:
            file.load_journal()
            file.apply_journal()


def _spans(offset: int, length: int) -> Iterator[tuple[int, slice, slice]]:
    """Each page that a range of bytes touches, with their overlap's place in both."""
    for number in range(offset // PAGE, (offset + length + PAGE - 1) // PAGE):
        base = number * PAGE
        first, last = max(offset, base), min(offset + length, base + PAGE)
        yield number, slice(first - base, last - base), slice(first - offset, last - offset)


def _write_all(descriptor: int, data: Any, offset: int) -> None:
    while len(data):
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written
