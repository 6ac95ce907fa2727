"""TwoRoom's expert: a function of the position and the goal, simple enough to clone."""

import math

from stable_world_envs.canvas import Point
from stable_world_envs.two_room.layout import Layout, Span

#: How far from the wall the expert lines up with a door.
STANDOFF = 0.03


def waypoint(layout: Layout, agent: Point, goal: Point) -> Point:
    """The point to head for now."""
    room, goal_room = _room(layout, agent), _room(layout, goal)
    if room == goal_room != 0:
        return goal
    if room == 0:
        door = _nearest_door(layout, agent)
        if goal_room == 0 and door == _nearest_door(layout, goal):
            return goal
        return _through(layout, door, agent, direction=goal_room or 1)
    if goal_room == 0:
        door = _nearest_door(layout, goal)
    else:
        door = min(layout.doors, key=lambda each: _detour(layout, each, agent, goal))
    return _through(layout, door, agent, direction=-room)


def _through(layout: Layout, door: Span, agent: Point, direction: int) -> Point:
    """A point on the door's axis: before the door at first, and past it once lined up."""
    top, bottom = door
    axis, slack = (top + bottom) / 2, (bottom - top) / 2 - layout.radius
    alignment = max(-1.0, 1 - abs(agent[1] - axis) / slack)
    lead = alignment * (layout.half_thickness + layout.radius + STANDOFF)
    progress = direction * (agent[0] - layout.wall_x)
    if progress > lead:
        lead = progress + max(0.0, alignment) * STANDOFF
    return layout.wall_x + direction * lead, axis


def _room(layout: Layout, point: Point) -> int:
    """-1 in the left room, 1 in the right room, and 0 in a doorway."""
    offset = point[0] - layout.wall_x
    # The margin keeps an agent that leans on the wall in its room, whatever the rounding.
    if abs(offset) < layout.half_thickness + layout.radius - 1e-4:
        return 0
    return 1 if offset > 0 else -1


def _nearest_door(layout: Layout, point: Point) -> Span:
    return min(layout.doors, key=lambda door: max(door[0] - point[1], point[1] - door[1]))


def _detour(layout: Layout, door: Span, agent: Point, goal: Point) -> float:
    center = layout.wall_x, (door[0] + door[1]) / 2
    return math.dist(agent, center) + math.dist(center, goal)
