"""Datasets to and from Minari and LeRobot, through those libraries' own interfaces."""

from stable_world.bridges.lerobot import export_lerobot, import_lerobot
from stable_world.bridges.minari import export_minari, import_minari

__all__ = ["export_lerobot", "export_minari", "import_lerobot", "import_minari"]
