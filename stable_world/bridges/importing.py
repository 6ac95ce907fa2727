"""Imports from Minari and LeRobot that decode every frame, and leave values on their rows."""

from pathlib import Path

from stable_world.core.files import PathLike
from stable_world.data.imports import minari
from stable_world.data.imports.importing import import_literally
from stable_world.data.paths import dataset_path
from stable_world.errors import NotFoundError


def import_minari(
    source: PathLike,
    target: PathLike,
    *,
    cache_dir: PathLike | None = None,
    overwrite: bool = False,
    verbose: int = 1,
) -> Path:
    """Copy a Minari dataset that is on this machine, and store every frame losslessly.

    After an interruption the same call carries on. ``sw.data.import_dataset`` reads Minari too,
    and keeps JPEG frames as they are.

    Args:
        source: The dataset's Minari id, or its folder.
        target: The new dataset's name or path.
        cache_dir: The folder for a dataset that is given by name.
        overwrite: Start again, and replace whatever is at ``target``.
        verbose: 0 shows no progress.

    Returns:
        The path of the new dataset.

    Raises:
        NotFoundError: The source, or a part of it, is missing.
        DatasetError: The source is damaged, or ``target`` holds other data.
    """
    places = Path(source).expanduser(), minari.place_of(source)
    folder = next(filter(minari.recognises, places), None)
    if folder is None:
        raise NotFoundError(f"There is no Minari dataset {str(source)!r}. Try: minari list local")
    return import_literally("minari", folder, dataset_path(target, cache_dir), overwrite, verbose)


def import_lerobot(
    folder: PathLike,
    target: PathLike,
    *,
    cache_dir: PathLike | None = None,
    overwrite: bool = False,
    verbose: int = 1,
) -> Path:
    """Copy a LeRobot dataset, store every frame losslessly, and leave each value on its row.

    After an interruption the same call carries on. ``sw.data.import_dataset`` reads LeRobot too,
    keeps video as video, and turns ``next.reward`` into our ``reward``.

    Args:
        folder: The dataset's folder, in LeRobot's format 2.0, 2.1 or 3.0.
        target: The new dataset's name or path.
        cache_dir: The folder for a dataset that is given by name.
        overwrite: Start again, and replace whatever is at ``target``.
        verbose: 0 shows no progress.

    Returns:
        The path of the new dataset.

    Raises:
        NotFoundError: The source, or a part of it, is missing.
        DatasetError: The source is damaged, or ``target`` holds other data.
    """
    root = Path(folder).expanduser().absolute()
    return import_literally("lerobot", root, dataset_path(target, cache_dir), overwrite, verbose)
