"""``World.record_dataset``: checks a call against its file, and reports on the outcome."""

from collections.abc import Sequence
from pathlib import Path

from stable_world import notices
from stable_world.core.episode import Keep
from stable_world.core.progress import notify, verbosity
from stable_world.core.seeds_and_options import (
    EpisodeOptions,
    checked_episode_options,
    checked_episodes,
)
from stable_world.data.codecs import check_same_codecs, checked_frames
from stable_world.data.schema import Frames, UnstorableKeyError
from stable_world.data.stored_spaces import encode_space
from stable_world.data.writing.writer import DatasetWriter
from stable_world.engine.engine import Engine
from stable_world.engine.failures import checked_on_error
from stable_world.engine.parts import env_parts, job_versions
from stable_world.engine.watch import ignored_seed_notice, ignores_seed, watch_notices
from stable_world.errors import UsageError, name_list, unknown_name, whole_number
from stable_world.identity import acting, identify_job
from stable_world.policy.base import PolicyLike
from stable_world.provenance import positions
from stable_world.provenance.policies import describe_policy
from stable_world.provenance.records import Run
from stable_world.provenance.settings import encode
from stable_world.record.job import Job
from stable_world.record.keeping import check_kept, keep_settings
from stable_world.record.plan import Request, tried
from stable_world.record.resuming import check_same_maker
from stable_world.record.rounds import (
    MAX_ROUND,
    Repeat,
    RoundRequest,
    check_room,
    has_had_round,
    is_before_rounds,
    starts_file,
)
from stable_world.success import SuccessRule

_MODES = ("resume", "append", "overwrite")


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
        stored, repeat = writer.before, Repeat()
        if round is not None:
            request = RoundRequest.of(request, round, writer.path, stored, engine.verbose)
        plan = request.plan(stored, engine.verbose)
        job = Job(engine, request, plan, options, handling, writer)
        if stored:
            check_same_codecs(stored.arrays.values(), frames, path)
        if isinstance(request, RoundRequest):
            repeat = request.arrive(plan, same_policy, acts_here=not engine.workers)
        elif stored and plan.done:
            if keep == "success":
                check_kept(stored, plan.run, plan.done)
            if not same_policy:
                check_same_maker(engine, request, plan, job.spec, stored, handling)
        if plan.done >= plan.total or tried(plan.run, plan.done) == tried(plan.run, plan.total):
            if repeat.acts_again:
                job.act_again(frames, repeat)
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
            watched = job.record(frames, keep, repeat)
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
