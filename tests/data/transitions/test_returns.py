"""What a transition holds, against a plain loop over the episodes that were written."""

import gymnasium as gym
import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import stable_world as sw
from stable_world.errors import UsageError
from tests.toys import Walk, notices_of, record


def episode(number, steps, terminated=False, **more):
    """Each observation names its episode and step."""
    seen, is_last = 100.0 * number + np.arange(steps + 1), np.arange(steps) == steps - 1
    return {
        "observation": list(seen),
        "action": -seen[:-1],
        "reward": np.sin(seen[1:]),
        "terminated": is_last & terminated,
        "truncated": is_last & (not terminated),
    } | more


def written(episodes, name="steps"):
    with sw.data.EpisodeWriter(name) as writer:
        for each in episodes:
            writer.add_episode(each)
    return name


def plain_loop(episodes, n_step, gamma):
    """Rows of observation, action, reward, discount and next observation."""
    found = []
    for each in episodes:
        seen, steps = each["observation"], len(each["action"])
        for start in (step for step in range(steps) if seen[step] is not None):
            total, latest = 0.0, None
            for taken, step in enumerate(range(start, min(start + n_step, steps)), 1):
                total += gamma ** (taken - 1) * each["reward"][step]
                if each["terminated"][step]:
                    latest = total, 0, seen[start] if seen[step + 1] is None else seen[step + 1]
                elif seen[step + 1] is not None:
                    latest = total, gamma**taken, seen[step + 1]
            if latest:
                found.append([seen[start], each["action"][start], *latest])
    return np.array(found)


def as_rows(batch):
    names = "observation", "action", "reward", "discount", "next.observation"
    return np.stack([batch[name] for name in names], 1)


def lacking(each, *rows):
    for row in rows:
        each["observation"][row] = None
    return each


@pytest.mark.parametrize("gamma", [0, 0.9, 1])
@pytest.mark.parametrize("n_step", [1, 2, 3, 10**9])
def test_rewards_and_discounts_are_a_plain_loops(n_step, gamma):
    episodes = [
        episode(0, 5, terminated=True),
        episode(1, 5),
        episode(2, 1, terminated=True),
        lacking(episode(3, 4, terminated=True), -1),
        lacking(episode(4, 4), -1),
        lacking(episode(5, 1), -1),
        lacking(episode(6, 7), 2, 5),
        episode(7, 3, terminated=True, truncated=[False, False, True]),
    ]
    batch = sw.data.Transitions(written(episodes), n_step=n_step, gamma=gamma)[:]
    assert_allclose(as_rows(batch), plain_loop(episodes, n_step, gamma), rtol=1e-12)
    is_lost_end = (batch["observation"] // 100 == 3) & (batch["discount"] == 0)
    is_lost_end &= batch["observation"] + n_step >= 304
    assert_array_equal(batch["next.observation.present"], ~is_lost_end)


@pytest.mark.parametrize("last", [1, 3, 4, 9, 12, 13])
def test_last_counts_the_newest_steps(last):
    episodes = [episode(0, 5), episode(1, 4, terminated=True), episode(2, 3)]
    batch = sw.data.Transitions(written(episodes), n_step=2, last=last)[:]
    assert_allclose(as_rows(batch), plain_loop(episodes, 2, 0.99)[-last:], rtol=1e-12)


def test_cartpole_equals_its_own_loop():
    with sw.World("CartPole-v1", 2, max_episode_steps=16, verbose=0) as world:
        world.set_policy(sw.policy.RandomPolicy())
        world.record_dataset("poles", 8, seed=0)
    batch, env = sw.data.Transitions("poles")[:], gym.make("CartPole-v1", max_episode_steps=16)
    actions, expected = iter(batch["action"]), []
    for seed in range(8):
        seen, terminated, truncated = env.reset(seed=seed)[0], False, False
        while not (terminated or truncated):
            later, reward, terminated, truncated, _ = env.step(next(actions))
            expected.append([*seen, *later, reward, 0.99 * (not terminated)])
            seen = later
    assert list(batch) == ["observation", "next.observation", "action", "reward", "discount"]
    assert 0 < (batch.pop("discount") == 0).sum() < 8
    assert (batch.pop("action").dtype, batch["observation"].dtype) == (np.int64, np.float32)
    discounts = sw.data.Transitions("poles")[:]["discount"]
    assert_array_equal(np.column_stack([*batch.values(), discounts]), expected)


class Arm(Walk):
    def __init__(self, render_mode=None):
        super().__init__(lambda seed, step: {"speed": step} if step else {}, render_mode)
        box = self.observation_space
        inner = gym.spaces.Dict({"joint/angles": box})
        self.observation_space = gym.spaces.Dict(arm=inner, id=gym.spaces.Discrete(9))
        self.action_space = gym.spaces.Dict(move=self.action_space, grip=gym.spaces.Discrete(2))

    def reset(self, **arguments):
        seen, info = super().reset(**arguments)
        return {"arm": {"joint/angles": seen}, "id": 0}, info

    def step(self, action):
        seen, *rest = super().step(action["move"])
        return {"arm": {"joint/angles": seen}, "id": self.t}, *rest


def test_the_default_keys_are_the_parts_of_a_dict_observation():
    batch = sw.data.Transitions(record("arm", 3, Arm, image_shape=(16, 16)))[:]
    seen = {"arm.joint_angles", "observation.id"}
    rest = {"action.move", "action.grip", "reward", "discount"}
    assert batch.keys() == seen | {f"next.{key}" for key in seen} | rest
    moved = batch["arm.joint_angles"] + batch["action.move"]
    assert_array_equal(batch["next.arm.joint_angles"], moved)
    assert set(batch["action.grip"]) == {0, 1}


def test_episodes_without_a_policys_output_are_left_out_unless_its_mask_is_a_key():
    outputs = {"policy.logp": [-1.0, -2.0, None]}
    name = written([episode(0, 3), episode(1, 2, **outputs)])
    with notices_of() as codes:
        batch = sw.data.Transitions(name, ["observation", "policy.logp"], n_step=2)[:]
    assert codes == ["episodes_lack_column"]
    assert (batch["observation"].tolist(), batch["policy.logp"].tolist()) == ([100, 101], [-1, -2])
    assert "next.policy.logp" not in batch
    batch = sw.data.Transitions(name, ["policy.logp", "policy.logp.present"])[:]
    assert batch["policy.logp.present"].tolist() == [False] * 3 + [True] * 2


class Grouped(gym.ObservationWrapper):
    """Isaac Lab names a group of observations so."""

    def __init__(self):
        super().__init__(Walk())
        group = gym.spaces.Dict(joints=self.observation_space)
        self.observation_space = gym.spaces.Dict(policy=group)

    def observation(self, observation):
        return {"policy": {"joints": observation}}


def test_a_policys_outputs_are_neither_observations_nor_outcomes():
    def policy(infos):
        seen = infos["policy.joints"][:, -1]
        return np.tanh(seen), {"success": seen[:, 0]}

    path = record("guesses", 2, Grouped, policy)
    assert [*sw.data.Transitions(path)[:]][:3] == ["policy.joints", "next.policy.joints", "action"]
    batch = sw.data.Transitions(path, ["policy.joints", "policy.success"], n_step=2)[:]
    assert_array_equal(batch["policy.success"], batch["policy.joints"][:, 0])
    assert "next.policy.success" not in batch


def test_flags_and_reward_terms_that_a_reset_lacks_cost_no_transition():
    more = {"success": [None, 0.0, 1.0], "reward_ctrl": [None, 1.0, 4.0], "task": ["wave"] * 3}
    name = written([episode(0, 2, **more)])
    batch = sw.data.Transitions(name, [*more, "action", "reward"], n_step=2, gamma=0.5)[:]
    assert (batch["success"].tolist(), batch["next.success"].tolist()) == ([0, 0], [1, 1])
    assert (batch["reward_ctrl"].tolist(), batch["task"].tolist()) == ([3, 4], ["wave"] * 2)


@pytest.mark.parametrize(
    ("rewards", "sums"), [([[1], [4]], [3, 4]), ([[1, 0], [4, 2]], [[3, 1], [4, 2]])]
)
def test_one_number_of_reward_has_the_shape_of_the_discount(rewards, sums):
    name = written([episode(0, 2, reward=np.array(rewards))])
    assert sw.data.Transitions(name, n_step=2, gamma=0.5)[:]["reward"].tolist() == sums


def test_a_nan_in_another_librarys_file_is_no_action_or_reward(tmp_path):
    with h5py.File(tmp_path / "theirs.h5", "w") as file:
        file["ep_len"], file["ep_offset"] = [6, 1], [0, 6]
        file["state"], file["action"] = np.arange(7), [0, np.nan, 2, 3, 4, np.nan, np.nan]
        file["reward"] = [np.nan, 1, 2, 4, np.nan, 8, np.nan]
    batch = sw.data.Transitions(tmp_path / "theirs.h5", n_step=5, gamma=1)[:]
    found = [batch[key].tolist() for key in ("state", "next.state", "reward")]
    assert found == [[0, 2, 4], [3, 3, 5], [7, 4, 8]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keys": ["observations"]}, "Did you mean 'observation'"),
        ({"keys": ["discount"]}, "'discount' of its own"),
        ({"n_step": 0}, "n_step must be a whole number"),
        ({"gamma": 99}, "gamma must be a number from 0 to 1"),
        ({"last": 0.5}, "last must be a whole number"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    name = written([episode(0, 1, discount=[1, 1])])
    with pytest.raises(UsageError, match=message):
        sw.data.Transitions(name, **arguments).sample(1, seed=0)


@pytest.mark.parametrize(("is_sparse", "ends"), [(False, [16]), (True, [11, 16, 28, 40])])
@pytest.mark.parametrize("layout", ["d4rl", "robomimic"])
def test_an_end_flag_at_the_step_limit_terminates_only_with_a_new_reward(
    layout, is_sparse, ends, tmp_path
):
    lengths = [12, 5, 12, 12]
    with h5py.File(source := tmp_path / "source.hdf5", "w") as file:
        parts = []
        for number, steps in enumerate(lengths):
            seen = 100.0 * number + np.arange(steps + 1)[:, None]
            is_last = np.arange(steps) == steps - 1
            rewards = 1.0 * is_last if is_sparse else seen[1:, 0]
            parts.append([seen[:-1], seen[1:], -seen[1:], rewards, is_last])
        if layout == "d4rl":
            names = "observations", "next_observations", "actions", "rewards", "terminals"
            file.update(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))
        else:
            names = "obs/x", "next_obs/x", "actions", "rewards", "dones"
            for number, part in enumerate(parts):
                file.create_group(f"data/demo_{number}").update(zip(names, part, strict=True))
    batch = sw.data.Transitions(sw.data.import_dataset(source, "steps", verbose=0))[:]
    assert len(batch["discount"]) == sum(lengths)
    assert np.flatnonzero(batch["discount"] == 0).tolist() == ends


def test_a_sources_own_discount_is_no_observation():
    columns = {"state": [0.0, 1, 2], "discount": [1.0, 1, 1], "action": [1, 1]}
    batch = sw.data.Transitions(written([columns]), gamma=0.5)[:]
    assert (batch["state"].tolist(), batch["discount"].tolist()) == ([0, 1], [0.5, 0.5])
