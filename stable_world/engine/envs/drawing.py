"""Whether an env's episodes are the same without frames, and the frames that went undrawn."""

import copy
from dataclasses import replace

from stable_world.core.episode import EpisodeSpec, Row, is_view
from stable_world.core.seeding import (
    derive_seed,
    preserved_global_generators,
    seed_global_generators,
)
from stable_world.engine.envs.borrowed import glimpse_global_generators
from stable_world.engine.envs.slot import Slot

_STEPS = 12


def drawing_is_harmless(slot: Slot, spec: EpisodeSpec) -> bool:
    """Plays the start of an episode twice, with every frame and with only the last."""
    bare = slot.env.unwrapped
    if hasattr(bare, "_render_callback"):  # Gymnasium-Robotics, where it may show only on contact.
        return False
    space = copy.deepcopy(slot.env.action_space)
    space.seed(derive_seed(spec.seed, "drawing"))
    actions = [space.sample() for _ in range(_STEPS)]

    def play(first_drawn: int) -> tuple[list[Row], object]:
        seed_global_generators(0)
        rows = list(slot.play(replace(spec, start=None), actions, lambda n: n >= first_drawn))
        return rows, (bare.np_random.bit_generator.state, glimpse_global_generators())

    with preserved_global_generators():
        drawn, generators = play(0)
        undrawn, generators_undrawn = play(len(drawn) - 1)
    if _same(_views(drawn[0]), _views(drawn[-1])):
        return False  # Frames that never change get a warning, for which they must be seen.
    drawn, undrawn = ([*map(_unseen, rows[1:-1]), rows[-1]] for rows in (drawn, undrawn))
    return generators == generators_undrawn and _same(drawn, undrawn)


def lacks_frames(slot: Slot) -> bool:
    return bool(slot.spec and slot.actions) and not all(map(_views, slot.history.rows))


def draw_again(slot: Slot, spare: Slot) -> None:
    """Fill in the frames that the slot's history lacks, by playing its episode on another env."""
    assert slot.spec and slot.actions
    actions, slot.actions = slot.actions, None
    with preserved_global_generators():
        spare.begin(slot.spec)
        for left, action in enumerate(actions, 1 - len(actions)):
            spare.step(action, render=-left < slot.history.span)
    if _same(_views(spare.row), _views(slot.row)):  # Or it went otherwise.
        for row, again in zip(slot.history.rows, spare.history.rows, strict=True):
            row.update(_views(again))


def _same(one: object, other: object) -> bool:
    from gymnasium.utils.env_checker import data_equivalence  # Slow to import.

    return data_equivalence(one, other, exact=True)


def _views(row: Row) -> Row:
    return {key: value for key, value in row.items() if is_view(key)}


def _unseen(row: Row) -> Row:
    return {key: value for key, value in row.items() if not is_view(key)}
