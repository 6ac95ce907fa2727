"""How a job watches episodes: what it sees of each step, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stable_world.core.episode import EpisodeSpec, Restoration, Row, is_view
from stable_world.episode import Episode
from stable_world.media.images import Shape
from stable_world.provenance.settings import encode

#: The steps that wait to be skimmed take at most this much memory, in all the envs together.
_MOST_BYTES = 2**25
#: And their frames this much for one sink, so that they are still in the CPU's cache when seen.
_MOST_FRAME_BYTES = 2**21
_NUMPY = np.ndarray, np.generic


class Step(NamedTuple):
    """An episode at its latest step. Its functions hold only while the sink is being called."""

    #: A copy, so that no sink changes what the policy sees.
    row: Row
    #: The same for a user's function: frames that were left undrawn are drawn if it reads them,
    #: and observations have no noise or delay.
    info: Row
    #: How many actions have been taken.
    steps: int
    #: False at the last step.
    live: bool
    #: The episode's share of the time that the policy has taken.
    policy_seconds: float
    #: How many resets its env has had. 0 if one has drawn from a generator that we seeded.
    turn: int
    restoration: Restoration | None
    film_shape: Shape | None
    observation: Callable[[], object]
    #: The rows that the policy's history spans, oldest first.
    recent_rows: Callable[[], list[Row]]
    #: The views and the goal image, for films.
    frames: Callable[[], dict[str, np.ndarray]]
    #: As ``Traits`` has them.
    effects: dict[str, bool]
    #: Under an ``action_repeat``, it gives ``info`` as it was at each of the env's steps, for the
    #: key or the function that is to read it.
    unroll: Callable[[Row, object], list[Row]] | None = None


@dataclass
class Steps(ABC):
    """Steps in a row, all with the same keys, that are neither an episode's first nor its last."""

    #: How many actions had been taken at the first of them.
    first: int
    keys: tuple[str, ...]
    #: The env's own.
    rewards: list[float]

    @abstractmethod
    def data(self, key: str) -> list[bytes]:
        """The key's value at each of the steps, as ``as_bytes`` gives it."""

    @abstractmethod
    def rows(self, numbers: Iterable[int]) -> Iterable[Row]:
        """The rows of these steps, which count from 0."""


class Sink(ABC):
    """Watches one episode beside its env, and gives what the job keeps of it."""

    #: Whether it may be shown steps late and many at once, which is quicker. It cannot then end the
    #: episode or ask for frames. The first step and the last always come to ``add``.
    skims = False
    #: Whether each row is to have its frames. Else only the first is sure to.
    sees_frames = True
    #: Keys that it needs in each row. If one is a camera, it sees frames.
    reads: Collection[str] = ()

    @abstractmethod
    def add(self, step: Step) -> bool:
        """See the first step and each later one. False ends the episode."""

    def skim(self, steps: Steps) -> None:
        raise TypeError(f"{type(self).__name__} takes one step at a time.")

    @abstractmethod
    def finish(self, step: Step) -> Episode: ...

    def discard(self) -> None:
        """Free what the sink holds. Called in the end, whether or not ``finish`` was."""
        return  # Most hold nothing.


SinkFactory = Callable[[EpisodeSpec], Sink]


def room_to_wait(first: Mapping[str, object], copies: int, most: int, sinks: Iterable[Sink]) -> int:
    """How many steps may wait for these sinks, if a step is ``copies`` of the first row."""
    if not all(sink.skims for sink in sinks):
        return 0
    sizes = {key: getattr(value, "nbytes", 0) + 100 for key, value in first.items()}
    if frames := sum(sizes[key] for key in filter(is_view, sizes)):
        most = min(most, _MOST_FRAME_BYTES // frames)
    return min(most, _MOST_BYTES // (sum(sizes.values()) * copies))


def as_bytes(value: object) -> bytes:
    if isinstance(value, _NUMPY) and value.dtype.kind != "O":
        return value.tobytes()
    return repr(encode(value)).encode()
