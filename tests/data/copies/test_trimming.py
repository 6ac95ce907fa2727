import numpy as np
import pytest

import stable_world as sw
from stable_world.errors import DatasetError, UsageError
from tests.toys import columns

pytestmark = pytest.mark.filterwarnings("error::stable_world.errors.StableWorldWarning")

#: Of 100 steps, those from 30 up to 70 move.
BUSY = (np.arange(100) >= 30) & (np.arange(100) < 70)
RAMP = np.r_[0, np.cumsum(BUSY)] / 40
WHOLE = (0, 101)


def written(*episodes, name="demos", **options):
    with sw.data.EpisodeWriter(name, **options) as writer:
        for episode in episodes:
            writer.add_episode(episode)
    return writer.path


def kept(path):
    runs = sw.data.DatasetReader(path).metadata["runs"]
    return [(cut["start"], cut["stop"]) for run in runs for cut in run["cuts"]]


def idle_cuts(*episodes, **options):
    return kept(sw.data.repack(written(*episodes, **options), "clean", trim="idle"))


def held_pose(rng):
    """Degrees, metres and a joint that is never used, each with its noise."""
    pose = np.c_[90 + 60 * RAMP, 0.3 + 0.02 * RAMP, np.ones(101)]
    state, action = pose + rng.normal(size=(2, 101, 3)) * [0.1, 3e-5, 1e-3]
    return {"proprio": state, "action": action[1:]}


def gentle(_):
    pose = 10 * RAMP**3 - 15 * RAMP**4 + 6 * RAMP**5
    return {"proprio": pose, "action": pose[1:]}


def deltas(rng):
    action = rng.normal(size=(100, 3)) * BUSY[:, None]
    return {"state": np.cumsum(np.r_[np.zeros((1, 3)), action], 0), "action": action}


def small_gripper(rng):
    pose = np.c_[np.full(101, 1000), np.r_[0, 0.04 * BUSY]] + rng.normal(size=(101, 2)) * [1, 2e-4]
    return {"proprio": pose, "action": pose[1:]}


def unused_arm(rng):
    steps = np.arange(101)
    pose = np.c_[RAMP, 0.02 * np.sin(steps / 3 + rng.random(1)) * np.cos(steps / 11)]
    return {"proprio": pose, "action": pose[1:]}


def discrete(_):
    return {"observation": np.r_[0, np.cumsum(BUSY)], "action": 2 * BUSY}


def clocked(rng):
    episode = deltas(rng)
    return episode | {"state": np.c_[0.05 * np.arange(101), episode["state"]]}


def rounding_errors(rng):
    episode = deltas(rng)
    return episode | {"state": np.c_[episode["state"], 1e-17 * rng.normal(size=101).cumsum()]}


def catching_up(_):
    return {"proprio": RAMP + 0.3 ** np.arange(101), "action": RAMP[1:]}


def only_a_camera(_):
    frames = np.full((101, 32, 32, 3), 200 * RAMP[:, None, None, None]).astype(np.uint8)
    return {"pixels": frames, "action": 1.0 * BUSY}


@pytest.mark.parametrize(
    "make",
    [
        held_pose,
        gentle,
        deltas,
        small_gripper,
        unused_arm,
        discrete,
        clocked,
        rounding_errors,
        catching_up,
        only_a_camera,
    ],
)
def test_idle_keeps_the_move_and_little_else(make):
    for start, stop in idle_cuts(*(make(np.random.default_rng(seed)) for seed in range(3))):
        assert 26 <= start <= 32
        assert 69 <= stop <= 75


@pytest.mark.parametrize(
    ("episode", "options"),
    [
        ({"state": np.arange(101.0), "action": np.c_[np.ones(100), BUSY]}, {}),
        ({"state": np.c_[np.arange(101.0), RAMP], "action": np.c_[1 + BUSY, np.ones(100)]}, {}),
        ({"proprio": RAMP, "action": 1.0 + BUSY}, {"part_names": {"action": ["x.vel"]}}),
        ({"proprio": RAMP, "action": np.random.default_rng(0).normal(size=(100, 2))}, {}),
    ],
)
def test_a_held_velocity_or_a_random_policy_is_not_idle(episode, options):
    assert idle_cuts(episode, **options) == [WHOLE]


def test_a_slow_move_beside_a_fast_one_is_kept():
    slow = np.minimum(np.arange(101), 30) / 7000 + 2 * RAMP**0.5
    assert idle_cuts({"state": slow, "action": np.diff(slow)})[0][0] == 0


def test_an_episode_that_is_idle_throughout_is_kept_whole_and_named(capsys):
    still = {"proprio": np.zeros(101), "action": np.zeros(100)}
    assert idle_cuts({"proprio": RAMP, "action": 1.0 * BUSY}, still) == [(30, 72), WHOLE]
    said = capsys.readouterr().err
    assert "Cut 59 of 202 rows, in 1 of 2 episodes: 30 at starts and 29 at ends" in said
    assert "Nothing moves in episode 1" in said


@pytest.mark.parametrize(
    ("outcome", "rows"),
    [
        ({"success": np.arange(101) >= 85}, (30, 86)),
        ({"success": [None] * 100 + [True]}, (30, 101)),
        ({"success": [True] + [None] * 100}, (30, 72)),
        ({"success": np.ones(101, bool)}, (30, 72)),
        ({"reward": 1.0 * (np.arange(100) == 89)}, (30, 91)),
        ({"reward": 1.0 * (np.arange(100) == 9)}, (9, 72)),
        ({"reward": 1.0 * (np.arange(100) == 99)}, (30, 101)),
        ({"terminated": np.arange(100) == 99}, (30, 101)),
    ],
)
def test_no_success_reward_or_termination_is_lost(outcome, rows):
    assert idle_cuts({"proprio": RAMP, "action": 1.0 * BUSY} | outcome) == [rows]
    before, after = (sw.inspect_dataset(n).to_dict()["episode_list"] for n in ("demos", "clean"))
    for key in ("outcome", "return"):
        assert before.get(key) == after.get(key)


@pytest.mark.parametrize(("reward", "stop"), [(1.0 * (np.arange(100) >= 80), 82), (RAMP[1:], 72)])
def test_a_rest_is_cut_though_its_reward_lasts(reward, stop):
    assert idle_cuts({"proprio": RAMP, "action": 1.0 * BUSY, "reward": reward}) == [(30, stop)]


@pytest.mark.parametrize("env", ["Reacher-v5", "Pusher-v5"])
def test_a_simulator_that_creeps_under_zero_actions_is_idle(env):
    with sw.World(env, 2, None, max_episode_steps=50) as world:
        push = np.ones(world.single_action_space.shape)
        world.set_policy(lambda infos: push * (infos["step_idx"].reshape(-1, 1) >= 30))
        world.record_dataset("run", 2, seed=0)
    assert kept(sw.data.repack("run", "cut", trim="idle")) == [(30, 51)] * 2


def pendulum(name, **options):
    with sw.World("Pendulum-v1", 2, None, max_episode_steps=20) as world:
        world.set_policy(lambda infos: (np.ones((len(infos["id"]), 1)), {"v": infos["step_idx"]}))
        return world.record_dataset(name, **{"episodes": 2, "seed": 0} | options)


def test_a_trimmed_recording_has_true_first_and_last_rows():
    content = (source := pendulum("run")).read_bytes()
    old, new = columns(source), columns(sw.data.repack("run", "cut", trim=lambda _: slice(3, 10)))
    assert source.read_bytes() == content
    expected = {key: old[key][np.r_[3:10, 24:31]] for key in old if len(old[key]) == 42}
    expected["step_idx"] -= 3
    expected["reward"][[0, 7]] = expected["action"][[6, 13]] = np.nan
    expected["truncated"][[6, 13]] = True
    expected["policy.v"][[6, 13]] = expected["policy.v.present"][[6, 13]] = 0
    del expected["seed"]
    np.testing.assert_equal(new, expected | {"ep_len": [7, 7], "ep_offset": [0, 7]})
    assert sw.check_dataset("cut", "Pendulum-v1")

    twice = sw.data.repack("cut", "twice", episodes=[1], trim=lambda _: slice(1, -1))
    (run,) = sw.data.DatasetReader(sw.data.repack(twice, "copy")).metadata["runs"]
    assert run["cuts"] == [{"episode": 1, "start": 4, "stop": 9, "rows": 21, "seed": 1}]
    assert [edit["source"] for edit in run["edits"]] == ["run.h5", "cut.h5"]


def test_a_seed_is_kept_only_while_it_gives_the_start():
    pendulum("run")
    starts = iter([0, 5])
    cut = sw.data.repack("run", "cut", trim=lambda _: slice(next(starts), 12))
    assert sw.data.DatasetReader(cut).seeds().tolist() == [0, -1]
    assert "1 of 2 episodes replayed exactly" in str(sw.check_dataset(cut, "Pendulum-v1"))
    with pytest.raises(DatasetError, match="not recorded in one run"):
        pendulum("cut", episodes=3)
    with pytest.raises(DatasetError, match="repeat episode 1"):
        pendulum("cut", episodes=1, seed=1, mode="append")
    with pytest.raises(DatasetError, match="the seed 1 and the same policy"):
        sw.data.merge([sw.data.repack("run", "second", episodes=[1]), cut], "both")
    merged = sw.data.DatasetReader(sw.data.merge([pendulum("more", seed=2), cut], "all"))
    assert [cut["start"] for cut in merged.run_of(3)["cuts"]] == [0, 5]


def test_a_merge_refuses_an_episode_without_a_seed_that_is_there_whole_and_trimmed(tmp_path):
    demos = written(deltas(np.random.default_rng(0)))
    namesake = written(deltas(np.random.default_rng(1)), name=tmp_path / "other" / "demos.h5")
    clean = sw.data.repack(demos, "clean", trim="idle")
    with pytest.raises(DatasetError, match="rows that a trim kept"):
        sw.data.merge([clean, demos], "both")
    assert len(sw.data.DatasetReader(sw.data.merge([clean, namesake], "both")).lengths) == 2


def test_a_cut_termination_becomes_a_truncation_and_a_cut_success_is_unknown(capsys):
    ends = np.arange(100) == 99
    flags = {"terminated": ends, "success": ends, "truncated": np.zeros(100, bool)}
    written({"proprio": RAMP, "action": 1.0 * BUSY, "done": np.r_[False, ends]} | flags)
    new = columns(path := sw.data.repack("demos", "cut", trim=lambda _: slice(50)))
    assert [new[key][-1] for key in ("terminated", "truncated", "done")] == [False, True, True]
    assert "The success of episode 0" in capsys.readouterr().err
    assert sw.inspect_dataset(path).to_dict()["success"] is None


@pytest.mark.parametrize(("clock", "first"), [(0, 0), (1.7e9, 1.7e9 + 15)])
def test_the_last_action_and_times_of_a_robots_episode_stay_true(clock, first):
    written({"proprio": RAMP, "action": np.arange(101), "timestamp": clock + np.arange(101) / 2})
    new = columns(sw.data.repack("demos", "cut", trim=lambda _: slice(30, 33)))
    assert new["action"].tolist() == [30, 31, np.iinfo(int).min]
    assert (new["final_action"][-1], new["final_action.present"].tolist()) == (32, [0, 0, 1])
    assert new["timestamp"].tolist() == [first, first + 0.5, first + 1]


@pytest.mark.parametrize("frames", ["lossless", "jpeg", "video"])
def test_every_kept_frame_keeps_its_pixels_and_nearly_all_their_bytes(frames):
    images = np.random.default_rng(0).integers(0, 255, (4, 1, 33, 48, 3), np.uint8)
    films = [np.concatenate([np.roll(each, n, 2) for n in range(14)]) for each in images]
    source = sw.data.DatasetReader(written(*({"pixels": film} for film in films), frames=frames))
    starts = iter(range(4))
    cut = sw.data.DatasetReader(sw.data.repack(source, "a", trim=lambda _: slice(next(starts), -3)))
    rows = np.concatenate([source.episode_rows(n)[n:-3] for n in range(4)])
    shuffled = np.random.default_rng(0).permutation(len(rows))
    np.testing.assert_array_equal(
        cut.take("pixels", shuffled), source.take("pixels", rows[shuffled])
    )
    old, new = source.compressed("pixels", rows), cut.compressed("pixels", np.arange(len(rows)))
    assert sum(a != b for a, b in zip(old, new, strict=True)) == (6 if frames == "video" else 0)


def test_a_trimmed_copy_splits_as_its_source_does():
    path = written(*(held_pose(np.random.default_rng(seed)) for seed in range(10)))
    parts = [
        sw.data.HDF5Dataset(p).split(0.7) for p in (path, sw.data.repack(path, "a", trim="idle"))
    ]
    assert parts[0][1].episodes.tolist() == parts[1][1].episodes.tolist()


@pytest.mark.parametrize(
    ("trim", "message"),
    [
        ("still", "must be 'idle', or a function"),
        (slice(3, None), "must be 'idle', or a function"),
        ("idle", "needs actions, and a state or a camera"),
        (lambda _: None, "gave None for episode 0"),
        (lambda _: slice(0, 50, 2), "follow one another"),
        (lambda _: slice(0.5, 50), "must give a slice"),
        (lambda _: slice(100, None), "at least 2 rows"),
    ],
)
def test_a_trim_that_cannot_be_done_leaves_no_file(cache_home, trim, message):
    with pytest.raises(UsageError, match=message):
        sw.data.repack(written({"proprio": RAMP}), "cut", trim=trim)
    assert not list(cache_home.glob("*cut*"))
