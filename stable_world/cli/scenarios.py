"""The flags that stand for a scenario's fields, and the World or suite that they make."""

import contextlib
import inspect
import re
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import stable_world as sw
from stable_world.cli import inputs
from stable_world.errors import UsageError, unknown_name
from stable_world.scenario import FIELDS, Scenario, usual_episodes

#: Each function of ``sw.suites`` that makes one, with an example of its arguments.
_READY_MADE = {
    "builtin": "",
    "aloha": "",
    "dm_control": ":cheetah-run,walker-walk",
    "libero": ":spatial:openpi:0,1",
    "metaworld": ":MT10",
    "ogbench": ":antmaze-large-navigate-v0",
}
ENV_HELP = (
    "a Gymnasium id, a suite's .toml file, or suite:NAME[:ARGUMENT...], such as "
    f"suite:metaworld:MT10, where NAME is one of {', '.join(_READY_MADE)}"
)
#: Commands run more envs side by side than a World does, and more episodes.
_NUM_ENVS, _EPISODES = 8, 100


class _Flag(NamedTuple):
    """The field of a ``Scenario`` or its ``Compute`` that it gives, which also has the default."""

    field: str
    help: str
    #: Keywords of ``add_argument``.
    form: dict[str, Any]
    #: Makes the value of what was typed, given the flag's name for its errors.
    read: Callable[[Any, str], object] = lambda typed, _: typed


_N, _SIZE, _JSON = {"type": int, "metavar": "N"}, {"metavar": "HxW"}, {"metavar": "JSON"}
_ENVS = {
    "num_envs": _Flag("num_envs", f"how many envs run side by side (default: {_NUM_ENVS})", _N),
    "image": _Flag(
        "image_shape",
        "the size of frames: 48x64, 64 or none; by default {image}, or that of an env's cameras",
        _SIZE,
        inputs.image_shape,
    ),
    "video_size": _Flag("video_shape", "another size for videos", _SIZE, inputs.image_shape),
    "max_steps": _Flag(
        "max_episode_steps",
        "end an episode after N of the env's steps, in place of its own limit",
        {"metavar": "N"},
        inputs.step_limit,
    ),
    "action_repeat": _Flag("action_repeat", "how many of the env's steps an action lasts", _N),
    "history": _Flag("history_size", "how many steps a policy sees", _N),
    "workers": _Flag("workers", "processes that each run the policy", _N),
    "env_workers": _Flag("env_workers", "processes that step envs for one policy", _N),
    "gpus": _Flag("gpus", "the GPUs to spread the workers over", _N | {"nargs": "+"}),
    "backend": _Flag("backend", "what runs the workers", {"choices": ["process", "ray"]}),
    "env_args": _Flag("env_kwargs", inputs.ENV_ARGS_HELP, _JSON, inputs.json_object),
    "options": _Flag("options", "each reset's, as JSON or a JSON file", _JSON, inputs.json_object),
}
_SCORES = {
    "success": _Flag(
        "success",
        "the info key that means success, or terminated or truncated; by default the env's",
        {"metavar": "KEY"},
    ),
    "success_at": _Flag(
        "success_at",
        "the step at which it counts; by default as the env's benchmark has it, or else any",
        {"choices": ["any", "last"]},
    ),
    "stop_on_success": _Flag(
        "stop_on_success", "end an episode at its first success", {"action": BooleanOptionalAction}
    ),
    "tasks": _Flag("tasks", "a JSON file of starts in a dataset, in place of seeds", {}),
    "dataset": _Flag("dataset", "the tasks' dataset, if their file does not name it", {}),
    "budget": _Flag("eval_budget", "the most steps for a task; by default twice its offset", _N),
    "tolerance": _Flag("tolerance", "how far a start may be from its record", {"type": float}),
}


def add_flags(parser: ArgumentParser, image: str = "none", *, scores: bool = False) -> None:
    """A flag that is not typed stays None, so that a suite file's value holds."""
    groups = {
        "the envs, and where they run": _ENVS,
        "starts and success": _SCORES if scores else {},
    }
    for title, flags in groups.items():
        add = parser.add_argument_group(title).add_argument
        for name, flag in flags.items():
            default = FIELDS[flag.field].default
            is_shown = type(default) in (int, str) and "default" not in flag.help
            text = flag.help.format(image=image) + f" (default: {default})" * is_shown
            add(inputs.flag_name(name), default=None, help=text, **flag.form)
    parser.set_defaults(_flags=_ENVS | groups["starts and success"], _usual_image=image)


def is_suite(text: str) -> bool:
    return text.lower().endswith(".toml") or bool(re.match(r"suite:(?![^:]*-v)", text))


@contextlib.contextmanager
def subject_of(arguments: Namespace) -> Iterator["sw.World | sw.Suite"]:
    if is_suite(arguments.env):
        yield _suite_of(arguments)
    else:
        with world_of(arguments) as world:
            yield world


def episodes_for(subject: "sw.World | sw.Suite", typed: int | None) -> int:
    """How many a command scores a policy on."""
    scenarios = subject.values() if isinstance(subject, sw.Suite) else ()
    return usual_episodes(scenarios, _EPISODES) if typed is None else typed


def world_of(arguments: Namespace) -> "sw.World":
    inputs.import_env_module(arguments.env)
    return _framed(Scenario(arguments.env, **_usual(arguments) | _typed(arguments)), arguments)


def _suite_of(arguments: Namespace) -> "sw.Suite":
    """A scenario's own setting comes first, then a flag, then the file's default."""
    is_file = arguments.env.lower().endswith(".toml")
    suite = _loaded(arguments.env)
    scenarios = dict(sw.Suite(suite.with_defaults(**_typed(arguments)), **_usual(arguments)))
    shape = inputs.image_shape(arguments._usual_image)
    has_frames, is_alike = bool(shape), False
    for name, scenario in scenarios.items():
        if isinstance(scenario.env_name, str):
            inputs.import_env_module(scenario.env_name)
        if not shape or scenario.image_shape or "image_shape" in scenario.given:
            continue
        if not is_alike:  # A benchmark's envs all have cameras or none, and take long to make.
            with _framed(scenario.but(num_envs=1), arguments) as world:
                has_frames, is_alike = bool(world.scenario.image_shape), not is_file
        scenarios[name] = scenario.but(image_shape=shape) if has_frames else scenario
    return sw.Suite(scenarios)


def first_of(text: str) -> Scenario:
    """That of an env's id, or a suite's first."""
    scenario = next(iter(_loaded(text).values())) if is_suite(text) else Scenario(text)
    if isinstance(scenario.env_name, str):
        inputs.import_env_module(scenario.env_name)
    return scenario


def _loaded(text: str) -> "sw.Suite":
    return (sw.suites.load if text.lower().endswith(".toml") else _ready_made)(text)


def _ready_made(text: str) -> "sw.Suite":
    """Its function's positional arguments follow its name. One with commas is a list."""
    name, *typed = text.removeprefix("suite:").split(":")
    if re.fullmatch(r"MT\d+", name):
        name, typed = "metaworld", [name, *typed]
    if name not in _READY_MADE:
        raise unknown_name("suite", name, _READY_MADE)
    make = getattr(sw.suites, name)
    lists = ([int(n) if n.isdecimal() else n for n in each.split(",")] for each in typed)
    given = [each[0] if len(each) == 1 else each for each in lists]
    try:
        inspect.signature(make).bind(*given)
    except TypeError as error:
        raise UsageError(f"{text}: {error}. Write as in suite:{name}{_READY_MADE[name]}.") from None
    return make(*given)


def _framed(scenario: Scenario, arguments: Namespace) -> "sw.World":
    """With the command's usual frames, unless a size is given or the env has its own cameras."""
    shape = inputs.image_shape(arguments._usual_image)
    world = scenario.over({"image_shape": shape}).make_world()
    if shape and world.envs.cameras and "image_shape" not in scenario.given:
        world.close()
        return scenario.but(image_shape=None).make_world()
    return world


def _usual(arguments: Namespace) -> dict[str, Any]:
    return {"num_envs": _NUM_ENVS, "verbose": arguments.verbose}


def _typed(arguments: Namespace) -> dict[str, Any]:
    return {
        flag.field: flag.read(typed, inputs.flag_name(name))
        for name, flag in arguments._flags.items()
        if (typed := getattr(arguments, name)) is not None
    }
