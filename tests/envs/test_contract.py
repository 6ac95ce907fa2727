"""What every built-in env promises."""

import copy
import hashlib
import pickle
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from stable_world import spaces
from stable_world.errors import UsageError
from tests.envs.episodes import ALL, make, succeeds

MIN_FACTORS = {"TwoRoom": 17, "PushT": 16, "Reach": 12, "PickPlace": 12}
ARMS = ("Reach", "PickPlace")
SHAPE = (48, 64)


@pytest.fixture(params=MIN_FACTORS)
def name(request):
    if request.param in ARMS:
        request.getfixturevalue("gl")
    return request.param


@pytest.fixture
def env(name):
    with make(name, SHAPE) as env:
        yield env


@pytest.fixture
def blind(name):
    """The env without frames, which is much cheaper."""
    with make(name) as env:
        yield env


def record(env, seed, options=ALL, steps=100, actions=None):
    """One episode's rows, and the actions between them."""
    rows = [{**env.reset(seed=seed, options=options)[1], "pixels": env.render()}]
    taken = []
    while len(taken) < (steps if actions is None else len(actions)) and not rows[-1]["success"]:
        taken.append(env.expert_action() if actions is None else actions[len(taken)])
        rows.append({**env.step(taken[-1])[4], "pixels": env.render()})
    return rows, taken


def digest(rows):
    arrays = (np.asarray(value) for row in rows for value in row.values() if value is not None)
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def factor_values(env):
    return {
        name: factor.value.tolist() for name, factor in spaces.factors(env.variation_space).items()
    }


@pytest.mark.filterwarnings("error", "ignore:.*symmetric and normalized")  # Joints are in radians.
def test_passes_gymnasiums_checker(name):
    with gym.make(f"sw/{name}-v0", render_mode="rgb_array") as env:
        check_env(env.unwrapped)


def test_success_is_rewarded_and_ends_the_episode(env):
    observation, info = env.reset(seed=0)
    assert {"state", "proprio", "goal", "goal_state", "success"} <= info.keys()
    assert info["goal"].shape == env.render().shape == (*SHAPE, 3)
    assert info["goal"].dtype == env.render().dtype == np.uint8
    for _ in range(100):
        action = env.expert_action()
        assert action in env.action_space
        observation, reward, terminated, truncated, info = env.step(action)
        assert observation in env.observation_space
        assert reward == terminated == info["success"] and not truncated
        if terminated:
            break
    assert terminated


def test_no_episode_starts_at_its_goal(blind):
    assert not any(blind.reset(seed=seed, options=ALL)[1]["success"] for seed in range(40))


def test_an_episode_owes_nothing_to_the_one_before_or_to_the_expert(env):
    rows, actions = record(env, seed=3)
    record(env, seed=4, steps=20)
    assert digest(record(env, seed=3, actions=actions)[0]) == digest(rows)


def test_another_process_gives_the_same_episode(name, env):
    code = (
        "from tests.envs.test_contract import *;"
        f"env = make({name!r}, SHAPE); print(digest(record(env, seed=3)[0])); env.close()"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    assert printed.decode().strip() == digest(record(env, seed=3)[0])


def test_the_caller_may_overwrite_what_it_is_given(env):
    rows, actions = record(env, seed=1, steps=1)
    observation, info = env.reset(seed=1, options=ALL)
    for array in observation, env.render(), *info.values():
        if isinstance(array, np.ndarray):
            array[...] = 0
    assert digest([{**env.step(actions[0])[4], "pixels": env.render()}]) == digest(rows[1:])


def test_each_factor_has_its_own_stream(name, blind):
    names = blind.variation_space.names()
    assert len(names) >= MIN_FACTORS[name]
    for seed in range(3):
        blind.reset(seed=seed)
        plain = factor_values(blind)
        blind.reset(seed=seed, options=ALL)
        varied = factor_values(blind)
        for factor in names:
            blind.reset(seed=seed, options={"variation": [factor]})
            assert factor_values(blind) == {**plain, factor: varied[factor]}
        assert all(plain[factor] == varied[factor] for factor in blind.default_variations)


def test_each_factor_changes_the_frames_or_the_dynamics(env, blind):
    def outcomes(seed, options):
        yield digest(record(env, seed, options, steps=0)[0])
        yield digest(record(blind, seed, options, actions=actions[seed])[0])

    actions = [record(blind, seed, None)[1] for seed in range(6)]
    plain = [list(outcomes(seed, None)) for seed in range(6)]
    for factor in set(env.variation_space.names()) - set(env.default_variations):
        changed = (
            any(map(str.__ne__, outcomes(seed, {"variation": [factor]}), plain[seed]))
            for seed in range(6)
        )
        assert any(changed), factor


def test_pinning_the_sampled_values_gives_the_same_episode(env):
    rows, _ = record(env, seed=5, steps=5)
    pins = {"variation_values": factor_values(env)}
    assert digest(record(env, seed=99, options=pins, steps=5)[0]) == digest(rows)


def test_a_recorded_row_serves_as_a_goal(env):
    rows, actions = record(env, seed=2)
    start, goal = len(rows) // 4, len(rows) - 3
    assert not env.row_reaches_goal(rows[start], rows[goal])
    assert env.row_reaches_goal(rows[goal], rows[goal])

    record(env, seed=2, actions=actions[:start])
    env.set_goal_row(rows[goal])
    for action in actions[start:goal]:
        info = env.step(action)[4]
    assert info["success"]
    np.testing.assert_array_equal(info["goal"], rows[goal]["pixels"])
    np.testing.assert_array_equal(env.render(), rows[goal]["pixels"])

    record(env, seed=2, actions=actions[:start])
    env.set_goal_row(rows[goal])
    assert succeeds(env, env.expert_action)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_is_an_env_of_its_own(env, clone):
    rows, actions = record(env, seed=6, steps=25)
    record(env, seed=6, actions=actions[:20])
    with clone(env) as twin:
        env.reset(seed=7)
        for action, row in zip(actions[20:], rows[21:], strict=True):
            np.testing.assert_allclose(twin.step(action)[4]["state"], row["state"], atol=1e-3)
        assert digest(record(twin, seed=6, steps=25)[0]) == digest(rows)


def test_bad_input_is_named(blind):
    blind.reset(seed=0)
    with pytest.raises(UsageError, match=r"shape \(\d,\), got \(9,\)"):
        blind.step(np.zeros(9))
    with pytest.raises(UsageError, match="nan"):
        blind.step(np.full(blind.action_space.shape, np.nan))
    with pytest.raises(UsageError, match="needs a 'state'"):
        blind.set_goal_row({"state": np.zeros(99)})
    with pytest.raises(UsageError, match="Did you mean 'background.color'"):
        blind.reset(options={"variation": ["background.colour"]})
    with pytest.raises(UsageError, match="Did you mean 'variation'"):
        blind.reset(options={"variations": ["all"]})
    with pytest.raises(UsageError, match="height must be"):
        blind.set_image_shape((0, 64))
