"""``action_repeat``: several steps of an env as one of the World's."""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from stable_world.core.episode import Row
from stable_world.core.signals import signal_sources
from stable_world.core.unread import Picture, as_it_stands
from stable_world.engine.envs.deferring import DeferredCameras
from stable_world.engine.envs.wrappers import InfoWrapper, as_reward
from stable_world.engine.sink import as_bytes
from stable_world.media.images import is_image
from stable_world.quirks.gymnasium import wrappers_of
from stable_world.quirks.success_rules import known_rule

#: These are the same for all the env's steps within one of the World's.
_SHARED = ("step_idx", "id", "goal")


class Repeated(gym.Wrapper):
    """Takes each action several times, or until the episode ends, and sums the rewards.

    An info has its latest value, but a success on the way stays, unless only the last step counts.
    """

    def __init__(self, env: gym.Env, times: int, renders: bool) -> None:
        super().__init__(env)
        self._times, self._describe = times, InfoWrapper(env, renders).describe
        if isinstance(rate := (env.metadata or {}).get("render_fps"), Real):
            self.metadata = {**env.metadata, "render_fps": rate / times}
        name = getattr(env.unwrapped.spec, "id", "")
        self._keeps_success = known_rule(name, None, type(env.unwrapped)).at == "any"
        #: Whether the env goes on after a truncation, as in a task, whose budget is its only limit.
        self.ignores_limit = False
        #: The env's steps within the latest one, without their pictures, and what they came to.
        self._rows: list[Row] = []
        self._joined: Row = {}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        self._rows, self._joined = [], {}
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        cameras, rows, infos = self._cameras, list[Row](), dict[str, Any]()
        is_read = bool(cameras and cameras.will_be_read)
        for left in reversed(range(self._times)):
            observation = None  # A camera that is still held would be drawn.
            if cameras:
                cameras.will_be_read = is_read and (cameras.is_meddled_with or not left)
            taken = action.copy() if type(action) is np.ndarray else copy.deepcopy(action)
            observation, reward, terminated, truncated, info = self.env.step(taken)
            ends = {"terminated": bool(terminated), "truncated": bool(truncated)}
            rows.append(self._row(observation, info) | ends | {"reward": as_reward(reward)})
            infos.update(info)
            if cameras:
                cameras.note_meddling()
            if terminated or (truncated and not self.ignores_limit):
                break
        self._rows, joined = rows, {key: value for row in rows for key, value in row.items()}
        self._joined, joined["reward"] = joined, sum(row["reward"] for row in rows)
        for row in rows[:-1] if infos and self._keeps_success else ():
            for keys in success_keys(key for key in row if key.partition(".")[0] in infos):
                if all(np.array_equal(np.ravel(row[key]), [1]) for key in keys):
                    for key in keys:
                        infos, joined[key] = _with(infos, key, row[key]), row[key]
        return observation, joined["reward"], terminated, truncated, infos

    def infos(self, info: Row, key: object = None) -> list[Row]:
        """The latest info at each of the env's steps. What was changed above this wrapper stays."""
        given = ((name, value) for name, value in self._joined.items() if name in info)
        own = [name for name, value in given if as_bytes(info[name]) == as_bytes(value)]
        return unrolled(info, self._rows, own, key)

    def _row(self, observation: Any, info: Mapping[str, Any]) -> Row:
        if type(observation) is np.ndarray and observation.ndim == 1 and not info:
            return {"observation": observation.copy()}  # As below, but quick.
        row = self._describe(as_it_stands(observation), info)
        return {k: v for k, v in row.items() if type(v) is not Picture and not is_image(v)}

    @cached_property
    def _cameras(self) -> DeferredCameras | None:
        return next((each for each in wrappers_of(self) if type(each) is DeferredCameras), None)


def repeat_of(env: gym.Env) -> Repeated | None:
    return next((each for each in wrappers_of(env) if type(each) is Repeated), None)


def success_keys(keys: Iterable[str]) -> list[tuple[str, ...]]:
    """For each of the env's own signals of success, the keys that must all hold."""
    return [parts for name, parts in signal_sources(None, tuple(keys)) if name != "terminated"]


def unrolled(info: Row, rows: Sequence[Row], own: Collection[str], key: object) -> list[Row]:
    """A copy of ``info`` for each row, in which the env's ``own`` keys are as that row has them.

    For a reader of one other ``key`` there is only ``info``, so that a sum counts it once.
    """
    if not rows or (isinstance(key, str) and key not in own):
        return [info]
    infos = [info.copy() for _ in rows]
    for each, row in zip(infos, rows, strict=True):
        if row is not rows[-1]:
            each["reward"] = 0.0  # That of an extra wrapper comes once.
        for name in (name for name in own if name not in _SHARED):
            if name in row:
                each[name] = row[name]
            else:
                each.pop(name, None)
    return infos


def _with(info: Mapping[str, Any], key: str, value: object) -> dict[str, Any]:
    """With this value under a row's dotted key."""
    head, _, rest = key.partition(".")
    if key not in info and isinstance(info.get(head), Mapping):
        return {**info, head: _with(info[head], rest, value)}
    return {**info, key: value}
