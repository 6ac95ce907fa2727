"""``sw/PickPlace-v0``: pick up a cube and set it down somewhere else."""

import math
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from stable_world import spaces
from stable_world_envs.arm import scene
from stable_world_envs.arm.env import JOINTS, ArmEnv, arm_qpos
from stable_world_envs.arm.grasping import CUBE, CUBE_POSE, HELD, OPEN, next_joints
from stable_world_envs.arm.kinematics import squared_up_at

TOLERANCE = 0.015  # metres between the cube's centre and its goal
MIN_TRAVEL = 0.1  # metres between start and goal
TABLE_AREA = (0.16, -0.18), (0.3, 0.18)
TABLE_BIT, OBJECT_BIT = 1, 2  # the contact bits of arm.xml


class PickPlaceEnv(ArmEnv):
    """Bring the cube to within 1.5 cm of its goal, and hold it or let go as the goal does.

    The state has 17 values: six joint angles in radians, the gripper frame's x, y, z and the
    cube's in metres, the cube's quaternion (w first), and 1 if both fingers touch it, else 0.
    """

    default_variations = (
        "arm.start_position",
        "object.start_position",
        "object.start_angle",
        "goal.position",
    )

    def reaches(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        near = math.dist(state[CUBE], goal_state[CUBE]) <= TOLERANCE
        return near and bool(state[HELD] == goal_state[HELD])

    def expert_action(self) -> np.ndarray:
        return self._as_action(next_joints(self._state().astype(float), self.goal_state))

    def _make_variation_space(self) -> spaces.Dict:
        cube = {
            "start_position": scene.point(*TABLE_AREA, (0.24, -0.12)),
            "start_angle": scene.scalar(-45, 45, 0),
            "color": spaces.RGBBox(init_value=(230, 50, 45)),
            "size": scene.scalar(0.034, 0.052, 0.044),
            "mass": scene.scalar(0.02, 0.2, 0.05),
            "friction": scene.scalar(0.5, 1.5, 1.0),
        }
        goal = {"position": scene.point(*TABLE_AREA, (0.24, 0.12))}
        return spaces.Dict(
            {**scene.shared_factors(), "object": spaces.Dict(cube), "goal": spaces.Dict(goal)},
            constrain_fn=_far_enough,
        )

    def _add_object(self, spec: mujoco.MjSpec, values: Mapping[str, Any]) -> None:
        cube = spec.worldbody.add_body(name="object")
        cube.add_freejoint(name="object")
        cube.add_geom(
            name="object",
            type=mujoco.mjtGeom.mjGEOM_BOX,
            size=[values["size"] / 2] * 3,
            mass=values["mass"],
            material="object",
            contype=OBJECT_BIT,
            conaffinity=TABLE_BIT,
            condim=4,
            friction=[values["friction"], 0.005, 0.0001],
            priority=1,  # so that its friction, and not the larger of two, rules each contact
        )

    def _start_and_goal(self, values: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        cube = values["object"]
        start = np.append(cube["start_position"], cube["size"] / 2)
        goal = np.append(values["goal"]["position"], cube["size"] / 2)
        start_joints = squared_up_at(values["arm"]["start_position"], OPEN)
        # The goal shows the moment after letting go: the open hand is around the cube.
        return (
            _qpos(start_joints, start, math.radians(cube["start_angle"])),
            _qpos(squared_up_at(goal, OPEN), goal, 0),
        )

    def _state(self) -> np.ndarray:
        qpos = self.data.qpos
        return np.concatenate(
            (qpos[JOINTS], self._tip, qpos[-7:], [self._held()]), dtype=np.float32
        )

    def _held(self) -> bool:
        pairs = self.data.contact.geom.tolist()
        cube = self.model.geom("object").id
        touching = {geom for pair in pairs if cube in pair for geom in pair}
        return all(self.model.geom(name).id in touching for name in ("left_finger", "right_finger"))

    def _qpos_of(self, state: np.ndarray) -> np.ndarray:
        return np.concatenate((arm_qpos(state[JOINTS]), state[CUBE_POSE]))


def _qpos(joints: np.ndarray, cube: np.ndarray, yaw: float) -> np.ndarray:
    return np.concatenate((arm_qpos(joints), cube, [math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)]))


def _far_enough(values: Mapping[str, Any]) -> bool:
    return math.dist(values["object"]["start_position"], values["goal"]["position"]) >= MIN_TRAVEL
