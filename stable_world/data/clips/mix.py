"""Several datasets as one, each with its share of the clips."""

from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset

from stable_world.core.episode import OUTPUT, PRESENT, absent_value
from stable_world.data.clips import resumed_runs
from stable_world.data.clips.batches import (
    Batch,
    Clips,
    Field,
    Layout,
    Stretches,
    layout_of,
    read_many,
)
from stable_world.data.clips.collation import Sample
from stable_world.data.clips.normalization import STD_FLOOR, Normalizer, floored
from stable_world.errors import UsageError, name_list

MAX_CLIPS = 2**31 - 1
_NO_FLOOR = 1e-30
_MEND = (
    "Give them the same keys_to_load, frameskip and num_steps, or transforms that make their clips "
    "alike."
)


class Mix(Clips, ConcatDataset[Sample]):
    """The clips of several datasets as one. Shuffle it, since they come dataset by dataset.

    Args:
        datasets: Any torch datasets with a length. Ours must have the same keys and shapes, unless
            they have a transform. Floats take the widest of their dtypes. A policy's output
            that only some have is marked absent in the others.
        weights: A number for each dataset, in proportion to which it gets its share of the mix.
            Its clips are repeated evenly, and the mix is as short as it can be without leaving a
            clip out. A weight of 0 leaves a dataset out. Without weights, the mix holds each clip
            once, as ``a + b`` does.

    Raises:
        UsageError: The clips are unlike, or the weights do not fit the datasets.

    Example:
        >>> for name, rows in ("./long.h5", 9), ("./short.h5", 3):
        ...     with sw.data.EpisodeWriter(name) as writer:
        ...         _ = writer.add_episode({"state": np.zeros((rows, 2))})
        >>> parts = [sw.data.HDF5Dataset("./long.h5"), sw.data.HDF5Dataset("./short.h5")]
        >>> len(sw.data.Mix(parts)), len(sw.data.Mix(parts, weights=[1, 1]))
        (12, 18)
    """

    def __init__(
        self, datasets: Iterable[Dataset[Sample]], weights: Iterable[float] | None = None
    ) -> None:
        is_list = isinstance(datasets, Iterable) and not isinstance(datasets, str | Dataset)
        self.datasets = list(datasets) if is_list else []
        if not self.datasets or not all(map(_is_dataset, self.datasets)):
            raise UsageError(
                f"A Mix takes a list of datasets, such as [sw.data.HDF5Dataset('a'), "
                f"sw.data.HDF5Dataset('b')], not {self.datasets or datasets!r}."
            )
        self.weights = None if weights is None else _shares(weights, len(self.datasets))
        self._parts: list[Layout | None] = []
        self._layout()
        self._share_out()

    def __repr__(self) -> str:
        return f"<Mix: {self._count():,} clips of {len(self.datasets)} datasets>"

    def refresh(self) -> int:
        """Take in new episodes, in each dataset that has a ``refresh``.

        Returns:
            How many episodes they gained together.
        """
        gained = sum(each.refresh() for each in self.datasets if hasattr(each, "refresh"))
        self._share_out()
        return gained

    def normalizer(
        self, cols: Iterable[str], std_floor: float | None = None
    ) -> dict[str, Normalizer]:
        """Make normalizers in which each dataset counts by its share of the mix.

        Args:
            cols: The columns.
            std_floor: As in ``HDF5Dataset.stats``.

        Returns:
            A normalizer for each column, by its name.

        Raises:
            UsageError: A dataset has no ``normalizer``, or the mix has no clips.
        """
        names, shares, parts = name_list("cols", cols), [], []
        for dataset, count in zip(self.datasets, self._slots.counts, strict=True):
            if not hasattr(dataset, "normalizer"):
                raise UsageError(
                    f"A {type(dataset).__name__} has no normalizer. Use split or select."
                )
            if count:
                shares.append(count)
                parts.append(dataset.normalizer(names, _NO_FLOOR))
        if not parts:
            raise UsageError("The Mix has no clips to take statistics from.")
        normalizers = {}
        for name in names:
            means = np.array([part[name].mean for part in parts], float)
            stds = np.array([part[name].std for part in parts], float)
            mean = np.average(means, 0, shares)
            std = np.sqrt(np.average(stds**2 + (means - mean) ** 2, 0, shares))
            normalizers[name] = Normalizer(mean, std := floored(mean, std, std_floor))
            if std_floor is None and (std < STD_FLOOR).any():
                self._changes |= {resumed_runs.FLOOR}
        return normalizers

    def _count(self) -> int:
        return self._slots.total

    def _all_changes(self) -> frozenset[str]:
        ours = (each._all_changes() for each in self.datasets if isinstance(each, Clips))
        return self._changes.union(*ours)

    def _share_out(self) -> None:
        slots = self._sizes = np.array([len(cast(Sized, each)) for each in self.datasets])
        if self.weights is not None:
            used = self.weights > 0
            for number in np.flatnonzero(used & (self._sizes == 0)):
                raise UsageError(
                    f"Dataset {number} of the Mix has a weight and no clips. Are its clips longer "
                    "than its episodes? Leave it out, or give it the weight 0."
                )
            total = (self._sizes[used] / self.weights[used]).max()
            if total > MAX_CLIPS:
                raise UsageError(
                    f"With these weights the Mix needs {total:,.0f} clips to hold each at least "
                    f"once, and the limit is {MAX_CLIPS:,}. Give the largest dataset more weight, "
                    "or use a split of it."
                )
            slots = np.rint(total * self.weights)
        self._slots = Stretches(slots)
        self.cumulative_sizes = self._slots.ends.tolist()

    def _layout(self) -> Layout | None:
        parts = [layout_of(each) for each in self.datasets]
        if parts != self._parts:  # A dataset may get a transform or a column at any time.
            known = [part for part in parts if part is not None]
            self._joined = _joined(known) if len(known) == len(parts) else None
            self._parts = parts
        return self._joined

    def _fill(self, batch: Batch, indices: np.ndarray, places: np.ndarray | None) -> None:
        joined = cast(Layout, self._joined)
        for dataset, clips, at in self._by_dataset(indices):
            own, rows = cast(Clips, dataset), at if places is None else places[at]
            own._fill(batch, clips, rows)
            for key in _outputs(joined).difference(own._layout() or ()):
                batch.put(key, np.array(absent_value(joined[key].dtype)), rows)
                batch.put(key + PRESENT, np.array(False), rows)

    def _read_apart(self, indices: np.ndarray) -> Sequence[Sample]:
        found: dict[int, Sample] = {}
        for dataset, clips, at in self._by_dataset(indices):
            found.update(zip(at.tolist(), read_many(dataset, clips), strict=True))
        return _with_same_masks([found[place] for place in range(len(indices))])

    def _by_dataset(
        self, indices: np.ndarray
    ) -> Iterator[tuple[Dataset[Sample], np.ndarray, np.ndarray]]:
        """Each dataset that is needed, its own numbers of the clips, and their places."""
        owners, slots = self._slots.locate(indices)
        clips = slots * self._sizes[owners] // self._slots.counts[owners]
        for owner in set(owners.tolist()):
            at = np.flatnonzero(owners == owner)
            yield self.datasets[owner], clips[at], at


def _with_same_masks(clips: list[Sample]) -> list[Sample]:
    """A dataset without a column's mask lacks nothing of it, unless it lacks the whole output."""
    dicts = [clip for clip in clips if isinstance(clip, dict)]
    every = {key: value for clip in dicts for key, value in clip.items()}
    masks, outputs = {key for key in every if str(key).endswith(PRESENT)}, _outputs(every)
    for clip in dicts:
        for key in outputs - clip.keys():
            clip[key + PRESENT] = torch.zeros_like(every[key + PRESENT])
            clip[key] = _absent_like(every[key])
        clip.update({key: torch.ones_like(every[key]) for key in masks - clip.keys()})
    return clips


def _outputs(keys: Collection[str]) -> set[str]:
    return {key for key in keys if str(key).startswith(OUTPUT) and key + PRESENT in keys}


def _absent_like(value: object) -> object:
    if not isinstance(value, torch.Tensor):
        return ""
    return torch.full_like(value, torch.nan if value.is_floating_point() else 0)


def _is_dataset(thing: object) -> bool:
    return isinstance(thing, Sized) and hasattr(thing, "__getitem__") and not isinstance(thing, str)


def _shares(weights: Iterable[float], count: int) -> np.ndarray:
    given = np.array(list(weights) if isinstance(weights, Iterable) else weights)
    is_numbers = given.shape == (count,) and given.dtype.kind in "iuf"
    if not (is_numbers and (given >= 0).all() and 0 < given.sum() < np.inf):
        raise UsageError(
            f"weights needs a number of at least 0 for each of the {count} datasets, not all of "
            f"them 0, and not {given.tolist()!r}."
        )
    return given / given.sum(dtype=np.float64)


def _joined(layouts: list[Layout]) -> Layout:
    joined = dict(layouts[0])
    for number, layout in enumerate(layouts):
        differing = (layout.keys() ^ joined.keys()) - _outputs(layout) - _outputs(joined)
        if odd := sorted(key for key in differing if not key.endswith(PRESENT)):
            raise UsageError(f"Only one of the datasets 0 and {number} has {odd}. {_MEND}")
        for key, field in layout.items():
            first = joined.get(key, field)
            are_floats = first.dtype.kind == field.dtype.kind == "f"
            if first != (replace(field, dtype=first.dtype) if are_floats else field):
                raise UsageError(
                    f"{key!r} is {_described(first)} in dataset 0, and "
                    f"{_described(field)} in dataset {number}. {_MEND}"
                )
            joined[key] = replace(first, dtype=np.promote_types(first.dtype, field.dtype))
    return joined


def _described(field: Field) -> str:
    return f"{field.dtype} of shape {field.shape}" + f" in {field.steps} steps" * bool(field.steps)
