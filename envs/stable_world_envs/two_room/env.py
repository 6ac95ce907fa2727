import math
from functools import lru_cache

import gymnasium as gym
import numpy as np

from stable_world_envs import canvas
from stable_world_envs.base import GoalEnv
from stable_world_envs.canvas import Color
from stable_world_envs.two_room import expert
from stable_world_envs.two_room.layout import BORDER, SUCCESS_DISTANCE, Layout
from stable_world_envs.two_room.variations import AGENT_SHAPES, GOAL_MARKERS, make_variation_space

# The corners of each shape that is not a disc, and the angle of the first.
_OUTLINES = {"square": (4, math.pi / 4), "diamond": (4, 0.0), "hexagon": (6, 0.0)}


class TwoRoomEnv(GoalEnv):
    """Walk through a door to a goal in the other room.

    ``state`` and ``proprio`` are the agent's (x, y), as fractions of the arena from its top left
    corner. An action is a velocity in [-1, 1]², in units of ``agent.speed`` per step.
    """

    default_variations = ("agent.position", "goal.position")

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = gym.spaces.Box(0, 1, (4,), np.float32)
        self.variation_space = make_variation_space()

    def reaches(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        return math.dist(state.tolist(), goal_state.tolist()) <= SUCCESS_DISTANCE

    def expert_action(self) -> np.ndarray:
        x, y = self._position.tolist()
        to_x, to_y = expert.waypoint(self._layout, (x, y), tuple(self.goal_state.tolist()))
        dx, dy = (to_x - x) / self._speed, (to_y - y) / self._speed
        steps = max(1.0, abs(dx), abs(dy))
        dx, dy = dx / steps - self._wind[0], dy / steps - self._wind[1]
        excess = max(1.0, abs(dx), abs(dy))
        return np.array((dx / excess, dy / excess), np.float32)

    def _begin_episode(self) -> np.ndarray:
        self._factors = values = self.variation_space.value
        self._layout = Layout.from_factors(values)
        self._speed = float(values["agent"]["speed"])
        self._wind = values["physics"]["wind"].tolist()
        self._position = values["agent"]["position"].copy()
        self._agent_color = self._color("agent")
        self._scenery: np.ndarray | None = None
        return values["goal"]["position"].copy()

    def _advance(self, action: np.ndarray) -> None:
        dx, dy = (
            (min(max(push, -1.0), 1.0) + wind) * self._speed
            for push, wind in zip(action.tolist(), self._wind, strict=True)
        )
        # Rounded to float32 at each step, so that ``state`` is the whole state.
        moved = self._layout.move(tuple(self._position.tolist()), dx, dy)
        self._position = np.array(moved, np.float32)

    def _state(self) -> np.ndarray:
        return self._position.copy()

    def _proprio(self) -> np.ndarray:
        return self._position.copy()

    def _draw(self) -> np.ndarray:
        return self._draw_state(self._position)

    def _draw_goal(self) -> np.ndarray:
        return self._draw_state(self.goal_state)

    def _draw_state(self, state: np.ndarray) -> np.ndarray:
        if self._scenery is None:
            self._scenery = self._draw_scenery()
        frame = self._scenery.copy()
        x, y = state.tolist()
        shape, radius = AGENT_SHAPES[self._factors["agent"]["shape"]], self._layout.radius
        if shape == "disc":
            canvas.disc(frame, (x, y), radius, self._agent_color)
        else:
            corners, first_angle = _OUTLINES[shape]
            outline = canvas.regular_polygon(corners, radius, first_angle)
            canvas.polygons(frame, canvas.placed([outline], x, y), self._agent_color)
        return frame

    def _draw_scenery(self) -> np.ndarray:
        pattern = canvas.FLOOR_PATTERNS[self._factors["background"]["pattern"]]
        floor, wall, door = self._color("background"), self._color("wall"), self._color("door")
        frame = _draw_rooms(self.image_shape, self._layout, pattern, floor, wall, door).copy()
        self._draw_marker(frame, wall)
        return frame

    def _draw_marker(self, frame: np.ndarray, color: Color) -> None:
        # The marker is scenery and ignores set_goal_row: a recorded goal frame shows it here too.
        x, y = self._factors["goal"]["position"].tolist()
        size = SUCCESS_DISTANCE
        match GOAL_MARKERS[self._factors["goal"]["marker"]]:
            case "ring":
                canvas.disc(frame, (x, y), size, color, hole=0.7 * size)
            case "dot":
                canvas.disc(frame, (x, y), size / 2, color)
            case "cross":
                for dx, dy in (size, size / 5), (size / 5, size):
                    canvas.rectangle(frame, (x - dx, y - dy), (x + dx, y + dy), color)

    def _color(self, group: str) -> Color:
        return canvas.lit(self._factors[group]["color"], self._factors["light"]["intensity"])


@lru_cache(maxsize=4)
def _draw_rooms(
    shape: tuple[int, int], layout: Layout, pattern: str, floor: Color, wall: Color, door: Color
) -> np.ndarray:
    frame = canvas.floor(shape, floor, pattern)
    left, right = layout.wall_x - layout.half_thickness, layout.wall_x + layout.half_thickness
    for spans, color in (layout.doors, door), (layout.pieces, wall):
        for top, bottom in spans:
            canvas.rectangle(frame, (left, top), (right, bottom), color)
    canvas.border(frame, BORDER, wall)
    return frame
