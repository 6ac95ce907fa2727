import cmath
import math
from functools import lru_cache

import gymnasium as gym
import numpy as np

from stable_world_envs import canvas
from stable_world_envs.base import GoalEnv
from stable_world_envs.canvas import Color
from stable_world_envs.push_t.block import Block, pose_reaches
from stable_world_envs.push_t.expert import pusher_for
from stable_world_envs.push_t.physics import RIM, Table
from stable_world_envs.push_t.variations import CLEAR_OF_BLOCK, make_variation_space, pose


class PushTEnv(GoalEnv):
    """Push a block to a goal pose with a round agent.

    ``state`` is the agent's (x, y) and the block's (x, y, angle): fractions of the arena from its
    top left corner, and radians clockwise. ``proprio`` is the agent's position and its velocity per
    step. An action is a velocity in [-1, 1]², in units of ``agent.speed`` per step.
    """

    default_variations = (
        "agent.position",
        "block.position",
        "block.angle",
        "goal.position",
        "goal.angle",
    )

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        low, high = (0, 0, 0, 0, -math.pi), (1, 1, 1, 1, math.pi)
        self.observation_space = gym.spaces.Box(
            np.array(2 * low, np.float32), np.array(2 * high, np.float32)
        )
        self.variation_space = make_variation_space()

    def reaches(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        return pose_reaches(state.tolist()[2:], goal_state.tolist()[2:])

    def expert_action(self) -> np.ndarray:
        pusher = pusher_for(self._block, self._radius, self._speed)
        push = pusher.action(self._now.tolist(), self.goal_state.tolist()[2:])
        return np.array((push.real, push.imag), np.float32)

    def _begin_episode(self) -> np.ndarray:
        self._factors = values = self.variation_space.value
        agent = values["agent"]
        self._block = Block.from_factors(values["block"])
        self._radius, self._speed = float(agent["radius"]), float(agent["speed"])
        start, goal = pose(values["block"]), pose(values["goal"])
        drag = float(values["physics"]["drag"])
        self._table = Table(self._block, start, agent["position"].tolist(), self._radius, drag)
        self._now = np.array(self._table.state(), np.float32)
        self._agent_color, self._block_color = self._color("agent"), self._color("block")
        self._scenery: np.ndarray | None = None
        self._backdrop: tuple[list[float], np.ndarray] | None = None
        # Success ignores the agent. The goal shows it on the side that the block comes from.
        behind = cmath.rect(CLEAR_OF_BLOCK, math.atan2(start[1] - goal[1], start[0] - goal[0]))
        x, y = min(max(goal[0] + behind.real, 0), 1), min(max(goal[1] + behind.imag, 0), 1)
        return np.array((x, y, *goal), np.float32)

    def _advance(self, action: np.ndarray) -> None:
        self._table.step(*(min(max(push, -1.0), 1.0) * self._speed for push in action.tolist()))
        self._now = np.array(self._table.state(), np.float32)

    def _state(self) -> np.ndarray:
        return self._now.copy()

    def _proprio(self) -> np.ndarray:
        return np.array((*self._now.tolist()[:2], *self._table.agent_velocity()), np.float32)

    def _draw(self) -> np.ndarray:
        return self._draw_state(self._now)

    def _draw_goal(self) -> np.ndarray:
        return self._draw_state(self.goal_state)

    def _draw_state(self, state: np.ndarray) -> np.ndarray:
        if self._scenery is None:
            self._scenery = self._draw_scenery()
        x, y, *block_pose = state.tolist()
        # The block is the costly part, and it lies still while the agent walks.
        if self._backdrop is None or self._backdrop[0] != block_pose:
            self._backdrop = block_pose, self._scenery.copy()
            canvas.polygons(self._backdrop[1], self._block.at(block_pose), self._block_color)
        frame = self._backdrop[1].copy()
        canvas.disc(frame, (x, y), self._radius, self._agent_color)
        return frame

    def _draw_scenery(self) -> np.ndarray:
        pattern = canvas.FLOOR_PATTERNS[self._factors["background"]["pattern"]]
        floor, rim = self._color("background"), self._color("wall")
        frame = _draw_table(self.image_shape, pattern, floor, rim).copy()
        # The shadow is scenery and ignores set_goal_row: a recorded goal frame shows it here too.
        goal = self._factors["goal"]
        if opacity := float(goal["opacity"]):
            canvas.polygons(frame, self._block.at(pose(goal)), self._block_color, opacity)
        return frame

    def _color(self, group: str) -> Color:
        return canvas.lit(self._factors[group]["color"], self._factors["light"]["intensity"])


@lru_cache(maxsize=4)
def _draw_table(shape: tuple[int, int], pattern: str, floor: Color, rim: Color) -> np.ndarray:
    frame = canvas.floor(shape, floor, pattern)
    canvas.border(frame, RIM, rim)
    return frame
