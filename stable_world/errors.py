"""The library's errors. Each message says what was given, what was expected and what to do."""

import contextlib
import difflib
import importlib
import numbers
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

__all__ = [
    "DatasetError",
    "EnvError",
    "MissingDependencyError",
    "NotFoundError",
    "PolicyServerError",
    "StableWorldError",
    "StableWorldWarning",
    "UsageError",
    "WorkerError",
]


class StableWorldError(Exception):
    """Base of every error that the library raises on purpose."""


class UsageError(StableWorldError, ValueError):
    """An argument, or a value from an env or a policy, that cannot be used."""


class DatasetError(StableWorldError, ValueError, OSError):
    """A dataset file that cannot be read or written as asked."""


class NotFoundError(StableWorldError, FileNotFoundError):
    """A file or folder that is not there."""


class WorkerError(StableWorldError, RuntimeError):
    """A worker that raised, hung, or died too often."""


class EnvError(StableWorldError, RuntimeError):
    """An env that failed in so many episodes in a row that ``on_error="continue"`` gave up."""


class PolicyServerError(StableWorldError, RuntimeError):
    """A policy server that is out of reach, gives no answer, or raised."""


class MissingDependencyError(StableWorldError, ImportError):
    """An extra or a system library that is not installed."""


class StableWorldWarning(UserWarning):
    """Something that may make a result mean less than it seems to."""


@contextlib.contextmanager
def noted(note: str) -> Iterator[None]:
    """Adds to any error where it happened."""
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


def unknown_name(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among ``known``, offering the nearest one."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Known: {', '.join(choices) or 'none'}."
    return UsageError(f"Unknown {kind} {name!r}. {hint}")


def whole_number(name: str, value: Any, minimum: int = 1, maximum: int | None = None) -> int:
    """``value`` as an int. NumPy integers pass; floats and booleans do not."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise UsageError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    if maximum is not None and int(value) > maximum:
        raise UsageError(f"{name} must be at most {maximum:,}, not {value}.")
    return int(value)


def name_list(what: str, given: Any) -> list[str]:
    """None, one name or several, as a list without repeats."""
    if given is None:
        return []
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{what} must be a name or a list of names, not {given!r}.")
    return list(dict.fromkeys(names))


def import_extra(module: str, extra: str = "", *, package: str = "") -> ModuleType:
    """Import an optional dependency, or name our extra or else the package that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        if package:
            words = f"This needs {module.partition('.')[0]} ({error}). Run: pip install {package}"
            raise MissingDependencyError(words) from error
        raise MissingDependencyError(
            f"This needs the {extra!r} extra ({error}). "
            f'In a checkout of stable-world, run: pip install ".[{extra}]"'
        ) from error
