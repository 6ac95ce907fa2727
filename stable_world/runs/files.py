"""Reads tensor files without running code, and names a full disk when a run writes its own."""

import errno
import os
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors

from stable_world.core.files import check_version
from stable_world.errors import UsageError

if TYPE_CHECKING:
    import torch

#: Of all of a run's files.
VERSION = 1
_VERSION_KEY = "stable_world_version"
#: What our safetensors files say of themselves.
METADATA = {"format": "pt", _VERSION_KEY: str(VERSION)}
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MEND = "Free some space, then repeat the call."


def read_safetensors(path: Path) -> dict[str, "torch.Tensor"]:
    """The tensors are mapped from the file, so each is read only when it is used."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            notes = file.metadata() or {}
            check_version(notes.get(_VERSION_KEY, VERSION), VERSION, path)  # Others' have none.
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise UsageError(
            f"{path} is cut short, damaged or not a safetensors file ({error}). Copy it again, or "
            "use another checkpoint."
        ) from error
    # Of tied weights, safetensors' save_model keeps one, and notes the other names.
    tied = {name: kept for name, kept in notes.items() if kept in tensors and name not in METADATA}
    return tensors | {name: tensors[kept] for name, kept in tied.items()}


def read_torch_file(path: Path, mend: str, *, mmap: bool = False) -> Any:
    import torch

    try:
        return torch.load(path, "cpu", weights_only=True, mmap=mmap)
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"{path} is damaged, or holds pickled objects, which would run code when loaded. {mend}"
        ) from error
    except Exception as error:  # torch raises nearly any kind for a damaged file.
        raise UsageError(f"{path} is damaged, cut short or not a checkpoint. {mend}") from error


@contextmanager
def full_disk_named(place: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (code := _code_of(error)) not in _FULL or _MEND in str(error):
            raise
        raise OSError(
            code,
            f"The disk is full, or a quota is used up, at {place} ({os.strerror(code)}). {_MEND}",
        ) from error


def _code_of(error: BaseException | None) -> int:
    """torch raises another error over the system's, and safetensors only quotes its number."""
    while error is not None:
        if isinstance(error, OSError):
            return error.errno or 0
        if quoted := re.search(r"(?:os error|Os \{ code:) (\d+)", str(error)):
            return int(quoted[1])
        error = error.__context__
    return 0
