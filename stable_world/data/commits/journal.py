"""Transactions for a file that HDF5 reads and writes through h5py's file-object driver.

Writes past the last committed end go straight to disk, where no committed byte points at them.
Writes below it wait in memory. A commit seals the file with a random token, stores those writes in
a journal that has the same token, applies them, and removes the journal and the seal. So the file
is always one commit or the next, or can be made the next.
"""

import contextlib
import io
import itertools
import os
import secrets
import zlib
from collections.abc import Iterator
from pathlib import Path

from stable_world.core.files import sync_folder, write_all
from stable_world.data.commits.journal_format import PAGE, TOKEN_BYTES, Change, Journal, Pages, Seal

_APPEND_BYTES = 2**20


def journal_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.journal")


class PagedFile(io.RawIOBase):
    """A file seen through pages that are not on disk yet."""

    def __init__(self, path: Path, flags: int = os.O_RDONLY, descriptor: int | None = None) -> None:
        self.descriptor = -1
        self.path = path
        self.descriptor = os.open(path, flags, 0o666) if descriptor is None else descriptor
        self.pages: Pages = {}
        self._position = 0

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    @property
    def is_on_disk(self) -> bool:
        """Whether the system's own calls on ``descriptor`` give this file's bytes."""
        return self.descriptor >= 0 and not self.pages

    def duplicate(self) -> "PagedFile":
        """The same file without the pages, even if another has taken its name."""
        return PagedFile(self.path, descriptor=os.dup(self.descriptor))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence:
            offset += self.size if whence == os.SEEK_END else self._position
        self._position = offset
        return offset

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        view = memoryview(buffer).cast("B")
        self.read_into(view, self._position)
        self._position += len(view)
        return len(view)

    def read_disk(self, offset: int, size: int) -> bytes:
        return os.pread(self.descriptor, size, offset)

    def read_at(self, offset: int, size: int) -> bytes:
        if not self.pages:
            return os.pread(self.descriptor, size, offset)
        buffer = bytearray(size)
        self.read_into(memoryview(buffer), offset)
        return bytes(buffer)

    def expect(self, offsets: list[int], sizes: list[int]) -> None:
        """These ranges will be read soon. A file behind a URL asks for them all at once."""

    def read_each(self, offsets: list[int], sizes: list[int]) -> Iterator[bytes]:
        """One at a time, so that each is still in the CPU's cache when it is used."""
        if self.is_on_disk:
            return map(os.pread, itertools.repeat(self.descriptor), sizes, offsets)
        self.expect(offsets, sizes)
        return map(self.read_at, offsets, sizes)

    def read_into(self, view: memoryview, offset: int) -> None:
        count = os.preadv(self.descriptor, [view], offset)
        while count < len(view):  # Linux reads under 2 GiB at a time.
            if not (more := os.preadv(self.descriptor, [view[count:]], offset + count)):
                view[count:] = bytes(len(view) - count)
                break
            count += more
        if pages := self.pages:
            for number, in_page, in_view in _spans(offset, len(view)):
                if part := pages.get(number, b"")[in_page]:
                    view[in_view.start : in_view.start + len(part)] = part

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1
        super().close()

    def apply_journal(self) -> None:
        for number, page in self.pages.items():
            write_all(self.descriptor, page, number * PAGE)
        os.fsync(self.descriptor)
        journal_path(self.path).unlink(missing_ok=True)
        self.pages = {}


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

    def write(self, buffer: memoryview) -> int:  # type: ignore[override]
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
        self.store()
        self.settle()

    def store(self) -> None:
        """The first half of a commit. The writes count if it returns, and only then."""
        self._store_appended()
        self.check()
        on_disk, changes = super().size, self._keep_changes()
        journal = Journal(self._size, secrets.token_bytes(TOKEN_BYTES), self.pages)
        if self.pages:
            seal = Seal(journal.token, changes)
            write_all(self.descriptor, seal.encode(), max(on_disk, self._size))
        elif on_disk < self._size:
            os.ftruncate(self.descriptor, self._size)
        os.fsync(self.descriptor)
        if self.pages:
            self._write_journal(journal)

    def settle(self) -> None:
        """The second half, which the next writer does if this one cannot."""
        if self.pages:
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
                write_all(self.descriptor, view[below:], offset + below)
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
                on_disk = self.read_disk(number * PAGE + len(page), missing)
                page += on_disk.ljust(missing, b"\0")
            page[in_page] = view[in_view]

    def _keep_changes(self) -> list[Change]:
        """HDF5 rewrites a whole chunk or block for one value. Most of its pages stay the same."""
        changes = []
        for number, new in list(self.pages.items()):
            old = self.read_disk(number * PAGE, len(new))
            if old == new:
                del self.pages[number]
            else:
                changes.append(Change(number, len(new), zlib.crc32(old), zlib.crc32(new)))
        return changes

    def _write_journal(self, journal: Journal) -> None:
        path = journal_path(self.path)
        try:
            with PagedFile(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as side:
                write_all(side.descriptor, journal.encode(), 0)
                os.fsync(side.descriptor)
            sync_folder(self.path.parent)
        except OSError:
            with contextlib.suppress(OSError):
                path.unlink()
            raise


def _spans(offset: int, length: int) -> Iterator[tuple[int, slice, slice]]:
    """Each page that a range of bytes touches, with their overlap's place in both."""
    for number in range(offset // PAGE, (offset + length + PAGE - 1) // PAGE):
        base = number * PAGE
        first, last = max(offset, base), min(offset + length, base + PAGE)
        yield number, slice(first - base, last - base), slice(first - offset, last - offset)
