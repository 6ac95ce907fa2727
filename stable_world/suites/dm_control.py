"""The DeepMind Control Suite."""

import math
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from stable_world import gl
from stable_world.errors import import_extra, name_list, unknown_name
from stable_world.scenario import Protocol, Scenario
from stable_world.suites.suite import Suite

_PROTOCOL = Protocol(
    "DeepMind Control Suite",
    episodes=10,
    packages=["dm_control", "mujoco"],
    settings={"max_episode_steps": 1000, "reference_scores": (0, 1000)},
)
#: Papers take camera 0, but for the quadruped, which that one shows from far above.
_CAMERAS = {"quadruped": 2}
#: For videos, where the policy sees no frames.
_FILM_SHAPE = (256, 256)


def dm_control(tasks: str | Sequence[str] | None = None, **defaults: Any) -> Suite:
    """Make a suite of dm_control's tasks, each scored by the return of 10 episodes of 1,000 steps.

    The policy sees ``observation``, one vector in dm_control's order, and each part of it under
    its own name. With ``image_shape``, ``pixels`` is drawn at that very size.

    Args:
        tasks: A task or a list of them, such as ``["cheetah-run", "walker-walk"]``. By default
            those that dm_control tags for benchmarking.
        defaults: As for ``Suite``. They may hold ``camera_id``: by default 0, and 2 for the
            quadruped.

    Returns:
        A suite with a scenario for each task, under the name that it was given.

    Raises:
        MissingDependencyError: The package dm_control is not installed.
        UsageError: There is no such task.
    """
    known = {"-".join(pair): pair for pair in _suite().ALL_TASKS}
    known |= {"_".join(pair): pair for pair in _suite().ALL_TASKS}  # As many papers write them.
    usual = map("-".join, _suite().BENCHMARKING)
    scenarios = {}
    for name in name_list("tasks", usual if tasks is None else tasks):
        if name not in known:
            raise unknown_name("dm_control task", name, (each for each in known if "-" in each))
        domain, task = known[name]
        scenarios[name] = Scenario(make_dm_control, domain=domain, task=task, protocol=_PROTOCOL)
    return Suite(scenarios, **defaults)


def make_dm_control(
    domain: str, task: str, camera_id: int | str | None = None, render_mode: str | None = None
) -> gym.Env:
    # The limit is the World's. Some models are drawn at random, and must be equal in all copies.
    env = _suite().load(domain, task, {"time_limit": math.inf, "random": 0})
    return DmControl(env, _CAMERAS.get(domain, 0) if camera_id is None else camera_id, render_mode)


class DmControl(gym.Env):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012 (as Gymnasium has it)

    def __init__(self, env: Any, camera_id: int | str, render_mode: str | None) -> None:
        self._env, self._camera_id, self._shape = env, camera_id, _FILM_SHAPE
        self.physics, self.render_mode = env.physics, render_mode
        self.metadata = self.metadata | {"render_fps": 1 / env.control_timestep()}
        size = sum(math.prod(part.shape) for part in env.observation_spec().values())
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        actions = env.action_spec()
        self.action_space = gym.spaces.Box(actions.minimum, actions.maximum, dtype=np.float64)

    def set_image_shape(self, shape: tuple[int, int] | None) -> None:
        height, width = self._shape = shape or _FILM_SHAPE
        buffer = self.physics.model.vis.global_
        buffer.offheight = max(buffer.offheight, height)
        buffer.offwidth = max(buffer.offwidth, width)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:  # As task_kwargs={"random": seed}, which takes only 32 bits at once.
            self._env.task.random.seed(seed if seed < 2**32 else divmod(seed, 2**32))
        parts = self._env.reset().observation
        return _joined(parts), dict(parts)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        step = self._env.step(action)
        parts = step.observation
        return _joined(parts), float(step.reward), step.last(), False, dict(parts)

    def render(self) -> Any:
        return self.physics.render(*self._shape, self._camera_id)

    def close(self) -> None:
        self.physics.free()


def _joined(parts: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in parts.values()], dtype=np.float64)


def _suite() -> ModuleType:
    gl.prefer_headless_gl()  # It settles on a backend when it is imported.
    return import_extra("dm_control.suite", package="dm_control")
