"""Physics, factors and experts of the arm envs."""

import itertools
import math

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from stable_world.errors import UsageError
from stable_world.spaces import factors
from stable_world_envs.arm import PickPlaceEnv, ReachEnv
from stable_world_envs.arm.kinematics import joints_at

ALL = {"variation": ["all"]}
LOOKS = ("color", "light.", "camera.")
both = pytest.mark.parametrize("make", [ReachEnv, PickPlaceEnv])


def run(env, policy=None, steps=100):
    """The actions and infos from here until success."""
    actions, infos = [], []
    while len(actions) < steps and not (infos and infos[-1]["success"]):
        actions.append((policy or env.expert_action)())
        infos.append(env.step(actions[-1])[-1])
    return actions, infos


def success_rate(env, episodes, options=None, policy=None):
    successes = 0
    for seed in range(episodes):
        assert not env.reset(seed=seed, options=options)[1]["success"]
        env.action_space.seed(seed)
        successes += run(env, policy)[1][-1]["success"]
        assert not env.data.warning.number.any()
    return 100 * successes / episodes


def replay(env, seed, options, actions):
    env.reset(seed=seed, options=options)
    return np.array([env.step(action)[-1]["state"] for action in actions])


@pytest.mark.long
@pytest.mark.parametrize("episodes", [20, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("make", "promised"), [(ReachEnv, 99), (PickPlaceEnv, 95)])
def test_experts_succeed_and_chance_does_not(make, promised, episodes):
    env, noise = make(), np.random.default_rng(0)
    rates = {
        "expert": success_rate(env, episodes),
        "all factors": success_rate(env, episodes, ALL),
        "noisy": success_rate(
            env, episodes, ALL, lambda: env.expert_action() + noise.normal(0, 0.02, 6)
        ),
        "random": success_rate(env, episodes, policy=env.action_space.sample),
    }
    print(make.__name__, rates)
    assert min(rates["expert"], rates["all factors"], rates["noisy"]) >= promised
    assert rates["random"] < 10


@both
def test_expert_recovers_from_flailing(make):
    env, successes = make(), 0
    for seed in range(10):
        env.reset(seed=seed, options=ALL)
        env.action_space.seed(seed)
        for target in [env.action_space.sample() for _ in range(6)]:
            for _ in range(5):
                env.step(target)
        successes += run(env)[1][-1]["success"]
    assert successes >= 9


@both
def test_expert_turns_to_any_recorded_row_in_mid_episode(make):
    env = make()
    env.reset(seed=1, options=ALL)
    rows = run(env)[1]
    for index, row in enumerate(rows[::2]):
        assert env.row_reaches_goal(row, row)
        env.reset(seed=1, options=ALL)
        run(env, steps=len(rows) - 2 - index)
        env.set_goal_row(row)
        assert run(env)[1][-1]["success"], index


@both
def test_an_episode_replays_exactly_whatever_came_before(make):
    env = make()
    env.reset(seed=3, options=ALL)
    actions, infos = run(env)
    assert all(env.action_space.contains(action) for action in actions)
    recorded = np.array([info["state"] for info in infos])

    used = make()
    model, data = used.model, used.data
    used.reset(seed=4, options=ALL)
    run(used, steps=20)
    used.model.body_mass[:] *= 2
    used.data.xfrc_applied[:] = 1
    assert np.array_equal(replay(used, 3, ALL, actions), recorded)
    assert np.array_equal(replay(used, 3, ALL, np.float64(actions)), recorded)
    assert used.model is model and used.data is data


@both
def test_a_reset_model_equals_one_compiled_from_scratch(make):
    env = make()
    for seed, options in enumerate([ALL, None, ALL]):
        env.reset(seed=seed, options=options)
        fresh = env._compile()
        for name in dir(fresh):
            if isinstance(array := getattr(fresh, name), np.ndarray):
                assert np.array_equal(getattr(env.model, name), array), name


@both
def test_each_factor_changes_no_other_and_physical_ones_change_the_motion(make):
    env = make()
    known = factors(env.variation_space)
    assert len(known) >= 12
    env.reset(seed=5)
    plain = {name: factor.value for name, factor in known.items()}
    actions = run(env)[0]
    states = replay(env, 5, None, actions)
    for name in set(known) - set(env.default_variations):
        varied = replay(env, 5, {"variation": [name]}, actions)
        assert [key for key in known if np.any(known[key].value != plain[key])] == [name]
        assert np.array_equal(varied, states) == any(word in name for word in LOOKS), name


@both
def test_action_k_drives_the_joint_of_actuator_k(make):
    env = make()
    env.reset(seed=0)
    target = np.array([0.3, 0.1, -0.2, 0.4, -0.5, 0.6], np.float32)
    info = [env.step(target)[-1] for _ in range(15)][-1]
    joints = env.model.actuator_trnid[:, 0]
    assert np.allclose(env.model.jnt_range[joints].T, [env.action_space.low, env.action_space.high])
    assert np.allclose(info["proprio"], env.data.qpos[env.model.jnt_qposadr[joints]])
    assert np.allclose(info["proprio"], target, atol=0.005)

    commanded = mujoco.MjData(env.model)
    commanded.qpos[env.model.jnt_qposadr[joints]] = target
    mujoco.mj_kinematics(env.model, commanded)
    assert math.dist(commanded.site("gripperframe").xpos, info["state"][6:9]) < 0.003


def test_inverse_kinematics_agrees_with_the_model_over_the_workspace():
    env = ReachEnv()
    space = env.variation_space["goal"]["position"]
    for corner in itertools.product(*zip(space.low, space.high, strict=True)):
        joints = joints_at(corner, 0.3, 0.5)
        assert env.action_space.contains(joints.astype(np.float32))
        env.data.qpos[:6] = joints
        mujoco.mj_kinematics(env.model, env.data)
        assert np.allclose(env.data.site("gripperframe").xpos, corner)


def test_the_grasp_is_friction_alone():
    env = PickPlaceEnv()

    def lift():
        env.reset(seed=0)
        actions, infos = run(env)
        highest = np.argmax([info["state"][11] for info in infos])
        replay(env, 0, None, actions[: highest + 1])
        return actions[highest]

    def height_after(action):
        return [env.step(action)[-1]["state"][11] for _ in range(30)][-1]

    assert height_after(lift()) > 0.06
    action = lift()
    action[-1] = 0.7
    assert height_after(action) == pytest.approx(0.022, abs=0.001)
    action = lift()
    env.model.geom("object").friction[:] = 1e-4
    assert height_after(action) < 0.04


def test_success_is_as_tight_as_stated():
    for env, index, tolerance in ((ReachEnv(), 8, 0.01), (PickPlaceEnv(), 11, 0.015)):
        nudge = np.eye(len(env.goal_state))[index] * tolerance
        assert env.reaches(env.goal_state + 0.99 * nudge, env.goal_state)
        assert not env.reaches(env.goal_state + 1.01 * nudge, env.goal_state)
    still_held = np.append(env.goal_state[:-1], 1)
    assert not env.reaches(still_held, env.goal_state)


@both
def test_bad_input_is_named_and_wild_targets_are_clipped(make):
    with pytest.raises(UsageError, match="Did you mean 'fine'"):
        make(quality="fines")
    env = make()
    env.reset(seed=0)
    with pytest.raises(UsageError, match="nan"):
        env.step([0, 0, math.nan, 0, 0, 0])
    assert np.array_equal(
        replay(env, 0, None, [np.full(6, 1e9)]), replay(env, 0, None, [env.action_space.high])
    )


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")  # actions are in radians
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["sw/Reach-v0", "sw/PickPlace-v0"])
def test_gymnasium_accepts_it(name, gl):
    check_env(gym.make(name).unwrapped)
