"""``World.record_dataset``."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from stable_world.data.buffer import MEMORY_BUDGET, Episode, EpisodeBuffer
from stable_world.data.compression import Compressor, ThreadedCompressor
from stable_world.data.reader import DatasetReader
from stable_world.data.schema import UnstorableKeyError
from stable_world.data.stored_spaces import encode_space
from stable_world.data.writer import DatasetWriter
from stable_world.episode import EpisodeSpec, is_action
from stable_world.errors import name_list, unknown_name
from stable_world.policy.driver import describe_policy
from stable_world.progress import ProgressBar, notify
from stable_world.recording.plan import Plan, plan_recording
from stable_world.recording.rerun import check_same_behaviour
from stable_world.rollout.engine import Engine
from stable_world.rollout.episodes import checked_count, checked_options, checked_seed
from stable_world.rollout.process import usable_cores
from stable_world.settings import encode
from stable_world.vector.slot import Slot

_MODES = ("resume", "append", "overwrite")


class _Recorder:
    def __init__(self, make_buffer: Callable[[], EpisodeBuffer], spec: EpisodeSpec) -> None:
        self._buffer, self._spec = make_buffer(), spec

    def add(self, slot: Slot) -> None:
        self._buffer.add(slot.row)

    def finish(self, slot: Slot) -> tuple[int, Episode]:
        return self._spec.index, self._buffer.finish(self._spec.seed)

    def discard(self) -> None:
        pass


def record_dataset(
    engine: Engine,
    policy: Any,
    path: Path,
    episodes: int,
    seed: int | None,
    options: Any,
    mode: str,
    skip_keys: Sequence[str],
) -> Path:
    if mode not in _MODES:
        raise unknown_name("mode", mode, _MODES)
    episodes, seed, options = checked_count(episodes), checked_seed(seed), checked_options(options)
    skipped = sorted(name_list("skip_keys", skip_keys))
    settings = _settings(engine, policy, options, skipped, episodes)
    with DatasetWriter(path, overwrite=mode == "overwrite") as writer:
        plan = plan_recording(writer.before, settings, mode, episodes, seed, engine.verbose)
        if plan.done >= plan.total:
            notify(f"{path} already has {writer.saved} episodes.", engine.verbose)
            return path
        spec = _spec_maker(plan, options, writer.before)
        if plan.done and writer.before:
            check_same_behaviour(engine, policy, plan, spec, writer.before)
        writer.metadata["runs"] = plan.runs
        if not path.exists():
            writer.commit()  # Keeps the seed, and shows at once whether the disk takes a file.
        try:
            _record(engine, policy, plan, spec, skipped, writer)
        except UnstorableKeyError as error:
            plan.run["refused_key"] = error.key
            raise
    return path


def _settings(
    engine: Engine, policy: Any, options: Any, skipped: list[str], episodes: int
) -> dict[str, Any]:
    pool = engine.pool
    return {
        **engine.settings(),
        "options": encode(options or None),
        "policy": describe_policy(policy),
        "skip_keys": skipped,
        "spaces": {
            "observation": encode_space(pool.single_observation_space),
            "action": encode_space(pool.single_action_space),
        },
        "num_envs": pool.num_envs,
        "first_wave": min(pool.num_envs, episodes),
    }


def _spec_maker(
    plan: Plan, options: Any, stored: DatasetReader | None
) -> Callable[[int], EpisodeSpec]:
    first, seed = plan.run["first_episode"], plan.run["seed"]
    earlier_uses = Counter(stored.seeds()[:first].tolist() if stored else ())
    return lambda n: EpisodeSpec(first + n, seed + n, options, variant=earlier_uses[seed + n])


def _record(
    engine: Engine,
    policy: Any,
    plan: Plan,
    spec: Callable[[int], EpisodeSpec],
    skipped: list[str],
    writer: DatasetWriter,
) -> None:
    first = plan.run["first_episode"]
    waves = engine.waves(spec, plan.total, range(plan.done, plan.total))
    has_idle_core = not engine.workers and usable_cores() > 1
    compressor = ThreadedCompressor() if has_idle_core else Compressor()
    make_buffer = partial(EpisodeBuffer, skipped, MEMORY_BUDGET / engine.pool.num_envs, compressor)
    began, rows_before = time.monotonic(), writer.columns.rows

    def show_saved() -> None:
        rate = (writer.columns.rows - rows_before) / (time.monotonic() - began)
        bar.set_postfix_str(f"{rate:,.0f} frames/s, {writer.size / 1e6:,.1f} MB", refresh=False)
        bar.update(writer.saved - bar.n)

    with (
        ProgressBar("Saved", first + plan.total, engine.verbose, initial=writer.saved) as bar,
        compressor,
        engine.run(policy, waves, partial(_Recorder, make_buffer)) as results,
    ):
        for result in results:
            if result is not None and result[0] >= first + plan.done:
                _, episode = result
                plan.run.setdefault("action_dtypes", _float_action_dtypes(episode))
                writer.add(episode)
            if writer.commit_if_due():
                show_saved()
        writer.commit()
        show_saved()


def _float_action_dtypes(episode: Episode) -> dict[str, str]:
    """A later run may widen the column, and a replay must give the env the dtype it had."""
    kinds = {key: column.kind for key, column in episode.columns.items() if is_action(key)}
    return {key: kind.dtype.name for key, kind in kinds.items() if kind.dtype.kind == "f"}
