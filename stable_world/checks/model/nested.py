"""Nested values, taken apart into leaves that are named by their path."""

import copy
import enum
import inspect
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution, Transform

from stable_world.errors import UsageError
from stable_world.quirks.torch import own_attributes, parameters_of

_Plain = int | float | complex | str | bytes | enum.Enum | Set | None
#: What can be compared as it is.
Leaf = torch.Tensor | np.ndarray | np.generic | _Plain
#: Stands for a container with nothing in it, which can be lost like any other value.
EMPTY = "(empty)"
_NAMED_BY_TEXT = (os.PathLike, torch.device, torch.dtype, np.dtype)
# How far the search for a model's attributes goes into what is not a module, such as a dataset.
_SEARCH_DEPTH, _SEARCH_WIDTH = 3, 256


def leaves(value: Any, path: str = "") -> dict[str, Leaf]:
    """Every tensor, array and plain value in ``value``, by a path such as ``state[0].loc``.

    Nothing is copied, and nothing is passed over: what cannot be compared is an error.
    """
    found: dict[str, Leaf] = {}
    for name, leaf in _walk(value, path, ()):
        if name in found:
            raise UsageError(f"Two values both go by the path {name!r}. Rename one of them.")
        found[name] = leaf
    return found


def copied(found: Mapping[str, Leaf]) -> dict[str, Leaf]:
    """Leaves as they are now, whatever is later written into their memory."""
    return {
        path: leaf.detach().to("cpu", copy=True) if torch.is_tensor(leaf) else copy.copy(leaf)
        for path, leaf in found.items()
    }


def attributes(value: Any, path: str = "", depth: int = _SEARCH_DEPTH) -> dict[str, Leaf]:
    """The leaves that a model keeps: parameters, all buffers, and plain attributes."""
    if _is_leaf(value):
        return {path: value}
    if isinstance(value, torch.nn.Module):
        # The modules in one flat pass, since they may refer to each other.
        parts = {
            _joined(prefix, name): part
            for prefix, module in value.named_modules()
            for name, part in own_attributes(module).items()
        }
    else:
        parts = {} if isinstance(value, torch.optim.Optimizer) else _parts(value) or {}
        parts = parts if len(parts) <= _SEARCH_WIDTH else {}
    return {
        name: leaf
        for key, part in parts.items()
        if depth or _is_leaf(part)
        for name, leaf in attributes(part, _joined(path, key), depth - 1).items()
    }


def _walk(value: Any, path: str, parents: tuple[int, ...]) -> Iterator[tuple[str, Leaf]]:
    if _is_leaf(value):
        yield path, value
    elif isinstance(value, _NAMED_BY_TEXT):
        yield path, str(value)
    elif inspect.isroutine(value) or inspect.isclass(value):
        yield path, value.__qualname__
    elif id(value) not in parents:
        parts = _parts(value)
        if parts is None:
            raise UsageError(
                f"{path or 'The value'} is a {type(value).__name__}, which cannot be compared. "
                "Give tensors, arrays, numbers, text, distributions, or containers of them."
            )
        if not parts:
            yield path, EMPTY
        for key, part in parts.items():
            yield from _walk(part, _joined(path, key), (*parents, id(value)))


def _is_leaf(value: Any) -> bool:
    return value.dtype != object if isinstance(value, np.ndarray) else isinstance(value, Leaf)


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return {key: value[key] for key in value}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    if isinstance(value, Sequence | np.ndarray):
        return dict(enumerate(value))
    if isinstance(value, Distribution | Transform):
        return {"type": type(value), **parameters_of(value)}
    if hasattr(value, "__dataclass_fields__") and not hasattr(value, "__dict__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if hasattr(value, "__dict__") and not (inspect.ismodule(value) or inspect.isclass(value)):
        return dict(vars(value))
    return None


def _joined(path: str, key: Hashable) -> str:
    if not isinstance(key, str):
        return f"{path}[{key!r}]"
    return f"{path}.{key}" if path else key
