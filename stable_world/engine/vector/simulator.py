"""Calls any vector simulator in one way, whatever its arrays, seeds and autoreset mode."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from stable_world import gl
from stable_world.core.episode import OWN_RETURN
from stable_world.core.seeds_and_options import Options
from stable_world.core.values import batch_of, to_array
from stable_world.engine.envs.cameras import views_in
from stable_world.engine.envs.misfits import RENDER_RAISED
from stable_world.engine.envs.statistics import freeze_statistics
from stable_world.engine.rows import Rows
from stable_world.errors import UsageError, unknown_name
from stable_world.provenance.records import EnvRecord
from stable_world.provenance.settings import encode, name_of
from stable_world.quirks import envpool
from stable_world.quirks import training_wrappers as kinds
from stable_world.quirks.gymnasium import wrappers_of
from stable_world.variations.table import variation_space_of

#: How ``reset`` is given the seeds: all of them, the first, or none, as a new simulator has them.
SeedForm = Literal["list", "array", "first", "new"]
_MODES = {mode.name.lower(): mode for mode in AutoresetMode}
_CHANGES_SCORES = (
    kinds.maps_rewards,
    kinds.eases_rewards,
    kinds.fakes_game_over,
    kinds.ends_at_a_lost_life,
)
_NOBODY = np.zeros(0, int)
_NEEDED = ("num_envs", "single_observation_space", "single_action_space")


def is_function(source: object) -> bool:
    return inspect.isclass(source) or (callable(source) and not hasattr(source, "step"))


class Simulator:
    def __init__(self, source: Any, autoreset: str | None, renders: bool) -> None:
        """``source`` is a simulator, or a function that makes one and may take a ``seed``."""
        self.make: Callable[..., Any] | None = source if is_function(source) else None
        self.takes_seed = is_function(source) and "seed" in inspect.signature(source).parameters
        self.envs = source(**{"seed": 0} if self.takes_seed else {}) if self.make else source
        self.num_envs, self.observation_space, self.action_space = map(self._attribute, _NEEDED)
        if autoreset is not None and autoreset not in _MODES:
            raise unknown_name("autoreset mode", autoreset, _MODES)
        declared = (getattr(self.envs, "metadata", None) or {}).get("autoreset_mode")
        # The attribute first, as Gymnasium's and ale-py's share their metadata among instances.
        declared = getattr(self.envs, "autoreset_mode", declared)
        if envpool.is_envpool(self._bare()):
            declared = AutoresetMode.NEXT_STEP
        # Of one that does not say, the last observation may be the next episode's first.
        self.mode = _MODES[autoreset] if autoreset else AutoresetMode(declared or "SameStep")
        self.is_envpool = envpool.is_envpool(self.envs)
        if self.is_envpool:
            envpool.check(self.envs)
        self.seed_form: SeedForm = "new" if self.is_envpool else "list"
        self._renders = renders and not views_in(self.observation_space)
        #: The simulator, and then those of its single envs that can be looked at.
        self.wrapped = [self.envs, *self._singles(), *_one_of_async(self._bare())]
        self.empty_statistics = freeze_statistics(self.wrapped)
        added = (each for env in self.wrapped[1:] for each in kinds.added_wrappers(env))
        self._monitor = next(filter(None, map(kinds.monitored_rewards, added)), None)
        self._own_infos = envpool.without_positions if envpool.is_envpool(self._bare()) else dict
        self._device: object = None
        self._unreset: np.ndarray | None = None
        #: The envs that the latest step has ended and at once restarted, so their scene is gone.
        self.restarted = _NOBODY

    def describe(self) -> EnvRecord:
        """Its id and its arguments, as far as it tells them."""
        bare = self._bare()
        if envpool.is_envpool(bare):
            return {
                "id": f"envpool:{name_of(bare.spec)}",
                "arguments": encode(envpool.arguments(bare)),
            }
        spec = getattr(bare, "spec", None) or next((e.spec for e in self.wrapped[1:]), None)
        arguments = dict(getattr(spec, "kwargs", {}))
        for key in ("render_mode", "num_envs", "vectorization_mode", "vector_kwargs"):
            arguments.pop(key, None)
        return {"id": getattr(spec, "id", name_of(bare)), "arguments": encode(arguments)}

    def score_changer(self) -> str | None:
        """What to change so that it gives the env's own episodes and points, if anything."""
        bare = self._bare()
        if mend := kinds.score_changer(bare):
            return mend
        for wrapper in (each for env in self.wrapped for each in kinds.added_wrappers(env)):
            if any(changes(wrapper) for changes in _CHANGES_SCORES):
                return f"Make it without {type(wrapper).__name__}"
        return None

    def monitored_returns(self) -> list[float]:
        """What each env's own monitor has counted in its running episode, if they have any."""
        if self._monitor is None:
            return []
        return [float(np.sum(each)) for each in self._bare().get_attr(self._monitor)]

    def reset(self, seeds: Sequence[int] | None, options: Options) -> Rows:
        given: dict[str, object] = {} if options is None else {"options": copy.deepcopy(options)}
        if seeds is not None and self.seed_form == "new":
            self._renew(seeds)
        elif seeds is not None:
            forms = {"list": list(seeds), "array": np.array(seeds), "first": seeds[0]}
            given["seed"] = forms[self.seed_form]
        result = self.envs.reset(**given)
        if not (isinstance(result, tuple) and len(result) == 2 and hasattr(result[1], "items")):
            raise UsageError(
                "The simulator's reset() must return observations and one dict of batched infos, "
                "as Gymnasium's vector envs do without DictInfoToList."
            )
        for env in self._singles():
            gl.aim_camera(env)
        self._device, self._unreset = _device_of(result[0]), None
        self.restarted = _NOBODY
        rows = Rows(self.num_envs, {"reward": np.full(self.num_envs, np.nan)})
        rows.values |= {key: np.zeros(self.num_envs, bool) for key in ("terminated", "truncated")}
        return rows.describe(result[0], self._own_infos(result[1]), self._renders)

    def step(self, actions: Any, live: np.ndarray) -> Rows:
        """The next rows of the ``live`` envs. The others go on unwatched, if they must."""
        some = len(live) < self.num_envs
        if self.is_envpool and type(actions) is np.ndarray:  # It copies the actions itself.
            result = self.envs.step(actions[live], live) if some else self.envs.step(actions)
            return self._rows(len(live), *result)
        if self._unreset is not None and self._unreset.any():
            self.envs.reset(options={"reset_mask": self._unreset})
        rows = self._rows(self.num_envs, *self.envs.step(_copied(actions, self._device)))
        if self.mode is AutoresetMode.DISABLED:
            self._unreset = rows.values["terminated"] | rows.values["truncated"]
        return rows.take(live) if some else rows

    def render(self) -> Sequence[np.ndarray]:
        frames: Any
        try:
            if envpool.is_envpool(bare := self._bare()):
                frames = bare.render(np.arange(self.num_envs))
            elif any(map(gl.mujoco_renderers, singles := self._singles())):
                frames = [_frame_of(env) for env in singles]
            else:
                frames = self.envs.render()
        except Exception as error:
            error.add_note(RENDER_RAISED)
            raise
        frames = [to_array(f) for f in frames] if isinstance(frames, list | tuple) else frames
        frames = frames if isinstance(frames, list) else to_array(frames)
        has_axis = isinstance(frames, list) or frames.ndim == 4
        if not has_axis or len(frames) != self.num_envs or any(f.ndim != 3 for f in frames):
            raise UsageError(
                f"The simulator's render() must give {self.num_envs} HWC frames, one for each env. "
                "Make it with render_mode='rgb_array', or leave out image_shape and video_shape."
            )
        return frames

    def close(self) -> None:
        for env in self._singles():
            gl.release_gl_context(env)
        self.envs.close()

    def _renew(self, seeds: Sequence[int]) -> None:
        old = self.envs
        self.close()
        if self.is_envpool:
            self.envs = envpool.reseeded(old, seeds)
        else:
            assert self.make is not None
            self.envs = self.make(seed=seeds[0])
            freeze_statistics([self.envs, *self._singles()])

    def _rows(self, count: int, *result: Any) -> Rows:
        if len(result) != 5:
            raise UsageError("The simulator's step() must return five values, as Gymnasium's does.")
        observation, reward, terminated, truncated, info = *result[:4], self._own_infos(result[4])
        ends = {
            "reward": _one_each("reward", reward, count, np.float64),
            "terminated": _one_each("terminated", terminated, count, np.bool_),
            "truncated": _one_each("truncated", truncated, count, np.bool_),
        }
        if "final_obs" in info or "final_observation" in info or self.mode is _MODES["same_step"]:
            rows = self._rows_with_finals(count, ends, observation, info)
        else:
            self.restarted = _NOBODY
            rows = Rows(count, ends).describe(observation, info, self._renders)
        if self._monitor and (returns := rows.values.get("episode.r")) is not None:
            rows.add(OWN_RETURN, returns, rows.present.get("episode.r"))
        return rows

    def _rows_with_finals(
        self, count: int, ends: dict[str, np.ndarray], observation: Any, info: dict[str, Any]
    ) -> Rows:
        """An env that has restarted shows its next episode, and its last step only in ``info``."""
        final = info.pop("final_obs", info.pop("final_observation", None))
        final_info = info.pop("final_info", None)
        for key in ("_final_obs", "_final_observation", "_final_info"):
            info.pop(key, None)
        rows = Rows(count, dict(ends)).describe(observation, info, self._renders)
        done = self.restarted = np.flatnonzero(ends["terminated"] | ends["truncated"])
        if not len(done):
            return rows
        if final is None:
            lasts = rows.take(done)
            for key in rows.observed[len(ends) :]:
                del lasts.values[key]
            if final_info is not None:
                lasts = Rows(count, dict(ends)).describe({}, final_info, self._renders).take(done)
            return rows.with_rows(done, lasts)
        if isinstance(final, np.ndarray) and final.dtype == object:
            each = [final[done[0]] if item is None else item for item in final]
            final = batch_of(self.observation_space, each)
        lasts = Rows(count, dict(ends))
        lasts.describe(final, info if final_info is None else final_info, self._renders)
        return rows.with_rows(done, lasts.take(done))

    def _bare(self) -> Any:
        return getattr(self.envs, "unwrapped", self.envs)

    def _singles(self) -> Sequence[gym.Env]:
        return bare.envs if isinstance(bare := self._bare(), SyncVectorEnv) else ()

    def variation_space(self) -> object:
        """That of its single envs, or else its own. None if there is none."""
        singles = (variation_space_of(env) for env in self.wrapped[1:2])
        names = "single_variation_space", "variation_space"
        own = (getattr(self._bare(), name, None) for name in names)
        return next((each for each in (*singles, *own) if each is not None), None)

    def _attribute(self, name: str) -> Any:
        for holder in (self.envs, self._bare()):  # A gymnasium.Wrapper hides what it wraps.
            if hasattr(holder, name):
                return getattr(holder, name)
        raise UsageError(
            f"{name_of(self.envs)} has no {name}, so it is no vector env in Gymnasium's sense. "
            "Give one such as gym.make_vec(...) or envpool.make(..., env_type='gymnasium'). For a "
            "single env, or those of a Stable-Baselines3 VecEnv, use sw.World(make_env, num_envs)."
        )


def _one_of_async(envs: object) -> list[gym.Env]:
    """An env like those in its processes, to look at. Those are frozen where this one is."""
    if not isinstance(envs, AsyncVectorEnv):
        return []
    with contextlib.closing(envs.env_fns[0]()) as env:
        if any(map(kinds.statistics_are_loaded, wrappers_of(env))):
            envs.set_attr("update_running_mean", False)
        return [env]


def _frame_of(env: gym.Env) -> object:
    gl.bind_gl_context(env)
    return env.render()


def _one_each(name: str, given: Any, count: int, dtype: type[np.generic]) -> np.ndarray:
    if type(given) is np.ndarray and given.shape == (count,):
        return given.astype(dtype)
    if (array := to_array(given)).size != count:
        raise UsageError(f"The simulator's {name} has the shape {array.shape}, not ({count},).")
    return array.astype(dtype).reshape(count)


def _device_of(observation: Any) -> object:
    """The device of a simulator that gives torch tensors, and so takes them. None for others."""
    if isinstance(observation, dict | tuple):
        parts = observation.values() if isinstance(observation, dict) else observation
        return next(filter(None, map(_device_of, parts)), None)
    return observation.device if hasattr(observation, "detach") else None


def _copied(actions: Any, device: Any) -> object:
    """A copy, since the simulator may clip it in place."""
    if type(actions) is np.ndarray and device is None:
        return actions.copy()
    if isinstance(actions, dict):
        return {key: _copied(part, device) for key, part in actions.items()}
    if isinstance(actions, tuple):
        return tuple(_copied(part, device) for part in actions)
    if not isinstance(actions, np.ndarray):
        return actions
    import torch

    return torch.tensor(actions, device=device)
