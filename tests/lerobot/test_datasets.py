import numpy as np
import pytest

import stable_world as sw
from stable_world.errors import DatasetError, NotFoundError, UsageError
from tests.data.contract import exports
from tests.data.contract.checks import Written, assert_imported
from tests.data.contract.exports import RECORDING
from tests.data.contract.world import JOINTS, Demo, Recording
from tests.data.contract.writers.robomimic import robomimic
from tests.toys import columns, record, train_one_step

LeRobotDataset = pytest.importorskip("lerobot.datasets.lerobot_dataset").LeRobotDataset


@pytest.mark.parametrize("video", [False, True])
def test_lerobot_loads_an_export(tmp_path, capsys, video):
    path = record("run", 3, "sw/TwoRoom-v0", sw.policy.ExpertPolicy(), image_shape=(64, 64))
    folder = sw.bridges.export_lerobot(path, tmp_path / "rooms", video=video, task="Go")
    assert ("close to the originals" in capsys.readouterr().err) == video
    data, stored = LeRobotDataset("local/rooms", folder, video_backend="pyav"), columns(path)
    rows = np.flatnonzero(~np.isnan(stored["action"][:, 0]))
    items = [data[number] for number in range(len(data))]
    for name, expected in {
        "action": stored["action"][rows],
        "observation.state": stored["proprio"][rows],
        "episode_index": stored["ep_idx"][rows],
        "next.reward": stored["reward"][rows + 1],
        "next.done": stored["terminated"][rows + 1],
        "task": ["Go"] * len(rows),
    }.items():
        np.testing.assert_array_equal([item[name] for item in items], expected, err_msg=name)
    frames = np.stack([255 * item["observation.images.main"].permute(1, 2, 0) for item in items])
    error = np.abs(frames.round() - stored["pixels"][rows]).mean()
    print(f"mean error of a pixel: {error:.2f} of 255")
    assert 0 < error < 4 if video else error == 0

    back = columns(sw.bridges.import_lerobot(folder, "back"))
    np.testing.assert_array_equal(back["pixels"][rows], frames.round())
    for key in ("state", "proprio", "seed", "step_idx"):
        np.testing.assert_array_equal(back[key][rows], stored[key][rows], strict=True)
    with pytest.raises(DatasetError, match="exists"):
        sw.bridges.export_lerobot(path, folder)


def test_a_discrete_env_without_frames_exports(tmp_path):
    stored = columns(path := record("run", 2, "CartPole-v1"))
    data = LeRobotDataset("local/cart", sw.bridges.export_lerobot(path, tmp_path / "cart"))
    assert data[1]["action"] == stored["action"][1]
    np.testing.assert_array_equal(data[1]["observation.state"], stored["observation"][1])


@pytest.mark.parametrize("kind", ["image", "video"])
def test_lerobots_own_dataset_imports_trains_and_goes_back(tmp_path, kind):
    vector = {"dtype": "float32", "shape": (2,), "names": ["x", "y"]}
    camera = {"dtype": kind, "shape": (64, 64, 3), "names": ["height", "width", "channels"]}
    features = {"action": vector, "observation.state": vector, "observation.images.top": camera}
    theirs = LeRobotDataset.create("local/theirs", 30, features, tmp_path / "theirs", "so101")
    values = np.random.default_rng(0).random((12, 2, 2), np.float32)
    for row, (state, action) in enumerate(values):
        frame = np.full((64, 64, 3), 20 * row, np.uint8)
        step = {"action": action, "observation.state": state, "observation.images.top": frame}
        theirs.add_frame(step | {"task": "wave" if row < 5 else "bow"})
        if row in (4, 11):
            theirs.save_episode()
    theirs.finalize()

    stored = columns(path := sw.bridges.import_lerobot(tmp_path / "theirs", "run"))
    assert stored["ep_len"].tolist() == [5, 7]
    assert stored["task"].tolist() == ["wave"] * 5 + ["bow"] * 7
    np.testing.assert_array_equal(stored["proprio"], values[:, 0], strict=True)
    np.testing.assert_array_equal(np.fmax(stored["action"], stored["final_action"]), values[:, 1])
    np.testing.assert_allclose(stored["pixels"].mean((1, 2, 3)), 20 * np.arange(12), atol=3)
    train_one_step(path, "proprio")

    again = LeRobotDataset("local/again", sw.bridges.export_lerobot(path, tmp_path / "again"))
    np.testing.assert_array_equal([again[n]["action"] for n in range(12)], values[:, 1])
    assert again[11]["task"] == "bow"
    assert (again.fps, again.meta.robot_type) == (30, "so101")
    assert (
        again.features["action"]["names"]
        == again.features["observation.state"]["names"]
        == ["x", "y"]
    )
    slower = sw.bridges.export_lerobot(path, tmp_path / "slower", fps=10)
    assert LeRobotDataset("local/slower", slower).fps == 10

    next((tmp_path / "theirs").glob("data/*/*.parquet")).unlink()
    with pytest.raises(NotFoundError, match="lacks data"):
        sw.bridges.import_lerobot(tmp_path / "theirs", "broken")


@pytest.mark.parametrize("source", exports.SOURCES)
def test_each_episode_keeps_its_last_step_and_its_success(source, tmp_path):
    folder = sw.bridges.export_lerobot(source(RECORDING, tmp_path), tmp_path / "export")
    data = LeRobotDataset("local/export", folder)
    items, holds = [data[row] for row in range(len(data))], ["reward", "success", "done"]
    expected = {
        "observation.state": RECORDING.joined("states", slice(-1)),
        "action": RECORDING.joined("actions"),
        "next.reward": RECORDING.joined("rewards"),
        "next.success": RECORDING.joined("successes"),
        "next.done": RECORDING.joined("is_last"),
    }
    if source is not exports.without_last_observation:
        expected["next.terminated"] = RECORDING.joined("terminations")
        holds += ["terminated", "truncated"]
    for name, values in expected.items():
        np.testing.assert_array_equal([item[name] for item in items], values, name)
    assert (data.fps, data.features["action"]["names"]) == (RECORDING.fps, JOINTS)
    seen = {"proprio": "states", "pixels": "frames"}
    written = Written(folder, seen, [*holds, "fps", "joints", "task"], is_lossy=True)
    assert_imported(sw.data.import_dataset(folder, "back"), RECORDING, written)


def test_what_lerobot_cannot_hold_is_refused_until_it_is_settled(tmp_path):
    with sw.data.EpisodeWriter("run") as writer:
        writer.origin = {"fps": 12.5}
        steps = {"proprio": np.eye(3), "action": np.eye(2)}
        writer.add_episode(steps | {"pixels": np.ones((3, 16, 16, 3), np.uint8)})
        writer.add_episode(steps)
    with pytest.raises(UsageError, match="has 12.5. State one with fps="):
        sw.bridges.export_lerobot("run", tmp_path / "a")
    with pytest.raises(DatasetError, match="'pixels' in episode 1.*features={'pixels': None}"):
        sw.bridges.export_lerobot("run", tmp_path / "a", fps=12)
    folder = sw.bridges.export_lerobot("run", tmp_path / "a", fps=12, features={"pixels": None})
    assert len(LeRobotDataset("local/a", folder)) == 4


def test_an_observation_of_several_parts_is_exported_and_none_is_refused(tmp_path):
    folder = sw.bridges.export_lerobot(record("cards", 2, "Blackjack-v1"), tmp_path / "cards")
    assert "observation.2" in LeRobotDataset("local/cards", folder).features
    with sw.data.EpisodeWriter("odd") as writer:
        writer.add_episode({"angle": [0.0, 1.0], "action": [1.0]})
    with pytest.raises(UsageError, match="features={'angle': 'observation.state'}"):
        sw.bridges.export_lerobot("odd", tmp_path / "odd")


def test_an_imports_observations_and_held_out_episodes_stay_so(tmp_path):
    recording = Recording((Demo(0, 2, held_out=True), Demo(1, 3), Demo(2, 1)))
    (theirs := tmp_path / "theirs").mkdir()
    path = sw.data.import_dataset(robomimic(recording, theirs).path, "ours")
    folder = sw.bridges.export_lerobot(path, tmp_path / "export")
    back = sw.data.HDF5Dataset(sw.data.import_dataset(folder, "back"))
    held_out = back.split(0.5)[1].get_col_data("observation.eef_pos")
    np.testing.assert_array_equal(held_out[:-1], recording.demos[0].states[:-1])


def test_lerobots_own_dataset_is_trimmed_relabelled_and_read_again(tmp_path):
    vector = {"dtype": "float32", "shape": (2,), "names": ["x", "y"]}
    camera = {"dtype": "video", "shape": (64, 64, 3), "names": ["height", "width", "channels"]}
    features = {"action": vector, "observation.state": vector, "observation.images.top": camera}
    theirs = LeRobotDataset.create("local/theirs", 30, features, tmp_path / "theirs")
    for waited, task in (9, "opn it"), (14, "close it"):
        poses = np.outer(np.clip(np.arange(33) - waited, 0, 8), [10, 0.01]).astype(np.float32)
        for row in range(32):
            frame = np.full((64, 64, 3), 7 * row, np.uint8)
            step = {"action": poses[row + 1], "observation.state": poses[row], "task": task}
            theirs.add_frame(step | {"observation.images.top": frame})
        theirs.save_episode()
    theirs.finalize()

    source = sw.data.DatasetReader(sw.data.import_dataset(tmp_path / "theirs", "demos"))
    clean = sw.data.repack(source, "clean", trim="idle", relabel={"task": {"opn it": "open it"}})
    again = LeRobotDataset("local/again", sw.bridges.export_lerobot(clean, tmp_path / "again"))
    theirs = LeRobotDataset("local/theirs", tmp_path / "theirs", video_backend="pyav")
    rows = [*range(9, 18), *range(32 + 14, 32 + 23)]
    assert len(again) == len(rows)
    for number, row in enumerate(rows):
        new, old = again[number], theirs[row]
        for name in ("action", "observation.state", "episode_index"):
            np.testing.assert_array_equal(new[name], old[name])
        assert new["task"] == old["task"].replace("opn", "open")
        assert new["timestamp"] == pytest.approx(number % 9 / 30)
        frame = (255 * new["observation.images.main"].permute(1, 2, 0)).round()
        np.testing.assert_array_equal(frame, source.take("pixels", row))
        np.testing.assert_allclose(frame.mean(), 255 * old["observation.images.top"].mean(), atol=3)
