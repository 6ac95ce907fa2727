"""tests/third_party/current has ale-py's vector env and envpool."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import stable_world as sw
from stable_world.engine.vector import envs as vector_envs
from stable_world.errors import StableWorldWarning, UsageError
from tests.policy.test_adapters import Nested, noisy_chunks
from tests.toys import Walk, assert_same_data, columns, frames_of, notices_of, record, world_of

pytestmark = pytest.mark.filterwarnings("ignore:This env does not say what success is")


def extra(seed, step):
    seed = seed or 0  # An autoreset gives none.
    sometimes = {"bonus": 0.5 * step} if (seed + step) % 3 == 0 else {}
    return {"success": np.bool_(step == seed % 9), "task": "walk", "in": {"t": step}, **sometimes}


def steady(seed, step):
    return {"success": step == (seed or 0) % 9, "t": step}


def walks(count=3, mode=AutoresetMode.NEXT_STEP, kind=SyncVectorEnv, **arguments):
    return kind([lambda: Walk(**arguments)] * count, autoreset_mode=mode)


def vector_world(envs, policy=None, **arguments):
    world = sw.World.from_vector_env(envs, verbose=0, **arguments)
    world.set_policy(policy or sw.policy.RandomPolicy())
    return world


def recorded(name, envs, episodes=7, policy=None, **arguments):
    with vector_world(envs, policy, **arguments) as world:
        return world.record_dataset(name, episodes, seed=0)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_recording_is_that_of_single_envs_in_any_autoreset_mode(kind, mode):
    policy = sw.policy.Stateless(noisy_chunks)
    path = recorded("vector", walks(3, mode, kind, extra=extra), 7, policy, max_episode_steps=6)
    assert_same_data(path, record("single", 7, policy=policy, extra=extra, max_episode_steps=6))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("info", [extra, steady])
@pytest.mark.parametrize(
    "call",
    [
        {"eval_keys": ["observation"]},
        {"success_at": "last"},
        {"stop_on_success": True},
        {"success": lambda info: info["observation"][0] > 1, "metrics": "step_idx"},
    ],
)
def test_an_evaluation_is_that_of_single_envs(mode, info, call, monkeypatch):
    monkeypatch.setattr(vector_envs, "_MOST_STEPS", 4)
    results = []
    for world in (vector_world(walks(4, mode, extra=info)), world_of(extra=info)):
        with world:
            results.append(world.evaluate(11, seed=0, **call))
    np.testing.assert_equal(*({k: v for k, v in r.items() if "seconds" not in k} for r in results))
    assert results[0]["episode_count"] == 11 and 0 < results[0]["success_rate"] < 100


def test_a_simulator_gets_no_step_before_a_job_and_only_the_policys_actions():
    taken = []

    class Noting(Walk):
        def step(self, action):
            taken.append(action.copy())
            return super().step(action)

    with vector_world(SyncVectorEnv([Noting] * 3), lambda _: np.ones((3, 2))) as world:
        assert not taken
        world.evaluate(4, seed=0)
    assert np.unique(taken).tolist() == [1]


def test_a_simulator_that_draws_from_a_global_generator_is_told_of():
    envs = walks(extra=lambda seed, step: {"noise": np.random.random() if step else 0.0})
    with vector_world(envs) as world, notices_of() as codes:
        world.evaluate(3, seed=0)
    assert codes == ["simulator_draws_globally"]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_nested_observations_and_actions(mode):
    path = recorded("vector", SyncVectorEnv([Nested] * 2, autoreset_mode=mode), 3)
    assert_same_data(path, record("single", 3, Nested))


def test_stepping_by_hand_gives_the_infos_of_single_envs():
    view = {"history_size": 2, "frame_skip": 2, "image_shape": (8, 8)}
    with (
        vector_world(walks(extra=extra), **view) as vector,
        world_of(extra=extra, num_envs=3, **view) as single,
    ):
        vector.reset(seed=1), single.reset(seed=1)
        for _ in range(8):
            live, infos = single.envs.active_mask, vector.infos
            for key in ("action", "pixels", "observation", "reward", "id", "task", "in.t"):
                np.testing.assert_equal(infos[key][:, -1], single.infos[key][:, -1], key)
            for name in ("states", "rewards", "terminateds"):
                np.testing.assert_equal(getattr(vector, name), getattr(single, name), name)
            if live.all():
                np.testing.assert_equal(infos, single.infos)
            vector.step(), single.step()
        assert vector.terminateds.all()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_no_frame_is_of_the_next_episode(mode):
    stored = columns(recorded("vector", walks(3, mode), image_shape=(16, 16)))
    is_drawn = ~(stored["terminated"] & (mode is AutoresetMode.SAME_STEP))
    np.testing.assert_array_equal(stored.get("pixels.present", True), is_drawn)
    np.testing.assert_array_equal(stored["pixels"][is_drawn, 5, 5, 0], stored["step_idx"][is_drawn])


def test_it_films_and_compares(tmp_path):
    with vector_world(walks(extra=steady), video_shape=(32, 32)) as world:
        lengths = world.evaluate(4, seed=0, video_path=tmp_path)["episode_lengths"]
        assert len(frames_of(tmp_path / "episode_3.mp4")) == lengths[3] + 1
        assert len(frames_of(world.record_video(tmp_path, seed=0)[1])) == lengths[1] + 1
        policies = {"still": lambda _: np.zeros((3, 2)), "right": lambda _: np.ones((3, 2))}
        report = sw.compare(world, policies, episodes=12, seed=0, metric="return", videos=0)
        lengths = world.evaluate(12, seed=0)["episode_lengths"]
    assert report.pairs[0]["metric_difference"] == pytest.approx(lengths.mean())


def test_several_mujoco_envs_each_draw_their_own_scene(gl):
    def make():
        return gym.make_vec("Reacher-v5", 2, "sync", render_mode="rgb_array", width=32, height=32)

    view = {"image_shape": (32, 32), "max_episode_steps": 2}
    single = record("single", 4, "Reacher-v5", width=32, height=32, **view)
    assert_same_data(recorded("vector", make, 4, **view), single)


class OnDevice:
    """As simulators on a GPU are: tensors that are reused, one generator, no Gymnasium class."""

    num_envs, metadata = 4, {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_action_space = gym.spaces.Box(-1, 1, (1,))
    single_observation_space = gym.spaces.Dict(policy=gym.spaces.Box(-99, 99, (1,)))

    def __init__(self, seed=None, tells_finals=True):
        self.is_seeded_once, self.tells_finals = seed is not None, tells_finals
        self.generator = torch.Generator().manual_seed(seed or 0)

    def reset(self, seed=None):
        if not self.is_seeded_once:
            self.generator.manual_seed(seed)
        self.x = torch.rand(4, 1, generator=self.generator)
        return {"policy": self.x}, {}

    def step(self, actions):
        self.x += actions.clamp_(max=0.25)
        done = self.x[:, 0] > 1
        info = {"success": done, "log": {"mean": self.x.mean()}}
        if self.tells_finals and done.any():
            finals = {"final_observation": {"policy": self.x.clone()}, "final_info": dict(info)}
            info = {"success": done & False, "_final_info": done, **finals}
        self.x[done] = -5.0
        return {"policy": self.x}, self.x[:, 0] * 0 + 1, done, done & False, info

    def close(self):
        pass


def push(infos):
    return np.ones((4, 1))


def test_a_simulator_of_tensors():
    stored = columns(recorded("run", OnDevice(), 4, push))
    starts = torch.rand(4, generator=torch.Generator().manual_seed(0)).numpy()
    np.testing.assert_array_equal(stored["ep_len"], np.ceil((1 - starts) / 0.25) + 1)
    along = np.repeat(starts, stored["ep_len"]) + 0.25 * stored["step_idx"]
    np.testing.assert_allclose(stored["policy"][:, 0], along, rtol=1e-6)
    np.testing.assert_array_equal(stored["success"], stored["terminated"])
    assert (stored["action"][~stored["terminated"]] == 1).all()


@pytest.mark.parametrize("metadata", [OnDevice.metadata, {}])
def test_a_last_observation_that_is_lost_is_marked_absent(metadata):
    (envs := OnDevice(tells_finals=False)).metadata = metadata
    stored, whole = (columns(recorded(n, e, 4, push)) for n, e in (("a", envs), ("b", OnDevice())))
    present = ~stored["terminated"]
    np.testing.assert_array_equal(stored["policy.present"], present)
    np.testing.assert_array_equal(stored["policy"][present], whole["policy"][present])
    lost = np.flatnonzero(~present)
    np.testing.assert_array_equal(stored["policy"][lost], stored["policy"][lost - 1])
    for key in ("reward", "success"):
        np.testing.assert_array_equal(stored[key], whole[key])


@pytest.mark.parametrize(
    ("make", "promise"),
    [
        (walks, "episode"),
        (lambda: gym.make_vec("CartPole-v1", 4), "batch"),
        (lambda: OnDevice(), "batch"),
        (lambda seed: OnDevice(seed), "batch"),
    ],
)
def test_the_promise_is_found_and_holds_across_a_resume(make, promise):
    with vector_world(make, max_episode_steps=20) as world:
        assert world.seed_promise == promise
        whole = world.record_dataset("whole", 11, seed=0)
    recorded("parts", make, 5, max_episode_steps=20)
    assert_same_data(recorded("parts", make, 11, max_episode_steps=20), whole)


def test_episodes_of_a_batch_are_not_resumed_at_another_size():
    recorded("run", gym.make_vec("CartPole-v1", 4), 4)
    with pytest.raises(sw.errors.DatasetError, match="num_envs"):
        recorded("run", gym.make_vec("CartPole-v1", 3), 8)


def test_a_simulator_that_ignores_seeds_is_told_of():
    with vector_world(OnDevice(seed=1), push) as world:
        with pytest.warns(StableWorldWarning, match="does not repeat itself"):
            result = world.evaluate(8, seed=0)
        assert world.seed_promise == result.settings["env"]["arguments"]["seed_promise"] == "none"


def test_an_error_fails_the_episodes_that_are_running():
    def breaks(seed, step):
        assert (seed, step) != (4, 5), "broken"

    with world_of() as single:
        lengths = single.evaluate(9, seed=0)["episode_lengths"]
    with vector_world(walks(extra=breaks)) as world:
        result = world.evaluate(9, seed=0, on_error="continue")
        with pytest.raises(AssertionError, match="broken"):
            world.evaluate(9, seed=0)
    failed = [each["seed"] for each in result.errors]
    assert 4 in failed and failed == [seed for seed in (3, 4, 5) if lengths[seed] >= 5]


def poles():
    return gym.make_vec("CartPole-v1", 2)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: vector_world(Walk()), "no vector env"),
        (lambda: vector_world("CartPole-v1"), "no vector env"),
        (lambda: vector_world(poles, autoreset="never"), "autoreset mode"),
        (lambda: vector_world(poles, sw.policy.ExpertPolicy()), "no single envs"),
        (lambda: vector_world(poles).evaluate(seed=[5, 3]), "no list of seeds"),
        (lambda: vector_world(poles).evaluate(options=lambda s: {"low": -s}), "one dict of opt"),
        (lambda: vector_world(poles, lambda _: np.array([0, 2])).evaluate(), "episode 1 .* not in"),
        (lambda: vector_world(poles, lambda _: np.zeros(3, int)).evaluate(), "expected \\(2,\\)"),
        (lambda: vector_world(walks, lambda _: np.full((3, 2), np.nan)).evaluate(), "NaN"),
        (lambda: vector_world(poles, image_shape=(8, 8)).evaluate(), "render_mode='rgb_array'"),
        (lambda: vector_world(gym.wrappers.vector.DictInfoToList(poles())), "one dict of batched"),
        (lambda: sw.check_dataset(recorded("run", poles), vector_world(poles)), "no single envs"),
        (lambda: sw.World(poles), "from_vector_env"),
    ],
)
def test_mistakes_are_named(act, message):
    with pytest.raises(UsageError, match=message):
        act()


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
@pytest.mark.parametrize("options", [{"mass": 2}, {"action.delay": 2}, {"variations": ["mass"]}])
def test_a_factor_that_is_given_as_a_plain_option_is_refused(options, mode):
    with sw.World.from_vector_env(gym.make_vec("CartPole-v1", 2, mode), verbose=0) as world:
        world.set_policy(sw.policy.RandomPolicy())
        with pytest.raises(UsageError, match="would vary nothing"):
            world.evaluate(2, options=options)
