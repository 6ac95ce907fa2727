import itertools
import resource
import shutil
import signal
import tempfile

import gymnasium as gym
import numpy as np
import pytest

import stable_world as sw
from stable_world.data.writing.column_set import ColumnSet
from stable_world.errors import DatasetError, StableWorldWarning, UsageError
from tests.data.commits.faults import append, episode, full_disk, in_a_child, labels_of
from tests.toys import Walk, columns, record, start_script

FRAMES = np.arange(3, dtype=np.uint8).reshape(3, 1, 1, 1) * np.ones((16, 16, 3), np.uint8)


def test_whole_episodes_and_single_steps_give_the_same_rows():
    with sw.data.EpisodeWriter("robot", about={"robot": "arm"}) as writer:
        writer.add_episode({"pixels": FRAMES, "joints": {"a": [0, None, 2]}, "action": [0.5, 1.5]})
    reused = np.zeros((16, 16, 3), np.uint8)
    with sw.data.EpisodeWriter("robot", about={"robot": "arm"}) as writer:
        for step, (joint, action) in enumerate([(0, 0.5), (None, 1.5), (2, None)]):
            reused[:] = step
            writer.add_step({"pixels": reused, "joints": {"a": joint}, "action": action})
        assert writer.end_episode(seed=7) == 1
    stored = columns(writer.path)
    np.testing.assert_array_equal(stored["pixels"], [*FRAMES, *FRAMES])
    np.testing.assert_array_equal(stored["action"], [0.5, 1.5, np.nan] * 2)
    assert stored["joints.a.present"].tolist() == [True, False, True] * 2
    assert stored["seed"].tolist() == [-1] * 3 + [7] * 3
    runs = sw.data.HDF5Dataset("robot").metadata["runs"]
    assert runs == [{"first_episode": 0, "episodes": 2, "about": {"robot": "arm"}}]


def test_an_action_at_the_last_step_is_kept_beside_the_padding():
    with sw.data.EpisodeWriter("robot") as writer:
        writer.add_episode({"state": [0, 1], "action": [0.5, 1.5]})
        writer.add_episode({"state": [0, 1], "action": [2.5, np.nan]})
    stored = columns(writer.path)
    np.testing.assert_array_equal(stored["action"], [0.5, np.nan, 2.5, np.nan])
    np.testing.assert_array_equal(stored["final_action"], [np.nan, 1.5, np.nan, np.nan])


@pytest.mark.parametrize("make", [Walk, lambda: gym.make("CartPole-v1")])
def test_transitions_and_their_columns_give_the_rows_of_a_recording(make):
    recorded, env = columns(record("recorded", 1, make)), make()
    actions, states = recorded["action"][:-1], recorded["observation"]
    with sw.data.EpisodeWriter("steps") as stepped:
        stepped.start_episode(*env.reset(seed=0))
        for action in actions:
            observation, reward, *rest = env.step(action)
            stepped.add_transition(action, reward, observation, *rest)
        stepped.end_episode(seed=0)
    results = {key: recorded[key][1:] for key in ("reward", "terminated", "truncated")}
    with sw.data.EpisodeWriter("whole") as whole:
        whole.add_episode({"observation": states, "action": actions, **results}, seed=0)
    for stored in map(columns, (stepped.path, whole.path)):
        assert stored.keys() == recorded.keys() - {"id", "step_idx"}
        for key, values in stored.items():
            np.testing.assert_array_equal(values, recorded[key], strict=True)


def test_transitions_keep_every_key_and_come_in_order():
    with sw.data.EpisodeWriter("robot") as writer:
        with pytest.raises(UsageError, match="start_episode"):
            writer.add_transition(0, 0, 0)
        writer.start_episode({"state": 1, "action": 2}, {"state": 3})
        with pytest.raises(UsageError, match="under way"):
            writer.start_episode(0)
        writer.add_transition({"arm": 0.5}, 9, {"state": 4, "action": 5}, info={"state": 6})
        writer.end_episode()
    stored = columns(writer.path)
    kept = [stored[key].tolist() for key in ("state", "observation.action", "env.state")]
    assert kept == [[1, 4], [2, 5], [3, 6]]
    np.testing.assert_array_equal(stored["action.arm"], [0.5, np.nan])


@pytest.mark.parametrize(
    ("actions", "rewards"),
    [([1, 2, 3], [1, 2, 3]), ([1, 2, 3], [0, 0, 1]), ([1, 2, None], [0, 1, None])],
)
def test_rewards_beside_their_actions_are_refused(actions, rewards):
    with sw.data.EpisodeWriter("robot") as writer:
        with pytest.raises(UsageError, match="one row early.*add_transition"):
            writer.add_episode({"state": [0, 1, 2], "action": actions, "reward": rewards})
        assert writer.episodes == 0


@pytest.mark.parametrize(
    ("actions", "rewards"),
    [([1.0], [0, 5]), ([1.0, np.nan], [-1, 5]), ([1.0, 2.0], [np.nan, 5]), ([None] * 2, [1, 5])],
)
def test_a_first_reward_that_pads_or_is_left_from_trimming_is_stored(actions, rewards):
    with sw.data.EpisodeWriter("robot") as writer:
        writer.add_episode({"state": [0, 1], "action": actions, "reward": rewards})
    np.testing.assert_array_equal(columns(writer.path)["reward"], rewards)


@pytest.mark.parametrize("rows", [slice(2, None), slice(1, 4)])
def test_a_loaded_episode_can_be_trimmed_and_written_again(rows):
    def depth(seed, step):
        return {"depth": np.arange(320.0).reshape(16, 20, 1) + step}

    path = record("whole", 1, steps=5, image_shape=(8, 12), extra=depth)
    with sw.data.EpisodeWriter("trimmed") as writer:
        loaded = sw.data.HDF5Dataset(path).load_episode(0)
        writer.add_episode({key: values[rows] for key, values in loaded.items()})
    whole, trimmed = columns(path), columns(writer.path)
    for key in ("pixels", "depth", "reward", "observation"):
        np.testing.assert_array_equal(trimmed[key], whole[key][rows], strict=True)


def converted(number):
    """What a conversion script makes of a source's episode."""
    chance = np.random.default_rng(number)
    frames = chance.integers(0, 256, (4, 32, 32, 3), np.uint8)
    return {
        "pixels": frames,
        "state": chance.random((4, 2)),
        "action": [1, 0, 1],
        "note": [*"abc", None],
    }


@pytest.mark.parametrize(
    ("keys", "seeded", "frames"),
    [
        (["state", "action", "note", "pixels"], True, "lossless"),
        (["state", "action", "note", "pixels"], False, "video"),
        (["pixels", "action"], False, "lossless"),
        (["note", "action"], True, "lossless"),
    ],
)
def test_a_script_that_runs_again_adds_only_what_is_missing(capsys, keys, seeded, frames):
    def convert(name, numbers):
        with sw.data.EpisodeWriter(name, frames=frames) as writer:
            return [
                writer.add_episode({k: converted(n)[k] for k in keys}, n if seeded else None)
                for n in numbers
            ]

    convert("twice", [0, 1])
    sw.data.add_column("twice", "extra", lambda rows: rows["action"], inputs="action", verbose=0)
    assert convert("twice", [1, 2, 0, 3]) == [1, 2, 0, 3]
    assert "held 2 of these episodes already" in capsys.readouterr().err
    assert len(sw.data.DatasetReader("twice").lengths) == 4


def test_only_an_episode_that_is_the_same_in_seed_and_every_value_is_a_repeat():
    other_frame, grid = converted(0), {"cell": [0, 1], "action": [1], "reward": [-0.1]}
    other_frame["pixels"][3, 0, 0, 0] += 1
    for expected in (6, 8):
        with sw.data.EpisodeWriter("robot") as writer:
            for values, seed in [(converted(0), 0), (converted(0), 1), (other_frame, 0)] * 2:
                writer.add_episode(values, seed)
            writer.add_episode(converted(0))
            for _ in range(2):  # A small env gives this by chance.
                writer.add_episode(grid)
            assert writer.episodes == expected


def test_a_file_has_one_rate():
    with sw.data.EpisodeWriter("robot", about={"fps": 10}) as writer:
        writer.add_episode(converted(0))
        writer.about["fps"] = 50
        with pytest.raises(DatasetError, match="10 steps a second.*50 steps"):
            writer.add_episode(converted(1))
    with pytest.raises(DatasetError, match="rates differ"):
        sw.data.EpisodeWriter("robot", about={"fps": 50})
    with sw.data.EpisodeWriter("robot", about={"fps": 10.0}) as writer:
        assert writer.add_episode(converted(1)) == 1


def test_a_full_temporary_folder_is_named(monkeypatch, tmp_path):
    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**17, resource.RLIM_INFINITY))
        frame = np.random.default_rng(0).integers(0, 256, (2048, 2048, 3), np.uint8)
        with (
            pytest.raises(DatasetError, match=f"{tmp_path}: File too large.*TMPDIR"),
            sw.data.EpisodeWriter("robot") as writer,
        ):
            for _ in range(5):
                writer.add_step({"pixels": frame})

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert in_a_child(work) == 0


def test_a_refused_episode_is_named_and_can_still_be_saved():
    with sw.data.EpisodeWriter("robot") as writer:
        with pytest.raises(UsageError, match="'b' has 1 steps, and the episode 2"):
            writer.add_episode({"a": [0, 1], "b": [0]})
        for step in range(3):
            writer.add_step(
                {"log": [0] * step, "action": np.full(800, step + 1.0) if step < 2 else None}
            )
        with pytest.raises(UsageError, match="'log'.*skip_keys"):
            writer.end_episode()
        writer.end_episode(skip_keys=["log"])
    np.testing.assert_array_equal(columns(writer.path)["action"][:, 0], [1, 2, np.nan])


def test_steps_left_at_the_end_are_saved_unless_an_error_cut_them_short():
    with (
        pytest.warns(StableWorldWarning, match="no end_episode"),
        sw.data.EpisodeWriter("a") as writer,
    ):
        writer.add_step({"state": 1})
    with pytest.raises(KeyError), sw.data.EpisodeWriter("a") as writer:
        writer.add_step({"state": 2})
        raise KeyError
    assert columns(writer.path)["state"].tolist() == [1]


@pytest.mark.parametrize(("ends", "outcome"), [(False, None), (True, "failure")])
def test_an_episode_that_had_not_ended_is_cut_short_and_no_failure(ends, outcome, recwarn):
    with sw.data.EpisodeWriter("a") as writer:
        for is_last in (False, True):
            writer.start_episode(0.5, {"success": False})
            writer.add_transition(1.0, 0, 1.5, terminated=ends, info={"success": not is_last})
            if not is_last:
                writer.end_episode()
    assert ["cut short" in str(each.message) for each in recwarn] == [True] * (not ends)
    assert columns(writer.path)["truncated"].tolist() == [False, False, False, not ends]
    summary = sw.inspect_dataset(sw.data.repack("a", "copy", verbose=0))
    assert summary.to_dict()["episode_list"]["outcome"] == ["success", outcome]
    assert ("Cut short before their end: episode 1." in str(summary)) != ends


def test_joint_names_are_stored_and_must_fit_the_rows_and_the_file():
    with sw.data.EpisodeWriter("a", part_names={"action": ("pan", "lift")}) as writer:
        with pytest.raises(UsageError, match="2 names for 'action', which has 3 numbers"):
            writer.add_step({"state": 0, "action": np.zeros(3)})
        writer.add_episode({"state": [0, 1], "action": np.zeros((1, 2))})
        with pytest.warns(StableWorldWarning, match="part_names names 'action'"):
            writer.add_episode({"state": [0, 1]})
    assert sw.data.DatasetReader("a").run_of(0)["part_names"] == {"action": ["pan", "lift"]}
    with pytest.raises(DatasetError, match=r"but \['lift', 'pan'\] in part_names"):
        sw.data.EpisodeWriter("a", part_names={"action": ["lift", "pan"]})


def test_a_kill_loses_no_episode_that_was_reported(tmp_path):
    script = """
        import stable_world as sw
        with sw.data.EpisodeWriter("robot") as writer:
            while True:
                print(writer.add_episode({"state": [writer.episodes] * 3}), flush=True)
    """
    for _ in range(3):
        process = start_script(tmp_path, script)
        reported = [int(process.stdout.readline()) for _ in range(20)]
        process.kill()
        reported += map(int, process.stdout.read().split())
        process.communicate()
        states = sw.data.HDF5Dataset("robot").get_col_data("state")
        assert states.tolist() == [row // 3 for row in range(len(states))]
        assert states[-1] >= reported[-1]


def test_notes_may_use_the_names_of_a_recordings_settings():
    about = {"env": "kitchen", "policy": "teleop", "seed": 3, "episodes": "two", "options": 1}
    with sw.data.EpisodeWriter("robot", about=about) as writer:
        writer.add_episode({"state": [0, 1, 2], "action": [1, 1]})
    assert sw.data.HDF5Dataset("robot").metadata["runs"][0]["about"] == about
    assert sw.sample_tasks("robot", 1, 3).start_steps == [0]


@pytest.mark.filterwarnings("ignore:Episode . of .* is saved, but then")
@pytest.mark.parametrize("stays_full", [False, True])
@pytest.mark.parametrize("overwrite", [False, True])
def test_the_same_call_saves_an_episode_once_the_disk_has_room(tmp_path, overwrite, stays_full):
    before, path, retries = append("before", [0]), tmp_path / "robot.h5", 0
    for countdown in itertools.count():
        shutil.copy(before, path)
        with sw.data.EpisodeWriter(path, overwrite=overwrite, about={"label": 1}) as writer:
            for step in range(3):
                writer.add_step({key: values[step] for key, values in episode(1).items()})
            try:
                with full_disk(countdown, stays_full=stays_full) as failed:
                    number = writer.end_episode()
            except DatasetError as error:
                assert "No space left on device" in str(error)
                with pytest.raises(UsageError, match="not saved yet"):
                    writer.add_step({"label": 2})
                number, retries = writer.end_episode(), retries + 1
            writer.about = {"label": 2}
            assert writer.add_episode(episode(2)) == number + 1
        assert labels_of(path) == ([1, 2] if overwrite else [0, 1, 2])
        if not failed:
            break
    assert retries > 3


def test_a_real_limit_on_the_files_size_loses_no_episode():
    def work():
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        with sw.data.EpisodeWriter(path, about={"label": 1}) as writer:
            resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 999, limits[1]))
            for _ in range(2):
                with pytest.raises(DatasetError, match="File too large.*Make room"):
                    writer.add_episode(episode(1))
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            writer.add_episode(episode(1))

    path = append("robot", [0])
    assert in_a_child(work) == 0
    assert labels_of(path) == [0, 1]


@pytest.mark.parametrize("moment", ["admit", "append"])
def test_an_episode_that_meets_ctrl_c_is_saved_once_with_its_own_label(monkeypatch, moment):
    path, real = append("robot", [0]), getattr(ColumnSet, moment)
    monkeypatch.setattr(
        ColumnSet, moment, lambda *given: (signal.raise_signal(signal.SIGINT), real(*given))[1]
    )
    with pytest.raises(KeyboardInterrupt):
        append(path, [1, 2])
    assert labels_of(path) == [0, 1]
