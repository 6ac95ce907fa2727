"""The parser of HDF5's B-tree, on trees that HDF5 built and on broken ones."""

import struct
import tracemalloc

import h5py
import numpy as np
import pytest

from stable_world.data.commits.journal import PagedFile
from stable_world.data.hdf5.chunk_index import chunk_places, read_tree, tree_of

NOWHERE = 2**64 - 1


@pytest.mark.parametrize(
    ("libver", "seed"), [("earliest", 0), ("earliest", 2), ("v108", 1), ("v108", 2), ("latest", 0)]
)
def test_a_tree_that_hdf5_built_in_any_order_is_sound(tmp_path, libver, seed):
    generator, path = np.random.default_rng(seed), tmp_path / "tree.h5"
    with h5py.File(path, "w", libver=libver, rdcc_nbytes=0) as file:
        row = (3,) * seed
        column = file.create_dataset(
            "x", (0, *row), "u1", chunks=(2, *row), maxshape=(None, *row), track_order=seed > 1
        )
        for rows in generator.integers(1, 3000, 4):  # It shrinks too.
            column.resize(rows, axis=0)
            for start in generator.integers(0, rows, 12):
                column[start : start + 200] = 1
            file.create_group(f"between {rows}")
            column.attrs[f"moves the header {rows}"] = np.zeros(40)
    with h5py.File(path) as file, PagedFile(path) as raw:
        expected = []
        file["x"].id.chunk_iter(expected.append)
        found = chunk_places(raw, file["x"])
        assert (tree_of(raw, file["x"]) is None) == (libver == "latest")
    assert found.is_sound
    assert [(2 * n, found.offsets[n], found.sizes[n]) for n in np.flatnonzero(found.sizes)] == [
        (each.chunk_offset[0], each.byte_offset, each.size) for each in expected
    ]


@pytest.mark.parametrize("before", [0, 1, 57, 64, 3249, 9000])
def test_after_an_append_only_the_end_of_the_tree_is_read(tmp_path, before):
    path, found = tmp_path / "tree.h5", []
    for rows in (before, before + 130):
        with h5py.File(path, "a") as file:
            column = file.require_dataset("x", (0,), "u1", chunks=(1,), maxshape=(None,))
            column.resize((rows,))
            column[before if found else 0 :] = 1
        with h5py.File(path) as file, PagedFile(path) as raw:
            found.append(chunk_places(raw, file["x"]))
            continued, tree = chunk_places(raw, file["x"], found[0]), tree_of(raw, file["x"])
    assert continued.is_sound and continued.digest == found[1].digest
    metered = Metered(path.read_bytes())
    metered.allowance = 16_000
    assert read_tree(metered, *tree, rows, before).is_sound


class Metered:
    """A file in memory that allows a parser twice its size, as a cap on time."""

    def __init__(self, data):
        self.data, self.size, self.allowance = data, len(data), 2 * len(data)

    def expect(self, offsets, sizes):
        assert len(offsets) == len(sizes)

    def read_at(self, offset, size):
        self.allowance -= size
        assert offset >= 0 and self.allowance >= 0
        return bytes(self.data[offset : offset + size])


def parse(data, root, count):
    tracemalloc.start()
    try:
        places = read_tree(Metered(data), root, (1, 1), count)
        assert tracemalloc.get_traced_memory()[1] < 2**20 + 20 * len(data)
    finally:
        tracemalloc.stop()
    assert (places.offsets >= 0).all() and (places.offsets + places.sizes <= len(data)).all()
    return places


def node(level, entries, end, count=None):
    count = len(entries) if count is None else count
    head = struct.pack("<5sBHQQ", b"TREE\x01", level, count, NOWHERE, NOWHERE)
    body = (struct.pack("<IIQQQ", 1, 0, row, 0, address) for row, address in [*entries, (end, 0)])
    return head + b"".join(body)


BROKEN = {
    "its own child": node(1, [(0, 0)], 1),
    "an address past 63 bits": node(0, [(0, 2**63 + 5)], 1),
    "a child past 63 bits": node(1, [(0, NOWHERE - 1)], 1),
    "a row past the column": node(0, [(NOWHERE - 1, 8)], NOWHERE),
    "more entries than bytes": node(0, [(0, 8)], 1, count=65535),
    "two entries for one row": node(0, [(1, 8), (1, 9)], 2),
    "each level doubles": b"".join(
        node(255 - n, [(0, 120 * (n + 1)), (1, 120 * (n + 1))], 2) for n in range(255)
    ),
    "nodes within nodes": node(1, [(n, 16056 + 24 * n) for n in range(500)], 500)
    + node(0, [], 0, count=800)[:24] * 500,
}


@pytest.mark.parametrize("data", BROKEN.values(), ids=BROKEN)
def test_a_broken_tree_gives_no_chunk(data):
    places = parse(data, 0, 4)
    assert not places.is_sound and not places.sizes.any()


@pytest.mark.parametrize("rounds", [300, pytest.param(20_000, marks=pytest.mark.slow)])
def test_fuzzing(tmp_path, rounds):
    with h5py.File(path := tmp_path / "tree.h5", "w") as file:
        file.create_dataset("x", data=np.ones(200, "u1"), chunks=(1,))
    with h5py.File(path) as file, PagedFile(path) as raw:
        root, _ = tree_of(raw, file["x"])
    data, generator = path.read_bytes(), np.random.default_rng(rounds)
    good = parse(data, root, 200)
    nodes = [at for at in range(len(data)) if data.startswith(b"TREE\x01", at)]
    values = [*nodes, 0, 1, 199, 200, 2**31, 2**63, NOWHERE, len(data) - 1]
    unsound = 0
    for _ in range(rounds):
        changed = bytearray(data)
        for _ in range(generator.integers(1, 6)):
            at = generator.choice(nodes) + int(2 ** generator.uniform(0, 11))
            if generator.integers(2):
                changed[at] = generator.integers(256)
            else:
                at -= (at - max(each for each in nodes if each <= at)) % 8
                changed[at : at + 8] = values[generator.integers(len(values))].to_bytes(8, "little")
        places = parse(changed, root, 200)
        unsound += not places.is_sound
        if places.is_sound:  # Only an address, a size or the count of a node can change unseen.
            assert ((places.offsets != good.offsets) & (places.sizes > 0)).sum() <= 5
    assert unsound > rounds / 2
