"""Each layout's values, and the rows that they land on."""

import json
import pickle
import shutil

import h5py
import numpy as np
import pytest

import stable_world as sw
from stable_world.data.imports.arrays import Rows
from stable_world.errors import DatasetError, NotFoundError, StableWorldWarning
from tests.data.imports import files
from tests.data.imports.files import ENDS, assert_has_the_steps, imported
from tests.data.imports.make_samples import (
    ACTIONS,
    DEPTHS,
    FRAMES,
    JOINTS,
    SAID,
    SAMPLES,
    STATES,
    TASKS,
)

pytestmark = pytest.mark.filterwarnings("error::stable_world.errors.StableWorldWarning")
EACH_TASK = [TASKS[0]] * 4 + [TASKS[1]] * 3


def assert_close(frames, expected=FRAMES):
    assert frames.dtype == np.uint8 and np.abs(frames.astype(int) - expected).max() <= 6


def test_robomimic_ends_on_its_last_next_observation(tmp_path):
    found, run = imported(files.robomimic(tmp_path / "image.hdf5"))
    old, last = np.array([0, 1, 2, 3, 5, 6, 7]), [4, 8]
    assert found["ep_len"].tolist() == [5, 4]
    for key, values in {"eef_pos": STATES, "pixels.agentview": FRAMES}.items():
        np.testing.assert_array_equal(found[key][old], values, strict=True)
        np.testing.assert_array_equal(found[key][last], values[ENDS] + 1)
    np.testing.assert_array_equal(found["action"][old], ACTIONS, strict=True)
    np.testing.assert_array_equal(found["reward"], [np.nan, 1, 2, 3, 4, np.nan, 5, 6, 7])
    assert np.flatnonzero(found["done"]).tolist() == [3, 4, 7, 8] and "terminated" not in found
    assert np.flatnonzero(~found["state.present"]).tolist() == last
    assert found["split.train"].tolist() == [True] * 5 + [False] * 4
    assert (found["split.valid"] != found["split.train"]).all()
    assert found["model_file"][5] == "<mujoco model='demo_10'/>"
    assert run["fps"] == 20 and run["about"]["env_args"]["env_name"] == "Lift"
    assert not found["codecs"] and not [key for key in found if key.startswith("final_")]


def test_a_next_observation_that_is_not_the_next_can_be_kept(tmp_path):
    path = files.d4rl(tmp_path / "a.hdf5", next_observations=STATES * 2)
    with pytest.warns(StableWorldWarning, match="'next_observations': 'next.observation'"):
        imported(path)
    found, _ = imported(path, "all", columns={"next_observations": "next.observation"})
    np.testing.assert_array_equal(found["next.observation"], STATES * 2)


def test_libero_keeps_instructions_and_a_suite_is_one_dataset(tmp_path, capsys):
    for number, task in enumerate(TASKS):
        files.robomimic(tmp_path / f"task_{number}_demo.hdf5", next_obs=False, libero=task)
    assert_has_the_steps(imported(tmp_path / "task_0_demo.hdf5", format="libero")[0], "state")
    assert "upside down" in capsys.readouterr().err
    found, _ = imported(tmp_path, "suite")
    assert found["task"].tolist() == [TASKS[0]] * 7 + [TASKS[1]] * 7
    assert found["final_done"].sum() == 4 and not found["done"].any()


@pytest.mark.parametrize("compress", [False, True])
def test_aloha(tmp_path, compress):
    found, run = imported(folder := files.aloha(tmp_path / "episodes", compress=compress))
    assert_has_the_steps(found, "proprio", rewards=False)
    assert_close(found["pixels"])
    assert found["codecs"] == ({"pixels": "jpeg"} if compress else {})
    assert run["about"] == {"sim": False, "compress": compress} and "compress_len" not in found
    if compress:
        stored = sw.data.DatasetReader("ours").path.read_bytes()
        assert all(files.encoded(frame[..., ::-1]) in stored for frame in FRAMES)
    one, _ = imported(folder / "episode_10.hdf5", "one", frames="lossless")
    assert not one["codecs"]
    assert_close(one["pixels"], FRAMES[4:])


@pytest.mark.parametrize(("robot", "order"), [("h5_franka_1rgb", 1), ("h5_agilex_3rgb", -1)])
def test_robomind_has_its_colours_by_robot(tmp_path, robot, order):
    found, _ = imported(files.robomind(tmp_path / robot, FRAMES[..., ::order], DEPTHS))
    assert_has_the_steps(found, "proprio", rewards=False)
    assert_close(found["pixels"])
    np.testing.assert_array_equal(found["depth.camera_top"], DEPTHS, strict=True)
    assert found["split.val"].tolist() == [False] * 4 + [True] * 3
    assert set(found["task"]) == {"open_drawer"}


def test_robomind_outside_its_robots_folder_asks_for_the_colours(tmp_path):
    folder = files.robomind(tmp_path / "mine", FRAMES[..., ::-1], DEPTHS)
    with pytest.warns(StableWorldWarning, match="channels='bgr'"):
        assert_close(imported(folder)[0]["pixels"], FRAMES[..., ::-1])
    assert_close(imported(folder, "told", channels="bgr")[0]["pixels"])


def test_a_camera_that_some_episodes_lack_is_marked_absent(tmp_path):
    folder = files.aloha(tmp_path / "episodes", compress=True)
    with h5py.File(folder / "episode_10.hdf5", "a") as file:
        file["observations/images/wrist"] = file["observations/images/cam_high"][:]
    found, _ = imported(folder)
    assert found["pixels.wrist.present"].tolist() == [False] * 4 + [True] * 3
    assert_close(found["pixels.wrist"][4:], FRAMES[4:])


@pytest.mark.parametrize(("chunk", "rows"), [(None, 2**20), (10, 640), (2**21, 2**21)])
def test_a_block_has_whole_chunks_and_few_of_them(tmp_path, chunk, rows):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        flags = file.create_dataset("flags", (2**22,), bool, chunks=chunk and (chunk,))
        assert len(next(Rows(flags).blocks())[1]) == rows


def test_d4rl(tmp_path, capsys):
    more = {"infos/qpos": STATES, "metadata/algorithm": "SAC", "metadata/weights": np.eye(40)}
    found, run = imported(files.d4rl(tmp_path / "hopper.hdf5", **more))
    assert_has_the_steps(found, "observation")
    np.testing.assert_array_equal(found["qpos"], STATES)
    assert found["final_terminated"][ENDS].tolist() == [True, False]
    assert found["final_truncated"][ENDS].tolist() == [False, True]
    assert run["about"] == {"metadata/algorithm": "SAC"}
    assert "left out: metadata/weights" in capsys.readouterr().err


def test_doubtful_cuts_are_warned_of_and_no_row_is_lost(tmp_path):
    with pytest.warns(StableWorldWarning, match="no timeouts"):
        found, _ = imported(files.d4rl(tmp_path / "old.hdf5", timeouts=None))
    assert_has_the_steps(found, "observation")
    with pytest.warns(StableWorldWarning, match="1 episodes .* have one step"):
        found, _ = imported(files.d4rl(tmp_path / "b.hdf5", terminals=np.eye(7)[2:4].sum(0)), "b")
    assert found["ep_len"].tolist() == [3, 1, 3]


def test_d3rlpy_1_is_not_cut_at_its_doubled_flag(tmp_path):
    flags = {"terminals": np.eye(7)[2:4].sum(0), "episode_terminals": ENDS * 1.0, "timeouts": None}
    found, run = imported(files.d4rl(tmp_path / "a.h5", discrete_action=False, **flags))
    assert_has_the_steps(found, "observation")
    assert np.flatnonzero(found["terminated"]).tolist() == [3]
    assert np.flatnonzero(found["final_truncated"]).tolist() == [6]
    assert run["imported_from"]["library"] == "d3rlpy"


def test_d3rlpy_2():
    found, _ = imported(SAMPLES / "d3rlpy_2_8.h5")
    assert_has_the_steps(found, "observation.0")
    np.testing.assert_array_equal(found["observation.1"], STATES[:, :1])
    assert np.flatnonzero(found["final_terminated"]).tolist() == [3]
    assert np.flatnonzero(found["final_truncated"]).tolist() == [6]


def test_ogbench_with_its_validation_file(tmp_path):
    path = files.ogbench(tmp_path / "cube.npz", observations=FRAMES, qpos=np.asfortranarray(STATES))
    found, _ = imported(path)
    assert_has_the_steps(found, "qpos", rewards=False)
    np.testing.assert_array_equal(found["pixels"], FRAMES, strict=True)
    assert not {"terminated", "split.train"} & found.keys()
    files.ogbench(tmp_path / "cube-val.npz", observations=FRAMES, qpos=-STATES)
    found, _ = imported(path, "both")
    np.testing.assert_array_equal(found["qpos"][found["split.val"]], -STATES)
    np.testing.assert_array_equal(found["qpos"][found["split.train"]], STATES)


@pytest.mark.parametrize("zipped", [False, True])
def test_diffusion_policy(tmp_path, zipped):
    path = files.replay_buffer(tmp_path / "pusht.zarr", **{"meta/scores": np.array([0.5, 1])})
    found, _ = imported(shutil.make_archive(path, "zip", path) if zipped else path)
    assert_has_the_steps(found, "state", rewards=False)
    np.testing.assert_array_equal(found["pixels"], FRAMES, strict=True)
    assert found["meta.scores"].tolist() == [0.5] * 4 + [1] * 3


def test_float_frames_that_are_not_whole_keep_their_values(tmp_path):
    frames = FRAMES.astype(np.float32)
    frames[5] /= 255
    found, _ = imported(files.replay_buffer(tmp_path / "a.zarr", **{"data/img": frames}))
    np.testing.assert_array_equal(found["pixels"], frames, strict=True)


def test_a_missing_chunk_is_warned_of(tmp_path):
    (path := files.replay_buffer(tmp_path / "a.zarr")).joinpath("data/state/1.0").unlink()
    with pytest.warns(StableWorldWarning, match="'data/state' .* has 2 of its 3 chunks"):
        imported(path)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    with pytest.raises(DatasetError, match="pickled"):
        imported(files.ogbench(tmp_path / "a.npz", infos=np.array([trap] * 7)))
    path = files.replay_buffer(tmp_path / "a.zarr")
    stated = json.loads((file := path / "meta/episode_ends/.zarray").read_text())
    file.write_text(json.dumps(stated | {"compressor": {"id": "pickle"}}))
    file.with_name("0").write_bytes(pickle.dumps(trap))
    with pytest.raises(DatasetError, match="pickled"):
        imported(path)
    assert not trap.path.exists()


def test_lance_keeps_its_rows_and_its_jpeg():
    found, _ = imported(SAMPLES / "worldmodel_0_1.lance")
    assert found["ep_len"].tolist() == [4, 3] and "final_action" not in found
    np.testing.assert_array_equal(found["state"], STATES, strict=True)
    np.testing.assert_array_equal(found["action"][~ENDS], ACTIONS[~ENDS], strict=True)
    assert found["reward"].tolist() == list(range(1, 8)) and found["task"].tolist() == EACH_TASK
    assert found["codecs"] == {"pixels": "jpeg", "pixels.wrist": "jpeg"}
    assert_close(found["pixels.wrist"], FRAMES[..., ::-1])
    assert sw.data.DatasetReader("ours").seeds().tolist() == [4, 7]


def test_lance_with_tables_of_episodes_and_videos_beside_it(tmp_path):
    import lance
    import pyarrow as pa

    table = shutil.copytree(SAMPLES / "worldmodel_0_1.lance", tmp_path / "all" / "a.lance")
    values = {"episode_idx": [1, 0], "scene": TASKS[::-1], "goal": [[3.0, 4.0], [1.0, 2.0]]}
    lance.write_dataset(pa.table(values), table.with_stem("a_episodes"))
    found, _ = imported(table.parent)
    assert found["scene"][[0, 4]].tolist() == TASKS
    assert found["goal"][found["goal.present"]].tolist() == [[1, 2], [3, 4]]
    lance.write_dataset(pa.table({"episode_idx": [0, 1]}), table.with_stem("a_videos"))
    with pytest.warns(StableWorldWarning, match="videos in a_videos.lance"):
        imported(table, "without")


def test_lerobot_2_1_with_openpis_names():
    found, run = imported(SAMPLES / "lerobot_0_3")
    assert_has_the_steps(found, "state", rewards=False)
    assert found["codecs"] == {"pixels.image": "video"} and found["task"].tolist() == EACH_TASK
    assert_close(found["pixels.image"])
    np.testing.assert_array_equal(found["pixels.wrist_image"], FRAMES, strict=True)
    assert (run["fps"], run["robot"], run["part_names"]["action"]) == (30, "so101", JOINTS)


def test_lerobot_3_with_depth_and_language():
    found, _ = imported(SAMPLES / "lerobot_0_6")
    assert_has_the_steps(found, "proprio")
    assert found["codecs"] == {"pixels": "video"} and found["task"].tolist() == EACH_TASK
    assert_close(found["pixels"])
    np.testing.assert_array_equal(found["depth"], DEPTHS, strict=True)
    np.testing.assert_allclose(found["depth.far"], DEPTHS, atol=1)  # Its video has 12 bits.
    assert [json.loads(text) for text in found["language_events"][:2]] == [[], [SAID]]


def changed_copy(tmp_path, sample, **changes):
    folder = shutil.copytree(SAMPLES / sample, tmp_path / sample)
    file = folder / "meta/info.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return folder


def test_lerobots_splits(tmp_path):
    found, _ = imported(
        changed_copy(tmp_path, "lerobot_0_6", splits={"train": "0:1", "test": "1:2"})
    )
    assert found["split.test"].tolist() == (~found["split.train"]).tolist() == [0] * 4 + [1] * 3


@pytest.mark.parametrize("sample", ["lerobot_0_3", "lerobot_0_6"])
@pytest.mark.parametrize("lost", ["data/*/*", "videos/*/*/*", "meta/tasks.*", "meta/episodes*"])
def test_an_incomplete_lerobot_folder_is_refused_before_anything_is_written(tmp_path, sample, lost):
    path = max((folder := changed_copy(tmp_path, sample)).glob(lost), key=lambda p: -len(p.name))
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(NotFoundError, match="whole folder"):
        imported(folder)
    assert not list(sw.data.get_cache_dir().iterdir())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"codebase_version": "v1.6"}, "format v1.6"),
        ({"data_path": "../other.parquet"}, "outside its folder"),
        ({"fps": "fast"}, "differs from its layout.*fps"),
    ],
)
def test_a_wrong_lerobot_description_is_named(tmp_path, changes, message):
    with pytest.raises(DatasetError, match=message):
        imported(changed_copy(tmp_path, "lerobot_0_3", **changes))


def test_a_video_that_is_too_short_is_an_error(tmp_path):
    videos = (folder := changed_copy(tmp_path, "lerobot_0_3")) / "videos/chunk-000/image"
    shutil.copy(videos / "episode_000001.mp4", videos / "episode_000000.mp4")
    with pytest.raises(DatasetError, match=r"no frame at 0\.100 s"):
        imported(folder)


def test_a_lerobot_folder_without_its_videos_imports_without_those_cameras(tmp_path):
    shutil.rmtree((folder := changed_copy(tmp_path, "lerobot_0_3")) / "videos")
    assert_has_the_steps(imported(folder, columns={"image": None})[0], "state", rewards=False)
