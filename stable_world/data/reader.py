"""Reads the rows and settings of a dataset file, without torch."""

import bisect
import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from stable_world.core.episode import PRESENT, Row, is_action
from stable_world.core.files import PathLike
from stable_world.data import schema
from stable_world.data.opening import open_store
from stable_world.data.paths import Location
from stable_world.data.store import MEND, Column, DamagedRowsError, MemoryColumn, Round, Store, T
from stable_world.errors import DatasetError, UsageError, unknown_name
from stable_world.provenance.records import Run
from stable_world.quirks import worldmodel

#: How much memory the small columns may take before they are read from the file instead.
CACHE_BUDGET = 96 * 2**20
Rows = Sequence[int] | np.ndarray


class DatasetReader:
    """Reads a dataset's rows as NumPy arrays, without torch.

    It sees the whole episodes that the file held when it was opened. Reading a damaged row raises a
    ``DatasetError`` that names its episode and column.

    Args:
        name: A dataset's name or path, or any other source that ``load_dataset`` takes.
        cache_dir: The folder of datasets that are given by name.
        round: Read it as it stood after this round of ``record_dataset``, or with -1 before any.
            By default that is the round that this process last asked of the file, if it has asked
            for one. ``"latest"`` reads all that the file has.

    Attributes:
        path: The file, or what stands for several.
        round: The argument, as it was given.
        lengths: Each episode's number of rows.
        offsets: Each episode's first row.
        rows: The number of rows in all.
        kinds: The ``dtype`` and a row's ``shape``, for each column.
        metadata: The format version, and under ``runs`` how the episodes were made. It is empty for
            another library's file.
        others: The entries of the file that are no columns, with what each is.

    Raises:
        NotFoundError: There is no such dataset.
        DatasetError: The file is no dataset, or is damaged.
    """

    def __init__(
        self, name: Location | Store, cache_dir: PathLike | None = None, *, round: Round = None
    ) -> None:
        store = self.store = name if isinstance(name, Store) else open_store(name, cache_dir, round)
        self.round = round
        self.path, self.metadata, self.kinds = store.path, store.metadata, store.kinds
        self.lengths, self.offsets = store.lengths, store.offsets
        self.arrays, self.others = store.arrays, store.others
        self.rows = int(self.lengths.sum())
        self._columns: dict[str, Column] = {}

    @property
    def action_columns(self) -> list[str]:
        """The names ``action`` and ``action.<key>`` that are columns."""
        return [name for name in self.kinds if is_action(name)]

    @property
    def lossy(self) -> dict[str, str]:
        """The columns whose frames are not exactly those that were given, each with its codec."""
        return {name: array.lossy for name, array in self.arrays.items() if array.lossy}

    @property
    def files(self) -> list[Path]:
        """:meta private:"""
        if self.store.is_remote:
            raise UsageError(f"{self.path} is behind a URL, and can only be read. Download it.")
        return list(map(Path, self.store.files))

    def reopened(self) -> "DatasetReader":
        """A reader of the episodes that the same source holds now.

        :meta private:
        """
        return DatasetReader(self.path, round=self.round)

    def refreshed(self) -> "DatasetReader":
        """As ``reopened``, but this very reader, at once, if its files and its round are the same.

        :meta private:
        """
        if not self.store.is_outdated():
            return self
        if (later := self.reopened()).continues(self):
            later.store.follow(self.store)
        return later

    def continues(self, earlier: "DatasetReader") -> bool:
        """Whether its first episodes are those of a reader that was opened before it.

        :meta private:
        """
        return earlier.store.is_beginning_of(self.store)

    def column(self, name: str) -> Column:
        """:meta private:"""
        if name not in self._columns:
            self.prepare([name])
        return self._columns[name]

    def prepare(self, names: Iterable[str], cache_budget: float = 0) -> None:
        """Get these columns ready. The smallest go into memory, up to a budget in bytes.

        :meta private:
        """
        wanted = list(names)
        for name in wanted:
            if name in self.others and name not in self.kinds:
                raise UsageError(
                    f"{name!r} in {self.path} is {self.others[name]}, not a column of {self.rows} "
                    "rows. Read it with h5py."
                )
            if name not in self.kinds:
                raise unknown_name("column", name, self.kinds)
        if missing := [name for name in wanted if name not in self._columns]:
            self._columns |= self.store.open_columns(missing)
        for name in sorted(wanted, key=lambda name: self.kinds[name].row_bytes):
            cache_budget -= self.kinds[name].row_bytes * self.rows
            if cache_budget >= 0 and not (self.kinds[name].is_frame or self.store.is_remote):
                # A damaged column stays in the file, where its other episodes can be read.
                with contextlib.suppress(DatasetError):
                    self.cache(name)

    def cache(self, name: str) -> None:
        """Keep a whole column in memory.

        Args:
            name: The column.
        """
        column = self.column(name)
        if not isinstance(column, MemoryColumn):
            values = np.empty((self.rows, *column.kind.shape), column.kind.dtype)
            for rows, block in self.blocks(name):
                values[rows[0] : rows[-1] + 1] = block
            self._columns[name] = MemoryColumn(values)
            self._columns[name].is_sound = column.is_sound

    def is_cached(self, name: str) -> bool:
        """:meta private:"""
        return isinstance(self.column(name), MemoryColumn)

    def with_column(self, name: str, values: np.ndarray) -> "DatasetReader":
        """Add a column in memory. The file is not changed.

        Args:
            name: Its name.
            values: An array with an entry for each row.

        Returns:
            A new reader that has the column.
        """
        other = copy.copy(self)
        other._columns = self._columns | {name: MemoryColumn(values)}
        other.kinds = self.kinds | {name: other._columns[name].kind}
        return other

    def take(self, name: str, rows: ArrayLike) -> np.ndarray:
        """Read rows of a column.

        Args:
            name: The column.
            rows: Row numbers in the file, as an array of any shape.

        Returns:
            A new array, with the shape of ``rows`` and then that of a row.

        Raises:
            UsageError: There is no such column.
            DatasetError: One of the rows is damaged.
        """
        return self.take_all({name: np.asarray(rows, dtype=np.int64)})[name]

    def take_all(self, rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """``take`` for several columns, each with its own rows, from one state of the file.

        :meta private:
        """
        found = self._read(rows, lambda _, column, numbers: column.take(numbers.reshape(-1)))
        return {n: values.reshape(rows[n].shape + values.shape[1:]) for n, values in found.items()}

    def take_into(
        self,
        rows: Mapping[str, np.ndarray],
        out: Mapping[str, np.ndarray],
        places: Mapping[str, np.ndarray],
    ) -> None:
        """``out[name][places[name]] = take(name, rows[name])``, with no second copy of the frames.

        :meta private:
        """

        def fill(name: str, column: Column, numbers: np.ndarray) -> None:
            target, kind = out[name], column.kind
            fits = (target.dtype, target.shape[1:]) == (kind.dtype, kind.shape)
            way = type(column) if fits and target.flags.c_contiguous else Column
            way.take_into(column, numbers.reshape(-1), target, places[name].reshape(-1))

        self._read(rows, fill)

    def compressed(self, name: str, rows: np.ndarray) -> list[bytes] | None:
        """These frames as they are stored, if each has a chunk of its own.

        :meta private:
        """
        return self._read({name: rows}, lambda _, column, __: column.streams(rows))[name]

    def damaged_episodes(self, name: str, episodes: np.ndarray) -> list[int]:
        """Those of these episodes that cannot be read from this column. It reads them all.

        :meta private:
        """
        column, damaged = self.column(name), set[int]()
        step, all_rows = self.column(name).kind.block_rows, self.rows_of(np.sort(episodes))
        for start in range(0, len(all_rows), step):
            rows = all_rows[start : start + step]
            while len(rows):
                try:
                    self._steady(functools.partial(column.take, rows), {name: rows})
                    break
                except DamagedRowsError as error:
                    first, last = self._episodes_in(error)
                    damaged.update(range(first, last + 1))
                    rows = rows[rows >= self.offsets[last] + self.lengths[last]]
        return sorted(damaged.intersection(episodes.tolist()))

    def damaged_indexes(self, names: Iterable[str]) -> list[str]:
        """The columns, of these and the episode index, that h5py could read wrongly.

        :meta private:
        """
        return self.store.damaged_index + [n for n in names if not self.column(n).is_sound]

    def blocks(
        self, name: str, rows: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Read a column a few megabytes at a time.

        Args:
            name: The column.
            rows: The row numbers to read. By default all.

        Yields:
            Row numbers, and their values.
        """
        step = self.column(name).kind.block_rows
        total = self.rows if rows is None else len(rows)
        for start in range(0, total, step):
            stop = min(start + step, total)
            numbers = np.arange(start, stop) if rows is None else rows[start:stop]
            yield numbers, self.take(name, numbers)

    def episode_rows(self, episode: int) -> np.ndarray:
        """Find an episode's rows.

        Args:
            episode: Its number in the file.

        Returns:
            Their numbers, for ``take``.

        Raises:
            UsageError: There is no such episode.
        """
        if not 0 <= episode < len(self.lengths):
            raise UsageError(
                f"There is no episode {episode} in {self.path}, which has {len(self.lengths)}."
            )
        return self.offsets[episode] + np.arange(self.lengths[episode])

    def rows_of(self, episodes: np.ndarray) -> np.ndarray:
        """The rows of these episodes, in their order.

        :meta private:
        """
        lengths = self.lengths[episodes].astype(np.int64)
        shifts = self.offsets[episodes] - (np.cumsum(lengths) - lengths)
        return np.arange(lengths.sum()) + np.repeat(shifts, lengths)

    def read_rows(self, rows: Rows, names: Iterable[str] | None = None) -> list[Row]:
        """Read several columns, row by row.

        Args:
            rows: Row numbers in the file.
            names: The columns. By default all.

        Returns:
            A dict for each row, without the keys that it lacked when it was saved.
        """
        wanted = [
            name for name in (self.kinds if names is None else names) if not self.is_mask(name)
        ]
        self.prepare(wanted)
        found: list[Row] = [{} for _ in rows]
        for name in wanted:
            present = self.present(name, rows)
            for row, value, has_it in zip(found, self.take(name, rows), present, strict=True):
                if has_it:
                    row[name] = value
        return found

    def is_mask(self, name: str) -> bool:
        """:meta private:"""
        return name.endswith(PRESENT) and name.removesuffix(PRESENT) in self.kinds

    def present(self, name: str, rows: Rows) -> np.ndarray:
        """Tell which rows have a value in a column. The others hold NaN, 0 or an empty text.

        Args:
            name: The column.
            rows: Row numbers in the file.

        Returns:
            A truth value for each row.
        """
        masked = name + PRESENT in self.kinds
        return self.take(name + PRESENT, rows) if masked else np.ones(len(rows), bool)

    def seeds(self, *, episodes: np.ndarray | None = None) -> np.ndarray:
        """Read the seeds that episodes were reset with.

        Args:
            episodes: Their numbers. By default all.

        Returns:
            An int64 for each episode, which is -1 where the file does not say.
        """
        offsets = self.offsets if episodes is None else self.offsets[episodes]
        kind = self.kinds.get("seed")
        if kind is None or kind.dtype.kind not in "iu" or kind.shape not in ((), (1,)):
            return np.full(len(offsets), schema.NO_SEED)
        return self.take("seed", offsets).reshape(-1).astype(np.int64)

    def run_of(self, episode: int) -> Run:
        """Tell how an episode was made.

        Args:
            episode: Its number in the file.

        Returns:
            Its entry in ``metadata["runs"]``, or an empty dict for another library's file.
        """
        runs = self.metadata.get("runs", [])
        position = bisect.bisect_right(runs, episode, key=lambda run: run["first_episode"])
        return runs[position - 1] if position else {}

    def recorded_actions(self, episode: int) -> list[Row]:
        """Read an episode's actions, in the dtype that the env was given.

        Args:
            episode: Its number in the file.

        Returns:
            A dict of the action columns for each row but the last.
        """
        dtypes = self.run_of(episode).get("action_dtypes", {})
        rows = self.read_rows(self.episode_rows(episode)[:-1], self.action_columns)
        return [
            {
                key: value.astype(dtypes[key]) if key in dtypes else value
                for key, value in row.items()
            }
            for row in rows
        ]

    def _read(
        self, rows: Mapping[str, np.ndarray], read: Callable[[str, Column, np.ndarray], T]
    ) -> dict[str, T]:
        columns = {name: self.column(name) for name in rows}

        def read_all() -> dict[str, T]:
            found = {}
            try:
                for name, numbers in rows.items():
                    found[name] = read(name, columns[name], numbers)
            except DamagedRowsError as error:
                raise self._damage(name, error) from error
            return found

        return self._steady(read_all, rows)

    def _steady(self, read: Callable[[], T], rows: Mapping[str, np.ndarray]) -> T:
        if not self.store.is_remote:
            return self.store.steady(read)
        from stable_world.data.remote.file import fetched

        wanted = (self.column(name).wanted(numbers.reshape(-1)) for name, numbers in rows.items())
        with fetched(itertools.chain.from_iterable(wanted)):
            return self.store.steady(read)

    def _episodes_in(self, damage: DamagedRowsError) -> list[int]:
        """The first and the last."""
        rows = damage.start, damage.stop - 1
        return (np.searchsorted(self.offsets, rows, "right") - 1).tolist()

    def _damage(self, name: str, damage: DamagedRowsError) -> DatasetError:
        first, last = self._episodes_in(damage)
        file = self.store.file_of(first)
        return DatasetError(
            f"The column {name!r} of {self.path} is damaged in "
            f"{episode_ranges(range(first, last + 1))}"
            f"{'' if file == self.path else f', in {file}'}. {MEND}"
        )


def episode_ranges(episodes: Iterable[int]) -> str:
    """Rising numbers as "episode 3", or as "episodes 0-2,7" in the form of ``--episodes``."""
    numbers = np.array(list(episodes))
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    listed = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"episode{'s' if len(numbers) > 1 else ''} {listed}"


class Episodes(Protocol):
    """Some of a reader's episodes, as an ``HDF5Dataset`` or a split of one is."""

    reader: DatasetReader
    episodes: np.ndarray


DatasetLike = Location | DatasetReader | Episodes


def open_dataset(
    dataset: Any, cache_dir: PathLike | None = None, round: Round = None
) -> tuple[DatasetReader, np.ndarray]:
    """The reader behind a name, a path or a dataset object, and the episodes that it covers."""
    if round is not None and isinstance(getattr(dataset, "reader", dataset), DatasetReader):
        raise UsageError("round= goes with a dataset's name. Give it where the dataset is opened.")
    if isinstance(getattr(dataset, "reader", None), DatasetReader):
        return dataset.reader, dataset.episodes
    if not isinstance(dataset, DatasetReader):
        place = worldmodel.dataset_file(dataset) or dataset
        if not isinstance(place, str | list | tuple) and not hasattr(place, "__fspath__"):
            raise UsageError(f"Expected an HDF5Dataset, a name or a path, not {dataset!r}.")
        dataset = DatasetReader(place, cache_dir, round=round)
    return dataset, np.arange(len(dataset.lengths))
