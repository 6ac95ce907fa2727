"""``sw.data.import_dataset``: a kill cannot spoil an import, since the same call carries on."""

import contextlib
import itertools
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xxhash

from stable_world.core.episode import Row
from stable_world.core.files import PathLike
from stable_world.core.plain import Json
from stable_world.core.progress import ProgressBar, notify, with_verbosity
from stable_world.data.imports import lerobot, minari
from stable_world.data.imports.layouts import ALIASES, LAYOUTS, layout_of
from stable_world.data.imports.plan import Columns, Plan, unwanted
from stable_world.data.imports.source import Channels, Source
from stable_world.data.paths import dataset_path
from stable_world.data.schema import Codec, UnstorableKeyError
from stable_world.data.writing.episode_writer import EpisodeWriter
from stable_world.errors import (
    DatasetError,
    NotFoundError,
    StableWorldError,
    UsageError,
    unknown_name,
)

_SAMPLED_STEPS = 8
#: What h5py, Arrow, zarr, FFmpeg and the readers themselves raise for a file that is not in order.
_READING_ERRORS = (
    *(OSError, EOFError, LookupError, ValueError, TypeError, AttributeError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error),
)


@with_verbosity
def import_dataset(
    source: PathLike,
    name: PathLike,
    *,
    format: str | None = None,
    frames: Codec | None = None,
    columns: Columns | None = None,
    channels: Channels | None = None,
    cache_dir: PathLike | None = None,
    overwrite: bool = False,
    verbose: int = 1,
) -> Path:
    """Copy another project's dataset into one of ours, and say what became of each column.

    It reads a little at a time, and after an interruption the same call carries on. Rewards and
    end flags move down one row, to the observation that their action led to.

    Args:
        source: A file or a folder, or the id of a Minari dataset on this machine.
        name: The new dataset's name or path.
        format: "robomimic" (LIBERO too), "aloha" (RoboMIND too), "d4rl", "d3rlpy", "ogbench",
            "zarr", "lance", "minari" or "lerobot". By default it is told from the content.
        frames: How to store colour frames: "lossless", "jpeg" or "video". By default JPEG is kept
            as it is, video is stored as video, and the rest is lossless.
        columns: A new name for some of the source's columns, or None to leave one out, as in
            ``{"obs/joints": "proprio", "model_file": None}``. Or a list of those to keep.
        channels: "rgb" or "bgr", the order of the source's colours, if it is not the layout's
            usual one.
        cache_dir: The folder for a dataset that is given by name.
        overwrite: Start again, and replace whatever is at ``name``.
        verbose: 0 prints neither the columns nor the progress.

    Returns:
        The path of the new dataset.

    Raises:
        NotFoundError: The source, or a part of it, is missing.
        DatasetError: The source is damaged or has no known layout, or ``name`` holds other data.
        UsageError: An argument names no known format, codec or column.
        MissingDependencyError: The layout needs an extra that is not installed.

    Example:
        >>> ends = np.arange(6) % 3 == 2  # Two episodes in OGBench's layout.
        >>> np.savez("maze.npz", observations=np.ones((6, 4)), actions=np.ones(6), terminals=ends)
        >>> path = sw.data.import_dataset(
        ...     "maze.npz", "./maze.h5", columns={"observations": "state"}, verbose=0
        ... )
        >>> sw.data.DatasetReader(path).lengths.tolist()
        [3, 3]
    """
    places = Path(source).expanduser().absolute(), minari.place_of(source)
    path = next((place for place in places if place.exists()), None)
    if path is None:
        raise NotFoundError(f"There is nothing at {places[0]}. Give a dataset's file or folder.")
    target = dataset_path(name, cache_dir)
    if target.resolve().is_relative_to(path.resolve()):
        raise UsageError(f"{target} is the source or lies in it. Give the dataset another place.")
    with _reading(path):
        layout = _layout(path, format)
        with LAYOUTS[layout].opened(path) as opened:
            sample, digest = _sample(opened, unwanted(opened, columns))
            plan = Plan(opened, sample, columns, frames, channels)
            plan.check(str(path))
            mapping = plan.describe()
            width = max(map(len, mapping))
            lines = [f"  {theirs:{width}} -> {ours}" for theirs, ours in mapping.items()]
            size = f"{opened.episodes:,} episodes, {opened.steps:,} steps"
            notify("\n".join([f"{path.name}: {layout}, {size}.", *lines, *opened.notes]), verbose)
            identity = _identity(layout, opened)
            identity.update(digest=digest, columns={**mapping})
            return _write(opened, plan, identity, target, overwrite, verbose)


def import_literally(layout: str, path: Path, target: Path, overwrite: bool, verbose: int) -> Path:
    """From "minari" or "lerobot", with every frame decoded and every value left on its row."""
    opened = (minari if layout == "minari" else lerobot).opened(path, literal=True)
    with _reading(path), opened as source:
        for note in source.notes:
            notify(note, verbose)
        plan, identity = Plan(source, {}), _identity(layout, source)
        return _write(source, plan, identity, target, overwrite, verbose)


def _layout(path: Path, format: str | None) -> str:
    if format is None:
        if layout := layout_of(path):
            return layout
        raise DatasetError(
            f"{path} has none of the layouts {', '.join(LAYOUTS)}. A dataset of ours, or "
            "stable-worldmodel's HDF5, opens as it is. Write any other with sw.data.EpisodeWriter."
        )
    if (layout := ALIASES.get(format, format)) not in LAYOUTS:
        raise unknown_name("format", format, [*LAYOUTS, *ALIASES])
    if not LAYOUTS[layout].recognises(path):
        raise DatasetError(f"{path} does not have the layout {layout!r}. Leave format out.")
    return layout


def _sample(source: Source, skipped: set[str]) -> tuple[Row, str]:
    """A first row, and a digest of the first few, to tell apart sources of one name and size."""
    episode, digest, step = source.read(0, skipped), xxhash.xxh3_64(), {}
    for step in itertools.islice(episode.steps, _SAMPLED_STEPS):
        for value in step.values():
            array = np.asarray(value)
            digest.update(
                repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
            )
    return step | episode.labels | episode.start, digest.hexdigest()


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except StableWorldError:
        raise
    except _READING_ERRORS as error:
        raise DatasetError(
            f"{path} is damaged, or differs from its layout: {error!r}. Copy or download it again. "
            "Episodes that were imported are kept."
        ) from error


def _identity(layout: str, source: Source) -> dict[str, Json]:
    return {
        "library": layout,
        "name": source.name,
        "episodes": source.episodes,
        "steps": source.steps,
    }


def _write(
    source: Source,
    plan: Plan,
    identity: dict[str, Json],
    target: Path,
    overwrite: bool,
    verbose: int,
) -> Path:
    """Add the episodes that ``target`` lacks, if all that it holds came from this ``identity``."""
    parts = {each.key: list(each.parts) for each in plan.kept.values() if each.parts}
    with EpisodeWriter(target, overwrite=overwrite, frames=plan.codecs) as writer:
        is_empty = not writer.episodes
        if not is_empty and (
            not writer.runs or any(run.get("imported_from") != identity for run in writer.runs)
        ):
            raise DatasetError(
                f"{writer.path} holds other data, or was imported with other arguments. Use "
                "another name, or overwrite."
            )
        if writer.episodes == source.episodes:
            again = f"If {source.name} has changed since, pass overwrite=True (--overwrite)."
            notify(f"{writer.path} was imported already, and is left as it is. {again}", verbose)
        with ProgressBar("Imported", source.episodes, verbose, initial=writer.episodes) as bar:
            for number in range(writer.episodes, source.episodes):
                episode = source.read(number, plan.skipped)
                writer.origin = episode.origin | {"imported_from": identity}
                if parts:
                    writer.origin["part_names"] = parts
                try:
                    for row in plan.rows(episode):
                        writer.add_step(row)
                    writer.end_episode(episode.seed)
                except UnstorableKeyError as error:
                    raise DatasetError(
                        f"{error.key!r} in episode {number} of {source.name} cannot be stored: "
                        f"{error.reason}. Leave it out with import_dataset(..., "
                        f"columns={{{error.key!r}: None}}, overwrite=True)."
                    ) from error
                bar.update()
    return writer.path
