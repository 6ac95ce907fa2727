"""The World as a vector env: its infos, wrappers and spaces."""

import typing

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

import stable_world as sw
from stable_world.errors import UsageError
from tests.toys import Walk, columns, run_script, world_of


def test_infos_have_an_env_axis_and_a_history_axis():
    with world_of("sw/TwoRoom-v0", num_envs=3, image_shape=(24, 32), history_size=2) as world:
        world.reset(seed=0, options={"variation": ["agent.color"]})
        infos = world.infos
        assert isinstance(world.envs, gym.vector.VectorEnv)
        assert world.envs.unwrapped.envs[2].unwrapped.spec.id == world.envs.spec.id
        assert world.action_space.shape == (3, 2) and world.single_action_space.shape == (2,)
        assert world.states.shape == world.observation_space.shape == (3, 4)
        assert "agent.color" in world.single_variation_space.names()
    assert {value.shape[:2] for value in infos.values()} == {(3, 2)}
    assert infos["pixels"].shape == infos["goal"].shape == (3, 2, 24, 32, 3)
    assert infos["pixels"].dtype == np.uint8
    assert infos["variation.agent.color"].shape == (3, 2, 3)
    assert np.isnan(infos["action"]).all() and np.isnan(infos["reward"]).all()
    assert len(set(infos["id"][:, 0])) == 3


def test_history_is_padded_and_spaced_and_repeats_no_action():
    with world_of(steps=9, history_size=3, frame_skip=2) as world:
        world.reset(seed=0)
        windows = []
        for _ in range(6):
            windows.append(world.infos["step_idx"][0].tolist())
            world.step()
    assert windows == [[0, 0, 0], [0, 0, 1], [0, 0, 2], [0, 1, 3], [0, 2, 4], [1, 3, 5]]


def test_step_leaves_a_finished_env_as_it_is():
    with world_of(num_envs=4) as world:
        world.reset(seed=[3, 2, 1, 0])
        for _ in range(9):
            world.step()
        lengths = [env.unwrapped.length for env in world.envs.envs]
        assert world.infos["step_idx"][:, -1].tolist() == lengths
        assert len(set(lengths)) > 1
        assert world.terminateds.all() and not world.truncateds.any() and not world.rewards.any()


def test_one_envs_integer_does_not_round_anothers_float():
    with world_of(extra=lambda seed, _: {"value": 0.5 if seed else 0}) as world:
        world.reset(seed=0)
        assert world.infos["value"].tolist() == [[0], [0.5]]


def test_frames_are_resized_as_pillow_does_and_transforms_get_pil_images():
    goal = np.random.default_rng(0).integers(0, 255, (50, 70, 3), np.uint8)
    arguments = {"image_shape": (10, 12), "extra": lambda *_: {"goal": goal}}
    with world_of(image_transform=lambda image: np.array(image.size), **arguments) as world:
        world.reset(seed=0)
        expected = Image.fromarray(goal).resize((12, 10), Image.BILINEAR)
        np.testing.assert_array_equal(world.infos["goal"][0, 0], expected)
        assert world.infos["pixels"][0, 0].tolist() == [12, 10]
    with world_of(goal_conditioned=False, **arguments) as world:
        world.reset(seed=0)
        assert "goal" not in world.infos


def test_pre_wrappers_see_the_bare_env_and_extra_wrappers_the_finished_one():
    class Brightness(gym.Wrapper):
        def step(self, action):
            *result, info = self.env.step(action)
            return *result, info | {"brightness": int(info["pixels"][-1, 1, 1, 1])}

    def doubled(env):
        return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)

    arguments = {"pre_wrappers": [doubled], "extra_wrappers": [Brightness]}
    with world_of(image_shape=(16, 16), history_size=2, steps=3, **arguments) as world:
        stored = columns(world.record_dataset("run", 1, 0))
    assert stored["brightness"][1:].tolist() == [1, 2, 3]
    np.testing.assert_array_equal(stored["reward"][1:], 2 * stored["action"][:-1, 0])


def test_a_policy_is_reset_with_each_episodes_seed():
    class Remembers(sw.policy.BasePolicy):
        def reset(self, seeds):
            self.seeds.append(seeds)

        def get_action(self, infos):
            return np.zeros((2, 2))

    with world_of(policy=Remembers(seeds=[])) as world:
        world.evaluate(4, seed=10)
        assert world.policy.seeds == [[10, 11], [12, 13]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sw.World(Walk, num_envs=0), "num_envs"),
        (lambda: sw.World(Walk, image_shape=64), "height, width"),
        (lambda: sw.World(Walk()), "function that makes an env"),
        (lambda: sw.World(Walk).evaluate(), "set_policy"),
        (lambda: sw.World(Walk).set_policy(sw.policy.RandomPolicy), r"RandomPolicy\(\)"),
        (lambda: sw.World(Walk).set_policy(sw.policy.ExpertPolicy()), "no expert"),
        (lambda: world_of().step(), r"reset\(\)"),
        (lambda: world_of().reset(seed=[1, 2, 3]), "list of 2"),
        (lambda: world_of().record_dataset("a", 1, seed=1.5), "seed"),
        (lambda: world_of().record_dataset("a", 1, mode="apend"), "Did you mean 'append'"),
        (
            lambda: world_of("sw/TwoRoom-v0").reset(options={"variation": ["agent.colour"]}),
            "Did you mean 'agent.color'",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_recording_loads_no_torch_and_leaves_no_thread(tmp_path):
    script = """
        import sys, threading
        import stable_world as sw
        with sw.World("sw/TwoRoom-v0", 2, (16, 16)) as world:
            world.set_policy(sw.policy.ExpertPolicy())
            world.record_dataset("run", 2, 0)
        print({"torch", "mujoco", "ray", "scipy"} & set(sys.modules), threading.active_count())
    """
    assert run_script(tmp_path, script) == "set() 1\n"


def test_the_annotations_of_the_jobs_can_be_read_at_run_time():
    assert "keep" in typing.get_type_hints(sw.World.record_dataset)
    for job in (sw.World.evaluate, sw.World.evaluate_from_dataset):
        assert typing.get_type_hints(job)["return"] is sw.EvalResult
