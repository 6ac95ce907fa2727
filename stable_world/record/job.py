"""Takes the episodes that a plan lacks from the engine, and writes those that it keeps."""

import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from functools import partial

import numpy as np

from stable_world.core.episode import OUTPUT, EpisodeSpec, Keep, is_action
from stable_world.core.progress import ProgressBar
from stable_world.core.seeds_and_options import MAX_EPISODES, EpisodeOptions, options_for, seed_of
from stable_world.data.hdf5.compression import Compressor, ThreadedCompressor
from stable_world.data.schema import Frames
from stable_world.data.writing.buffer import MEMORY_BUDGET, EpisodeBuffer
from stable_world.data.writing.buffer import Episode as Rows
from stable_world.data.writing.writer import DatasetWriter
from stable_world.engine.engine import Engine
from stable_world.engine.failures import MAX_ERRORS_IN_A_ROW, OnError, hopeless
from stable_world.engine.loop import Wave
from stable_world.engine.sink import SinkFactory
from stable_world.engine.workers.child import usable_cores
from stable_world.episode import Episode, Traits
from stable_world.identity import with_files_read
from stable_world.identity.walk import watch_for_change
from stable_world.provenance.records import FailedEpisode
from stable_world.record.batches import Batches
from stable_world.record.keeping import Keeper, columns_of
from stable_world.record.plan import Plan, Request, seeds_of, tried
from stable_world.record.rounds import Repeat, check_room
from stable_world.record.sink import Recorders

#: A fault of the env or the policy shows within this many episodes of a call.
_WATCHED = 256


class Job:
    def __init__(
        self,
        engine: Engine,
        request: Request,
        plan: Plan,
        options: EpisodeOptions,
        on_error: OnError,
        writer: DatasetWriter,
    ) -> None:
        self._engine, self._request, self._plan, self._writer = engine, request, plan, writer
        self._options, self._on_error = options, on_error
        self._run, self._first = plan.run, plan.run["first_episode"]
        run, stored = plan.run, writer.before
        has_earlier = stored is not None and self._first > 0 and "round" not in run
        earlier = stored.seeds()[: self._first].tolist() if stored and has_earlier else ()
        self._earlier_uses = Counter(earlier)
        #: None where the tries are known beforehand, or run on until the caller has enough.
        self._batches = Batches(engine, run) if "steps" in run or "round" in run else None
        #: The file's number of each episode that the batches have, by its seed.
        self._saved: dict[int, int] = {}
        if self._batches and stored and plan.done:
            episodes = self._first + np.arange(plan.done)
            seeds = stored.seeds(episodes=episodes).tolist()
            self._saved = dict(zip(seeds, episodes.tolist(), strict=True))
        elif self._batches:
            run["first_wave"] = self._batches.first_wave
        self._has_changed_policy: Callable[[], bool] = lambda: False

    def spec(self, number: int) -> EpisodeSpec:
        seed = seed_of(seeds_of(self._run), number)
        options = options_for(self._options, seed)
        return EpisodeSpec(self._first + number, seed, options, self._earlier_uses[seed])

    def act_again(self, frames: Frames, repeat: Repeat) -> None:
        """Have the policy act in a finished round, and save nothing."""
        assert self._batches
        if "seed" in self._run:
            self._count_saved(self._batches)
        if self._batches.is_reached:
            deque(self._episodes(self._sink(frames, Compressor(), range(0)), repeat), maxlen=0)
        elif repeat.on_difference:  # It was given up or selected from, and nobody knows where.
            repeat.on_difference()

    def record(self, frames: Frames, keep: Keep, repeat: Repeat) -> list[Traits]:
        """Returns the traits of the first episodes."""
        engine, plan, run, writer = self._engine, self._plan, self._run, self._writer
        if batches := self._batches:
            self._count_saved(batches)
        if "round" in run and not engine.workers:  # Those act with copies.
            self._has_changed_policy = watch_for_change(self._request.policy)
        has_idle_core = not (engine.workers or engine.pool.env_workers) and usable_cores() > 1
        compressor = ThreadedCompressor() if has_idle_core else Compressor()
        start = self._first + tried(run, plan.done)
        sink = self._sink(frames, compressor, range(start, start + _WATCHED))
        began, rows_before = time.monotonic(), writer.columns.rows
        keeper, watched = Keeper(keep, run, plan.done), list[Traits]()

        def show_saved() -> None:
            rate = (writer.columns.rows - rows_before) / (time.monotonic() - began)
            rejected = f", {run['rejected']:,} rejected" if "rejected" in run else ""
            figures = f"{rate:,.0f} frames/s, {writer.size / 1e6:,.1f} MB{rejected}"
            bar.set_postfix_str(figures, refresh=False)
            bar.update(min(saved(), total) - bar.n)

        def saved() -> int:
            return batches.gained if batches else writer.saved

        total = batches.wanted if batches else self._first + plan.total
        title = f"Round {run['round']}" if "round" in run else "Saved"
        unit = "step" if "steps" in run else "episode"
        bar = ProgressBar(title, total, engine.verbose, initial=saved(), unit=unit)
        with bar, compressor, contextlib.closing(self._episodes(sink, repeat)) as episodes:
            for episode in episodes:
                if episode is not None:
                    self._take(episode, keeper)
                    if episode.traits.start:
                        watched.append(episode.traits)
                    if keep is not None and not batches and keeper.kept == plan.total:
                        break
                if writer.commit_if_due():
                    show_saved()
            if keep is not None and not keeper.kept:
                raise keeper.hopeless()
            writer.commit()
            show_saved()
        return watched

    def _sink(self, frames: Frames, compressor: Compressor, watched: range) -> Recorders:
        pool = self._engine.pool
        budget = MEMORY_BUDGET / pool.num_envs
        buffer = partial(EpisodeBuffer, self._run["skip_keys"], budget, compressor, frames=frames)
        return Recorders(buffer, callable(self._options), bool(pool.seed_promise), watched)

    def _take(self, episode: Episode, keeper: Keeper) -> None:
        number, stored = episode.index - self._first, self._writer.before
        is_kept = keeper.takes(episode.columns)
        if "round" in self._run:  # It counts as made by whoever finishes it.
            now = self._request.settings
            self._run |= {
                "policy": now["policy"],
                "identity": now["identity"],
                "logger": now["logger"],
            }
        if "identity" in self._run:
            self._run["identity"] = with_files_read(self._run["identity"])
        if not is_kept:
            self._writer.note_progress()
            return
        # With keep or steps, how far the seeds would run was not known when the call was planned.
        if ("keep" in self._run or self._batches) and stored and self._earlier_uses[episode.seed]:
            self._request.check_no_repeat(stored, self._run, number, number + 1)
        dtypes = float_action_dtypes(episode.columns)
        if (known := self._run.setdefault("action_dtypes", dtypes)) != dtypes:
            wider = {k: np.promote_types(v, known.get(k, v)).name for k, v in dtypes.items()}
            self._run["action_dtypes"] = known | wider
        self._writer.add(episode.columns)
        if batches := self._batches:
            batches.add(number, episode.columns.rows - 1)
            if "steps" in self._run:
                self._run["episodes"] = keeper.kept + (not batches.is_reached)
            if (keeper.kept == 1 or batches.is_reached) and self._has_changed_policy():
                self._run["changes_policy"] = True

    def _count_saved(self, batches: Batches) -> None:
        if stored := self._writer.before:
            first_seed = seed_of(seeds_of(self._run), 0)
            for seed, episode in self._saved.items():
                batches.add(seed - first_seed, int(stored.lengths[episode]) - 1)

    def _differs_from_saved(self, episode: Episode) -> bool:
        """By what decides an episode. An env's other infos may hold timings or process ids."""
        stored, number = self._writer.before, self._saved.get(episode.seed)
        if stored is None or number is None:
            return False
        if episode.error or episode.columns.rows != stored.lengths[number]:
            return True
        columns, rows = columns_of(episode.columns), stored.episode_rows(number)
        return any(
            not np.array_equal(columns[name][:-1], stored.take(name, rows[:-1]), equal_nan=True)
            for name, kind in stored.kinds.items()
            if is_action(name) or name.startswith((OUTPUT, "observation", "reward"))
            if name in columns and kind.dtype.kind in "biuf" and not kind.is_frame
        )

    def _spec_in(self, tries: range, place: int) -> EpisodeSpec:
        return self.spec(tries[place])

    def _waves(self, done: int, failed: list[Episode]) -> Iterator[Iterator[Wave]]:
        """The waves that hold the tries from ``done`` on, for one run of the engine at a time."""
        engine, run = self._engine, self._run
        if self._batches:
            for tries in (each for each in self._batches if each.stop > done):
                if "round" in run:
                    check_room(run["round"], tries.stop)
                wanted = range(max(0, done - tries.start), len(tries))
                yield engine.waves(partial(self._spec_in, tries), len(tries), wanted)
            return
        count = MAX_EPISODES if "keep" in run else self._plan.total  # The caller stops at enough.
        while done < (total := tried(run, count + len(failed))):
            yield engine.waves(self.spec, total, range(done, total))
            done = total
        if len(failed) == done:
            raise hopeless(done, failed[-1])

    def _episodes(self, sink: SinkFactory, repeat: Repeat) -> Generator[Episode | None, None, None]:
        """The run's next ones. One that fails is listed in the run, and a later seed stands in."""
        engine, run, first, batches = self._engine, self._run, self._first, self._batches
        done = tried(run, self._plan.done)
        on_difference = repeat.on_difference
        failed: list[Episode] = []  # Since the last that worked. A hopeless job lists none of them.

        def list_failed() -> None:
            for each in failed:
                new = FailedEpisode(
                    episode=each.index - first, seed=each.seed, error=str(each.error)
                )
                run["errors"] = [*run.get("errors", ()), new]
            failed.clear()

        for waves in self._waves(0 if repeat.acts_again else done, failed):
            with engine.run(self._request.policy, waves, sink, on_error=self._on_error) as results:
                for result in results:
                    if result is None:
                        yield None
                    elif on_difference and self._differs_from_saved(result):
                        on_difference()
                        on_difference = None
                    elif result.index >= first + done and not (batches and batches.is_reached):
                        done = result.index - first + 1
                        if result.error:
                            failed.append(result)
                            if len(failed) == MAX_ERRORS_IN_A_ROW:
                                raise hopeless(len(failed), result)
                        else:
                            list_failed()
                            yield result
        list_failed()


def float_action_dtypes(rows: Rows) -> dict[str, str]:
    """A later run may widen the column, and a replay must give the env the dtype it had."""
    kinds = {key: column.kind for key, column in rows.columns.items() if is_action(key)}
    return {key: kind.dtype.name for key, kind in kinds.items() if kind.dtype.kind == "f"}
