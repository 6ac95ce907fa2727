import numpy as np
import pytest
import torch
from sklearn.preprocessing import StandardScaler
from torch import nn

import stable_world as sw
from stable_world.errors import StableWorldWarning, UsageError
from stable_world.policy import FeedForwardPolicy
from tests.solver.point_mass import PointMass


class Model(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.act, self.seen, self.resets = act, [], 0
        self.dropout, self.frozen = nn.Dropout(1.0), nn.BatchNorm1d(1).eval()

    def reset(self):
        self.resets += 1

    def get_action(self, infos):
        assert not torch.is_grad_enabled()
        self.seen.append(infos)
        return self.act(self)


def actions_of(policy, env=PointMass, episodes=(1,), **world_options):
    """The actions of the last of two envs, over episodes of these lengths."""
    actions = []
    with sw.World(env, 2, verbose=0, **world_options) as world:
        world.set_policy(policy)
        for steps in episodes:
            world.reset(seed=0)
            for _ in range(steps):
                world.step()
                actions.append(world.infos["action"][1, -1].tolist())
    return actions


def test_the_model_sees_processed_tensors_and_its_actions_come_back_in_env_units():
    model = Model(lambda _: torch.tensor([[0.0, 0], [1, 100]]))
    state_scaler = StandardScaler().fit([[0, 0], [1, 2]])
    process = {"state": state_scaler, "action": sw.data.Normalizer([0.25, 0], [0.5, 0.5])}
    policy = FeedForwardPolicy(model, process, {"goal": lambda frame: frame[:1, ::2] / 255})
    with sw.World("sw/TwoRoom-v0", 2, (16, 20), history_size=3, verbose=0) as world:
        world.set_policy(policy)
        world.reset(seed=0)
        raw = world.infos
        assert policy.get_action(raw).tolist() == [[0.25, 0], [0.75, 1]]
    (seen,) = model.seen
    np.testing.assert_allclose(seen["state"], (raw["state"] - [0.5, 1]) / [0.5, 1], atol=1e-6)
    np.testing.assert_allclose(seen["goal"][:, :, 0], raw["goal"][:, :, ::2, :, 0] / 255, rtol=1e-6)
    assert seen["goal_pixels"] is seen["goal"] and "goal_pixels" not in raw
    assert seen["pixels"].shape == (2, 3, 16, 20, 3) and seen["pixels"].dtype == torch.uint8


def test_frames_that_the_world_made_channels_first_are_not_turned_again():
    def to_tensor(image):
        return torch.tensor(np.array(image)).permute(2, 0, 1)

    model = Model(lambda _: torch.zeros(2, 2))
    policy = FeedForwardPolicy(model, transform={"pixels": lambda frame: frame / 255})
    actions_of(policy, "sw/TwoRoom-v0", image_shape=(16, 20), image_transform=to_tensor)
    assert model.seen[0]["pixels"].shape == (2, 1, 3, 16, 20)


@pytest.mark.parametrize(("limit", "expected"), [(None, [1, 2, 3, 2, 3]), (2, [1, 2, 2, 3, 3])])
def test_a_chunk_is_carried_out_and_dropped_at_a_reset(limit, expected):
    model = Model(lambda m: ((len(m.seen) + torch.arange(3.0)) / 8)[:, None].expand(2, 3, 2))
    policy = FeedForwardPolicy(model, actions_per_chunk=limit)
    assert [8 * x for x, _ in actions_of(policy, episodes=(4, 1))] == expected
    assert model.resets >= 2 and model.seen[0]["task"].tolist() == [["stop there"]] * 2


def test_each_env_has_its_own_queue():
    model = Model(lambda m: ((len(m.seen) + torch.arange(2.0)) / 8)[:, None].expand(2, 2, 2))
    policy = FeedForwardPolicy(model)
    with sw.World(PointMass, 2) as world:
        world.set_policy(policy)
    masks = np.array([[True, False], [True, True], [True, True]])
    actions = [policy.get_action({}, active_mask=mask)[:, 0] * 8 for mask in masks]
    assert np.array(actions).tolist() == [[1, 0], [2, 2], [3, 3]]


def test_a_model_in_training_acts_in_eval_mode_and_is_given_back_as_it_was():
    model = Model(lambda m: m.dropout(torch.ones(2, 2, dtype=torch.bfloat16)))
    assert actions_of(FeedForwardPolicy(model)) == [[1, 1]]
    assert model.training and model.dropout.training and not model.frozen.training


def test_discrete_actions():
    assert actions_of(FeedForwardPolicy(Model(lambda _: torch.tensor([0, 1]))), "CartPole-v1") == [
        1
    ]
    with pytest.raises(UsageError, match="whole numbers"):
        actions_of(FeedForwardPolicy(Model(lambda _: torch.tensor([0.2, 0.8]))), "CartPole-v1")


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (torch.zeros(2, 3), r"shape \(2, 3\).*\(2, 2\), or \(2, steps, 2\)"),
        (torch.zeros(2), r"shape \(2,\).*\(2, 2\)"),
        (torch.zeros(2, 0, 2), r"shape \(2, 0, 2\)"),
        ({"action": torch.zeros(2, 2)}, "returned dict"),
        (torch.full((2, 2), torch.nan), "(?i)nan"),
    ],
)
def test_a_wrong_output_is_named(output, message):
    with pytest.raises(UsageError, match=message):
        actions_of(FeedForwardPolicy(Model(lambda _: output)))


def test_a_misspelt_key_is_not_ignored():
    policy = FeedForwardPolicy(Model(lambda _: torch.zeros(2, 2)), {"targte": StandardScaler()})
    with pytest.warns(StableWorldWarning, match="Did you mean 'target'"):
        actions_of(policy)


def test_a_subclass_of_the_base_policy_can_prepare_its_infos():
    policy = sw.policy.BasePolicy(process={"speed": sw.data.Normalizer(1, 2)})
    prepared = policy._prepare_info({"speed": np.array([[3.0, 5]]), "step_idx": np.array([[0, 1]])})
    assert prepared["speed"].tolist() == [[1, 2]] and torch.is_tensor(prepared["step_idx"])
