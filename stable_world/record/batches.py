"""How many episodes to start at a time, when it is not known how many a run will take."""

import math
from collections.abc import Iterator

from stable_world.engine.engine import Engine
from stable_world.provenance.records import Run
from stable_world.provenance.settings import action_repeat_of

#: An estimate from few episodes may be far off, so a batch has at most this many for each of them.
_GROWTH = 4


class Batches:
    """Each is as large as what is missing seems to need, and runs to its end.

    So little is wasted, and no worker has to be stopped. They follow from the saved episodes alone,
    so an episode has the same neighbours wherever a run is taken up again.
    """

    def __init__(self, engine: Engine, run: Run) -> None:
        self._size, self._counts_steps = engine.pool.num_envs, "steps" in run
        self.wanted = run.get("steps", run["episodes"])
        #: The steps, or else the episodes, that each saved try has added.
        self._gains: list[tuple[int, int]] = []
        self.gained = 0
        # A simulator steps all its envs anyway.
        self._multiple = self._size if self._counts_steps and engine.pool.seed_promise else 1
        self._first = self.wanted
        if self._counts_steps:  # So many are sure to be needed.
            limit = run.get("max_episode_steps") or math.inf
            self._first = max(1, math.ceil(self.wanted * action_repeat_of(run) / limit))

    @property
    def is_reached(self) -> bool:
        return self.gained >= self.wanted

    @property
    def first_wave(self) -> int:
        return min(self._size, len(next(iter(self))))

    def add(self, number: int, steps: int) -> None:
        self._gains.append((number, gain := steps if self._counts_steps else 1))
        self.gained += gain

    def __iter__(self) -> Iterator[range]:
        """The tries of each batch. Add its episodes before asking for the next."""
        start, count = 0, self._first
        while True:
            yield range(start, start := start + count + -count % self._multiple)
            gained = sum(gain for number, gain in self._gains if number < start)
            if gained >= self.wanted:
                return
            count = max(self._size, _GROWTH * start)
            if gained:
                count = min(count, math.ceil((self.wanted - gained) * start / gained))
