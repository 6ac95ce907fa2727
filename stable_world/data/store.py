"""What lies behind a reader: a store of episodes, and its columns."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self, TypeVar

import numpy as np

from stable_world.data import memory
from stable_world.data.commits.journal import PagedFile
from stable_world.data.hdf5.metadata import Metadata
from stable_world.data.paths import Place
from stable_world.data.schema import Array, ColumnType

T = TypeVar("T")
#: After which round a dataset is read. None follows the rounds that this process has asked for.
Round = int | Literal["latest"] | None
MEND = (
    "Copy the file again, or rescue its other episodes with "
    "sw.data.repack(..., skip_damaged=True), which is repack --skip-damaged."
)


class DamagedRowsError(Exception):
    """The rows from ``start`` up to ``stop`` cannot be trusted. The reader names their episodes."""

    def __init__(self, start: int, stop: int) -> None:
        super().__init__(start, stop)
        self.start, self.stop = start, stop


class Wanted(NamedTuple):
    """Ranges of a file that a read will need."""

    file: PagedFile
    offsets: list[int]
    sizes: list[int]
    #: Whether each is small and holds many rows, and so is worth keeping.
    is_shared: bool


class Column(ABC):
    #: False if the index of its chunks is damaged, even where every row can still be read.
    is_sound = True

    def __init__(self, kind: ColumnType) -> None:
        self.kind = kind

    @abstractmethod
    def take(self, rows: np.ndarray) -> np.ndarray:
        """A new array with these rows, given as a 1-D array of valid numbers in any order.

        Raises ``DamagedRowsError`` for the first of them whose value may be wrong.
        """

    def take_into(self, rows: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        """``out[places] = take(rows)``, for a contiguous array of this column's type."""
        out[places] = self.take(rows)

    def wanted(self, rows: np.ndarray) -> Iterable[Wanted]:
        """What ``take`` will read, as far as that is known."""
        return ()

    def streams(self, rows: np.ndarray) -> list[bytes] | None:
        """The compressed bytes of each row, for a copy, if each has a chunk of its own."""
        return None

    def _empty(self, rows: np.ndarray) -> np.ndarray:
        return memory.empty((len(rows), *self.kind.shape), self.kind.dtype)


class FillingColumn(Column):
    """Its values are large, so ``take_into`` decodes them in their places."""

    def take(self, rows: np.ndarray) -> np.ndarray:
        self.take_into(rows, out := self._empty(rows), np.arange(len(rows)))
        return out

    @abstractmethod
    def take_into(self, rows: np.ndarray, out: np.ndarray, places: np.ndarray) -> None: ...


class MemoryColumn(Column):
    """``damaged`` marks the rows that could not be loaded."""

    def __init__(self, values: np.ndarray, damaged: np.ndarray | None = None) -> None:
        super().__init__(ColumnType(values.dtype, values.shape[1:]))
        self.values, self._damaged = values, damaged

    def take(self, rows: np.ndarray) -> np.ndarray:
        if self._damaged is not None and (hit := rows[self._damaged[rows]]).size:
            raise DamagedRowsError(int(hit[0]), int(hit[0]) + 1)
        return self.values[rows]


class Store(ABC):
    """Whole episodes, as they were when it was opened. It can be pickled, and used in a fork."""

    path: Path | Place
    #: The files behind it, and their size together.
    files: list[Path | Place]
    size: int
    metadata: Metadata
    lengths: np.ndarray
    offsets: np.ndarray
    #: The entries that have rows, the columns among them, and what each of the rest is.
    arrays: dict[str, Array]
    kinds: dict[str, ColumnType]
    others: dict[str, str]
    #: The attributes that another program gave the file.
    attributes: list[str]
    #: Which of ``ep_len`` and ``ep_offset`` are damaged. Each can be worked out from the other.
    damaged_index: list[str]
    #: The highest round in its files, whether it is read or not. Below 0 if they have none.
    last_round: int

    @functools.cached_property
    def is_remote(self) -> bool:
        return any(isinstance(file, Place) for file in self.files)

    def file_of(self, episode: int) -> Path | Place:
        return self.path

    @abstractmethod
    def is_outdated(self) -> bool:
        """Whether opening its files again may give other episodes. It is quick."""

    @abstractmethod
    def is_beginning_of(self, later: "Store") -> bool:
        """Whether a store that was opened later has these very episodes first."""

    @abstractmethod
    def follow(self, earlier: Self) -> None:
        """Have its columns take over the index of a store that is its beginning."""

    @abstractmethod
    def open_columns(self, names: Sequence[str]) -> dict[str, Column]: ...

    @abstractmethod
    def steady(self, read: Callable[[], T]) -> T:
        """The result of ``read``, which takes rows from columns, unless a file is now another."""

    @abstractmethod
    def stored_bytes(self) -> dict[str, int]:
        """What each column takes on the disk."""
