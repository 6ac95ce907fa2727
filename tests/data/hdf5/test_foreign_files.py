"""Any HDF5 file reads as h5py reads it, or is refused by name."""

import pickle

import h5py
import hdf5plugin
import numpy as np
import pytest
from h5py import h5t

import stable_world as sw
from stable_world.errors import DatasetError, StableWorldWarning, UsageError
from tests.toys import assert_same_data, record

VALUES = np.arange(-20, 20).reshape(10, 4)
CHUNKS = {"chunks": (3, 4)}


@pytest.fixture
def make(tmp_path):
    def make(add, lengths=(4, 6), **options):
        with h5py.File(tmp_path / "theirs.h5", "w", **options) as file:
            file["ep_len"], file["ep_offset"] = lengths, np.cumsum(lengths) - lengths
            add(file, tmp_path)
        return tmp_path / "theirs.h5"

    return make


def stored(dtype, values=VALUES, **options):
    def add(file, _):
        file.create_dataset("x", data=values, dtype=dtype, **CHUNKS | options)

    return add


def of_type(kind):
    def add(file, _):
        layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        layout.set_chunk((3, 4))
        h5py.h5d.create(file.id, b"x", kind(), h5py.h5s.create_simple((10, 4)), layout)
        file["x"][:] = VALUES

    return add


def bfloat16():
    kind = h5t.IEEE_F32LE.copy()
    kind.set_fields(15, 7, 8, 0, 7)
    kind.set_precision(16)
    kind.set_size(2)
    return kind


def twelve_bits():
    kind = h5t.STD_I16LE.copy()
    kind.set_precision(12)
    kind.set_offset(2)
    return kind


def partly_written(**options):
    def add(file, _):
        file.create_dataset("x", (10, 4), "f4", **CHUNKS | options)[4] = 1

    return add


def skipped_filter(file, _):
    column = file.create_dataset("x", data=VALUES, chunks=(1, 4), compression=hdf5plugin.Zstd())
    column.id.write_direct_chunk((2, 0), np.arange(4).tobytes(), filter_mask=1)


def arrays_as_items(file, _):
    file.create_dataset("x", (10,), np.dtype((np.int64, (4,))), chunks=(3,))[:] = VALUES


def other_file(folder):
    with h5py.File(folder / "other.h5", "w") as other:
        other["inner/y"] = VALUES


def virtual(file, folder):
    other_file(folder)
    layout = h5py.VirtualLayout((10, 4), int)
    layout[:] = h5py.VirtualSource("other.h5", "inner/y", (10, 4))
    file.create_virtual_dataset("x", layout)


def external_link(file, folder):
    other_file(folder)
    file["x"] = h5py.ExternalLink("other.h5", "inner/y")


def soft_link(file, folder):
    other_file(folder)
    file["group"], file["x"] = h5py.ExternalLink("other.h5", "inner"), h5py.SoftLink("/group/y")


def external_storage(file, folder):
    file.create_dataset("x", data=VALUES, external=[(str(folder / "raw"), 0, VALUES.nbytes)])


LAYOUTS = {
    "bfloat16": of_type(bfloat16),
    "12 bits": of_type(twelve_bits),
    "big-endian": stored(">f4"),
    "half": stored("f2"),
    "complex": stored("c8", VALUES * 1j),
    "enum": stored(h5py.enum_dtype({"no": 0, "yes": 1}, "i2")),
    "gzip": stored("i4", compression="gzip", shuffle=True, fletcher32=True),
    "scale-offset": stored("i4", scaleoffset=0),
    "split rows": stored("i4", chunks=(3, 3)),
    "fill value": partly_written(fillvalue=7),
    "unwritten frames": partly_written(fillvalue=7, chunks=(1, 4), compression=hdf5plugin.Zstd()),
    "never written": lambda file, _: file.create_dataset("x", (10, 4), "f4", **CHUNKS),
    "skipped filter": skipped_filter,
    "arrays as items": arrays_as_items,
    "virtual": virtual,
    "external link": external_link,
    "soft link": soft_link,
    "external storage": external_storage,
}
FILES = {"old": {}, "new": {"libver": "latest"}, "user block": {"userblock_size": 512}}


@pytest.mark.filterwarnings("ignore:'group' in")
@pytest.mark.parametrize("options", FILES.values(), ids=FILES)
@pytest.mark.parametrize("add", LAYOUTS.values(), ids=LAYOUTS)
def test_a_layout_reads_as_h5py_reads_it(make, add, options, monkeypatch):
    path = make(add, **options)
    with h5py.File(path) as file:
        expected = file["x"][:]
    monkeypatch.setattr("stable_world.data.clips.dataset.CACHE_BUDGET", 0)
    dataset = sw.data.HDF5Dataset(path)
    rows = [9, 2, 2, 4, 0, 1]
    np.testing.assert_array_equal(dataset.get_row_data(rows)["x"], expected[rows])
    sent = pickle.loads(pickle.dumps(dataset))
    np.testing.assert_array_equal(sent.load_episode(1)["x"], expected[4:])
    with h5py.File(sw.data.repack(path, "copy", verbose=0)) as copy:
        np.testing.assert_array_equal(copy["x"][:], expected)
    assert list(sw.inspect_dataset(path).facts["columns"]) == ["x"]


@pytest.mark.long
def test_a_contiguous_column_over_2_gib_is_read_to_its_end(make):
    def add(file, _):
        column = file.create_dataset("x", (2050, 2**20), "u1")  # Most of it stays a hole.
        column[-1, -3:] = 1, 2, 3

    path = make(add, lengths=[2050])
    assert sw.data.DatasetReader(path).take("x", np.arange(2050))[-1, -3:].tolist() == [1, 2, 3]
    path.unlink()


def test_records_are_read_and_copied_but_make_no_tensor(make):
    records = np.array([(n, n / 2) for n in range(10)], [("a", ">i2"), ("b", "f8")])
    path = make(stored(None, records, chunks=(3,)))
    for each in (path, sw.data.repack(path, "copy", verbose=0)):
        dataset = sw.data.HDF5Dataset(each)
        assert dataset.get_col_data("x").tolist() == records.tolist()
        with pytest.raises(DatasetError, match="'x'.*no tensor"):
            dataset[0]


def without_the_other_file(add):
    return lambda file, folder: (add(file, folder), (folder / "other.h5").unlink())


def unknown_filter(file, _):
    file.create_dataset("x", (10, 4), "f4", compression=54321, allow_unknown_filter=True)


@pytest.mark.parametrize(
    ("add", "cause"),
    [
        (without_the_other_file(virtual), "other.h5, which is missing"),
        (without_the_other_file(external_link), "leads nowhere.*other.h5"),
        (unknown_filter, "filter 54321"),
        (lambda file, _: file.create_dataset("x", (10,), h5py.vlen_dtype("f4")), "ragged"),
        (lambda file, _: file.create_dataset("x", (10,), h5py.ref_dtype), "references"),
        (lambda file, _: file.create_dataset("x", data=np.full(10, b"\xff")), "not UTF-8"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(make, add, cause):
    path = make(add)
    with pytest.raises(DatasetError, match=f"'x'.*{cause}"):
        sw.data.HDF5Dataset(path)
    assert "'x'" in sw.check_dataset(path).failures[0].message


@pytest.mark.parametrize(
    ("lengths", "name", "shape", "limit"),
    [
        ([10**15], "x", (10**15,), "1,000,000,000 rows"),
        ([10], "x", (10, 10**6, 10**6), "1,073,741,824 bytes in a row"),
        ([10**8], "x", (10**8, 10**4), "100,000 times the file's size"),
        ([2**62] * 4, "x", None, "1,000,000,000"),
        ([1], "ep_len", (10**9,), "100,000,000"),
    ],
)
def test_giant_shapes_are_refused_at_a_limit(make, lengths, name, shape, limit):
    def add(file, _):
        file.pop(name, None)
        if shape:
            file.create_dataset(name, shape, "u1", chunks=(1,) * len(shape))

    path = make(add, lengths)
    with pytest.raises(DatasetError, match=f"^[^\n]*The limit is {limit}.$"):
        sw.data.HDF5Dataset(path)
    assert limit in sw.check_dataset(path).failures[0].message


def added(path, name, value):
    with h5py.File(path, "r+") as file:
        file[name] = value


@pytest.mark.parametrize(
    ("name", "value"), [("notes", "text"), ("notes/inner", [1, 2]), ("notes", np.eye(2))]
)
def test_an_added_scalar_group_or_table_stays_through_a_resume(name, value):
    added(path := record("walk", 3), name, value)
    assert "notes" not in sw.data.HDF5Dataset(path).column_names
    assert "'notes' is no column" in str(sw.inspect_dataset(path))
    record("walk", 5)
    with pytest.warns(StableWorldWarning, match="'notes'.*only columns are copied"):
        assert_same_data(sw.data.repack(path, "copy", verbose=0), record("whole", 5))
    with h5py.File(path) as file:
        assert name in file


def test_a_key_cannot_take_the_name_of_an_added_entry():
    with sw.data.EpisodeWriter("run") as writer:
        writer.add_episode({"state": np.zeros(3)})
    added(sw.data.DatasetReader("run").path, "notes", 1)
    with sw.data.EpisodeWriter("run") as writer, pytest.raises(UsageError, match="'notes'"):
        writer.add_episode({"state": np.zeros(3), "notes": np.zeros(3)})


@pytest.mark.parametrize("is_column", [True, False])
def test_an_added_label_or_column_opens_and_a_resume_names_it(is_column):
    path = record("walk", 3, steps=4)
    added(path, "good", np.ones(15 if is_column else 3))
    assert ("good" in sw.data.HDF5Dataset(path)[0]) == is_column
    assert sw.check_dataset(path)
    if not is_column:
        with pytest.raises(UsageError, match="'good'.*a value for each episode"):
            sw.data.HDF5Dataset(path, keys_to_load=["good"])
    before = path.read_bytes()
    with pytest.raises(DatasetError, match="since 'good' was added"):
        record("walk", 5, steps=4)
    assert path.read_bytes() == before


def test_an_added_column_that_can_grow_is_absent_from_later_episodes():
    path = record("walk", 3, steps=4)
    with h5py.File(path, "r+") as file:
        file.create_dataset("good", data=np.ones(15), maxshape=(None,))
    reader = sw.data.DatasetReader(record("walk", 4, steps=4))
    assert reader.present("good", np.arange(20)).tolist() == [True] * 15 + [False] * 5


def test_an_array_that_is_nearly_a_column_is_not_left_out_silently(make):
    path = make(lambda file, _: file.update(x=VALUES, action=VALUES[:8]))
    with pytest.warns(StableWorldWarning, match="'action'.*8 rows, not 10"):
        assert sw.data.HDF5Dataset(path).column_names == ["x"]
