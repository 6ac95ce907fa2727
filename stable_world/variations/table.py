"""Which factors an env has, and which levels of them some reset options ask for."""

import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple

import gymnasium as gym

from stable_world import spaces
from stable_world.core.seeding import stream
from stable_world.errors import UsageError
from stable_world.quirks.gymnasium import wrappers_of

DRAWN, PINNED = "variation", "variation_values"
Kind = Literal["own", "physics", "scene", "pixels", "observation", "action", "instruction"]
Levels = dict[str, Any]
#: These change what an action does. They act from the first step on, so every start is the same.
DYNAMICS = ("physics", "action")


@dataclass(frozen=True)
class Factor:
    name: str
    kind: Kind
    #: What a level is.
    meaning: str
    #: From mild to severe, or for a multiplier from low to high.
    levels: tuple[Any, ...] = ()
    neutral: Any = 0.0
    least: float = 0.0
    most: float = math.inf
    #: Of one that is the env's own.
    space: Any = None

    @property
    def is_own(self) -> bool:
        return self.kind == "own"

    @property
    def is_visual(self) -> bool:
        return self.kind in ("scene", "pixels")

    def checked(self, level: Any) -> Any:
        """The level as episodes have it. Only its env can test an own factor's constraints."""
        if self.is_own:
            if isinstance(self.space, spaces.Factor):
                spaces.naming(self.name, self.space.in_range, level)
            return level
        if self.kind == "instruction":
            return _checked_instruction(level)
        number = level.item() if getattr(level, "shape", None) == () else level
        kind = type(self.neutral)
        is_number = isinstance(number, Real) and type(number) is not bool and math.isfinite(number)
        if not (is_number and self.least <= number <= self.most and kind(number) == number):
            span = f"{self.least:g} " + (f"to {self.most:g}" if self.most < math.inf else "up")
            what = "whole number" if kind is int else "number"
            raise UsageError(
                f"A level of {self.name!r} is one {what} from {span}, not {level!r}. It is "
                f"{self.meaning}."
            )
        return kind(number)

    def drawn(self, seed: int) -> Any:
        """A level short of the severest ones."""
        if self.kind == "instruction":
            return "blank"
        random, most = stream(seed, self.name), self.levels[-2]
        if self.neutral == 1:
            return math.exp(random.uniform(math.log(self.levels[1]), math.log(most)))
        return int(random.integers(most + 1)) if type(most) is int else random.uniform(0, most)


def _multiplier(name: str, kind: Kind, of: str, least: float = 0.0) -> Factor:
    return Factor(name, kind, f"a multiplier of {of}", (0.25, 0.5, 2.0, 4.0), 1.0, least)


def _delay(name: str, kind: Kind, what: str) -> Factor:
    return Factor(name, kind, f"the steps by which {what} late", (1, 2, 4, 8), 0, most=10_000)


_SLIGHT, _FULL = (0.05, 0.1, 0.2, 0.4), (0.1, 0.25, 0.5, 1.0)
_OF_MUJOCO = (
    _multiplier("mass", "physics", "each body's mass and inertia", least=1e-6),
    _multiplier("friction", "physics", "the friction of contacts"),
    _multiplier("damping", "physics", "the damping of joints and tendons"),
    _multiplier("gravity", "physics", "gravity"),
    _multiplier("strength", "physics", "each actuator's force and its limit"),
    _multiplier("light", "scene", "each light's brightness"),
    Factor("color", "scene", "the share of a random colour in each body's", _FULL, most=1),
    Factor("texture", "scene", "the share of a random pattern in each texture", _FULL, most=1),
    Factor("camera.position", "scene", "the metres by which each camera is moved", _SLIGHT),
    Factor("camera.angle", "scene", "the radians by which each is turned", _SLIGHT, most=math.pi),
    Factor("camera.fov", "scene", "a zoom in or out, by 1 plus the level", _FULL),
)
_OF_ANY_ENV = (
    Factor(
        "observation.noise",
        "observation",
        "the standard deviation of noise, in the observation's units",
        (0.01, 0.03, 0.1, 0.3),
    ),
    _delay("observation.delay", "observation", "observations and frames are"),
    Factor(
        "action.noise",
        "action",
        "the standard deviation of noise in half ranges, or the chance of a random choice",
        _FULL,
    ),
    _delay("action.delay", "action", "actions are"),
    Factor("pixels.noise", "pixels", "the standard deviation of noise, with white as 1", _SLIGHT),
    Factor("pixels.blur", "pixels", "the radius of a blur, in twentieths of the side", _FULL),
    Factor("pixels.occlusion", "pixels", "the share of each frame that is hidden", _SLIGHT, most=1),
)
_INSTRUCTION = Factor(
    "instruction", "instruction", '"blank", "other" or a list of texts', ("blank", "other"), None
)
OURS = {each.name: each for each in (*_OF_MUJOCO, *_OF_ANY_ENV, _INSTRUCTION)}


def variation_space_of(env: gym.Env) -> spaces.Dict | None:
    """The variation space of the env or of one of its wrappers, or None."""
    has_one = env.has_wrapper_attr("variation_space")
    return env.get_wrapper_attr("variation_space") if has_one else None


def factors_of(space: object, *, is_mujoco: bool, is_instructed: bool) -> dict[str, Factor]:
    """Those of a variation space, and then ours whose names it has not taken."""
    own = {
        name: Factor(name, "own", str(each), (), getattr(each, "init_value", None), space=each)
        for name, each in (spaces.factors(space) if space is not None else {}).items()
    }
    ours = _OF_MUJOCO * is_mujoco + _OF_ANY_ENV + (_INSTRUCTION,) * is_instructed
    return own | {each.name: each for each in ours if not spaces.members(own, each.name)}


def named(factors: Mapping[str, Factor], names: Iterable[str]) -> list[str]:
    """The factors that these names, groups or "all" mean. The env's own win."""
    own = [name for name, each in factors.items() if each.is_own]
    found = []
    for name in spaces.listed_names(names):
        members = spaces.members(own, name) or spaces.members(factors, name)
        if not members:
            raise _unknown(name, factors)
        found += [each for each in members if (name, each) != ("all", _INSTRUCTION.name)]
    return list(dict.fromkeys(found))


class Request(NamedTuple):
    #: The reset options that are for the env itself.
    options: Any
    #: The env's own factors that they name.
    own: list[str]
    levels: Levels


def names_factors(options: object) -> bool:
    return isinstance(options, Mapping) and bool(options.get(DRAWN) or options.get(PINNED))


def check_heard(options: object, *envs: Any) -> None:
    """Refuse a factor that the env would ignore: its plain score would pass for robustness."""
    for key in options if isinstance(options, Mapping) else ():
        is_misspelt = key in ("variations", "variation_value", "variations_values")
        if is_misspelt or (key in OURS and ("." in key or all(map(_is_gymnasiums, envs)))):
            raise UsageError(
                f"The option {key!r} would vary nothing. Give levels as options={{{PINNED!r}: "
                f"{{name: level}}}}, or factors to draw as options={{{DRAWN!r}: [name]}}."
            )


def _is_gymnasiums(env: Any) -> bool:
    """Anyone else's env or wrapper may have an option such as "mass"."""
    layers = (*wrappers_of(env), getattr(env, "unwrapped", env))
    return all(type(each).__module__.startswith("gymnasium.") for each in layers)


def split(factors: Mapping[str, Factor], options: Any, seed: int) -> Request:
    """What is the env's in an episode's options, and the checked level of each of our factors."""
    if not names_factors(options):
        return Request(options, [], {})
    drawn, pins = spaces.listed_names(options.get(DRAWN) or ()), options.get(PINNED) or {}
    pins = spaces.dotted(pins)
    is_exact = not drawn and pins.keys() <= factors.keys()  # The usual case, at every reset.
    names = list(pins) if is_exact else named(factors, [*drawn, *pins])
    own, levels = [name for name in names if factors[name].is_own], {}
    for name in pins.keys() - factors.keys():
        if not factors[(members := named(factors, [name]))[0]].is_own:
            raise UsageError(f"{name!r} is a group. Give a level to any of {', '.join(members)}.")
    for name in sorted(set(names) - set(own)):
        factor = factors[name]
        levels[name] = factor.checked(pins[name]) if name in pins else factor.drawn(seed)
    if not levels:
        return Request(options, own, {})
    theirs = {
        DRAWN: [name for name in drawn if spaces.members(own, name)],
        PINNED: {name: value for name, value in pins.items() if name not in levels},
    }
    # An empty list stays, since some envs then draw none of their usual factors.
    rest = {k: v for k, v in options.items() if k not in theirs or (k == DRAWN and not v)}
    return Request(rest | {key: each for key, each in theirs.items() if each} or None, own, levels)


def merged(options: Any, added: Any) -> Any:
    """The options with the factors of ``added``, which win over their own."""
    if not added:
        return options
    own, drawn = dict(options or {}), spaces.listed_names(added.get(DRAWN) or ())
    pins = spaces.dotted(own.get(PINNED) or {})
    pins = {k: v for k, v in pins.items() if not any(spaces.members([k], name) for name in drawn)}
    factors = {
        DRAWN: [*spaces.listed_names(own.get(DRAWN) or ()), *drawn],
        PINNED: pins | spaces.dotted(added.get(PINNED) or {}),
    }
    return own | {key: each for key, each in factors.items() if each}


def with_other_instructions(options: Any, others: Iterable[str]) -> Any:
    """The options with these texts in place of the level "other", if there are any."""
    pins = options.get(PINNED) if isinstance(options, Mapping) else None
    if isinstance(pins, Mapping) and pins.get("instruction") == "other" and (texts := [*others]):
        return {**options, PINNED: {**pins, "instruction": texts}}
    return options


def _checked_instruction(level: object) -> Any:
    are_texts = isinstance(level, list | tuple) and all(isinstance(each, str) for each in level)
    if level is None or (are_texts and level) or (isinstance(level, str) and level == "blank"):
        return level
    raise UsageError(
        f"The level of 'instruction' cannot be {level!r}. Give \"blank\", or a list of texts to "
        'draw from. "other" needs a suite of several instructions, and options that are a dict.'
    )


def _unknown(name: object, factors: Mapping[str, Factor]) -> UsageError:
    nearest = difflib.get_close_matches(str(name), factors, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    if ours := next(iter(spaces.members(OURS, name)), None):
        hint = " It needs a scenario with an instruction."
        if OURS[ours] is not _INSTRUCTION:
            hint = " It needs a MuJoCo env, and no vector simulator."
    return UsageError(f"Unknown variation {name!r}.{hint} This env has {', '.join(factors)}.")
