"""Draws a pose of the arm's scene, on data of its own, so that physics is never touched."""

import math

import mujoco
import numpy as np
from PIL import Image

from stable_world.errors import UsageError, unknown_name
from stable_world_envs.arm.context import SHARED

QUALITIES = ("fast", "fine")
MAX_SIDE = 8192
#: Fast frames with a side shorter than this are drawn larger and averaged, to smooth their edges.
MIN_DRAWN_SIDE = 192
SHADOW_BRIGHTNESS = 0.62
SHADOW_HEIGHT = 3e-4  # metres above the table


class Cameras:
    """The cameras of one model. No GL is touched before the first frame."""

    def __init__(self, model: mujoco.MjModel, quality: str) -> None:
        if quality not in QUALITIES:
            raise unknown_name("quality", quality, QUALITIES)
        self._model, self._quality = model, quality
        self._data = mujoco.MjData(model)
        self._scene = mujoco.MjvScene(model, maxgeom=4 * model.ngeom)
        self._options, self._no_perturbation = mujoco.MjvOption(), mujoco.MjvPerturb()
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        if quality == "fast":
            model.vis.quality.shadowsize = model.vis.quality.offsamples = 0
            model.vis.quality.numslices, model.vis.quality.numstacks = 16, 6
            model.vis.quality.numquads = 1
            self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
            self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False

    def __reduce__(self) -> tuple[type, tuple[mujoco.MjModel, str]]:
        # MuJoCo cannot pickle a scene, and this one holds nothing between frames.
        return Cameras, (self._model, self._quality)

    def draw(self, qpos: np.ndarray, camera: str, shape: tuple[int, int]) -> np.ndarray:
        """An HWC uint8 frame of ``shape`` (height, width), with the joints at ``qpos``."""
        if max(shape) > MAX_SIDE:
            raise UsageError(f"Frames can be at most {MAX_SIDE} pixels a side, not {shape}.")
        fast = self._quality == "fast"
        scale = math.ceil(MIN_DRAWN_SIDE / max(shape)) if fast else 1
        height, width = scale * shape[0], scale * shape[1]
        self._arrange(qpos, camera)
        if fast:
            self._add_flat_shadows()
        if height > width:  # widen the view, which would otherwise lose its sides
            for eye in self._scene.camera:
                eye.frustum_top *= height / width
                eye.frustum_bottom *= height / width

        pixels = np.empty((height, width, 3), np.uint8)
        viewport = mujoco.MjrRect(0, 0, width, height)
        with SHARED.buffers(self._quality, self._model, height, width) as buffers:
            mujoco.mjr_render(viewport, self._scene, buffers)
            mujoco.mjr_readPixels(pixels, None, viewport, buffers)
        if scale > 1:
            pixels = np.asarray(Image.fromarray(pixels).reduce(scale))
        return pixels[::-1].copy()

    def _arrange(self, qpos: np.ndarray, camera: str) -> None:
        model, data = self._model, self._data
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)
        self._camera.fixedcamid = model.camera(camera).id
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            model, data, self._options, None, self._camera, everything, self._scene
        )

    def _add_flat_shadows(self) -> None:
        """Add each moving geom again, pressed onto the table along the light's rays.

        Shadows show how high things are. A shadow map costs software GL many times the frame.
        """
        model, data, scene = self._model, self._data, self._scene
        x, y, z = model.light_dir[0]
        press = np.array([[1, 0, -x / z], [0, 1, -y / z], [0, 0, 1e-5]])
        data.geom_xpos[:] = data.geom_xpos @ press.T + (0, 0, SHADOW_HEIGHT)
        data.geom_xmat[:] = (press @ data.geom_xmat.reshape(-1, 3, 3)).reshape(-1, 9)
        first = scene.ngeom
        moving = mujoco.mjtCatBit.mjCAT_DYNAMIC
        mujoco.mjv_addGeoms(model, data, self._options, self._no_perturbation, moving, scene)
        # All but black, and glowing in proportion: one even colour, whatever its normals.
        color = (*(model.material("table").rgba[:3] / 1000), 1)
        for shadow in scene.geoms[first : scene.ngeom]:
            shadow.rgba = color
            shadow.specular, shadow.emission = 0, 1000 * SHADOW_BRIGHTNESS
