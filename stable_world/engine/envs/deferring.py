"""Has an env with the hook ``defer_cameras`` draw a camera only when somebody reads it."""

import reprlib
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from time import perf_counter
from typing import Any, NoReturn, SupportsFloat

import gymnasium as gym
import numpy as np

from stable_world.core.unread import Picture, Unread
from stable_world.core.values import to_array
from stable_world.engine.envs.drawing import changes, generators_of, numbers_of
from stable_world.errors import UsageError
from stable_world.quirks import aloha

Draw = Callable[[], np.ndarray]
_CHANGED = (
    "The camera {name!r} was read after the env's {part!r} had been changed, so it would show "
    "another moment than its step's. In the wrapper that changes it, read the camera first."
)
_CLOSED = "The camera {name!r} was not drawn before its env was closed. Read it while that is open."
_DISTURBS = (
    "The camera {name!r} has changed the env's {part}, which it did not at first, so episodes "
    "would depend on who reads it. Make that change in step(), or take out defer_cameras."
)


def deferring(env: gym.Env) -> tuple[gym.Env, "DeferredCameras | None"]:
    """The env with a ``DeferredCameras`` right above the layer that has the hook, and that."""
    above: list[gym.Wrapper] = []
    layer = env
    while True:
        hooked = aloha.adapted(layer)
        if hasattr(hooked, "defer_cameras") and (draws := hooked.defer_cameras()) != {}:
            cameras = DeferredCameras(hooked, draws, any(map(_may_change_the_env, above)))
            if above:
                above[-1].env = cameras
            return env if above else cameras, cameras
        if not isinstance(layer, gym.Wrapper):
            return env, None
        above.append(layer)
        layer = layer.env


def _may_change_the_env(wrapper: gym.Wrapper) -> bool:
    return not type(wrapper).step.__module__.startswith(("gymnasium.", "stable_world."))


class DeferredCameras(gym.ObservationWrapper):
    """Puts the cameras back into each observation, as pictures that are drawn when read.

    A picture that somebody still holds when the env moves on is drawn just before.
    """

    def __init__(self, env: gym.Env, draws: Mapping[str, Draw], is_exposed: bool) -> None:
        """``is_exposed`` says that a wrapper may change the env between a step and its reading."""
        super().__init__(env)
        paths = {".".join(map(str, path)): path for path in _paths(env.observation_space) if path}
        if not isinstance(draws, Mapping) or not all(
            name in paths and callable(draw) for name, draw in draws.items()
        ):
            raise UsageError(
                f"defer_cameras() gave {reprlib.repr(draws)}. It must return a function for each "
                f"camera, by its name in a Dict observation space. This env's are {list(paths)}."
            )
        self._cameras = {name: (paths[name], draw) for name, draw in draws.items()}
        self._pictures = weakref.WeakValueDictionary[str, Picture]()
        #: The env's numbers as they were at the step of those pictures.
        self._moment: dict[Any, object] = {}
        #: Cameras that change the env, as by drawing random numbers, are drawn at every step.
        self._disturbs = self._has_skipped = False
        self._undrawn, self._is_exposed = 0, is_exposed
        #: Whether the next step's cameras are known to be read.
        self.will_be_read = True
        #: Whether a wrapper has been seen to change the env after a step.
        self.is_meddled_with = False
        self.seconds = 0.0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        self._draw_what_is_held()
        observation, info = super().reset(seed=seed, options=options)
        self._draw_what_is_held()  # Wrappers often change an env after its reset.
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        self._draw_what_is_held()
        self._has_skipped |= self._undrawn > 0
        return super().step(action)

    def note_meddling(self) -> None:
        """Then any step of a repeated action is drawn at once, as the episode may end there."""
        if self._is_exposed and not self.is_meddled_with:
            self.is_meddled_with = bool(changes(self._moment, numbers_of(self.env)))

    def observation(self, observation: Mapping[Any, Any]) -> Unread:
        self._draw_what_is_held()
        whole, self._moment = Unread(observation), numbers_of(self.env)
        self._undrawn = len(self._cameras)
        for name, ((*parents, key), _) in self._cameras.items():
            part = whole
            for parent in parents:
                inner = part.get(parent, {})
                part[parent] = inner.copy() if isinstance(inner, Unread) else Unread(inner)
                part = part[parent]
            part[key] = self._pictures[name] = Picture(partial(self._draw, name))
        if self._disturbs or (self._is_exposed and self.will_be_read):
            self._draw_what_is_held()
        return whole

    def close(self) -> None:
        for name, picture in self._pictures.items():
            picture.draw = partial(_refuse, _CLOSED.format(name=name))
        super().close()

    def _draw_what_is_held(self) -> None:
        for name, picture in list(self._pictures.items()):
            if picture.array is not None:
                continue
            if stale := self._staleness(name):  # Its holder may never read it.
                picture.draw = partial(_refuse, stale)
            else:
                picture()
        self._pictures.clear()

    def _staleness(self, name: str) -> str | None:
        part = changes(self._moment, numbers_of(self.env))
        return part and _CHANGED.format(name=name, part=part)

    def _draw(self, name: str) -> np.ndarray:
        if stale := self._staleness(name):
            _refuse(stale)
        # It may count its frames.
        before = {key: value for key, value in self._moment.items() if type(value) is not int}
        began, before = perf_counter(), generators_of(self.env) | before
        frame = to_array(self._cameras[name][1]()).copy()
        self._moment = numbers_of(self.env)
        if part := changes(before, generators_of(self.env) | self._moment):
            if self._has_skipped:
                _refuse(_DISTURBS.format(name=name, part=part))
            self._disturbs = True
        self._undrawn -= 1
        self.seconds += perf_counter() - began
        return frame


def _refuse(message: str) -> NoReturn:
    raise UsageError(message)


def _paths(space: gym.Space) -> Iterator[tuple[Any, ...]]:
    if isinstance(space, Mapping):
        for key, part in space.items():
            yield from ((key, *rest) for rest in _paths(part))
    else:
        yield ()
