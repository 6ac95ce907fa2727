"""Which columns tell what was seen, done or earned; and the sums over a step of several rows."""

import functools
import re
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

from stable_world.core.episode import OUTPUT, PRESENT, is_action
from stable_world.core.plain import Json
from stable_world.data.reader import DatasetReader
from stable_world.data.schema import FINAL

_OUTCOME = re.compile(r"(reward|terminated|truncated|done|(is_)?success)(\..+)?|.+\.(is_)?success")
#: Columns in which two copies of one episode may differ.
_BOOKKEEPING = re.compile(r"split(\..+)?|(.+[._])?(id|idx|index|seed|time|timestamps?)")
#: The action in another form, as robomimic, DROID and Isaac Lab keep it.
_OTHER_ACTION = re.compile(r"actions_\w+|action_dict\..+|processed_actions")
#: So many episodes of so many steps are not the longest by chance.
_AT_LIMIT, _LEAST_LIMIT = 3, 10
#: A trim asks for each episode in turn.
_limit_ends = weakref.WeakKeyDictionary[DatasetReader, np.ndarray]()


@functools.lru_cache(4096)
def is_reward(key: str) -> bool:
    """Whether an outcome is a reward or a term of one, such as MuJoCo's ``reward_ctrl``."""
    return key == "reward" or key.startswith(("reward.", "reward_"))


@functools.lru_cache(4096)
def is_command(key: str) -> bool:
    """Whether a column holds the action in any form, so that a step has each of its rows."""
    return is_action(key) or (bool(_OTHER_ACTION.fullmatch(key)) and not key.endswith(PRESENT))


def is_output(reader: DatasetReader, key: str) -> bool:
    """Whether a policy gave it beside its action. Isaac Lab's observations have such names too."""
    if not key.startswith(OUTPUT) or key + PRESENT not in reader.kinds:
        return False
    run, (group, name, *_) = reader.run_of(0), key.split(".")
    if space := run.get("spaces", {}).get("observation"):
        return name not in _parts(_parts(space).get(group))
    return "imported_from" not in run


def is_outcome(reader: DatasetReader, key: str) -> bool:
    """Whether a column tells what came of the action before: a reward, or a flag."""
    # A reset gives no term of the reward, as it would a setting such as reward_scale.
    is_named = _OUTCOME.fullmatch(key) or (is_reward(key) and key + PRESENT in reader.kinds)
    if not is_named or key.endswith(PRESENT) or is_output(reader, key):
        return False
    return reader.kinds[key].dtype.kind in "biuf"


def observed_columns(reader: DatasetReader) -> list[str]:
    """The file's own columns of numbers that are no action, output, outcome or bookkeeping."""
    return [
        key
        for key, kind in reader.kinds.items()
        if kind.dtype.kind in "biuf" and key in reader.arrays and not reader.arrays[key].refusal
        if not (_BOOKKEEPING.fullmatch(key) or is_outcome(reader, key) or reader.is_mask(key))
        if not (is_command(key) or is_output(reader, key) or key.startswith(FINAL))
        if key not in reader.metadata.get("added_columns", {})
    ]


def observation_columns(reader: DatasetReader) -> list[str]:
    """Those of the env's observation. Where the file does not say, all that were observed."""
    names = [key for key in reader.kinds if not (reader.is_mask(key) or is_output(reader, key))]

    def under(key: str) -> list[str]:
        return [name for name in names if f"{name}.".startswith(key.replace("/", "_") + ".")]

    space = reader.run_of(0).get("spaces", {}).get("observation")
    if parts := _parts(space):  # They go by their own names, unless those are taken.
        found = [key for part in parts for key in under(f"observation.{part}") or under(part)]
    else:
        found = under("observation") if space or "observation" in names else []
    # RLDS has a discount beside the reward.
    return found or [key for key in observed_columns(reader) if key != "discount"]


def _parts(space: Json) -> dict[str, Json]:
    """Those of a stored Dict space."""
    parts = space.get("spaces") if isinstance(space, dict) else None
    return parts if isinstance(parts, dict) else {}


def joined_dtype(key: str, stored: np.dtype, frameskip: int) -> np.dtype:
    """A sum of truth values or of small integers needs more room than they do."""
    return np.dtype(np.int64) if frameskip > 1 and is_reward(key) and stored.kind != "f" else stored


def joined_column(reader: DatasetReader, key: str, frameskip: int) -> np.ndarray:
    return np.concatenate([*joined_blocks(reader, key, np.arange(reader.rows), frameskip)])


def joined_blocks(
    reader: DatasetReader, key: str, rows: np.ndarray, frameskip: int
) -> Iterator[np.ndarray]:
    """``joined_outcomes`` for one column and many rows, a few megabytes at a time."""
    size = reader.kinds[key].block_rows
    for block in np.split(rows, range(size, len(rows), size)):
        yield joined_outcomes(reader, [key], block, frameskip)[key]


def joined_outcomes(
    reader: DatasetReader,
    columns: Iterable[str],
    rows: np.ndarray,
    frameskip: int,
    reach: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Rewards summed, and flags OR-ed, over the ``frameskip`` rows that end at each of these.

    ``reach`` has, for each, how many rows after it count too.
    """
    lasts = rows[..., None]
    starts = reader.offsets[reader.offsets.searchsorted(lasts, "right") - 1]
    window = lasts + np.arange(1 - frameskip, 1 if reach is None else frameskip)
    inside = np.maximum(window, starts)
    if reach is not None:
        inside = np.minimum(inside, lasts + reach[..., None])
    found = reader.take_all(dict.fromkeys(columns, inside))
    for key, values in found.items():
        if is_reward(key):
            if values.dtype.kind == "f":  # No reward leads to an episode's first row.
                first = inside == starts
                values[first] = np.where(np.isnan(rewards := values[first]), 0, rewards)
            values[window != inside] = 0
            found[key] = values.sum(rows.ndim, joined_dtype(key, values.dtype, frameskip))
        else:  # An absent flag, which is NaN among floats, does not hold.
            found[key] = np.fmax.reduce(values, rows.ndim, initial=values.dtype.type(0))
    return found


def terminates(reader: DatasetReader, rows: np.ndarray) -> np.ndarray:
    """``done`` may only mark a last step, so it counts where the reward or success speaks too."""

    def values(key: str, at: np.ndarray = rows) -> np.ndarray:
        if key not in reader.kinds or not len(at):
            return np.zeros(len(at))
        return np.nan_to_num(reader.take(key, at).reshape(len(at), -1).min(1))

    ends, is_done = values("terminated") > 0, values("done") > 0
    at = rows[is_done]
    before = np.maximum(at - 1, 0)
    is_paid, was_paid = values("reward", at) != 0, values("reward", before) != 0
    if was_paid.any():  # A reward that runs on until the step limit says nothing of the task.
        is_paid |= was_paid
        is_paid &= ~(was_paid & np.isin(at, _ends_at_limit(reader)) & (values("done", before) == 0))
    ends[is_done] |= (is_paid | (values("success", at) > 0)) & (values("truncated", at) == 0)
    return ends


def at_step_limit(steps: np.ndarray, limit: int | None = None) -> np.ndarray:
    """Which of these episodes ran out of time, for a source that marks all ends alike."""
    found = steps == (limit := limit or int(steps.max(initial=0)))
    return found & (found.sum() >= _AT_LIMIT and limit >= _LEAST_LIMIT)


def _ends_at_limit(reader: DatasetReader) -> np.ndarray:
    """Their last rows. Only imported episodes count, so that later ones change nothing."""
    if reader not in _limit_ends:
        episodes = [n for n in range(len(reader.lengths)) if "imported_from" in reader.run_of(n)]
        steps = reader.lengths[episodes] - 1
        _limit_ends[reader] = (reader.offsets[episodes] + steps)[at_step_limit(steps)]
    return _limit_ends[reader]
