"""The frames of a result's episodes: those that were kept, or else those of a replay."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import stable_world as sw
from stable_world.core.seeds_and_options import Options, options_for
from stable_world.data.reader import DatasetReader
from stable_world.data.reset_options import options_of
from stable_world.engine.engine import Engine
from stable_world.errors import UsageError
from stable_world.evaluate.episode_videos import Frames
from stable_world.evaluate.kept.episodes import Kept
from stable_world.evaluate.kept.replay import Film, replayed
from stable_world.evaluate.result import EvalResult
from stable_world.evaluate.starts import Starts, prepared, starts_of
from stable_world.provenance.records import EvaluationRecord
from stable_world.provenance.settings import action_repeat_of, decode, holds_objects
from stable_world.scenario import COMPUTE, OF_JOB, Scenario
from stable_world.viewer.footage import is_picture

#: Holds the envs of a replay for a while, and gives the starts of the episodes on them.
Stage = contextlib.AbstractContextManager[tuple[Engine, Starts]]
_PASS_WORLD = "Pass a World of its env as world= (--env)."


def cameras_of(reader: DatasetReader) -> list[str]:
    """The pictures that a file has, if any is more than a goal."""
    names = [name for name, kind in reader.kinds.items() if is_picture(name, kind)]
    views = [name for name in names if reader.kinds[name].is_frame or name.startswith("pixels")]
    shown = [name for name in views if not name.startswith("goal")]
    return shown and shown + ["goal"] * ("goal" in names)


def films(
    kept: Kept, wanted: Sequence[int], stage: Callable[[], Stage]
) -> Iterator[tuple[int, Film]]:
    """Whatever stops a replay becomes the sentence of the episodes that are left."""
    reader, left = kept.reader(), dict.fromkeys(wanted)
    if cameras := cameras_of(reader):
        for index in left:
            frames = Frames()
            for row in reader.episode_rows(kept.numbers[index]):
                frames.add(*reader.read_rows([row], cameras))
            yield index, frames
    elif left:
        try:
            with stage() as (engine, starts):
                for index, film in replayed(kept, list(left), engine, starts):
                    del left[index]
                    yield index, film
        except Exception as error:
            yield from ((index, f"There is no replay. {error}") for index in left)


@contextlib.contextmanager
def stage_of(
    result: EvalResult, given: "sw.World | Scenario | None"
) -> Iterator[tuple[Engine, Starts]]:
    """On the user's World if it has frames, or else on an env that is made for the purpose."""
    kept, settings = result.kept_episodes(), result.settings
    with contextlib.ExitStack() as stack:
        world = given
        if isinstance(world, sw.World) and not world.begin_job().pool.film_shape:
            world = world.scenario
        if not isinstance(world, sw.World):
            scenario = world or kept.scenario or _stored_scenario(settings)
            if (repeat := action_repeat_of(settings)) > 1:  # The limit may cut an action short.
                limit = None if "tasks" in settings else settings["max_episode_steps"]
                scenario = scenario.over({"action_repeat": repeat, "max_episode_steps": limit})
            world = stack.enter_context(_for_replay(scenario, kept).make_world())
        engine, own = world.begin_job(), world.scenario
        if kept.scenario is None:
            scenario = own.but(**_stored_starts(own, kept, settings))
        else:
            scenario = own.but(**{name: kept.scenario.given.get(name) for name in OF_JOB})
        yield engine, starts_of(scenario, engine, kept.count)


def _for_replay(scenario: Scenario, kept: Kept) -> Scenario:
    given = {name: value for name, value in scenario.given.items() if name not in COMPUTE}
    shape = scenario.video_shape or kept.remake.get("video_shape")
    return Scenario(scenario.env_name, **given | {"video_shape": shape}, verbose=0)


def _stored_scenario(settings: EvaluationRecord) -> Scenario:
    """A file may name a registered env or one of a ready-made suite, and no other code."""
    env, view = settings["env"], settings["view"]
    wrappers = [each for each in env.get("wrappers", ()) if "'Instructed'" not in str(each)]
    source: Any = env["id"]
    if factory := env.get("factory"):
        source = sw.suites.ENV_MAKERS.get(decode(factory, strict=False))
    if wrappers or not source or ":" in env["id"] or holds_objects(env["arguments"]):
        raise UsageError(f"Its env was made or wrapped by code that no file holds. {_PASS_WORLD}")
    limit = None if "tasks" in settings else settings["max_episode_steps"]
    seen = {name: view[name] for name in ("image_shape", "goal_conditioned")}
    return Scenario(source, env_kwargs=decode(env["arguments"]), max_episode_steps=limit, **seen)


def _stored_starts(scenario: Scenario, kept: Kept, settings: EvaluationRecord) -> dict[str, Any]:
    """The job may have varied the scenario's, or chosen among them. A file has no ``callables``."""
    tasks: Any = settings.get("tasks")
    if tasks:
        listed = (tasks[name] for name in ("episodes_idx", "start_steps", "goal_offset_steps"))
        dataset = scenario.dataset if scenario.tasks is None else prepared(scenario).dataset
        return {
            "tasks": sw.Tasks(*listed),
            "dataset": kept.remake.get("dataset") if dataset is None else dataset,
            "tolerance": kept.remake.get("tolerance"),
            "eval_budget": settings["max_episode_steps"],
            "options": decode(settings.get("options")),
        }
    reader = kept.reader()
    numbers = {seed: number for number, seed in enumerate(reader.seeds().tolist())}

    def options(seed: int) -> Options:
        try:
            return options_of(reader, numbers.get(seed, 0))
        except UsageError:  # They hold an object that no file can.
            if scenario.options is None:
                raise
            return options_for(scenario.options, seed)

    return {"options": options}
