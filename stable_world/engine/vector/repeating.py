"""``action_repeat`` for a simulator, whose envs may end at different steps within one."""

from typing import Any

import numpy as np

from stable_world.engine.envs.repeating import success_keys
from stable_world.engine.rows import Rows


def joined(earlier: Rows, later: Rows, keeps_success: bool) -> Rows:
    """Two steps of the same envs as one, as ``Repeated`` joins those of a single env."""
    rows = Rows(later.count, dict(later.values), dict(later.present), later.observed)
    rows.values["reward"] = earlier.values["reward"] + later.values["reward"]
    infos = {key: each for key, each in earlier.values.items() if key not in earlier.observed}
    held: dict[str, Any] = {}
    for keys in success_keys(infos) if keeps_success else ():
        each = [(infos[key] == 1).reshape(rows.count, -1).all(axis=1) for key in keys]
        held |= dict.fromkeys(keys, np.all(each, axis=0))
    for key, values in infos.items():
        if key not in held and key in later.values and key not in later.present:
            continue
        had, has = _have(earlier, key), _have(later, key)
        if (stays := had & (~has | held.get(key, False))).any():
            rows.values[key] = later.values.get(key, values).copy()
            rows.values[key][stays] = values[stays]
            rows.present[key] = had | has
            if rows.present[key].all():
                del rows.present[key]
    return rows


def _have(rows: Rows, key: str) -> np.ndarray:
    return rows.present.get(key, np.full(rows.count, key in rows.values))
