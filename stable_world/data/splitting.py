"""Divides episodes into two sides, which they keep as the dataset grows."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
import xxhash

from stable_world.data.reader import DatasetReader
from stable_world.data.schema import NO_SEED, TEXT
from stable_world.data.steps import observed_columns
from stable_world.errors import UsageError, whole_number

_HELD_OUT = ("validation", "valid", "val", "test")


def split_episodes(
    reader: DatasetReader, episodes: np.ndarray, fraction: float, seed: int, by: str | None = None
) -> list[np.ndarray]:
    """``fraction`` of the episodes, or of the values of the column ``by``, and the rest."""
    if not 0 < fraction < 1 or len(episodes) < 2:
        raise UsageError(
            f"A split needs a fraction between 0 and 1 and at least 2 episodes, not "
            f"{fraction!r} and {len(episodes)}."
        )
    seed, episodes = whole_number("seed", seed, 0), np.sort(episodes)
    originals = _originals(reader, episodes)
    if not originals.any():
        raise UsageError(
            f"The {len(episodes)} episodes of {reader.path} are all equal, so none can be held "
            "out. Record with a random start or policy, or choose episodes with select."
        )
    if by is not None:
        held = _held_values(reader, episodes, originals, by, fraction, seed)
        return [episodes[~held], episodes[held]]
    held = _drawn(_numbers(reader, episodes, originals), fraction, seed)[originals]
    if held.all() or not held.any():  # Shards with too few episodes are numbered through.
        held = _drawn(_distinct_numbers(originals), fraction, seed)
    to_train, to_hold = source_sides(reader, episodes)
    to_hold = np.isin(originals, originals[to_hold])
    if to_hold.any() and not to_hold.all():
        held = to_hold | (held & ~np.isin(originals, originals[to_train]))
        held = to_hold if held.all() else held
    return [episodes[~held], episodes[held]]


def _held_values(
    reader: DatasetReader,
    episodes: np.ndarray,
    originals: np.ndarray,
    by: str,
    fraction: float,
    seed: int,
) -> np.ndarray:
    """Which episodes are held out. Values that meet in an episode, or in equal ones, go as one."""
    from scipy.sparse import coo_array, csgraph

    if not isinstance(by, str) or reader.column(by).kind.is_frame:
        raise UsageError(f"by must name a column of labels, such as 'task', not {by!r}.")
    numbers: dict[object, int] = {}
    own = [
        [numbers.setdefault(label, len(numbers)) for label in _labels(reader, by, episode)]
        for episode in episodes.tolist()
    ]
    firsts = np.array([each[0] for each in own])
    pairs = [(firsts[at], value) for at, each in zip(originals, own, strict=True) for value in each]
    links = coo_array((np.ones(len(pairs)), np.transpose(pairs)), (len(numbers),) * 2)
    count, groups = csgraph.connected_components(links, directed=False)
    if count < 2:
        found = f"only {next(iter(numbers))!r}"
        if len(numbers) > 1:
            found = f"{len(numbers)} that all meet within episodes, or in episodes that are equal"
        raise UsageError(
            f"A split by {by!r} needs at least 2 values that can part, and {reader.path} has "
            f"{found}. Leave out by= to split by episode."
        )
    return _drawn(_distinct_numbers(groups[firsts]), fraction, seed)


def _labels(reader: DatasetReader, name: str, episode: int) -> list[object]:
    """An episode's distinct values. An empty text counts only where it has no other."""
    rows = reader.episode_rows(episode)
    values = reader.take(name, rows[reader.present(name, rows)]).tolist()
    labels = dict.fromkeys(each if isinstance(each, str) else repr(each) for each in values)
    return [label for label in labels if label] or [""]


def _drawn(numbers: list[int], fraction: float, seed: int) -> np.ndarray:
    """Which numbers are held out. Of each block of consecutive ones, one joins the smaller side."""
    share = Fraction(float(fraction)).limit_denominator(10**12)
    smaller, whole = min(share, 1 - share).as_integer_ratio()

    def is_chosen(number: int) -> bool:
        block = ((number + 1) * smaller - 1) // whole
        first, stop = block * whole // smaller, (block + 1) * whole // smaller
        # The first two always part, so that no side is ever empty and none has to move later.
        return number == first + _hash(seed, block) % (stop - first if block else 2)

    return np.fromiter(map(is_chosen, numbers), bool) ^ (fraction < 0.5)


def _hash(*parts: object) -> int:
    return xxhash.xxh3_64_intdigest(repr(parts).encode())


def _numbers(reader: DatasetReader, episodes: np.ndarray, originals: np.ndarray) -> list[int]:
    """Each shard counts from a number of its own, so that one may grow without moving another.

    That is how far its first seed lies from the first shard's, or else comes from its name.
    """
    files = [reader.store.file_of(episode) for episode in episodes.tolist()]
    firsts = [at for at, file in enumerate(files) if not at or file is not files[at - 1]]
    seeds = reader.seeds(episodes=episodes[firsts]).tolist()
    numbers, names = [], Counter[str]()
    for first, own, seed in zip(firsts, np.split(originals, firsts[1:]), seeds, strict=True):
        names[name := files[first].name] += 1
        is_seeded = not first or NO_SEED not in (seed, seeds[0])
        base = seed - seeds[0] if is_seeded else _hash(name, names[name])
        numbers += [base + number for number in _distinct_numbers(own)]
    return numbers


def _distinct_numbers(values: np.ndarray) -> list[int]:
    """Numbers the values in the order in which they first come."""
    seen: dict[int, int] = {}
    return [seen.setdefault(value, len(seen)) for value in values.tolist()]


def source_sides(reader: DatasetReader, episodes: np.ndarray) -> list[np.ndarray]:
    """The episodes that their source trains on, and those that it holds out."""
    rows, kinds, sides = reader.offsets[episodes], reader.kinds, []
    has_labels = "split" in kinds and (kinds["split"].dtype, kinds["split"].shape) == (TEXT, ())
    labels = reader.take("split", rows) if has_labels else np.full(len(rows), "")
    for names in (("train",), _HELD_OUT):
        sides.append(np.isin(labels, names))
        for flag in kinds.keys() & {f"split.{name}" for name in names}:
            sides[-1] |= (labels == "") & (reader.take(flag, rows) == 1)
    return sides


def _originals(reader: DatasetReader, episodes: np.ndarray) -> np.ndarray:
    """For each episode, the position of the first that equals it.

    Only episodes that still look alike are read further, so most cost one action, or nothing.
    """
    marks = reader.lengths[episodes].astype(np.uint64)
    for key, shares in _probes(reader):
        _, groups, sizes = np.unique(marks, return_inverse=True, return_counts=True)
        if not len(alike := np.flatnonzero(sizes[groups] > 1)):
            break
        if reader.present(key, reader.offsets[episodes[alike]]).all():
            values = _values(reader, key, episodes[alike], shares)
            marks[alike] = list(map(xxhash.xxh3_64_intdigest, values, marks[alike].tolist()))
    _, firsts, groups = np.unique(marks, return_index=True, return_inverse=True)
    return firsts[groups]


def _probes(reader: DatasetReader) -> list[tuple[str, list[float] | None]]:
    """Columns to compare, cheapest first, each with how far into an episode. None is all over."""
    observed = sorted(observed_columns(reader), key=lambda key: reader.kinds[key].row_bytes)
    actions = [
        key
        for key in sorted(reader.action_columns, key=lambda key: reader.kinds[key].row_bytes)
        if reader.kinds[key].dtype.kind in "biuf"
        if key in reader.arrays and not reader.arrays[key].refusal
    ]
    exact = [key for key in observed if key not in reader.lossy] or observed
    return [
        *((key, [0.5]) for key in actions),
        *((key, None) for key in actions),
        *((key, [0, 0.5, 1]) for key in exact),
    ]


def _values(
    reader: DatasetReader, key: str, episodes: np.ndarray, shares: list[float] | None
) -> Iterator[bytes]:
    lengths = reader.lengths[episodes].astype(np.int64)
    counts = lengths if shares is None else np.full(len(episodes), len(shares))
    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // reader.kinds[key].block_rows)) + 1
    for block in np.split(np.arange(len(episodes)), cuts):
        if shares is None:
            rows = reader.rows_of(episodes[block])
        else:
            steps = np.outer(lengths[block] - 1, shares).astype(np.int64)
            rows = (reader.offsets[episodes[block], None] + steps).ravel()
        values = reader.take(key, rows)
        if values.dtype.kind == "f":  # One copy may have been stored in a wider dtype.
            values = values.astype(np.float32)
        yield from (each.tobytes() for each in np.split(values, np.cumsum(counts[block])[:-1]))
