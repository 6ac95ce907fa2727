"""Opens, converts and merges datasets by stable-worldmodel's names for them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stable_world import data
from stable_world.compat.data.datasets import HDF5Dataset
from stable_world.compat.data.utils import get_cache_dir, hdf5_path, stand_in
from stable_world.core.files import PathLike
from stable_world.errors import NotFoundError, UsageError


def load_dataset(
    name: PathLike, cache_dir: PathLike | None = None, format: str | None = None, **kwargs: Any
) -> HDF5Dataset:
    """Open a dataset for training. A Lance table is imported once, to an HDF5 file beside it.

    Args:
        name: An absolute path, a URL, or a name in ``<cache_dir>/datasets``.
        cache_dir: By default ``get_cache_dir()``.
        format: Ignored, since the content tells.
        kwargs: As for ``HDF5Dataset``.

    Returns:
        The dataset.

    Raises:
        NotFoundError: There is no such dataset. Nothing is downloaded.
    """
    return HDF5Dataset(path=name if "://" in str(name) else _find(name, cache_dir), **kwargs)


def convert(
    source: PathLike,
    dest: PathLike,
    *,
    source_format: str | None = None,
    dest_format: str | None = None,
    cache_dir: PathLike | None = None,
    progress: bool = True,
    mode: str = "error",
) -> None:
    """Copy a dataset to an HDF5 file.

    Args:
        source: An absolute path, or a name in ``<cache_dir>/datasets``.
        source_format: Ignored, since the content tells.
        dest, dest_format, cache_dir, progress, mode: As for ``merge``.
    """
    merge(
        [source], dest, dest_format=dest_format, mode=mode, cache_dir=cache_dir, progress=progress
    )


def merge(
    sources: Sequence[PathLike],
    dest: PathLike,
    *,
    dest_format: str | None = None,
    source_formats: Sequence[str | None] | None = None,
    mode: str = "error",
    cache_dir: PathLike | None = None,
    progress: bool = True,
) -> None:
    """Copy the episodes of several datasets to one HDF5 file.

    Args:
        sources: Absolute paths, or names in ``<cache_dir>/datasets``.
        dest: The new file's path. ``data.lance`` becomes ``data.h5``.
        dest_format: Any but "hdf5" only gives a warning.
        source_formats: Ignored, since the content tells.
        mode: "error" refuses a ``dest`` that exists, and "overwrite" replaces it.
        cache_dir: By default ``get_cache_dir()``.
        progress: Whether to show progress.

    Raises:
        UsageError: ``mode`` is another, such as "append".
        NotFoundError: A source is missing.
    """
    if mode not in ("error", "overwrite"):
        raise UsageError(
            f"mode is 'error' or 'overwrite', not {mode!r}. To add to a dataset, make it the first "
            "of the sources, and give dest a new name."
        )
    target = hdf5_path(Path(dest).expanduser().absolute(), dest_format)
    paths = [_find(each, cache_dir) for each in sources]
    data.merge(paths, target, overwrite=mode != "error", verbose=int(progress))


def _find(name: PathLike, cache_dir: PathLike | None) -> Path:
    path = get_cache_dir(cache_dir, "datasets") / Path(name).expanduser()
    if path.suffix == ".lance" and path.is_dir():
        return data.import_dataset(path, stand_in(path))  # Nothing is done if that is whole.
    if found := next((each for each in (path, stand_in(path)) if each.exists()), None):
        return found
    raise NotFoundError(
        f"There is no dataset at {path}. Give an absolute path, or a name in {path.parent}. One "
        "from the Hugging Face Hub must be downloaded first."
    )
