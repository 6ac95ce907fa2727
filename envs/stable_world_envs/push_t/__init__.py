"""``sw/PushT-v0``: push a block to a goal pose."""

from stable_world_envs.push_t.env import PushTEnv

__all__ = ["PushTEnv"]
