import h5py
import numpy as np
import pytest

import stable_world as sw
from tests.toys import Walk, record


@pytest.fixture
def path():
    options = {"options": {"variation": ["all"]}}
    return record("run", 4, "sw/PushT-v0", image_shape=(16, 16), max_episode_steps=5, call=options)


def test_a_sound_file_passes_and_replays_exactly(path):
    report = sw.check_dataset(path)
    assert {each.status for each in report.findings} == {"passed"}
    assert "4 of 4 episodes replayed exactly" in str(report)


def set_row(name, row, value):
    return lambda file: file[name].__setitem__(row, value)


def repeat_an_episode(file):
    for name in file.keys() - {"ep_len", "ep_offset", "ep_idx"}:
        file[name][18:24] = file[name][6:12]


def damage_a_frame(file):
    file["pixels"].id.write_direct_chunk((8, 0, 0, 0), b"not zstd")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (set_row("proprio", 8, np.nan), ("values", "proprio", 1, 2)),
        (set_row("action", 14, 0.5), ("replay", "proprio", 2, 3)),
        (set_row("step_idx", 9, 0), ("structure", "step_idx", 1, 3)),
        (set_row("ep_len", 3, 2), ("structure", None, None, None)),
        (repeat_an_episode, ("repeats", None, 3, None)),
        (damage_a_frame, ("structure", "pixels", None, None)),
    ],
)
def test_a_fault_is_found_where_it_was_put(path, change, expected):
    with h5py.File(path, "r+") as file:
        change(file)
    first = sw.check_dataset(path).failures[0]
    check, key, episode, step = expected
    assert (first.check, first.episode, first.step) == (check, episode, step)
    assert first.key == key or check == "replay"


def test_a_file_never_chooses_the_env_to_run():
    path = record("walk", 3)
    assert sw.check_dataset(path).findings[-1].status == "skipped"
    assert sw.check_dataset(path, Walk).findings[-1].status == "passed"
