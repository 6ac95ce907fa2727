"""Which keys of a row, or columns of a dataset, tell of success; and which way is better."""

import functools
from collections.abc import Iterable

from stable_world.core.episode import OUTPUT, TRUE

OWN_KEYS = ("success", "is_success")
#: An env that resets itself keeps here what it would have said of the last step.
FINAL_INFO = "final_info."
_DIRECTIONS = {"steps_to_success": False} | dict.fromkeys((*OWN_KEYS, "return", "score"), True)
#: For each signal, the keys of a row that must all hold.
_Sources = tuple[tuple[str, tuple[str, ...]], ...]


@functools.lru_cache(64)
def signal_sources(asked: str | None, keys: tuple[str, ...]) -> _Sources:
    """A signal may come twice. The later is from ``final_info``, and counts where it is there."""
    final = tuple(key.removeprefix(FINAL_INFO) for key in keys if key.startswith(FINAL_INFO))
    plain = tuple(key for key in keys if asked or not key.startswith(FINAL_INFO))
    return _sources(asked, plain) + tuple(
        (name, tuple(FINAL_INFO + key for key in parts)) for name, parts in _sources(asked, final)
    )


def _sources(asked: str | None, keys: tuple[str, ...]) -> _Sources:
    sources = []
    for name in (*OWN_KEYS, "terminated") if asked is None else (asked,):
        # As in robomimic, {"task": ..., "grasp": ...} is judged by its "task".
        whole = [key for key in (name, f"{name}.task") if key in keys][:1]
        if parts := whole or [key for key in keys if key.startswith(f"{name}.")]:
            sources.append((name, tuple(parts)))
    # Such as episode.success. Several are of subtasks, a goal's is of the recording, a
    # policy's is a guess, and a true value is the twin of another key.
    named = [key for key in keys if key.endswith((".success", ".is_success"))]
    inner = [key for key in named if not key.startswith(("goal_", OUTPUT, TRUE))]
    if asked is None and len(inner) == 1:
        sources.append((inner[0], tuple(inner)))
    return tuple(sources)


def deciding_signal(given: Iterable[str]) -> str:
    """The signal that counts, of those that came. An env may give its own only on success."""
    came = set(given)
    nested = sorted(came - {*OWN_KEYS, "terminated"})
    return [*(key for key in OWN_KEYS if key in came), *nested, "terminated"][0]


def direction_of(metric: object) -> bool | None:
    """Whether higher is better, for the few names that leave no doubt."""
    return _DIRECTIONS.get(metric) if isinstance(metric, str) else None
