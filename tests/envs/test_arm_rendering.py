import copy
import hashlib
import itertools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest

from stable_world import gl as headless
from stable_world.errors import UsageError
from stable_world_envs.arm import PickPlaceEnv, ReachEnv

ALL = {"variation": ["all"]}
pytestmark = pytest.mark.usefixtures("gl")
both = pytest.mark.parametrize("make", [ReachEnv, PickPlaceEnv])


def started(make, seed=0, options=None, shape=(64, 64), **arguments):
    env = make("rgb_array", **arguments)
    env.set_image_shape(shape)
    env.reset(seed=seed, options=options)
    return env


def object_pixels(frame):
    red, green, blue = np.moveaxis(frame.astype(int), -1, 0)
    return (red > 2 * green + 20) & (red > 2 * blue + 20)


@both
def test_views(make):
    env = started(make, shape=(63, 65))
    views = env.render_multiview()
    assert list(views) == ["pixels", "wrist"]
    assert all(view.shape == (63, 65, 3) and view.dtype == np.uint8 for view in views.values())
    assert np.array_equal(views["pixels"], env.render())
    assert not np.array_equal(views["pixels"], views["wrist"])
    assert list(started(make, wrist_view=False).render_multiview()) == ["pixels"]


@both
def test_frames_show_the_state_alone_and_drawing_leaves_physics_alone(make):
    env, blind = started(make, 2, ALL), make()
    blind.reset(seed=2, options=ALL)
    for _ in range(20):
        action = blind.expert_action()
        row = env.step(action)[-1]
        blind.step(action)
        frame = env.render_multiview()["pixels"]
        env.set_goal_row(row)
        assert np.array_equal(env.render(), frame), "the goal leaked into the frame"
    assert np.array_equal(env.data.qpos, blind.data.qpos)

    env.reset(seed=2, options=ALL)
    env.set_goal_row(row)
    assert np.array_equal(env.step(action)[-1]["goal"], frame)


@both
def test_every_visual_factor_shows(make):
    env = started(make)
    plain = env.render().astype(int)
    for name in env.variation_space.names():
        if any(word in name for word in ("color", "light.", "camera.", "size")):
            env.reset(seed=0, options={"variation": [name]})
            assert np.abs(env.render() - plain).max() > 2, name


@both
def test_the_object_shows_at_64_pixels_from_every_camera_pose(make):
    env = started(make)
    camera, goal = env.variation_space["camera"], env.variation_space["goal"]["position"]
    corners = itertools.product(*zip(goal.low, goal.high, strict=True))
    poses = itertools.product(*((factor.low, factor.high) for factor in camera.values()))
    for pose, corner in itertools.product(poses, corners):
        values = {"camera": dict(zip(camera, pose, strict=True)), "goal.position": corner}
        seen = object_pixels(env.reset(seed=0, options={"variation_values": values})[1]["goal"])
        assert seen[1:-1, 1:-1].sum() >= 3, values


def test_envs_of_any_kind_can_take_turns_and_close():
    headless.prefer_headless_gl()
    pusher = gym.make("Pusher-v5", render_mode="rgb_array", width=32, height=32)
    pusher.reset(seed=0)
    pusher_alone = pusher.render()
    envs, alone = [], []
    for make, shape, quality in [
        (ReachEnv, (64, 64), "fast"),
        (PickPlaceEnv, (200, 90), "fast"),
        (PickPlaceEnv, (48, 48), "fine"),
    ]:
        envs.append(started(make, options=ALL, shape=shape, quality=quality))
        alone.append(envs[-1].render())
    for index in (0, 1, 0, 2):
        assert np.array_equal(envs[index].render(), alone[index])
        assert np.array_equal(pusher.render(), pusher_alone)
    envs[0].close()
    assert np.array_equal(pusher.render(), pusher_alone)
    headless.release_gl_context(pusher)
    pusher.close()
    assert np.array_equal(envs[1].render(), alone[1])


def test_a_copy_made_in_mid_grasp_carries_on_by_itself():
    env = started(PickPlaceEnv, 1, ALL)
    states = [env.step(env.expert_action())[-1]["state"] for _ in range(20)]
    assert states[-1][-1] == 1
    twin = copy.deepcopy(env)
    ahead = [twin.step(twin.expert_action())[0] for _ in range(5)]
    assert np.array_equal(ahead, [env.step(env.expert_action())[0] for _ in range(5)])
    twin.reset(seed=2, options=ALL)
    assert np.array_equal(twin.render(), started(PickPlaceEnv, 2, ALL).render())


def test_threads_can_draw_at_once():
    envs = [started(PickPlaceEnv, seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        frames = list(pool.map(PickPlaceEnv.render, envs))
    assert np.array_equal(frames, [env.render() for env in envs])


def test_large_and_tall_frames_show_the_same_scene():
    def object_centre(shape):
        seen = object_pixels(started(PickPlaceEnv, shape=shape).render())
        return (np.argwhere(seen).mean(0) - np.array(shape) / 2) / min(shape)

    for shape in [(720, 1280), (900, 300)]:
        assert np.allclose(object_centre(shape), object_centre((224, 224)), atol=0.01)
    with pytest.raises(UsageError, match="at most 8192"):
        started(ReachEnv, shape=(10, 100_000))


def test_the_fast_look_is_close_to_the_fine_one():
    fast, fine = (started(PickPlaceEnv, quality=each).render() for each in ("fast", "fine"))
    assert 0 < np.abs(fast.astype(int) - fine).mean() < 3


REPLAY = """
import hashlib, json, sys
import numpy as np
from stable_world_envs.arm import PickPlaceEnv

env, digest = PickPlaceEnv("rgb_array"), hashlib.sha256()
env.set_image_shape((64, 64))
env.reset(seed=7, options={"variation": ["all"]})
for action in np.float32(json.load(sys.stdin)):
    digest.update(env.step(action)[0].tobytes() + env.render_multiview()["wrist"].tobytes())
print(digest.hexdigest())
"""


def test_another_process_replays_a_grasp_to_the_bit():
    env, digest, actions = started(PickPlaceEnv, 7, ALL), hashlib.sha256(), []
    held = 0
    while held < 5:
        actions.append(env.expert_action().tolist())
        observation, *_, info = env.step(actions[-1])
        digest.update(observation.tobytes() + env.render_multiview()["wrist"].tobytes())
        held += info["state"][-1]
        assert len(actions) < 100
    output = subprocess.check_output(
        [sys.executable, "-c", REPLAY], input=json.dumps(actions), text=True, timeout=120
    )
    assert output.strip() == digest.hexdigest()
