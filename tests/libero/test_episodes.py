"""Episodes of the suite against those of LIBERO's own loop, to the bit."""

import functools
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import stable_world as sw
from perf.libero import PLANS, WAVE, WithState, new_env, plain_episode, policy_for, seen_in
from stable_world.suites.libero_env import LiberoEnv

SEED, SIDE = 1_000_000_000, 64
DRAWER, STOVE = ("spatial", 4), ("10", 2)
STEPS = {DRAWER: 35, ("object", 0): 10, ("goal", 7): 70, STOVE: 65}


def suite_of(task, **settings):
    usual = {"resolution": SIDE, "max_episode_steps": STEPS[task], "pre_wrappers": [WithState]}
    return sw.suites.libero(task[0], tasks=[task[1]], verbose=0, **usual | settings)


def world_of(task, **settings):
    (scenario,) = suite_of(task, **settings).values()
    return scenario.make_world()


@functools.cache
def second_episode(task):
    """As the first of a new env, and the joints of its fixtures at its end."""
    with new_env(*task, SIDE) as (env, starts):
        episode = plain_episode(env, starts, SEED + 1, PLANS[task], STEPS[task])
        return episode, {
            name: env.sim.data.get_joint_qpos(name) for name in env.sim.model.joint_names
        }


@pytest.mark.parametrize("task", STEPS, ids=str)
def test_a_second_episode_is_the_first_of_a_new_libero_env(task):
    seen, states, (plain, _) = [], [], second_episode(task)
    with world_of(task, pre_wrappers=[partial(WithState, log=states)]) as world:
        world.set_policy(policy_for(PLANS[task], seen))
        result = world.evaluate(2)
    np.testing.assert_array_equal(states[-len(plain["state"]) :], plain["state"])
    np.testing.assert_array_equal(seen[-len(seen_in(plain)) :], seen_in(plain))
    assert result["episode_successes"][1] == plain["success"][-1] == (task == ("goal", 7))


def test_the_drawer_moves():
    assert second_episode(DRAWER)[1]["wooden_cabinet_1_top_level"] > -0.1  # It starts at -0.15.


def test_a_recorded_stove_lights_up_on_the_same_frame():
    plain, joints = second_episode(STOVE)
    with world_of(STOVE) as world:
        world.set_policy(policy_for(PLANS[STOVE]))
        (episode,) = world.episodes(1, SEED + 1)
    for key, column in plain.items():
        np.testing.assert_array_equal(episode[key], column, key)
    red, green, _ = np.moveaxis(plain["pixels.agentview"].astype(int), -1, 0)
    glow = (red > green + 100).sum(axis=(1, 2))
    assert joints["flat_stove_1_button"] > 0.5 and glow[-1] > glow[:50].max() + 5


def test_only_the_frames_that_the_policy_sees_are_drawn(monkeypatch):
    import mujoco

    # Beneath a user's wrapper, which might change the env, the last step is drawn too.
    with world_of(DRAWER, max_episode_steps=15, pre_wrappers=[]) as world:
        world.set_policy(policy_for(WAVE))
        world.evaluate(1)  # Numba's first compiling holds on to an observation, so that is drawn.
        monkeypatch.setattr(mujoco, "mjr_render", render := Mock(wraps=mujoco.mjr_render))
        world.evaluate(1)
    assert render.call_count == 2 * 3


def last_states(out, **compute):
    suite = suite_of(DRAWER, max_episode_steps=10, **compute)
    (result,) = suite.evaluate(policy_for(WAVE), 3, eval_keys=["state"], out=out).values()
    return result["state"]


@pytest.fixture(scope="module")
def on_one_env(tmp_path_factory):
    return last_states(tmp_path_factory.mktemp("one"))


@pytest.mark.parametrize("compute", [{}, {"env_workers": 2}], ids=["here", "in processes"])
def test_two_envs_give_the_episodes_of_one(compute, on_one_env, tmp_path):
    np.testing.assert_array_equal(last_states(tmp_path, num_envs=2, **compute), on_one_env)


class Announced(WithState):
    def reset(self, *, seed, options):
        print(seed - SEED, flush=True)
        time.sleep(1)  # Progress is saved once a second, and an episode may take less.
        return super().reset(seed=seed, options=options)


def test_a_killed_evaluation_carries_on_with_the_same_episodes(on_one_env, tmp_path):
    script = (
        "from tests.libero.test_episodes import *\n"
        "np.save('states', last_states('out', pre_wrappers=[Announced]))"
    )
    command = [sys.executable, "-c", script]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen(command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE) as first:
        assert b"2\n" in first.stdout
        first.kill()
    assert first.returncode == -signal.SIGKILL
    assert subprocess.check_output(command, cwd=tmp_path, env=variables) == b"2\n"
    np.testing.assert_array_equal(np.load(tmp_path / "states.npy"), on_one_env)


@pytest.fixture
def undrawn(monkeypatch):
    """For tests of states alone: drawing is nine tenths of an episode."""
    monkeypatch.setattr("mujoco.mjr_render", lambda *_, **__: None)


def fail_once(monkeypatch, error):
    """Has the next placement of objects raise, after it has drawn its random numbers."""
    from robosuite.utils.placement_samplers import SequentialCompositeSampler

    sample, errors = SequentialCompositeSampler.sample, [error]

    def failing(*arguments, **keywords):
        placed = sample(*arguments, **keywords)
        if errors:
            raise errors.pop()
        return placed

    monkeypatch.setattr(SequentialCompositeSampler, "sample", failing)


@pytest.mark.parametrize(
    ("suite", "task", "fails"),
    [("10", 0, False), ("10", 5, False), ("10", 9, False), ("90", 39, False), ("10", 3, True)],
    ids=["living room", "study", "open microwave", "lit stove", "placed twice"],
)
def test_a_reset_leaves_nothing_of_the_episode_before(suite, task, fails, undrawn, monkeypatch):
    from robosuite.utils.errors import RandomizationError

    trip = partial(fail_once, monkeypatch, RandomizationError()) if fails else lambda: None
    with new_env(suite, task, SIDE) as (env, starts):
        trip()
        plain = plain_episode(env, starts, 57, WAVE, 0)["state"][0]
        model = env.sim.model._model
    with LiberoEnv(f"libero_{suite}", task, SIDE) as ours:
        ours.reset(seed=3)
        ours.step(np.ones(7))
        trip()
        ours.reset(seed=57)
        np.testing.assert_array_equal(ours.libero.get_sim_state(), plain)
        for name in ("body_pos", "body_quat", "site_rgba"):
            np.testing.assert_array_equal(
                getattr(ours.libero.sim.model, name), getattr(model, name)
            )


def test_a_reset_lets_ctrl_c_through_and_leaves_numpys_generator_alone(undrawn, monkeypatch):
    np.random.seed(1)
    with LiberoEnv("libero_10", 2, SIDE) as env:
        fail_once(monkeypatch, KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt):
            env.reset(seed=0)
        env.reset(seed=2**40)
    assert np.random.random() == np.random.RandomState(1).random()
