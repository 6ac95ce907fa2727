"""torch's private parts."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Collection

import torch
from torch.distributions import Distribution, Transform

_PARALLEL = torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel
#: What ``torch.compile`` and data parallelism add to the name of each weight that they wrap.
_COMPILED, _REPLICATED = "_orig_mod", "module"
_MODULE_BOOKKEEPING = frozenset(vars(torch.nn.Module()))
_DISTRIBUTION_CACHES = ("_param", "_cached_x_y", "_cache_size", "_validate_args")


def collate_with(kind: type, collate: Callable[..., object]) -> None:
    """Teach ``default_collate`` a type, in the way that its documentation gives."""
    from torch.utils.data._utils.collate import default_collate_fn_map

    default_collate_fn_map[kind] = collate


def job_store() -> "torch.distributed.Store":
    """The key-value store through which the ranks of a job found each other."""
    return torch.distributed.distributed_c10d._get_default_store()


def is_storage_loader(function: object) -> bool:
    """Whether it is what a pickle calls to turn bytes into a tensor's storage."""
    return function is torch.storage._load_from_bytes


def own_attributes(module: torch.nn.Module) -> dict[str, object]:
    """Its parameters, buffers and plain attributes, unset ones too, without its submodules."""
    parts = vars(module) | module._parameters | module._buffers
    return {name: part for name, part in parts.items() if name not in _MODULE_BOOKKEEPING}


def parameters_of(distribution: Distribution | Transform) -> dict[str, object]:
    # Beta and a few others keep their parameters in a private member, as users' classes may.
    return {
        name: part
        for name, part in vars(distribution).items()
        if name not in _DISTRIBUTION_CACHES and not isinstance(part, weakref.ref)
    }


def bare_name(model: torch.nn.Module, name: str) -> str:
    """What a weight of ``model`` would be called if nothing in it were wrapped."""
    kept, owner = [], model
    for part in name.split("."):
        if part != _COMPILED and not (part == _REPLICATED and isinstance(owner, _PARALLEL)):
            kept.append(part)
        owner = getattr(owner, part, owner)
    return ".".join(kept)


def renaming(names: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    """Each of ``names`` as ``wanted`` has it, if just one there differs by wrappers alone."""

    def unmatched(own: Collection[str], other: Collection[str]) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for name in set(own) - set(other):
            parts = (part for part in name.split(".") if part not in (_COMPILED, _REPLICATED))
            groups[".".join(parts)].append(name)
        return groups

    ours, theirs = unmatched(names, wanted), unmatched(wanted, names)
    pairs = {
        ours[key][0]: theirs[key][0] for key in ours if len(ours[key]) == len(theirs[key]) == 1
    }
    return {name: pairs.get(name, name) for name in names}
