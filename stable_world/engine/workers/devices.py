"""Which GPU a worker has, and how torch computes there."""

import contextlib
import io
import os
import re
import sys
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from stable_world.errors import UsageError, whole_number

#: Settings of torch by name, as ``torch_modes`` reads them.
Modes = dict[str, object]
_AUTOCAST_DEVICES = ("cpu", "cuda", "mps")
#: Attributes of ``torch.backends``. The older names for TF32 come first, as they set the newer too.
_BACKEND_DEFAULTS: Modes = {
    "cudnn.allow_tf32": True,
    "cudnn.benchmark": False,
    "cudnn.deterministic": False,
    "fp32_precision": "none",
    "cuda.matmul.fp32_precision": "none",
    "cudnn.conv.fp32_precision": "tf32",
    "cudnn.rnn.fp32_precision": "tf32",
}
_DEFAULTS: Modes = {
    "matmul": "highest",
    **_BACKEND_DEFAULTS,
    **dict.fromkeys(_AUTOCAST_DEVICES),
    "deterministic": (False, False),
    "device": 0,
}


def gpu_environments(gpus: Iterable[int]) -> list[dict[str, str]]:
    """For each GPU, numbered as in this process, the variables that leave a worker just that."""
    if isinstance(gpus, str) or not isinstance(gpus, Iterable):
        raise UsageError(f"gpus must list GPUs by number, as in [0, 1], not {gpus!r}.")
    visible, environments = os.environ.get("CUDA_VISIBLE_DEVICES"), []
    for gpu in gpus:
        name = str(number := whole_number("Each of gpus", gpu, 0))
        if visible is not None:
            if number >= len(names := visible.replace(",", " ").split()):
                raise UsageError(
                    f"gpus names GPU {gpu}, and CUDA_VISIBLE_DEVICES={visible} leaves "
                    f"{len(names)}. Number those from 0, as torch does."
                )
            name = names[number]
        renderer = {"MUJOCO_EGL_DEVICE_ID": name} if name.isdecimal() else {}  # It takes no UUID.
        environments.append({"CUDA_VISIBLE_DEVICES": name} | renderer)
    return environments


def torch_modes() -> Modes:
    """Those that are not as torch starts: autocast, TF32, determinism and the current device."""
    if (torch := sys.modules.get("torch")) is None:
        return {}
    modes: Modes = {
        kind: torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
        for kind in _AUTOCAST_DEVICES
    }
    is_lenient = torch.is_deterministic_algorithms_warn_only_enabled()
    modes["deterministic"] = torch.are_deterministic_algorithms_enabled(), is_lenient
    modes["device"] = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    # An older torch lacks TF32's newer names. A newer refuses the older once the newer are used.
    with contextlib.suppress(RuntimeError):
        modes["matmul"] = torch.get_float32_matmul_precision()
    for name in _BACKEND_DEFAULTS:
        with contextlib.suppress(AttributeError, RuntimeError):
            modes[name] = attrgetter(name)(torch.backends)
    return {name: value for name, value in modes.items() if value != _DEFAULTS[name]}


def adopt_modes(modes: Modes, earlier: Modes) -> None:
    """Set the parent's modes in place of those of its ``earlier`` job."""
    for name in (name for name in _DEFAULTS if name in earlier):
        _set_mode(name, _DEFAULTS[name])
    for name in (name for name in _DEFAULTS if name in modes):
        _set_mode(name, modes[name])


def _set_mode(name: str, value: object) -> None:
    import torch

    match value:
        case torch.dtype() | None:
            torch.clear_autocast_cache()
            torch.set_autocast_enabled(name, value is not None)
            if value is not None:
                torch.set_autocast_dtype(name, value)
        case (bool(enabled), bool(is_lenient)):
            torch.use_deterministic_algorithms(enabled, warn_only=is_lenient)
        case str() if name == "matmul":
            torch.set_float32_matmul_precision(value)
        case _ if name in _BACKEND_DEFAULTS:
            owner, _, attribute = f"backends.{name}".rpartition(".")
            setattr(attrgetter(owner)(torch), attribute, value)
        case _ if torch.cuda.is_available():
            torch.cuda.set_device(_within_reach(f"cuda:{value}"))


class Gpu(NamedTuple):
    """Travels in place of a ``torch.device`` or its name, which the worker may not have."""

    number: int
    is_text: bool

    @classmethod
    def of(cls, thing: object) -> "Gpu | None":
        is_text = type(thing) is str
        is_device = is_text or type(thing) is getattr(sys.modules.get("torch"), "device", None)
        found = re.fullmatch(r"cuda:([1-9][0-9]?)", str(thing)) if is_device else None
        return cls(int(found[1]), is_text) if found else None

    def here(self) -> object:
        import torch

        name = _within_reach(f"cuda:{self.number}")
        return name if self.is_text else torch.device(name)


def load_storage(content: bytes) -> object:
    """Unpickle a tensor's storage as torch does, but onto a GPU that this process has."""
    import torch

    def restore(storage: torch.types.Storage, place: str) -> torch.types.Storage:
        return torch.serialization.default_restore_location(storage, _within_reach(place))

    return torch.load(io.BytesIO(content), restore, weights_only=True)


def _within_reach(device: str) -> str:
    import torch

    kind, _, number = device.partition(":")
    if kind == "cuda" and number and (count := torch.cuda.device_count()):
        return f"cuda:{int(number) % count}"
    return device
