import numpy as np
import pytest

from stable_world.errors import UsageError
from stable_world_envs.two_room.layout import BORDER
from tests.envs.episodes import (
    ALL,
    make,
    noisy_expert,
    pinned,
    random_policy,
    repeat,
    succeeds,
    success_rate,
)


@pytest.fixture
def env():
    return make("TwoRoom")


@pytest.mark.parametrize("options", [None, ALL])
def test_the_experts_success_rate(env, options):
    assert success_rate(env, env.expert_action, 500, options) >= 99


def test_the_experts_success_rate_under_noise(env):
    assert success_rate(env, noisy_expert(env, 0.3), 500, ALL) >= 99


@pytest.mark.long
def test_a_random_policys_success_rate(env):
    assert success_rate(env, random_policy(env), 500) < 15


def test_the_expert_goes_from_anywhere_to_anywhere(env):
    generator = np.random.default_rng(0)

    def wander():
        # Ends near the wall's axis, so often against the wall or in a doorway.
        env.set_goal_row({"state": (generator.uniform(0.4, 0.6), generator.uniform())})
        succeeds(env, env.expert_action, steps=40)
        return repeat(env, generator.uniform(-1, 1, 2), 3)[-1]

    for seed in range(150):
        env.reset(seed=seed, options=ALL)
        goal = wander()
        wander()
        env.set_goal_row({"state": goal})
        assert succeeds(env, env.expert_action), seed


def test_start_and_goal_lie_all_over_opposite_rooms(env):
    tasks = np.array([env.reset(seed=seed)[0] for seed in range(200)])
    assert ((tasks[:, 0] < 0.5) != (tasks[:, 2] < 0.5)).all()
    assert (tasks.min(axis=0) < 0.12).all() and (tasks.max(axis=0) > 0.88).all()


def test_the_thinnest_wall_stops_the_fastest_agent(env):
    options = pinned(
        agent__position=[0.3, 0.2],
        agent__radius=0.03,
        agent__speed=0.034,
        wall__thickness=0.02,
        physics__wind=[0.1, 0],
    )
    env.reset(seed=0, options=options)
    assert repeat(env, [1, 0], 20)[-1] == pytest.approx([0.5 - 0.01 - 0.03, 0.2])
    assert repeat(env, [1, -1], 20)[-1] == pytest.approx([0.46, BORDER + 0.03])


def test_a_door_lets_the_agent_through_at_its_speed_however_large_the_action(env):
    env.reset(seed=0, options=pinned(agent__position=[0.3, 0.5], agent__speed=0.02))
    assert repeat(env, [50, 0], 20)[-1] == pytest.approx([0.7, 0.5], abs=1e-5)


def test_success_is_within_four_percent_of_the_arena(env):
    assert env.reaches(np.array([0.2, 0.2]), np.array([0.239, 0.2]))
    assert not env.reaches(np.array([0.2, 0.2]), np.array([0.23, 0.23]))


def test_frames_show_the_goal_only_when_asked():
    env = make("TwoRoom", (64, 64))

    def frame(goal, marker):
        env.reset(seed=0, options=pinned(goal__position=goal, goal__marker=marker))
        return env.render()

    assert np.array_equal(frame([0.2, 0.1], 0), frame([0.8, 0.9], 0))
    for marker in 1, 2, 3:
        assert not np.array_equal(frame([0.2, 0.1], marker), frame([0.8, 0.9], marker))


def test_the_agent_stands_out_at_64_pixels_whatever_is_sampled():
    env = make("TwoRoom", (64, 64))
    for seed in range(200):
        _, info = env.reset(seed=seed, options=ALL)
        contrast = np.abs(env.render().astype(int) - info["goal"]).max(axis=2)
        assert (contrast > 60).sum() >= 8, seed


def test_any_color_can_be_pinned():
    env = make("TwoRoom", (64, 64))
    options = pinned(
        agent__position=[0.25, 0.25], agent__color=[9, 9, 9], background__color=[0, 0, 99]
    )
    env.reset(seed=0, options=options)
    assert env.render()[16, 16].tolist() == [9, 9, 9]
    assert env.render()[48, 48].tolist() == [0, 0, 99]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (pinned(agent__position=[0.5, 0.1]), "clear_of_walls"),
        (pinned(goal__position=[0.0, 0.5]), "clear_of_walls"),
        (pinned(agent__position=[0.2, 0.2], goal__position=[0.2, 0.21]), "are_apart"),
        (pinned(agent__radius=0.3), "'agent.radius': 0.3 is not a value"),
    ],
)
def test_impossible_pins_are_refused(env, options, message):
    with pytest.raises(UsageError, match=message):
        env.reset(seed=0, options=options)
