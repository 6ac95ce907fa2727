import math

import numpy as np
import pytest

from stable_world_envs import canvas

WHITE = (255, 255, 255)
SHAPES = [(64, 64), (63, 65), (48, 160), (224, 224)]
HALVES = [
    [(-0.2, -0.1), (0, -0.1), (0, 0.1), (-0.2, 0.1)],
    [(0, -0.1), (0.2, -0.1), (0.2, 0.1), (0, 0.1)],
]


def cover(shape, draw, *args, **kwargs):
    frame = np.zeros((*shape, 3), np.uint8)
    draw(frame, *args, WHITE, **kwargs)
    return frame[..., 0] / 255


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("draw", "args", "area"),
    [
        (canvas.disc, ((0.413, 0.577), 0.1), math.pi * 0.01),
        (canvas.rectangle, ((0.313, 0.427), (0.513, 0.727)), 0.06),
        (canvas.polygons, (canvas.placed(HALVES, 0.413, 0.577, 0.6),), 0.08),
    ],
)
def test_a_shape_has_its_area_its_centre_and_smooth_edges(shape, draw, args, area):
    drawn = cover(shape, draw, *args)
    assert drawn.mean() == pytest.approx(area, rel=0.01)
    center = [np.average(axis + 0.5, weights=drawn) for axis in np.indices(shape)]
    assert center == pytest.approx([0.577 * shape[0], 0.413 * shape[1]], abs=0.06)
    assert ((drawn > 0) & (drawn < 1)).sum() > 20


def test_touching_parts_show_no_seam():
    drawn = cover((100, 100), canvas.polygons, canvas.placed(HALVES, 0.5, 0.5, 0.6))
    assert (drawn[45:55, 45:55] == 1).all()


@pytest.mark.parametrize("shape", [*SHAPES, (1, 1), (2, 5)])
@pytest.mark.parametrize("center", [(0, 0), (1, 1), (0, 1), (1.5, 0.5), (-0.5, 0.5), (0.5, 1.2)])
def test_shapes_are_cut_at_the_frames_edge(shape, center):
    share = 0.25 * (min(center) >= 0 and max(center) <= 1)
    slack = 0.002 + 0.2 / min(shape) ** 2
    assert cover(shape, canvas.disc, center, 0.1).mean() == pytest.approx(
        share * math.pi * 0.01, abs=2 * slack
    )
    assert cover(shape, canvas.polygons, canvas.placed(HALVES, *center)).mean() == pytest.approx(
        share * 0.08, abs=slack
    )


def test_each_floor_pattern_differs():
    floors = [canvas.floor((48, 64), (200, 100, 50), pattern) for pattern in canvas.FLOOR_PATTERNS]
    assert (floors[0] == (200, 100, 50)).all()
    assert len({floor.tobytes() for floor in floors}) == len(floors)
