"""What is kept of a policy, to tell it from another."""

import functools
import inspect
import itertools
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

from stable_world.core.digests import Digest
from stable_world.provenance.records import PolicyRecord
from stable_world.provenance.settings import encode, name_of

if TYPE_CHECKING:
    import torch

_ITEMS_SEARCHED = 256


def describe_policy(policy: object) -> PolicyRecord:
    """The name, seed and settings of a policy, and a fingerprint of its torch weights."""
    name, settings = getattr(policy, "name", None), getattr(policy, "settings", None)
    described = PolicyRecord(name=name if isinstance(name, str) else name_of(policy))
    if (seed := own_seed(policy)) is not None:
        described["seed"] = seed
    if isinstance(policy, functools.partial):
        described["settings"] = encode([policy.args, policy.keywords])
    elif inspect.ismethod(settings):
        described["settings"] = encode(settings())
    if "torch" in sys.modules and (weights := _weights(policy)):
        described["weights"] = weights
    return described


def own_seed(policy: object) -> int | None:
    seed = getattr(policy, "seed", None)
    return int(seed) if isinstance(seed, int | np.integer) and seed >= 0 else None


def _weights(policy: object) -> str:
    """The parameters of modules in attributes, which every format version has; then all others."""
    import torch

    near: list[torch.Tensor] = []
    others: list[torch.Tensor] = []
    for found, is_near in _search(policy, (torch.nn.Module, torch.nn.Parameter), 3, True):
        if isinstance(found, torch.nn.Module):
            (near if is_near else others).extend(found.parameters())
            stored = found.state_dict(keep_vars=True).values()
            others += [each for each in stored if isinstance(each, torch.Tensor)]
        elif isinstance(found, torch.Tensor):
            others.append(found)
    known = set(map(id, near))
    rest = {id(each): each for each in others if id(each) not in known}
    return f"{_digest(near)}-{_digest(list(rest.values()))}".removesuffix("-")


def _digest(tensors: "list[torch.Tensor]") -> str:
    import torch

    hasher = Digest()
    for tensor in tensors:
        if not torch.nn.parameter.is_lazy(tensor) and not tensor.is_quantized:
            dense = tensor.detach().cpu().to_dense().contiguous()
            hasher.update(dense.view(-1).view(torch.uint8).numpy().data)
    return hasher.short() if tensors else ""


def _search(
    holder: object, kinds: tuple[type, ...], depth: int, is_near: bool
) -> Iterator[tuple[object, bool]]:
    """The objects of these kinds that ``holder`` is or keeps, and whether in attributes alone."""
    if isinstance(holder, kinds):
        yield holder, is_near
    elif depth and not isinstance(holder, gym.vector.VectorEnv | type | ModuleType):
        is_ours = type(holder).__module__.startswith("stable_world.")
        for name, value in getattr(holder, "__dict__", {}).items():
            # Our own policies keep there what comes and goes as they run.
            if not (is_ours and str(name).startswith("_") and isinstance(value, dict | list)):
                yield from _search(value, kinds, depth - 1, is_near)
        for value in itertools.islice(_contents(holder), _ITEMS_SEARCHED):
            yield from _search(value, kinds, depth - 1, False)


def _contents(holder: object) -> Iterable[object]:
    if isinstance(holder, functools.partial):
        return [holder.func, *holder.args, *holder.keywords.values()]
    if inspect.ismethod(holder):
        return [holder.__self__]
    if isinstance(holder, dict):
        return holder.values()
    return holder if isinstance(holder, list | tuple) else ()
