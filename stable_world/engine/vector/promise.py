"""Finds out how a simulator takes seeds, and what follows from them."""

import copy
import hashlib

import numpy as np

from stable_world.core.seeding import (
    derive_seed,
    preserved_global_generators,
    seed_global_generators,
)
from stable_world.core.values import batch_of
from stable_world.engine.envs.pool import SeedPromise
from stable_world.engine.vector.simulator import SeedForm, Simulator

_STEPS = 8
_SEED = 1000


def settle_seeding(simulator: Simulator) -> SeedPromise:
    """Set the simulator's ``seed_form``, and say which promise a few short episodes bear out."""
    if simulator.seed_form == "new":
        return "episode"
    with preserved_global_generators():
        _find_form(simulator, ["list", "array", "first"])
        first = _traces(simulator, _SEED)
        if first != _traces(simulator, _SEED):
            if not simulator.takes_seed:
                return "none"
            simulator.seed_form = "new"
            if (first := _traces(simulator, _SEED)) != _traces(simulator, _SEED):
                return "none"
        return "episode" if first[1:] == _traces(simulator, _SEED + 1)[:-1] else "batch"


def _find_form(simulator: Simulator, forms: list[SeedForm]) -> None:
    """Each simulator refuses a form in its own way. A real fault comes again with the last."""
    simulator.seed_form, *others = forms
    try:
        simulator.reset(range(simulator.num_envs), None)
    except Exception:
        if not others:
            raise
        _find_form(simulator, others)


def _traces(simulator: Simulator, first_seed: int) -> list[bytes]:
    """A fingerprint of each env's first observations, under actions that are the same for all."""
    count, space = simulator.num_envs, copy.deepcopy(simulator.action_space)
    space.seed(0)
    seed_global_generators(derive_seed(first_seed, "global"))  # As for a wave.
    rows = simulator.reset(range(first_seed, first_seed + count), None)
    traces, live = [hashlib.sha256() for _ in range(count)], np.arange(count)
    for step in range(_STEPS + 1):
        for values in [rows.values[key] for key in rows.observed if key in rows.values]:
            if values.dtype != object:
                for env, value in zip(live, values, strict=True):
                    traces[env].update(value.tobytes())
        live = live[~(rows.values["terminated"] | rows.values["truncated"])]
        if step == _STEPS or not len(live):
            break
        rows = simulator.step(batch_of(space, [space.sample()] * count), live)
    return [trace.digest() for trace in traces]
