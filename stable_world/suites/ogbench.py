"""OGBench's evaluation tasks, for the datasets that it names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from stable_world import gl
from stable_world.errors import UsageError, import_extra, name_list, unknown_name
from stable_world.scenario import Protocol, Scenario
from stable_world.suites.suite import Suite

_TASKS = (1, 2, 3, 4, 5)
#: Each env adds its step limit. ``known_rule`` has any World read its success at the last step.
_PROTOCOL = Protocol("OGBench", episodes=50, packages=["ogbench", "mujoco"])


def ogbench(name: str | Sequence[str], **defaults: Any) -> Suite:
    """Make a suite of the tasks on which OGBench scores a dataset, with 50 episodes of each.

    The policy sees ``observation`` and ``goal``, which are pictures for a visual dataset. Actions
    are clipped to their bounds, and success is read at the last step. Nothing is downloaded.

    Args:
        name: A dataset, such as "antmaze-large-navigate-v0", "visual-cube-single-play-v0" or
            "scene-play-singletask-task2-v0", or its env's id. Or a list of them.
        defaults: As for ``Suite``.

    Returns:
        A suite of "task1" to "task5". A single-task dataset is one scenario, under its own name. In
        a list each dataset is a group, with scenarios such as "scene-play-v0 task1".

    Raises:
        MissingDependencyError: The package ogbench is not installed.
        UsageError: OGBench has no env for that name.
    """
    scenarios = {}
    for dataset in name_list("name", name):
        env_id = _env_id(dataset)
        limit = {"max_episode_steps": gym.spec(env_id).max_episode_steps}
        protocol = replace(_PROTOCOL, settings=limit)
        oracle = {"use_oracle_rep": True} if "-oraclerep-" in dataset else {}
        whole = Scenario(make_ogbench, env_id=env_id, protocol=protocol, env_kwargs=oracle)
        if "-singletask-" in dataset:
            scenarios[dataset] = whole
        elif isinstance(name, str):
            scenarios |= {f"task{n}": whole.but(task_id=n) for n in _TASKS}
        else:
            scenarios |= {f"{dataset} task{n}": whole.but(task_id=n, group=dataset) for n in _TASKS}
    return Suite(scenarios, **defaults)


def make_ogbench(env_id: str, task_id: int | None = None, **arguments: Any) -> gym.Env:
    gl.prefer_headless_gl()  # A visual env draws as it is made.
    import_extra("ogbench", package="ogbench")
    return _Task(gym.make(env_id, max_episode_steps=-1, **arguments), task_id)


class _Task(gym.Wrapper):
    """In the env, so that no ``options`` of the user's can lose the task."""

    def __init__(self, env: gym.Env, task_id: int | None) -> None:
        super().__init__(env)
        self._options = {"task_id": task_id} if task_id else {}

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Any, dict]:
        options = {**self._options, **(options or {})}
        if self._options and options["task_id"] != self._options["task_id"]:
            raise UsageError("Each scenario has its own task_id. Take one, as in suite['task2'].")
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        # The point would go as far as it is told.
        return self.env.step(np.clip(action, -1, 1) if np.ndim(action) else action)


def _env_id(dataset: str) -> str:
    """A dataset is named as its env, with a word for how it was collected."""
    import_extra("ogbench", package="ogbench")
    ids = [name for name, spec in gym.registry.items() if "ogbench." in str(spec.entry_point)]
    words = [word for word in dataset.split("-") if word != "oraclerep"]
    end = words.index("singletask") if "singletask" in words else len(words) - 1
    for env_id in ("-".join(words), "-".join(words[: end - 1] + words[end:])):
        if env_id in ids:
            return env_id
    raise unknown_name("OGBench dataset or env", dataset, ids)
