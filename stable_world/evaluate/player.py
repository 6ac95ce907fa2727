"""Plays the episodes of one cell, while its policy and its envs are loaded."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np

from stable_world import identity
from stable_world.core.episode import EpisodeSpec
from stable_world.core.seeds_and_options import Seeds
from stable_world.data.writing.buffer import MEMORY_BUDGET
from stable_world.engine.engine import Engine
from stable_world.engine.failures import OnError
from stable_world.engine.parts import env_parts, job_versions
from stable_world.engine.sink import SinkFactory
from stable_world.episode import Episode
from stable_world.evaluate.episode_videos import film_for
from stable_world.evaluate.kept.sink import Keepers, Record, only_pictures
from stable_world.evaluate.scoring import Scorers, Scoring
from stable_world.evaluate.starts import SeededStarts, Starts
from stable_world.evaluate.tasks.starts import DatasetStart
from stable_world.policy.actor import has_varying_batches
from stable_world.policy.base import PolicyLike
from stable_world.provenance.policies import describe_policy
from stable_world.provenance.records import EvaluationRecord, Run
from stable_world.provenance.settings import encode, holds_objects
from stable_world.record.recording import run_settings

#: Where episodes are short, a spot check runs more than the first and the last.
_ACTIONS_CHECKED = 32


@dataclass(frozen=True)
class Player:
    engine: Engine
    policy: PolicyLike
    starts: Starts
    seed: Seeds
    scoring: Scoring
    on_error: OnError

    @property
    def has_tasks(self) -> bool:
        return not isinstance(self.starts, SeededStarts)

    def parts(self) -> dict[str, object]:
        """The objects that make its episodes, which settings can only name."""
        functions = {"success rule": self.scoring.rule.test}
        functions |= {f"metric {each.name}": each.value for each in self.scoring.metrics}
        parts: dict[str, object] = {
            name: each for name, each in functions.items() if callable(each)
        }
        if isinstance(self.starts, SeededStarts) and holds_objects(encode(self._spec(0).options)):
            parts["options"] = self.starts.options
        return {"policy": self.policy, **env_parts(self.engine), **parts}

    def settings(self) -> EvaluationRecord:
        scoring = self.scoring
        settings: EvaluationRecord = {
            **self.engine.settings(),
            **self.starts.settings(self.seed),
            "success": scoring.rule.settings(),
            "policy": describe_policy(self.policy),
            "episodes": self.starts.count,
            "seed": None if self.has_tasks else self.seed,
            "num_envs": self.engine.pool.num_envs,
            "versions": job_versions(self.engine, self.parts()),
        }
        if measured := {each.name: each.settings() for each in scoring.metrics if each.reads_infos}:
            settings["metrics"] = measured
        if scoring.eval_keys:
            settings["eval_keys"] = list(scoring.eval_keys)
        return settings

    def run_of(self, settings: EvaluationRecord) -> Run:
        """What a dataset says of how the episodes with these settings were made."""
        options = self.starts.options if isinstance(self.starts, SeededStarts) else None
        run = run_settings(self.engine, self.policy, options, self.scoring.rule)
        run["max_episode_steps"], run["versions"] = (
            settings["max_episode_steps"],
            settings["versions"],
        )
        rate = self.engine.pool.metadata.get("render_fps")
        return run | {"fps": float(rate)} if isinstance(rate, Real) else run

    def play(
        self, wanted: Iterable[int], *, filmed: bool = False, record: Record = False
    ) -> contextlib.AbstractContextManager[Iterator[Episode | None]]:
        """Give these episodes and the others of their waves, with None now and then in between."""
        waves = self.engine.waves(partial(self._spec, filmed=filmed), self.starts.count, wanted)
        pool = self.engine.pool
        make_film = partial(film_for, pool.setup.action_repeat) if filmed else None
        scorers = Scorers(self.scoring, make_film)
        if not record:
            return self._run(waves, scorers)
        keepers = Keepers(
            scorers,
            with_frames=record == "all",
            budget=MEMORY_BUDGET / pool.num_envs,
            digested=[] if record == "all" else only_pictures(pool.single_observation_space),
            has_options=isinstance(self.starts, SeededStarts) and callable(self.starts.options),
            may_lose_last=bool(pool.seed_promise),
        )
        return self._run(waves, keepers)

    def repeats(self, saved: Mapping[int, Episode]) -> bool:
        """The spot check: whether a few of these go the same way again."""
        numbers = sorted(saved)
        short = _ACTIONS_CHECKED / np.mean([each.length or 1 for each in saved.values()])
        places = np.linspace(0, len(saved) - 1, max(2, min(int(short), len(saved) // 8)))

        def go_alike(wanted: Iterable[int], most: int | None = None) -> bool:
            with self.play(wanted) as episodes:
                again = itertools.islice(filter(None, episodes), most)
                worked = (each for each in again if each.index in saved and not each.error)
                alike = (each.repeats(saved[each.index]) for each in worked)
                return next(alike, False) and all(alike)

        if go_alike(numbers[int(place)] for place in places):
            return True
        # A network rounds as it did only in the batches that it had: those of the job's start.
        everything, first_wave = range(self.starts.count), self.engine.pool.num_envs
        is_batched = has_varying_batches(self.policy) and numbers[0] < first_wave
        return is_batched and go_alike(everything, first_wave)

    def restore_again(self, tasks: Mapping[int, Episode]) -> None:
        """Fill in how each was started, and so whether it was solved at its start."""
        waves = self.engine.waves(self._spec, self.starts.count, sorted(tasks))
        short = ([replace(spec, max_steps=1) for spec in wave] for wave in waves)
        with self._run(short, Scorers(self.scoring, None)) as episodes:
            for each in filter(None, episodes):
                if each.index in tasks and not each.error:
                    tasks[each.index].restoration = each.restoration

    def _spec(self, index: int, filmed: bool = False) -> EpisodeSpec:
        return self.starts.spec(self.seed, filmed, index, getattr(self.policy, "history_span", 1))

    @contextlib.contextmanager
    def _run(
        self, waves: Iterable[Sequence[EpisodeSpec]], make_sink: SinkFactory
    ) -> Iterator[Iterator[Episode | None]]:
        run = self.engine.run(self.policy, waves, make_sink, on_error=self.on_error)
        with identity.acting(*self.parts().values()), run as episodes:
            yield map(self._placed, episodes)

    def _placed(self, episode: Episode | None) -> Episode | None:
        """A task whose env failed is still listed with its place in the dataset."""
        start = self._spec(episode.index).start if episode is not None and episode.error else None
        if episode is not None and isinstance(start, DatasetStart):
            episode.restoration = start.place()
        return episode
