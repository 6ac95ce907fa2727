"""Kills and failures at a chosen file operation, and a small dataset whose content is known."""

import contextlib
import itertools
import os
import signal
import traceback

import numpy as np
import pytest

import stable_world as sw
from stable_world.data.commits.journal import PagedFile
from stable_world.data.commits.journal_format import PAGE

FILE_OPERATIONS = ("pwrite", "fsync", "ftruncate", "unlink", "replace")


def in_a_child(work):
    """Fork, and give the child's wait status."""
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def sabotage(patch, countdown, fail, *, lasting=False):
    """Have the file operation of this number write half of its bytes, if it writes, and fail."""
    calls = itertools.count()

    def sabotaged(name, operation):
        def call(*arguments, **keywords):
            number = next(calls)
            if number == countdown or (lasting and number > countdown and name != "unlink"):
                if name == "pwrite":
                    operation(arguments[0], arguments[1][: len(arguments[1]) // 2], arguments[2])
                fail()
            return operation(*arguments, **keywords)

        return call

    for name in FILE_OPERATIONS:
        patch(os, name, sabotaged(name, getattr(os, name)))


def die_at(countdown, work):
    """Whether ``work`` had that many file operations, and was killed at the last."""

    def doomed():
        sabotage(setattr, countdown, lambda: os.kill(os.getpid(), signal.SIGKILL))
        work()

    status = in_a_child(doomed)
    assert status in (0, -signal.SIGKILL)
    return status != 0


@contextlib.contextmanager
def full_disk(countdown, *, stays_full=False):
    """Gives a list that is empty unless the block got as far as the failure."""
    failed = []

    def fail():
        failed.append(True)
        raise OSError(28, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        sabotage(patch.setattr, countdown, fail, lasting=stays_full)
        yield failed


def die_in_commit(work, share=0.5):
    """Kill ``work`` once a journal is whole, and this share of its pages has reached the file."""

    def apply_some(file):
        for number, page in list(file.pages.items())[: round(share * len(file.pages))]:
            os.pwrite(file.descriptor, page, number * PAGE)
        os._exit(9)

    def doomed():
        PagedFile.apply_journal = apply_some
        work()

    assert in_a_child(doomed) == 9


def episode(label):
    """Three steps, with a column of each kind, that follow from a number."""
    chance = np.random.default_rng(label)
    return {
        "label": [label] * 3,
        "pixels": chance.integers(0, 256, (3, 16, 16, 3), np.uint8),
        "state": chance.random((3, 4)),
        "text": [f"episode {label}"] * 3,
    }


def append(path, labels, **options):
    with sw.data.EpisodeWriter(path, **options) as writer:
        for label in labels:
            writer.about = {"label": label}
            writer.add_episode(episode(label))
    return writer.path


def labels_of(reader):
    """The episodes' numbers, once every value and every run is found to follow from them."""
    if not isinstance(reader, sw.data.DatasetReader):
        reader = sw.data.DatasetReader(reader)
    labels = reader.take("label", reader.offsets).tolist() if reader.rows else []
    expected = [episode(label) for label in labels]
    for key in expected[0] if labels else ():
        found = reader.take(key, np.arange(reader.rows))
        assert np.array_equal(found, np.concatenate([each[key] for each in expected])), key
    assert [reader.run_of(n)["about"]["label"] for n in range(len(labels))] == labels
    return labels
