"""The pick-and-place expert. It keeps no memory, so it works from any state, toward any goal."""

import math

import mujoco
import numpy as np

from stable_world_envs.arm.env import TIP
from stable_world_envs.arm.kinematics import GRIPPER, PAN, ROLL, joints_at, limited

#: The rest of the task's state.
CUBE, CUBE_QUAT, CUBE_POSE, HELD = slice(9, 12), slice(12, 16), slice(9, 16), 16

OPEN, CLOSED = 0.6, 0.0  # radians
SPEED = 0.012  # metres per step, along the table and upright each
ROLL_SPEED = 0.1  # radians per step
MAX_ROLL = 1.2
CLEARANCE = 0.06  # metres above a cube's centre at which the fingers pass over it
ARCH_TOP = 0.085
ARRIVED = 0.008
LOWEST_TIP, NEAREST_TIP = 0.015, 0.1
UP = np.array([0.0, 0.0, 1.0])


def next_joints(state: np.ndarray, goal_state: np.ndarray) -> np.ndarray:
    """The six joint targets for the next step."""
    return _carry(state, goal_state) if state[HELD] else _fetch(state)


def _carry(state: np.ndarray, goal_state: np.ndarray) -> np.ndarray:
    """Take the cube along an arch to its goal, and let go there unless the goal holds it."""
    to_goal = goal_state[CUBE] - state[CUBE]
    let_go = math.hypot(*to_goal) < ARRIVED and not goal_state[HELD]
    arch = 1.5 * (math.hypot(*to_goal[:2]) - ARRIVED)
    rise = max(0.0, min(arch, ARCH_TOP - goal_state[CUBE][2]))
    return _move(state, to_goal + rise * UP, goal_state[ROLL], OPEN if let_go else CLOSED)


def _fetch(state: np.ndarray) -> np.ndarray:
    """Hover over the cube, line the open fingers up with two faces, descend and close."""
    to_cube = state[CUBE] - state[TIP]
    aside, above = math.hypot(*to_cube[:2]), -to_cube[2]
    roll = _grasp_roll(state, keep_to_present=aside < 0.04)
    twist = abs(roll - state[ROLL])
    # Fingers this far closed have no cube between them.
    missed = state[GRIPPER] < 0.12
    if aside < 0.014 and above < 0.012 and twist < 0.4 and not missed:
        return _move(state, to_cube, roll, CLOSED)

    # The worse the hand is lined up, the higher it stays.
    misfit = max(aside - 0.012, 0.05 * (twist - 0.25), 0.1 * (0.35 - state[GRIPPER]), 0.0)
    move = to_cube + min(3 * misfit, CLEARANCE + 0.01) * UP
    if aside > 0.03 and above < CLEARANCE - 0.015:
        move[:2] = 0  # rise first, or the fingers would sweep the cube away
    return _move(state, move, roll, OPEN)


def _grasp_roll(state: np.ndarray, keep_to_present: bool) -> float:
    """A wrist roll that faces the fingers to two sides of the cube.

    Of the four, it is the nearest to the present roll, or else the one that hides least of it.
    """
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, state[CUBE_QUAT])
    x, y, _ = min(rotation.reshape(3, 3).T, key=lambda axis: abs(axis[2]))
    pan = math.atan2(state[CUBE][1], state[CUBE][0])
    preferred = state[ROLL] if keep_to_present else -pan
    nearest = preferred + math.remainder(math.atan2(y, x) - pan - preferred, math.pi / 2)
    return nearest if abs(nearest) <= MAX_ROLL else nearest - math.copysign(math.pi / 2, nearest)


def _move(state: np.ndarray, move: np.ndarray, roll: float, gripper: float) -> np.ndarray:
    tip = state[TIP] + np.append(limited(move[:2], SPEED), limited(move[2:], SPEED))
    tip[2] = max(tip[2], LOWEST_TIP)
    ahead = np.array([math.cos(state[PAN]), math.sin(state[PAN]), 0.0])
    if state[TIP] @ ahead < NEAREST_TIP:  # swing clear of the base
        tip = (NEAREST_TIP + 0.02) * ahead + max(tip[2], CLEARANCE + 0.02) * UP
    turn = min(max(roll - state[ROLL], -ROLL_SPEED), ROLL_SPEED)
    return joints_at(tip, state[ROLL] + turn, gripper)
