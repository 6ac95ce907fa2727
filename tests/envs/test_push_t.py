import math

import numpy as np
import pytest

from stable_world.errors import UsageError
from stable_world_envs import canvas
from stable_world_envs.push_t.block import MAX_EXTENT, SHAPES, Block
from stable_world_envs.push_t.physics import RIM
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
    return make("PushT")


def block(shape):
    return Block(shape, scale=1, mass=1, friction=1, center_of_mass=(0, 0))


def push_down(env, x, steps, **pins):
    """The states as the agent drives down onto the upright T's bar."""
    start = pinned(agent__position=[x, 0.2], block__position=[0.5, 0.4], block__angle=0, **pins)
    env.reset(seed=0, options=start)
    return repeat(env, [0, 1], steps)


@pytest.mark.long
@pytest.mark.parametrize("options", [None, ALL])
def test_the_experts_success_rate(env, options):
    assert success_rate(env, env.expert_action, 200, options) >= 98


@pytest.mark.long
def test_the_experts_success_rate_under_noise(env):
    assert success_rate(env, noisy_expert(env, 0.3), 200, ALL) >= 90


@pytest.mark.long
def test_a_random_policys_success_rate(env):
    assert success_rate(env, random_policy(env), 200) < 10


@pytest.mark.parametrize("corner", [(0, 0), (0.5, 1)])
def test_the_expert_fetches_a_block_from_the_rim(env, corner):
    for seed in range(12):
        goal = {"state": env.reset(seed=seed, options=ALL)[1]["goal_state"]}
        env.set_goal_row({"state": (0, 0, *corner, 0)})
        assert not succeeds(env, env.expert_action, steps=50)
        env.set_goal_row(goal)
        assert succeeds(env, env.expert_action), seed


def test_a_central_push_slides_the_block_and_an_outer_one_turns_it(env):
    _, agent_y, x, y, angle = push_down(env, 0.5, 8)[-1]
    assert y > 0.55 and x == pytest.approx(0.5, abs=1e-3) and angle == pytest.approx(0, abs=0.01)
    assert y - agent_y == pytest.approx(0.0814 + 0.032, abs=1e-3)  # Touching, not overlapping.
    assert push_down(env, 0.6, 6)[-1, 4] > 0.4
    assert push_down(env, 0.4, 6)[-1, 4] < -0.4


def test_a_heavier_block_moves_less(env):
    light, heavy = (push_down(env, 0.5, 8, block__mass=mass)[-1, 3] for mass in (0.05, 0.4))
    assert light > heavy + 0.03


def test_the_rim_stops_the_block_but_not_the_agent(env):
    for state in push_down(env, 0.5, 60, agent__speed=0.048):
        lowest = max(y for part in block("T").at(state[2:]) for _, y in part)
        assert lowest < 1 - RIM + 0.01
    assert repeat(env, [-1, -1], 40)[-1, :2].tolist() == [0, 0]


def test_the_start_is_the_pinned_pose_wherever_the_mass_lies(env):
    options = pinned(
        block__position=[0.4, 0.6], block__angle=2, block__center_of_mass=[0.015, 0.01]
    )
    state = env.reset(seed=0, options=options)[1]["state"]
    assert state[2:] == pytest.approx([0.4, 0.6, 2])
    np.testing.assert_array_equal(repeat(env, [0, 0], 3)[-1], state)


@pytest.mark.parametrize(
    ("shift", "degrees", "reached"),
    [(0.039, 19, True), (0.041, 0, False), (0, 21, False), (0, -345, True), (0, 180, False)],
)
def test_success_is_within_four_percent_and_twenty_degrees(env, shift, degrees, reached):
    state = np.array([0.1, 0.1, 0.5 + shift, 0.5, 3 + math.radians(degrees)])
    assert env.reaches(state, np.array([0.9, 0.9, 0.5, 0.5, 3])) == reached


@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape_is_bounded_and_always_shows_its_angle(shape):
    def silhouette(degrees):
        frame = np.zeros((128, 128, 3), np.uint8)
        canvas.polygons(frame, block(shape).at((0.5, 0.5, math.radians(degrees))), (255, 255, 255))
        return frame[..., 0] > 127

    assert max(math.hypot(*corner) for part in block(shape).parts for corner in part) <= MAX_EXTENT
    upright = silhouette(0)
    assert (
        min((silhouette(turn) & ~upright).sum() for turn in range(30, 331, 10)) > upright.sum() / 10
    )


def test_frames_show_the_goal_only_when_asked():
    env = make("PushT", (64, 64))

    def frame(goal, opacity):
        env.reset(seed=0, options=pinned(goal__position=goal, goal__opacity=opacity))
        return env.render()

    assert np.array_equal(frame([0.3, 0.3], 0), frame([0.7, 0.7], 0))
    assert not np.array_equal(frame([0.3, 0.3], 0.3), frame([0.7, 0.7], 0.3))


def test_block_agent_and_floor_can_be_told_apart_whatever_is_sampled(env):
    for seed in range(200):
        env.reset(seed=seed, options=ALL)
        values = env.variation_space.value
        colors = np.array([values[part]["color"] for part in ("agent", "block", "background")], int)
        assert np.abs(colors - np.roll(colors, 1, axis=0)).max(axis=1).min() > 45, seed


@pytest.mark.parametrize(
    "options",
    [
        pinned(block__position=[0.06, 0.5]),
        pinned(block__position=[0.5, 0.5], agent__position=[0.5, 0.5]),
        pinned(
            block__position=[0.5, 0.5], goal__position=[0.5, 0.5], block__angle=1, goal__angle=1
        ),
    ],
)
def test_impossible_pins_are_refused(env, options):
    with pytest.raises(UsageError, match="start_and_goal_differ_and_block_is_clear"):
        env.reset(seed=0, options=options)
