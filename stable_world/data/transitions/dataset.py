"""``sw.data.Transitions``."""

import numbers
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from stable_world.core.files import PathLike
from stable_world.core.seeding import stream
from stable_world.data.reader import DatasetLike, DatasetReader, open_dataset
from stable_world.data.transitions.returns import Request
from stable_world.data.transitions.table import Batch, Table
from stable_world.errors import UsageError, name_list, whole_number


class Transitions:
    """A replay buffer over a dataset, which gives batches of NumPy arrays and needs no torch."""

    def __init__(
        self,
        dataset: DatasetLike,
        keys: Sequence[str] | None = None,
        n_step: int = 1,
        gamma: float = 0.99,
        last: int | None = None,
        *,
        cache_dir: PathLike | None = None,
    ) -> None:
        if not isinstance(gamma, numbers.Real) or not 0 <= float(gamma) <= 1:
            raise UsageError(f"gamma must be a number from 0 to 1, not {gamma!r}.")
        self._request = Request(
            None if keys is None else tuple(name_list("keys", keys)),
            whole_number("n_step", n_step),
            float(gamma),
            None if last is None else whole_number("last", last),
        )
        self._dataset, self._cache_dir = dataset, cache_dir
        self._table = self._seen = None

    def sample(self, batch_size: int, seed: int | None = None) -> Batch:
        table, size = self._current(), whole_number("batch_size", batch_size)
        generator = stream(whole_number("seed", seed, 0), "transitions")
        return table.batch(generator.integers(table.count, size=size))

    def __len__(self) -> int:
        return self._current().count

    def __getitem__(self, index: ArrayLike | slice) -> Batch:
        table = self._current()
        return table.batch(np.arange(table.count)[index])

    def _current(self) -> Table:
        if self._table is None or self._seen != self._status(self._table.reader):
            reader, episodes = open_dataset(self._dataset, self._cache_dir)
            self._table = Table(reader, episodes, self._request, self._table)
            self._seen = self._status(reader)
        return self._table

    def _status(self, reader: DatasetReader) -> list[int]:
        return [file.stat().st_mtime_ns for file in reader.files]
