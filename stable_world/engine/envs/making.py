"""Makes one env of a scenario, and describes it for the episodes that are stored."""

import importlib.util
import inspect
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from stable_world import gl
from stable_world.core.seeding import (
    glimpse_global_generators,
    preserved_global_generators,
    seed_global_generators,
)
from stable_world.engine.envs.cameras import views_in
from stable_world.engine.envs.limits import limit_of, limited
from stable_world.engine.envs.misfits import OLD_API, SimulatorError, advice_for, is_batch
from stable_world.engine.envs.own_score import with_lives_guarded, with_whole_games
from stable_world.engine.envs.repeating import Repeated
from stable_world.engine.envs.wrappers import Instructed
from stable_world.errors import UsageError
from stable_world.provenance.records import Provenance
from stable_world.provenance.settings import encode, name_of
from stable_world.quirks import metaworld, robosuite, worldmodel
from stable_world.quirks.gymnasium import spec_as_made
from stable_world.scenario import Scenario, Wrapper

_VIEW = (
    *("image_shape", "image_transform", "goal_transform", "goal_conditioned"),
    *("history_size", "frame_skip"),
)
#: How well-known ids begin, and the package whose import registers them.
_PACKAGES = {
    "ALE/": "ale_py",
    "dm_control/": "shimmy",
    "Fetch": "gymnasium_robotics",
    "Meta-World/": "metaworld",
    "MiniGrid-": "minigrid",
    "gym_aloha/": "gym_aloha",
    "gym_pusht/": "gym_pusht",
}


def make_env(scenario: Scenario) -> gym.Env:
    """The env with its step limit, ``pre_wrappers``, ``action_repeat`` and instruction."""
    source, arguments = scenario.env_name, dict(scenario.env_kwargs)
    if not isinstance(source, str | EnvSpec) and not callable(source):
        raise UsageError(
            f"env_name must be a Gymnasium id or a function that makes an env, not {source!r}. "
            f"{advice_for(source)}"
        )
    if scenario.film_shape is not None:
        gl.prefer_headless_gl()
        if not callable(source) or _takes_render_mode(source):
            arguments.setdefault("render_mode", "rgb_array")
    source = find_spec(source) if isinstance(source, str) else source
    if isinstance(source, EnvSpec) and isinstance(source.entry_point, str):
        load_env_creator(source.entry_point)  # Imports the env's package, and MuJoCo with it.
    gl.adopt_loaded_mujoco()  # Even without frames: its observations may be cameras.
    try:
        env = _seeded_alike(partial(_made, source, arguments, scenario.max_episode_steps))
        # Beneath the limit, whose count a reset at a lost life would start again.
        env = limited(with_whole_games(env), scenario.max_episode_steps)
    except TypeError as error:
        if mend := _mend_for(str(error), arguments):
            raise UsageError(f"{mend}: {error}") from error
        raise
    gl.adopt_loaded_mujoco()
    if env.has_wrapper_attr("set_image_shape"):
        env.get_wrapper_attr("set_image_shape")(scenario.image_shape)
    for wrap in scenario.pre_wrappers:
        env = wrap(env)
    env = with_lives_guarded(with_whole_games(env) if scenario.pre_wrappers else env)
    if scenario.action_repeat > 1:
        env = Repeated(env, scenario.action_repeat, renders=scenario.image_shape is not None)
    return env if scenario.instruction is None else Instructed(env, scenario.instruction)


def step_limit(scenario: Scenario, env: gym.Env) -> int | None:
    """The limit in force for an env of this scenario. None if only the env knows."""
    return scenario.max_episode_steps or limit_of(env)


def env_settings(scenario: Scenario, env: gym.Env, observations: gym.Space) -> Provenance:
    """What decides the episodes (``env``, the step limit) and what a policy sees (``view``)."""
    spec, source = env.unwrapped.spec, scenario.env_name
    arguments = {**(spec.kwargs if spec else {}), **scenario.env_kwargs}
    arguments.pop("render_mode", None)
    described: dict[str, Any] = {
        "id": spec.id if spec else name_of(env.unwrapped),
        "arguments": arguments,
        "wrappers": [*_inner_wrappers(scenario), *scenario.extra_wrappers],
    }
    if not isinstance(source, str | EnvSpec):
        described["factory"] = source if callable(source) else type(source)
    if scenario.action_repeat > 1:
        described["action_repeat"] = scenario.action_repeat
    view = {name: getattr(scenario, name) for name in _VIEW}
    if scenario.image_shape and (cameras := views_in(observations)):
        view["cameras"] = cameras
    return encode({"env": described, "max_episode_steps": step_limit(scenario, env), "view": view})


def find_spec(name: str) -> EnvSpec:
    worldmodel.register_env(name)
    package = next((each for start, each in _PACKAGES.items() if name.startswith(start)), None)
    if package and name not in gym.registry and importlib.util.find_spec(package):
        name = f"{package}:{name}"
    try:
        return spec_as_made(name)
    except (gym.error.NamespaceNotFound, gym.error.NameNotFound) as missing:
        missing.add_note("If a package registers the id, import it first, or write 'package:id'.")
        raise


def _inner_wrappers(scenario: Scenario) -> list[Wrapper]:
    text = scenario.instruction
    return [*scenario.pre_wrappers, *([] if text is None else [partial(Instructed, text=text)])]


def _seeded_alike(make: partial[gym.Env]) -> gym.Env:
    """An env whose episodes follow their seed, also of benchmarks that need help with that."""
    before = glimpse_global_generators()[:2]
    if not metaworld.is_its_env(env := make()):
        return env
    if before != glimpse_global_generators()[:2]:  # Without a seed, copies draw other goals.
        env.close()
        with preserved_global_generators():
            seed_global_generators(0)
            env = make()
    return metaworld.FollowsSeed(env)


def _made(source: Any, arguments: dict[str, Any], limit: int | None) -> gym.Env:
    if isinstance(source, EnvSpec):
        # In the spec, because gym.make would take these for itself.
        taken = {key: arguments[key] for key in ("id", "max_episode_steps") if key in arguments}
        rest = {key: value for key, value in arguments.items() if key not in taken}
        return gym.make(replace(source, kwargs=source.kwargs | taken), limit, **rest)
    env = robosuite.adapted(source(**arguments))
    if isinstance(env, gym.Env) and not is_batch(env):
        return env
    message = f"{name_of(source)} returned {env!r}, not a Gymnasium env. {advice_for(env)}"
    raise SimulatorError(message, env) if is_batch(env) else UsageError(message)


def _mend_for(error: str, arguments: Iterable[str]) -> str | None:
    """What a TypeError from making the env means for the user, if it is one that we know."""
    refused = [key for key in arguments if f"unexpected keyword argument {key!r}" in error]
    if "max_episode_steps" in refused:
        return "The step limit is the World's max_episode_steps (--max-steps), not the env's"
    if refused:
        return "The env does not take these arguments"
    if re.search(r"missing \d+ required", error):
        return "If the env needs more arguments, give them in env_kwargs= (--env-args)"
    if "Gym is incompatible" in error:
        return OLD_API.removesuffix(".")
    return None


def _takes_render_mode(factory: Any) -> bool:
    parameters = inspect.signature(factory).parameters.values()
    return any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters)
