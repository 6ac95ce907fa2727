"""Lets a stock DataLoader use a batch that was read whole, without stacking its clips again."""

import operator
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

from torch.utils.data import default_collate

from stable_world.quirks.torch import collate_with

#: Tensors and texts by key, or whatever a transform makes of them.
Sample = dict[str, Any]


class Clip(Sample):
    """A clip whose tensors are views of a batch."""


class ClipBatch(list[Clip]):
    """The clips of one read. ``default_collate`` gives back the batch that they are views of."""

    def __init__(self, batch: Sample) -> None:
        self._batch = batch
        self._views = list(zip(*batch.values(), strict=True))
        super().__init__(map(Clip, map(zip, repeat(batch), self._views)))

    def whole(self) -> Sample | None:
        """The batch, unless a collate function has added, replaced or moved anything."""
        keys, values = chain.from_iterable(self), chain.from_iterable(map(dict.values, self))
        untouched = (
            set(map(type, self)) == {Clip}
            and list(keys) == list(self._batch) * len(self._views)
            and all(map(operator.is_, values, chain.from_iterable(self._views)))
        )
        return self._batch if untouched else None

    def __reduce__(self) -> tuple[type, tuple[list[Sample]]]:
        return list, ([dict(clip) for clip in self],)


def _collate(clips: Sequence[Clip], *, collate_fn_map: object = None) -> Sample:
    whole = clips.whole() if isinstance(clips, ClipBatch) else None
    return default_collate([dict(clip) for clip in clips]) if whole is None else whole


collate_with(Clip, _collate)
