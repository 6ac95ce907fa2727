"""From what a user names to the store of its files."""

import glob
import os
import re
import resource
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from stable_world.core.files import PathLike, natural
from stable_world.data.hdf5.file_store import FileStore
from stable_world.data.hdf5.live_source import LiveSource
from stable_world.data.paths import SUFFIXES, Location, Place, data_folder, find_dataset
from stable_world.data.shards.store import ShardStore
from stable_world.data.store import Round, Store
from stable_world.errors import DatasetError, NotFoundError, UsageError, whole_number
from stable_world.provenance.positions import BEFORE_ROUNDS

_SPARE_DESCRIPTORS = 512
_File = TypeVar("_File", Path, Place)


def open_store(source: Location, cache_dir: PathLike | None = None, round: Round = None) -> Store:
    if round is not None and round != "latest":
        round = whole_number("round", round, BEFORE_ROUNDS)
    try:
        store = _open_files(*find_files(source, cache_dir), round)
    except (DatasetError, NotFoundError, UsageError):
        text = str(source).strip()
        if isinstance(source, str | os.PathLike) and text and "://" not in text:
            from stable_world.data.imports.layouts import point_to_import  # Only a mistake pays.

            point_to_import(source, data_folder(cache_dir))
        raise
    if isinstance(round, int) and round > store.last_round:
        has = f"ends with round {store.last_round}" if store.last_round >= 0 else "has no rounds"
        raise UsageError(
            f"There is no round {round} in {store.path}, which {has}. Leave out round=."
        )
    return store


def _open_files(place: Path | Place, files: list[Path | Place], round: Round) -> Store:
    if files == [place]:
        return _open_file(place, round)
    counts = Counter(getattr(file, "url", file) for file in files)
    if twice := [Place(file) for file, count in counts.items() if count > 1]:
        raise UsageError(f"{twice[0]} is given more than once. Give each file once.")
    if all(isinstance(file, Path) for file in files):
        _allow_open_files(len(files))
        return ShardStore(place, [_open_file(file, round) for file in files])
    with ThreadPoolExecutor(16) as threads:
        return ShardStore(place, list(threads.map(_open_file, files, [round] * len(files))))


def find_files(
    source: Location, cache_dir: PathLike | None = None
) -> tuple[Path | Place, list[Path | Place]]:
    """A name for the source that means the same from any folder, and its files in their order."""
    source = getattr(source, "members", None) or source
    if isinstance(source, str) and "://" in source:
        return Place(source), [*_behind_url(Place(source).url)]
    if isinstance(source, str | os.PathLike):
        try:
            file = find_dataset(source, cache_dir).resolve()
        except (NotFoundError, UsageError):
            if found := _local_shards(os.fspath(source), cache_dir):
                return found[0], [*found[1]]
            raise
        is_bare = not os.fspath(source).lower().endswith(SUFFIXES)
        if is_bare and any(file.with_suffix("").glob("*.h5")):
            raise UsageError(
                f"{os.fspath(source)!r} could mean the file {file}, or the shards in the folder "
                f"beside it. End it with {file.suffix!r} for the file, or with '/' for the shards."
            )
        return file, [file]
    if not isinstance(source, Sequence) or isinstance(source, bytes) or not source:
        raise UsageError(f"Expected a dataset, a name, a path, a URL or a list, not {source!r}.")
    members = [find_files(each, cache_dir) for each in source]
    place = Place(f"{members[0][0]} and {len(members) - 1} more")
    place.members = [name for name, _ in members]
    return members[0] if len(members) == 1 else (place, [f for _, some in members for f in some])


def _open_file(file: Path | Place, round: Round) -> FileStore:
    if isinstance(file, Path):
        return FileStore(LiveSource(file), round)
    from stable_world.data.remote.source import RemoteSource

    return FileStore(RemoteSource(file), round)


def _local_shards(text: str, cache_dir: PathLike | None) -> tuple[Place, list[Path]] | None:
    """A folder or a glob is looked for where a name is: in the dataset folder, and else here."""
    is_path = text.startswith(("/", "~/", "./", "../"))
    roots = [Path()] if is_path else [data_folder(cache_dir), *[Path()] * (cache_dir is None)]
    found = {}
    for root in roots if text.strip() else ():
        name = Path(text).expanduser() if is_path else Path(text)
        place = (root / name).resolve()
        pattern = os.fspath(Path(glob.escape(os.fspath(name)), "*") if place.is_dir() else name)
        matches = glob.iglob(pattern, root_dir=root, recursive=True)  # noqa: PTH207 (it may be absolute)
        if files := _in_order(Path(root, match).absolute() for match in matches):
            whole_name = Place(f"{place}/" if place.is_dir() else place)
            found[whole_name] = [file.resolve() for file in files if file.is_file()]
    if len(found) > 1:
        raise UsageError(f"{text!r} could mean {' or '.join(map(str, found))}. Give the full path.")
    return next(iter(found.items()), None)


def _behind_url(url: str) -> list[Place]:
    from stable_world.data.remote import requests

    first, link, rest = url.partition("::")
    path = first.partition("?")[0] if url.startswith("http") else first
    is_pattern = "*" in path or re.search(r"[?[]", path.rpartition("/")[2])
    if not is_pattern and (path.lower().endswith(SUFFIXES) or path != first):
        return [Place(url)]
    with requests.public_errors():
        pattern = url if is_pattern else f"{first.removesuffix('/')}/*{link}{rest}"
        files = _in_order(map(Place, requests.matching(pattern)))
    if not files:
        raise NotFoundError(f"There is no .h5 file at {Place(url)}. Check the URL.")
    return files


def _in_order(files: Iterable[_File]) -> list[_File]:
    """The HDF5 files among these, with shard 2 before shard 10."""
    names = {file: str(file).partition("::")[0].rpartition("/")[2].lower() for file in files}
    shards = [file for file, name in names.items() if name.endswith(SUFFIXES) and name[0] != "."]
    return sorted(shards, key=natural)


def _allow_open_files(count: int) -> None:
    """Each shard stays open, and many systems begin with a limit of 1,024 that may be raised."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = len(list(Path("/dev/fd").iterdir())) + count
    if hard != resource.RLIM_INFINITY and needed > hard:
        raise UsageError(
            f"{count:,} shards are more than this process may keep open ({hard:,} files). Raise "
            "the limit with ulimit -Hn, or join shards with sw.data.merge."
        )
    if soft != resource.RLIM_INFINITY and soft < (wanted := needed + _SPARE_DESCRIPTORS):
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
