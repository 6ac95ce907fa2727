"""``sw.data.merge`` and ``sw.data.repack``."""

from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import cast

import numpy as np

from stable_world.core.episode import PRESENT
from stable_world.core.files import PathLike, staged
from stable_world.core.progress import notify, with_verbosity
from stable_world.data.codecs import checked_frames
from stable_world.data.commits.journal import journal_path
from stable_world.data.commits.locks import sole_writer
from stable_world.data.copies.alignment import aligned_columns, kept_columns
from stable_world.data.copies.copying import write_copy
from stable_world.data.copies.relabelling import Relabel
from stable_world.data.copies.selection import Selection, check_no_repeats, chosen_episodes
from stable_world.data.copies.trimming import Trim
from stable_world.data.hdf5.metadata import Metadata
from stable_world.data.lineage import joined_runs
from stable_world.data.opening import find_files
from stable_world.data.paths import dataset_path
from stable_world.data.reader import DatasetLike, DatasetReader, episode_ranges, open_dataset
from stable_world.data.schema import Frames
from stable_world.errors import DatasetError, UsageError, name_list
from stable_world.notices import warn


@with_verbosity
def merge(
    sources: Iterable[DatasetLike],
    target: PathLike,
    *,
    columns: Iterable[str] | None = None,
    skip_keys: Iterable[str] = (),
    archive: bool = False,
    overwrite: bool = False,
    cache_dir: PathLike | None = None,
    verbose: int = 1,
    frames: Frames | None = None,
) -> Path:
    """Join datasets, in the order given, into a new file, which appears whole or not at all.

    Args:
        sources: Each is a source of ``load_dataset``, or an ``HDF5Dataset``, which stands for its
            episodes.
        target: The new dataset's name or path.
        columns, skip_keys, archive, overwrite, cache_dir, verbose, frames: As for ``repack``.

    Returns:
        The new file's path.

    Raises:
        DatasetError: An episode is there twice, the envs, image sizes or columns are unlike, a
            source is damaged, or the target exists.
        UsageError: There are no episodes, or the target is one of the sources.

    Example:
        >>> for name, value in ("./a.h5", 0.0), ("./b.h5", 1.0):
        ...     with sw.data.EpisodeWriter(name) as writer:
        ...         _ = writer.add_episode({"state": np.full((5, 2), value)})
        >>> path = sw.data.merge(["./a.h5", "./b.h5"], "./both.h5", verbose=0)
        >>> sw.data.DatasetReader(path).lengths.tolist()
        [5, 5]
    """
    if isinstance(sources, str) or not isinstance(sources, Iterable):
        raise UsageError(f"sources is a list of datasets, not {sources!r}. For one, use repack.")
    selections = [
        Selection(each, cache_dir)
        for source in sources
        for each in (
            find_files(source, cache_dir)[1] if isinstance(source, str | PurePath) else [source]
        )
    ]
    for selection in selections:
        last = (selection.metadata.get("runs") or [{}])[-1]
        wanted = last.get("first_episode", 0) + last.get("episodes", 0)
        if selection.stored_episodes < wanted:
            warn(
                "unfinished_recording",
                "{path} holds {stored} of the {wanted} episodes that were asked for. Repeat its "
                "recording to finish it, then merge again.",
                path=selection.path,
                stored=selection.stored_episodes,
                wanted=wanted,
            )
    path = dataset_path(target, cache_dir)
    return _copy(selections, path, columns, skip_keys, frames, archive, overwrite, verbose)


@with_verbosity
def repack(
    source: DatasetLike,
    target: PathLike,
    *,
    episodes: Iterable[int] | None = None,
    columns: Iterable[str] | None = None,
    skip_keys: Iterable[str] = (),
    archive: bool = False,
    overwrite: bool = False,
    cache_dir: PathLike | None = None,
    verbose: int = 1,
    skip_damaged: bool = False,
    frames: Frames | None = None,
    trim: Trim | None = None,
    relabel: Relabel | None = None,
) -> Path:
    """Copy a dataset, or a part of it, into a new file with checksums and a layout that reads fast.

    The file appears whole or not at all. The source is never changed, and the copy's metadata says
    which rows were kept and which texts were replaced.

    Args:
        source: A source of ``load_dataset``, ours or another library's, or an ``HDF5Dataset``.
        target: The new dataset's name or path.
        episodes: The numbers of the episodes to keep, in their new order. By default all.
        columns: The columns to keep, besides the labels of a source's split. By default all.
        skip_keys: The columns to leave out, which may include ``seed``.
        archive: Write the smallest layout instead, which is slow to sample and cannot grow.
        overwrite: Replace the target if it exists.
        cache_dir: The folder of datasets that are given by name.
        verbose: 0 prints nothing.
        skip_damaged: Leave out the episodes that are damaged in a kept column, and warn which.
        frames: As in ``EpisodeWriter``. By default each column keeps its codec and its bytes.
        trim: ``"idle"`` cuts the rows at each episode's start and end in which nothing moves. A
            function gets a mapping of an episode's columns, and returns the slice of rows to keep.
        relabel: For a column of text, the new text for each old one, as in
            ``{"task": {"opn it": "open it"}}``. All are replaced at once, so two may swap.

    Returns:
        The new file's path.

    Raises:
        DatasetError: The source is damaged, the target exists, or the disk is full.
        UsageError: There is no such column, episode or old text, or the target is the source.

    Example:
        >>> position = np.r_[np.zeros(20), np.linspace(0, 1, 11)]
        >>> with sw.data.EpisodeWriter("./demos.h5") as writer:
        ...     _ = writer.add_episode({"state": position, "action": np.diff(position)})
        >>> path = sw.data.repack("./demos.h5", "./clean.h5", trim="idle", verbose=0)
        >>> sw.data.DatasetReader(path).lengths.tolist()
        [11]
    """
    columns = None if columns is None else name_list("columns", columns)
    skip_keys = name_list("skip_keys", skip_keys)
    if skip_damaged:
        episodes = _undamaged(*open_dataset(source, cache_dir), episodes, columns, skip_keys)
    given, path = [Selection(source, cache_dir, episodes)], dataset_path(target, cache_dir)
    return _copy(
        given, path, columns, skip_keys, frames, archive, overwrite, verbose, trim, relabel
    )


def _undamaged(
    reader: DatasetReader,
    covered: np.ndarray,
    episodes: Iterable[int] | None,
    columns: list[str] | None,
    skip_keys: list[str],
) -> list[int]:
    chosen = covered if episodes is None else chosen_episodes(reader, covered, episodes)
    keys = {name: reader.arrays[name].key for name in reader.kinds if name in reader.arrays}
    others = {*reader.others, *reader.store.attributes} - keys.keys()
    kept = kept_columns(keys, columns, [key for key in skip_keys if key not in others])
    kept = {name for name in kept if not reader.is_mask(name)}
    # A copy numbers its episodes afresh, and reads their seeds.
    needed = (kept | {name + PRESENT for name in kept} | {"seed"}) - {"ep_idx"}
    damage = {name: reader.damaged_episodes(name, chosen) for name in keys if name in needed}
    lost = set().union(*damage.values())
    where = "; ".join(f"{name!r} in {episode_ranges(hit)}" for name, hit in damage.items() if hit)
    if lost and len(lost) == len(chosen):
        raise DatasetError(
            f"Every episode of {reader.path} is damaged: {where}. Leave a column out with "
            "skip_keys, or copy the file again."
        )
    if lost:
        warn(
            "damaged_episodes_left_out",
            "Leaving out {lost} of the {count} episodes of {path}, and numbering the rest afresh. "
            "It is damaged: {where}.",
            lost=len(lost),
            count=len(chosen),
            path=reader.path,
            where=where,
        )
    return [episode for episode in chosen.tolist() if episode not in lost]


def _copy(
    given: Sequence[Selection],
    path: Path,
    columns: Iterable[str] | None,
    skip_keys: Iterable[str],
    frames: Frames | None,
    archive: bool,
    overwrite: bool,
    verbose: int,
    trim: Trim | None = None,
    relabel: Relabel | None = None,
) -> Path:
    selections = [each for each in given if len(each.episodes)]
    if not selections:
        raise UsageError(f"There are no episodes to copy to {path}.")
    skip_keys = name_list("skip_keys", skip_keys)
    frames = None if frames is None else checked_frames(frames)
    kept, dropped = aligned_columns(selections, columns, skip_keys, frames)
    real = path.resolve()
    try:
        with sole_writer(real):
            _check_target(path, given, overwrite)
            if len(selections) > 1:
                check_no_repeats(selections)
            for selection in selections:
                if trim is not None or relabel is not None:
                    selection.edit(trim, relabel, [column.name for column in kept])
                if selection.trimming:
                    notify(str(selection.trimming), verbose)
                if "seed" in skip_keys:
                    selection.forget_seeds()
            metadata = _metadata(selections, dropped)
            with staged(real, is_locked=True) as draft:
                write_copy(draft, selections, kept, metadata, archive=archive, verbose=verbose)
            journal_path(real).unlink(missing_ok=True)  # The old file needed it until now.
    except OSError as error:
        if not error.errno:
            raise
        raise DatasetError(
            f"Could not make {path}: {error}. No file was changed. Make room on the disk or mend "
            "the cause, then repeat the call."
        ) from error
    return path


def _check_target(path: Path, selections: Sequence[Selection], overwrite: bool) -> None:
    if path.exists():
        files = (file for each in selections for file in each.files if isinstance(file, Path))
        if any(map(path.samefile, files)):
            raise UsageError(f"{path} is one of the inputs. Give the new file another name.")
        if not overwrite:
            raise DatasetError(f"{path} exists. Use another name, or overwrite=True.")


def _metadata(selections: Sequence[Selection], dropped: Sequence[str]) -> Metadata:
    agreed = {
        key: value
        for key, value in selections[0].metadata.items()
        if all(each.metadata.get(key) == value for each in selections)
    }
    episodes = (
        episode
        for each in selections
        for episode in zip(each.runs, each.seeds.tolist(), each.cuts, strict=True)
    )
    return cast(Metadata, agreed | {"runs": joined_runs(episodes, dropped)})
