"""The version that a run's files carry, and the opening of its tensor files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors

from stable_world.core.files import check_version
from stable_world.errors import UsageError

VERSION = 1
#: Its name in the metadata of a safetensors file.
VERSION_KEY = "stable_world_version"


@contextmanager
def tensor_file(path: Path) -> Iterator[safetensors.safe_open]:
    """Open a safetensors file. One of another library has no version, and passes."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            check_version((file.metadata() or {}).get(VERSION_KEY, VERSION), VERSION, path)
            yield file
    except safetensors.SafetensorError as error:
        raise UsageError(
            f"{path} is cut short, damaged or not a safetensors file ({error}). Copy it again, or "
            "use another checkpoint."
        ) from error
