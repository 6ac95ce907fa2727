"""What the loop needs of envs, whether they step here, in other processes or in a simulator."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from stable_world.core.actions import Chunks
from stable_world.core.episode import EpisodeSpec
from stable_world.engine.failures import OnError
from stable_world.engine.outputs import OutputSink
from stable_world.engine.sink import SinkFactory
from stable_world.engine.time_spent import TimeSpent
from stable_world.episode import Episode
from stable_world.policy.base import Infos

HEARTBEAT_SECONDS = 0.2


@dataclass(frozen=True)
class Assignment:
    """What a run needs of its envs. They spare themselves the rest."""

    make_sink: SinkFactory
    on_error: OnError
    #: Whether the envs must be in this process.
    here: bool = False
    #: These are the actor's.
    reads_infos: bool = True
    gives_chunks: bool = False
    asks_expert: bool = False

    @property
    def keeps_frames(self) -> bool:
        """Whether its episodes may hold frames. A maker of sinks can say that they do not."""
        return getattr(self.make_sink, "keeps_frames", True)

    @property
    def make_output_sink(self) -> Callable[[], OutputSink] | None:
        """A maker of sinks has one if its episodes are to hold the policy's outputs."""
        return getattr(self.make_sink, "for_outputs", None)


class Events(NamedTuple):
    """Which lanes are named never depends on the clock, so the same call gives the same bits."""

    #: Those that await an action, in order.
    waiting: Sequence[int]
    ended: Mapping[int, Episode]
    #: Those whose process died. Their episodes must run again.
    lost: Sequence[int] = ()


class Envs(Protocol):
    """Numbered lanes for one run. Each holds an env, its episode, and that episode's sink."""

    #: Whether a lane can start an episode while others run.
    refills: bool
    time: TimeSpent

    def start(self, specs: Mapping[int, EpisodeSpec]) -> None: ...

    def play(self, lanes: Sequence[int], chunks: Chunks, policy_seconds: float) -> None:
        """Have each lane play its chunk to its end, or to that of its episode."""

    def collect(self) -> Generator[None, None, Events]:
        """Finish what was asked for, with a sign of life now and then."""

    def infos(self, lanes: Sequence[int]) -> Infos:
        """New arrays of shape ``(lanes, history_size, ...)``."""

    def stop(self) -> None:
        """Drop the episodes that are running. Others may be started afterwards."""
