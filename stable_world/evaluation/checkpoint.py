"""The saved progress of an evaluation."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stable_world.data.paths import get_cache_dir
from stable_world.errors import UsageError, warn
from stable_world.evaluation.scoring import Outcome
from stable_world.files import PathLike, read_stamped, write_atomically
from stable_world.settings import decode, differences, digest, encode

FORMAT_VERSION = 1
_FORMAT = "stable_world.evaluation_checkpoint"


class Checkpoint:
    """One JSON file, replaced whole, so that two runs can never mix their episodes in it."""

    def __init__(self, path: PathLike | None, settings: dict[str, Any]) -> None:
        self.path = get_cache_dir() / "checkpoints" if path is None else Path(path).expanduser()
        if path is None or self.path.is_dir():
            self.path /= f"evaluation-{digest(settings)}.json"
        self._settings = settings
        self._encoded: list[str] = []

    def load(self) -> tuple[int | None, list[Outcome]]:
        """The first seed and the outcomes that were saved with these settings, if any were."""
        if not self.path.exists():
            return None, []
        content = read_stamped(self.path, "checkpoint", _FORMAT, FORMAT_VERSION)
        try:
            differing = differences(content["settings"], self._settings)
            outcomes = [Outcome(**each) for each in decode(content["outcomes"], strict=False)]
            if [each.index for each in outcomes] != list(range(len(outcomes))):
                raise ValueError("episodes are missing")
            seed = int(content["first_seed"])
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(
                f"The checkpoint {self.path} is damaged ({error!r}). Remove it to start afresh."
            ) from error
        if differing:
            warn(f"Starting afresh: {self.path} is of another evaluation ({'; '.join(differing)}).")
            return None, []
        return seed, outcomes

    def save(self, first_seed: int | None, outcomes: Sequence[Outcome]) -> None:
        for outcome in outcomes[len(self._encoded) :]:
            last_values = {  # As arrays, NumPy's numbers keep their dtype.
                key: np.asarray(value) if isinstance(value, np.number) else value
                for key, value in outcome.last_values.items()
            }
            self._encoded.append(json.dumps(encode(vars(outcome) | {"last_values": last_values})))
        head = {
            "format": _FORMAT,
            "version": FORMAT_VERSION,
            "settings": self._settings,
            "first_seed": first_seed,
        }
        # Each outcome is encoded once, however often the file is written.
        body = ",\n".join(self._encoded)
        write_atomically(self.path, f'{json.dumps(head)[:-1]}, "outcomes": [\n{body}\n]}}\n')

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
