"""The version that a run's files carry."""

from pathlib import Path

from stable_world.errors import UsageError

VERSION = 1


def check_version(found: object, path: Path) -> None:
    if str(found) != str(VERSION):
        raise UsageError(
            f"{path} has format version {found}, and this release reads version {VERSION}. "
            "Open it with the release of stable-world that wrote it, or a newer one."
        )
