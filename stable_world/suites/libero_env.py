"""One of LIBERO's tasks as a Gymnasium env, whose every episode is the first of a new one."""

import contextlib
import functools
import io
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from stable_world import gl
from stable_world.core.overrides import attribute
from stable_world.core.seeding import preserved_global_generators
from stable_world.errors import EnvError, MissingDependencyError, import_extra, whole_number
from stable_world.quirks.robosuite import Cameras, release_context
from stable_world.scenario import MAX_SIDE

_CAMERAS = {"agentview": "agentview_image", "wrist": "robot0_eye_in_hand_image"}
_PROPRIO = ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos")
#: Objects start in the air. Both protocols wait for them, with the hand still and open.
_SETTLING = [[0, 0, 0, 0, 0, 0, -1]] * 10
_MOST_PLACEMENTS = 100


class LiberoEnv(gym.Env):
    """It compiles its model once. LIBERO's own reset does so for each episode."""

    metadata = {"render_modes": [], "render_fps": 20}  # noqa: RUF012

    def __init__(self, suite: str, task: int, resolution: int = 256) -> None:
        side = whole_number("resolution", resolution, maximum=MAX_SIDE)
        frame = gym.spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(
            pixels=gym.spaces.Dict(dict.fromkeys(_CAMERAS, frame)),
            proprio=gym.spaces.Box(-np.inf, np.inf, (8,), np.float64),
        )
        self.action_space = gym.spaces.Box(-1, 1, (7,), np.float64)
        # The package's own files: the paths in LIBERO's config may be another installation's.
        listed, folders = listed_tasks(suite)[task], _module().get_default_path_dict()
        self._starts = _init_states(Path(folders["init_states"], suite, listed.init_states_file))
        gl.prefer_headless_gl()
        make = _module("envs").OffScreenRenderEnv
        with preserved_global_generators():
            np.random.seed(0)  # It places the objects as it is made, which can fail by chance.
            #: LIBERO's own ``OffScreenRenderEnv``.
            self.libero = make(
                bddl_file_name=str(Path(folders["bddl_files"], suite, listed.bddl_file)),
                camera_heights=side,
                camera_widths=side,
                hard_reset=False,
                ignore_done=True,  # Else it raises after 1,000 steps, whatever the limit.
            )
        self._task = task_env = self.libero.env
        self._samplers = list(task_env.object_property_initializers)
        self._site_colors = task_env.sim.model.site_rgba.copy()
        # It would visit each object's sensors 25 times a step.
        read = (*_CAMERAS.values(), *_PROPRIO)
        task_env._observables = {name: task_env._observables[name] for name in read}
        self._cameras, self._defers = Cameras(task_env), False

    def defer_cameras(self) -> dict[str, Callable[[], np.ndarray]]:
        self._defers = True
        return {f"pixels.{view}": functools.partial(self._draw, view) for view in _CAMERAS}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**32)) if seed is None else seed
        with self._cameras.deferred(), preserved_global_generators():
            np.random.seed(seed % 2**32)
            self._place()  # Init states leave out the fixtures, so these stay where it puts them.
            self.libero.set_init_state(self._starts[seed % len(self._starts)])
            for action in _SETTLING:
                raw = self._step(action)[0]
        return self._observation(raw), {"success": False}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        with self._cameras.deferred():
            raw, reward, success, _ = self._step(action)
        return self._observation(raw), reward, bool(success), False, {"success": bool(success)}

    def close(self) -> None:
        release_context(self._task)
        self._task.close()

    def _step(self, action: Any) -> tuple[dict[str, Any], float, bool, dict]:
        """LIBERO's step, without what it works out again although nothing has moved.

        Each substep finds contacts and inertias three times. The solver still runs as often, since
        each run starts from the last. Success is checked for the reward, and again for the end.
        """
        import mujoco

        task, sim, stage = self._task, self._task.sim, mujoco.mjtStage
        model, data, known = sim.model._model, sim.data._data, stage.mjSTAGE_NONE

        def forward() -> None:
            nonlocal known
            mujoco.mj_forwardSkip(model, data, known, False)
            known = stage.mjSTAGE_VEL

        def integrate() -> None:
            nonlocal known
            mujoco.mj_step2(model, data)
            known = stage.mjSTAGE_NONE

        with (
            attribute(sim, "forward", forward),
            attribute(sim, "step", integrate),
            attribute(task, "_check_success", functools.cache(task._check_success)),
        ):
            return task.step(action)

    def _observation(self, raw: dict[str, Any]) -> dict[str, Any]:
        from robosuite.utils.transform_utils import quat2axisangle

        position, quaternion, fingers = (raw[name] for name in _PROPRIO)
        return {
            "pixels": {} if self._defers else {view: self._draw(view) for view in _CAMERAS},
            "proprio": np.concatenate([position, quat2axisangle(quaternion), fingers]),
        }

    def _draw(self, view: str) -> np.ndarray:
        return np.ascontiguousarray(self._cameras.draw(_CAMERAS[view])[::-1, ::-1])

    def _place(self) -> None:
        """As LIBERO's reset, which also tries again, but after any error and even Ctrl-C."""
        from robosuite.utils.errors import RandomizationError

        task = self._task
        for rebuilds in range(1, _MOST_PLACEMENTS + 1):
            # Each build of the model adds these once more, and each takes a random number.
            task.object_property_initializers = self._samplers * (1 + rebuilds)
            self._as_if_rebuilt()
            with contextlib.suppress(RandomizationError), attribute(task.sim, "reset", lambda: 0):
                task.reset()
                return
        raise EnvError(f"LIBERO found no place for its objects in {_MOST_PLACEMENTS} tries.")

    def _as_if_rebuilt(self) -> None:
        """Take back all that earlier episodes have left, and that a new model would not have."""
        sim, gripper = self._task.sim, self._task.robots[0].gripper
        gripper.current_action = np.zeros(gripper.dof)
        sim.model.site_rgba[:] = self._site_colors  # A stove's glow.
        for fixture in self._task.fixtures_dict.values():
            body, xml = sim.model.body_name2id(fixture.root_body), fixture.get_obj()
            sim.model.body_pos[body] = xml.get("pos", "0 0 0").split()
            sim.model.body_quat[body] = xml.get("quat", "1 0 0 0").split()
        sim.reset()
        # A new simulator and its new renderer each do this, which moves the solver's warm start.
        sim.forward()
        sim.forward()


def listed_tasks(suite: str) -> list[Any]:
    """LIBERO's records of them, in its order. Its assets are downloaded now, if it lacks them."""
    benchmark = _module("benchmark").get_benchmark(suite)
    with contextlib.redirect_stdout(sys.stderr):
        assets = Path(_module().get_assets_path())
    if not assets.is_dir():
        raise MissingDependencyError(
            "LIBERO could not download its assets from the Hugging Face Hub. On a machine that "
            "reaches it, run: hf download lerobot/libero-assets --repo-type dataset --local-dir "
            f"assets. Then put that folder at {assets}."
        )
    with contextlib.redirect_stdout(io.StringIO()):
        return benchmark().tasks


def _module(name: str = "") -> ModuleType:
    # Its first import asks whether datasets should go to a folder of the user's choice.
    with attribute(sys, "stdin", io.StringIO("n\n")), contextlib.redirect_stdout(io.StringIO()):
        return import_extra(f"libero.libero.{name}".removesuffix("."), package="hf-libero")


def _init_states(path: Path) -> np.ndarray:
    """The file holds a NumPy array, which is read without running any code."""
    import torch

    rebuild: Any = np.empty(0).__reduce__()[0], "numpy.core.multiarray._reconstruct"
    with torch.serialization.safe_globals([rebuild, np.ndarray, np.dtype, type(np.dtype(float))]):
        return torch.load(path, weights_only=True)
