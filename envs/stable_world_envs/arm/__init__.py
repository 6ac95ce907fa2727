"""A MuJoCo arm of five joints and a gripper, and two tasks for it."""

from stable_world_envs.arm.pick_place import PickPlaceEnv
from stable_world_envs.arm.reach import ReachEnv

__all__ = ["PickPlaceEnv", "ReachEnv"]
