"""Single bits flipped at random, anywhere in a file."""

import collections
import contextlib
import faulthandler
import warnings

import h5py
import numpy as np
import pytest

import stable_world as sw
from stable_world.data.commits.journal import PagedFile
from stable_world.data.hdf5.chunk_index import tree_of
from stable_world.errors import DatasetError
from tests.data.hdf5.test_damage import WALKS, flip, labels, plain, values_of
from tests.toys import columns, record


def everything(path):
    reader = sw.data.DatasetReader(path)
    keys = {name: each.key for name, each in reader.arrays.items()}
    return values_of(reader), reader.metadata, keys


def structure_offsets(path):
    """The bytes in use of headers, trees and heaps, which flips at random places seldom hit."""
    data = np.frombuffer(path.read_bytes(), np.uint8)
    is_structure = data != 0
    with h5py.File(path) as file, PagedFile(path) as raw:
        chunks = []
        for column in file.values():
            column.id.chunk_iter(chunks.append)
            root, _ = tree_of(raw, column)
            is_structure[root : root + 120] = True
    for chunk in chunks:
        is_structure[chunk.byte_offset : chunk.byte_offset + chunk.size] = False
    return np.flatnonzero(is_structure)


@pytest.mark.long
@pytest.mark.parametrize("where", ["anywhere", "structure"])
@pytest.mark.parametrize("flips", [100, pytest.param(2000, marks=pytest.mark.slow)])
def test_no_flipped_bit_gives_wrong_data(flips, where):
    good = record("good", 3, extra=labels, **WALKS | {"steps": 23})
    data, expected, bad = good.read_bytes(), everything(good), good.with_name("bad.h5")
    places = structure_offsets(good) if where == "structure" else len(data)
    generator, outcomes = np.random.default_rng(flips), collections.Counter()
    for offset in generator.choice(places, flips).tolist():
        bad.write_bytes(data)
        flip(bad, offset, bit := int(generator.integers(8)))
        with no_hang(), warnings.catch_warnings(action="error"):
            passes = sw.check_dataset(bad, replay=0).ok
            try:
                assert everything(bad) == expected, (offset, bit)
            except DatasetError:
                assert not passes, (offset, bit)
                outcomes["refused"] += 1
                continue
            if passes:  # Then it must be harmless to other programs as well.
                assert plain(columns(bad)) == expected[0], (offset, bit)
        outcomes["harmless" if passes else "read, and reported"] += 1
    print(f"{len(data)} bytes, {where}: {dict(outcomes)}")
    assert outcomes["refused"] > flips / 5


@contextlib.contextmanager
def no_hang():
    """A loop inside HDF5 ignores signals, so this ends the process."""
    faulthandler.dump_traceback_later(600, exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
