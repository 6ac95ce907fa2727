"""The block's shapes and its goal, in fractions of the arena's width: x to the right, y down."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from stable_world_envs.canvas import Point, Polygon, placed

#: The block has arrived when its centroid and its angle are both this close to the goal's.
SUCCESS_DISTANCE = 0.04
SUCCESS_ANGLE = math.radians(20)

#: x, y and a clockwise angle in radians.
Pose = Sequence[float]


def _box(left: float, top: float, right: float, bottom: float) -> Polygon:
    return (left, top), (right, top), (right, bottom), (left, bottom)


# Convex parts that tile each shape, in units of _CELL. No shape looks the same when turned, so a
# frame always shows the angle, and one success rule suits them all.
_CELL = 0.06
SHAPES: dict[str, tuple[Polygon, ...]] = {
    "T": (_box(0, 0, 4, 1), _box(1.5, 1, 2.5, 4)),
    "L": (_box(0, 0, 1.1, 2.7), _box(0, 2.7, 2.8, 3.8)),
    "Y": (_box(0, 0, 1.1, 4.4), _box(1.1, 1, 2.6, 2.1)),
    "P": (_box(0, 0, 2.5, 2.2), _box(0, 2.2, 1.1, 4)),
    "wedge": (((0, 0), (3.6, 2.7), (0, 2.7)),),
    "trapezoid": (((1.2, 0), (3, 0), (4.2, 2), (0, 2)),),
}
#: No corner is further than this from its shape's centroid, at scale 1.
MAX_EXTENT = 0.165


def pose_reaches(pose: Pose, goal: Pose) -> bool:
    turn = math.remainder(pose[2] - goal[2], math.tau)
    return math.dist(pose[:2], goal[:2]) <= SUCCESS_DISTANCE and abs(turn) <= SUCCESS_ANGLE


@dataclass(frozen=True)
class Block:
    """A rigid block. Its own frame has the centroid at the origin."""

    shape: str
    scale: float
    mass: float
    friction: float
    center_of_mass: Point

    @classmethod
    def from_factors(cls, block: Mapping[str, Any]) -> Self:
        return cls(
            shape=list(SHAPES)[block["shape"]],
            scale=float(block["scale"]),
            mass=float(block["mass"]),
            friction=float(block["friction"]),
            center_of_mass=tuple(block["center_of_mass"].tolist()),
        )

    @cached_property
    def parts(self) -> list[Polygon]:
        (x, y), _ = _moments(SHAPES[self.shape])
        size = _CELL * self.scale
        return [[((u - x) * size, (v - y) * size) for u, v in part] for part in SHAPES[self.shape]]

    @cached_property
    def gyration_squared(self) -> float:
        """The moment of inertia per unit of mass."""
        return _moments(self.parts)[1]

    def at(self, pose: Pose) -> list[Polygon]:
        return placed(self.parts, *pose)


def edges(part: Polygon) -> list[tuple[Point, Point]]:
    return list(zip(part, [*part[1:], part[0]], strict=True))


def _moments(parts: Sequence[Polygon]) -> tuple[Point, float]:
    """The centroid, and the mean squared distance from the origin."""
    area = x = y = spread = 0.0
    for (x0, y0), (x1, y1) in (edge for part in parts for edge in edges(part)):
        triangle = (x0 * y1 - x1 * y0) / 2
        area += triangle
        x += triangle * (x0 + x1) / 3
        y += triangle * (y0 + y1) / 3
        spread += triangle * (x0 * x0 + x0 * x1 + x1 * x1 + y0 * y0 + y0 * y1 + y1 * y1) / 6
    return (x / area, y / area), spread / area
