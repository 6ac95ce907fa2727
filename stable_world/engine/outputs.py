"""Keeps what a policy gives beside its actions until the episode ends, so that no env sees it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Protocol

import numpy as np

from stable_world.core.actions import Chunks
from stable_world.core.episode import OUTPUT, Row
from stable_world.episode import Episode
from stable_world.errors import UsageError
from stable_world.policy.outputs import Outputs, lengths_of


class OutputSink(Protocol):
    """Takes the outputs of one episode, beside the policy."""

    def add(self, row: Row) -> None:
        """See those of each row in turn. The last has none, as it has no action."""

    def finish(self, episode: Episode) -> None:
        """Put them among the episode's columns."""


@dataclass(slots=True)
class _Lane:
    #: How many actions its episode has been given, and how many rows the sink has.
    steps: int = 0
    shown: int = 0
    #: Those of the latest chunk, which the episode's end may yet cut short.
    rows: Sequence[Row] = ()
    sink: OutputSink | None = None

    def show(self, sink: OutputSink, until: int) -> None:
        for row in islice(chain(self.rows, repeat({})), until - self.shown):
            sink.add({OUTPUT + name: value for name, value in row.items()})
        self.shown = until


class OutputKeeper:
    """Only an episode that has outputs gets a sink for them."""

    def __init__(self, new_sink: Callable[[], OutputSink]) -> None:
        self._new_sink = new_sink
        self._lanes: dict[int, _Lane] = {}
        #: The lanes of the latest call, and the steps that each has yet to count.
        self._latest: Sequence[int] = ()
        self._uncounted = 0

    def start(self, lanes: Iterable[int]) -> None:
        self._count(())
        self._lanes |= {lane: _Lane() for lane in lanes}

    def add(self, lanes: Sequence[int], chunks: Chunks, outputs: Outputs | None) -> None:
        if outputs is None and type(chunks) is np.ndarray:  # The usual case costs nothing per env.
            if lanes != self._latest:
                self._count(lanes)
            self._uncounted += chunks.shape[1]
            return
        self._count(())
        for number, length in zip(lanes, lengths_of(chunks), strict=True):
            lane = self._lanes[number]
            if outputs and any(rows := next(outputs)):
                lane.sink = lane.sink or self._new_sink()
                lane.show(lane.sink, lane.steps)
                lane.rows = rows[:length]
            lane.steps += length

    def finish(self, number: int, episode: Episode) -> None:
        lane = self._lanes[number]
        sink, lane.sink = lane.sink, None
        if sink and not episode.error:
            lane.show(sink, episode.length)
            sink.add({})
            sink.finish(episode)

    def _count(self, latest: Sequence[int]) -> None:
        for lane in self._latest:
            self._lanes[lane].steps += self._uncounted
        self._latest, self._uncounted = latest, 0


def check_apart(columns: Iterable[str], outputs: Iterable[str]) -> None:
    if both := set(columns).intersection(outputs):
        raise UsageError(
            f"Both the env and the policy's outputs give {min(both)!r}. Rename that output."
        )
