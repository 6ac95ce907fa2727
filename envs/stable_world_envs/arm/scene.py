"""The factors that both tasks share, and the MuJoCo model that their values make."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from stable_world import spaces

MJCF = Path(__file__).with_name("arm.xml")
CAMERA_TARGET = np.array([0.14, 0.0, 0.14])


def scalar(low: float, high: float, initial: float) -> spaces.Box:
    return spaces.Box(low, high, shape=(), init_value=initial)


def point(
    low: tuple[float, ...], high: tuple[float, ...], initial: tuple[float, ...]
) -> spaces.Box:
    return spaces.Box(np.array(low, np.float32), np.array(high, np.float32), init_value=initial)


def shared_factors() -> dict[str, spaces.Dict]:
    """In metres, degrees and N m. Strength and damping multiply the values in the MJCF."""
    groups: dict[str, dict[str, Any]] = {
        "arm": {
            "start_position": point((0.14, -0.18, 0.09), (0.3, 0.18, 0.18), (0.2, 0.0, 0.14)),
            "color": spaces.RGBBox(init_value=(70, 130, 220)),
            "strength": scalar(0.7, 1.3, 1.0),
            "damping": scalar(0.7, 1.4, 1.0),
            "friction": scalar(0.0, 0.2, 0.05),
        },
        "gripper": {"color": spaces.RGBBox(init_value=(255, 200, 50))},
        "table": {"color": spaces.RGBBox(init_value=(226, 218, 204))},
        "background": {"color": spaces.RGBBox(init_value=(215, 228, 245))},
        "light": {
            "intensity": scalar(0.25, 0.75, 0.55),
            "azimuth": scalar(-80, 80, -40),
            "elevation": scalar(50, 90, 68),
        },
        "camera": {
            "azimuth": scalar(-20, 20, 0),
            "elevation": scalar(35, 55, 45),
            "distance": scalar(0.85, 1.05, 0.88),
        },
    }
    return {name: spaces.Dict(members) for name, members in groups.items()}


def build_spec(values: Mapping[str, Any]) -> mujoco.MjSpec:
    """The arm and its surroundings, for the nested values of a variation space."""
    spec = mujoco.MjSpec.from_file(str(MJCF))
    for part in ("arm", "gripper", "object", "table", "background"):
        spec.material(part).rgba = [*(values[part]["color"] / 255), 1]

    arm = values["arm"]
    for actuator in spec.actuators[:-1]:
        for setting in (actuator.gainprm, actuator.biasprm, actuator.forcerange):
            setting *= float(arm["strength"])
        joint = spec.joint(actuator.target)
        joint.damping = joint.damping * float(arm["damping"])
        joint.frictionloss = float(arm["friction"])

    light = spec.light("sun")
    light.dir = -_direction(values["light"])
    light.pos = CAMERA_TARGET - 1.5 * light.dir
    light.diffuse = [values["light"]["intensity"]] * 3

    camera = spec.camera("overhead")
    backward = _direction(values["camera"])
    right = np.array([-backward[1], backward[0], 0]) / math.hypot(*backward[:2])
    camera.pos = CAMERA_TARGET + values["camera"]["distance"] * backward
    axes = np.column_stack((right, np.cross(backward, right), backward))
    mujoco.mju_mat2Quat(camera.quat, axes.ravel())
    return spec


def overwrite_model(model: mujoco.MjModel, source: mujoco.MjModel) -> None:
    """Copy every array of a model of the same structure, so that references stay valid.

    Compiling anew, unlike editing, also renews what MuJoCo derives from masses and sizes.
    """
    for name in dir(source):
        array = getattr(source, name)
        if isinstance(array, np.ndarray) and array.size and array.flags.writeable:
            getattr(model, name)[...] = array


def _direction(angles: Mapping[str, Any]) -> np.ndarray:
    """The unit vector at an azimuth from +x and an elevation above the table."""
    azimuth, elevation = math.radians(angles["azimuth"]), math.radians(angles["elevation"])
    level = math.cos(elevation)
    return np.array([level * math.cos(azimuth), level * math.sin(azimuth), math.sin(elevation)])
