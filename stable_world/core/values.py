"""Copies what an env returns into flat rows, and stacks rows into arrays."""

import contextlib
import copy
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import concatenate, create_empty_array

from stable_world.core.episode import PRESENT, Row, absent_value, shown_keys

_IMMUTABLE = frozenset({bool, int, float, str, np.bool_, np.int64, np.float32, np.float64})
CYCLIC = "The env's {!r} holds itself, so it cannot be copied. Take it out with a wrapper."


class ListArray(np.ndarray):
    """An array that was given as a list, and so may have another length at the next step."""


def to_array(value: Any) -> np.ndarray:
    """``value`` as an array, which may share its memory. Torch tensors are brought to the CPU."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":  # NumPy lacks it; float32 holds it exactly.
            value = value.float()
    return np.asarray(value)


def flatten_into(row: Row, key: str, value: Any, *, split_tuples: bool = True) -> None:
    """Put a copy of ``value`` in ``row``, nested parts under dotted keys. None is left out.

    Without ``split_tuples``, a tuple that makes an array stays one value.
    """
    kind = type(value)
    if kind is np.ndarray:
        value = value.copy()
    elif kind in _IMMUTABLE:
        pass
    elif value is None:
        return
    elif isinstance(value, Mapping):
        for name, part in value.items():
            flatten_into(row, f"{key}.{name}", part, split_tuples=split_tuples)
        return
    elif isinstance(value, tuple) and (split_tuples or _exact_array(value) is None):
        flatten_into(row, key, dict(enumerate(value)), split_tuples=split_tuples)
        return
    elif isinstance(value, list | tuple):
        array = _exact_array(value)
        value = _copied(value) if array is None else array
        if array is not None and kind is list:
            value = array.view(ListArray)
    elif not isinstance(value, np.generic) and hasattr(value, "__array__"):
        value = to_array(value).copy()
    while key in row:  # As with {"a.b": 1, "a": {"b": 2}}: both are kept.
        key = f"env.{key}"
    row[key] = value


def _copied(value: Any) -> Any:
    """Containers are copied in depth. Other objects may be large or refuse, and are shared."""
    if isinstance(value, list):
        return [_copied(item) for item in value]
    if type(value) is tuple:
        return tuple(_copied(item) for item in value)
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else value


def _exact_array(items: Sequence[Any]) -> np.ndarray | None:
    """The items as one array, unless that is ragged or would change any of them."""
    try:
        array = np.array(items)
        same = (array.astype(object) == np.array(items, dtype=object)) | (array != array)
    except (ValueError, TypeError, RuntimeError):
        return None
    return array if array.dtype.kind != "O" and same.all() else None


def columns_of(rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """A new array for each shown key. One that only some rows have gets a second, to say which."""
    keys = shown_keys(*rows[0])
    if len(keys) > 1 and len(set(map(len, rows))) == 1:
        with contextlib.suppress(KeyError):  # They are alike, as they mostly are.
            values = zip(*map(operator.itemgetter(*keys), rows), strict=True)
            return dict(zip(keys, map(stack, values), strict=True))
    columns = {}
    for key in shown_keys(*{key: None for row in rows for key in row}):
        columns[key] = stack([row.get(key) for row in rows])
        if not all(present := [key in row for row in rows]):
            columns.setdefault(key + PRESENT, np.array(present))
    return columns


def stack(values: Sequence[Any]) -> np.ndarray:
    """One array for a policy to read. None marks an absent value; odd values stay objects."""
    try:  # Not contextlib.suppress, which takes as long as the rest.
        if (array := np.array(values)).dtype.kind in "biufc":
            return array
    except (ValueError, TypeError):
        pass
    given = [value for value in values if value is not None]
    try:
        array = np.array(given)
    except (ValueError, TypeError):
        return _objects(values)
    if array.dtype.kind not in "biufc":
        texts = [np.asarray(value) for value in given if isinstance(value, np.ndarray)]
        return array.astype(object) if len(texts) == len(values) else _objects(values)
    filled = np.full((len(values), *array.shape[1:]), absent_value(array.dtype), array.dtype)
    filled[[value is not None for value in values]] = array
    return filled


def _objects(values: Sequence[Any]) -> np.ndarray:
    copies = (copy.copy(v) if isinstance(v, np.ndarray | list) else v for v in values)
    return np.fromiter(copies, dtype=object, count=len(values))


def batch_of(space: Space, elements: list[Any]) -> Any:
    """One element of a space for each env, as an element of the batched space."""
    empty: Any = create_empty_array(space, len(elements))
    return concatenate(space, elements, empty)
