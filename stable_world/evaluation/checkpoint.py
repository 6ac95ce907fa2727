"""The saved progress of an evaluation."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stable_world.data.paths import get_cache_dir
from stable_world.errors import UsageError, warn
from stable_world.evaluation.scoring import Outcome
from stable_world.files import PathLike, read_json, write_atomically
from stable_world.settings import decode, differences, digest, encode

FORMAT_VERSION = 1
_FORMAT = "stable_world.evaluation_checkpoint"


class Checkpoint:
    """One JSON file, replaced whole, so that two runs can never mix their episodes in it."""

    def __init__(self, path: PathLike | None, settings: dict[str, Any]) -> None:
        if path is None:
            path = get_cache_dir() / "checkpoints" / f"evaluation-{digest(settings)}.json"
        self.path = Path(path).expanduser()
        self._settings = settings
        self._encoded: list[str] = []

    def load(self) -> tuple[int | None, list[Outcome]]:
        """The first seed and the outcomes that were saved with these settings, if any were."""
        if not self.path.exists():
            return None, []
        content = read_json(self.path, "checkpoint")
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise UsageError(f"{self.path} is not a checkpoint. Give another checkpoint_path.")
        if content["version"] != FORMAT_VERSION:
            raise UsageError(
                f"{self.path} has format version {content['version']}. Upgrade stable-world, or "
                "give another checkpoint_path."
            )
        if differing := differences(content["settings"], self._settings):
            warn(f"Starting afresh: {self.path} is of another evaluation ({'; '.join(differing)}).")
            return None, []
        outcomes = [Outcome(**each) for each in decode(content["outcomes"], strict=False)]
        return content["first_seed"], outcomes

    def save(self, first_seed: int | None, outcomes: Sequence[Outcome]) -> None:
        for outcome in outcomes[len(self._encoded) :]:
            self._encoded.append(json.dumps(encode(dataclasses.asdict(outcome))))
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
