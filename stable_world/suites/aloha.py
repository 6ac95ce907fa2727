"""The two simulated tasks of ALOHA, as LeRobot evaluates them on gym-aloha."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from stable_world import gl
from stable_world.errors import import_extra, name_list, unknown_name
from stable_world.scenario import Protocol, Scenario
from stable_world.suites.suite import Suite

_TASKS = ("transfer_cube", "insertion")
#: gym-aloha's ids are registered with 300 steps, but LeRobot and ACT allow 400.
_PROTOCOL = Protocol(
    "ALOHA (LeRobot)",
    episodes=50,
    packages=["gym-aloha", "dm_control", "mujoco"],
    settings={"max_episode_steps": 400},
)


def aloha(tasks: str | Sequence[str] | None = None, **defaults: Any) -> Suite:
    """Make the suite of ALOHA's tasks, each with 50 episodes that end at a success or step 400.

    The policy sees ``pixels.top``, of 480 by 640, the 14 joint positions as ``agent_pos``, and the
    task's name as ``task``. An evaluation with ``seed=1000`` has LeRobot's very starts.

    Args:
        tasks: "transfer_cube" or "insertion". By default both.
        defaults: As for ``Suite``, such as ``num_envs``.

    Returns:
        A suite with a scenario for each task, under its name.

    Raises:
        MissingDependencyError: The package gym-aloha is not installed.
        UsageError: There is no such task.
    """
    import_extra("gym_aloha", package="gym-aloha")
    scenarios = {}
    for task in name_list("tasks", _TASKS if tasks is None else tasks):
        if task not in _TASKS:
            raise unknown_name("ALOHA task", task, _TASKS)
        scenarios[task] = Scenario(make_aloha, task=task, instruction=task, protocol=_PROTOCOL)
    return Suite(scenarios, **defaults)


def make_aloha(task: str, **arguments: Any) -> gym.Env:
    gl.prefer_headless_gl()  # dm_control settles on a backend when it is imported.
    arguments = {"obs_type": "pixels_agent_pos"} | arguments
    env: gym.Env = import_extra("gym_aloha.env", package="gym-aloha").AlohaEnv(task, **arguments)
    env.action_space = _JointPositions(-np.inf, np.inf, env.action_space.shape)
    return env


class _JointPositions(gym.spaces.Box):
    """gym-aloha declares -1 to 1, which even its first pose exceeds, and some policies clip."""

    def sample(self, mask: None = None, probability: None = None) -> np.ndarray:
        """As gym-aloha's own, since wilder jumps break its physics."""
        return self.np_random.uniform(-1, 1, self.shape).astype(self.dtype)
