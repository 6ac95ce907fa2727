"""``sw/Reach-v0``: bring the ball that the arm carries to a point in space."""

import math
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from stable_world import spaces
from stable_world_envs.arm import scene
from stable_world_envs.arm.env import JOINTS, TIP, ArmEnv, arm_qpos
from stable_world_envs.arm.kinematics import ELBOW, LIFT, WRIST, limited, squared_up_at

TOLERANCE = 0.01  # metres between the gripper frame and its goal
MIN_TRAVEL = 0.12  # metres between start and goal
ARM_SPEED, HAND_SPEED = 0.025, 0.2  # of the expert, in radians per step
FINGER_ANGLE = 0.45


class ReachEnv(ArmEnv):
    """Bring the gripper frame, marked by a ball on a stem, to within 1 cm of its goal.

    The state has 9 values: six joint angles in radians, and the frame's x, y, z in metres.
    """

    default_variations = ("arm.start_position", "goal.position")

    def reaches(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        return math.dist(state[TIP], goal_state[TIP]) <= TOLERANCE

    def expert_action(self) -> np.ndarray:
        joints = self.data.qpos[JOINTS]
        error = self.goal_state[JOINTS] - joints
        # The arm travels slowly, while the hand keeps its pitch and shrugs off noise at once.
        travel = limited(error[:WRIST], ARM_SPEED)
        if _cramped(self._tip) > _cramped(self.goal_state[TIP]) + TOLERANCE / 2:
            travel[ELBOW] = -2 * ARM_SPEED  # swing up and out, or the hand would jam
        error[WRIST] += error[LIFT] + error[ELBOW]
        hand = limited(error[WRIST:], HAND_SPEED)
        hand[0] -= travel[LIFT] + travel[ELBOW]
        target = joints + np.concatenate((travel, hand))
        # Aim past the target by as much as the ball's weight pulls each servo down.
        load = self.data.qfrc_bias[JOINTS] - self.data.qfrc_gravcomp[JOINTS]
        return self._as_action(target + load / self.model.actuator_gainprm[:, 0])

    def _make_variation_space(self) -> spaces.Dict:
        ball = {
            "color": spaces.RGBBox(init_value=(230, 50, 45)),
            "size": scene.scalar(0.028, 0.052, 0.044),
            "mass": scene.scalar(0.01, 0.2, 0.05),
        }
        goal = {"position": scene.point((0.14, -0.18, 0.04), (0.3, 0.18, 0.18), (0.26, 0.14, 0.06))}
        return spaces.Dict(
            {**scene.shared_factors(), "object": spaces.Dict(ball), "goal": spaces.Dict(goal)},
            constrain_fn=_far_enough,
        )

    def _add_object(self, spec: mujoco.MjSpec, values: Mapping[str, Any]) -> None:
        centre = spec.site("gripperframe").pos
        ball = spec.body("hand").add_body(name="object", pos=centre)
        ball.add_geom(
            name="object",
            type=mujoco.mjtGeom.mjGEOM_SPHERE,
            size=[values["size"] / 2, 0, 0],
            mass=values["mass"],
            material="object",
        )
        ball.add_geom(
            type=mujoco.mjtGeom.mjGEOM_BOX,
            pos=-centre / 2,
            size=[0.004, 0.004, -centre[2] / 2],
            mass=0,
            material="motor",
        )
        # MuJoCo leaves out contacts within the hand unless they are listed.
        for finger in ("left_finger", "right_finger"):
            spec.add_pair(geomname1="object", geomname2=finger, condim=1, solref=[0.01, 1])

    def _start_and_goal(self, values: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        start = squared_up_at(values["arm"]["start_position"], FINGER_ANGLE)
        goal = squared_up_at(values["goal"]["position"], FINGER_ANGLE)
        return arm_qpos(start), arm_qpos(goal)

    def _state(self) -> np.ndarray:
        return np.concatenate((self.data.qpos[JOINTS], self._tip), dtype=np.float32)


def _cramped(tip: np.ndarray) -> float:
    """By how many metres a point is inside a margin around the table and the base."""
    return max(0.0, 0.035 - tip[2], min(0.12 - math.hypot(*tip[:2]), 0.15 - tip[2]))


def _far_enough(values: Mapping[str, Any]) -> bool:
    return math.dist(values["arm"]["start_position"], values["goal"]["position"]) >= MIN_TRAVEL
