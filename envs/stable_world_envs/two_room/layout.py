"""TwoRoom's geometry, in fractions of the arena's width: x to the right, y down."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from stable_world_envs.canvas import Point

#: The thickness of the outer wall.
BORDER = 0.025
#: The agent has arrived when its centre is this close to the goal.
SUCCESS_DISTANCE = 0.04

Span = tuple[float, float]


@dataclass(frozen=True)
class Layout:
    """A round agent's world: two rooms side by side, and the wall between them."""

    radius: float
    wall_x: float
    half_thickness: float
    #: The top and bottom of each opening, and of each piece of wall, from the top down.
    doors: tuple[Span, ...]
    pieces: tuple[Span, ...]

    @classmethod
    def from_factors(cls, values: Mapping[str, Any]) -> Self:
        door, wall = values["door"], values["wall"]
        half_width = float(door["width"]) / 2
        doors: list[Span] = []
        for center in sorted(door["position"][: door["count"]].tolist()):
            overlaps = doors and center - half_width <= doors[-1][1]
            top = doors.pop()[0] if overlaps else center - half_width
            doors.append((top, center + half_width))
        ends = [0.0, *(y for span in doors for y in span), 1.0]
        return cls(
            radius=float(values["agent"]["radius"]),
            wall_x=float(wall["position"]),
            half_thickness=float(wall["thickness"]) / 2,
            doors=tuple(doors),
            pieces=tuple(zip(ends[::2], ends[1::2], strict=True)),
        )

    def fits(self, point: Point) -> bool:
        """Whether the agent can stand at ``point``."""
        return math.dist(point, self._pushed_clear(*point)) < 1e-6

    def move(self, point: Point, dx: float, dy: float) -> Point:
        """Where a step ends, sliding along any wall in its way."""
        x, y = point
        # Half a step is shorter than the radius, so the centre never enters a wall.
        for _ in range(2):
            x, y = self._pushed_clear(x + dx / 2, y + dy / 2)
        return x, y

    def _pushed_clear(self, x: float, y: float) -> Point:
        low = BORDER + self.radius
        x, y = min(max(x, low), 1 - low), min(max(y, low), 1 - low)
        left, right = self.wall_x - self.half_thickness, self.wall_x + self.half_thickness
        if not left - self.radius < x < right + self.radius:
            return x, y
        for top, bottom in self.pieces:
            near_x, near_y = min(max(x, left), right), min(max(y, top), bottom)
            gap = math.hypot(x - near_x, y - near_y)
            if gap == 0:
                x = left - self.radius
            elif gap < self.radius:
                x = near_x + (x - near_x) * self.radius / gap
                y = near_y + (y - near_y) * self.radius / gap
        return x, y
