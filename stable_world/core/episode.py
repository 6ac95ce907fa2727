"""What identifies an episode, and the names that every step's values go by."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypedDict

import numpy as np

from stable_world.core.seeding import derive_seed

#: One env's values at one step: flat, without a history axis, and never changed once made.
Row = dict[str, Any]
#: Says whether an episode is wanted, given an array of its rows for each column.
EpisodeTest = Callable[[Mapping[str, np.ndarray]], object]
#: Which episodes a recording stores.
Keep = Literal["success"] | EpisodeTest | None

#: Ends the name of the boolean column or info that says which steps have a key.
PRESENT = ".present"
#: Begins the name of the column for what a policy gave beside its action.
OUTPUT = "policy."
#: The env's own reward, in the rows of an env whose wrappers may change it. Returns sum this.
OWN_REWARD = "_own_reward"
#: In an episode's last row, what a monitor inside a simulator saw, beneath any other wrapper.
OWN_RETURN = "_own_return"
#: Begins the key of an observation as it was before any noise or delay. Scores go by those.
TRUE = "_true."
#: The key of ``EarlierSteps`` in a task's first row, for a policy that has a ``history_span``.
EARLIER = "_earlier"


@dataclass(frozen=True)
class EarlierSteps:
    #: Those that led to a start from a dataset, oldest first.
    rows: Sequence[Row]


class Restoration(TypedDict):
    """How well an env was brought to a start."""

    episode: int
    step: int
    method: str
    #: The largest distance from the record, and the key where it counts most.
    error: float
    key: str
    #: Whether the goal holds already.
    solved: bool


class Start(Protocol):
    """A place in a recorded episode from which to begin, in place of a plain reset."""

    @property
    def episode(self) -> int: ...

    @property
    def step(self) -> int: ...

    def restore(self, slot: Any, spec: "EpisodeSpec") -> Restoration:
        """Bring the slot's env there, and say how well that went."""


@dataclass(frozen=True)
class EpisodeSpec:
    """All that an episode depends on, besides the env and the policy."""

    index: int
    seed: int
    #: Never changed once given.
    options: Any = None
    #: Tells apart episodes that share a seed, such as two starts from one recorded episode.
    variant: int = 0
    #: Ends the episode after this many steps, unless it ends sooner.
    max_steps: int | None = None
    start: Start | None = None
    #: Options that vary a task, whose ``options`` are those of its recording.
    imposed: Any = None

    @property
    def id(self) -> int:
        return derive_seed(self.seed, "id", self.variant, bits=63)

    @property
    def policy_seed(self) -> int:
        if self.start is None:
            return self.seed
        return derive_seed(self.seed, "start", self.start.step, self.variant)

    def __str__(self) -> str:
        if self.start is None:
            return f"episode {self.index} (seed {self.seed})"
        return f"task {self.index} (episode {self.start.episode}, step {self.start.step})"


@functools.lru_cache(4096)
def is_action(key: str) -> bool:
    return key == "action" or (key.startswith("action.") and not key.endswith(PRESENT))


@functools.lru_cache(4096)
def is_view(key: str) -> bool:
    return key == "pixels" or (key.startswith("pixels.") and not key.endswith(PRESENT))


def is_skipped(key: str, skip_keys: Sequence[str]) -> bool:
    """Private keys are never stored, and a skipped key stands for those nested in it too."""
    return key in skip_keys or key.startswith(("_", *(f"{each}." for each in skip_keys)))


def own_reward(row: Row) -> float:
    return row[OWN_REWARD if OWN_REWARD in row else "reward"]


def true_values(row: Row) -> Row:
    """The row without the noise and the delay of its observations."""
    true = row.copy()
    for key in _true_keys(*row):
        true[key] = row[TRUE + key]
    return true


@functools.lru_cache(256)
def shown_keys(*keys: str) -> list[str]:
    """Those that a policy may see."""
    return [key for key in keys if not key.startswith(TRUE)]


@functools.lru_cache(256)
def _true_keys(*keys: str) -> list[str]:
    return [key.removeprefix(TRUE) for key in keys if key.startswith(TRUE)]


def absent_value(dtype: np.dtype) -> float | str | np.generic:
    """What stands in where a step lacks a key."""
    return np.nan if dtype.kind in "fc" else "" if dtype.kind in "OU" else dtype.type(0)


def padded_action(dtype: np.dtype) -> float | str | np.generic:
    """What stands in for the action of an episode's last row."""
    return np.iinfo(dtype).min if dtype.kind in "iu" else absent_value(dtype)
