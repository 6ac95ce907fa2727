"""Finds the rows before anything moves in an episode, and those after everything has stopped.

Each number of the actions and the state is judged against its own range, so that units do not
matter. A held pose and a zero velocity are both at rest, and a held velocity moves the state.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stable_world.core.episode import OUTPUT, is_action, is_view
from stable_world.data.reader import DatasetReader
from stable_world.data.schema import FINAL
from stable_world.data.steps import is_outcome, is_reward, observed_columns, terminates
from stable_world.errors import UsageError

#: A number has moved once it is this share of its range from where it rested.
_MOVED = 0.025
#: The largest share that is put down to an operator's unsteady hands.
_TREMOR = 0.1
#: So many rows at an episode's edge show where it rests, and its noise. No shorter rest is cut.
_EDGE = 6
#: For so many rows, an arm may still be reaching the pose that is held, and objects may settle.
_SETTLING = 12
_STATES = ("observation", "proprio", "state", "qpos")
#: The names of numbers that rest only at zero. Mobile ALOHA's base is driven by ``action.base``.
_VELOCITY = re.compile(r"(?<![ea])vel|speed|^action\.base$", re.IGNORECASE)
_END_MARKS = ("truncated", "done")
_THUMBNAIL = 8


class _Limits(NamedTuple):
    """An entry for each number."""

    span: np.ndarray
    #: How far from its rest it may stray. One that tells nothing has infinity.
    band: np.ndarray
    is_action: np.ndarray
    is_velocity: np.ndarray
    #: The places of each column's numbers.
    columns: list[np.ndarray]


def busy_rows(reader: DatasetReader, episodes: np.ndarray) -> list[slice | None]:
    """For each episode the rows to keep, or None if nothing happens in it."""
    keys = _telling_keys(reader)
    limits = _limits(reader, keys, episodes)
    outcomes = [key for key in reader.kinds if is_outcome(reader, key) and key not in _END_MARKS]
    outcomes += [FINAL + key for key in outcomes if FINAL + key in reader.kinds]
    if not np.isfinite(limits.band[limits.is_action]).any():  # As those of a random policy.
        return [slice(None)] * len(episodes)
    found: list[slice | None] = []
    for rows in map(reader.episode_rows, episodes.tolist()):
        if not (events := _moves(_numbers(reader, keys, rows), limits)):
            found.append(None)
            continue
        events += [step for key in outcomes for step in _events(reader, key, rows)]
        events += [len(rows) - 1] * int(terminates(reader, rows[-1:])[0])
        # A move shows in the row after the one that it was made from.
        start, stop = min(events) - 1, max(events) + 1
        has_rest = start >= _EDGE - 1, len(rows) - stop >= _EDGE - 1
        found.append(slice(start if has_rest[0] else None, stop if has_rest[1] else None))
    return found


def _telling_keys(reader: DatasetReader) -> list[str]:
    """The actions, and then the state: by name, else any small floats, and else the cameras."""
    kinds, observed = reader.kinds, observed_columns(reader)
    actions = [key for key in reader.action_columns if kinds[key].dtype.kind in "biuf"]
    small = [key for key in observed if not kinds[key].is_frame]
    named = [key for key in small if key.partition(".")[0] in _STATES]
    floats = [key for key in small if kinds[key].dtype.kind == "f"]
    floats = [key for key in floats if not key.startswith(("variation.", OUTPUT, "goal"))]
    floats = [key for key in floats if not named or _VELOCITY.search(key)]
    state = list(dict.fromkeys(named + floats)) or list(filter(is_view, observed))
    if not actions or not state:
        raise UsageError(
            f"trim='idle' needs actions, and a state or a camera, and {reader.path} has only "
            f"{', '.join(kinds)}. Give trim a function from an episode to a slice of its rows."
        )
    return actions + state


def _parts(reader: DatasetReader, keys: list[str], rows: np.ndarray) -> Iterator[np.ndarray]:
    """For each key, a row of numbers for each row. An action stands in the row that it led to."""
    for key in keys:
        at = np.maximum(rows - 1, rows[0]) if is_action(key) else rows
        blocks = (block for _, block in reader.blocks(key, at))
        values = np.concatenate([*(map(_thumbnails, blocks) if is_view(key) else blocks)])
        values = values.reshape(len(rows), -1).astype(float)
        yield np.where(np.isfinite(values) & reader.present(key, at)[:, None], values, np.nan)


def _numbers(reader: DatasetReader, keys: list[str], rows: np.ndarray) -> np.ndarray:
    return np.hstack([*_parts(reader, keys, rows)])


def _thumbnails(frames: np.ndarray) -> np.ndarray:
    for axis in (1, 2):
        side = frames.shape[axis]
        frames = np.add.reduceat(frames, range(0, side, -(-side // _THUMBNAIL)), axis, float)
    return frames


def _limits(reader: DatasetReader, keys: list[str], episodes: np.ndarray) -> _Limits:
    columns: list[np.ndarray] = []
    names: list[tuple[str, str]] = []
    parts = reader.run_of(episodes[0]).get("part_names", {})
    for key, values in zip(keys, _parts(reader, keys, reader.offsets[episodes[:1]]), strict=True):
        own = parts.get(key) or [""] * values.size
        columns.append(len(names) + np.arange(len(own)))
        names += [(key, name) for name in own]
    acts = np.array([is_action(key) for key, _ in names])
    is_velocity = np.array([any(map(_VELOCITY.search, each)) for each in names])

    lows, highs, noises = [], [], []
    least_step, most_step = np.full((2, len(names)), np.nan)
    for rows in map(reader.episode_rows, episodes.tolist()):
        if len(rows) > _EDGE + 1:
            steps = np.diff(values := _numbers(reader, keys, rows), axis=0)
            lows.append(np.fmin.reduce(values))
            highs.append(np.fmax.reduce(values))
            noises += [_spread(steps[1:_EDGE]), _spread(steps[1 - _EDGE :])]
            least_step = np.fmin(least_step, np.fmin.reduce(steps))
            most_step = np.fmax(most_step, np.fmax.reduce(steps))
    if not lows:
        return _Limits(least_step, np.full(len(names), np.inf), acts, is_velocity, columns)
    span = -_lowest(-np.array(highs), 0.05) - _lowest(np.array(lows), 0.05)
    band = np.fmax(_MOVED * span, 3 * _lowest(np.array(noises), 0.1))
    # A simulator leaves rounding errors in what never moves.
    is_fixed = ~(np.fmax(most_step, -least_step) > 1e-9 * _usual_spans(span, columns))
    is_noise = band > span / 3
    # What rises alike at every step is a clock, unless an action that is always on may drive it.
    is_clock = np.isclose(least_step, most_step, rtol=0.01, atol=0)
    is_clock &= not np.nan_to_num(np.array(lows)[:, acts & (is_fixed | is_noise)]).any()
    band[is_fixed | is_clock | is_noise] = np.inf
    return _Limits(span, band, acts, is_velocity, columns)


def _spread(values: np.ndarray) -> np.ndarray:
    return np.fmax.reduce(values) - np.fmin.reduce(values)


def _lowest(values: np.ndarray, share: float) -> np.ndarray:
    """Each column's least value, once a share of odd ones, and NaN, are set aside."""
    places = (share * (~np.isnan(values)).sum(0)).astype(int)
    return np.sort(values, axis=0)[places, np.arange(values.shape[1])]


def _usual_spans(span: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
    """For each number, the upper quartile of the ranges in its column."""
    return np.concatenate([_lowest(span[own, None], 0.75).repeat(len(own)) for own in columns])


def _is_left_alone(values: np.ndarray, limits: _Limits) -> bool:
    """Whether the first actions are zeros, but for a switch such as a gripper's."""
    telling = limits.is_action & np.isfinite(limits.band)
    sizes = np.abs(values[:_EDGE, telling])
    is_zero, is_switch = sizes == 0, sizes >= limits.span[telling] / 2
    return bool((is_zero | is_switch).all() and 2 * is_zero.sum() >= is_zero.size > 0)


def _moves(values: np.ndarray, limits: _Limits) -> list[int]:
    """The rows that an episode's first and last moves led to, if it has any."""
    reach = _spread(values)
    trembles = _trembles(values, reach, limits) & np.isfinite(limits.band) & ~limits.is_velocity
    limits = limits._replace(band=np.where(trembles, np.inf, limits.band))
    from_end = _first_move(values[::-1], limits)
    # Then the other arm trembles too. An end gets no such allowance: it may hold fine work.
    if (shaky := trembles & limits.is_action).any():
        share = min(np.median(reach[shaky] / limits.span[shaky]), _TREMOR)
        limits = limits._replace(band=np.fmax(limits.band, share * limits.span))
    if _is_left_alone(values, limits):  # Then a scene only creeps, also in what is never moved.
        wide = _MOVED * _usual_spans(limits.span, limits.columns) * ~limits.is_action
        limits = limits._replace(band=np.fmax(limits.band, wide))
    first = _first_move(values, limits)
    if first is None or from_end is None:
        return [0, len(values) - 1] if first != from_end else []
    is_held = not (_spread(values[: _SETTLING + 1]) > limits.band)[limits.is_action].any()
    if is_held and first < _SETTLING < len(values) / 2:
        later = _first_move(values[_SETTLING:], limits) or 0
        first = _SETTLING + later if later > _SETTLING else first
    return [first, min(len(values) - from_end, len(values) - 1)]


def _trembles(values: np.ndarray, reach: np.ndarray, limits: _Limits) -> np.ndarray:
    """Which numbers go to and fro and never far, as the arm does that an operator does not use."""
    turns = np.nansum(np.abs(np.diff(values, axis=0)), axis=0) > 4 * reach
    # A few episodes may never show its range. It is then told by never resting, beside others in
    # its column that go much further. One that is only in a smaller unit rests.
    eighths = np.array([_spread(each) for each in np.array_split(values, min(8, len(values)))])
    is_restless = turns & (_lowest(eighths, 0.5) > reach / 5)
    columns = limits.columns
    trembles = turns & (reach < limits.span / 4)
    for own in columns:
        # A state with as many numbers as the action follows it.
        is_led = is_restless[columns[0]] if len(own) == len(columns[0]) else False
        trembles[own] |= (is_restless[own] | is_led) & (reach[own] < np.fmax.reduce(reach[own]) / 5)
    return trembles


def _first_move(values: np.ndarray, limits: _Limits) -> int | None:
    """The first row that is not at rest."""
    rest = np.where(limits.is_velocity, 0, _lowest(values[:_EDGE], 0.5))
    away, band = np.abs(values - rest), limits.band
    is_out = away > band
    row = int(is_out.any(1).argmax()) if is_out.any() else len(values)
    if row < len(values):
        # A gentle move takes up to twice as long for the band's first half as for its second.
        is_halfway = away[:row, is_out[row]] > band[is_out[row]] / 2
        row -= 3 * int(np.cumprod(is_halfway[::-1], axis=0).sum(0).max())
    if row < _EDGE:
        return 0
    steps = np.diff(values[:row, np.isfinite(band)], axis=0)
    is_steady = _spread(steps) < np.fmin.reduce(np.abs(steps))  # However slow, that is a move.
    if is_steady.any() and not _is_left_alone(values, limits):
        return 0
    return row if row < len(values) else None


def _events(reader: DatasetReader, key: str, rows: np.ndarray) -> list[int]:
    """The rows in which a flag changes, or a reward is unlike those at both ends."""
    steps = np.flatnonzero(reader.present(key, rows))
    if not len(steps):
        return []
    values = np.nan_to_num(reader.take(key, rows[steps]).reshape(len(steps), -1).astype(float))
    if not is_reward(key):
        before = 0 if steps[0] else values[:1]
        return steps[np.diff(values, axis=0, prepend=before).any(1)].tolist()
    steps, paid = steps[steps > 0], values[steps > 0]
    first, last = (paid[:1], paid[-1:]) if len(steps) == len(rows) - 1 else (0, 0)
    band = _MOVED * np.abs(paid - first).max(initial=0)
    is_new, is_passing = ((np.abs(paid - end) > band).any(1) for end in (first, last))
    # The first step of a reward that lasts is kept too.
    return steps[is_new & (is_passing | np.roll(is_passing, 1))].tolist()
