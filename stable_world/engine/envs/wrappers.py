"""The wrappers that turn what an env returns into one flat row of values per step."""

import contextlib
import copy
import operator
import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from time import perf_counter
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.core import ActType, ObsType
from numpy.typing import ArrayLike

from stable_world import gl, spaces
from stable_world.core.actions import no_action
from stable_world.core.episode import Row, is_action, is_view
from stable_world.core.seeding import Generators
from stable_world.core.unread import Picture, as_it_stands
from stable_world.core.values import CYCLIC, flatten_into, to_array
from stable_world.engine.envs.cameras import cameras_in, views_in
from stable_world.engine.envs.misfits import OLD_API, RENDER_RAISED, shows_old_api
from stable_world.errors import MissingDependencyError, UsageError
from stable_world.media import images
from stable_world.quirks.mujoco import path_to_data
from stable_world.scenario import Transform
from stable_world.variations.episode import Varied
from stable_world.variations.signals import Senses, Sights
from stable_world.variations.table import (
    DRAWN,
    Factor,
    Request,
    check_heard,
    factors_of,
    merged,
    names_factors,
    split,
    variation_space_of,
)

_UINT8 = np.dtype(np.uint8)
_probe = {"frame": object()}
_ONLY_IN_A_DICT = sys.getrefcount(_probe["frame"])


class _RowWrapper(gym.Wrapper[ObsType, ActType, ObsType, ActType]):
    """Adds to the row of every step, the first included."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[ObsType, Row]:
        observation, row = self.env.reset(seed=seed, options=options)
        self.add_to(row)
        return observation, row

    def step(self, action: ActType) -> tuple[ObsType, SupportsFloat, bool, bool, Row]:
        result = self.env.step(action)
        self.add_to(result[4])
        return result

    def add_to(self, row: Row) -> None:
        raise NotImplementedError


class Instructed(gym.Wrapper[ObsType, ActType, ObsType, ActType]):
    """As the last of the ``pre_wrappers``, it gives every row this text as its ``task``."""

    def __init__(self, env: gym.Env, text: str) -> None:
        super().__init__(env)
        self.scenario_instruction = text


class InfoWrapper(gym.Wrapper[ObsType, ActType, ObsType, ActType]):
    """Replaces the info with a row that holds a copy of everything about the step."""

    def __init__(self, env: gym.Env, renders: bool) -> None:
        super().__init__(env)
        if env.metadata is None:  # As robosuite's is.
            self.metadata = {}
        self.episode_id = self.episode_seed = 0
        #: Options that vary the next episode, which is a task.
        self.imposed: Any = None
        #: Our factors in the episode, if it has any.
        self.varied: Varied | None = None
        self.step_idx = 0
        self._renders = renders and not views_in(env.observation_space)
        self._is_plain = False
        #: What the next step gives or raises, if the env has taken it already.
        self.ahead: Any = None
        self._task = env.scenario_instruction if isinstance(env, Instructed) else None
        self._no_action = no_action(env.action_space)
        #: The last options, which a job's episodes share, and what they asked for.
        self._asked: tuple[Any, Request] = None, Request(None, [], {})
        self._named_factors: dict[str, spaces.Factor] = {}

    @cached_property
    def known_factors(self) -> dict[str, Factor]:
        is_mujoco, is_instructed = bool(self._path_to_data), self._task is not None
        space = variation_space_of(self.env)
        return factors_of(space, is_mujoco=is_mujoco, is_instructed=is_instructed)

    @property
    def varied_scene(self) -> contextlib.AbstractContextManager[None]:
        """A block in which the env draws as the episode's factors have it."""
        return self.varied.scene if self.varied else contextlib.nullcontext()

    def end_variations(self) -> None:
        varied, self.varied = self.varied, None
        if varied:
            varied.end()

    def render(self) -> Any:
        with self.varied_scene:
            return self.env.render()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[ObsType, Row]:
        options, names = self._vary(self.episode_seed if seed is None else seed, options)
        with self.varied_scene:
            observation, info = self._reset_env(seed, options)
        known = spaces.factors(variation_space_of(self.env)) if names else {}
        self._named_factors = {f"variation.{name}": known[name] for name in names}
        self.ahead = None
        self.step_idx, self._is_plain = 0, not names and self._task is None
        row: Row = {}
        flatten_into(row, "action", self._no_action)
        return observation, self._fill(row, observation, np.nan, False, False, info)

    def step(
        self, action: Any, undrawn: dict[str, Picture] | None = None
    ) -> tuple[Any, SupportsFloat, bool, bool, Row]:
        """``undrawn`` takes the cameras that nobody has read, which the row then lacks."""
        row: Row = {}
        observation: Any
        varied = self.varied
        # Copied before the env has a chance to clip it in place.
        if (taken := action.copy() if type(action) is np.ndarray else None) is None:
            flatten_into(row, "action", action)
        try:
            if self.ahead is not None:
                result = self._taken_ahead()
            elif varied and varied.wraps_steps:
                result = varied.step(self.env, action, self._data)
            else:
                result = self.env.step(action)
            observation, reward, terminated, truncated, info = result
        except ValueError as error:
            if shows_old_api(error):
                raise UsageError(OLD_API) from error
            raise
        self.step_idx += 1
        if taken is not None:
            if self._is_plain and type(observation) is np.ndarray and isinstance(reward, float):
                row = {  # What _fill gives, in half the time.
                    "action": taken,
                    "reward": reward,
                    "terminated": bool(terminated),
                    "truncated": bool(truncated),
                    "step_idx": self.step_idx,
                    "id": self.episode_id,
                    "observation": observation.copy(),
                }
                if info != {}:
                    self._add_info(row, info)
                if varied:
                    varied.change(row)
                return observation, reward, terminated, truncated, row
            row["action"] = taken
        if undrawn is None:
            self._fill(row, observation, reward, terminated, truncated, info)
        else:
            self._fill(row, as_it_stands(observation), reward, terminated, truncated, info)
            for key in [key for key, value in row.items() if type(value) is Picture]:
                undrawn[key] = row.pop(key)
            if "goal" in undrawn:  # It stays in force, so every step must show its own.
                row["goal"] = undrawn.pop("goal")().copy()
        return observation, reward, terminated, truncated, row

    def describe(self, observation: ObsType, info: Mapping[str, Any]) -> Row:
        """The env's own part of a row, for an observation that came without a step."""
        if self.varied and self.varied.senses:
            self.varied.senses.forget()
        row = self._fill({}, observation, np.nan, False, False, info)
        return {key: copy.copy(value) for key, value in row.items() if key != "reward"}

    def _taken_ahead(self) -> Any:
        result, self.ahead = self.ahead, None
        if isinstance(result, Exception):
            raise result
        return result

    def _reset_env(self, seed: int | None, options: dict | None) -> tuple[ObsType, Row]:
        try:
            result = self.env.reset(seed=seed, options=options)
        except TypeError as error:
            if shows_old_api(error):
                raise UsageError(OLD_API) from error
            raise
        if not (
            isinstance(result, tuple | list) and len(result) == 2 and hasattr(result[1], "items")
        ):
            raise UsageError(OLD_API)
        return result

    def _fill(
        self,
        row: Row,
        observation: Any,
        reward: SupportsFloat,
        terminated: bool,
        truncated: bool,
        info: Mapping[str, Any],
    ) -> Row:
        row["reward"] = as_reward(reward)
        row["terminated"] = bool(terminated)
        row["truncated"] = bool(truncated)
        row["step_idx"] = self.step_idx
        row["id"] = self.episode_id
        if self._task is not None:
            row["task"] = self._task
        for key, factor in self._named_factors.items():
            flatten_into(row, key, factor.value)
        if type(observation) is np.ndarray:
            row["observation"] = observation.copy()
        elif isinstance(observation, Mapping):
            for key, value in observation.items():
                _put(row, self._free(row, str(key), "observation"), value, split_tuples=True)
        else:
            flatten_into(row, "observation", observation)
        self._add_info(row, info)
        if self.varied:
            self.varied.change(row)
        return row

    def _add_info(self, row: Row, info: Mapping[str, Any]) -> None:
        for key, value in info.items():
            if key == "goal" and key not in row and images.is_image(value):
                row[key] = value  # GoalWrapper copies it, and only when it has changed.
            else:
                _put(row, self._free(row, str(key), "env"), value, split_tuples=False)

    def _free(self, row: Row, key: str, prefix: str) -> str:
        reserved = key.startswith(("action", "pixels")) and (
            is_action(key) or (self._renders and is_view(key))
        )
        return f"{prefix}.{key}" if reserved or key in row else key

    def _vary(self, seed: int, options: Any) -> tuple[Any, list[str]]:
        """Set up our factors. Returns a copy of the env's own options, and its factors in those."""
        self.end_variations()
        (last, asked), imposed, self.imposed = self._asked, self.imposed, None
        if options is not last or (names_factors(options) and DRAWN in options):
            check_heard(options, self.env)
            asked = self._request(options, seed)
            self._asked = options, asked
        added = self._request(imposed, seed)
        if asked.levels or added.levels:
            space = self.env.action_space
            self.varied = Varied(asked.levels, added.levels, seed, space, self._sights)
        return copy.deepcopy(merged(asked.options, added.options)), asked.own + added.own

    def _request(self, options: Any, seed: int) -> Request:
        if not names_factors(options):
            return Request(options, [], {})
        return split(self.known_factors, options, seed)

    def _data(self) -> object:
        return operator.attrgetter(self._path_to_data or "")(self.env.unwrapped)

    @cached_property
    def _sights(self) -> Sights:
        return Sights(self.env.observation_space, cameras_in(self.env.observation_space))

    @cached_property
    def _path_to_data(self) -> str | None:
        return path_to_data(self.env.unwrapped)


class PixelsWrapper(_RowWrapper[ObsType, ActType]):
    """Renders ``pixels``, or ``pixels.<view>`` for each view of ``render_multiview``."""

    env: InfoWrapper

    def __init__(self, env: InfoWrapper, shape: images.Shape, transform: Transform | None) -> None:
        super().__init__(env)
        self._shape, self._transform = shape, transform
        has_views = env.has_wrapper_attr("render_multiview")
        self._render = env.get_wrapper_attr("render_multiview") if has_views else env.env.render
        self._uses_mujoco = bool(gl.mujoco_renderers(env))
        self._rgb_shape = (*shape, 3)
        self.seconds = 0.0
        #: The newest frames as they were before the transform.
        self.frames: dict[str, np.ndarray] = {}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[ObsType, Row]:
        observation, row = self.env.reset(seed=seed, options=options)
        gl.aim_camera(self.env)
        self.add_to(row)
        return observation, row

    def add_to(self, row: Row) -> None:
        self._draw(row, Senses.frame)

    def _draw(self, row: Row, sensed: Callable[[Senses, str, np.ndarray, int], np.ndarray]) -> None:
        began, senses = perf_counter(), self.env.varied and self.env.varied.senses
        frames = self.frames = self._views()
        for key in frames:
            # A new array that the env has let go of needs no copy.
            is_ours = sys.getrefcount(frames[key]) == _ONLY_IN_A_DICT
            frame = frames[key] = self._own(frames[key], is_ours)
            if senses:
                frame = frames[key] = sensed(senses, key, frame, self.env.step_idx)
            row[key] = frame if self._transform is None else transformed(frame, self._transform)
        self.seconds += perf_counter() - began

    def draw_aside(self) -> dict[str, np.ndarray]:
        """The views, from a wrapper that is not stepped. The episode stays as it is."""
        bits = self.env.unwrapped.np_random.bit_generator
        state = bits.state
        unseen = self.env.varied.unseen() if self.env.varied else contextlib.nullcontext()
        with gl.physics_kept(self.env), Generators(), unseen:
            self._draw({}, Senses.filtered)
        bits.state = state
        return self.frames

    def _views(self) -> Row:
        try:
            if self._uses_mujoco:
                gl.bind_gl_context(self.env)
            with self.env.varied_scene:
                rendered = self._render()
        except Exception as error:
            if self._uses_mujoco and (hint := gl.missing_gl_hint()):
                raise MissingDependencyError(hint) from error
            error.add_note(RENDER_RAISED)
            raise
        if isinstance(rendered, (list, tuple)):
            rendered = dict(enumerate(rendered))
        if not isinstance(rendered, dict):
            return {"pixels": rendered}
        return {
            name if is_view(str(name)) else f"pixels.{name}": view
            for name, view in rendered.items()
        }

    def _own(self, view: ArrayLike | None, is_ours: bool) -> np.ndarray:
        if type(view) is np.ndarray and view.shape == self._rgb_shape and view.dtype == _UINT8:
            return view if is_ours and view.flags.owndata else view.copy()
        frame = to_array(view)
        if frame.ndim == 4 and len(frame) == 1:  # A batch of one, as ManiSkill's.
            frame = frame[0]
        numbers = frame.dtype == np.uint8 or frame.dtype.kind == "f"
        if not numbers or frame.ndim < 2 or frame.shape[2:] not in ((), (1,), (3,), (4,)):
            found = "None" if view is None else f"{frame.dtype} of shape {frame.shape}"
            raise UsageError(
                f"render() gave {found}, not an HWC uint8 image. Make the env with "
                "render_mode='rgb_array', or pass image_shape=None to render nothing."
            )
        resized = images.resize(frame, self._shape)
        return frame.copy() if resized is frame else resized


class CameraWrapper(PixelsWrapper[ObsType, ActType]):
    """Takes the views from the observations, and renders nothing."""

    def __init__(self, env: InfoWrapper, shape: images.Shape, transform: Transform | None) -> None:
        super().__init__(env, shape, transform)
        self._keys = views_in(env.observation_space)
        if odd := [key for key in self._keys if key not in cameras_in(env.observation_space)]:
            raise UsageError(
                f"The observation {odd[0]!r} is no HWC uint8 image, so image_shape cannot resize "
                "it. Leave image_shape out (--image none); video_shape sets the size of videos."
            )

    def add_to(self, row: Row) -> None:
        """Resizes and transforms those that the row has."""
        began = perf_counter()
        for key in filter(row.__contains__, self._keys):
            frame = self.frames[key] = images.resize(row[key], self._shape)
            row[key] = transformed(frame, self._transform)
        self.seconds += perf_counter() - began


class GoalWrapper(_RowWrapper[ObsType, ActType]):
    """Keeps the last goal given in force, and resizes it if it is an image."""

    def __init__(
        self, env: gym.Env, shape: images.Shape | None, transform: Transform | None, keep: bool
    ) -> None:
        super().__init__(env)
        self._shape, self._transform, self._keep = shape, transform, keep
        self._shown = np.empty(0)
        self._given: tuple[tuple[int, ...], bytearray] | None = None
        #: The goal image as it was before the transform.
        self.frame: np.ndarray | None = None
        #: A goal that is no image.
        self.vector: object = None
        #: Whether the episode has had a goal.
        self.is_set = False

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[ObsType, Row]:
        self.frame = self.vector = None
        self.is_set = False
        return super().reset(seed=seed, options=options)

    def add_to(self, row: Row) -> None:
        if "goal" in row:
            self.is_set = True
            if not images.is_image(row["goal"]):
                self.vector = row["goal"]
                return
            given = np.ascontiguousarray(row.pop("goal"))
            # A bytearray compares several times as fast as an array.
            if self._keep and (self.frame is None or self._given != (given.shape, given.data)):
                self._given = given.shape, bytearray(given.data)
                self.frame = images.resize(given.copy(), self._shape)
                self._shown = transformed(self.frame, self._transform)
        if self.frame is not None:
            # The same object as long as it is unchanged, so that it is compressed only once.
            row["goal"] = self._shown
        elif self.vector is not None:
            row["goal"] = self.vector


def _put(row: Row, key: str, value: object, *, split_tuples: bool) -> None:
    try:
        flatten_into(row, key, value, split_tuples=split_tuples)
    except RecursionError:
        raise UsageError(CYCLIC.format(key)) from None


def transformed(frame: np.ndarray, transform: Transform | None) -> np.ndarray:
    return frame if transform is None else to_array(transform(images.to_pil(frame))).copy()


def as_reward(reward: SupportsFloat) -> float:
    if isinstance(reward, float):
        return reward
    value = to_array(reward)
    if value.size != 1 or value.dtype.kind not in "biuf":
        raise UsageError(
            f"The env's reward is {reward!r}, not one number. Reduce it in a pre_wrapper."
        )
    return float(value.item())
