"""Films kept episodes by giving an env their actions again, and checks each step against the file.

The env gets no other action, and none after the first step that differs: it may be a real robot.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium as gym

from stable_world.core.actions import action_from_row
from stable_world.core.episode import EpisodeSpec, Row
from stable_world.core.signals import OWN_KEYS
from stable_world.data.reader import DatasetReader
from stable_world.data.schema import column_name
from stable_world.engine.engine import Engine
from stable_world.engine.sink import Sink, Step
from stable_world.episode import Episode
from stable_world.evaluate.episode_videos import Frames, TaskFilm
from stable_world.evaluate.kept.episodes import Kept
from stable_world.evaluate.kept.scenes import other_views
from stable_world.evaluate.kept.sink import DIGEST, digests
from stable_world.evaluate.starts import Starts
from stable_world.evaluate.tasks.distance import EXACT, distance, state_keys
from stable_world.evaluate.tasks.starts import DatasetStart
from stable_world.policy.base import ChunkedPolicy, Infos, ignores_infos
from stable_world.record.video import require_frames

#: An episode's frames, or a sentence that says why there are none.
Film = Frames | str
#: The rows of so many episodes are in memory at a time, unless more run at once.
_BATCH = 32


def replayed(
    kept: Kept, wanted: Sequence[int], engine: Engine, starts: Starts
) -> Iterator[tuple[int, Film]]:
    require_frames(engine)
    reader, pool = kept.reader(), engine.pool
    pool.setup.check_repeat(reader.run_of(0), "The episode")

    def spec(index: int) -> EpisodeSpec:
        return starts.spec(kept.seed, True, index, 1)

    for batch in _batched(sorted(wanted), max(_BATCH, pool.num_envs * engine.workers)):
        if pool.seed_promise == "batch":  # An episode then depends on the others of its wave.
            whole = engine.waves(spec, starts.count, batch)
            waves = [[each for each in wave if each.index in kept.numbers] for wave in whole]
        else:
            waves = [list(map(spec, wave)) for wave in _batched(batch, pool.num_envs)]
        numbers = {each.index: kept.numbers[each.index] for wave in waves for each in wave}
        actions = {index: reader.recorded_actions(n) for index, n in numbers.items()}
        records = {i: _record(reader, n, pool.single_observation_space) for i, n in numbers.items()}
        sink = partial(_Replay, records, {n: kept.scored[n] for n in numbers}, batch)
        with engine.run(_Actions(actions), waves, sink, on_error="continue") as episodes:
            found = [each for each in episodes if each is not None and each.index in batch]
        for each in found:
            yield each.index, f"The replay failed: {each.error}" if each.error else each.columns


def _batched(numbers: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (numbers[first : first + size] for first in range(0, len(numbers), size))


def _record(reader: DatasetReader, number: int, observations: gym.Space) -> list[Row]:
    """What a replay must repeat. Other infos, such as a clock's, may rightly differ."""
    rows = reader.episode_rows(number)
    (first,) = reader.read_rows(rows[:1], [n for n, k in reader.kinds.items() if not k.is_frame])
    seen = [name for name in reader.kinds if name.startswith(DIGEST)]
    is_relabelled = "test" in reader.run_of(number).get("success_rule", {})
    ends = reader.kinds.keys() & {"reward", "terminated", *(() if is_relabelled else OWN_KEYS)}
    return reader.read_rows(rows, {*(seen or state_keys(first, observations)), *ends})


class _Actions(ChunkedPolicy):
    def __init__(self, actions: Mapping[int, Sequence[Row]]) -> None:
        super().__init__()
        self._actions = actions

    @ignores_infos
    def get_chunks(self, infos: Infos, envs: list[int]) -> list[list[Any]]:
        specs, action = self.env.episodes, partial(action_from_row, self.env.single_action_space)
        return [list(map(action, self._actions[specs[env].index])) for env in envs]


class _Replay(Sink):
    def __init__(
        self,
        records: Mapping[int, Sequence[Row]],
        scored: Mapping[int, Episode],
        filmed: Sequence[int],
        spec: EpisodeSpec,
    ) -> None:
        self._spec, self._rows, self._scored = spec, records[spec.index], scored[spec.index]
        self._task = TaskFilm(spec.start) if isinstance(spec.start, DatasetStart) else None
        self._film: Film = Frames(self._task.frames if self._task else None)
        self.sees_frames = spec.index in filmed

    def add(self, step: Step) -> bool:
        if difference := self._difference(step):
            where = f"step {step.steps}" if step.steps else "its start"
            self._film = f"The replay differs from the scored episode at {where}: {difference}."
        if isinstance(self._film, str):
            return False
        goes_on = step.steps + 1 < len(self._rows)
        if self.sees_frames:
            self._film.add(frames := step.frames())
            if self._task:
                drawn = step._replace(frames=lambda: frames)
                self._task.add(drawn, bool(self._scored.success), goes_on)
        return goes_on

    def finish(self, step: Step) -> Episode:
        return Episode(self._spec.index, self._spec.seed, step.steps, columns=self._film)

    def _difference(self, step: Step) -> str:
        recorded = self._rows[step.steps]
        pictures = [key.removeprefix(DIGEST) for key in recorded if key.startswith(DIGEST)]
        row = step.row | digests(step.row, pictures)
        given = itertools.chain(map(column_name, row), (DIGEST + key for key in pictures))
        if not step.steps and (lacking := recorded.keys() - set(given)):
            return f"this env gives no {min(lacking)!r}"
        if (found := distance(row, recorded)).share > EXACT:
            if found.key.startswith(DIGEST):
                return f"{found.key.removeprefix(DIGEST)!r} is another picture"
            return f"{found.key!r} is off by up to {found.error:.3g}"
        if not step.steps and (views := other_views(row, self._scored.scene)):
            return f"{views[0]} shows another scene"
        return "" if step.live or step.steps + 1 == len(self._rows) else "it ends there"
