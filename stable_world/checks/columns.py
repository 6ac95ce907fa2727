"""Reads every row of a dataset once, for damage, NaNs and repeated episodes."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from stable_world.checks.findings import Finding
from stable_world.data.reader import DatasetReader
from stable_world.data.schema import NO_SEED
from stable_world.episode import is_action, is_skipped
from stable_world.errors import DatasetError
from stable_world.evaluation.starts import BOOKKEEPING
from stable_world.progress import ProgressBar


class ColumnScan:
    def __init__(
        self, reader: DatasetReader, episodes: np.ndarray, skip_keys: Sequence[str], verbose: int
    ) -> None:
        self._reader, self._episodes = reader, np.sort(episodes)
        self._hashers = {episode: hashlib.sha256() for episode in self._episodes.tolist()}
        self._episode_of = np.repeat(np.arange(len(reader.lengths)), reader.lengths)
        self._rows = np.flatnonzero(np.isin(self._episode_of, episodes))
        self.damage: list[Finding] = []
        self._not_finite: list[Finding] = []
        names = [name for name in reader.kinds if not is_skipped(name, skip_keys)]
        total = len(self._rows) * sum(reader.kinds[name].row_bytes for name in names)
        with ProgressBar("Read", total, verbose, unit="B") as bar:
            bar.unit_scale = True
            for name in names:
                try:
                    self._scan(name, bar)
                except (OSError, UnicodeError) as error:
                    known = isinstance(error, DatasetError)
                    message = str(error) if known else f"{name!r} cannot be read: {error}"
                    self.damage.append(Finding("structure", "failed", message, name))

    def values(self) -> list[Finding]:
        kept = "No NaN or infinity, besides the first reward and the last action of an episode."
        return self._not_finite or [Finding("values", "passed", kept)]

    def repeats(self) -> list[Finding]:
        """A small env gives equal episodes by chance. With one seed, or none, they are copies."""
        seeds = self._reader.seeds()
        groups: dict[bytes, dict[int, int]] = defaultdict(dict)
        copies, twins = [], []
        for episode, hasher in self._hashers.items():
            by_seed, seed = groups[hasher.digest()], int(seeds[episode])
            if seed in by_seed:
                copies.append((episode, by_seed[seed]))
            elif by_seed:
                twins.append((episode, next(iter(by_seed.values()))))
            by_seed.setdefault(seed, episode)
        if not copies and not twins:
            return [Finding("repeats", "passed", "No two episodes are equal.")]
        episode, original = (copies or twins)[0]
        if not copies:
            cause = "under another seed. The env and policy may have few episodes to give"
        elif seeds[episode] == NO_SEED:
            cause = "in every value"
        else:
            cause = f"and has its seed, {seeds[episode]}"
        message = (
            f"{len(copies or twins)} of {len(self._hashers)} episodes repeat an earlier one: "
            f"episode {episode} equals episode {original} {cause}. Repeats can land on both "
            "sides of a split."
        )
        return [Finding("repeats", "failed" if copies else "warning", message, episode=episode)]

    def _scan(self, name: str, bar: ProgressBar) -> None:
        suspects = []
        for rows, block in self._reader.blocks(name, self._rows):
            if name not in BOOKKEEPING:
                self._hash(rows, block)
            if block.dtype.kind in "fc":
                suspects.append(rows[~np.isfinite(block).reshape(len(rows), -1).all(axis=1)])
            bar.update(block.nbytes)
        if suspects:
            self._note_not_finite(name, np.concatenate(suspects))

    def _hash(self, rows: np.ndarray, block: np.ndarray) -> None:
        episodes, firsts = np.unique(self._episode_of[rows], return_index=True)
        for episode, part in zip(episodes.tolist(), np.split(block, firsts[1:]), strict=True):
            if part.dtype.kind == "O":  # Row by row, since an episode may span blocks.
                texts = "".join(json.dumps(row, default=str) for row in part.tolist())
                self._hashers[episode].update(texts.encode())
            else:
                self._hashers[episode].update(part.tobytes())

    def _note_not_finite(self, name: str, rows: np.ndarray) -> None:
        reader = self._reader
        rows = rows[reader.present(name, rows)]
        episodes = self._episode_of[rows]
        steps = rows - reader.offsets[episodes]
        if is_action(name):
            real = steps != reader.lengths[episodes] - 1
            episodes, steps = episodes[real], steps[real]
        elif name == "reward":
            episodes, steps = episodes[steps != 0], steps[steps != 0]
        if len(steps):
            episode, step = int(episodes[0]), int(steps[0])
            message = (
                f"{name!r} is NaN or infinite in {len(steps)} of {len(self._rows)} rows, first at "
                f"step {step} of episode {episode}."
            )
            self._not_finite.append(Finding("values", "failed", message, name, step, episode))
