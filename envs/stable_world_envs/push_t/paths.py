"""Shortest walks around the block. Points are complex numbers in the block's own frame."""

import math

import numpy as np

from stable_world_envs.push_t.block import Block, edges

#: The outline is sampled this finely, which is less than the agent's diameter.
SPACING = 0.035
#: The gap that the agent leaves when it walks around the block.
STANDOFF = 0.012
#: Added to the length of a walk that goes through the block.
BLOCKED = 100.0


class Paths:
    """A visibility graph of stops that stand off the block's sides and corners.

    ``spots`` are the points of the outline that the agent can touch, with outward ``normals``. The
    first stops face these spots, in the same order.
    """

    def __init__(self, block: Block, radius: float) -> None:
        self._radius = radius
        spots, normals, corners, bisectors = _outline(block)
        self._outline = np.concatenate((spots, corners))
        gap = radius + STANDOFF
        stops = np.concatenate((spots + gap * normals, corners + 1.25 * gap * bisectors))
        free = np.abs(stops[:, None] - self._outline).min(axis=1) > radius + STANDOFF / 2
        self.spots, self.normals = spots[free[: len(spots)]], normals[free[: len(spots)]]
        self._stops = stops[free]

        lengths = np.array([self.straight_walks(stop) for stop in self._stops.tolist()])
        np.fill_diagonal(lengths, 0)
        for via in range(len(lengths)):
            np.minimum(lengths, lengths[:, via, None] + lengths[via], out=lengths)
        self._to_spots = lengths[:, : len(self.spots)].copy()

    def straight_walks(self, start: complex) -> np.ndarray:
        """The distance to each stop, plus ``BLOCKED`` where the block is in the way."""
        offsets, outline = self._stops - start, self._outline - start
        lengths = np.abs(offsets)
        # Each point of the outline, along and across each walk.
        local = outline * (offsets.conj() / (lengths + 1e-9))[:, None]
        beyond = local.real - np.minimum(np.maximum(local.real, 0), lengths[:, None])
        squared_gaps = (beyond * beyond + local.imag * local.imag).min(axis=1)
        # An agent that already touches the block may go wherever takes it no closer.
        needed = min(self._radius + STANDOFF / 4, 0.97 * np.abs(outline).min())
        return lengths + BLOCKED * (squared_gaps < needed**2)

    def walks_to_spots(self, straight_walks: np.ndarray) -> np.ndarray:
        """The length of the shortest walk to each spot."""
        return (straight_walks[:, None] + self._to_spots).min(axis=0)

    def next_stop(self, straight_walks: np.ndarray, spot: int) -> complex:
        """Where to head on the way to a spot."""
        # The bonus prefers a stop that is a full stride away to the one underfoot.
        bonus = 0.15 * np.minimum(straight_walks, 0.06)
        return self._stops.item((straight_walks + self._to_spots[:, spot] - bonus).argmin())


def _outline(block: Block) -> list[np.ndarray]:
    """Points along the sides with their normals, then the corners with their bisectors."""
    spots, normals, corners, bisectors = [], [], [], []
    for part in block.parts:
        sides = [(complex(*start), complex(*end) - complex(*start)) for start, end in edges(part)]
        outwards = [-1j * side / abs(side) for _, side in sides]
        for index, (start, side) in enumerate(sides):
            count = math.ceil(abs(side) / SPACING)
            spots += [start + side * (k + 0.5) / count for k in range(count)]
            normals += [outwards[index]] * count
            between = outwards[index - 1] + outwards[index]
            corners.append(start)
            bisectors.append(between / abs(between))
    return [np.array(points, np.complex64) for points in (spots, normals, corners, bisectors)]
