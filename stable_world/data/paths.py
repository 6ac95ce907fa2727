"""From a dataset's name to its file."""

import difflib
import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from stable_world.core.files import PathLike
from stable_world.errors import NotFoundError, UsageError

SUFFIXES = (".h5", ".hdf5")


class Place(str):
    """A URL, a folder, a glob or a list of datasets, with what messages and pages ask of a path."""

    members: "Sequence[Path | Place]" = ()

    @property
    def name(self) -> str:
        return PurePosixPath(self.partition("?")[0]).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem


#: A dataset's name, a path, a folder or glob of shards, a URL, or a list of these.
Location = PathLike | Sequence[PathLike]


def get_cache_dir() -> Path:
    """Find the folder in which datasets are kept by name, and create it if need be.

    Returns:
        ``$STABLEWM_HOME``, or without that ``~/.stable_worldmodel``.
    """
    folder = data_folder(None)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def dataset_path(name: PathLike, cache_dir: PathLike | None = None) -> Path:
    """Where a dataset of this name is written.

    A name is taken inside the cache folder, unless it starts with ``/``, ``~/``, ``./`` or ``../``.
    """
    text = os.fspath(name)
    if not text.strip() or text.endswith("/") or Path(text).name in ("", ".."):
        raise UsageError(f"{text!r} is not a dataset name: it needs a last part, as in 'runs/a'.")
    if "://" in text:
        raise UsageError(f"{text} is a URL, which can only be read. Write a file, then upload it.")
    if not text.lower().endswith(SUFFIXES):
        text += ".h5"
    if text.startswith(("~/", "./", "../")):
        return Path(text).expanduser().absolute()
    return (data_folder(cache_dir) / text).absolute()


def find_dataset(name: PathLike, cache_dir: PathLike | None = None) -> Path:
    """The existing file that a name or a path means."""
    written = dataset_path(name, cache_dir)
    candidates = [written, dataset_path(name, data_folder(cache_dir) / "datasets")]
    as_path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 (Path's raises on "~name")
    if cache_dir is None and as_path.is_file() and as_path.suffix.lower() in SUFFIXES:
        if isinstance(name, str) and written.is_file() and not written.samefile(as_path):
            raise UsageError(
                f"{name!r} could mean {written} or {as_path}. Give the full path of one."
            )
        return as_path
    for candidate in [*candidates, as_path]:
        if candidate.is_file():
            return candidate
    others = [path.stem for path in written.parent.glob("*.h5")]
    nearest = difflib.get_close_matches(written.stem, others, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else "Check the name and cache_dir."
    raise NotFoundError(f"There is no dataset at {written}. {hint}")


def data_folder(cache_dir: PathLike | None) -> Path:
    return Path(cache_dir or os.environ.get("STABLEWM_HOME") or "~/.stable_worldmodel").expanduser()
