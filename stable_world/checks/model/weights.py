"""Compares the weights and the normalization statistics of two checkpoints. Runs no model."""

import contextlib
import os
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from stable_world.checks.model.differences import Diff, diff
from stable_world.checks.model.nested import Leaf, copied, leaves
from stable_world.core.files import PathLike
from stable_world.core.model_folder import WEIGHTS, model_folder
from stable_world.errors import NotFoundError, UsageError
from stable_world.quirks.torch import renaming
from stable_world.runs.formats import tensor_file
from stable_world.runs.pretrained import NORMALIZATION

Weights = torch.nn.Module | Mapping[str, Any] | PathLike


def diff_weights(reference: Weights, variant: Weights) -> Diff:
    """Compare two sets of weights, tensor by tensor.

    Files are read one tensor at a time, and no code in them runs. What ``torch.compile`` and data
    parallelism add to a name is ignored.

    Args:
        reference, variant: Each is a module, a state dict, a safetensors or ``torch.save`` file, or
            a checkpoint folder of ``Logger`` or LeRobot.

    Returns:
        An object that prints as a summary. It has ``identical``; the counts ``tensors``,
        ``missing`` and ``differing``; the largest difference as ``max_abs``; and ``changes``, the
        tensors that differ, with the worst first.

    Raises:
        NotFoundError: There are no weights at a path.
        UsageError: A file is damaged, or holds pickled objects.

    Example:
        >>> found = sw.diff_weights({"bias": np.zeros(3)}, {"bias": np.array([0, 0, 0.5])})
        >>> found.differing, found.max_abs
        (1, 0.5)
    """
    with _opened(reference) as first, _opened(variant) as second:
        stored_as = {new: old for old, new in renaming(second, first).items()}
        return diff(first, _Fetched(second.__getitem__, stored_as))


def locate(path: PathLike) -> Path:
    """A weights file as it is, or the folder that holds a checkpoint's ``model.safetensors``."""
    given = Path(path).expanduser()
    if not given.exists():
        raise NotFoundError(f"There is no checkpoint at {given}.")
    return given if given.is_file() else model_folder(given)


def read_statistics(checkpoint: Path) -> dict[str, Leaf]:
    """The statistics in a model's folder, such as ``action.mean``, given that or its weights.

    LeRobot saves them for each of its processors, which gives ``preprocessor/action.mean``.
    """
    checkpoint = checkpoint.parent if checkpoint.name == WEIGHTS else checkpoint
    files = {"": checkpoint / NORMALIZATION} if (checkpoint / NORMALIZATION).is_file() else {}
    for file in sorted(checkpoint.glob("policy_*processor*normalizer*.safetensors")):
        # Without the step's number, which any step added before it changes.
        prefix = re.sub(r"policy_(.*?processor).*", r"\1/", file.name)
        files[f"{file.stem}/" if prefix in files else prefix] = file
    statistics: dict[str, Leaf] = {}
    for prefix, file in files.items():
        with _opened(file) as tensors:
            statistics |= copied({prefix + name: tensor for name, tensor in tensors.items()})
    return statistics


@contextlib.contextmanager
def _opened(source: Weights) -> Iterator[Mapping[str, Leaf]]:
    if not isinstance(source, str | os.PathLike):
        yield _state(source, f"The {type(source).__name__}")
        return
    path = locate(source)
    path = path / WEIGHTS if path.is_dir() else path
    if path.suffix.lower() != ".safetensors":
        yield _state(_load_torch_file(path), str(path))
        return
    with tensor_file(path) as file:
        notes = file.metadata() or {}
        stored_as = {name: name for name in file.keys()}  # noqa: SIM118
        # Of tied weights, safetensors' save_model keeps one, and notes the other names.
        stored_as |= {name: kept for name, kept in notes.items() if kept in stored_as}
        yield _Fetched(file.get_tensor, stored_as)


class _Fetched(Mapping[str, Leaf]):
    """Fetches a tensor when it is asked for, perhaps by another name."""

    def __init__(self, fetch: Callable[[str], Leaf], stored_as: Mapping[str, str]) -> None:
        self._fetch, self._stored_as = fetch, stored_as

    def __getitem__(self, name: str) -> Leaf:
        return self._fetch(self._stored_as[name])

    def __contains__(self, name: object) -> bool:
        return name in self._stored_as

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored_as)

    def __len__(self) -> int:
        return len(self._stored_as)


def _load_torch_file(path: Path) -> Weights:
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"{path} holds pickled objects, which would run code when loaded, or is not a "
            "checkpoint. It was not loaded. Save model.state_dict() instead of the model."
        ) from error
    except Exception as error:  # torch raises nearly any kind for a damaged file.
        raise UsageError(f"{path} is cut short, damaged or not a checkpoint.") from error


def _state(source: Weights, what: str) -> dict[str, Leaf]:
    state = source.state_dict() if hasattr(source, "state_dict") else source
    found = leaves(state) if isinstance(state, Mapping) else {}
    if not any(hasattr(leaf, "shape") for leaf in found.values()):
        raise UsageError(
            f"{what} holds no named tensors. Give a module, a state dict, or a checkpoint's path."
        )
    return found
