"""Meta-World's multi-task benchmarks."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from stable_world.core.overrides import attribute
from stable_world.errors import import_extra, name_list, unknown_name
from stable_world.scenario import Protocol, Scenario
from stable_world.suites.suite import Suite

_BENCHMARKS = ("MT10", "MT25", "MT50")
_PROTOCOL = Protocol(
    "Meta-World",
    episodes=50,
    starts=50,
    packages=["metaworld", "mujoco"],
    settings={"max_episode_steps": 500, "stop_on_success": True},
)


def metaworld(
    name: str | Sequence[str] = "MT10", *, one_hot: bool = False, **defaults: Any
) -> Suite:
    """Make a suite of Meta-World's tasks, with one episode on each of a task's 50 training goals.

    An episode ends at its first success, or fails after 500 steps.

    Args:
        name: "MT10", "MT25" or "MT50". Or a task or a list of them, such as
            ``["reach-v3", "push-v3"]``, which each have the goals of their own MT1.
        one_hot: Append the task's one-hot number to each observation, as multi-task training does.
            For a list, that is its place in the list.
        defaults: As for ``Suite``. They may hold ``goal_seed``, the ``seed`` with which Meta-World
            draws the goals (by default 0), and the env's own arguments, such as ``camera_name``.

    Returns:
        A suite with a scenario for each task, named as in Meta-World, such as "reach-v3".

    Raises:
        MissingDependencyError: The package metaworld is not installed.
        UsageError: There is no such benchmark or task.
    """
    names, benchmark = _package().env_dict, name if name in _BENCHMARKS else "MT1"
    tasks = name_list("name", name if benchmark == "MT1" else getattr(names, f"{name}_V3"))
    protocol, scenarios = replace(_PROTOCOL, name=f"Meta-World {benchmark}"), {}
    for number, task in enumerate(tasks):
        if task not in names.MT50_V3:
            known = [*(_BENCHMARKS if isinstance(name, str) else ()), *names.MT50_V3]
            raise unknown_name("Meta-World task", task, known)
        arguments: dict[str, object] = {"task": task, "benchmark": benchmark}
        arguments |= {"one_hot": (number, len(tasks))} if one_hot else {}
        words = task.removesuffix("-v3").replace("-", " ")
        scenarios[task] = Scenario(
            make_metaworld, instruction=words, env_kwargs=arguments, protocol=protocol
        )
    return Suite(scenarios, **defaults)


def make_metaworld(
    task: str,
    benchmark: str,
    goal_seed: int = 0,
    one_hot: tuple[int, int] | None = None,
    **arguments: Any,
) -> gym.Env:
    drawn = _drawn(benchmark, goal_seed, *[task] * (benchmark == "MT1"))
    goals = [each for each in drawn.train_tasks if each.env_name == task]
    bare = drawn.train_classes[task](**arguments)
    env: gym.Env = gym.wrappers.TimeLimit(_Goals(bare, goals), bare.max_path_length)
    return _package().wrappers.OneHotWrapper(env, *one_hot) if one_hot else env


class _Goals(gym.Wrapper):
    def __init__(self, env: Any, goals: list[object]) -> None:
        super().__init__(env)
        self._bare, self._goals, self._number = env, goals, -1
        env.set_task(goals[0])  # Until then, its observations hide the goal.
        self.observation_space = env.sawyer_observation_space

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        self._number = (self._number + 1 if seed is None else seed) % len(self._goals)
        self._bare.set_task(self._goals[self._number])
        return self.env.reset(seed=seed, options=options)


@functools.lru_cache(4)
def _drawn(benchmark: str, seed: int, *task: str) -> Any:
    """Meta-World resets an env for each goal, and spends most of that on settling the hand."""
    package = _package()
    settle = package.SawyerXYZEnv._reset_hand
    with (
        attribute(package.SawyerXYZEnv, "_reset_hand", lambda env, steps=1: settle(env, 1)),
        attribute(package, "_N_GOALS", _PROTOCOL.starts),  # An env's num_goals= sets it for all.
    ):
        return getattr(package, benchmark)(*task, seed=seed)


def _package() -> ModuleType:
    return import_extra("metaworld", package="'metaworld>=3.1'")
