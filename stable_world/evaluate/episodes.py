"""``World.episodes``: finished episodes with their columns, one at a time."""

import contextvars
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from stable_world.core.episode import EpisodeSpec, Row, is_action, padded_action
from stable_world.core.seeding import Generators
from stable_world.core.seeds_and_options import Seeds, drawn_seed
from stable_world.core.values import columns_of
from stable_world.engine.engine import Engine
from stable_world.engine.outputs import check_apart
from stable_world.engine.sink import Step, Steps
from stable_world.episode import Episode
from stable_world.errors import UsageError
from stable_world.evaluate.scoring import Scorer, Scoring
from stable_world.evaluate.starts import starts_of
from stable_world.policy.base import PolicyLike
from stable_world.scenario import Scenario
from stable_world.success import SuccessRule


class _Keeper(Scorer):
    """Scores an episode, and keeps its rows."""

    def __init__(self, scoring: Scoring, spec: EpisodeSpec) -> None:
        super().__init__(scoring, None, spec)
        self.sees_frames = True
        self._rows: list[Row] = []

    def add(self, step: Step) -> bool:
        self._rows.append(step.row)
        return super().add(step)

    def skim(self, steps: Steps) -> None:
        self._rows += steps.rows(range(len(steps.rewards)))
        super().skim(steps)

    def finish(self, step: Step) -> Episode:
        episode, rows = super().finish(step), self._rows
        seen = [
            {k: v for k, v in row.items() if not (is_action(k) or k[:1] == "_")} for row in rows
        ]
        taken = [{key: value for key, value in row.items() if is_action(key)} for row in rows[1:]]
        episode.columns = columns_of(seen)
        for key, actions in columns_of(taken).items():
            filler = np.full_like(actions[:1], padded_action(actions.dtype))
            episode.columns[key] = np.concatenate([actions, filler])
        return episode


class _Outputs:
    def __init__(self) -> None:
        self._rows: list[Row] = []

    def add(self, row: Row) -> None:
        self._rows.append(row)

    def finish(self, episode: Episode) -> None:
        check_apart(episode.columns, outputs := columns_of(self._rows))
        episode.columns |= outputs


@dataclass(frozen=True)
class _Keepers:
    scoring: Scoring
    for_outputs = _Outputs

    def __call__(self, spec: EpisodeSpec) -> _Keeper:
        return _Keeper(self.scoring, spec)


def episodes(
    engine: Engine, policy: PolicyLike, scenario: Scenario, count: int, seeds: Seeds | None
) -> Iterator[Episode]:
    """Refuses bad arguments now, and runs nothing until an episode is asked for."""
    seeds = drawn_seed(engine.verbose) if seeds is None else seeds
    starts = starts_of(scenario, engine, count)
    span = getattr(policy, "history_span", 1)
    rule = starts.rule.on(engine.pool, is_task=scenario.tasks is not None)

    def spec(index: int) -> EpisodeSpec:
        return starts.spec(seeds, False, index, span)

    return _one_by_one(engine, policy, spec, min(count, starts.count), rule)


def _one_by_one(
    engine: Engine,
    policy: PolicyLike,
    spec: Callable[[int], EpisodeSpec],
    count: int,
    rule: SuccessRule,
) -> Iterator[Episode]:
    """Between two of them, the caller may do anything, and has its own global generators.

    If it uses the envs, the episodes that were under way start again afterwards.
    """

    def run(first: int) -> Generator[Episode, None, None]:
        waves = engine.waves(spec, count, range(first, count))
        with engine.run(policy, waves, _Keepers(Scoring(rule))) as results:
            yield from (each for each in results if each and each.index >= first)

    generators, context, given = Generators(), contextvars.copy_context(), 0

    def in_job(call: Callable[[], Episode | None]) -> Episode | None:
        with generators:
            return context.run(call)

    while given < count:
        if engine.pool.closed:
            raise UsageError("The World is closed. Read its episodes within the with block.")
        engine.free_envs()
        job = run(given)
        try:
            while episode := in_job(partial(next, job, None)):
                given, engine.end_paused = given + 1, partial(in_job, job.close)
                yield episode
        finally:
            in_job(job.close)
