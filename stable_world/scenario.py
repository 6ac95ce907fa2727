"""What to run: all that decides episodes and their scores, and the compute that they run on."""

# ruff: noqa: RUF009 (_setting makes a field)

import functools
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, TypeVar, cast

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from numpy.typing import ArrayLike
from PIL.Image import Image

import stable_world as sw
from stable_world.core.seeds_and_options import EpisodeOptions, check_depth, checked_episode_options
from stable_world.errors import UsageError, name_list, unknown_name, whole_number
from stable_world.provenance.records import ProtocolRecord, Provenance, ScenarioRecord
from stable_world.provenance.settings import action_repeat_of, installed_versions
from stable_world.success import SuccessRule, SuccessTest

Wrapper = Callable[[gym.Env], gym.Env]
Transform = Callable[[Image], ArrayLike]
Callables = Sequence[Mapping[str, Any]] | None
MAX_ENVS, MAX_SIDE, MAX_HISTORY = 65_536, 8192, 100_000
#: The World's positional parameters after the env.
_POSITIONAL = (
    *("num_envs", "image_shape", "goal_transform", "image_transform", "seed", "history_size"),
    *("frame_skip", "max_episode_steps", "verbose", "extra_wrappers", "goal_conditioned"),
)
_Value = TypeVar("_Value")
#: Is given a field's name and a value, and returns that value as the field holds it.
_Check = Callable[[str, Any], object]


def _setting(default: _Value, check: _Check | None = None, *, of_job: bool = False) -> _Value:
    """A field. One ``of_job`` is also an argument of jobs, where None means that none is given."""
    return cast(_Value, field(default=default, metadata={"check": check, "of_job": of_job}))


def _of_kind(kind: Any, words: str) -> _Check:
    def check(name: str, value: object) -> object:
        if not isinstance(value, kind):
            raise UsageError(f"{name} must be {words}, not {value!r}.")
        return value

    return check


_text, _function = _of_kind(str, "text"), _of_kind(Callable, "a function")
_count = partial(whole_number, minimum=0)


def _switch(name: str, value: object) -> bool:
    if value not in (True, False):
        raise UsageError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _shape(name: str, shape: Any) -> tuple[int, int]:
    if not hasattr(shape, "__len__") or len(shape) != 2:
        raise UsageError(f"{name} is (height, width), not {shape!r}.")
    height, width = (whole_number(f"Each side of {name}", n, maximum=MAX_SIDE) for n in shape)
    return height, width


def _wrappers(name: str, given: Any) -> tuple[object, ...]:
    listed: Any = _of_kind(Sequence, "a list of wrappers")(name, given or ())
    return tuple(_function(f"Each of {name}", each) for each in listed)


def _tolerance(name: str, given: Any) -> object:
    if isinstance(given, bool) or not (isinstance(given, numbers.Real) and float(given) >= 0):
        raise UsageError(f"{name} must be a number of at least 0, not {given!r}.")
    return given


def _tasks(name: str, given: object) -> object:
    if isinstance(given, str | os.PathLike):
        return sw.Tasks.load(given)
    return _of_kind(sw.Tasks, "from sw.sample_tasks or sw.Tasks, or their file")(name, given)


def checked_range(given: Sequence[float], wrong: str) -> tuple[float, float]:
    pair = list(given) if hasattr(given, "__len__") and len(given) == 2 else []
    are_numbers = all(isinstance(each, numbers.Real) and math.isfinite(each) for each in pair)
    if not (pair and are_numbers and pair[0] < pair[1]):
        raise UsageError(f"{wrong}, not {given!r}.")
    return float(pair[0]), float(pair[1])


def _range(name: str, given: Any) -> tuple[float, float]:
    return checked_range(given, f"{name} is two numbers, the lower first")


def env_arguments(env_kwargs: object, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The env's arguments: those in ``env_kwargs``, and those given as plain keywords."""
    env_kwargs = {} if env_kwargs is None else env_kwargs
    if not isinstance(env_kwargs, Mapping) or not all(isinstance(key, str) for key in env_kwargs):
        raise UsageError(f"env_kwargs must be a dict of the env's arguments, not {env_kwargs!r}.")
    if twice := sorted(env_kwargs.keys() & keywords.keys()):
        raise UsageError(f"Give {', '.join(twice)} in env_kwargs or as a keyword, not as both.")
    check_depth("env_kwargs", arguments := {**env_kwargs, **keywords})
    return arguments


@dataclass(frozen=True)
class Compute:
    """Where episodes run, as the ``World``'s arguments say. No episode depends on it."""

    num_envs: int = _setting(1, partial(whole_number, maximum=MAX_ENVS))
    workers: int = _setting(0, _count)
    env_workers: int = _setting(0, _count)
    backend: str = "process"
    worker_timeout: float = 300
    worker_resources: dict[str, Any] | None = None
    gpus: Sequence[int] | None = None
    seed: int = _setting(2349867, lambda name, seed: _count(name, 0 if seed is None else seed))
    verbose: int = 1


@dataclass(frozen=True)
class Protocol:
    """How a benchmark's own project evaluates. A ``Scenario`` takes it as ``protocol``.

    Args:
        name: What results and reports call it.
        episodes: How many an evaluation or a comparison runs in each scenario, unless it is told.
        starts: How many starts the benchmark lists, if it does. The env's ``reset`` must take the
            one whose number is its seed modulo this. Intervals allow for episodes that share one.
        packages: Those of the simulator, as pip names them. Their versions are stored.
        settings: Keywords of ``Scenario``, such as ``max_episode_steps`` and ``success_at``. A
            scenario, its suite or a job may give others, and the result then lists them as changed.
    """

    name: str
    episodes: int
    starts: int | None = None
    packages: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        whole_number("A protocol's episodes", self.episodes)
        whole_number("A protocol's starts", 1 if self.starts is None else self.starts)
        if unknown := self.settings.keys() - _OF_PROTOCOL:
            raise unknown_name("setting of a protocol:", min(unknown), _OF_PROTOCOL)
        object.__setattr__(self, "packages", name_list("packages", self.packages))
        object.__setattr__(self, "settings", _checked(self.settings))


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Scenario:
    """An env with all that decides its episodes and their scores. A ``Suite`` names several.

    What it does not give is taken from its suite or its protocol, or else is as for a ``World``.

    Args:
        env_name: A Gymnasium id, a function that makes the env, a vector simulator, or a function
            that makes one. A simulator keeps its own ``num_envs``, and one that is given as an
            instance is never closed.
        positional: The ``World``'s further positional arguments, from ``num_envs`` on.
        arguments: Any of the ``World``'s keywords, such as ``env_kwargs``, and of the attributes
            below. Any other goes to the env.

    Attributes:
        instruction: The text that a policy sees as ``infos["task"]``. An entry of that name from
            the env becomes ``env.task``.
        autoreset: For a vector simulator, as for ``World.from_vector_env``.
        options: As for ``World.evaluate``, like ``success``, ``success_at`` and
            ``stop_on_success``.
        tasks: Starts from a dataset, or their JSON file, in place of seeded episodes. With them go
            ``dataset``, ``eval_budget``, ``callables`` and ``tolerance``, as for ``compare``.
        protocol: The ``sw.suites.Protocol`` of the benchmark that it is part of.
        group: Reports also sum up the scenarios of each group.
        reference_scores: The ``(low, high)`` values of the metric that count as 0 and 1 when
            scenarios are averaged, such as a random policy's and an expert's.

    Raises:
        UsageError: An argument is of the wrong kind or out of range.
    """

    # The env.
    env_name: Any
    env_kwargs: Mapping[str, Any]
    max_episode_steps: int | None = _setting(None, whole_number)
    action_repeat: int = _setting(1, whole_number)
    pre_wrappers: Sequence[Wrapper] = _setting((), _wrappers)
    extra_wrappers: Sequence[Wrapper] = _setting((), _wrappers)
    autoreset: str | None = _setting(None, _text)
    # What a policy and a video see of it.
    image_shape: tuple[int, int] | None = _setting(None, _shape)
    video_shape: tuple[int, int] | None = _setting(None, _shape)
    image_transform: Transform | None = _setting(None, _function)
    goal_transform: Transform | None = _setting(None, _function)
    goal_conditioned: bool = _setting(True, _switch)
    history_size: int = _setting(1, partial(whole_number, maximum=MAX_HISTORY))
    frame_skip: int = _setting(1, whole_number)
    instruction: str | None = _setting(None, _text)
    # How its episodes start.
    options: EpisodeOptions = _setting(None, lambda _, o: checked_episode_options(o), of_job=True)
    tasks: "sw.Tasks | None" = _setting(None, _tasks, of_job=True)
    dataset: Any = _setting(None, of_job=True)
    eval_budget: int | None = _setting(None, whole_number, of_job=True)
    callables: Callables = _setting(None, of_job=True)
    tolerance: float | None = _setting(None, _tolerance, of_job=True)
    # How they are scored.
    success: SuccessTest = _setting(None, of_job=True)
    success_at: str | None = _setting(None, of_job=True)
    stop_on_success: bool = _setting(False, _switch, of_job=True)
    protocol: Protocol | None = _setting(None, _of_kind(Protocol, "a sw.suites.Protocol"))
    group: str | None = _setting(None, _text, of_job=True)
    reference_scores: tuple[float, float] | None = _setting(None, _range, of_job=True)

    def __init__(self, env_name: Any, *positional: object, **arguments: Any) -> None:
        named = dict(zip(_POSITIONAL, positional, strict=False))
        if len(positional) > len(_POSITIONAL) or named.keys() & arguments.keys():
            raise UsageError(f"After the env come at most {', '.join(_POSITIONAL)}, each once.")
        given = _checked(named | arguments)
        own = {name: value for name, value in given.items() if name not in COMPUTE}
        vars(self).update({"env_kwargs": {}} | _with_protocol(own), env_name=env_name, _given=given)

    def __repr__(self) -> str:
        given = "".join(f", {name}={value!r}" for name, value in self.given.items())
        return f"Scenario({self.env_name!r}{given})"

    def make_world(self) -> "sw.World":
        """Make a World of this scenario, whose jobs follow it. Close it after use."""
        return sw.World.of(self)

    @property
    def given(self) -> dict[str, Any]:
        """The arguments that it was given. The rest is left to a suite.

        :meta private:
        """
        return dict(vars(self)["_given"])

    @property
    def compute(self) -> Compute:
        """:meta private:"""
        return Compute(**{name: value for name, value in self.given.items() if name in COMPUTE})

    @property
    def rule(self) -> SuccessRule:
        """:meta private:"""
        return SuccessRule(self.success, self.success_at, self.stop_on_success)

    @property
    def film_shape(self) -> tuple[int, int] | None:
        """The size of a view in videos, unless only the env's cameras give one.

        :meta private:
        """
        return self.video_shape or self.image_shape

    def over(self, defaults: Mapping[str, Any]) -> "Scenario":
        """With these where it gives nothing. The env's arguments are merged key by key.

        :meta private:
        """
        merged = (below := _checked(defaults)) | self.given
        if "env_kwargs" in below:
            merged["env_kwargs"] = {**below["env_kwargs"], **self.env_kwargs}
        return Scenario(self.env_name, **merged)

    def but(self, **changes: Any) -> "Scenario":
        """With these in place of its own, as a variation has other ``options``.

        :meta private:
        """
        return Scenario(self.env_name, **changes).over(self.given)

    def resolved(self, made: EnvSpec | None) -> "Scenario":
        """What another process needs to make the env, whose id it may not have registered.

        Args:
            made: The spec of an env that this scenario has made here.

        :meta private:
        """
        is_known = isinstance(self.env_name, str) and self.env_name in gym.registry
        env: Any = gym.spec(self.env_name) if is_known else self.env_name
        if callable(env) and made and made.id in gym.registry:
            env = _registering(env, gym.registry[made.id])
        return Scenario(
            env, **{k: v for k, v in self.given.items() if k not in {*COMPUTE, *OF_JOB}}
        )

    def check(self) -> None:
        """Refuse settings that do not go together. Until now, a suite could still add to them.

        :meta private:
        """
        if self.image_shape is None and self.image_transform is not None:
            raise UsageError("image_transform needs frames: pass image_shape=(height, width).")
        if (self.history_size - 1) * self.frame_skip >= MAX_HISTORY:
            raise UsageError(
                f"history_size={self.history_size} with frame_skip={self.frame_skip} spans more "
                f"than the limit of {MAX_HISTORY:,} steps. Lower one of them."
            )
        self.rule  # noqa: B018 (a rule checks itself)

    def check_keep(self, keep: object) -> None:
        """Refuse a recording that would keep successes by another rule than this one's.

        :meta private:
        """
        if keep == "success" and (self.success or self.success_at):
            raise UsageError(
                "keep='success' goes by the env's own signal, not by a scenario's success= or "
                "success_at=. Give keep a function of the episode."
            )

    def check_repeat(self, recorded: Provenance, source: object) -> None:
        """Refuse recorded steps that lasted otherwise than its own. Imported ones do not say.

        :meta private:
        """
        if "env" in recorded and (repeat := action_repeat_of(recorded)) != self.action_repeat:
            raise UsageError(
                f"{source} was recorded with action_repeat={repeat}, not {self.action_repeat}. "
                f"Make the World with action_repeat={repeat} (--action-repeat {repeat})."
            )

    def record(self) -> ScenarioRecord:
        """:meta private:"""
        scores = self.reference_scores
        return {"group": self.group, "reference_scores": list(scores) if scores else None}

    def protocol_record(self) -> ProtocolRecord | None:
        """:meta private:"""
        if (protocol := self.protocol) is None:
            return None
        usual = Scenario("", protocol=protocol)
        watched = dict.fromkeys([*protocol.settings, *_DECIDE_SCORES])
        return {
            "name": protocol.name,
            "episodes": protocol.episodes,
            "starts": protocol.starts,
            "versions": installed_versions(protocol.packages),
            "changed": [name for name in watched if getattr(self, name) != getattr(usual, name)],
        }


FIELDS = {each.name: each for each in (*fields(Scenario), *fields(Compute))}
COMPUTE = [each.name for each in fields(Compute)]
OF_JOB = [name for name, each in FIELDS.items() if each.metadata.get("of_job")]
_OF_PROTOCOL = [name for name in FIELDS if name not in (*COMPUTE, "env_name", "env_kwargs")]
#: A result that has others of these than its protocol is not the benchmark's number.
_DECIDE_SCORES = ("max_episode_steps", "options", "success", "success_at")


def usual_episodes(scenarios: Iterable[Scenario], otherwise: int = 10) -> int:
    """How many a job runs unless it is told: the most that a protocol asks for."""
    return max((each.protocol.episodes for each in scenarios if each.protocol), default=otherwise)


def _checked(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Each value as its field holds it. Keywords that no field has join ``env_kwargs``."""
    given, for_env = {}, {}
    for name, value in arguments.items():
        if name not in FIELDS or name == "env_name":
            for_env[name] = value
        elif not (name in (*OF_JOB, "instruction") and value is None):
            check = FIELDS[name].metadata.get("check")
            is_unset = value is None and FIELDS[name].default is None
            given[name] = value if check is None or is_unset else check(name, value)
    if env_kwargs := env_arguments(given.pop("env_kwargs", None), for_env):
        given["env_kwargs"] = env_kwargs
    return given


def _with_protocol(given: Mapping[str, Any]) -> dict[str, Any]:
    """Its protocol's settings where it gives none, but for a stop that its own rule out."""
    usual = dict(given["protocol"].settings) if given.get("protocol") else {}
    if given.get("success_at") == "last":
        usual.pop("stop_on_success", None)
    limit = given.get("max_episode_steps") or usual.get("max_episode_steps")
    return {**usual, **given, "max_episode_steps": limit}


def _registering(factory: Callable[..., gym.Env], spec: EnvSpec) -> Callable[..., gym.Env]:
    @functools.wraps(factory, updated=())
    def make(**arguments: Any) -> gym.Env:
        gym.registry.setdefault(spec.id, spec)
        return factory(**arguments)

    return make
