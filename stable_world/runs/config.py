"""A run's config as it is saved."""

import sys
from typing import Any

from stable_world.core.plain import Json, plain
from stable_world.data.paths import SUFFIXES, without_secrets
from stable_world.errors import UsageError


def plain_config(cfg: Any) -> dict[str, Json]:
    """A mapping, dataclass, OmegaConf config or argparse namespace as nested dicts and lists."""
    config = plain(cfg, _odd_setting, "cfg")
    if not isinstance(config, dict):
        raise UsageError(f"cfg must be a mapping, a dataclass or an OmegaConf config, not {cfg!r}.")
    return {key: _public(value) for key, value in config.items()}


def _public(value: Json) -> Json:
    """A config is saved and uploaded, so a dataset's URL in it loses its secret."""
    if isinstance(value, dict):
        return {key: _public(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_public, value))
    if isinstance(value, str) and (public := without_secrets(value)).lower().endswith(SUFFIXES):
        return public
    return value


def _odd_setting(value: object, where: str) -> Json:
    if isinstance(value, float):
        return value
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.device | torch.dtype):
        return str(value)
    raise UsageError(
        f"{where} is a {type(value).__name__}, which config.json cannot hold. "
        "Give its name or its arguments instead."
    )
