"""``World.record_dataset``."""

import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from stable_world import notices
from stable_world.core.episode import EpisodeSpec, Keep, is_action
from stable_world.core.progress import ProgressBar, notify, verbosity
from stable_world.core.seeds_and_options import (
    MAX_EPISODES,
    EpisodeOptions,
    checked_episode_options,
    checked_episodes,
    options_for,
    seed_of,
)
from stable_world.data.codecs import check_same_codecs, checked_frames
from stable_world.data.hdf5.compression import Compressor, ThreadedCompressor
from stable_world.data.schema import Frames, UnstorableKeyError
from stable_world.data.stored_spaces import encode_space
from stable_world.data.writing.buffer import MEMORY_BUDGET, EpisodeBuffer
from stable_world.data.writing.buffer import Episode as Rows
from stable_world.data.writing.writer import DatasetWriter
from stable_world.engine.engine import Engine
from stable_world.engine.failures import (
    MAX_ERRORS_IN_A_ROW,
    OnError,
    checked_on_error,
    hopeless,
)
from stable_world.engine.loop import Wave
from stable_world.engine.parts import env_parts, job_versions
from stable_world.engine.sink import Sink, SinkFactory, Step
from stable_world.engine.watch import ignored_seed_notice, ignores_seed, watch_notices
from stable_world.engine.workers.child import usable_cores
from stable_world.episode import Episode, Traits
from stable_world.errors import UsageError, name_list, unknown_name, whole_number
from stable_world.identity import acting, identify_job, with_files_read
from stable_world.identity.learners import watch_for_change
from stable_world.policy.base import PolicyLike
from stable_world.provenance import positions
from stable_world.provenance.policies import describe_policy
from stable_world.provenance.records import FailedEpisode, Run
from stable_world.provenance.settings import encode
from stable_world.record.batches import Batches
from stable_world.record.keeping import Keeper, check_kept, keep_settings
from stable_world.record.plan import Plan, Request, seeds_of, tried
from stable_world.record.resuming import check_same_maker
from stable_world.record.rounds import (
    MAX_ROUND,
    RoundRequest,
    check_room,
    has_had_round,
    is_before_rounds,
    starts_file,
)
from stable_world.record.sink import Recorders
from stable_world.success import SuccessRule

_MODES = ("resume", "append", "overwrite")
#: A fault of the env or the policy shows within this many episodes of a call.
_WATCHED = 256


def record_dataset(
    engine: Engine,
    policy: PolicyLike,
    path: Path,
    episodes: int | None,
    steps: int | None,
    round: int | None,
    seed: int | Sequence[int] | None,
    options: EpisodeOptions,
    mode: str,
    skip_keys: Sequence[str],
    on_error: str,
    frames: Frames,
    keep: Keep,
    same_policy: bool,
) -> Path:
    if mode not in _MODES:
        raise unknown_name("mode", mode, _MODES)
    if steps is not None and episodes is not None:
        raise UsageError(f"Give episodes or steps, not both: they are {episodes} and {steps}.")
    steps = None if steps is None else whole_number("steps", steps)
    round = None if round is None else whole_number("round", round, 0, MAX_ROUND)
    (episodes, seeds), options = checked_episodes(episodes, seed), checked_episode_options(options)
    if isinstance(seeds, list) and (steps or round is not None):
        raise UsageError("With steps or round, seed is one number, from which the others follow.")
    if round is not None and not steps:
        check_room(round, episodes)
    skipped, handling = sorted(name_list("skip_keys", skip_keys)), checked_on_error(on_error)
    settings = run_settings(engine, policy, options, SuccessRule().on(engine.pool))
    frames, size = checked_frames(frames), engine.pool.num_envs
    is_open_ended = keep is not None and not isinstance(seeds, list)
    settings |= {"skip_keys": skipped, "first_wave": size if is_open_ended else min(size, episodes)}
    settings |= keep_settings(keep)
    parts = {"policy": policy, **env_parts(engine), "options": options or None, "keep rule": keep}
    settings["identity"] = identify_job(parts)
    settings["versions"] = job_versions(engine, parts)
    own_limit = None if engine.pool.setup.max_episode_steps else settings["max_episode_steps"]
    request = Request(settings, policy, parts, mode, episodes, steps, seeds, own_limit)
    overwrite = mode == "overwrite" and (round is None or starts_file(path, round))
    is_checked = round is not None and has_had_round(path)
    with (
        verbosity(engine.verbose),
        DatasetWriter(path, overwrite=overwrite, is_checked=is_checked) as writer,
        acting(*parts.values()),
    ):
        stored, replays = writer.before, False
        if round is not None:
            request = RoundRequest.of(request, round, writer.path, stored, engine.verbose)
        plan = request.plan(stored, engine.verbose)
        job = _Recording(engine, request, plan, options, handling, writer)
        if stored:
            check_same_codecs(stored.arrays.values(), frames, path)
        if isinstance(request, RoundRequest):
            replays = request.arrive(plan, same_policy) and not engine.workers
        elif stored and plan.done:
            if keep == "success":
                check_kept(stored, plan.run, plan.done)
            if not same_policy:
                check_same_maker(engine, request, plan, job.spec, stored, handling)
        if plan.done >= plan.total or tried(plan.run, plan.done) == tried(plan.run, plan.total):
            if replays:
                job.replay()
            elif is_before_rounds(plan):
                positions.stand_before_rounds(writer.path)
            has = f"{writer.saved} episodes" if round is None else f"round {round}"
            notify(f"{path} already has {has}.", engine.verbose)
            return path
        if round is None:
            positions.forget(writer.path)
        writer.metadata["runs"] = plan.runs
        if not path.exists():
            writer.commit()  # Keeps the seed, and shows at once whether the disk takes a file.
        try:
            watched = job.record(frames, keep, replays)
        except UnstorableKeyError as error:
            plan.run["refused_key"] = error.key
            raise
    if ignores_seed(watched):
        notices.give(ignored_seed_notice(len({each.start for each in watched}), len(watched)))
    for each in watch_notices(watched, engine.pool):
        notices.give(each)
    if errors := plan.run.get("errors"):
        notices.warn(
            "env_failed",
            "The env failed in {count} episodes, which {path} leaves out, first at the seed {seed} "
            "with {error}. The run's entry in the dataset's metadata lists them under 'errors'.",
            count=len(errors),
            path=path,
            seed=errors[0]["seed"],
            error=errors[0]["error"],
        )
    return path


def run_settings(
    engine: Engine, policy: PolicyLike, options: EpisodeOptions, rule: SuccessRule
) -> Run:
    pool, own_test = engine.pool, {"test": rule.name} if rule.name else {}
    return {
        **engine.settings(),
        "success_rule": {"ends_on_success": rule.ends_on_success, "at": rule.at, **own_test},
        "options": encode(options or None),
        "policy": describe_policy(policy),
        "skip_keys": [],
        "spaces": {
            "observation": encode_space(pool.single_observation_space),
            "action": encode_space(pool.single_action_space),
        },
        "num_envs": pool.num_envs,
    }


class _Recording:
    """Takes the episodes that a plan lacks from the engine, and writes those that it keeps."""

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
        if self._batches and not plan.done:
            run["first_wave"] = self._batches.first_wave
        self._has_changed_policy: Callable[[], bool] = lambda: False

    def spec(self, number: int) -> EpisodeSpec:
        seed = seed_of(seeds_of(self._run), number)
        options = options_for(self._options, seed)
        return EpisodeSpec(self._first + number, seed, options, self._earlier_uses[seed])

    def replay(self) -> None:
        """Have the policy act in a finished round again, which changes it as it did then."""
        assert self._batches
        self._count_saved(self._batches)
        if self._batches.is_reached:  # Else it was given up, and nobody knows where.
            for waves in self._waves(0, []):
                with self._engine.run(
                    self._request.policy, waves, _Idle, on_error=self._on_error
                ) as ran:
                    deque(ran, maxlen=0)

    def record(self, frames: Frames, keep: Keep, replays: bool) -> list[Traits]:
        """Returns the traits of the first episodes. With ``replays``, saved ones run again too."""
        engine, plan, run, writer = self._engine, self._plan, self._run, self._writer
        if batches := self._batches:
            self._count_saved(batches)
        if "round" in run and not engine.workers:  # Those act with copies.
            self._has_changed_policy = watch_for_change(self._request.policy)
        has_idle_core = not (engine.workers or engine.pool.env_workers) and usable_cores() > 1
        compressor = ThreadedCompressor() if has_idle_core else Compressor()
        budget = MEMORY_BUDGET / engine.pool.num_envs
        buffer = partial(EpisodeBuffer, run["skip_keys"], budget, compressor, frames=frames)
        start, is_simulator = self._first + tried(run, plan.done), bool(engine.pool.seed_promise)
        watch = range(start, start + _WATCHED)
        sink = Recorders(buffer, callable(self._options), is_simulator, watch)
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
        with bar, compressor, contextlib.closing(self._episodes(sink, replays)) as episodes:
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

    def _take(self, episode: Episode, keeper: Keeper) -> None:
        number, stored = episode.index - self._first, self._writer.before
        is_kept = keeper.takes(episode.columns)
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
            episodes = self._first + np.arange(self._plan.done)
            seeds, lengths = stored.seeds(episodes=episodes), stored.lengths[episodes]
            for number, rows in zip(seeds - self._run["seed"], lengths, strict=True):
                batches.add(int(number), int(rows) - 1)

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

    def _episodes(self, sink: SinkFactory, replays: bool) -> Generator[Episode | None, None, None]:
        """The run's next ones. One that fails is listed in the run, and a later seed stands in."""
        engine, run, first, batches = self._engine, self._run, self._first, self._batches
        done = tried(run, self._plan.done)
        failed: list[Episode] = []  # Since the last that worked. A hopeless job lists none of them.

        def list_failed() -> None:
            for each in failed:
                new = FailedEpisode(
                    episode=each.index - first, seed=each.seed, error=str(each.error)
                )
                run["errors"] = [*run.get("errors", ()), new]
            failed.clear()

        for waves in self._waves(0 if replays else done, failed):
            with engine.run(self._request.policy, waves, sink, on_error=self._on_error) as results:
                for result in results:
                    if result is None:
                        yield None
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


class _Idle(Sink):
    def __init__(self, spec: EpisodeSpec) -> None:
        self._spec = spec

    def add(self, step: Step) -> bool:
        return True

    def finish(self, step: Step) -> Episode:
        return Episode(self._spec.index, self._spec.seed)


def float_action_dtypes(rows: Rows) -> dict[str, str]:
    """A later run may widen the column, and a replay must give the env the dtype it had."""
    kinds = {key: column.kind for key, column in rows.columns.items() if is_action(key)}
    return {key: kind.dtype.name for key, kind in kinds.items() if kind.dtype.kind == "f"}
