"""Shows a simulator's steps to the sinks of its episodes, many at a time where they allow it."""

import functools
from collections.abc import Generator, Iterable, Mapping, Sequence
from operator import itemgetter
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from stable_world.core.actions import Chunk, Chunks
from stable_world.core.episode import OWN_RETURN, EpisodeSpec, true_values
from stable_world.core.seeding import glimpse_global_generators
from stable_world.engine.envs.limits import BACKSTOP, endless
from stable_world.engine.failures import failure_of
from stable_world.engine.protocol import Assignment, Events
from stable_world.engine.rows import Block, Rows
from stable_world.engine.sink import Sink, Step, room_to_wait
from stable_world.engine.time_spent import TimeSpent
from stable_world.episode import Episode
from stable_world.notices import warn
from stable_world.policy.base import Infos
from stable_world.policy.observations import observation_of

if TYPE_CHECKING:
    from stable_world.engine.vector.pool import VectorPool

#: At most this many steps wait to be skimmed.
_MOST_STEPS = 1024


def _as_step(pool: "VectorPool", env: int, rows: Rows, policy_seconds: float) -> Step:
    row, space = rows.row(env), pool.single_observation_space
    return Step(
        row,
        info=true_values(row) if pool.varied.each else row,
        steps=row["step_idx"],
        live=not (row["terminated"] or row["truncated"]),
        policy_seconds=policy_seconds,
        turn=pool.waves,
        restoration=None,
        film_shape=pool.film_shape,
        observation=lambda: observation_of(space, true_values(rows.values), itemgetter(env)),
        recent_rows=lambda: [each.row(env) for each in pool.history],
        frames=lambda: pool.views(env),
        effects=pool.varied.effects(env),
        unroll=functools.partial(pool.infos_within, env) if pool.setup.action_repeat > 1 else None,
    )


class VectorEnvs:
    """A wave's episodes are those that start at its reset. What an env does after is not seen."""

    refills = False

    def __init__(self, pool: "VectorPool", assignment: Assignment) -> None:
        self._pool, self._assignment = pool, assignment
        self._ended: dict[int, Episode] = {}
        self.time = TimeSpent()
        self._sinks: dict[int, Sink] = {}
        #: The steps that the sinks have yet to see; an episode's share of the policy until each.
        self._waiting: list[Rows] = []
        self._shares: list[float] = []
        #: Some lanes, and for each step to come an action for each of them.
        self._plan: tuple[np.ndarray, Iterable[Any]] = pool.live, ()
        #: What is left of chunks that were longer than others.
        self._rest: dict[int, Chunk] = {}

    def start(self, specs: Mapping[int, EpisodeSpec]) -> None:
        self.stop()
        self._specs, self._share, self._steps, began = specs, 0.0, 0, perf_counter()
        try:
            self._pool.start(list(specs.values()))
        except Exception as error:
            error.add_note(f"While starting the wave of {specs[0]}.")
            self._fail(specs, error)
            return
        self._book(began)
        for env, spec in specs.items():
            self._sinks[env] = self._assignment.make_sink(spec)
        rows = self._pool.latest
        self._room = room_to_wait(rows.values, 1, _MOST_STEPS, self._sinks.values())
        self._waiting, self._shares = [rows], [0.0]
        self._show()

    def play(self, lanes: Sequence[int], chunks: Chunks, policy_seconds: float) -> None:
        live = self._pool.live
        self._share += policy_seconds / len(live)
        if isinstance(chunks, np.ndarray) and not self._rest:
            self._plan = live, [chunks[:, 0]] if chunks.shape[1] == 1 else chunks.swapaxes(0, 1)
            return
        each = self._rest | dict(zip(lanes, chunks, strict=True))
        shortest = min(map(len, each.values()))
        self._rest = {lane: c[shortest:] for lane, c in each.items() if len(c) > shortest}
        self._plan = live, zip(*(each[lane] for lane in live.tolist()), strict=False)

    def collect(self) -> Generator[None, None, Events]:
        (lanes, steps), self._plan = self._plan, (self._pool.live, ())
        for number, actions in enumerate(steps):
            if number:
                yield None
            if len(self._pool.live):
                self._step(lanes, actions)
        waiting = self._pool.live.tolist()
        if rest := self._rest:
            self._rest = {lane: rest[lane] for lane in waiting if lane in rest}
            waiting = [lane for lane in waiting if lane not in rest]
            if self._rest and not waiting:  # Those with shorter chunks have ended.
                self.play([], [], 0.0)
                return (yield from self.collect())
        ended, self._ended = self._ended, {}
        return Events(waiting, ended)

    def infos(self, lanes: Sequence[int]) -> Infos:
        infos = self._pool.infos()
        if len(lanes) == self._pool.num_envs:
            return infos
        rows = np.array(lanes)
        return {key: value[rows] for key, value in infos.items()}

    def stop(self) -> None:
        self._rest = {}
        while self._sinks:
            self._sinks.popitem()[1].discard()

    def _step(self, lanes: np.ndarray, actions: Any) -> None:
        pool, began = self._pool, perf_counter()
        before = not self._steps and pool.seed_promise == "episode" and glimpse_global_generators()
        try:
            pool.take_step(lanes, actions)
        except Exception as error:
            error.add_note(f"In the simulator, on the wave that holds {self._specs[pool.live[0]]}.")
            self._show()
            self._fail(list(self._sinks), error)
            return
        if before and before != glimpse_global_generators()[: len(before)]:
            warn(
                "simulator_draws_globally",
                "The simulator draws from a global generator as it steps, so its episodes depend "
                "on num_envs. Give each env its own, or use sw.World(make_env, num_envs).",
            )
        self._book(began)
        rows, self._steps = pool.latest, self._steps + 1
        if self._steps == BACKSTOP and len(pool.live):
            spec = self._specs[pool.live[0]]
            if not (pool.step_limit or spec.max_steps):
                raise endless(spec)
        if self._waiting and not rows.is_like(self._waiting[0]):
            self._show()
        self._waiting.append(rows)
        self._shares.append(self._share)
        if len(self._waiting) >= self._room or not len(pool.live):
            self._show()

    def _book(self, began: float) -> None:
        drawing, self._pool.drawing_seconds = self._pool.drawing_seconds, 0.0
        self.time.drawing += drawing
        self.time.physics += perf_counter() - began - drawing

    def _show(self) -> None:
        """Each sink skims its episode's waiting steps, and is given the last one whole."""
        waiting, shares, self._waiting, self._shares = self._waiting, self._shares, [], []
        if not waiting:
            return
        began = perf_counter()
        block, first = Block(waiting), int(waiting[0].values["step_idx"].max())
        lasts = (waiting[-1].values["step_idx"] - first).tolist()
        monitored = functools.cache(self._pool.simulator.monitored_returns)
        for env, sink in list(self._sinks.items()):
            try:
                if last := lasts[env]:
                    sink.skim(block.of(env, last))
                step = _as_step(self._pool, env, waiting[last], shares[last])
                if sink.add(step) and step.live:
                    continue
                # A monitor says nothing of an episode that we cut short.
                if OWN_RETURN not in step.row and monitored():
                    step.row[OWN_RETURN] = monitored()[env]
                self._ended[env] = sink.finish(step)
            except Exception as error:
                error.add_note(f"In {self._specs[env]}.")
                raise
            self._sinks.pop(env).discard()
            if step.live:
                self._pool.live = self._pool.live[self._pool.live != env]
        self.time.scoring += perf_counter() - began

    def _fail(self, envs: Iterable[int], error: Exception) -> None:
        self._pool.live = self._pool.live[:0]
        for env in envs:
            self._ended[env] = failure_of(self._specs[env], error, self._assignment.on_error)
        self.stop()
