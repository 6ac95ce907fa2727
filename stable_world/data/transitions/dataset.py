"""``sw.data.Transitions``."""

import functools
import numbers
import threading
import weakref
from collections import deque
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stable_world.core.files import PathLike
from stable_world.core.progress import notify
from stable_world.core.seeding import stream
from stable_world.data.opening import find_files
from stable_world.data.reader import DatasetLike, DatasetReader, open_dataset
from stable_world.data.store import Round
from stable_world.data.transitions.returns import Request
from stable_world.data.transitions.table import Batch, Table
from stable_world.errors import NotFoundError, UsageError, name_list, whole_number
from stable_world.provenance.positions import move_to, position_in

_tell_once = functools.cache(notify)


class Transitions:
    """A replay buffer over a dataset. It gives batches of NumPy arrays, and needs no torch.

    A transition starts with an action and takes ``k`` steps: ``n_step``, or fewer where its episode
    ends or a value is absent. A batch is a dict with no time axis. It has each key, the same ``k``
    steps later as ``next.<key>``, the first ``action``, the ``reward`` summed with ``gamma`` over
    those steps, and ``discount``, which is ``gamma ** k``, or 0 if they end in a termination. So a
    value's target is ``reward + discount * value(next)``.

    It reads the dataset when it is first used, and each later use takes in the new episodes.
    ``len`` counts the transitions, and an index, a slice or an array of indices gives those, with
    the oldest as 0.

    Args:
        dataset: A name, a path or any other source that ``load_dataset`` takes, which need not
            exist yet. Of an ``HDF5Dataset`` or a split, it takes just the episodes.
        keys: The columns to give. By default the env's observation, or where the file does not say
            what that is, all numbers and frames that were observed. A policy's output, such as
            ``policy.logp``, goes with the action and has no ``next``.
        n_step: The most steps that a transition takes.
        gamma: The discount of one step.
        last: Cover only this many of the newest steps.
        round: The round after which the dataset is read, as in ``DatasetReader``.
        cache_dir: The folder in which a name is looked for. By default ``get_cache_dir()``.

    Raises:
        UsageError: A number is out of range.

    Example:
        >>> with sw.data.EpisodeWriter("./walk.h5") as writer:
        ...     steps = {"action": [1, 1], "reward": [2.0, 4.0], "terminated": [False, True]}
        ...     _ = writer.add_episode({"observation": [0, 1, 2]} | steps)
        >>> replay = sw.data.Transitions("./walk.h5", n_step=2, gamma=0.5)
        >>> replay[:]["reward"].tolist(), replay.sample(64, seed=0)["next.observation"].shape
        ([4.0, 4.0], (64,))
    """

    _request: Request
    _source: tuple[DatasetLike, PathLike | None, Round]

    def __init__(
        self,
        dataset: DatasetLike,
        keys: Sequence[str] | None = None,
        n_step: int = 1,
        gamma: float = 0.99,
        last: int | None = None,
        *,
        round: Round = None,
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
        self._source = dataset, cache_dir, round
        self._feed: _Feed | None = None

    def sample(self, batch_size: int, seed: int | None = None) -> Batch:
        """Draw transitions at random, each as likely, with replacement.

        Args:
            batch_size: How many.
            seed: Decides which, together with the episodes that are covered. Give each batch its
                own. By default it is drawn from NumPy's global generator, which checkpoints store.

        Returns:
            A dict of new arrays, each with an entry for each transition.

        Raises:
            NotFoundError: There is no such dataset.
            UsageError: A key is no column, or there is no transition.
            DatasetError: The dataset is damaged.
        """
        table, size = self._filled(), whole_number("batch_size", batch_size)
        seed = np.random.randint(2**63) if seed is None else whole_number("seed", seed, 0)
        return table.batch(stream(seed, "transitions").integers(table.count, size=size))

    def __len__(self) -> int:
        try:
            return self._table().count
        except NotFoundError as error:  # Its first round may be yet to come.
            _tell_once(f"No transitions so far. {error}")
            return 0

    def __getitem__(self, index: ArrayLike | slice) -> Batch:
        table = self._filled()
        if isinstance(index, slice):
            return table.batch(np.arange(*index.indices(table.count)))
        given = np.asarray(index)
        if given.dtype.kind not in "iu" or ((given < -table.count) | (given >= table.count)).any():
            raise IndexError(f"Expected numbers of the {table.count} transitions, not {index!r}.")
        return table.batch(given.astype(np.int64) % table.count)

    def __getstate__(self) -> dict[str, Any]:
        rounds = {
            file: position_in(file, DatasetReader(file, round="latest").metadata["runs"])
            for file in _local_files(*self._source[:2])
        }
        return vars(self) | {"_feed": None, "rounds": rounds}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A spawned worker reads no later rounds than its parent, as a forked one does.
        for file, round in state.pop("rounds").items():
            if round is not None and position_in(file, ()) is None:
                move_to(file, round)
        vars(self).update(state)

    def _identified_by(self) -> dict[str, object]:
        return {"source": self._source, "request": self._request}

    def _table(self) -> Table:
        if self._feed is None:
            self._feed = _shared_feed(*self._source, self._request)
        return self._feed.table()

    def _filled(self) -> Table:
        if not (table := self._table()).count:
            raise UsageError(
                f"{table.reader.path} has no transition yet, which takes an action and each of the "
                "keys both before and after it. Record an episode first, or give fewer keys."
            )
        return table


class _Feed:
    """Keeps a table up to date with a dataset."""

    def __init__(
        self, dataset: Any, cache_dir: PathLike | None, round: Round, request: Request
    ) -> None:
        self._request, self._lock = request, threading.Lock()
        reader, episodes = open_dataset(dataset, cache_dir, round)
        #: A dataset object has new episodes only once its own ``refresh`` has taken them in.
        self._choice = dataset if getattr(dataset, "reader", None) is reader else None
        self._follows_file = self._choice is None and dataset is not reader
        self._table = Table(reader, episodes, request)

    def table(self) -> Table:
        with self._lock:
            old = self._table
            reader, episodes = old.reader, old.episodes
            if self._choice is not None:
                reader, episodes = open_dataset(self._choice)
            elif self._follows_file and (reader := reader.refreshed()) is not old.reader:
                episodes = np.arange(len(reader.lengths))
            if episodes is not old.episodes or reader is not old.reader:
                self._table = Table(reader, episodes, self._request, old)
            return self._table


_feeds = weakref.WeakValueDictionary[Hashable, _Feed]()
#: These outlive their objects, for a program that makes one for each batch.
_latest_feeds = deque[_Feed](maxlen=2)


def _shared_feed(dataset: Any, cache_dir: PathLike | None, round: Round, request: Request) -> _Feed:
    """Objects with the same arguments share one, so that making another reads nothing again."""
    if isinstance(getattr(dataset, "reader", dataset), DatasetReader):
        key = dataset, round, request
    elif files := _local_files(dataset, cache_dir):
        key = (str(dataset), *files), round, request
    else:  # Nothing tells when a URL has changed.
        return _Feed(dataset, cache_dir, round, request)
    feed = _feeds[key] = _feeds.get(key) or _Feed(dataset, cache_dir, round, request)
    _latest_feeds.append(feed)
    return feed


def _local_files(dataset: Any, cache_dir: PathLike | None) -> list[Path]:
    """There are none unless it names files that are all on a disk."""
    try:
        _, files = find_files(dataset, cache_dir)
    except (NotFoundError, UsageError):  # Opening it says what is wrong.
        return []
    local = [file for file in files if isinstance(file, Path)]
    return local if local == files else []
