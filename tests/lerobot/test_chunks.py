"""Chunks from LeRobotPolicy against LeRobot's own loop, which asks for one action at each step."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import stable_world as sw
from stable_world.core.seeding import derive_seed
from stable_world.errors import PolicyServerError, UsageError
from tests.policy.server import served
from tests.toys import columns, record, world_of

factory = pytest.importorskip("lerobot.policies.factory")
types = pytest.importorskip("lerobot.configs.types")
preprocess_observation = pytest.importorskip("lerobot.envs.utils").preprocess_observation

ACT = {"chunk_size": 6, "dim_model": 16, "dim_feedforward": 16, "n_heads": 2, "use_vae": False}
ACT |= {"n_encoder_layers": 1}
DIFFUSION = {"horizon": 8, "n_obs_steps": 3, "n_action_steps": 5, "down_dims": (16, 32)}
DIFFUSION |= {"num_train_timesteps": 3, "crop_shape": None, "diffusion_step_embed_dim": 8}
VQBET = {"n_obs_steps": 2, "action_chunk_size": 4, "n_action_pred_token": 2, "crop_shape": None}
VQBET |= dict.fromkeys(("gpt_input_dim", "gpt_output_dim", "gpt_hidden_dim"), 16)
VQBET |= {"gpt_n_layer": 1, "gpt_n_head": 2, "bet_softmax_temperature": 5.0}
for each in (DIFFUSION, VQBET):  # Batch norms fail on frames this small.
    each["use_group_norm"] = True
MODELS = {
    "act": ("act", ACT | {"n_action_steps": 4}),
    "ensembled": ("act", ACT | {"n_action_steps": 1, "temporal_ensemble_coeff": 0.01}),
    "diffusion": ("diffusion", DIFFUSION),
    "vqbet": ("vqbet", VQBET),
}


class Arm(gym.Env):
    """Observes as gym-aloha does. Its episodes differ in length, and follow its actions."""

    def __init__(self, cameras=("top",), state="agent_pos"):
        frame, self.action_space = (
            gym.spaces.Box(0, 255, (32, 32, 3), np.uint8),
            gym.spaces.Box(-1, 1, (2,)),
        )
        views = gym.spaces.Dict(dict.fromkeys(cameras, frame))
        self.observation_space = gym.spaces.Dict(
            {"pixels": views, state: gym.spaces.Box(-1, 1, (2,))}
        )
        self.cameras, self.state = cameras, state

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 7 + 3 * (seed % 3)
        return self.observe(self.np_random.normal(size=2)), {}

    def step(self, action):
        self.left -= 1
        return self.observe(action + self.left), 0.0, not self.left, False, {}

    def observe(self, joints):
        views = {
            n: self.np_random.integers(256, size=(32, 32, 3), dtype=np.uint8) for n in self.cameras
        }
        return {"pixels": views, self.state: np.sin(joints).astype(np.float32)}


def save(folder, kind, settings, cameras=("top",), size=(32, 32), joints=2, middle=2.0):
    torch.manual_seed(0)
    feature, kinds = types.PolicyFeature, types.FeatureType
    views = {f"observation.images.{n}": feature(kinds.VISUAL, (3, *size)) for n in cameras}
    config = factory.make_policy_config(
        kind,
        input_features=views | {"observation.state": feature(kinds.STATE, (joints,))},
        output_features={"action": feature(kinds.ACTION, (joints,))},
        **settings | {"device": "cpu", "pretrained_backbone_weights": None},
    )

    def spread(shape, mean):
        values = {"mean": mean, "std": 1.0, "min": mean - 1, "max": mean + 1}
        return {name: torch.full(shape, value) for name, value in values.items()}

    statistics = {name: spread((3, 1, 1), 0.5) for name in views}
    statistics |= {"observation.state": spread((joints,), 0.0), "action": spread((joints,), middle)}
    model = factory.get_policy_class(kind)(config).eval()
    parts = model, *factory.make_pre_post_processors(config, dataset_stats=statistics)
    for part in parts:
        part.save_pretrained(folder)
    return parts


def own_loop(model, before, after, env, seed):
    torch.manual_seed(derive_seed(seed, "policy"))
    model.reset()
    (observation, _), actions, ended = env.reset(seed=seed), [], False
    while not ended:
        with torch.no_grad():
            action = after(model.select_action(before(preprocess_observation(observation))))
        actions.append(action[0].numpy())
        observation, _, ended, *_ = env.step(actions[-1])
    return actions


def actions_of(path):
    actions = columns(path)["action"]
    return actions[~np.isnan(actions[:, 0])]


@pytest.mark.filterwarnings("ignore:To evaluate in the environment")
@pytest.mark.parametrize(("kind", "settings"), MODELS.values(), ids=MODELS)
def test_refilled_chunks_are_the_unclipped_actions_of_lerobots_own_loop(tmp_path, kind, settings):
    parts = save(tmp_path, kind, settings)
    expected = np.concatenate([own_loop(*parts, Arm(), seed) for seed in range(4)])
    policy = sw.policy.LeRobotPolicy(tmp_path)
    assert policy.refills and expected.max() > 1
    np.testing.assert_array_equal(actions_of(record("one", 4, Arm, policy, num_envs=1)), expected)
    batched = actions_of(record("three", 4, Arm, policy, num_envs=3))
    np.testing.assert_allclose(batched, expected, atol=2e-3)
    policy.refills = False  # As for a kind of model that we do not know.
    if kind == "act":
        in_waves = actions_of(record("waves", 4, Arm, policy, num_envs=3))
        np.testing.assert_allclose(in_waves, expected, atol=2e-3)


@pytest.mark.parametrize(("name", "calls"), [("act", 3), ("diffusion", 6)])
def test_it_is_asked_only_at_the_steps_that_the_model_reads(tmp_path, name, calls):
    save(tmp_path, *MODELS[name])
    with world_of(Arm, sw.policy.LeRobotPolicy(tmp_path), num_envs=1) as world:
        assert world.evaluate(1, seed=1).time_spent.calls == calls  # Of 10 steps.


def test_liberos_keys_go_to_the_names_that_lerobot_gives_them(tmp_path):
    parts = save(tmp_path, *MODELS["act"], cameras=("image", "image2"))
    libero = {"cameras": ("agentview", "wrist"), "state": "proprio"}
    path = record("run", 1, Arm, sw.policy.LeRobotPolicy(tmp_path), **libero)
    np.testing.assert_array_equal(actions_of(path), own_loop(*parts, Arm(("image", "image2")), 0))
    with pytest.raises(UsageError, match="needs 'observation.images.image2'"):
        record("other", 1, Arm, sw.policy.LeRobotPolicy(tmp_path), cameras=("agentview",))


def test_a_language_model_does_without_a_camera_only_if_all_the_envs_are_used(
    tmp_path, monkeypatch
):
    save(tmp_path, *MODELS["act"], cameras=("image", "empty_camera_0", "third"))
    policy, seen = sw.policy.LeRobotPolicy(tmp_path), []
    # ACT stands in, since those models come from the Hub.
    monkeypatch.setattr("stable_world.policy.adapters.lerobot.ANY_CAMERAS", ["act"])
    policy.model.select_action = lambda batch: seen.append(batch) or torch.zeros(1, 2)
    record("run", 1, Arm, policy, cameras=("agentview",))
    assert [name for name in seen[0] if "images" in name] == ["observation.images.image"]
    with pytest.raises(UsageError, match="needs 'observation.images.third'"):
        record("other", 1, Arm, policy, cameras=("agentview", "side"))


def test_a_served_model_acts_as_a_local_one_unless_its_chunks_are_cut(tmp_path):
    save(tmp_path, *MODELS["diffusion"])
    here = record("here", 3, Arm, sw.policy.LeRobotPolicy(tmp_path))
    with served(sw.policy.LeRobotPolicy(tmp_path)) as url:
        remote = record("remote", 3, Arm, policy := sw.policy.RemotePolicy(url))
        np.testing.assert_array_equal(actions_of(remote), actions_of(here))
        assert policy.version
        with pytest.raises(PolicyServerError, match="took 2 of 3 actions"):
            record("cut", 1, Arm, sw.policy.RemotePolicy(url, actions_per_chunk=2))
