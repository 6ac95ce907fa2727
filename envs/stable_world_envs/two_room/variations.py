"""TwoRoom's factors of variation. Lengths are fractions of the arena's width."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from stable_world import spaces
from stable_world_envs import factors
from stable_world_envs.canvas import FLOOR_PATTERNS, Point
from stable_world_envs.factors import GuidedBox, scalar
from stable_world_envs.two_room.layout import BORDER, SUCCESS_DISTANCE, Layout

AGENT_SHAPES = ("disc", "square", "diamond", "hexagon")
GOAL_MARKERS = ("none", "ring", "dot", "cross")

_MAX_RADIUS = 0.055
_MAX_WALL_SHIFT = 0.05
_MAX_THICKNESS = 0.08
# Sampled starts and goals clear the thickest wall, wherever it stands, with the largest agent.
_EDGE = BORDER + _MAX_RADIUS
_DEPTH = 0.5 - _MAX_WALL_SHIFT - _MAX_THICKNESS / 2 - _MAX_RADIUS


def make_variation_space() -> spaces.Dict:
    start = GuidedBox(0, 1, _draw_start, shape=(2,), init_value=(0.2, 0.25))
    goal = GuidedBox(0, 1, partial(_draw_goal, start), shape=(2,), init_value=(0.8, 0.75))
    groups: dict[str, dict[str, Any]] = {
        "agent": {
            "position": start,
            "color": factors.vivid_color((226, 52, 48)),
            "radius": scalar(0.03, _MAX_RADIUS, 0.045),
            "shape": spaces.Discrete(len(AGENT_SHAPES), 0),
            "speed": scalar(0.018, 0.034, 0.022),
        },
        "goal": {"position": goal, "marker": spaces.Discrete(len(GOAL_MARKERS), 0)},
        "wall": {
            "color": factors.dark_color((48, 56, 74)),
            "position": scalar(0.5 - _MAX_WALL_SHIFT, 0.5 + _MAX_WALL_SHIFT, 0.5),
            "thickness": scalar(0.02, _MAX_THICKNESS, 0.05),
        },
        "door": {
            "color": factors.Color((214, 206, 190), saturation=(0.1, 0.35), brightness=(0.78, 0.9)),
            "count": spaces.Discrete(3, 1, start=1),
            "position": spaces.Box(0.17, 0.83, (3,), (0.5, 0.17, 0.83)),
            "width": scalar(0.16, 0.26, 0.22),
        },
        "background": {
            "color": factors.pale_color((246, 244, 238)),
            "pattern": spaces.Discrete(len(FLOOR_PATTERNS), 0),
        },
        "light": {"intensity": scalar(0.8, 1.1, 1.0)},
        "physics": {"wind": spaces.Box(-0.1, 0.1, (2,), (0, 0))},
    }
    return spaces.Dict(
        {name: spaces.Dict(group) for name, group in groups.items()},
        constrain_fn=start_and_goal_are_apart_and_clear_of_walls,
    )


def start_and_goal_are_apart_and_clear_of_walls(values: Mapping[str, Any]) -> bool:
    """Samples always pass; this is for pinned values."""
    layout = Layout.from_factors(values)
    start, goal = (tuple(values[name]["position"].tolist()) for name in ("agent", "goal"))
    return layout.fits(start) and layout.fits(goal) and math.dist(start, goal) > SUCCESS_DISTANCE


def _draw_start(generator: np.random.Generator) -> Point:
    return _draw_in_room(generator, left=generator.random() < 0.5)


def _draw_goal(start: spaces.Box, generator: np.random.Generator) -> Point:
    return _draw_in_room(generator, left=start.value[0] >= 0.5)


def _draw_in_room(generator: np.random.Generator, left: bool) -> Point:
    x, y = generator.uniform(_EDGE, _DEPTH), generator.uniform(_EDGE, 1 - _EDGE)
    return x if left else 1 - x, y
