"""Noise, delays and filters for several envs at once, with an array for each key."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from stable_world.core.episode import TRUE
from stable_world.core.values import stack
from stable_world.variations.episode import Varied
from stable_world.variations.signals import Shaker


class VariedBatch:
    """Episodes with the same options, so that noise is on in all of them or in none.

    Each keeps its own state, and gets the bits that it would get alone.
    """

    def __init__(self, episodes: Sequence[Varied]) -> None:
        self._values = {k: stack([each.values[k] for each in episodes]) for k in episodes[0].values}
        self._actions = [each.actions for each in episodes if each.actions]
        self._is_late = any(each.delay for each in self._actions)
        self._noises = [each.noise for each in self._actions if each.noise]
        self._shakers = [each for each in self._noises if type(each) is Shaker]
        self._senses = [each.senses for each in episodes]
        for senses in filter(None, self._senses):
            senses.latest.clear()  # Their rows will hold all of it.

    def actions(self, given: Any) -> Any:
        """What the envs get for these, which are one for each."""
        if not self._actions:
            return given
        if type(given) is not np.ndarray or given.dtype.hasobject:
            return [each(action) for each, action in zip(self._actions, given, strict=True)]
        if self._is_late:
            pairs = zip(self._actions, given.copy(), strict=True)
            given = np.array([each.late(action) for each, action in pairs])
        if shakers := self._shakers:
            return shakers[0].shaken(given, np.array([next(each.draws) for each in shakers]))
        return list(map(operator.call, self._noises, given)) if self._noises else given

    def change(self, columns: dict[str, np.ndarray], envs: np.ndarray | None = None) -> None:
        """As ``Varied.change``, for the rows of these envs, or of all."""
        columns |= self._values if envs is None else {k: v[envs] for k, v in self._values.items()}
        senses = self._senses if envs is None else [self._senses[env] for env in envs.tolist()]
        if not (first := next(filter(None, senses), None)):
            return
        keys = first.sights.observations(columns)
        for key in {*keys, "pixels"} & {*first.sights.cameras, "pixels"} & columns.keys():
            frames = zip(senses, columns[key], columns["step_idx"].tolist(), strict=True)
            columns[key] = np.array([s.frame(key, v, step) if s else v for s, v, step in frames])
        for key in [key for key in keys if key != "pixels" and key not in first.sights.cameras]:
            values = columns[TRUE + key] = columns[key]
            if first.noise and values.dtype.kind == "f":
                form = values.shape[1:], values.dtype
                values = values + np.array([each.draw(form) for each in senses if each])
            if any(each and each.delay for each in senses):
                pairs = zip(senses, values, strict=True)
                values = stack([each.late(key, value) if each else value for each, value in pairs])
            columns[key] = values
