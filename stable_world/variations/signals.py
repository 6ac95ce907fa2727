"""Noise, delays and filters between a policy and any env."""

import copy
import itertools
import math
import operator
from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from PIL import Image, ImageFilter

from stable_world.core.episode import TRUE, Row
from stable_world.core.seeding import derive_seed, stream
from stable_world.core.signals import OWN_KEYS
from stable_world.core.unread import Picture
from stable_world.variations.table import Levels

_GREY = 128
_NUMPY, _SCALARS = (np.ndarray, np.generic), (np.generic, int)
Form = tuple[tuple[int, ...], np.dtype]


class Actions:
    """Turns each action of one episode into the one that the env gets."""

    def __init__(self, space: gym.Space, levels: Levels, seed: int, acted: set[str]) -> None:
        self._space, self._seed, self._acted = space, seed, acted
        self._sent, self._level = deque[Any](), 0.0
        self.noise: Callable[[Any], Any] | None = None
        self.set_levels(levels)

    def set_levels(self, levels: Levels) -> None:
        """A task's start may change them."""
        self.delay = levels.get("action.delay", 0)
        self._sent = deque(self._sent, self.delay + 1)
        if (level := levels.get("action.noise", 0)) != self._level:
            self._acted.add("action.noise")
            random, self._level = stream(self._seed, "noise", "action"), level
            self.noise = _action_noise(self._space, level, random) if level else None

    def __call__(self, action: Any) -> Any:
        if self.delay:
            action = _copied(self.late(_copied(action)))
        return self.noise(action) if self.noise else action

    def late(self, action: Any) -> Any:
        """The first is held until it is due: no action means "nothing" in every env."""
        self._sent.append(action)
        if "action.delay" not in self._acted and _differ(action, self._sent[0]):
            self._acted.add("action.delay")
        return self._sent[0]


class Shaker:
    """Adds an episode's noise to actions that are floats."""

    def __init__(self, space: gym.spaces.Box, level: float, random: np.random.Generator) -> None:
        low, high = self._bounds = space.low, space.high
        half = np.where(space.bounded_below & space.bounded_above, (high - low) / 2, 1)
        self.draws = _noise(random, level * half, low.shape, low.dtype)

    def __call__(self, action: Any) -> np.ndarray:
        return self.shaken(np.asarray(action), next(self.draws))

    def shaken(self, action: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The noise takes no action out of its bounds, nor further out."""
        low, high = self._bounds
        noisy = np.maximum(action + noise, np.minimum(low, action))
        return np.minimum(noisy, np.maximum(high, action)).astype(action.dtype, copy=False)


class Sights:
    """What the keys of an env's rows hold."""

    def __init__(self, space: gym.Space, cameras: Collection[str]) -> None:
        names = space.keys() if isinstance(space, gym.spaces.Dict) else ()
        self._roots = {"observation", "proprio", *(str(name).split(".")[0] for name in names)}
        self._roots -= {"goal", "desired_goal", "task", "reward", "action", "step_idx", "id"}
        self._roots -= {*OWN_KEYS}  # A recording's successes are read from these.
        self.cameras = cameras
        self._last: tuple[list[str], list[str]] = [], []

    def observations(self, row: Row) -> list[str]:
        if (keys := [*row]) != self._last[0]:
            self._last = keys, [key for key in keys if key.partition(".")[0] in self._roots]
        return self._last[1]


class Senses:
    """Turns what an env shows in one episode into what its policy sees."""

    def __init__(self, sights: Sights, levels: Levels, seed: int, acted: set[str]) -> None:
        self.sights, self._seed, self._acted = sights, seed, acted
        self.noise = levels.get("observation.noise", 0)
        self.delay = levels.get("observation.delay", 0)
        self._filters = {name: levels[name] for name in _FILTERS if name in levels}
        self._seen: dict[str, deque[Any]] = {}
        self._noises: dict[Form, Iterator[np.ndarray]] = {}
        #: The latest that was made of each key, before any resizing.
        self.latest: Row = {}

    def change(self, row: Row) -> None:
        """In place. The true values of all but pictures stay in the row, under private keys."""
        for key in self.sights.observations(row):
            value = true = row[key]
            if type(value) is Picture and not self.delay:
                value = Picture(partial(self._drawn, key, value, row["step_idx"]))
            elif type(value) is Picture or key in self.sights.cameras:
                value = value().copy() if type(value) is Picture else value
                value = self.frame(key, value, row["step_idx"])
            else:
                if self.noise and (array := np.asarray(value)).dtype.kind == "f":
                    value = array + self.draw((array.shape, array.dtype))
                if self.delay:
                    value = self.late(key, value)
                if value is not true or self.delay:
                    row[TRUE + key] = true
            row[key] = self.latest[key] = value

    def frame(self, key: str, frame: np.ndarray, step: int) -> np.ndarray:
        frame = self.filtered(key, frame, step)
        return self.late(key, frame) if self.delay else frame

    def filtered(self, key: str, frame: np.ndarray, step: int) -> np.ndarray:
        """It depends on its arguments alone, as other frames may go undrawn."""
        for name, level in self._filters.items() if frame.dtype == np.uint8 else ():
            self._acted.add(name)
            seed = derive_seed(self._seed, name, key, step if name == "pixels.noise" else 0)
            frame = _FILTERS[name](frame, level, np.random.default_rng(seed))
        return frame

    def forget(self) -> None:
        """What was seen so far is not to be shown late."""
        self._seen.clear()

    def draw(self, form: Form) -> np.ndarray:
        """The next noise for an observation of this shape and dtype."""
        if (draws := self._noises.get(form)) is None:
            self._acted.add("observation.noise")
            random = stream(self._seed, "noise", "observation", len(self._noises))
            draws = self._noises[form] = _noise(random, self.noise, *form)
        return next(draws)

    def late(self, key: str, value: Any) -> Any:
        if (seen := self._seen.get(key)) is None:
            self._acted.add("observation.delay")
            seen = self._seen[key] = deque(maxlen=self.delay + 1)
        seen.append(value)
        return seen[0]

    def _drawn(self, key: str, picture: Picture, step: int) -> np.ndarray:
        return self.filtered(key, picture(), step)


def _action_noise(
    space: gym.Space, level: float, random: np.random.Generator
) -> Callable[[Any], Any]:
    """A function that makes each action of an episode noisy."""
    if isinstance(space, gym.spaces.Dict):
        named = {key: _action_noise(part, level, random) for key, part in space.items()}
        return lambda action: {key: noisy(action[key]) for key, noisy in named.items()}
    if isinstance(space, gym.spaces.Tuple):
        parts = [_action_noise(part, level, random) for part in space]
        return lambda action: tuple(map(operator.call, parts, action))
    if isinstance(space, gym.spaces.Box) and space.low.dtype.kind == "f":
        return Shaker(space, level, random)

    draws = (pair for _ in itertools.count() for pair in random.random((32, 2)).tolist())

    def replaced(action: Any) -> Any:
        chance, pick = next(draws)
        if chance >= level:
            return action
        if isinstance(space, gym.spaces.Discrete):  # Seeding a space takes longer than most steps.
            return space.start + int(pick * int(space.n))
        (own := copy.copy(space)).seed(int(pick * 2**32))
        return own.sample()

    return replaced


def _noise(
    random: np.random.Generator, size: Any, shape: tuple[int, ...], dtype: np.dtype
) -> Iterator[np.ndarray]:
    """Drawn for many steps at once, which takes hardly longer than for one."""
    steps = min(32, 1 + 1024 // (1 + math.prod(shape)))
    while True:
        yield from (size * random.standard_normal((steps, *shape))).astype(dtype)


def _blurred(frame: np.ndarray, level: float, _: np.random.Generator) -> np.ndarray:
    blur = ImageFilter.GaussianBlur(level * min(frame.shape[:2]) / 20)
    image = Image.fromarray(frame[..., 0] if frame.shape[2:] == (1,) else frame)
    return np.array(image.filter(blur)).reshape(frame.shape)


def _occluded(frame: np.ndarray, level: float, random: np.random.Generator) -> np.ndarray:
    sides = np.array(frame.shape[:2])
    size = np.ceil(sides * math.sqrt(level)).astype(int)
    top, left = (random.random(2) * (sides - size + 1)).astype(int)
    frame = frame.copy()
    frame[top : top + size[0], left : left + size[1]] = _GREY
    return frame


def _grainy(frame: np.ndarray, level: float, random: np.random.Generator) -> np.ndarray:
    noisy = frame + 255 * level * random.standard_normal(frame.shape, np.float32)
    return noisy.round().clip(0, 255).astype(np.uint8)


#: In the order in which they act.
_FILTERS = {"pixels.occlusion": _occluded, "pixels.blur": _blurred, "pixels.noise": _grainy}


def _differ(one: Any, other: Any) -> bool:
    if isinstance(one, _NUMPY):  # Many times as fast.
        return one.tolist() != np.asarray(other).tolist()
    return not data_equivalence(one, other, True)


def _copied(action: Any) -> Any:
    """An env may clip its action in place."""
    if type(action) is np.ndarray:
        return action.copy()
    return action if isinstance(action, _SCALARS) else copy.deepcopy(action)
