"""A finished episode, as every job gets it from the engine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from stable_world.core.episode import EpisodeSpec, Restoration, Row


@dataclass(frozen=True)
class Traits:
    """What tells whether an episode is like another."""

    #: A fingerprint of the first observation and state.
    start: str = ""
    #: A fingerprint of each of the first actions.
    opening: Sequence[int] = ()
    #: A fingerprint of the frame, if it never changed, and whether the state did meanwhile.
    only_frame: int | None = None
    moved: bool = False
    #: How many resets its env had had, its own included. 0 if that is not known.
    turn: int = field(default=0, compare=False)
    #: For each of our factors that was off its neutral level, whether it changed anything.
    effects: dict[str, bool] = field(default_factory=dict)


@dataclass(repr=False)
class Episode:
    """A finished episode, as ``World.episodes`` yields it. ``episode[key]`` is one of its columns.

    Attributes:
        index: Its number in the job, from 0.
        seed: The seed that the env was reset with.
        length: How many actions were taken.
        total_reward: The sum of the env's own rewards.
        success: Whether it succeeded, or None if the env does not say what success is.
        truncated: Whether it was cut short, as by the step limit.
        error: What the env raised, if the job went on past that. Nothing else is then known.
        columns: An array of ``length + 1`` rows for each key of the infos. As in a dataset, a row
            has the action that was taken from it, and the reward that led to it. So the last
            action and the first reward are fillers: NaN, or the lowest integer. A policy's outputs
            are ``policy.<name>``, on their action's row.
        signals, first_steps, held_at_reset: For each info that may mean success, whether it held,
            the step at which it first did, and whether it held before the first action.
        last_values, metrics, known_keys, actions, traits, policy_seconds, restoration, video: What
            an evaluation keeps for its result, and to know its episodes again.
        number, scene: For an evaluation that keeps its episodes, its number in the dataset, and a
            sketch of each camera's first frame.
    """

    index: int
    seed: int
    length: int = 0
    total_reward: float = 0.0
    success: bool | None = None
    truncated: bool = False
    error: str | None = None
    #: A recording has them in the form in which they are written.
    columns: Any = None
    signals: dict[str, bool] = field(default_factory=dict)
    first_steps: dict[str, int] = field(default_factory=dict)
    held_at_reset: list[str] = field(default_factory=list)
    last_values: Row = field(default_factory=dict)
    #: The metrics that read infos, among those to which the episode gave a value.
    metrics: dict[str, float] = field(default_factory=dict)
    #: A fingerprint of all the actions.
    actions: str = ""
    traits: Traits = field(default_factory=Traits)
    policy_seconds: float = 0.0
    restoration: Restoration | None = None
    #: The keys of the last step, where one that was asked for never came.
    known_keys: list[str] = field(default_factory=list)
    video: bytes | None = None
    number: int | None = None
    scene: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, key: str) -> np.ndarray:
        return self.columns[key]

    def __repr__(self) -> str:
        outcome = f"{self.length} steps, return {self.total_reward:.4g}, success {self.success}"
        return f"<Episode {self.index} (seed {self.seed}): {self.error or outcome}>"

    @classmethod
    def failed(cls, spec: EpisodeSpec, error: str) -> Self:
        """:meta private:"""
        return cls(spec.index, spec.seed, total_reward=math.nan, error=error)

    @property
    def nbytes(self) -> int:
        """The memory that it holds while it waits for earlier episodes.

        :meta private:
        """
        if isinstance(self.columns, dict):
            return sum(each.nbytes for each in self.columns.values())
        return len(self.video or b"") + getattr(self.columns, "nbytes", 0)

    def repeats(self, other: "Episode") -> bool:
        """Whether both have the same start, actions, signals and return.

        :meta private:
        """
        same_reward = np.isclose(self.total_reward, other.total_reward, equal_nan=True)
        return bool(same_reward) and self._course() == other._course()

    def resembles(self, other: "Episode") -> bool:
        """Whether they go alike but for rounding, which differs between a network's batches.

        :meta private:
        """
        courses = [(each.traits.start, each.length, each.signals) for each in (self, other)]
        is_close = math.isclose(self.total_reward, other.total_reward, rel_tol=1e-3, abs_tol=1e-6)
        return is_close and courses[0] == courses[1]

    def _course(self) -> tuple[str, str, set[str]]:
        held = {name for name, holds in self.signals.items() if holds}
        return self.actions, self.traits.start, held
