"""Diffusion Policy's replay buffer: zarr arrays in ``data``, cut by ``meta/episode_ends``."""

import contextlib
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from stable_world.data.imports import arrays, flat
from stable_world.data.imports.source import Column, Episode, Source, with_cameras
from stable_world.errors import DatasetError, import_extra, warn
from stable_world.provenance.records import Run

_ENDS = "meta/episode_ends"
_COLUMNS = {name: flat.COLUMNS[name] for name in ("actions", "rewards")}


def recognises(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return (path / _ENDS).is_dir()
    with zipfile.ZipFile(path) as archive:
        return any(name.startswith(f"{_ENDS}/") for name in archive.namelist())


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Source]:
    zarr = import_extra("zarr", "zarr")
    kind = zarr.storage.LocalStore if path.is_dir() else zarr.storage.ZipStore
    with kind(path, read_only=True) as store:
        root = zarr.open_group(store, mode="r")
        stored = {n: a for n, a in root.members(max_depth=None) if isinstance(a, zarr.Array)}
        for name, array in stored.items():
            if any("pickle" in repr(each).lower() for each in (*array.filters, *array.compressors)):
                raise DatasetError(
                    f"{name!r} in {path} is pickled, and could run code. Save it another way."
                )
            if array.shape and array.nchunks_initialized < array.nchunks:
                warn(
                    f"{name!r} in {path} has {array.nchunks_initialized} of its {array.nchunks} "
                    f"chunks, and the rest read as {array.fill_value}. Is the copy whole?"
                )
        ends = stored.pop(_ENDS)[:]
        if ends.dtype.kind not in "iu" or (np.diff(ends.astype(int), prepend=0) < 1).any():
            raise DatasetError(f"{_ENDS} of {path} must be rising row numbers, not {ends}.")
        data = {n.removeprefix("data/"): a for n, a in stored.items() if n.startswith("data/")}
        meta = {name: each[...] for name, each in stored.items() if not name.startswith("data/")}
        found = {name: arrays.Rows(data[name]) for name in sorted(data)}
        columns = {n: _COLUMNS.get(n) or Column(n, codec=arrays.codec_of(data[n])) for n in found}
        own = {name: each for name, each in meta.items() if np.shape(each)[:1] == ends.shape}
        about = dict(root.attrs) | {name: meta[name] for name in meta if name not in own}
        read_steps = flat.reader(found, ends, Run(about=about), path)

        def read(number: int, skipped: Collection[str]) -> Episode:
            labels = {name: each[number] for name, each in own.items()}
            return replace(read_steps(number, skipped), labels=labels)

        yield Source(path.name, len(ends), int(ends.max(initial=0)), with_cameras(columns), read)
