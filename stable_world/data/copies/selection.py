"""The episodes that a copy takes from one file, and the check that none is taken twice."""

import functools
import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from stable_world.core.files import PathLike
from stable_world.data import schema
from stable_world.data.copies.relabelling import Relabel, replacements
from stable_world.data.copies.trimming import Trim, Trimming
from stable_world.data.lineage import REPEAT_SETTINGS, Run, cut_of, only
from stable_world.data.reader import DatasetLike, DatasetReader, open_dataset
from stable_world.data.steps import observed_columns
from stable_world.errors import DatasetError, UsageError, whole_number
from stable_world.provenance.records import Cut, Edit
from stable_world.provenance.settings import digest, name_of

#: Two copies of one episode may differ in these.
_BOOKKEEPING = {"id", "render_time"}


class Selection:
    """Holds no single file open, so that a merge can take thousands of shards."""

    def __init__(
        self, source: DatasetLike, cache_dir: PathLike | None, episodes: Iterable[int] | None = None
    ) -> None:
        given, covered = open_dataset(source, cache_dir)
        self.path, self.files, self._round = given.path, given.store.files, given.round
        # An HDF5Dataset's reader may have columns that live in memory only.
        reader = DatasetReader(given.store)
        is_one_file = isinstance(self.path, Path) and self.files == [self.path]
        self._store = None if is_one_file else given.store
        self._inode = Path(self.path).stat().st_ino if is_one_file else None
        #: The file's numbers of the chosen episodes, and then one entry for each of them.
        self.episodes = covered if episodes is None else chosen_episodes(reader, covered, episodes)
        self.lengths = reader.lengths[self.episodes].astype(np.int64)
        self.seeds = reader.seeds(episodes=self.episodes)
        imported: Run = {"imported_from": self.path.name}
        self.runs: list[Run] = [reader.run_of(number) or imported for number in self.episodes]
        self.cuts = list(map(cut_of, self.runs, self.episodes.tolist()))
        self.trimming: Trimming | None = None
        #: By the columns' names in the file, the new text for each old one.
        self.texts: dict[str, dict[str, str]] = {}
        self.metadata, self.stored_episodes = reader.metadata, len(reader.lengths)
        self._kinds = reader.kinds
        renumbered = {"ep_idx"} if reader.metadata else {"ep_idx", "episode_idx"}
        if reader.metadata or (self.has_seeds and _has_one_seed_an_episode(reader)):
            renumbered.add("seed")
        #: By their names in a copy, without masks and the columns that a copy fills in itself.
        self.names = {
            schema.column_name(name): name
            for name in reader.kinds
            if name not in renumbered and not reader.is_mask(name)
        }
        self.columns = {new: reader.arrays[name] for new, name in self.names.items()}
        self.others = dict.fromkeys(reader.store.attributes, "an attribute") | reader.others
        self.masks = {name for name in reader.kinds if reader.is_mask(name)}

    @property
    def has_seeds(self) -> bool:
        return bool((self.seeds != schema.NO_SEED).any())

    def edit(self, trim: Trim | None, relabel: Relabel | None, copied: Collection[str]) -> None:
        """Have the copy change the episodes, and say so in their runs, which no call may resume."""
        reader, edit = self.open(), Edit(source=self.path.name)
        if relabel is not None:
            names = [self.names[name] for name in copied]
            self.texts = edit["relabel"] = replacements(reader, self.episodes, relabel, names)
        if trim is not None:
            self.trimming = Trimming(reader, self.episodes, trim)
            edit["trim"] = name_of(trim) if callable(trim) else trim
        edited = {id(run): run.copy() for run in self.runs}
        for run in edited.values():
            run["edits"] = [*run.get("edits", ()), edit]
            run.pop("seed", None)
        self.runs = [edited[id(run)] for run in self.runs]
        if self.trimming:
            self._cut(self.trimming)

    def forget_seeds(self) -> None:
        self.seeds[:] = schema.NO_SEED
        self.cuts = [cut and cut | {"seed": schema.NO_SEED} for cut in self.cuts]

    def _cut(self, trimming: Trimming) -> None:
        for at, episode in enumerate(self.episodes.tolist()):
            start, stop = int(trimming.starts[episode]), int(trimming.stops[episode])
            rows, seed = int(self.lengths[at]), int(self.seeds[at])
            old = self.cuts[at] or Cut(episode=episode, start=0, stop=rows, rows=rows, seed=seed)
            self.cuts[at] = old | {"start": old["start"] + start, "stop": old["start"] + stop}
            self.lengths[at], self.seeds[at] = stop - start, schema.NO_SEED if start else seed
            if episode in trimming.unfinished:
                self.runs[at] = self.runs[at] | {"cut_short": True}

    def open(self) -> DatasetReader:
        if self._store:
            return DatasetReader(self._store)
        reader = DatasetReader(self.path, round=self._round)
        if Path(self.path).stat().st_ino != self._inode or reader.kinds != self._kinds:
            raise DatasetError(f"{self.path} changed while it was copied. Repeat the call.")
        return reader


def check_no_repeats(selections: Sequence[Selection]) -> None:
    """Recorded episodes are told apart as ``record_dataset`` does, and others by their values."""
    shared = set.intersection(*(set(each.columns) for each in selections)) - _BOOKKEEPING
    small = sorted(name for name in shared if not selections[0].columns[name].kind.is_frame)
    alike: dict[tuple[int, str], list[tuple[Selection, int]]] = {}
    for selection in selections:
        reader = selection.open()
        settings = {id(run): run for run in selection.runs if "policy" in run}
        digests = {key: digest(only(REPEAT_SETTINGS, run)) for key, run in settings.items()}
        for at, (episode, run) in enumerate(
            zip(selection.episodes.tolist(), selection.runs, strict=True)
        ):
            seed = cut["seed"] if (cut := selection.cuts[at]) else int(selection.seeds[at])
            is_known = id(run) in digests and seed != schema.NO_SEED
            rows = reader.episode_rows(episode)
            made = digests[id(run)] if is_known else _hash(selection, reader, rows, small)
            alike.setdefault((seed, made), []).append((selection, episode))
            if is_known and len(alike[seed, made]) > 1:
                reason = f"the seed {seed} and the same policy and options"
                raise _repeat(alike[seed, made][0], (selection, episode), reason)
    opened = functools.lru_cache(2)(Selection.open)
    for group in alike.values():
        # A file that repeats itself is left as it is.
        if group[0][0] is not group[-1][0]:
            first_with: dict[str, tuple[Selection, int]] = {}
            for selection, episode in group:
                reader = opened(selection)
                values = _hash(selection, reader, reader.episode_rows(episode), sorted(shared))
                first = first_with.setdefault(values, (selection, episode))
                if first[0] is not selection:
                    raise _repeat(first, (selection, episode), "the same values")
    _check_no_trimmed_repeats(selections, shared)


def _check_no_trimmed_repeats(selections: Sequence[Selection], shared: set[str]) -> None:
    """A trimmed episode is compared with the one of its source's name and its old number."""
    opened = functools.lru_cache(2)(Selection.open)
    named = {(each.path.name, n): each for each in selections for n in each.episodes.tolist()}
    for each in selections:
        for episode, run, cut in zip(each.episodes.tolist(), each.runs, each.cuts, strict=True):
            name = next((edit["source"] for edit in run.get("edits", ()) if "trim" in edit), "")
            if cut and (source := named.get((name, cut["episode"]), each)) is not each:
                old, new = opened(source), opened(each)
                keys = sorted(shared.intersection([*observed_columns(new), *new.action_columns]))
                # A trim changes the first and the last row.
                rows = old.episode_rows(cut["episode"])[cut["start"] + 1 : cut["stop"] - 1]
                kept = _hash(each, new, new.episode_rows(episode)[1:-1], keys)
                if len(rows) and kept == _hash(source, old, rows, keys):
                    why = "the same values in the rows that a trim kept"
                    raise _repeat((source, cut["episode"]), (each, episode), why)


def _hash(selection: Selection, reader: DatasetReader, rows: np.ndarray, names: list[str]) -> str:
    hasher = hashlib.sha256(str(len(rows)).encode())
    for name in names:
        for _, block in reader.blocks(selection.names[name], rows):
            is_text = block.dtype == schema.TEXT
            hasher.update(repr(block.tolist()).encode() if is_text else block.tobytes())
    return hasher.hexdigest()


def _repeat(first: tuple[Selection, int], again: tuple[Selection, int], why: str) -> DatasetError:
    return DatasetError(
        f"Episode {again[1]} of {again[0].path} repeats episode {first[1]} of {first[0].path}: "
        f"they have {why}. Give each file once, record shards with seeds that do not overlap, or "
        "leave the episode out first with sw.data.repack(..., episodes=[...])."
    )


def _has_one_seed_an_episode(reader: DatasetReader) -> bool:
    stored = reader.take("seed", np.arange(reader.rows)).reshape(-1)
    return np.array_equal(stored, np.repeat(reader.seeds(), reader.lengths))


def chosen_episodes(
    reader: DatasetReader, covered: np.ndarray, episodes: Iterable[int]
) -> np.ndarray:
    if isinstance(episodes, str) or not isinstance(episodes, Iterable):
        raise UsageError(f"episodes lists episode numbers, as range(10) does, not {episodes!r}.")
    allowed, numbers = set(covered.tolist()), []
    for episode in episodes:
        numbers.append(whole_number("An episode's number", episode, 0))
        reader.episode_rows(numbers[-1])
        if numbers[-1] not in allowed:
            raise UsageError(f"This split of {reader.path} leaves out episode {episode}.")
    if twice := [number for number, count in Counter(numbers).items() if count > 1]:
        raise UsageError(f"Episode {twice[0]} is listed more than once. List each episode once.")
    return np.array(numbers, np.int64)
