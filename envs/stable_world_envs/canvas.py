"""Anti-aliased 2D drawing with NumPy. Each shape touches only the pixels around it.

Coordinates are fractions of the frame, x to the right and y down, so a frame that is not square
shows the whole scene, stretched. Frames are HWC uint8 and are drawn on in place.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

Point = tuple[float, float]
#: The corners of a convex polygon, clockwise on screen.
Polygon = Sequence[Point]

FLOOR_PATTERNS = ("plain", "checks", "stripes", "grid")
_TILES = 8
_PATTERN_SHADE = 0.9


def lit(color: np.ndarray, intensity: float) -> np.ndarray:
    """An RGB colour under a light, as the float32 array that the drawing functions take."""
    return np.minimum(np.rint(color * np.float32(intensity)), 255).astype(np.float32)


def floor(shape: tuple[int, int], color: np.ndarray, pattern: str) -> np.ndarray:
    """A new frame of one colour, shaded with one of ``FLOOR_PATTERNS``."""
    height, width = shape
    rows, kinds = _floor_shading(height, width, pattern)
    shaded = (rows[:, :, None] * color + 0.5).astype(np.uint8)
    return shaded.take(kinds, axis=0)


def rectangle(frame: np.ndarray, low: Point, high: Point, color: np.ndarray) -> None:
    """Fill an upright rectangle, from its top left corner to its bottom right."""
    rows, columns = _window(frame, *low, *high)
    height, width, _ = frame.shape
    down = _overlap(rows, low[1] * height, high[1] * height)
    across = _overlap(columns, low[0] * width, high[0] * width)
    _blend(frame[rows, columns], down[:, None] * across, color)


def border(frame: np.ndarray, thickness: float, color: np.ndarray) -> None:
    """Fill a band along the frame's four sides."""
    for near, far in (0.0, thickness), (1 - thickness, 1.0):
        rectangle(frame, (near, 0), (far, 1), color)
        rectangle(frame, (0, near), (1, far), color)


def disc(
    frame: np.ndarray, center: Point, radius: float, color: np.ndarray, hole: float = 0.0
) -> None:
    """Fill a disc, or a ring if its ``hole`` has a radius."""
    x, y = center
    rows, columns = _window(frame, x - radius, y - radius, x + radius, y + radius)
    height, width, _ = frame.shape
    scale = math.sqrt(height * width)
    across = _centers(width, scale / width)[columns] - x * scale
    down = _centers(height, scale / height)[rows, None] - y * scale
    distance = np.sqrt(across * across + down * down)
    depth = (radius * scale + 0.5) - distance
    if hole:
        depth = np.minimum(depth, distance - (hole * scale - 0.5))
    _blend(frame[rows, columns], _unit_clip(depth), color)


def polygons(
    frame: np.ndarray, parts: Sequence[Polygon], color: np.ndarray, opacity: float = 1.0
) -> None:
    """Fill a shape that is tiled by convex polygons. They may touch, but not overlap."""
    height, width, _ = frame.shape
    xs, ys = zip(*(corner for part in parts for corner in part), strict=True)
    rows, columns = _window(frame, min(xs), min(ys), max(xs), max(ys))
    across, down = _centers(width)[columns], _centers(height)[rows]
    edges = np.array([edge for part in parts for edge in _edges(part, height, width)], np.float32)
    # How many pixels each pixel lies inside each edge, as (edges, rows, columns).
    depths = (edges[:, 1:2] * down + edges[:, 2:])[:, :, None] + (edges[:, :1] * across)[:, None]
    cover = np.zeros(depths.shape[1:], np.float32)
    first = 0
    for part in parts:
        cover += np.maximum(depths[first : first + len(part)].min(axis=0), 0)
        first += len(part)
    _blend(frame[rows, columns], np.minimum(cover, 1) * opacity, color)


def placed(parts: Sequence[Polygon], x: float, y: float, angle: float = 0.0) -> list[Polygon]:
    """Polygons turned clockwise about the origin by ``angle`` radians, then moved to (x, y)."""
    cos, sin = math.cos(angle), math.sin(angle)
    return [[(x + cos * u - sin * v, y + sin * u + cos * v) for u, v in part] for part in parts]


def regular_polygon(corners: int, radius: float, first_angle: float) -> Polygon:
    angles = (first_angle + math.tau * k / corners for k in range(corners))
    return [(radius * math.cos(angle), radius * math.sin(angle)) for angle in angles]


def _edges(part: Polygon, height: int, width: int) -> list[tuple[float, float, float]]:
    """For each edge (a, b, c), such that a*column + b*row + c is a pixel's cover, unclipped."""
    corners = [(x * width, y * height) for x, y in part]
    edges = []
    for (x0, y0), (x1, y1) in zip(corners, [*corners[1:], corners[0]], strict=True):
        length = math.hypot(x1 - x0, y1 - y0)
        a, b = (y0 - y1) / length, (x1 - x0) / length
        edges.append((a, b, 0.5 - a * x0 - b * y0))
    return edges


def _window(frame: np.ndarray, x0: float, y0: float, x1: float, y1: float) -> tuple[slice, slice]:
    """The rows and columns that a box touches."""
    height, width, _ = frame.shape
    return _span(y0, y1, height), _span(x0, x1, width)


def _span(low: float, high: float, size: int) -> slice:
    return slice(max(0, math.floor(low * size)), max(0, min(size, math.ceil(high * size))))


def _overlap(pixels: slice, low: float, high: float) -> np.ndarray:
    starts = np.arange(pixels.start, pixels.stop, dtype=np.float32)
    return _unit_clip(np.minimum(starts + 1, high) - np.maximum(starts, low))


def _unit_clip(values: np.ndarray) -> np.ndarray:
    # np.clip takes longer to check its arguments than to clip a small patch.
    return np.minimum(np.maximum(values, 0), 1)


def _blend(patch: np.ndarray, cover: np.ndarray, color: np.ndarray) -> None:
    # Channels first: NumPy is slow when its innermost loop has only three steps.
    channels = patch.transpose(2, 0, 1)
    under = channels.astype(np.float32, order="C")
    mixed = color[:, None, None] - under
    mixed *= cover
    mixed += under
    np.rint(mixed, out=mixed)
    for channel, values in zip(channels, mixed, strict=True):
        channel[...] = values


@lru_cache(maxsize=32)
def _centers(size: int, spacing: float = 1.0) -> np.ndarray:
    return (np.arange(size, dtype=np.float32) + 0.5) * spacing


@lru_cache(maxsize=32)
def _floor_shading(height: int, width: int, pattern: str) -> tuple[np.ndarray, np.ndarray]:
    """The few distinct rows of a pattern's brightness, and which of them each row is."""
    duty = 0.08 if pattern == "grid" else 0.5
    period = 1 / _TILES if pattern == "grid" else 2 / _TILES
    down, across = _bands(height, period, duty)[:, None], _bands(width, period, duty)[None]
    cover = {
        "plain": 0 * down * across,
        "checks": down + across - 2 * down * across,
        "stripes": down + 0 * across,
        "grid": down + across - down * across,
    }[pattern]
    brightness = np.round(1 - (1 - _PATTERN_SHADE) * cover, 4).astype(np.float32)
    rows, kinds = np.unique(brightness, axis=0, return_inverse=True)
    return rows, kinds.ravel()


def _bands(size: int, period: float, duty: float) -> np.ndarray:
    """The share of each pixel under bands that fill ``duty`` of each period."""
    cycles = np.arange(size + 1) / size / period
    covered = np.floor(cycles) * duty + np.minimum(cycles % 1, duty)
    return np.diff(covered) * period * size
