"""``sw/TwoRoom-v0``: walk through a door to a goal in the other room."""

from stable_world_envs.two_room.env import TwoRoomEnv

__all__ = ["TwoRoomEnv"]
