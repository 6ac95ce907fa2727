"""Which steps give a transition, where it ends, and what it earns on the way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stable_world.core.episode import PRESENT
from stable_world.data.reader import DatasetReader
from stable_world.data.steps import (
    is_command,
    is_outcome,
    is_output,
    is_reward,
    observation_columns,
    terminates,
)
from stable_world.errors import UsageError
from stable_world.notices import warn


@dataclass(frozen=True)
class Request:
    """The arguments of ``Transitions`` that shape its batches."""

    keys: tuple[str, ...] | None
    n_step: int
    gamma: float
    last: int | None


@dataclass(frozen=True)
class Roles:
    """The columns of a batch, by the rows that they are taken from."""

    #: From a transition's first row, and as ``next.<key>`` from its last.
    seen: list[str]
    #: From its first row alone: the action, and the policy's outputs.
    done: list[str]
    #: Summed over the rows after its first.
    earned: list[str]
    #: Those of ``seen`` and ``done`` without whose value there is no transition.
    needed: list[str]
    #: Those of ``seen`` that a termination may lack.
    masked: list[str]
    #: Those of ``seen`` that are NaN where they do not hold.
    flags: list[str]

    @classmethod
    def of(cls, reader: DatasetReader, keys: Sequence[str] | None) -> "Roles":
        keys = observation_columns(reader) if keys is None else keys
        reward = ["reward"] if "reward" in reader.kinds else []
        names = list(dict.fromkeys([*keys, *reader.action_columns, *reward]))
        masks = (key + PRESENT for key in names)
        # In one go, since each opens the file.
        reader.prepare([*names, *(key for key in (*masks, "terminated") if key in reader.kinds)])
        outcomes = [key for key in names if is_outcome(reader, key)]
        earned = [key for key in outcomes if is_reward(key)]
        owners = {key: key.removesuffix(PRESENT) for key in names}
        done = [key for key, own in owners.items() if is_command(own) or is_output(reader, own)]
        seen = [key for key in names if key not in earned + done]
        for key in {"discount", *(f"next.{key}" for key in seen)}.intersection(names):
            raise UsageError(f"A batch has a {key!r} of its own. Leave that column out of keys.")
        # Whoever names a column's mask sees to its gaps. A flag that is absent does not hold.
        needed = [
            key
            for key in names
            if key not in outcomes and (is_command(key) or key + PRESENT not in names)
        ]
        masked = [key for key in seen if key in needed and key + PRESENT in reader.kinds]
        flags = [key for key in seen if key in outcomes and reader.kinds[key].dtype.kind == "f"]
        return cls(seen, done, earned, needed, masked, flags)


class Returns(NamedTuple):
    """An entry for each transition. Its rows are counted among those that were given."""

    firsts: np.ndarray
    lasts: np.ndarray
    #: The rewards, and the discount.
    values: dict[str, np.ndarray]


def returns_of(
    reader: DatasetReader, episodes: np.ndarray, roles: Roles, request: Request
) -> Returns:
    """The transitions of whole episodes. Each ends on the farthest row that it can end on."""
    rows, lengths = reader.rows_of(episodes), reader.lengths[episodes]
    starts = np.cumsum(lengths) - lengths
    rewards = {key: reader.take(key, rows) for key in roles.earned}
    has = {key: _has_value(reader, key, rows) for key in roles.needed + roles.earned}
    _warn_of_lost(reader, has, starts, lengths)

    def has_all(keys: list[str]) -> np.ndarray:
        return np.all([np.ones(len(rows), bool), *(has[key] for key in keys if key in has)], 0)

    is_seen, is_earned = has_all(roles.seen), has_all(roles.earned)
    is_terminal = terminates(reader, rows)
    is_earned[starts] = False  # No step leads to an episode's first row.
    leads_on = np.append(is_earned[1:], False)
    firsts = np.flatnonzero(is_seen & has_all(roles.done) & leads_on)

    reach, going = np.zeros(len(firsts), np.int64), np.arange(len(firsts))
    for steps in range(1, min(request.n_step, lengths.max(initial=0)) + 1):
        at = firsts[going] + steps
        reach[going[is_seen[at] | is_terminal[at]]] = steps
        going = going[leads_on[at] & ~is_terminal[at]]
    firsts, reach = firsts[reach > 0], reach[reach > 0]

    values = {key: _summed(each, firsts, reach, request.gamma) for key, each in rewards.items()}
    discounts = np.where(is_terminal[firsts + reach], 0, request.gamma**reach)
    values["discount"] = discounts.astype(values["reward"].dtype if "reward" in values else "f4")
    return Returns(firsts, firsts + reach, values)


def _summed(rewards: np.ndarray, firsts: np.ndarray, reach: np.ndarray, gamma: float) -> np.ndarray:
    if rewards.shape[1:] == (1,):  # It would broadcast against the discounts.
        rewards = rewards[:, 0]
    sums = np.zeros((len(firsts), *rewards.shape[1:]))
    for step in range(reach.max(initial=0)):
        going = reach > step
        sums[going] += gamma**step * rewards[firsts[going] + step + 1].astype(float)
    return sums.astype(np.promote_types(rewards.dtype, np.float32))


def _has_value(reader: DatasetReader, key: str, rows: np.ndarray) -> np.ndarray:
    """Another library's file has no masks, and a NaN there stands for no action or reward."""
    has = reader.present(key, rows).astype(bool)
    if (is_command(key) or is_reward(key)) and reader.kinds[key].dtype.kind == "f":
        has &= ~np.isnan(reader.take(key, rows).reshape(len(rows), -1)).any(1)
    return has


def _warn_of_lost(
    reader: DatasetReader, has: dict[str, np.ndarray], starts: np.ndarray, lengths: np.ndarray
) -> None:
    for key, each in has.items():
        if (~np.logical_or.reduceat(each, starts) & (lengths > 1)).any():
            words = "Some episodes of {path} lack {key!r}, and so give no transitions."
            if not (is_command(key) or is_reward(key)):
                words += " To have them too, leave it out of keys, or add {mask!r} there."
            warn("episodes_lack_column", words, path=reader.path, key=key, mask=key + PRESENT)
