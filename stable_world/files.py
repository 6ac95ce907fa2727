"""Small files that are either whole or absent, whenever the process dies."""

import json
import os
from pathlib import Path
from typing import Any

from stable_world.errors import NotFoundError, UsageError

PathLike = str | os.PathLike[str]


def sync_folder(folder: Path) -> None:
    """Make the creation, renaming or removal of a file in ``folder`` survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: PathLike, content: str | bytes) -> Path:
    """Replace ``path`` in one step, creating its folder. Text is written as UTF-8."""
    target = Path(path).expanduser()
    target.parent.mkdir(parents=True, exist_ok=True)
    staged = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        with staged.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        staged.replace(target)
    finally:
        staged.unlink(missing_ok=True)
    return target


def read_json(path: PathLike, what: str) -> Any:
    """Parse a JSON file. ``what`` names the kind of file in errors, such as "task list"."""
    source = Path(path).expanduser()

    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for key, value in pairs:
            if key in content:
                raise ValueError(f"the key {key!r} appears twice")
            content[key] = value
        return content

    if not source.is_file():
        raise NotFoundError(f"There is no {what} at {source}.")
    try:
        return json.loads(source.read_bytes(), object_pairs_hook=unique_keys)
    except ValueError as error:
        raise UsageError(f"The {what} {source} is not valid JSON: {error}.") from error
