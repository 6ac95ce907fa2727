"""Steps of many envs at once, as an array for each key."""

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stable_world.core.episode import PRESENT, Row, absent_value, is_action, is_view, shown_keys
from stable_world.core.values import CYCLIC, flatten_into, stack, to_array
from stable_world.engine.sink import Steps, as_bytes
from stable_world.errors import UsageError
from stable_world.policy.base import Infos

_SCALARS = ("reward", "terminated", "truncated", "step_idx", "id")


@dataclass(slots=True)
class Rows:
    """The keys are those of a single env's row. The arrays are copies, with one item an env."""

    count: int
    values: dict[str, np.ndarray] = field(default_factory=dict)
    #: For the keys that only some of the envs have, which those are.
    present: dict[str, np.ndarray] = field(default_factory=dict)
    #: The keys that the observation, the reward and the two ends gave.
    observed: tuple[str, ...] = ()

    def keys_of(self, env: int) -> tuple[str, ...]:
        present = self.present
        return tuple(k for k in self.values if k not in present or present[k][env])

    def is_like(self, other: "Rows") -> bool:
        """Whether each env has the same keys in both."""
        if list(self.values) != list(other.values) or self.present.keys() != other.present.keys():
            return False
        return not self.present or all(
            (v == other.present[k]).all() for k, v in self.present.items()
        )

    def row(self, env: int) -> Row:
        row = {key: values[env] for key, values in self.values.items()}
        for key, present in self.present.items():
            if not present[env]:
                del row[key]
        for key in _SCALARS:
            row[key] = row[key].item()
        return row

    def describe(self, observation: Any, info: Mapping[str, Any], renders: bool) -> "Rows":
        """Add what the simulator said. A key that is ours or taken gets a prefix."""
        parts = observation if isinstance(observation, dict) else {"observation": observation}
        for prefix, source in (("observation", parts), ("env", info)):
            for key, name, mask in _names(*source):
                is_taken = name in self.values or _is_ours(name, renders)
                present = None if mask is None else _mask(source[mask], None)
                try:
                    self.add(f"{prefix}.{name}" if is_taken else name, source[key], present)
                except RecursionError:
                    raise UsageError(CYCLIC.format(name)) from None
            self.observed = self.observed or tuple(self.values)
        return self

    def add(self, key: str, value: Any, present: np.ndarray | None = None) -> None:
        """Nested parts go under dotted keys. What is not one value for each env is left out."""
        if type(value) is not np.ndarray:
            if isinstance(value, Mapping | tuple):
                parts = value if isinstance(value, Mapping) else dict(enumerate(value))
                for part, name, mask in _names(*parts):
                    self.add(f"{key}.{name}", parts[part], _mask(parts.get(mask), present))
                return
            is_list = isinstance(value, list)
            value = np.fromiter(value, object, len(value)) if is_list else to_array(value)
        if not value.ndim or len(value) != self.count:
            return
        if value.dtype.kind in "OU":
            self._add_objects(key, value, present)
        elif present is None or present.all():
            self.values[key] = value.copy()
        elif present.any():
            values = self.values[key] = value.copy()
            values[~present] = absent_value(value.dtype)
            self.present[key] = present.copy()

    def take(self, envs: np.ndarray) -> "Rows":
        values = {key: each[envs] for key, each in self.values.items()}
        present = {key: each[envs] for key, each in self.present.items()}
        return Rows(len(envs), values, present, self.observed)

    def with_rows(self, envs: np.ndarray, theirs: "Rows") -> "Rows":
        """A copy in which these envs have the other rows, with just the keys of those."""
        merged = Rows(self.count, observed=self.observed)
        for key in theirs.values | self.values:
            new, old = theirs.values.get(key), self.values.get(key)
            if old is not None and (new is None or old.shape[1:] == new.shape[1:]):
                is_same = new is None or new.dtype is old.dtype
                values = old.copy() if is_same else old.astype(np.result_type(old, new))
            else:
                assert new is not None
                old, values = None, np.full((self.count, *new.shape[1:]), absent_value(new.dtype))
                values = values.astype(new.dtype)
            values[envs] = absent_value(values.dtype) if new is None else new
            merged.values[key] = values
            if old is None or new is None or key in self.present or key in theirs.present:
                present = np.full(self.count, old is not None) & self.present.get(key, True)
                present[envs] = new is not None and theirs.present.get(key, True)
                if not (present.any() or key in self.observed):
                    del merged.values[key]
                elif not present.all():
                    merged.present[key] = present
        return merged

    def _add_objects(self, key: str, items: np.ndarray, present: np.ndarray | None) -> None:
        rows: list[Row] = [{} for _ in items]
        for env, (row, item) in enumerate(zip(rows, items.tolist(), strict=True)):
            if present is None or present[env]:
                flatten_into(row, key, item, split_tuples=False)
        for name in {name: None for row in rows for name in row}:
            self.values[name] = stack([row.get(name) for row in rows])
            if not all(has := [name in row for row in rows]):
                self.present[name] = np.array(has)


class Block(dict[str, np.ndarray]):
    """Steps that are alike. A key that is asked for gives its values as ``(envs, steps, ...)``."""

    def __init__(self, steps: Sequence[Rows]) -> None:
        self.steps = steps

    def __missing__(self, key: str) -> np.ndarray:
        self[key] = np.array([rows.values[key] for rows in self.steps]).swapaxes(0, 1).copy()
        return self[key]

    def of(self, env: int, count: int) -> Steps:
        """The first steps of one env, for its sink."""
        first, rewards = self.steps[0], self["reward"][env, :count].tolist()
        return _Steps(int(first.values["step_idx"][env]), first.keys_of(env), rewards, self, env)


@dataclass
class _Steps(Steps):
    _block: Block
    _env: int

    def data(self, key: str) -> list[bytes]:
        values = self._block[key][self._env, : len(self.rewards)]
        if values.dtype.hasobject or not values.size:
            return list(map(as_bytes, values))
        return np.frombuffer(values, f"V{values[:1].nbytes}").tolist()

    def rows(self, numbers: Iterable[int]) -> Iterable[Row]:
        return (self._block.steps[number].row(self._env) for number in numbers)


def infos_of(window: Sequence[Rows]) -> Infos:
    """New arrays of ``(envs, steps, ...)``."""
    if len(window) == 1 and not window[0].present:
        values = window[0].values
        return {key: values[key][:, None].copy() for key in shown_keys(*values)}
    infos, count = {}, window[0].count
    newest = {key: each for rows in window for key, each in rows.values.items()}
    for key in shown_keys(*newest):
        absent = np.full_like(newest[key], absent_value(newest[key].dtype))
        infos[key] = np.stack([rows.values.get(key, absent) for rows in window], axis=1)
        masks = [rows.present.get(key, np.full(count, key in rows.values)) for rows in window]
        if not (present := np.stack(masks, axis=1)).all():
            infos[key + PRESENT] = present
    return infos


@functools.lru_cache(1024)
def _is_ours(name: str, renders: bool) -> bool:
    return name in _SCALARS or is_action(name) or (renders and is_view(name))


@functools.lru_cache(1024, typed=True)
def _names(*keys: Hashable) -> list[tuple[Any, str, str | None]]:
    """Each key, its name, and the key of its mask: Gymnasium's ``_name`` says who has ``name``."""
    return [
        (key, name, f"_{name}" if f"_{name}" in keys else None)
        for key in keys
        if not ((name := str(key))[:1] == "_" and name[1:] in keys)
    ]


def _mask(given: object, default: np.ndarray | None) -> np.ndarray | None:
    return default if given is None else to_array(given).astype(bool)
