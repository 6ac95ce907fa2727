"""A training config of any common kind, as plain JSON values."""

import argparse
import dataclasses
import enum
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from stable_world.errors import UsageError


def plain_config(cfg: Any) -> dict[str, Any]:
    """A mapping, dataclass, OmegaConf config or argparse namespace as nested dicts and lists."""
    plain = _plain(cfg, "cfg")
    if not isinstance(plain, dict):
        raise UsageError(f"cfg must be a mapping, a dataclass or an OmegaConf config, not {cfg!r}.")
    return plain


def _plain(value: Any, where: str) -> Any:
    if isinstance(value, enum.Enum):
        return _plain(value.value, where)
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike | torch.device | torch.dtype):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, argparse.Namespace):
        value = vars(value)
    # OmegaConf's containers are a Mapping and a Sequence, which resolve interpolations when read.
    if isinstance(value, Mapping):
        return {str(key): _plain(value[key], f"{where}.{key}") for key in value}
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [_plain(item, f"{where}[{index}]") for index, item in enumerate(value)]
    raise UsageError(
        f"{where} is a {type(value).__name__}, which config.json cannot hold. "
        "Give its name or its arguments instead."
    )
