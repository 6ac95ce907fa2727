"""A torch dataset of clips."""

import copy
import functools
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from stable_world.core.episode import PRESENT, EpisodeTest, is_action
from stable_world.core.files import PathLike
from stable_world.core.progress import notify
from stable_world.data.clips import resumed_runs
from stable_world.data.clips.batches import Batch, Clips, Layout, Stretches, in_range
from stable_world.data.clips.collation import Sample
from stable_world.data.clips.normalization import STD_FLOOR, ColumnStats, Normalizer, column_stats
from stable_world.data.clips.plan import ClipPlan, Request
from stable_world.data.copies.selection import chosen_episodes
from stable_world.data.hdf5.metadata import Metadata
from stable_world.data.outcomes import episodes_where
from stable_world.data.paths import Location
from stable_world.data.reader import CACHE_BUDGET, DatasetReader, open_dataset
from stable_world.data.schema import TEXT
from stable_world.data.splitting import split_episodes
from stable_world.data.steps import (
    is_command,
    is_outcome,
)
from stable_world.data.store import Round
from stable_world.errors import UsageError, name_list, whole_number
from stable_world.notices import give, notice, warn

#: The arguments of ``merge_col``.
_Merge = tuple[Sequence[str] | str, str, int]
#: Chooses some of a reader's episodes.
_Rule = Callable[[DatasetReader, np.ndarray], np.ndarray]


class HDF5Dataset(Clips):
    """A torch dataset of clips, each of which spans ``num_steps * frameskip`` rows of one episode.

    A clip is a dict of tensors. An image column is ``(num_steps, C, H, W)``. ``action`` has every
    row of the span, as ``(num_steps, frameskip * action size)``. A step's ``reward`` is the sum,
    and a flag such as ``terminated`` the OR, of the ``frameskip`` rows that led to it. Text is its
    first value, and any other column has every ``frameskip``-th row. Tensors keep the stored dtype,
    which may be float64. Reading a damaged row raises a ``DatasetError``.

    Args:
        name: A dataset's name or path, or any other source that ``load_dataset`` takes. Of another
            ``HDF5Dataset``, such as a result's, it takes just the episodes.
        frameskip: The rows from one step of a clip to the next.
        num_steps: The steps in a clip.
        transform: Gets each clip and returns the sample. Its ``action`` still has a row for each
            row of the file, and is gathered into steps afterwards.
        keys_to_load: The columns that a clip holds. By default all.
        keys_to_cache: Columns to keep in memory. Small ones are kept anyway, up to 96 MB.
        keys_to_merge: Maps the name of each new column to its parts, as in ``merge_col``.
        cache_dir: The folder in which a name is looked for. By default ``get_cache_dir()``.
        skip_padded: Leave out the clips that hold a row without an action, as an episode's last
            mostly is. By default they are left out if an action is loaded, and ``reward``,
            ``terminated``, ``done`` and ``success`` then also come as in ``next_keys``. Clips with
            an absent value are left out too, unless it is False.
        next_keys: Columns that a clip also holds one step later, as ``next.<key>``, so that an
            episode's last clip has its final reward or success. Where a source lacks what was
            seen after a termination, the row before stands in, and ``next.<key>.present`` says so.
        round: The round after which the dataset is read, as in ``DatasetReader``.

    Attributes:
        episodes: The file's number of each episode. A split or a selection has only some.
        lengths: Each episode's number of rows.
        offsets: Each episode's first row, counted within this dataset.
        reader: The ``DatasetReader`` behind it.

    Raises:
        NotFoundError: There is no such dataset.
        DatasetError: The file is no dataset, is damaged, or has a column that cannot be read.
        UsageError: A key is no column.

    Example:
        >>> with sw.data.EpisodeWriter("./walk.h5") as writer:
        ...     _ = writer.add_episode({"state": np.zeros((9, 3)), "action": np.ones((8, 2))})
        >>> clips = sw.data.HDF5Dataset("./walk.h5", frameskip=2, num_steps=3)
        >>> len(clips), clips[0]["state"].shape, clips[0]["action"].shape
        (3, torch.Size([3, 3]), torch.Size([3, 4]))
    """

    reader: DatasetReader
    _keys: list[str]
    _merges: list[_Merge]
    #: False gives rewards and flags as any other column.
    _joins_outcomes = True

    def __init__(
        self,
        name: "Location | DatasetReader | HDF5Dataset",
        frameskip: int = 1,
        num_steps: int = 1,
        transform: Callable[[Sample], Sample] | None = None,
        keys_to_load: Sequence[str] | None = None,
        keys_to_cache: Sequence[str] | None = None,
        keys_to_merge: Mapping[str, Sequence[str] | str] | None = None,
        cache_dir: PathLike | None = None,
        *,
        skip_padded: bool | None = None,
        next_keys: Sequence[str] = (),
        round: Round = None,
    ) -> None:
        self.frameskip = whole_number("frameskip", frameskip)
        self.num_steps = whole_number("num_steps", num_steps)
        self.span = self.num_steps * self.frameskip
        self.transform = transform
        keys, later = (
            name_list("keys_to_load", keys_to_load or None),
            name_list("next_keys", next_keys),
        )
        for key in filter(is_action, later):
            raise UsageError(
                f"An episode's last step has no next {key!r}. Raise num_steps instead."
            )
        self._request = Request(
            self.frameskip, self.num_steps, keys, later, skip_padded, self._joins_outcomes
        )
        self._cached_keys = name_list("keys_to_cache", keys_to_cache)
        #: How its episodes were chosen. None once that was by number.
        self._rules: list[_Rule] | None = []
        reader, chosen = open_dataset(name, cache_dir, round)
        if isinstance(name, HDF5Dataset):
            self._rules = None
        self.h5_path = reader.path
        for key, array in reader.arrays.items():
            if not keys_to_load and key in reader.others and array.rows > len(reader.lengths):
                warn(
                    "entry_is_no_column",
                    "{key!r} in {path} has {rows} rows, not {expected}, so it is in no clip. Give "
                    "keys_to_load to choose the columns yourself.",
                    key=key,
                    path=reader.path,
                    rows=array.rows,
                    expected=reader.rows,
                )
        merges = [(parts, key, -1) for key, parts in (keys_to_merge or {}).items()]
        self._open(reader, merges, chosen)

    @property
    def column_names(self) -> list[str]:
        """The columns that a clip holds."""
        return list(self._keys)

    @property
    def metadata(self) -> Metadata:
        """The format version, and under ``runs`` how the episodes were made."""
        return self.reader.metadata

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self.h5_path.name!r}: {self._count():,} clips of "
            f"{len(self.episodes):,} episodes, num_steps={self.num_steps}, "
            f"frameskip={self.frameskip}>"
        )

    def _repr_html_(self) -> str:
        from stable_world import pages  # Loader workers need not pay for the import.

        text = f"{self._count():,} clips of {len(self.episodes):,} episodes, with "
        text += f"num_steps={self.num_steps} and frameskip={self.frameskip}. Each clip holds"
        text += ":" if self.transform is None else ", before its transform:"
        rows = [
            [key, "text", ""] if each.dtype == TEXT else [key, each.dtype, each.tensor_shape]
            for key, each in self._plan.layout.items()
        ]
        blocks = (pages.Paragraph(text), pages.Table(["Key", "Type", "Shape"], rows))
        return pages.to_notebook(pages.Document("Dataset", blocks, self.h5_path.name))

    def load_episode(self, episode_idx: int) -> Sample:
        """Read a whole episode: every ``frameskip``-th row, and every action.

        Args:
            episode_idx: Its position in this dataset, which counts from 0 in a split too. For the
                file's number, as in a task or a clip's ``ep_idx``, use ``load_file_episode``.

        Returns:
            A dict of tensors as in a clip, after ``transform``. ``action`` is not gathered,
            and the last step also takes the rewards and flags of the rows after it.

        Raises:
            IndexError: There is no such episode.
        """
        rows = self._episode_rows(episode_idx)
        return dict(self._spans(rows[:1], len(rows), None)[0])

    def load_file_episode(self, ep_idx: SupportsIndex) -> Sample:
        """Read a whole episode by its number in the file.

        Args:
            ep_idx: That number, as in a task or a clip's ``ep_idx``.

        Returns:
            What ``load_episode`` gives.

        Raises:
            UsageError: The file, or this split of it, has no such episode.
        """
        (number,) = chosen_episodes(self.reader, self.episodes, [operator.index(ep_idx)])
        return self.load_episode(int(np.flatnonzero(self.episodes == number)[0]))

    def load_chunk(
        self, episodes_idx: Iterable[int], start: Iterable[int], end: Iterable[int]
    ) -> list[Sample]:
        """Read clips of any length.

        Args:
            episodes_idx: Each clip's episode, numbered as in ``load_episode``.
            start: Each clip's first row within its episode.
            end: The row after each clip's last.

        Returns:
            One clip for each episode given.

        Raises:
            UsageError: The rows leave the episode, or span no multiple of ``frameskip``.
        """
        chunks = []
        for episode, first, stop in zip(episodes_idx, start, end, strict=True):
            rows, span = self._episode_rows(episode), int(stop - first)
            if not 0 <= first < stop <= len(rows) or span % self.frameskip:
                raise UsageError(
                    f"Rows {first} to {stop} must lie within episode {episode}, which has "
                    f"{len(rows)}, and span a multiple of frameskip={self.frameskip}."
                )
            chunks.append(dict(self._spans(rows[[first]], span, span // self.frameskip)[0]))
        return chunks

    def get_col_data(self, col: str) -> np.ndarray:
        """Read a whole column as it is stored.

        Args:
            col: Its name. It need not be in ``keys_to_load``.

        Returns:
            An array ``(rows, ...)`` of this dataset's episodes, with images as HWC.
        """
        return self.reader.take(col, self._file_rows())

    def get_row_data(self, row_idx: ArrayLike | slice) -> dict[str, np.ndarray]:
        """Read rows as they are stored.

        Args:
            row_idx: One row, or a list or slice of rows, counted within this dataset.

        Returns:
            Each loaded column's values at those rows.

        Raises:
            IndexError: There is no such row.
        """
        total = self._rows.total
        numbers = np.arange(total)[row_idx] if isinstance(row_idx, slice) else row_idx
        rows = self._file_rows(in_range("Row", numbers, total))
        return {key: self.reader.take(key, rows)[()] for key in self._keys}

    def get_dim(self, col: str) -> int:
        """Count the numbers in one row of a column.

        Args:
            col: The column's name.

        Returns:
            The product of the sides of a row, which is 1 for a scalar.
        """
        return int(np.prod(self.reader.column(col).kind.shape))

    def merge_col(self, source: Sequence[str] | str, target: str, dim: int = -1) -> None:
        """Add a column that joins others side by side. It lives in memory, not in the file.

        Args:
            source: A list of columns, or a regular expression that matches their names' start.
            target: The new column's name.
            dim: The axis of the arrays ``(rows, ...)`` along which they are joined.

        Raises:
            UsageError: ``source`` names no column.
        """
        self._merge(source, target, dim)
        self._plan_clips()
        self._cover(self.episodes)

    def split(self, fraction: float, seed: int = 0, *, by: str | None = None) -> tuple[Self, Self]:
        """Divide the episodes at random between two datasets.

        An episode keeps its side as the dataset grows, and equal episodes share a side. If the
        source of an import holds some episodes out, its split is the one that is given.

        Args:
            fraction: The first one's share of the distinct episodes, between 0 and 1.
            seed: Decides which they are.
            by: A column, such as ``"task"``. Its values are then divided, in place of the episodes
                and of any source's split, so the second dataset has tasks that the first never
                shows. Values that meet in one episode share a side.

        Returns:
            That share, and the rest. Neither is empty, and nothing is copied.

        Raises:
            UsageError: ``fraction`` is out of range, or there are no two distinct episodes, or
                values of ``by``.
        """
        first, rest = (
            self._part(episodes, functools.partial(_side, fraction, seed, by, side))
            for side, episodes in enumerate(
                split_episodes(self.reader, self.episodes, fraction, seed, by)
            )
        )
        first._changes = rest._changes = self._changes | {resumed_runs.SPLIT}
        return first, rest

    def select(self, where: str | EpisodeTest | Iterable[int]) -> Self:
        """Choose some of the episodes.

        Args:
            where: ``"success"``, ``"failure"``, a column that must be true in some row (such as
                ``"terminated"``), the file's numbers of the episodes, or a function that gets a
                mapping of an episode's columns and returns True to keep it.

        Returns:
            A dataset of those episodes. If there are none, it warns.

        Raises:
            UsageError: The file does not tell of success, or has no such column or episode.
        """
        if not isinstance(where, str) and not callable(where):
            return self._part(chosen_episodes(self.reader, self.episodes, where), None)
        if not len(episodes := episodes_where(self.reader, self.episodes, where)):
            words = "None of the {count} episodes of {path} meets {where}."
            warn(
                "empty_selection",
                words,
                count=len(self.episodes),
                path=self.h5_path,
                where=repr(where),
            )
        return self._part(episodes, functools.partial(episodes_where, where=where))

    def refresh(self) -> int:
        """Take in the episodes that were saved since the dataset was opened.

        A selection or a split is applied to them too. Running loader workers keep the dataset as it
        was.

        Returns:
            How many episodes it gained.

        Raises:
            UsageError: It is a choice by number, which has no rule for new episodes.
        """
        if self._rules is None:
            raise UsageError(
                "A choice of episodes by number has no rule for new episodes. Use split, or select "
                "with a function."
            )
        before, fresh = len(self.episodes), copy.copy(self)
        fresh._open(self.reader.reopened(), self._merges)
        vars(self).update(vars(fresh))
        return len(self.episodes) - before

    def stats(self, cols: Iterable[str], std_floor: float | None = None) -> dict[str, ColumnStats]:
        """Take the mean, deviation and range of columns, over this dataset's episodes.

        Padded actions, absent values, NaNs and infinities are left out. Rewards and flags are taken
        as clips have them, over ``frameskip`` rows.

        Args:
            cols: The columns.
            std_floor: The smallest deviation to give. By default only a value that is constant,
                within rounding or jitter, gets one, of 0.01.

        Returns:
            The statistics of each column, by its name.

        Raises:
            UsageError: A column holds no real numbers, or none that is finite.
        """
        rows, found = self._file_rows(), {}
        for col in name_list("cols", cols):
            self.reader.prepare([col])
            joins = self._joins_outcomes and is_outcome(self.reader, col)
            joined_rows = self.frameskip if joins else 1
            found[col] = column_stats(self.reader, col, rows, std_floor, joined_rows)
            if std_floor is None and (found[col].std < STD_FLOOR).any():
                self._changes |= {resumed_runs.FLOOR}
        return found

    def normalizer(
        self, cols: Iterable[str], std_floor: float | None = None
    ) -> dict[str, Normalizer]:
        """Make normalizers from ``stats``.

        Args:
            cols: The columns.
            std_floor: As in ``stats``.

        Returns:
            A normalizer for each column, by its name. The dict can be a policy's ``process``.
        """
        normalizers = {}
        for col, stats in self.stats(cols, std_floor).items():
            shape = (1, 1, -1) if self.reader.kinds[col].is_image else stats.mean.shape
            normalizers[col] = Normalizer(stats.mean.reshape(shape), stats.std.reshape(shape))
        return normalizers

    def _open(
        self, reader: DatasetReader, merges: list[_Merge], chosen: np.ndarray | None = None
    ) -> None:
        self.reader, self._keys = reader, self._request.keys_to_load or list(reader.kinds)
        self._merges = []
        for merge in merges:
            self._merge(*merge)
        for key in self._request.next_keys:
            if f"next.{key}" in self._keys:
                raise UsageError(
                    f"'next.{key}' is a column of {self.h5_path}. Leave it out of next_keys."
                )
        self.reader.prepare(dict.fromkeys([*self._keys, *self._request.next_keys]), CACHE_BUDGET)
        for key in self._cached_keys:
            self.reader.cache(key)
        episodes = np.arange(len(reader.lengths)) if chosen is None else chosen
        for rule in self._rules or ():
            episodes = rule(self.reader, episodes)
        self._plan_clips()
        self._cover(episodes)
        self._plan.gaps.warn_of_lost(episodes)
        steps = self._rows.counts - self._plan.unused_rows
        if short := int(((steps > 0) & (steps < self.span)).sum()):
            told = notice(
                "short_episodes",
                "{short} of the {count} episodes of {path} are shorter than a clip of {span} rows, "
                "so none of their steps and rewards is trained on. Lower num_steps or frameskip.",
                short=short,
                count=len(episodes),
                path=self.h5_path,
                span=self.span,
            )
            if 10 * short > len(episodes):
                give(told)
            else:  # Most datasets have a few.
                notify(str(told))

    def _merge(self, source: Sequence[str] | str, target: str, dim: int) -> None:
        reader, rows = self.reader, np.arange(self.reader.rows)
        if isinstance(source, str):
            names = [n for n in reader.kinds if re.match(source, n) and not reader.is_mask(n)]
        else:
            names = list(source)
        if not names:
            raise UsageError(f"{source!r} names none of the columns {list(reader.kinds)}.")
        parts = [reader.take(name, rows) for name in names]
        merged = np.concatenate([part[:, None] if part.ndim == 1 else part for part in parts], dim)
        present = np.all([reader.present(name, rows) for name in names], 0)
        if any(map(is_action, names)):
            present[reader.offsets + reader.lengths - 1] = False
        self.reader = reader.with_column(target, merged)
        if not present.all() or target + PRESENT in reader.kinds:
            self.reader = self.reader.with_column(target + PRESENT, present)
        self._keys = list(dict.fromkeys([*self._keys, target]))
        self._merges = [*self._merges, (names, target, dim)]

    def _plan_clips(self) -> None:
        merged = {target: parts for parts, target, _ in self._merges}
        self._plan = plan = ClipPlan(self.reader, self._request, self._keys, merged)
        self.skip_padded = plan.skip_padded
        if plan.skips_unasked and not self._request.next_keys:
            self._changes |= {resumed_runs.PADDING}
        if plan.outcomes and self.frameskip > 1:
            self._changes |= {resumed_runs.SUMS}

    def _with_frameskip(self, frameskip: int) -> Self:
        other = copy.copy(self)
        other.frameskip = whole_number("frameskip", frameskip)
        other.span = self.num_steps * other.frameskip
        other._request = replace(self._request, frameskip=other.frameskip)
        other._plan_clips()
        other._cover(self.episodes)
        return other

    def _part(self, episodes: np.ndarray, rule: _Rule | None) -> Self:
        part = copy.copy(self)
        part._rules = None if self._rules is None or rule is None else [*self._rules, rule]
        part._cover(episodes)
        return part

    def _cover(self, episodes: np.ndarray) -> None:
        #: The file's numbers of this dataset's episodes. A split has only some.
        self.episodes = episodes
        self.lengths = self.reader.lengths[episodes]
        self._rows = Stretches(self.lengths)
        self.offsets = self._rows.starts
        clips = Stretches(np.maximum(self._rows.counts - self._plan.unused_rows - self.span + 1, 0))
        firsts = self.reader.offsets[episodes]
        # Clips come in stretches that start a row apart: one for each episode, unless it has gaps.
        owners, steps = np.arange(len(episodes)), np.zeros(len(episodes), np.int64)
        self._clips = clips
        if self._plan.may_start is not None:
            owners, steps, self._clips = clips.where(self._plan.may_start, firsts)
            if self._clips.total < clips.total:
                self._changes |= {resumed_runs.GAPS}
        self._owners, self._first_steps, self._first_rows = owners, steps, firsts[owners] + steps

    def _count(self) -> int:
        return self._clips.total

    def _starts(self, episode: int, span: int) -> np.ndarray:
        """The steps of an episode at which a chunk of ``span`` rows holds no absent value."""
        return self._plan.whole_starts(self._keys, self._episode_rows(episode), span)

    def _file_rows(self, rows: np.ndarray | None = None) -> np.ndarray:
        if rows is None:
            return self.reader.rows_of(self.episodes)
        positions, steps = self._rows.locate(rows)
        return self.reader.offsets[self.episodes[positions]] + steps

    def _episode_rows(self, episode: int) -> np.ndarray:
        position = in_range("Episode", episode, len(self.episodes))
        return self.reader.episode_rows(int(self.episodes[position]))

    def _layout(self) -> Layout | None:
        return self._plan.layout if self.transform is None else None

    def _fill(self, batch: Batch, indices: np.ndarray, places: np.ndarray | None) -> None:
        stretches, within = self._clips.locate(indices)
        self._plan.read_clips(batch, self._first_rows[stretches] + within, places)

    def _read_apart(self, indices: np.ndarray) -> Sequence[Sample]:
        self._fill(batch := Batch(self._plan.clip_fields(None), len(indices)), indices, None)
        return self._finished(batch, self.num_steps)

    def _spans(self, first_rows: np.ndarray, span: int, steps: int | None) -> Sequence[Sample]:
        """Clips of any length, which may end an episode and so have no next step."""
        batch = Batch(self._plan.fields(self._keys, span, None), len(first_rows))
        keys = {key: key for key in self._keys}
        self._plan.read(batch, keys, first_rows, span, None, takes_rest=steps is None)
        return self._finished(batch, steps)

    def _finished(self, batch: Batch, steps: int | None) -> Sequence[Sample]:
        transform = dict if self.transform is None else self.transform
        return [_gather_actions(transform(dict(clip)), steps) for clip in batch.clips()]


def _side(
    fraction: float,
    seed: int,
    by: str | None,
    side: int,
    reader: DatasetReader,
    episodes: np.ndarray,
) -> np.ndarray:
    return split_episodes(reader, episodes, fraction, seed, by)[side]


def _gather_actions(sample: Sample, steps: int | None) -> Sample:
    if steps is not None and isinstance(sample, dict):
        for key, value in sample.items():
            if is_command(str(key)) and hasattr(value, "reshape"):
                sample[key] = value.reshape(steps, -1)
    return sample
