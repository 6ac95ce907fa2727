"""``action_repeat`` against plain loops. tests/third_party has the other benchmarks."""

from functools import partial

import av
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import stable_world as sw
from stable_world.cli.main import main
from stable_world.errors import DatasetError, UsageError
from tests.engine.test_deferred_cameras import DRAWN, STEPS, Deferring, Filmed
from tests.engine.vector.test_vector import vector_world
from tests.toys import (
    Walk,
    assert_repeats_as_a_loop,
    assert_same_data,
    columns,
    frames_of,
    notices_of,
    record,
    world_of,
)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Pendulum-v1", {"num_envs": 8}),  # In lockstep, and 3 does not divide its 200 steps.
        ("CartPole-v1", {"extra_wrappers": [gym.Wrapper], "history_size": 2}),
        ("CartPole-v1", {"instruction": "stand"}),
        pytest.param("Hopper-v5", {"workers": 1}, marks=pytest.mark.long),
        pytest.param("CartPole-v1", {"env_workers": 1}, marks=pytest.mark.long),
    ],
)
def test_episodes_are_those_of_a_plain_loop(name, arguments):
    with sw.Scenario(name, action_repeat=3, verbose=0, **arguments).make_world() as world:
        world.set_policy(sw.policy.RandomPolicy())
        for episode in world.episodes(8, seed=0):
            assert_repeats_as_a_loop(episode, gym.make(name), 3)


class Halving(Walk):
    def step(self, action):
        action /= 2
        return super().step(action)


def test_an_env_that_changes_its_action_gets_the_same_one_again():
    with world_of(Halving, action_repeat=2) as world:
        for episode in world.episodes(3, seed=0):
            assert_repeats_as_a_loop(episode, Halving(), 2)


def flashes(seed, step):
    """Success at one step only, and infos that only some steps have."""
    sometimes = {"cost": 1.0} if step % 2 else {}
    return {"success": step == (seed or 0) % 9, "t": step, "near": step == 1, **sometimes}


def nested(seed, step):
    return {"episode": {"success": step == (seed or 0) % 9, "t": step}}


def in_parts(seed, step):
    return {"success": {"left": step in (1, 4), "right": step in (2, (seed or 0) % 9)}}


def steady(infos):
    return np.full((len(infos["id"]), 2), 0.25, np.float32)


def walks_of(kind, info, **arguments):
    if kind == "single":
        return world_of(Walk, steady, extra=info, **arguments)
    envs = SyncVectorEnv([lambda: Walk(info)] * 3, autoreset_mode=kind)
    return vector_world(envs, steady, **arguments)


@pytest.mark.parametrize("kind", ["single", *AutoresetMode])
@pytest.mark.parametrize(
    ("info", "call"),
    [
        (flashes, {}),
        (nested, {}),
        (in_parts, {}),
        (flashes, {"success_at": "last"}),
        (flashes, {"success": "near"}),
        (flashes, {"success": lambda info: info["t"] == 4 and info["observation"][0] > 1}),
        (flashes, {"metrics": [sw.Metric("costs", "cost", "sum"), sw.Metric("time", "t", "mean")]}),
    ],
)
def test_scores_see_each_of_the_envs_steps(kind, info, call):
    results = []
    for repeat in (1, 3):
        with walks_of(kind, info, action_repeat=repeat, max_episode_steps=5) as world:
            results.append(world.evaluate(9, seed=0, **call))
    plain, repeated = results
    assert plain["episode_successes"].any()
    for key in ("episode_successes", "episode_returns"):
        np.testing.assert_array_equal(repeated[key], plain[key])
    np.testing.assert_array_equal(repeated["episode_lengths"], -(-plain["episode_lengths"] // 3))
    for name in (metric.name for metric in call.get("metrics", ())):
        np.testing.assert_array_equal(*(each.metrics[name]["values"] for each in results))


def observing(name):
    """An env whose observation has a flag of this name, which holds at its third step of six."""
    env = Walk(steps=6)
    space = gym.spaces.Dict({"at": env.observation_space, name: gym.spaces.Box(0, 1, ())})
    return gym.wrappers.TransformObservation(
        env, lambda at: {"at": at.copy(), name: np.array(env.t == 3, np.float32)}, space
    )


@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize("name", ["success", "grasped"])
@pytest.mark.parametrize(
    ("repeat", "levels"), [(2, {}), (1, {"delay": 4}), (1, {"noise": 1}), (2, {"noise": 1})]
)
def test_a_success_in_the_observation_is_judged_as_it_was(is_vector, name, repeat, levels):
    make = partial(observing, name)
    options = {"variation_values": {"observation": levels}} if levels else None
    build, env = (vector_world, SyncVectorEnv([make] * 2)) if is_vector else (world_of, make)
    with build(env, steady, action_repeat=repeat) as world:
        result = world.evaluate(2, options=options, success=None if name == "success" else name)
        assert result["success_rate"] == 100
        if (name, repeat) == ("success", 1):
            path = world.record_dataset("d", 2, options=options)
            assert columns(path)["success"].tolist() == [0, 0, 0, 1, 0, 0, 0] * 2


def test_a_recording_shows_a_success_on_the_way_and_other_infos_as_they_last_were():
    stored = columns(record("d", 1, seed=1, extra=flashes, steps=4, action_repeat=2))
    assert stored["success"].tolist() == [False, True, False]
    assert stored["t"].tolist() == [0, 2, 4] and stored["cost"][1:].tolist() == [1, 1]


def test_a_benchmark_that_judges_the_last_step_keeps_no_earlier_success(monkeypatch):
    spec = gym.envs.registration.EnvSpec("FetchReachToy-v0", Walk, disable_env_checker=True)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with world_of(spec.id, extra=flashes, steps=2, action_repeat=2) as world:
        assert not next(world.episodes(1, seed=1))["success"].any()
        assert not world.evaluate(1, seed=1)["episode_successes"][0]
        assert world.evaluate(1, seed=1, success_at="any")["episode_successes"][0]


class Disagreeing(gym.Wrapper):
    def step(self, action):
        observation, _, *ends, info = self.env.step(action)
        return observation, 1.0, *ends, info | {"t": info["t"] * 0, "fee": 1}


def test_the_word_of_an_extra_wrapper_stands_and_counts_once():
    sums = [sw.Metric("fees", "fee", "sum"), sw.Metric("paid", lambda info: info["reward"], "sum")]
    with world_of(extra=flashes, steps=6, extra_wrappers=[Disagreeing], action_repeat=2) as world:
        result = world.evaluate(2, success=lambda info: info["t"] == 1, metrics=sums)
    assert result["success_rate"] == 0
    assert [result.metrics[each.name]["mean"] for each in sums] == [3, 3]


def test_the_return_is_a_monitors_own():
    wrappers = [gym.wrappers.RecordEpisodeStatistics, lambda e: gym.wrappers.ClipReward(e, 0, 0.1)]
    with world_of(Walk, steady, steps=5, pre_wrappers=wrappers, action_repeat=2) as world:
        assert world.evaluate(2)["episode_returns"].tolist() == [1.25, 1.25]
        np.testing.assert_allclose(next(world.episodes(1, seed=0))["reward"][1:], [0.2, 0.2, 0.1])


def test_limits_count_the_envs_steps():
    world = world_of(extra=flashes, steps=9, max_episode_steps=5, action_repeat=2)
    with world, notices_of() as codes:
        result = world.evaluate(seed=[3, 7], metrics="steps_to_success")
    assert result.metrics["steps_to_success"]["values"].tolist() == [2, 3] and not codes


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("repeat", [2, 4])
def test_a_simulator_gives_the_episodes_and_frames_of_single_envs(mode, repeat):
    shape = None if mode is AutoresetMode.SAME_STEP else (16, 16)  # It never shows a last scene.
    arguments = {"image_shape": shape, "max_episode_steps": 6, "action_repeat": repeat}
    envs = SyncVectorEnv([lambda: Walk(flashes, "rgb_array")] * 4, autoreset_mode=mode)
    options = {"variation_values": {"action.delay": 1, "observation.noise": 0.1}}
    with vector_world(envs, **arguments) as world:
        path = world.record_dataset("vector", 9, seed=0, options=options)
    assert_same_data(
        path, record("single", 9, extra=flashes, call={"options": options}, **arguments)
    )


def test_no_frame_is_drawn_between_the_worlds_steps(monkeypatch):
    drawn, render = [], Walk.render
    monkeypatch.setattr(Walk, "render", lambda env: drawn.append(env.t) or render(env))
    record("d", 1, steps=7, image_shape=(16, 16), action_repeat=3, num_envs=1)
    assert drawn == [0, 3, 6, 7]


class Passing(gym.Wrapper):
    def step(self, action):
        return self.env.step(action)


class Meddling(gym.Wrapper):
    def step(self, action):
        result = self.env.step(action)
        self.unwrapped.position += 1
        return result


@pytest.mark.parametrize(
    "wrappers", [[], [Passing], [Meddling]], ids=["bare", "passing", "meddling"]
)
def test_deferred_cameras_are_drawn_at_the_worlds_steps(wrappers):
    arguments = {"action_repeat": 3, "pre_wrappers": wrappers}
    DRAWN.clear()
    path = record("deferred", 2, Deferring, **arguments)
    assert Meddling in wrappers or DRAWN["top"] == 2 * (STEPS // 3 + 2)
    assert_same_data(path, record("drawn", 2, Filmed, **arguments))


def rate_of(video):
    with av.open(str(video)) as film:
        return film.streams.video[0].average_rate


def test_videos_keep_their_pace_and_kept_episodes_replay(tmp_path):
    arguments = {"video_shape": (32, 32), "max_episode_steps": 7}
    with world_of("sw/TwoRoom-v0", action_repeat=3, **arguments) as world:
        assert rate_of(world.record_video(tmp_path, seed=0)[0]) == 10
        world.evaluate(2, out=tmp_path / "out", video_path=tmp_path)
        own_rate = world.envs.envs[0].unwrapped.metadata["render_fps"]
    result = sw.load_result(tmp_path / "out")
    assert sw.data.HDF5Dataset(result.dataset).reader.run_of(0)["fps"] == own_rate / 3
    for given in (None, sw.Scenario("sw/TwoRoom-v0")):
        (video,) = result.film(tmp_path / "again", [0], world=given)
        assert rate_of(video) == rate_of(tmp_path / "episode_0.mp4") == 5
        assert len(frames_of(video)) == 4
    world = world_of("sw/TwoRoom-v0", **arguments)
    with world, pytest.raises(UsageError, match="World with action_repeat=3"):
        result.film(tmp_path, [0], world=world)


@pytest.mark.parametrize("limit", [7, 105])
def test_a_check_replays_with_the_files_repeat(limit):
    path = record("d", 1, "sw/TwoRoom-v0", action_repeat=2, max_episode_steps=limit)
    (finding,) = [each for each in sw.check_dataset(path).findings if each.check == "replay"]
    assert finding.status == "passed"


class Placed(Walk):
    def place(self, position):
        self.position = position.copy()


PLACE = [{"method": "place", "args": {"position": {"value": "observation"}}}]


@pytest.mark.parametrize("callables", [None, PLACE])
def test_tasks_take_the_recordings_repeat_and_go_past_its_limit(callables):
    arguments = {"env": Placed, "steps": 99, "max_episode_steps": 7}
    path, steps = record("d", 1, action_repeat=2, **arguments), []

    class Counting(gym.Wrapper):
        def step(self, action):
            steps.append(action)
            return self.env.step(action)

    def evaluate(**more):
        with world_of(policy=steady, pre_wrappers=[Counting], **arguments, **more) as world:
            call = {"save_video": False, "success": lambda info: False}
            return world.evaluate_from_dataset(path, [0], [3], 2, 6, callables, **call)

    assert evaluate(action_repeat=2)["episode_lengths"].tolist() == [6]
    assert sum((each == 0.25).all() for each in steps) == 12
    with pytest.raises(UsageError, match="World with action_repeat=2"):
        evaluate()


def test_episodes_of_unlike_repeats_are_kept_apart(tmp_path):
    paths = [record(f"d{repeat}", 2, seed=5 * repeat, action_repeat=repeat) for repeat in (1, 2)]
    with pytest.raises(DatasetError, match="action_repeat"):
        record("d1", 2, seed=20, action_repeat=2, call={"mode": "append"})
    with pytest.raises(DatasetError, match="action_repeat"):
        sw.data.merge(paths, "both")
    results = {}
    for repeat in (1, 2):
        with world_of(steps=4, action_repeat=repeat) as world, notices_of():
            result = results[str(repeat)] = world.evaluate(2, out=tmp_path)
        assert result["episode_lengths"].tolist() == [4 // repeat] * 2
    assert "action_repeat" not in results["1"].settings["env"]
    with pytest.raises(UsageError, match="action_repeat"):
        sw.compare_results(results)


def test_an_envs_own_parameter_is_reached_by_env_kwargs():
    def make(action_repeat=1):
        return Walk(steps=4 * action_repeat)

    with world_of(make, action_repeat=2, env_kwargs={"action_repeat": 3}) as world:
        assert next(world.episodes(1, seed=0)).length == 6


def test_a_suite_file_and_a_flag_give_it(tmp_path):
    (tmp_path / "s.toml").write_text('[scenarios.a]\nenv = "Pendulum-v1"\naction_repeat = 8')
    with sw.suites.load(tmp_path / "s.toml")["a"].make_world() as world:
        world.set_policy(sw.policy.RandomPolicy())
        assert next(world.episodes(1, seed=0)).length == 25
    path = tmp_path / "d.h5"
    main(f"record Pendulum-v1 {path} --episodes 1 --image none --action-repeat 8".split())
    assert columns(path)["ep_len"].tolist() == [26]
