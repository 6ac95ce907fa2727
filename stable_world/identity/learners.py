"""Knows a policy again whose training was repeated, and on a GPU gave only nearly the same."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from stable_world.identity import code, has_version, identify_policy
from stable_world.identity.walk import Walk, _module_of, _states, known

_SUMS, _SAMPLES = 16, 512
#: Weights count as nearly equal while they differ by this share of their size.
_TOLERANCE = 0.03


def identify_learner(policy: object) -> tuple[str, str | None, list[float]]:
    """The fields of a ``LearnerRecord``. A policy's own ``version`` stands for its code."""
    if has_version(policy):
        return str(identify_policy(policy)), None, []
    walk = _LearnerWalk()
    form = known([walk.digest(policy), *walk.files()])
    sketch = [float(f"{each:.4g}") for each in walk.sums] if walk.sums.any() else []
    return str(known(sorted(walk.functions))), form, sketch


def are_near(sketch: list[float], other: list[float]) -> bool:
    if len(sketch) != len(other):
        return False
    return bool(np.linalg.norm(np.subtract(sketch, other)) <= _TOLERANCE * np.linalg.norm(sketch))


def watch_for_change(policy: object) -> Callable[[], bool]:
    """The function tells whether acting has since left something in it that outlasts an episode."""
    digest = (before := Walk()).digest(policy)

    class Later(Walk):
        def _fields(self, owner: object, fields: Mapping[str, object]) -> str:
            if type(owner).__module__.partition(".")[0] in code.OURS:  # Its new fields are caches.
                had = before._fields_of.get(id(owner), fields)
                fields = {name: each for name, each in fields.items() if name in had}
            return super()._fields(owner, fields)

    return lambda: Later().digest(policy) != digest


class _LearnerWalk(Walk):
    """Leaves the values of arrays of floats out of its digests, and adds them to random sums."""

    def __init__(self) -> None:
        super().__init__()
        #: A digest of each function of the user's.
        self.functions: set[str] = set()
        self.sums = np.zeros(_SUMS)
        self._signs = np.random.RandomState(0)  # No release of NumPy changes its stream.

    def files(self) -> list[str]:
        return [each for key, each in self.weights().items() if isinstance(key, Path)]

    def digest(self, thing: object) -> str:
        return f"{thing:.3g}" if isinstance(thing, float | np.floating) else super().digest(thing)

    def _digest(self, thing: Any) -> str:
        torch = sys.modules.get("torch")
        is_tensor = torch and isinstance(thing, torch.Tensor) and thing.is_floating_point()
        is_array = hasattr(type(thing), "__array__")  # NumPy's or JAX's.
        if not (is_tensor or (is_array and str(getattr(thing, "dtype", "")).startswith("float"))):
            return super()._digest(thing)
        values: Any = (thing.detach() if is_tensor else np.asarray(thing)).reshape(-1)
        values = values[:: max(1, len(values) // _SAMPLES)]
        values = values.float().cpu().numpy() if is_tensor else values
        # Large constants, such as the bounds of a space, must not drown the weights.
        values = np.nan_to_num(values.clip(-1, 1)) * self._signs.choice([-1, 1], len(values))
        self.sums += np.bincount(self._signs.randint(_SUMS, size=len(values)), values, _SUMS)
        return f"{thing.dtype}{tuple(thing.shape)}"

    def _fields(self, owner: object, fields: Mapping[str, object]) -> str:
        """Without those that jobs have added, which a policy lacks until it has acted."""
        added = {name for name, each in _states.get(id(owner), {}).items() if each.before is None}
        return super()._fields(owner, {k: v for k, v in fields.items() if k not in added})

    def _function(self, function: FunctionType) -> str:
        if not self._is_library(_module_of(function)):
            read = code.read_code(function.__code__)
            self.functions.add(read.steps + Walk().digest(read.constants))
        return super()._function(function)
