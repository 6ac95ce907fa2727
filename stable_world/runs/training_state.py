"""``training_state.pth``: all that a run needs, beside its weights, to go on as if unbroken."""

import random
from collections import Counter, deque
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeGuard, TypeVar

import numpy as np
import torch

from stable_world.core.files import check_version
from stable_world.errors import NotFoundError, UsageError
from stable_world.notices import warn
from stable_world.runs.files import VERSION, read_torch_file

FILE = "training_state.pth"
#: Marks a state that was saved under today's defaults for clips, splits and normalizers.
DATA_RULES = "data rules"
_NUMPY, _DEQUE = "__numpy__", "__deque__"
State = dict[str, Any]


class HasState(Protocol):
    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State, /) -> object: ...


Stateful = HasState | torch.Generator | np.random.Generator
Optimizers = torch.optim.Optimizer | Mapping[str, torch.optim.Optimizer] | None
Schedulers = HasState | Mapping[str, HasState] | None
_Part = TypeVar("_Part", bound=HasState)


@dataclass(frozen=True)
class Progress:
    """How far a run had come at a checkpoint.

    Attributes:
        step: The number of updates done.
        interaction_step: The number of env steps taken, if it was saved.
        extra: The plain values that were saved in ``extra``.
    """

    step: int
    interaction_step: int | None = None
    extra: dict[str, Any] = field(default_factory=dict)


def save(
    path: Path,
    optimizer: Optimizers,
    scheduler: Schedulers,
    extra: Mapping[str, object],
    **counters: object,
) -> None:
    objects = _by_kind(optimizer, scheduler, extra)
    state = {
        "version": VERSION,
        DATA_RULES: 2,
        **counters,
        **{kind: {k: _state_of(v) for k, v in named.items()} for kind, named in objects.items()},
        "extra values": {k: v for k, v in extra.items() if not _is_stateful(v)},
        "generators": _generators(),
    }
    content = _encode(state, "state")
    with path.open("wb") as file:  # Given a path, torch would not say why a write failed.
        torch.save(content, file)


def rank_file(rank: int | str) -> str:
    """Holds what differs on a further rank: its generators and ``extra``."""
    return f"training_state.rank{rank}.pth"


def read_for_rank(checkpoint: Path, rank: int, size: int) -> State:
    state = _read(checkpoint / FILE)
    saved = 1 + len(list(checkpoint.glob(rank_file("*"))))
    if saved != size:
        warn(
            "ranks_changed",
            "The checkpoint holds the state of {saved} rank(s), and the job has {now}, so it may "
            "not go on as an unbroken run would.",
            saved=saved,
            now=size,
        )
    if not rank:
        return state
    if not (checkpoint / rank_file(rank)).exists():
        return state | {"generators": _generators()}
    own = _read(checkpoint / rank_file(rank))
    return state | {key: own[key] for key in ("generators", "extra objects", "extra values")}


def _read(path: Path) -> State:
    if not path.is_file():
        raise NotFoundError(f"{path} is missing, so this checkpoint cannot be resumed.")
    state = read_torch_file(path, "Point checkpoints/last to another checkpoint.")
    check_version(state.get("version") if isinstance(state, dict) else None, VERSION, path)
    return _decode(state)


def match(
    state: State, optimizer: Optimizers, scheduler: Schedulers, extra: Mapping[str, object]
) -> list[tuple[Stateful, Any]]:
    """Pair each object with its saved state. Nothing is changed, so a mismatch does no harm."""
    given = _by_kind(optimizer, scheduler, extra)
    for kind, objects in given.items():
        if set(objects) != set(state[kind]):
            raise UsageError(
                f"The checkpoint was saved with {_describe(kind, state[kind])}, but is being "
                f"loaded with {_describe(kind, objects)}. Pass what save_checkpoint was given."
            )
    for name, each in _named(optimizer).items():
        saved, own = (
            [len(group["params"]) for group in groups]
            for groups in (state["optimizer"][name]["param_groups"], each.param_groups)
        )
        if saved != own:
            raise UsageError(
                f"The saved {_describe('optimizer', [name])} has groups of {saved} parameters, and "
                f"the one given has {own}. Build it as the saved run did."
            )
    return [(each, state[kind][name]) for kind in given for name, each in given[kind].items()]


def restore(state: State, pairs: list[tuple[Stateful, Any]]) -> Progress:
    for each, saved in pairs:
        if isinstance(each, torch.Generator):
            each.set_state(saved)
        elif isinstance(each, np.random.Generator):
            each.bit_generator.state = saved
        else:
            each.load_state_dict(saved)
    generators = state["generators"]
    random.setstate(generators["python"])
    np.random.set_state(generators["numpy"])
    torch.set_rng_state(generators["torch"])
    devices = torch.cuda.device_count()
    if len(generators["cuda"]) > devices:
        warn(
            "devices_changed",
            "The run was saved with {saved} CUDA devices and resumes with {now}, so its random "
            "numbers may differ from those of an unbroken run.",
            saved=len(generators["cuda"]),
            now=devices,
        )
    torch.cuda.set_rng_state_all(generators["cuda"][:devices])
    return Progress(state["step"], state["interaction_step"], state["extra values"])


def _generators() -> State:
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
    }


def _by_kind(
    optimizer: Optimizers, scheduler: Schedulers, extra: Mapping[str, object]
) -> dict[str, Mapping[str, Stateful]]:
    others = {name: each for name, each in extra.items() if _is_stateful(each)}
    return {"optimizer": _named(optimizer), "scheduler": _named(scheduler), "extra objects": others}


def _named(objects: _Part | Mapping[str, _Part] | None) -> dict[str, _Part]:
    """None, one object or a mapping of them, as a mapping. A lone object has the empty name."""
    given = objects.items() if isinstance(objects, Mapping) else [("", objects)]
    named = {name: each for name, each in given if each is not None}
    for each in named.values():
        if not _is_stateful(each):
            raise UsageError(
                "Expected an optimizer or a scheduler, or a dict of them by name, not a "
                f"{type(each).__name__}."
            )
    return named


def _describe(kind: str, names: Collection[str]) -> str:
    if not names:
        return f"no {kind}"
    return f"one {kind}" if list(names) == [""] else f"the {kind} names {sorted(names)}"


def _is_stateful(value: object) -> TypeGuard[Stateful]:
    return isinstance(value, torch.Generator | np.random.Generator) or hasattr(value, "state_dict")


def _state_of(each: Stateful) -> object:
    if isinstance(each, torch.Generator):
        return each.get_state()
    return each.bit_generator.state if isinstance(each, np.random.Generator) else each.state_dict()


def _encode(value: object, where: str) -> object:
    """``value`` in the types that ``torch.load(weights_only=True)`` accepts.

    Anything else is refused now, rather than on the day of the resume.
    """
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OV":
        content = torch.from_numpy(np.array(value, order="C").reshape(-1).view(np.uint8))
        shape = None if isinstance(value, np.generic) else value.shape
        return {_NUMPY: value.dtype.str, "shape": shape, "bytes": content}
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return value
    if isinstance(value, torch.Tensor | torch.dtype | torch.device):
        return value
    if isinstance(value, Mapping):
        items = {_key(key): _encode(item, f"{where}[{key!r}]") for key, item in value.items()}
        return _like(value, items)
    # Not only lists: an optimizer built from a Hydra config keeps its betas in a ListConfig.
    if isinstance(value, Sequence) and not isinstance(value, str):
        entries = [_encode(item, f"{where}[{index}]") for index, item in enumerate(value)]
        if isinstance(value, deque):
            return {_DEQUE: entries, "maxlen": value.maxlen}
        return tuple(entries) if isinstance(value, tuple) else entries
    raise UsageError(
        f"{where} is a {type(value).__name__}, which could only be loaded by running code from the "
        "file. Save tensors, arrays, numbers, strings, or lists and dicts of them."
    )


def _decode(value: Any) -> Any:
    if isinstance(value, dict) and _NUMPY in value:
        array = value["bytes"].numpy().view(value[_NUMPY])
        return array[0] if value["shape"] is None else array.reshape(value["shape"])
    if isinstance(value, dict) and _DEQUE in value:
        return deque(_decode(value[_DEQUE]), value["maxlen"])
    if isinstance(value, dict):
        return _like(value, {key: _decode(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return type(value)(_decode(item) for item in value)
    return value


def _key(key: Hashable) -> Hashable:
    return key.item() if isinstance(key, np.generic) else _encode(key, f"The key {key!r}")


def _like(original: Mapping, items: dict) -> dict:
    # MultiStepLR keeps its milestones in a Counter, and calls its methods.
    return Counter(items) if isinstance(original, Counter) else items
