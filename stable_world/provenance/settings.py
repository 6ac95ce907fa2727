"""Settings as JSON: how they are stored, read back, and told apart."""

import functools
import importlib.metadata
import inspect
import json
import math
import os
import platform
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from enum import Enum
from typing import Any

import numpy as np

from stable_world.core.digests import Digest
from stable_world.errors import UsageError

Record = Mapping[str, object]
_UNSET = "not set"


def name_of(thing: object) -> str:
    """The name of a function or class, or of an object's class. It is the same in any process."""
    if isinstance(thing, functools.partial):
        return name_of(thing.func)
    return str(getattr(thing, "__name__", type(thing).__name__))


def encode(value: Any) -> Any:
    """``value`` as strict JSON. Arrays keep their dtype; other objects leave only their name."""
    if (
        type(value) is np.ndarray
        and value.dtype.char in "?bBhHiIlLefd"
        and np.isfinite(value).all()
    ):
        return {"__array__": value.tolist(), "dtype": value.dtype.name}  # As below, but quick.
    if isinstance(value, Enum):
        return {"__object__": str(value)}
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"__float__": str(value)}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: encode(item) for key, item in value.items()}
        return {"__items__": [encode(pair) for pair in value.items()]}
    if isinstance(value, Set):
        return sorted((encode(item) for item in value), key=json.dumps)
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [encode(item) for item in value]
    if isinstance(value, functools.partial):
        return {"__object__": name_of(value), "arguments": encode([value.args, value.keywords])}
    if hasattr(value, "__array__") and not inspect.isclass(value):
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        return {"__array__": encode(array.tolist()), "dtype": array.dtype.name}
    return {"__object__": name_of(value)}


def decode(value: Any, *, strict: bool = True) -> Any:
    """Undo ``encode``. An object that left only its name is an error, or else stays that name."""
    if isinstance(value, list):
        return [decode(item, strict=strict) for item in value]
    if not isinstance(value, dict):
        return value
    if "__float__" in value:
        return float(value["__float__"])
    if "__items__" in value:
        pairs = decode(value["__items__"], strict=strict)
        return {tuple(key) if isinstance(key, list) else key: item for key, item in pairs}
    if "__array__" in value:
        dtype = str if value["dtype"].startswith("str") else value["dtype"]
        return np.array(decode(value["__array__"], strict=strict), dtype=dtype)
    if "__object__" in value:
        if strict:
            raise UsageError(
                f"The stored settings hold a Python object ({value['__object__']}), which cannot "
                "be rebuilt. Use numbers, text, lists, dicts and arrays in options and arguments."
            )
        return value["__object__"]
    return {key: decode(item, strict=strict) for key, item in value.items()}


def holds_objects(encoded: object) -> bool:
    """Whether anything in it left only its name."""
    if isinstance(encoded, dict):
        return "__object__" in encoded or holds_objects(list(encoded.values()))
    return isinstance(encoded, list) and any(map(holds_objects, encoded))


def digest(encoded: object) -> str:
    """A short digest of encoded settings."""
    return Digest(json.dumps(encoded, sort_keys=True).encode()).short()


def differences(stored: object, given: object, path: str = "") -> list[str]:
    """One phrase for each place where two encoded settings differ."""
    if isinstance(stored, dict) and isinstance(given, dict) and "__array__" not in stored:
        return [
            phrase
            for key in dict.fromkeys([*stored, *given])
            for phrase in differences(
                stored.get(key, _UNSET), given.get(key, _UNSET), f"{path}.{key}" if path else key
            )
        ]
    return [] if stored == given else [f"{path} was {_brief(stored)}, and is now {_brief(given)}"]


def only(keys: Iterable[str], record: Record) -> dict[str, object]:
    return {key: record.get(key) for key in keys}


def action_repeat_of(settings: Mapping[str, Any]) -> int:
    return int(settings.get("env", {}).get("action_repeat", 1))


def _brief(value: object) -> str:
    text = _UNSET if value is _UNSET else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:77]}..."


def package_versions(*others: str) -> dict[str, str]:
    """The versions of Python and of the loaded packages that episodes may depend on."""
    names = ("stable_world", "gymnasium", "numpy", "h5py", "mujoco", "pymunk", "torch", *others)
    loaded = {name: version for name in names if (version := _version(name))}
    return {"python": platform.python_version(), **loaded}


def installed_versions(packages: Iterable[str]) -> dict[str, str]:
    """Of those that are installed, by the names that pip has for them."""
    return {name: version for name in packages if (version := _installed_version(name))}


def _version(name: str) -> str:
    """Empty for what is not loaded, or is no installed package."""
    if name not in sys.modules or name in sys.stdlib_module_names:
        return ""
    return str(getattr(sys.modules[name], "__version__", None) or _installed_version(name))


@functools.cache
def _installed_version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return ""
