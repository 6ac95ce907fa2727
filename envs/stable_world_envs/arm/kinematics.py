"""Inverse kinematics of the arm in ``arm.xml``, in closed form, for a hand that points down."""

import math

import numpy as np

SHOULDER_HEIGHT = 0.10
LINK_LENGTH = 0.23  # of the upper arm and of the forearm
HAND_LENGTH = 0.15  # from the wrist's axis to the gripper frame

PAN, LIFT, ELBOW, WRIST, ROLL, GRIPPER = range(6)


def joints_at(position: np.ndarray, roll: float, gripper: float) -> np.ndarray:
    """The six joint angles that put the gripper frame at ``position`` (x, y, z in metres).

    For a position out of reach the arm stretches toward it. Joint limits are not applied.
    """
    x, y, z = (float(coordinate) for coordinate in position)
    outward, upward = math.hypot(x, y), z + HAND_LENGTH - SHOULDER_HEIGHT
    # The two links and the line from shoulder to wrist form an isosceles triangle.
    base_angle = math.acos(min(1.0, math.hypot(outward, upward) / (2 * LINK_LENGTH)))
    lift = math.atan2(outward, upward) - base_angle
    elbow = 2 * base_angle - math.pi / 2
    return np.array([math.atan2(y, x), lift, elbow, -lift - elbow, roll, gripper])


def squared_up_at(position: np.ndarray, gripper: float) -> np.ndarray:
    """As ``joints_at``, with the fingers side by side as seen from the front, hiding nothing."""
    return joints_at(position, -math.atan2(position[1], position[0]), gripper)


def limited(move: np.ndarray, length: float) -> np.ndarray:
    """``move``, shortened if need be so that it is no longer than ``length``."""
    return move * (length / max(length, math.hypot(*move)))
