"""Replays recorded episodes from their seeds, and measures the drift from the record."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np

from stable_world.checks.envs.trials import no_step
from stable_world.checks.findings import Finding, crash
from stable_world.core.actions import action_from_row
from stable_world.core.episode import EpisodeSpec, is_skipped, is_view
from stable_world.core.seeding import preserved_global_generators
from stable_world.data.lineage import built_in_env
from stable_world.data.reader import DatasetReader
from stable_world.data.reset_options import options_of
from stable_world.data.schema import NO_SEED
from stable_world.engine.envs.making import env_settings
from stable_world.engine.envs.slot import Slot, lone_slot
from stable_world.evaluate.tasks.distance import EXACT, Distance, distance
from stable_world.provenance.settings import action_repeat_of, differences
from stable_world.scenario import Scenario

_NAME = "replay"


def check_replay(
    reader: DatasetReader,
    episodes: np.ndarray,
    setup: Scenario | None,
    count: int,
    skip_keys: Sequence[str],
) -> Finding:
    """Replay ``count`` episodes, spread evenly. Without ``setup``, only on a built-in env."""
    seeds = reader.seeds()
    seeded = np.sort(episodes[seeds[episodes] != NO_SEED])
    if not count:
        return Finding(_NAME, "skipped", "Not asked for.")
    if not len(seeded) or not reader.action_columns:
        return Finding(_NAME, "skipped", "Not checked: a replay needs seeds and actions.")
    chosen = seeded[np.linspace(0, len(seeded) - 1, min(count, len(seeded))).astype(int)].tolist()
    recorded_env = reader.run_of(chosen[0]).get("env") or {}
    if setup is None and (built_in := built_in_env(reader.run_of(chosen[0]))):
        setup = Scenario(built_in[0], env_kwargs=built_in[1])
    if setup is None:
        named = (
            f"names {recorded_env['id']!r}, but" if "id" in recorded_env else "names no env, and"
        )
        message = (
            f"Not checked: the file {named} a file never chooses what code runs. Give the env."
        )
        return Finding(_NAME, "skipped", message)
    setup = setup.over({"action_repeat": action_repeat_of(reader.run_of(chosen[0]))})
    columns = [key for key in reader.kinds if not is_view(key) and not is_skipped(key, skip_keys)]
    if "test" in reader.run_of(chosen[0]).get("success_rule", {}):
        columns = [key for key in columns if key != "success"]  # An evaluation's, not the env's.
    with preserved_global_generators(), lone_slot(setup) as slot:
        changes = differences(recorded_env, env_settings(setup, slot.env, slot.own_space)["env"])
        advice = "Run check_env on the env, and compare package versions with the file's."
        if recorded_env and changes:
            advice = f"The env is not the recorded one: {'; '.join(changes)}."
        largest, has_frames = np.nan, any(map(is_view, reader.kinds))
        for episode in chosen:
            try:
                drift = _drift(reader, slot, episode, int(seeds[episode]), columns)
                if has_frames and any(share > EXACT for _, share, _ in drift):
                    with slot.drawing_every_step():
                        drift = _drift(reader, slot, episode, int(seeds[episode]), columns)
            except Exception as error:
                error.add_note(f"In episode {episode}. {advice}")
                return crash(_NAME, error)
            largest = np.fmax.reduce([largest, *(error for error, _, _ in drift)])
            for step, (gap, share, key) in enumerate(drift):
                if share > EXACT:
                    message = (
                        f"Episode {episode} leaves the record at step {step}, by {gap:.3g} in "
                        f"{key!r}. {advice}"
                    )
                    return Finding(_NAME, "failed", message, key, step, episode)
    if np.isnan(largest):
        return Finding(_NAME, "skipped", "Not checked: the file has no number that the env gives.")
    how = f"to within {largest:.3g}" if largest else "exactly"
    return Finding(_NAME, "passed", f"{len(chosen)} of {len(episodes)} episodes replayed {how}.")


def _drift(
    reader: DatasetReader, slot: Slot, episode: int, seed: int, columns: list[str]
) -> list[Distance]:
    """Each step's distance from the record. An env that has left it gets no further action."""
    spec = EpisodeSpec(episode, seed, options_of(reader, episode))
    actions = map(partial(action_from_row, slot.env.action_space), reader.recorded_actions(episode))
    played = slot.replay(spec, actions, no_step)
    first = next(played)
    shared = [key for key in columns if key in first or not reader.kinds[key].is_frame]
    recorded = reader.read_rows(reader.episode_rows(episode), shared)
    if slot.repeat:  # The recording's limit may be another, and have cut its last action short.
        slot.repeat.ignores_limit = True
        recorded = recorded[:-1] if recorded[-1].get("truncated") else recorded
    drift = []
    for stored, row in zip(recorded, chain([first], played), strict=False):
        drift.append(found := distance(row, stored))
        if found.share > EXACT:
            break
    return drift
