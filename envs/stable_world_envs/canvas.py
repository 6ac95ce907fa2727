"""Anti-aliased 2D drawing with NumPy. Each shape touches only the pixels around it.

Coordinates are fractions of the frame, x to the right and y down, so a frame that is not square
shows the whole scene, stretched. Frames are HWC uint8 and are drawn on in place.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

Point = tuple[float, float]
Color = tuple[int, ...]
#: The corners of a convex polygon, clockwise on screen.
Polygon = Sequence[Point]

FLOOR_PATTERNS = ("plain", "checks", "stripes", "grid")
_TILES = 8
_PATTERN_SHADE = 0.9
# A disc's centre is rounded to this many steps a pixel, so that its sprites can be reused.
_SUBPIXELS = 16


def lit(color: np.ndarray, intensity: float) -> Color:
    """An RGB colour under a light."""
    return tuple(min(round(channel * float(intensity)), 255) for channel in color.tolist())


def floor(shape: tuple[int, int], color: Color, pattern: str) -> np.ndarray:
    """A new frame of one colour, shaded with one of ``FLOOR_PATTERNS``."""
    height, width = shape
    rows, kinds = _floor_shading(height, width, pattern)
    shaded = (rows * _color_row(color, width) + 0.5).astype(np.uint8)
    return shaded.take(kinds, axis=0).reshape(height, width, 3)


def rectangle(frame: np.ndarray, low: Point, high: Point, color: Color) -> None:
    """Fill an upright rectangle, from its top left corner to its bottom right."""
    rows, columns = _window(frame, (low, high))
    height, width, _ = frame.shape
    down = _overlap(rows, low[1] * height, high[1] * height)
    across = _overlap(columns, low[0] * width, high[0] * width)
    _blend(frame[rows, columns], down[:, None] * across.repeat(3), color)


def border(frame: np.ndarray, thickness: float, color: Color) -> None:
    """Fill a band along the frame's four sides."""
    for near, far in (0.0, thickness), (1 - thickness, 1.0):
        rectangle(frame, (near, 0), (far, 1), color)
        rectangle(frame, (0, near), (1, far), color)


def disc(frame: np.ndarray, center: Point, radius: float, color: Color, hole: float = 0.0) -> None:
    """Fill a disc, or a ring if its ``hole`` has a radius."""
    height, width, _ = frame.shape
    left, phase_x = divmod(round((center[0] - radius) * width * _SUBPIXELS), _SUBPIXELS)
    top, phase_y = divmod(round((center[1] - radius) * height * _SUBPIXELS), _SUBPIXELS)
    cover = _disc_cover(height, width, radius, hole, phase_y, phase_x)[
        max(0, -top) : max(0, height - top), 3 * max(0, -left) : 3 * max(0, width - left)
    ]
    top, left = max(0, top), max(0, left)
    _blend(frame[top : top + len(cover), left : left + cover.shape[1] // 3], cover, color)


def polygons(
    frame: np.ndarray, parts: Sequence[Polygon], color: Color, opacity: float = 1.0
) -> None:
    """Fill a shape that is tiled by convex polygons. They may touch, but not overlap."""
    height, width, _ = frame.shape
    rows, columns = _window(frame, [corner for part in parts for corner in part])
    edges = [edge for part in parts for edge in _edges([(x * width, y * height) for x, y in part])]
    a, b, c = np.array(edges, np.float32).T[:, :, None, None]
    # How deep each pixel lies inside each edge, as (edges, rows, columns).
    depths = (b * _centers(height)[rows, None] + c) + a * _centers(width)[columns]
    cover = np.zeros(depths.shape[1:], np.float32)
    for part in parts:
        cover += np.maximum(depths[: len(part)].min(axis=0), 0)
        depths = depths[len(part) :]
    _blend(frame[rows, columns], (np.minimum(cover, 1) * opacity).repeat(3, axis=1), color)


def placed(parts: Sequence[Polygon], x: float, y: float, angle: float = 0.0) -> list[Polygon]:
    """Polygons turned clockwise about the origin by ``angle`` radians, then moved to (x, y)."""
    cos, sin = math.cos(angle), math.sin(angle)
    return [[(x + cos * u - sin * v, y + sin * u + cos * v) for u, v in part] for part in parts]


def regular_polygon(corners: int, radius: float, first_angle: float) -> Polygon:
    angles = (first_angle + math.tau * k / corners for k in range(corners))
    return [(radius * math.cos(angle), radius * math.sin(angle)) for angle in angles]


def _edges(corners: Polygon) -> list[tuple[float, float, float]]:
    """For each edge (a, b, c), such that a*column + b*row + c is a pixel's cover, unclipped."""
    edges = []
    for (x0, y0), (x1, y1) in zip(corners, [*corners[1:], corners[0]], strict=True):
        length = math.hypot(x1 - x0, y1 - y0)
        a, b = (y0 - y1) / length, (x1 - x0) / length
        edges.append((a, b, 0.5 - a * x0 - b * y0))
    return edges


def _window(frame: np.ndarray, points: Sequence[Point]) -> tuple[slice, slice]:
    """The rows and columns that the box around some points touches."""
    height, width, _ = frame.shape
    xs, ys = zip(*points, strict=True)
    return _span(min(ys), max(ys), height), _span(min(xs), max(xs), width)


def _span(low: float, high: float, size: int) -> slice:
    start = min(max(math.floor(low * size), 0), size)
    return slice(start, min(max(math.ceil(high * size), start), size))


def _overlap(pixels: slice, low: float, high: float) -> np.ndarray:
    starts = np.arange(pixels.start, pixels.stop, dtype=np.float32)
    return _unit_clip(np.minimum(starts + 1, high) - np.maximum(starts, low))


def _unit_clip(values: np.ndarray) -> np.ndarray:
    # np.clip takes longer to check its arguments than to clip a small patch.
    return np.minimum(np.maximum(values, 0), 1)


def _blend(patch: np.ndarray, cover: np.ndarray, color: Color) -> None:
    """Mix ``color`` into a patch. ``cover`` is (rows, 3 * columns), with one value per byte."""
    # Flat rows, since NumPy is slow when its innermost loop has only three steps.
    flat = patch.reshape(cover.shape)
    under = flat.astype(np.float32)
    mixed = _color_row(color, patch.shape[1]) - under
    mixed *= cover
    mixed += under
    flat[...] = np.rint(mixed, out=mixed)


@lru_cache(maxsize=256)
def _color_row(color: Color, pixels: int) -> np.ndarray:
    return np.frombuffer(bytes(color) * pixels, np.uint8).astype(np.float32)


@lru_cache(maxsize=2 * _SUBPIXELS**2)
def _disc_cover(
    height: int, width: int, radius: float, hole: float, phase_y: int, phase_x: int
) -> np.ndarray:
    """The cover of a disc whose box starts this many subpixels into the first pixel."""
    scale = math.sqrt(height * width)

    def offsets(size: int, phase: int) -> np.ndarray:
        center = radius * size + phase / _SUBPIXELS
        return (_centers(math.ceil(center + radius * size)) - center) * (scale / size)

    distance = np.sqrt(
        offsets(height, phase_y)[:, None] ** 2 + offsets(width, phase_x).repeat(3) ** 2
    )
    depth = (radius * scale + 0.5) - distance
    return _unit_clip(np.minimum(depth, distance - (hole * scale - 0.5)) if hole else depth)


@lru_cache(maxsize=64)
def _centers(size: int) -> np.ndarray:
    return np.arange(size, dtype=np.float32) + 0.5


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
    return rows.repeat(3, axis=1), kinds.ravel()


def _bands(size: int, period: float, duty: float) -> np.ndarray:
    """The share of each pixel under bands that fill ``duty`` of each period."""
    cycles = np.arange(size + 1) / size / period
    covered = np.floor(cycles) * duty + np.minimum(cycles % 1, duty)
    return np.diff(covered) * period * size
