"""PushT's expert: a function of the state and the goal, with no plan to carry or to lose.

It lists pushes once per block: a spot on the outline, a direction inside the friction cone, and a
duration. Under viscous drag each one moves the block along an arc that is known in closed form. At
every step the expert picks the push that gains most per step spent, the walk to its spot included.

Points and vectors are complex numbers in the block's own frame.
"""

import cmath
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from stable_world_envs.push_t.block import SUCCESS_ANGLE, SUCCESS_DISTANCE, Block, Pose
from stable_world_envs.push_t.paths import Paths
from stable_world_envs.push_t.physics import AGENT_MASS, RIM

#: Push directions, as shares of the friction cone's half angle.
SLANTS = np.array([-0.7, 0.0, 0.7], np.float32)
#: Push durations in steps.
DURATIONS = np.array([0.5, 1, 2, 4, 7, 11], np.float32)
#: How far from the goal a turn of one radian counts, in arena widths.
TURN_WEIGHT = SUCCESS_DISTANCE / SUCCESS_ANGLE
#: Steps added to the cost of every push, in favour of few long pushes.
OVERHEAD = 2.0
#: The agent starts to push when it is this close to where it should touch.
ON_SPOT = 0.02
#: The rim is heeded once a corner of the block is this close to it.
NEAR_RIM = 0.01
#: What a push loses per unit of depth to which it would drive a corner into the rim.
RIM_PENALTY = 2.0


class Pusher:
    """The expert for one block and one agent."""

    def __init__(self, block: Block, radius: float, speed: float) -> None:
        self._speed = speed
        self._paths = paths = Paths(block, radius)
        self._touching = paths.spots + radius * paths.normals

        center = complex(*block.center_of_mass)
        levers = paths.spots - center
        # As (slants, spots): the velocity of the centre of mass, the spin, and the command that
        # keeps the agent on its spot against the block's drag.
        slide = -paths.normals * np.exp(1j * SLANTS * math.atan(block.friction))[:, None]
        spin = (levers.conj() * slide).imag / block.gyration_squared
        command = slide * (1 + block.mass / AGENT_MASS) + 1j * spin * levers
        pace = speed / np.abs(command)
        self._commands = command * pace
        # As (durations, slants, spots): how each push turns the block and moves its centroid.
        durations = DURATIONS[:, None, None]
        self._turns = spin * pace * durations
        chords = np.exp(0.5j * self._turns) * np.sinc(self._turns / math.tau) * durations
        self._shifts = (slide - 1j * spin * center) * pace * chords
        self._corners = np.array([complex(*corner) for part in block.parts for corner in part])
        self._strides = (durations + OVERHEAD) * speed

    def action(self, state: Sequence[float], goal: Pose) -> complex:
        """The action, as x + iy in the arena's frame."""
        origin, heading = complex(state[2], state[3]), cmath.exp(1j * state[4])
        agent = (complex(state[0], state[1]) - origin) / heading
        shift = (complex(goal[0], goal[1]) - origin) / heading
        gains = self._gains(shift, math.remainder(goal[2] - state[4], math.tau))
        if _inset(origin + heading * self._corners).min() < RIM + NEAR_RIM:
            gains -= RIM_PENALTY * self._rim_overlaps(origin, heading)
        action = self._move(agent, gains) * heading / self._speed
        return action / max(1.0, abs(action.real), abs(action.imag))

    def _gains(self, shift: complex, turn: float) -> np.ndarray:
        """How much closer to the goal each push would bring the block."""
        left = np.abs(shift - self._shifts) + TURN_WEIGHT * np.abs(turn - self._turns)
        return abs(shift) + TURN_WEIGHT * abs(turn) - left

    def _rim_overlaps(self, origin: complex, heading: complex) -> np.ndarray:
        """How deep into the rim each push would drive the block, at its worst moment."""
        moved = np.multiply.outer(self._corners, np.exp(1j * self._turns)) + self._shifts
        depths = np.maximum(RIM - _inset(origin + heading * moved).min(axis=0), 0)
        return np.maximum.accumulate(depths)

    def _move(self, agent: complex, gains: np.ndarray) -> complex:
        beelines = np.abs(self._touching - agent)
        away = beelines > ON_SPOT
        # No walk is shorter than a beeline, so a push that wins from here needs no path finding.
        duration, slant, spot = self._best(gains, beelines * away)
        if away[spot]:
            straight = self._paths.straight_walks(agent)
            duration, slant, spot = self._best(gains, self._paths.walks_to_spots(straight) * away)
            if away[spot]:
                return self._paths.next_stop(straight, spot) - agent
        push = self._commands.item(slant, spot) * min(1.0, DURATIONS.item(duration))
        return push + self._touching.item(spot) - agent

    def _best(self, gains: np.ndarray, walks: np.ndarray) -> tuple[int, int, int]:
        push, spot = divmod(int((gains / (walks + self._strides)).argmax()), len(walks))
        return *divmod(push, len(SLANTS)), spot


def _inset(points: np.ndarray) -> np.ndarray:
    """How far points in the arena's frame lie from its edge."""
    return 0.5 - np.maximum(np.abs(points.real - 0.5), np.abs(points.imag - 0.5))


pusher_for = lru_cache(maxsize=256)(Pusher)
