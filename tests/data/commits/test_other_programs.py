"""Readers, notebooks, copies and odd disks beside a dataset that is being written."""

import contextlib
import errno
import fcntl
import os
import pickle
import shutil
import signal
import stat
import struct
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader

import stable_world as sw
from stable_world.data.commits import locks
from stable_world.data.commits.history import last_commit
from stable_world.data.commits.journal import PagedFile, journal_path
from stable_world.data.hdf5.live_source import LiveSource
from stable_world.errors import DatasetError
from tests.data.commits.faults import append, die_in_commit, episode, in_a_child, labels_of
from tests.toys import ROOT, assert_same_data, columns, record

HOLD = "import h5py, sys; f = h5py.File(*sys.argv[1:]); print(flush=True); input(); f.close()"


@pytest.fixture
def path(tmp_path):
    return append(tmp_path / "run.h5", [0, 1])


@contextlib.contextmanager
def held_by_h5py(path, mode):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, path, mode], **pipes) as other:
        assert other.stdout.readline()
        try:
            yield
        finally:
            other.communicate(b"\n")


def test_a_file_that_h5py_may_write_is_refused(path):
    with held_by_h5py(path, "r+"):
        for write in (
            lambda: append(path, [2]),
            lambda: record(path, 1, call={"mode": "overwrite"}),
            lambda: sw.data.repack(append("other", [5]), path, overwrite=True, verbose=0),
        ):
            with pytest.raises(DatasetError, match="run.h5 is open for writing in another program"):
                write()
    assert labels_of(append(path, [2])) == [0, 1, 2]


def test_a_file_that_h5py_reads_takes_episodes(path):
    with held_by_h5py(path, "r"):
        append(path, [2])
    assert labels_of(path) == [0, 1, 2]


@pytest.mark.parametrize("overwrite", [False, True])
def test_h5py_may_read_but_not_write_while_we_write(path, overwrite):
    with sw.data.EpisodeWriter(path, overwrite=overwrite) as writer:
        writer.add_episode(episode(2))
        assert columns(path)["label"][-1] == 2
        with pytest.raises(BlockingIOError):
            h5py.File(path, "r+")
    h5py.File(path, "r+").close()


def folders_only(flock):
    return lambda file, how: None if stat.S_ISDIR(os.fstat(file).st_mode) else flock(file, how)


@pytest.mark.parametrize("unshared", [folders_only, lambda _: lambda *_: None], ids=["nfs", "all"])
def test_a_reader_on_another_machine_changes_nothing_in_a_commit(path, monkeypatch, unshared):
    monkeypatch.setattr(fcntl, "flock", unshared(fcntl.flock))
    monkeypatch.setattr(locks, "QUIET_WAIT", 0)
    apply, seen = PagedFile.apply_journal, []

    def read_then_apply(file):
        before = path.read_bytes()
        with monkeypatch.context() as patch:
            patch.setattr("socket.gethostname", lambda: "elsewhere")
            patch.setattr(PagedFile, "apply_journal", None)
            seen.append(labels_of(path))
        assert (path.read_bytes(), journal_path(path).exists()) == (before, True)
        apply(file)

    monkeypatch.setattr(PagedFile, "apply_journal", read_then_apply)
    assert labels_of(append(path, [2, 3])) == [0, 1, 2, 3]
    assert seen == [[0, 1, 2], [0, 1, 2, 3]]


@contextlib.contextmanager
def stopped_reader(path):
    """A process that is stopped in its look at a file. It has to see the file whole in the end."""

    def look(file):
        if not looks:
            looks.append(True)
            os.kill(os.getpid(), signal.SIGSTOP)
        return len(file["ep_len"])

    looks = []
    if not (child := os.fork()):
        try:
            os._exit(LiveSource(path).inspect(look))
        finally:
            os._exit(255)
    assert os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1])
    try:
        yield
    finally:
        os.kill(child, signal.SIGCONT)
        count = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert count == len(columns(path)["ep_len"])


def test_a_stopped_reader_of_another_dataset_delays_nothing(path, monkeypatch):
    with sw.data.EpisodeWriter(path) as writer:
        writer.add_episode(episode(2))
        with stopped_reader(path):
            monkeypatch.setattr("stable_world.data.commits.locks.time.sleep", None)
            assert labels_of(append(path.with_name("mine.h5"), [5, 6])) == [5, 6]


def test_a_stopped_reader_delays_one_commit_and_is_announced(path, monkeypatch, capsys):
    monkeypatch.setattr(locks, "QUIET_WAIT", 0.01)
    monkeypatch.setattr(locks, "COMMIT_PATIENCE", 0.01)
    with sw.data.EpisodeWriter(path) as writer:
        writer.add_episode(episode(2))
        with stopped_reader(path):
            for label in (3, 4, 5):
                writer.add_episode(episode(label))
    assert capsys.readouterr().err.count(f"for a reader of {path}") == 1


@pytest.mark.parametrize("verbose", [0, 1])
def test_a_wait_is_announced_unless_the_call_is_to_be_silent(monkeypatch, capsys, verbose):
    monkeypatch.setattr(locks, "COMMIT_PATIENCE", 0)
    monkeypatch.setattr(locks, "_wait", lambda *_: False)
    path = record("run", 1, verbose=verbose)
    assert ("Waiting" in capsys.readouterr().err) == bool(verbose)
    sw.data.add_column(path, "n", lambda rows: rows["seed"], inputs=["seed"], verbose=verbose)
    assert ("Waiting" in capsys.readouterr().err) == bool(verbose)


def test_ctrl_c_ends_the_wait_for_a_reader(path, monkeypatch):
    monkeypatch.setattr(locks, "QUIET_WAIT", 0)
    monkeypatch.setattr(locks, "COMMIT_PATIENCE", 3600)
    monkeypatch.setattr(locks, "notify", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    with sw.data.EpisodeWriter(path) as writer:
        writer.add_episode(episode(2))
        with stopped_reader(path), pytest.raises(KeyboardInterrupt):
            writer.add_episode(episode(3))
    assert len(columns(path)["ep_len"]) == 4


def test_a_reader_that_is_always_overtaken_says_so_and_gives_up(path, monkeypatch, capsys):
    source = LiveSource(path)
    clock = iter(range(0, 1000, 20))
    monkeypatch.setattr("stable_world.data.hdf5.live_source.time.monotonic", lambda: next(clock))
    with pytest.raises(DatasetError, match="kept changing"):
        source.inspect(lambda _: os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9)))
    assert f"Waiting for a pause in the writing of {path}" in capsys.readouterr().err


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def no_locks(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)


@pytest.mark.usefixtures("path", "no_locks")
def test_a_disk_without_locks_has_a_safe_way_on(path, monkeypatch):
    assert labels_of(path) == [0, 1]
    with pytest.raises(DatasetError, match="run.h5 is on a disk without.*HDF5_USE_FILE_LOCKING"):
        append(path, [2])
    monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "FALSE")
    with sw.data.EpisodeWriter(path), pytest.raises(DatasetError, match="is being written"):
        append(path, [2])
    die_in_commit(lambda: append(path, [2]))
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "elsewhere")
        assert labels_of(path) == [0, 1, 2]
        with pytest.raises(DatasetError, match=r"process \d+ on .*delete .*\.run\.h5\.lock"):
            append(path, [3])
    assert labels_of(append(path, [3])) == [0, 1, 2, 3]


@pytest.mark.usefixtures("no_locks")
def test_a_training_run_needs_no_locks(tmp_path):
    def second():
        with pytest.raises(DatasetError, match="is being written"):
            sw.runs.Logger({}, tmp_path)

    assert in_a_child(lambda: (sw.runs.Logger({}, tmp_path), os._exit(9))) == 9
    with sw.runs.Logger({}, tmp_path):
        assert in_a_child(second) == 0


def test_a_folder_that_cannot_be_synced_is_no_error(tmp_path, monkeypatch):
    def fsync(file, real=os.fsync):
        if stat.S_ISDIR(os.fstat(file).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        real(file)

    monkeypatch.setattr(os, "fsync", fsync)
    assert labels_of(append(tmp_path / "run.h5", [0, 1])) == [0, 1]


def test_a_write_protected_file_is_not_replaced():
    path = record("run", 2)
    content = path.read_bytes()
    path.chmod(0o444)
    for write in (
        lambda: record(path, 1, call={"mode": "overwrite"}),
        lambda: record(path, 3),
        lambda: sw.data.EpisodeWriter(path),
        lambda: sw.data.repack(record("other", 1), path, overwrite=True, verbose=0),
    ):
        with pytest.raises(DatasetError, match="run.h5.*write-protected"):
            write()
    assert record(path, 2) == path
    assert path.read_bytes() == content


def test_a_finished_recording_in_a_read_only_folder_returns_its_path():
    def as_a_user():
        if os.geteuid() == 0:
            os.seteuid(65534)
        assert record(path, 2) == path
        with pytest.raises(DatasetError, match="Could not write .*run.h5: Permission denied"):
            record(path, 3)

    with tempfile.TemporaryDirectory() as folder:  # Others may not enter pytest's own.
        path = record(Path(folder) / "run.h5", 2)
        path.chmod(0o666)
        path.parent.chmod(0o555)
        assert in_a_child(as_a_user) == 0


def foreign(path, labels):
    with h5py.File(path, "w") as file:
        file["ep_len"], file["ep_offset"] = [3] * len(labels), 3 * np.arange(len(labels))
        for key in ("label", "pixels", "state"):
            values = np.concatenate([episode(label)[key] for label in labels])
            file.create_dataset(key, data=values, compression="gzip" if key == "state" else None)
        file["text"] = ["words"] * 3 * len(labels)
    return path


def repacked(path, labels):
    return sw.data.repack(append(f"whole {path.name}", labels), path, verbose=0)


def copy_over(source, path):
    shutil.copyfile(source, path)
    os.utime(path, (0, path.stat().st_mtime + 1))  # A file system's clock may be coarse.


@pytest.mark.parametrize("make", [append, repacked, foreign])
@pytest.mark.parametrize("others", [[5], [5, 6], [5, 6, 7]])
def test_another_file_copied_over_an_open_one_is_an_error(tmp_path, make, others):
    path = make(tmp_path / "run.h5", [0, 1])
    used, unused = sw.data.DatasetReader(path), sw.data.DatasetReader(path)
    for key in used.kinds:
        used.take(key, [0])
    travelling = pickle.dumps(used)
    copy_over(make(tmp_path / "other.h5", others), path)
    for reader in (used, unused, pickle.loads(travelling)):
        for key in used.kinds:
            with pytest.raises(DatasetError, match="run.h5 was replaced or changed"):
                reader.take(key, [0, 5])


def test_a_loaders_workers_notice_the_copy(path):
    loader = DataLoader(sw.data.HDF5Dataset(path), 6, num_workers=1, persistent_workers=True)
    assert len(list(loader)) == 1
    copy_over(append("other", [5, 6]), path)
    with pytest.raises(DatasetError, match="was replaced or changed"):
        list(loader)


@pytest.mark.parametrize("later", [[], [7], [7, 8, 9]])
def test_a_copy_that_went_its_own_way_is_another_file(path, later):
    other = append(shutil.copy(path, path.with_name("other.h5")), later)
    reader = sw.data.DatasetReader(append(path, [2]))
    copy_over(other, path)
    with pytest.raises(DatasetError, match="was replaced or changed"):
        labels_of(reader)


@pytest.mark.parametrize("make", [append, repacked])
def test_a_file_that_our_writers_add_to_stays_readable(tmp_path, make, monkeypatch):
    monkeypatch.setattr("stable_world.data.commits.history._WRITERS_PER_TABLE", 5)
    path = make(tmp_path / "run.h5", [0, 1])
    busy, idle = sw.data.DatasetReader(path), sw.data.DatasetReader(path)
    die_in_commit(lambda: append(path, [2]))
    for label in range(3, 15):
        assert labels_of(busy) == [0, 1]
        append(path, [label])
    assert labels_of(idle) == labels_of(pickle.loads(pickle.dumps(busy))) == [0, 1]


def test_a_version_1_file_stays_readable_as_it_becomes_version_2(tmp_path):
    path = shutil.copy(ROOT / "data" / "tworoom-v1.h5", tmp_path / "old.h5")
    reader, stored = sw.data.DatasetReader(path), columns(path)
    with sw.data.EpisodeWriter(path):
        pass
    assert sw.data.DatasetReader(path).metadata == reader.metadata
    with sw.data.EpisodeWriter(path) as writer:
        writer.add_episode({"new": [1]})
    np.testing.assert_array_equal(reader.take("pixels", range(reader.rows)), stored["pixels"])
    now = sw.data.DatasetReader(path).metadata
    assert (now["format_version"], now["runs"][:-1]) == (2, reader.metadata["runs"])


def test_readers_in_threads_see_whole_episodes_of_a_busy_writer(path):
    first, counts = sw.data.DatasetReader(path), []
    writer = threading.Thread(target=append, args=(path, range(2, 40)))
    writer.start()
    while writer.is_alive() or not counts:
        assert labels_of(first) == [0, 1]
        counts.append(len(labels := labels_of(path)))
        assert labels == list(range(len(labels)))
    assert counts == sorted(counts)


def test_an_overwritten_file_is_still_read_by_those_who_opened_it(path):
    reader = sw.data.DatasetReader(path)
    append(path, [5], overwrite=True)
    assert labels_of(reader) == [0, 1]


@pytest.mark.parametrize("put", [shutil.copyfile, os.replace])
def test_a_writer_leaves_a_file_that_was_put_in_place_of_its_own(tmp_path, put):
    path, other = tmp_path / "run.h5", append("other", [5, 6, 7])
    whole = shutil.copy(other, tmp_path / "whole.h5")
    with sw.data.EpisodeWriter(path) as writer:
        writer.add_episode(episode(0))
        put(other, path)
        with pytest.raises(DatasetError, match="moved, replaced or changed by another program"):
            writer.add_episode(episode(1))
    assert_same_data(path, whole)


def test_a_rename_that_succeeds_and_reports_a_failure(path, monkeypatch):
    def replace(source, target, real=os.replace):
        real(source, target)
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    assert labels_of(append(path, [5, 6], overwrite=True)) == [5, 6]


def test_a_fork_that_leaves_the_block_does_not_free_the_lock(path):
    with contextlib.ExitStack() as stack:
        stack.enter_context(locks.sole_writer(path))
        assert in_a_child(stack.close) == 0
        with pytest.raises(DatasetError, match=f"another writer .process {os.getpid()} on"):
            append(path, [2])


def version_1(path, _):
    return shutil.copy(ROOT / "data" / "tworoom-v1.h5", path)


@pytest.mark.parametrize("make", [append, repacked, foreign, version_1])
def test_a_touched_file_is_read_on(tmp_path, make):
    path = make(tmp_path / "run.h5", [0, 1])
    reader, stored = sw.data.DatasetReader(path), columns(path)
    reader.take("pixels", [0])
    travelling = pickle.dumps(reader)
    os.utime(path, (0, path.stat().st_mtime + 1))
    for each in (reader, pickle.loads(travelling)):
        for key in reader.kinds:
            np.testing.assert_array_equal(each.take(key, range(each.rows)), stored[key])


def test_a_copy_is_marked_and_an_unmarked_file_must_keep_its_chunks(tmp_path, monkeypatch):
    with h5py.File(repacked(tmp_path / "copy.h5", [0])) as file:
        assert last_commit(file)
    monkeypatch.setattr("stable_world.data.commits.history.fingerprint", lambda _: 0)
    path = version_1(tmp_path / "old.h5", ())
    reader = sw.data.DatasetReader(path)
    reader.take("pixels", [0])
    with h5py.File(path) as file:
        first, second = (
            struct.pack("<Q", file["pixels"].id.get_chunk_info(n).byte_offset) for n in (0, 1)
        )
    path.write_bytes(path.read_bytes().replace(first, second))
    os.utime(path, (0, path.stat().st_mtime + 1))
    with pytest.raises(DatasetError, match="was replaced or changed"):
        reader.take("pixels", [0])
