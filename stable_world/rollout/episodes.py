"""Checks the arguments that say which episodes to run."""

import copy
from collections.abc import Mapping
from typing import Any

from stable_world.errors import UsageError, whole_number
from stable_world.progress import notify
from stable_world.seeding import fresh_seed

MAX_SEED = 2**62
MAX_EPISODES = 2**31 - 1


def checked_count(episodes: Any) -> int:
    count = whole_number("episodes", episodes)
    if count > MAX_EPISODES:
        raise UsageError(f"episodes must be at most {MAX_EPISODES}, not {count}.")
    return count


def checked_seed(seed: Any) -> int | None:
    if seed is not None and whole_number("seed", seed, 0) > MAX_SEED:
        raise UsageError(f"seed must be at most 2**62, not {seed}.")
    return None if seed is None else int(seed)


def drawn_seed(verbose: int) -> int:
    seed = fresh_seed()
    notify(f"No seed was given; using seed={seed}.", verbose)
    return seed


def checked_options(options: Any) -> Any:
    """A copy of the reset options that every episode gets."""
    if options is not None and not isinstance(options, Mapping):
        raise UsageError(
            f"options must be one dict for all episodes, not a {type(options).__name__}: "
            "options for each env would make the episodes depend on num_envs."
        )
    return copy.deepcopy(options)
