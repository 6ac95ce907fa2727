"""A storage benchmark in three steps: ``prepare`` an experiment, ``run`` backends, ``compare``."""

from stable_world.benchmark.comparing import compare
from stable_world.benchmark.definition import Definition
from stable_world.benchmark.preparing import prepare
from stable_world.benchmark.running import run

__all__ = ["Definition", "compare", "prepare", "run"]
