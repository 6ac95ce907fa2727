"""PushT's factors of variation. Lengths are fractions of the arena's width."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from stable_world import spaces
from stable_world_envs import factors
from stable_world_envs.canvas import FLOOR_PATTERNS, Point, Polygon
from stable_world_envs.factors import GuidedBox, scalar
from stable_world_envs.push_t.block import MAX_EXTENT, SHAPES, Block, Pose, edges, pose_reaches
from stable_world_envs.push_t.physics import RIM

_MAX_RADIUS = 0.036
_MAX_SCALE = 1.15
_MIN_TRAVEL = 0.15
# Sampled positions suit the largest block at any angle, and the largest agent.
_BLOCK_MARGIN = RIM + MAX_EXTENT * _MAX_SCALE
_AGENT_MARGIN = RIM + _MAX_RADIUS
#: An agent this far from the block's centroid never touches the block.
CLEAR_OF_BLOCK = MAX_EXTENT * _MAX_SCALE + _MAX_RADIUS


def make_variation_space() -> spaces.Dict:
    block_start = _position((0.35, 0.6), partial(_draw_inside, _BLOCK_MARGIN))
    agent_start = _position(
        (0.2, 0.2), partial(_draw_away, block_start, CLEAR_OF_BLOCK, _AGENT_MARGIN)
    )
    goal = _position((0.6, 0.4), partial(_draw_away, block_start, _MIN_TRAVEL, _BLOCK_MARGIN))
    groups: dict[str, dict[str, Any]] = {
        "agent": {
            "position": agent_start,
            "color": factors.vivid_color((226, 52, 48)),
            "radius": scalar(0.024, _MAX_RADIUS, 0.032),
            "speed": scalar(0.034, 0.048, 0.04),
        },
        "block": {
            "position": block_start,
            "angle": scalar(-math.pi, math.pi, 0.0),
            "color": factors.muted_color((84, 118, 160)),
            "shape": spaces.Discrete(len(SHAPES), 0),
            "scale": scalar(0.8, _MAX_SCALE, 1.0),
            "mass": scalar(0.05, 0.4, 0.15),
            "friction": scalar(0.4, 1.2, 0.8),
            "center_of_mass": spaces.Box(-0.015, 0.015, (2,), (0, 0)),
        },
        "goal": {
            "position": goal,
            "angle": scalar(-math.pi, math.pi, math.pi / 4),
            "opacity": scalar(0.0, 0.4, 0.0),
        },
        "wall": {"color": factors.Color((205, 200, 188), (0.0, 0.4), (0.66, 0.78))},
        "background": {
            "color": factors.pale_color((246, 244, 238)),
            "pattern": spaces.Discrete(len(FLOOR_PATTERNS), 0),
        },
        "light": {"intensity": scalar(0.8, 1.1, 1.0)},
        "physics": {"drag": scalar(0.5, 1.0, 0.8)},
    }
    return spaces.Dict(
        {name: spaces.Dict(group) for name, group in groups.items()},
        constrain_fn=start_and_goal_differ_and_block_is_clear_of_rim_and_agent,
        sampling_order=["block"],
    )


def pose(group: Mapping[str, Any]) -> Pose:
    return *group["position"].tolist(), float(group["angle"])


def start_and_goal_differ_and_block_is_clear_of_rim_and_agent(values: Mapping[str, Any]) -> bool:
    """Samples always pass; this is for pinned values."""
    block = Block.from_factors(values["block"])
    start, goal = pose(values["block"]), pose(values["goal"])
    parts = block.at(start)
    coordinates = [value for part in parts + block.at(goal) for corner in part for value in corner]
    agent, radius = complex(*values["agent"]["position"].tolist()), float(values["agent"]["radius"])
    return (
        not pose_reaches(start, goal)
        and all(RIM <= value <= 1 - RIM for value in coordinates)
        and all(_distance(part, agent) >= radius for part in parts)
    )


def _distance(part: Polygon, point: complex) -> float:
    """From a point to a convex polygon; 0 inside it."""
    gaps, inside = [], True
    for start, end in edges(part):
        side = complex(*end) - complex(*start)
        local = (point - complex(*start)) / side
        inside = inside and local.imag > 0
        gaps.append(abs((local - min(max(local.real, 0), 1)) * side))
    return 0.0 if inside else min(gaps)


def _position(init_value: Point, draw: Any) -> GuidedBox:
    return GuidedBox(0, 1, draw, shape=(2,), init_value=init_value)


def _draw_inside(margin: float, generator: np.random.Generator) -> Point:
    return generator.uniform(margin, 1 - margin), generator.uniform(margin, 1 - margin)


def _draw_away(
    other: spaces.Box, distance: float, margin: float, generator: np.random.Generator
) -> Point:
    while True:
        point = _draw_inside(margin, generator)
        if math.dist(point, other.value) >= distance:
            return point
