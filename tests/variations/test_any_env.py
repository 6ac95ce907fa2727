"""The factors that any env has."""

import gymnasium as gym
import numpy as np
import pytest

import stable_world as sw
from stable_world.cli.main import main
from stable_world.errors import StableWorldWarning, UsageError
from tests.variations.contract import pinned

STEPS = 8
PICTURE = np.random.default_rng(0).integers(100, size=(20, 20, 3), dtype=np.uint8)


class Echo(gym.Env):
    """Shows its step, and tells which action it got."""

    metadata = {"render_modes": ["rgb_array"]}
    draws = 0

    def __init__(self, render_mode=None, actions=None, camera=False):
        self.render_mode, self.camera, self.defers = render_mode, camera, False
        self.action_space = actions or gym.spaces.Box(-2, 2, (50,))
        box = gym.spaces.Box(-np.inf, np.inf, (50,), np.float64)
        eye = {"eye": gym.spaces.Box(0, 255, PICTURE.shape, np.uint8)} if camera else {}
        self.observation_space = gym.spaces.Dict({"clock": box, "desired_goal": box, **eye})

    def defer_cameras(self):
        self.defers = self.camera
        return {"eye": self.render} if self.camera else {}

    def reset(self, *, seed=None, options=None):
        assert options is None
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {"got": np.zeros_like(self.action_space.sample())}

    def step(self, action):
        self.time += 1
        return self.observe(), 0.0, False, self.time == STEPS, {"got": action}

    def set_clock(self, clock):
        self.time = int(clock[0])

    def observe(self):
        clock = np.full(50, float(self.time))
        eye = {"eye": self.render()} if self.camera and not self.defers else {}
        return {"clock": clock, "desired_goal": clock + 1, **eye}

    def render(self):
        Echo.draws += 1
        return PICTURE + np.uint8(self.time)


class Chunks(sw.policy.ChunkedPolicy):
    """Notes the frames that it is shown."""

    def __init__(self, key):
        super().__init__()
        self.key, self.seen = key, []

    def get_chunks(self, infos, envs):
        self.seen.append(infos[self.key][0].reshape(PICTURE.shape))
        return np.zeros((len(envs), 4, 50), np.float32)


def vector_of(**arguments):
    return gym.vector.SyncVectorEnv([lambda: Echo("rgb_array", **arguments)] * 2)


def world_of(is_vector=False, policy=None, image_shape=None, **arguments):
    if is_vector:
        world = sw.World.from_vector_env(vector_of(**arguments), image_shape=image_shape, verbose=0)
    else:
        world = sw.World(Echo, 1, image_shape, verbose=0, **arguments)
    world.set_policy(policy or sw.policy.RandomPolicy())
    return world


def episode_at(levels, **arguments):
    with world_of(**arguments) as world:
        (episode,) = world.episodes(1, 0, pinned(levels))
    return episode


def test_delays_hold_the_first_value_and_leave_the_goal():
    episode = episode_at({"action.delay": 2, "observation.delay": 3}, image_shape=(20, 20))
    late = np.maximum(np.arange(STEPS + 1) - 3, 0)
    np.testing.assert_equal(episode["got"][1:], episode["action"][[0, 0, 0, 1, 2, 3, 4, 5]])
    np.testing.assert_equal(episode["clock"][:, 0], late)
    np.testing.assert_equal(episode["pixels"][:, 0, 0, 0], PICTURE[0, 0, 0] + late)
    np.testing.assert_equal(episode["desired_goal"][:, 0], np.arange(STEPS + 1) + 1)


def test_noise_has_its_size_and_keeps_to_the_bounds():
    episode = episode_at({"action.noise": 0.05, "observation.noise": 0.3})
    assert np.std(episode["clock"].T - np.arange(STEPS + 1)) == pytest.approx(0.3, rel=0.1)
    assert np.std(episode["got"][1:] - episode["action"][:-1]) == pytest.approx(0.1, rel=0.1)
    assert np.abs(episode_at({"action.noise": 3})["got"]).max() == 2


@pytest.mark.parametrize("chance", [0, 1])
def test_noise_replaces_a_discrete_action(chance):
    episode = episode_at({"action.noise": chance}, actions=gym.spaces.Discrete(10**6))
    assert np.mean(episode["got"][1:] != episode["action"][:-1]) == chance


@pytest.mark.parametrize("is_vector", [False, True])
def test_scores_and_starts_go_by_the_true_observations(is_vector):
    scoring = {"success": lambda info: info["clock"][0] == STEPS, "eval_keys": ["clock"]}
    with world_of(is_vector) as world:
        plain = world.evaluate(1, **scoring)
        options = pinned({"observation": {"noise": 1, "delay": 2}})
        varied = world.evaluate(1, options=options, **scoring)
        observation, infos = world.envs.reset(seed=0, options=options)
    assert varied == plain and varied["success_rate"] == 100
    assert varied.start_digests == plain.start_digests
    assert observation["clock"].all() and (observation["clock"] == infos["clock"][:, 0]).all()


@pytest.mark.parametrize("key", ["eye", "pixels"])
@pytest.mark.parametrize("name", ["pixels.noise", "pixels.blur", "observation.delay"])
def test_frames_that_are_drawn_when_read_are_those_of_a_recording(key, name):
    arguments = {"camera": True} if key == "eye" else {"image_shape": (20, 20)}
    with world_of(policy=(policy := Chunks(key)), **arguments) as world:
        Echo.draws = 0
        world.evaluate(1, seed=0, options=pinned({name: 1}))
        assert Echo.draws < STEPS or name == "observation.delay"
        seen, (episode,) = policy.seen[:], world.episodes(1, 0, pinned({name: 1}))
    np.testing.assert_equal(seen, episode[key][[0, 4]])
    assert (seen[1] != PICTURE + 4).any()


def test_an_occlusion_hides_its_share_in_one_place():
    hidden = (episode_at({"pixels.occlusion": 0.25}, camera=True)["eye"] == 128).all(axis=-1)
    assert hidden.mean() == 0.25 and (hidden == hidden[0]).all()


@pytest.mark.parametrize("arguments", [{"camera": True}, {"image_shape": (20, 20)}], ids=str)
def test_a_vector_simulator_gives_the_episodes_of_single_envs(arguments):
    def episodes(is_vector):
        with world_of(is_vector, **arguments) as world:
            return [each.columns for each in world.episodes(3, 0, {"variation": ["all"]})]

    for single, batched in zip(episodes(False), episodes(True), strict=True):
        np.testing.assert_equal(batched, single)


def steering(infos):
    """Keeps a pole up for some time, and sees nothing that is meant for scores."""
    assert not any(key.startswith("_") for key in infos)
    seen = infos["observation"][:, -1]
    return (seen[:, 2] + seen[:, 3] > 0).astype(int) if seen.shape[1] == 4 else -seen[:, 2:]


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize(
    "options",
    [
        {"variation": ["observation", "action"]},
        {"variation": ["observation.delay"]},
        lambda seed: pinned({"observation.noise": seed % 2, "action.noise": seed % 3 / 10}),
    ],
    ids=["drawn", "some without", "for each episode"],
)
def test_cheap_envs_that_step_together_give_the_episodes_of_one(env, options, tmp_path):
    def episodes(num_envs):
        with sw.World(env, num_envs, max_episode_steps=60, verbose=0) as world:
            world.set_policy(sw.policy.Stateless(steering))
            result = world.evaluate(10, options=options, out=tmp_path / str(num_envs))
        kept = map(result.dataset.load_episode, range(10))
        return [{key: np.asarray(values) for key, values in each.items()} for each in kept]

    np.testing.assert_equal(episodes(8), episodes(1))


def test_options_that_were_edited_between_resets_are_read_anew():
    with world_of() as world:
        options = pinned({"action.delay": 1})
        world.envs.reset(seed=0, options=options)
        options["variation_values"]["action.delay"] = 2
        assert world.envs.reset(seed=0, options=options)[1]["variation.action.delay"] == 2


@pytest.mark.parametrize("method", ["replay", "callables"])
def test_a_task_shows_its_variations_from_the_first_step(method, tmp_path):
    calls = [{"method": "set_clock", "args": {"clock": {"value": "clock"}}}]
    levels = {"pixels.occlusion": 0.25, "observation.noise": 0.1, "observation.delay": 1}
    with world_of(image_shape=(20, 20)) as world:
        path = world.record_dataset(tmp_path / "plain.h5", 1, 0)
        result = world.evaluate_from_dataset(
            *(path, [0], [3], 3, 3, calls if method == "callables" else None, False),
            success=lambda info: info["clock"][0] == 5,
            options=pinned(levels),
            out=tmp_path / "run",
            record="all",
        )
    assert result["steps_to_success"] == [2] and result["start_errors"] == [0]
    rows = result.dataset.load_episode(0)
    clock, pixels = np.asarray(rows["clock"]), np.asarray(rows["pixels"])
    assert (clock % 1).all() and (pixels == 128).reshape(3, -1).mean(axis=1).tolist() == [0.25] * 3
    assert clock.mean(axis=1).round().tolist() == [2 if method == "replay" else 3, 3, 4]


def test_a_vector_simulator_refuses_the_factors_of_mujoco():
    with sw.World.from_vector_env(gym.make_vec("Hopper-v5", 2), verbose=0) as world:
        world.set_policy(sw.policy.RandomPolicy())
        with pytest.raises(UsageError, match="'mass'. It needs a MuJoCo env"):
            world.evaluate(2, options=pinned({"mass": 2}))


def test_noise_on_discrete_observations_has_no_effect():
    with sw.World("FrozenLake-v1", verbose=0) as world:
        world.set_policy(sw.policy.RandomPolicy())
        with pytest.warns(StableWorldWarning, match="no effect"):
            options = pinned({"observation.noise": 1, "action.noise": 1, "pixels.blur": 0})
            assert world.evaluate(4, options=options).without_effect == ["observation.noise"]


@pytest.mark.parametrize(
    ("level", "texts"), [("blank", {""}), ("other", {"two", "three"}), (["mine"], {"mine"})]
)
def test_an_instruction_is_replaced(level, texts):
    groups = {"one": "a", "two": "a", "three": "a", "four": "b"}
    scenarios = {text: sw.Scenario(Echo, instruction=text, group=n) for text, n in groups.items()}
    suite = sw.Suite(scenarios, options=pinned({"instruction": level}), verbose=0)
    with suite["one"].make_world() as world:
        world.set_policy(sw.policy.RandomPolicy())
        assert {text for each in world.episodes(8, 0) for text in each["task"]} == texts


@pytest.mark.parametrize(
    ("levels", "words"),
    [
        ({"action.dely": 1}, "Did you mean 'action.delay'.*has observation.noise, .*occlusion"),
        ({"mass": 2}, "needs a MuJoCo env"),
        ({"instruction": "blank"}, "needs a scenario with an instruction"),
        ({"action": 1}, "is a group"),
        ({"action.delay": 1.5}, "whole number from 0 to"),
        ({"action.noise": -1}, "from 0 up"),
        ({"action.noise": [0.1, 0.2]}, "one number"),
        ({"pixels.occlusion": float("nan")}, "from 0 to 1"),
    ],
)
def test_a_wrong_level_is_refused(levels, words):
    with world_of() as world, pytest.raises(UsageError, match=words):
        world.evaluate(1, options=pinned(levels), on_error="continue")


@pytest.mark.parametrize(
    "options",
    [{"mass": 2}, {"action.noise": 1}, {"variations": ["mass"]}, {"variation": {"mass": 2}}],
)
def test_a_misplaced_factor_is_refused(options):
    with sw.World("InvertedPendulum-v5") as world:
        world.set_policy(sw.policy.RandomPolicy())
        with pytest.raises(UsageError, match="variation_values"):
            world.evaluate(1, options=options)


def test_an_env_of_ones_own_may_have_an_option_named_like_a_factor():
    class Weighed(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed)[0], {"mass": options["mass"]}

    with sw.World("CartPole-v1", pre_wrappers=[Weighed]) as world:
        world.set_policy(sw.policy.RandomPolicy())
        (episode,) = world.episodes(1, 0, {"mass": 2})
    assert episode["mass"][0] == 2


def test_a_command_prints_the_factors(capsys):
    assert main(["envs", "Hopper-v5", "CartPole-v1"]) == 0
    hopper, cart = capsys.readouterr().out.split("CartPole")
    assert "a multiplier of gravity" in hopper and "gravity" not in cart and "action.delay" in cart
