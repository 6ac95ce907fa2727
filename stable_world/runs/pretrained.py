"""A ``pretrained_model`` folder: what running a model takes, and nothing of how it was trained."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from stable_world import data
from stable_world.core.files import PathLike, read_json
from stable_world.core.model_folder import CONFIG, FOLDER, WEIGHTS, model_folder
from stable_world.errors import NotFoundError, UsageError
from stable_world.quirks.torch import bare_name, renaming
from stable_world.runs.config import plain_config
from stable_world.runs.files import METADATA, full_disk_named, read_safetensors

NORMALIZATION = "normalization.safetensors"


@dataclass(frozen=True)
class Pretrained:
    """The content of a ``pretrained_model`` folder, as ``load_pretrained`` returns it.

    Attributes:
        folder: Where it was read from.
        config: The training config, as plain values.
        weights: The model's state dict, on the CPU.
        normalizers: A ``Normalizer`` for each column, ready to be a policy's ``process``.
    """

    folder: Path
    config: dict[str, Any]
    weights: dict[str, torch.Tensor]
    normalizers: dict[str, "data.Normalizer"]

    def load_into(self, model: torch.nn.Module) -> torch.nn.Module:
        """Copy the weights into a model.

        Args:
            model: Built as the saved one was. Any part may be compiled or data parallel.

        Returns:
            That same model.

        Raises:
            UsageError: Names or shapes do not match. The model is then left as it was.
        """
        wanted = _state(model)
        bare = {bare_name(model, name): name for name in wanted}
        weights = {
            bare.get(new, new): self.weights[old]
            for old, new in renaming(self.weights, bare).items()
        }
        faults = [f"{name} is not in the model" for name in weights if name not in wanted]
        for name, tensor in wanted.items():
            if name not in weights:
                faults.append(f"{name} is not in the file")
            elif not torch.nn.parameter.is_lazy(tensor) and tensor.shape != weights[name].shape:
                saved, own = tuple(weights[name].shape), tuple(tensor.shape)
                faults.append(f"{name} is {saved} in the file and {own} in the model")
        if faults:
            more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
            raise UsageError(
                f"The weights in {self.folder} do not fit this {type(model).__name__}: "
                f"{'; '.join(faults[:5])}{more}. Build the model from the {CONFIG} beside them."
            )
        model.load_state_dict(weights)
        return model


def save_pretrained(
    folder: PathLike,
    model: torch.nn.Module,
    cfg: Any,
    normalization: Mapping[str, Any] | None = None,
) -> Path:
    """Write a ``pretrained_model`` folder: the weights, the config and the normalization.

    A kill can leave it half written. ``Logger.save_checkpoint`` writes one safely.

    Args:
        folder: Where to write. It is made if need be.
        model: The network. Put several in a ``torch.nn.ModuleDict``.
        cfg: A mapping, dataclass, OmegaConf config or argparse namespace.
        normalization: By column, an object with ``mean`` and ``std``, or a fitted scikit-learn
            ``StandardScaler``.

    Returns:
        The folder.

    Raises:
        UsageError: The model's state, the config or a scaler holds what these files cannot.
    """
    config, weights = plain_config(cfg), _weights(model)
    statistics = {
        f"{column}.{name}": torch.from_numpy(values)
        for column, scaler in (normalization or {}).items()
        for name, values in _statistics(column, scaler).items()
    }
    target = Path(folder).expanduser()
    with full_disk_named(target):
        target.mkdir(parents=True, exist_ok=True)
        (target / CONFIG).write_text(json.dumps(config, indent=2) + "\n")
        for name, tensors in ((WEIGHTS, weights), (NORMALIZATION, statistics)):
            safetensors.torch.save_file(tensors, target / name, METADATA)
            # safetensors leaves its files private, which locks out the rest of a shared project.
            shutil.copymode(target / CONFIG, target / name)
    return target


def load_pretrained(path: PathLike, model: torch.nn.Module | None = None) -> Pretrained:
    """Read a saved model. No code in its files runs.

    Args:
        path: A ``pretrained_model`` folder, a checkpoint, or a run's folder for its last
            checkpoint.
        model: A model to copy the weights into.

    Returns:
        The config, the weights and the normalizers.

    Raises:
        NotFoundError: A file is missing.
        UsageError: A file is damaged, or the weights do not fit ``model``.
    """
    folder = model_folder(path)
    if not (folder / NORMALIZATION).is_file():
        raise NotFoundError(f"{folder / NORMALIZATION} is missing. Copy the whole {FOLDER} folder.")
    saved = {key: each.numpy() for key, each in read_safetensors(folder / NORMALIZATION).items()}
    columns = [key.removesuffix(".mean") for key in saved if key.endswith(".mean")]
    pretrained = Pretrained(
        folder,
        read_json(folder / CONFIG, "model config"),
        read_safetensors(folder / WEIGHTS),
        {each: data.Normalizer(saved[f"{each}.mean"], saved[f"{each}.std"]) for each in columns},
    )
    if model is not None:
        pretrained.load_into(model)
    return pretrained


def _state(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    if not isinstance(model, torch.nn.Module):
        raise UsageError(
            f"The model must be a torch.nn.Module, not a {type(model).__name__}. "
            "Put several networks in a torch.nn.ModuleDict."
        )
    return model.state_dict()


def _weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    weights, storages = {}, set()
    for name, value in _state(model).items():
        if not isinstance(value, torch.Tensor):
            raise UsageError(
                f"The model's state {name!r} is a {type(value).__name__}, and {WEIGHTS} holds "
                "tensors only. Make it a buffer, or save it with `extra`."
            )
        # safetensors refuses tied weights. A copy for each name keeps the file a state dict.
        tensor = value.cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        weights[bare_name(model, name)] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    return weights


def _statistics(column: str, scaler: Any) -> dict[str, np.ndarray]:
    if hasattr(scaler, "with_mean") and hasattr(scaler, "n_features_in_"):
        mean = scaler.mean_ if scaler.with_mean else np.zeros(scaler.n_features_in_)
        std = scaler.scale_ if scaler.with_std else np.ones(scaler.n_features_in_)
    else:
        mean, std = getattr(scaler, "mean", None), getattr(scaler, "std", None)
    if any(values is None or callable(values) for values in (mean, std)):
        raise UsageError(
            f"The normalization of {column!r} is a {type(scaler).__name__}, with no mean and std "
            "to save. Give a sw.data.Normalizer or a fitted StandardScaler."
        )
    return {"mean": np.asarray(mean).copy(), "std": np.asarray(std).copy()}
