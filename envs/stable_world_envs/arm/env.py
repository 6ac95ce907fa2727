"""What the arm's tasks share: the model, joint-position control and the views."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from stable_world import spaces
from stable_world.errors import UsageError
from stable_world_envs.arm import scene
from stable_world_envs.arm.cameras import Cameras
from stable_world_envs.arm.kinematics import GRIPPER
from stable_world_envs.base import GoalEnv

#: Every task's state starts with the six joint angles and the position of the gripper frame.
JOINTS, TIP = slice(0, 6), slice(6, 9)
PHYSICS_STEPS = 20  # of 5 ms, in one action


class ArmEnv(GoalEnv):
    """An arm whose action is six absolute joint targets in radians, the gripper's last.

    Args:
        render_mode: ``"rgb_array"``, or ``None`` to touch no GL.
        quality: ``"fast"``, or ``"fine"`` for MuJoCo's default shadows and multisampling.
        wrist_view: Whether ``render_multiview`` also gives the view from the hand.

    ``model`` and ``data`` stay the same objects for life. A reset rewrites the arrays of both.
    """

    needs_gl = True

    def __init__(
        self, render_mode: str | None = None, *, quality: str = "fast", wrist_view: bool = True
    ) -> None:
        super().__init__(render_mode)
        self.wrist_view = wrist_view
        self.variation_space = self._make_variation_space()
        self.model = self._compile()
        self.data = mujoco.MjData(self.model)
        self._cameras = Cameras(self.model, quality)
        self._low, self._high = self.model.actuator_ctrlrange.T.astype(np.float32)
        self.action_space = gym.spaces.Box(self._low, self._high)
        self.goal_state = self._begin_episode()
        self.observation_space = gym.spaces.Box(-10, 10, (2 * len(self.goal_state),))

    def render_multiview(self) -> dict[str, np.ndarray]:
        """The overhead view as ``"pixels"``, and the view from the hand as ``"wrist"``."""
        if self.render_mode is None:
            return {}
        views = {"pixels": self._draw()}
        if self.wrist_view:
            views["wrist"] = self._view(self._state(), "wrist")
        return views

    @property
    def _tip(self) -> np.ndarray:
        return self.data.site("gripperframe").xpos

    def _compile(self) -> mujoco.MjModel:
        values = self.variation_space.value
        spec = scene.build_spec(values)
        self._add_object(spec, values["object"])
        return spec.compile()

    def _begin_episode(self) -> np.ndarray:
        scene.overwrite_model(self.model, self._compile())
        start_qpos, goal_qpos = self._start_and_goal(self.variation_space.value)
        self._place(goal_qpos)
        goal_state = self._state()
        self._place(start_qpos)
        return goal_state

    def _place(self, qpos: np.ndarray) -> None:
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[:] = qpos
        self.data.ctrl[:] = qpos[JOINTS]
        mujoco.mj_forward(self.model, self.data)

    def _advance(self, action: np.ndarray) -> None:
        if np.isnan(action).any():
            raise UsageError(f"Expected six joint angles in radians, got {action}.")
        self.data.ctrl[:] = self._as_action(action)
        mujoco.mj_step(self.model, self.data, PHYSICS_STEPS)
        # A step leaves sites and contacts as they were before its last 5 ms.
        mujoco.mj_forward(self.model, self.data)

    def _as_action(self, joints: np.ndarray) -> np.ndarray:
        """Rounded to float32, so that an action replays exactly from a file of either width."""
        return np.clip(joints, self._low, self._high).astype(np.float32)

    def _proprio(self) -> np.ndarray:
        return self.data.qpos[JOINTS].astype(np.float32)

    def _draw(self) -> np.ndarray:
        return self._view(self._state(), "overhead")

    def _draw_goal(self) -> np.ndarray:
        return self._view(self.goal_state, "overhead")

    def _view(self, state: np.ndarray, camera: str) -> np.ndarray:
        # From the state alone, so that a recorded row and its goal image agree to the pixel.
        return self._cameras.draw(self._qpos_of(state), camera, self.image_shape)

    def _qpos_of(self, state: np.ndarray) -> np.ndarray:
        return arm_qpos(state[JOINTS])

    @abstractmethod
    def _make_variation_space(self) -> spaces.Dict:
        """The shared factors, with the groups ``object`` and ``goal``."""

    @abstractmethod
    def _add_object(self, spec: mujoco.MjSpec, values: Mapping[str, Any]) -> None:
        """Add the task's object, for the values of its factors."""

    @abstractmethod
    def _start_and_goal(self, values: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The ``qpos`` of the start and of the goal."""


def arm_qpos(joints: np.ndarray) -> np.ndarray:
    """The arm's part of ``qpos``: the second finger mirrors the first."""
    return np.append(joints, joints[GRIPPER])
