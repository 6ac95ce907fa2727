import itertools
import json

import gymnasium as gym
import numpy as np
import pytest
from omegaconf import OmegaConf

import stable_world as sw
from stable_world.errors import StableWorldWarning, UsageError
from tests.toys import Walk, columns, frames_of, record, world_of

# How the tasks were chosen is for test_self_checks.py.
pytestmark = pytest.mark.filterwarnings(
    "error::stable_world.errors.StableWorldWarning",
    "ignore:.*tasks (come from only|were solved before)",
)


def run(world, dataset, tasks, budget=None, *arguments, **keywords):
    offset = tasks.goal_offset_steps
    return world.evaluate_from_dataset(
        *(dataset, tasks.episodes_idx, tasks.start_steps, offset, budget or offset, *arguments),
        **{"save_video": False} | keywords,
    )


@pytest.mark.long
@pytest.mark.parametrize("name", ["TwoRoom", "PushT", "Reach", "PickPlace"])
def test_replay_reaches_every_goal_from_exact_starts(name):
    with world_of(f"sw/{name}-v0", sw.policy.ExpertPolicy(0.2), num_envs=8) as world:
        world.record_dataset("run", 20, seed=0)
        path = world.record_dataset("run", 20, 100, options={"variation": ["all"]}, mode="append")
        tasks = sw.sample_tasks(path, 100, goal_offset_steps=12, starts_per_episode=None)
        world.set_policy(sw.policy.ReplayPolicy(path))
        result = run(world, path, tasks)
        world.set_policy(sw.policy.RandomPolicy())
        floor = run(world, path, tasks)
    assert result["success_rate"] == 100 > 2 * floor["success_rate"]
    assert result["start_errors"].tolist() == [0] * 100
    assert "100 by replay; at most 0 from the record" in str(result)


@pytest.mark.long
def test_starts_on_pusher_are_exact():
    def at_goal(info):
        return np.array_equal(info["observation"], info["goal_observation"])

    with world_of("Pusher-v5", num_envs=4, max_episode_steps=40) as world:
        path = world.record_dataset("run", 25, seed=0)
        world.set_policy(sw.policy.ReplayPolicy(path))
        tasks = sw.sample_tasks(path, 100, 5, starts_per_episode=4)
        result = run(world, path, tasks, success=at_goal)
    assert (result["success_rate"], result["start_errors"].max()) == (100, 0)


def test_a_start_in_the_middle_of_a_grasp_follows_the_record_exactly():
    with world_of("sw/PickPlace-v0", sw.policy.ExpertPolicy()) as world:
        path = world.record_dataset("run", 1, seed=0)
        states = columns(path)["state"]
        start = len(states) * 2 // 3
        world.set_policy(sw.policy.ReplayPolicy(path))
        bare = world.envs.envs[0].unwrapped
        contacts = []

        def never(info):
            contacts.append(bare.data.ncon)
            return False

        tasks = sw.Tasks([0], [start], len(states) - start)
        result = run(world, path, tasks, 3, success=never, eval_keys=["state"])
    assert min(contacts) > 0
    np.testing.assert_array_equal(result["state"][0], states[start + 3])


@pytest.fixture
def rooms():
    return record("rooms", 6, "sw/TwoRoom-v0", sw.policy.ExpertPolicy(), image_shape=(32, 32))


def test_the_policy_sees_real_history_and_the_goal_row_but_not_the_next_action(rooms):
    seen, stored = [], columns(rooms)

    def policy(infos):
        seen.append(infos)
        return np.zeros((2, 2))

    with world_of("sw/TwoRoom-v0", policy, image_shape=(32, 32), history_size=3) as world:
        result = run(world, rooms, sw.Tasks([0, 0], [5, 1], 10), 2)
    first = seen[0]
    for key in ("pixels", "state"):
        np.testing.assert_array_equal(first[key], stored[key][[[3, 4, 5], [0, 0, 1]]])
    np.testing.assert_array_equal(first["action"][0], stored["action"][2:5])
    np.testing.assert_array_equal(
        first["observation"], np.concatenate([first["state"], first["goal_state"]], -1)
    )
    for infos in seen:
        np.testing.assert_array_equal(infos["goal"][:, -1], stored["pixels"][[14, 10]])
        np.testing.assert_array_equal(infos["goal_state"][:, -1], stored["state"][[14, 10]])
        assert np.isnan(infos["goal_action"]).all()
    assert first["id"][0, -1] != first["id"][1, -1]
    assert result["episode_lengths"].tolist() == [2, 2]


def test_the_budget_alone_limits_the_steps(rooms):
    with world_of("sw/TwoRoom-v0", lambda _: np.zeros((2, 2)), max_episode_steps=4) as world:
        assert run(world, rooms, sw.Tasks([0], [6], 10), 9)["episode_lengths"].tolist() == [9]


def test_another_image_size_and_the_videos(rooms, tmp_path):
    def replay(infos):
        assert infos["goal"].shape == infos["pixels"].shape == (2, 1, 48, 48, 3)
        return np.clip(50 * (infos["goal_state"] - infos["state"])[:, -1], -1, 1)

    with world_of("sw/TwoRoom-v0", replay, image_shape=(48, 48)) as world:
        tasks = sw.Tasks([0, 1, 2], [0, 0, 0], 6)
        result = run(world, rooms, tasks, 20, save_video=True, video_path=tmp_path)
    assert result["success_rate"] == 100
    for number in range(3):
        count, height, width, _ = frames_of(tmp_path / f"rollout_{number}.mp4").shape
        assert (count, width) == (6, 192) and height > 192


def test_a_second_call_with_one_planner_has_no_leftover_plan(rooms):
    class Model:
        def get_cost(self, infos, candidates):
            end = infos["state"][:, :, -1] + 0.022 * candidates.sum(2)
            return (end - infos["goal_state"][:, :, -1]).norm(dim=-1)

    solver = sw.solver.CEMSolver(Model(), num_samples=16, n_steps=2, topk=4)
    planner = sw.policy.WorldModelPolicy(solver, sw.PlanConfig(5, 4))
    with world_of("sw/TwoRoom-v0", planner) as world:
        tasks = sw.sample_tasks(rooms, 3, 12)
        first, second = (run(world, rooms, tasks, 3, eval_keys=["state"]) for _ in range(2))
    np.testing.assert_array_equal(first["state"], second["state"])


class Settable(Walk):
    """Starts anywhere, whatever the seed, and succeeds where it was told to."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.target = np.random.default_rng().normal(size=2).astype("f"), None
        return self.position, self.info()

    def info(self):
        return {"success": np.array_equal(self.position, getattr(self, "target", None))}

    def place(self, position, shift=0):
        self.position = position + np.float32(shift)

    def aim(self, target):
        self.target = target


PLACE = {"method": "place", "args": {"position": {"value": "observation"}}}
AIM = {"method": "aim", "args": {"target": {"value": "goal_observation", "in_dataset": True}}}
TASKS = sw.Tasks([0, 1, 1], [0, 1, 2], 4)


@pytest.fixture
def settable():
    with world_of(Settable, steps=8) as world:
        path = world.record_dataset("run", 2, 0)
        world.set_policy(sw.policy.ReplayPolicy(path))
        yield world, path


@pytest.mark.parametrize("container", [list, OmegaConf.create])
def test_callables_restore_what_a_seed_cannot(settable, container):
    result = run(*settable, TASKS, 3, container([PLACE, AIM]))
    assert (result["success_rate"], result["start_errors"].max()) == (100, 0)
    assert set(result["start_methods"]) == {"callables"}


SHIFTED = PLACE | {"args": PLACE["args"] | {"shift": {"value": 0.75, "in_dataset": False}}}


def must_not_act(infos):
    pytest.fail("The policy was asked.")


@pytest.mark.parametrize(
    ("callables", "message"),
    [
        ([AIM], "task 0 .* could not be restored.*check_env.*tolerance="),
        ([SHIFTED, AIM], "could not be restored: it is 0.75 from the record"),
        ([PLACE], "never receives the goal.*success="),
    ],
)
def test_a_lost_start_or_goal_is_refused_before_the_policy_acts(settable, callables, message):
    settable[0].set_policy(must_not_act)
    with pytest.raises(UsageError, match=message):
        run(*settable, TASKS, 3, callables, on_error="continue")


def test_a_late_start_that_callables_miss_is_refused_before_the_first_task(settable, monkeypatch):
    world, path = settable
    late = columns(path)["observation"][9 + 2]

    def place(self, position):
        self.position = position + np.array_equal(position, late)

    monkeypatch.setattr(Settable, "place", place)
    world.set_policy(must_not_act)
    with pytest.raises(UsageError, match="start of task 2"):
        run(world, path, TASKS, 3, [PLACE, AIM])


def test_a_tolerance_says_how_far_off_a_start_may_be(settable):
    result = run(*settable, TASKS, 3, [SHIFTED, AIM], tolerance=0.8)
    np.testing.assert_allclose(result["start_errors"], 0.75, rtol=1e-5)
    for tolerance, message in ((0.7, "it is 0.75"), (-1, "at least 0"), ("1", "at least 0")):
        with pytest.raises(UsageError, match=message):
            run(*settable, TASKS, 3, [SHIFTED, AIM], tolerance=tolerance)


def test_an_info_that_is_no_state_may_differ_from_the_record():
    ticks = itertools.count()
    with world_of(extra=lambda *_: {"clock": next(ticks)}, steps=8) as world:
        result = run(world, world.record_dataset("run", 2, 0), TASKS, success=lambda _: False)
    assert result["start_errors"].tolist() == [0, 0, 0]


def test_starts_that_cannot_be_checked_say_so():
    path = record("run", 2, steps=8, call={"skip_keys": ["observation"]})
    with world_of(steps=8) as world, pytest.warns(StableWorldWarning, match="has no state"):
        result = run(world, path, TASKS, success=lambda _: False)
    assert np.isnan(result["start_errors"]).all()


@pytest.mark.parametrize(
    ("tasks", "callables", "message"),
    [
        (sw.Tasks([0, 1], [0, 6], 4), None, "task 1 is row 9, but episode 1 ends at row 8"),
        (sw.Tasks([2], [0], 4), None, "no episode 2"),
        (TASKS, [PLACE | {"method": "plaec"}], "Did you mean 'place'"),
        (TASKS, [AIM | {"args": {"target": {"value": "goal_obsrvation"}}}], "'goal_observation'"),
        (TASKS, [AIM | {"args": {"goal": {"value": "observation"}}}], r"cannot call aim\(target\)"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(
    settable, monkeypatch, tasks, callables, message
):
    monkeypatch.delattr(Settable, "reset")
    monkeypatch.setattr(Walk, "reset", gym.Env.step)
    with pytest.raises(UsageError, match=message):
        run(*settable, tasks, 3, callables)


def test_sampled_tasks_are_held_out_unsolved_and_from_different_episodes(rooms, tmp_path):
    _, held_out = sw.data.HDF5Dataset(rooms).split(0.5, seed=0)
    tasks = sw.sample_tasks(held_out, 3, 4, seed=1)
    assert sorted(tasks.episodes_idx) == held_out.episodes.tolist()
    assert tasks == sw.sample_tasks(held_out, 3, 4, seed=1) != sw.sample_tasks(held_out, 3, 4, 2)
    assert sw.Tasks.load(tasks.save(tmp_path / "tasks.json")) == tasks
    with pytest.raises(UsageError, match="only 3 can be had"):
        sw.sample_tasks(held_out, 4, 4)
    with pytest.raises(UsageError, match="only 0 can be had"):  # One step stays within 0.04.
        sw.sample_tasks(rooms, 1, 2)


def test_a_task_list_keeps_the_secret_of_its_datasets_url(tmp_path):
    tasks = sw.Tasks([0], [0], 2, "https://data.invalid/run.h5?signature=hush")
    assert "hush" not in repr(tasks) + tasks.save(tmp_path / "tasks.json").read_text()
    assert sw.Tasks.load(tmp_path / "tasks.json").dataset == "https://data.invalid/run.h5"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_typed_task_list(tmp_path, encoding):
    content = {"episodes_idx": [0, 1, 1], "start_steps": [0, 1, 2], "goal_offset_steps": 4}
    path = tmp_path / "tasks.json"
    path.write_text(json.dumps(content, indent=2), encoding, newline="\r\n")
    assert sw.Tasks.load(path) == TASKS
    path.write_text(json.dumps(content).replace("start_steps", "start_step"), encoding)
    with pytest.raises(UsageError, match="Did you mean 'start_steps'"):
        sw.Tasks.load(path)


@pytest.mark.parametrize(
    ("change", "named"),
    [({"goal_transform": None}, "image_transform"), ({"image_shape": (24, 24)}, "image_shape")],
)
def test_frames_that_were_stored_transformed_are_refused_in_another_world(change, named):
    def grey(image):
        return image.convert("L")

    view = {"image_shape": (16, 16), "image_transform": grey, "goal_transform": grey}
    path, tasks = record("grey", 1, "sw/TwoRoom-v0", **view), sw.Tasks([0], [0], 5)
    with world_of("sw/TwoRoom-v0", **view) as world:
        run(world, path, tasks)
    with (
        world_of("sw/TwoRoom-v0", **view | change) as world,
        pytest.raises(UsageError, match=f"would show others: {named}"),
    ):
        run(world, path, tasks)
    with world_of("sw/TwoRoom-v0", **view | change, goal_conditioned=False) as world:
        assert run(world, path, tasks)["start_errors"].tolist() == [0]


def test_replaying_another_datasets_actions_is_refused(rooms):
    other = sw.policy.ReplayPolicy(record("other", 1, "sw/TwoRoom-v0", seed=77))
    with world_of("sw/TwoRoom-v0", other) as world, pytest.raises(UsageError, match="tasks come"):
        run(world, rooms, sw.Tasks([0], [0], 5))


def test_a_policy_sees_only_the_goal_columns_that_the_dataset_loads():
    path = record("rooms", 2, "sw/TwoRoom-v0", sw.policy.ExpertPolicy())
    seen = set()

    def look(infos):
        seen.update(key for key in infos if key.startswith("goal_"))
        return np.zeros((2, 2))

    with world_of("sw/TwoRoom-v0", look) as world:
        dataset = sw.data.HDF5Dataset(path, keys_to_load=["state", "step_idx"])
        assert run(world, dataset, sw.Tasks([0, 1], [1, 1], 10))["start_errors"].max() == 0
    assert seen == {"goal_state", "goal_step_idx"}


def test_a_trimmed_episode_is_reset_with_its_recorded_seed_and_never_replayed():
    seeds = []

    class Placed(Walk):
        def place(self, position):
            seeds.append(self.seed)
            self.position = position.copy()

    whole = record("whole", 1, Placed, seed=41, steps=9)
    path = sw.data.repack(whole, "trimmed", trim=lambda episode: slice(2, None))
    place = [{"method": "place", "args": {"position": {"value": "observation"}}}]
    call = {"save_video": False, "success": lambda info: False}
    with world_of(Placed, steps=9) as world:
        world.evaluate_from_dataset(path, [0], [1], 2, 2, place, **call)
        with pytest.raises(UsageError, match="trimmed"):
            world.evaluate_from_dataset(path, [0], [1], 2, 2, **call)
    assert set(seeds) == {41}
