"""A journal applies to the state that it was written for, and to no other."""

import contextlib
import os
import shutil
import signal
import time
import tracemalloc
import zlib

import h5py
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import stable_world as sw
from stable_world.data.commits.journal import journal_path
from stable_world.data.commits.journal_format import PAGE, Change, Journal, Seal
from stable_world.errors import DatasetError
from tests.data.commits.faults import append, die_in_commit, in_a_child, labels_of
from tests.toys import ROOT, columns

SAMPLES = ROOT / "tests" / "samples"


def killed(path, share=0.5):
    """Two episodes, and the commit of a third."""
    append(path, [0, 1])
    die_in_commit(lambda: append(path, [2]), share)
    return path


def copy_both(source, target):
    shutil.copy(journal_path(source), journal_path(target))
    return shutil.copy(source, target)


def states(path):
    return sw.data.DatasetReader(path).take("state", range(saved_rows(path))).tolist()


def saved_rows(path):
    return sw.data.DatasetReader(path).rows


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_copy_of_both_files_has_the_commit(tmp_path, share):
    copy = copy_both(killed(tmp_path / "a.h5", share), tmp_path / "b.h5")
    assert labels_of(copy) == [0, 1, 2]
    assert not journal_path(copy).exists()
    assert columns(copy)["label"][::3].tolist() == [0, 1, 2]


@pytest.mark.parametrize("more", [[], [3], range(3, 40)])
def test_a_stale_journal_leaves_a_copy_that_was_finished_elsewhere(tmp_path, more):
    here = killed(tmp_path / "here.h5")
    append(copy_both(here, tmp_path / "there.h5"), more).replace(here)
    content = here.read_bytes()
    assert labels_of(here) == [0, 1, 2, *more]
    assert here.read_bytes() == content
    assert labels_of(append(here, [99])) == [0, 1, 2, *more, 99]
    assert not journal_path(here).exists()


def test_a_journal_leaves_another_file_of_the_same_size(tmp_path):
    for name, first in (("a.h5", 0), ("b.h5", 5)):
        with sw.data.EpisodeWriter(tmp_path / name) as writer:
            writer.add_episode({"state": [first]})
        die_in_commit(lambda: sw.data.EpisodeWriter(writer.path).add_episode({"state": [1]}), 0)
    assert (tmp_path / "a.h5").stat().st_size == writer.path.stat().st_size
    shutil.copy(tmp_path / "a.h5.journal", journal_path(writer.path))
    assert states(writer.path) == [5]


def test_a_journal_leaves_a_file_that_h5py_has_edited_since(tmp_path):
    path = killed(tmp_path / "a.h5", 0)
    with h5py.File(path, "r+") as file:
        file.attrs["note"] = 1
    assert labels_of(path) == [0, 1]
    with h5py.File(path) as file:
        assert file.attrs["note"] == 1


@pytest.mark.parametrize("use", [sw.data.HDF5Dataset, sw.data.EpisodeWriter])
def test_half_a_commit_without_its_journal_names_it(tmp_path, use):
    path = shutil.copy(killed(tmp_path / "a.h5"), tmp_path / "b.h5")
    with pytest.raises(DatasetError, match=r"middle of a commit.*b\.h5\.journal is missing"):
        use(path)
    journal_path(path).write_bytes(b"SWREDO02")
    with pytest.raises(DatasetError, match=r"b\.h5\.journal is damaged"):
        use(path)
    shutil.copy(tmp_path / "a.h5.journal", journal_path(path))
    assert labels_of(path) == [0, 1, 2]


def test_half_a_commit_without_its_journal_can_be_overwritten(tmp_path):
    path = killed(tmp_path / "a.h5")
    journal_path(path).write_bytes(b"")
    assert labels_of(append(path, [7], overwrite=True)) == [7]


@pytest.mark.parametrize(("share", "expected"), [(0, [0, 1]), (1, [0, 1, 2])])
def test_none_or_all_of_a_commit_needs_no_journal(tmp_path, share, expected):
    path = shutil.copy(killed(tmp_path / "a.h5", share), tmp_path / "b.h5")
    assert labels_of(path) == expected
    assert labels_of(append(path, [9])) == [*expected, 9]


def test_the_sample_of_version_2(tmp_path):
    path = copy_both(SAMPLES / "v2" / "killed.h5", tmp_path / "killed.h5")
    reader = sw.data.DatasetReader(path)
    assert reader.metadata == {
        "format_version": 2,
        "runs": [
            {"first_episode": 0, "episodes": 1, "about": {"task": "é" * 700}},
            {"first_episode": 1, "episodes": 1},
            {"first_episode": 2, "episodes": 1, "about": {"task": "last"}},
        ],
    }
    assert columns(path)["state"].tolist() == [1, 2, 3]


@pytest.fixture
def old(tmp_path):
    """The rows 1 and 2, and a version 1 journal that adds 3."""
    return copy_both(SAMPLES / "v1" / "killed.h5", tmp_path / "killed.h5")


def test_a_version_1_journal_is_applied_from_any_point(old):
    content, side = old.read_bytes(), journal_path(old).read_bytes()
    writes = [(n * PAGE, page) for n, page in Journal.decode(side).pages.items()]
    pieces = [(at + n, page[n : n + 512]) for at, page in writes for n in range(0, len(page), 512)]
    for count in range(len(pieces) + 1):
        partly = bytearray(content)
        for at, piece in pieces[:count]:
            partly[at : at + len(piece)] = piece
        old.write_bytes(partly)
        journal_path(old).write_bytes(side)
        assert states(old) == [1, 2, 3]
        assert columns(old)["state"].tolist() == [1, 2, 3]


def test_a_version_1_journal_never_rolls_back(old):
    side = journal_path(old).read_bytes()
    with sw.data.EpisodeWriter(old) as writer:
        writer.add_episode({"state": [4]})
    journal_path(old).write_bytes(side)
    assert states(old) == [1, 2, 3, 4]


@pytest.mark.parametrize("change", ["grown", "other"])
def test_a_version_1_journal_leaves_a_version_1_file_of_the_same_size(old, change):
    side = journal_path(old).read_bytes()
    assert states(old) == [1, 2, 3]
    size, count = old.stat().st_size, len(columns(old)["ep_len"])
    with h5py.File(old, "r+") as file:
        if change == "other":
            file["state"][0] = 7
        else:
            for name, value in {"ep_len": 1, "ep_offset": 3, "ep_idx": count, "state": 4}.items():
                file[name].resize(len(file[name]) + 1, axis=0)
                file[name][-1] = value
    assert old.stat().st_size == size
    journal_path(old).write_bytes(side)
    assert states(old) == {"grown": [1, 2, 3, 4], "other": [7, 2, 3]}[change]


def with_checksum(body):
    return body + zlib.crc32(body).to_bytes(4, "little")


EDGES = st.sampled_from([0, 1, PAGE, PAGE + 1, 2**31, 2**32 - 1])
NUMBERS = EDGES | st.integers(0, 20) | st.sampled_from([2**51, 2**63, 2**64 - 1])
TOKEN = bytes(16)
JOURNALS = st.builds(
    lambda size, pages, version: Journal(size, TOKEN, pages, version).encode(),
    NUMBERS | st.integers(0, 60_000),
    st.dictionaries(NUMBERS, st.binary(max_size=40), max_size=3),
    st.sampled_from([1, 2]),
)
SEALS = st.lists(st.builds(Change, NUMBERS, EDGES, EDGES, EDGES), max_size=3).map(
    lambda changes: Seal(TOKEN, changes).encode()
)


@st.composite
def mangled(draw, whole):
    """Changed anywhere, and given a right checksum so that the parser gets further."""
    body = draw(whole)[:-4]
    for _ in range(draw(st.integers(0, 2))):
        start = draw(st.integers(0, len(body)))
        middle = draw(st.binary(max_size=8) | st.just(b"\xff" * 4))
        body = body[:start] + middle + body[start + draw(st.sampled_from([len(middle), 0, 99])) :]
    return with_checksum(body)


@pytest.mark.long
@pytest.mark.parametrize("examples", [60, pytest.param(1000, marks=pytest.mark.slow)])
def test_any_journal_and_seal_give_the_data_or_an_error(tmp_path, examples):
    path = append(tmp_path / "a.h5", [0])
    content, end = path.read_bytes(), time.monotonic() + 90

    @settings(
        max_examples=examples,
        deadline=None,
        phases=[Phase.explicit, Phase.generate],
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(mangled(JOURNALS), st.just(b"") | mangled(SEALS))
    @example(with_checksum(b"SWREDO01"), b"")
    @example(Journal(0, TOKEN, {2**63: b"x"}).encode(), Seal(TOKEN, []).encode())
    @example(Journal(0, TOKEN, {}).encode(), Seal(TOKEN, []).encode())
    @example(b"", Seal(TOKEN, [Change(2**63, 1, 0, 0)]).encode())
    def check(journal, seal):
        if time.monotonic() > end:  # A slow machine tries fewer.
            os._exit(0)
        path.write_bytes(content + seal)
        journal_path(path).write_bytes(journal)
        tracemalloc.start()  # Only here, since it slows Hypothesis many times over.
        with contextlib.suppress(DatasetError):
            assert sw.data.DatasetReader(path).lengths.tolist() == [3]
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
        tracemalloc.stop()
        assert path.read_bytes().startswith(content)

    def fuzz():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(150)  # This also ends a hang inside HDF5.
        check()

    assert in_a_child(fuzz) == 0


@pytest.mark.parametrize("examples", [200, pytest.param(4000, marks=pytest.mark.slow)])
def test_the_parsers_accept_only_what_they_would_write(examples):
    @settings(max_examples=examples, deadline=20_000, derandomize=True, database=None)
    @given(mangled(JOURNALS), mangled(SEALS))
    def check(side, end):
        content = bytes(20 * PAGE) + end
        journal = Journal.decode(side)
        seal = Seal.find(lambda at, count: content[at : at + count], len(content))
        assert journal is None or journal.encode() == side
        assert seal is None or content.endswith(seal.encode())

    check()
