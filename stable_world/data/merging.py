"""``sw.data.merge`` and ``sw.data.repack``."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from stable_world.data.alignment import aligned_columns
from stable_world.data.copying import write_copy
from stable_world.data.lineage import joined_runs
from stable_world.data.locks import sole_writer
from stable_world.data.paths import dataset_path
from stable_world.data.selection import Selection, check_no_repeats
from stable_world.data.writer import publish, staging_path
from stable_world.errors import DatasetError, UsageError, warn
from stable_world.files import PathLike


def merge(
    sources: Iterable[Any],
    target: PathLike,
    *,
    columns: Iterable[str] | None = None,
    skip_keys: Iterable[str] = (),
    archive: bool = False,
    overwrite: bool = False,
    cache_dir: PathLike | None = None,
    verbose: int = 1,
) -> Path:
    """Join datasets, in the order given, into a new file, and return its path.

    A source is a name, a path or an ``HDF5Dataset``, which stands for its episodes. Repeated
    episodes and unlike columns are refused. The other arguments are those of ``repack``.
    """
    if isinstance(sources, str) or not isinstance(sources, Iterable):
        raise UsageError(f"sources is a list of datasets, not {sources!r}. For one, use repack.")
    selections = [Selection(source, cache_dir) for source in sources]
    for selection in selections:
        last = (selection.metadata.get("runs") or [{}])[-1]
        wanted = last.get("first_episode", 0) + last.get("episodes", 0)
        if selection.stored_episodes < wanted:
            warn(
                f"{selection.path} holds {selection.stored_episodes} of the {wanted} episodes that "
                "were asked for. Repeat its recording to finish it, then merge again."
            )
    path = dataset_path(target, cache_dir)
    return _copy(selections, path, columns, skip_keys, archive, overwrite, verbose)


def repack(
    source: Any,
    target: PathLike,
    *,
    episodes: Iterable[int] | None = None,
    columns: Iterable[str] | None = None,
    skip_keys: Iterable[str] = (),
    archive: bool = False,
    overwrite: bool = False,
    cache_dir: PathLike | None = None,
    verbose: int = 1,
) -> Path:
    """Copy a dataset, ours or stable-worldmodel's, into a new file, and return its path.

    ``episodes`` are the numbers of those to keep, in their new order. ``columns`` names the columns
    to keep, and ``skip_keys`` those to leave out. The file gets the layout that reads fastest, or
    with ``archive`` the smallest. It appears whole or not at all, and replaces an existing one only
    with ``overwrite``.
    """
    selections = [Selection(source, cache_dir, episodes)]
    path = dataset_path(target, cache_dir)
    return _copy(selections, path, columns, skip_keys, archive, overwrite, verbose)


def _copy(
    given: Sequence[Selection],
    path: Path,
    columns: Iterable[str] | None,
    skip_keys: Iterable[str],
    archive: bool,
    overwrite: bool,
    verbose: int,
) -> Path:
    selections = [each for each in given if len(each.episodes)]
    if not selections:
        raise UsageError(f"There are no episodes to copy to {path}.")
    kept, dropped = aligned_columns(selections, columns, skip_keys)
    real = path.resolve()
    try:
        with sole_writer(real):
            _check_target(path, given, overwrite)
            if len(selections) > 1:
                check_no_repeats(selections)
            staged = staging_path(real)
            try:
                metadata = _metadata(selections, dropped)
                write_copy(staged, selections, kept, metadata, archive=archive, verbose=verbose)
                publish(staged, real)
            finally:
                staged.unlink(missing_ok=True)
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
        if any(path.samefile(each.path) for each in selections):
            raise UsageError(f"{path} is one of the inputs. Give the new file another name.")
        if not overwrite:
            raise DatasetError(f"{path} exists. Use another name, or overwrite=True.")


def _metadata(selections: Sequence[Selection], dropped: Sequence[str]) -> dict[str, Any]:
    agreed = {
        key: value
        for key, value in selections[0].metadata.items()
        if all(each.metadata.get(key) == value for each in selections)
    }
    episodes = (
        pair for each in selections for pair in zip(each.runs, each.seeds.tolist(), strict=True)
    )
    return agreed | {"runs": joined_runs(episodes, dropped)}
