"""Decides which saved episodes a job may use again.

Their settings must be the job's. All else must be known to be the same, or the user must say so.
"""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from stable_world import identity
from stable_world.core.progress import notify
from stable_world.core.seeds_and_options import seed_of
from stable_world.engine.parts import leaves_doubt
from stable_world.episode import Episode
from stable_world.errors import UsageError
from stable_world.evaluate.kept import writing
from stable_world.evaluate.kept.sink import covers
from stable_world.evaluate.logs.log import Head, Log
from stable_world.evaluate.logs.store import FileStore, Store
from stable_world.evaluate.player import Player
from stable_world.evaluate.results import Cell
from stable_world.notices import warn
from stable_world.provenance.policies import as_released
from stable_world.provenance.records import EvaluationRecord
from stable_world.provenance.settings import differences

#: Saved episodes may differ from the job's in these settings, or are checked for them elsewhere.
_UNCOMPARED = {"episodes", "early_stop_budget", "seed", "num_envs"}
_UNCOMPARED |= {"versions", "scenario", "identity"}
_VOUCH = "To use its episodes all the same, pass same_policy=True (--same-policy)."
_STATE = " A policy with a `version` is known by that from then on."


@dataclass
class Reuse:
    """Finds the saved episodes of one job's cells."""

    store: Store
    same_policy: bool
    #: Whether the user gave ``record``.
    is_record_asked: bool
    #: The logs that those of this job make needless.
    replaced: set[Path] = field(default_factory=set)
    #: How many cells took episodes on the user's word alone.
    vouched: int = 0

    def begin(self, cell: Cell, player: Player, head: Head, *, may_reseed: bool) -> Log:
        """The cell's log, with all that fits of the best earlier one but for failed episodes.

        With ``may_reseed``, it takes the seed of one whose call gave none either.
        """
        reasons: list[str] = []
        fitting = [*self._fitting(cell, player, head, may_reseed, reasons)]
        for saved in _best_first(fitting, head):
            seed = saved.head.seed if may_reseed and saved.head.is_unseeded else head.seed
            own = replace(player, seed=seed)
            if not (episodes := _usable(saved, own)):
                continue
            path = saved.dataset if head.record else None
            if path and not (episodes := writing.intact(path, episodes)):
                reasons.append(f"{path}, which had the saved episodes, cannot be read.")
                continue
            then = saved.head.settings
            is_sure = self.same_policy or not leaves_doubt(then, own.engine, own.parts())
            if is_sure or own.repeats(episodes):
                try:
                    return self._taken_over(cell, own, head, saved, fitting, episodes)
                except OSError:
                    if path is None or path.exists():
                        raise
                    continue  # Another job has just used it up.
            words = (
                "Starting afresh: the policy does not repeat the episodes in {log}. It or the env "
                f"has changed, or draws randomness that does not follow the seed. {_VOUCH}"
            )
            warn("not_repeated", words, log=saved.path)
            reasons.clear()
        if reasons and isinstance(self.store, FileStore):
            warn("starting_afresh", "Starting afresh: {reason}", reason=reasons[0])
        elif reasons:
            notify(f"Starting afresh: {reasons[0]}", player.engine.verbose)
        return Log(head, self.store.path_for(cell, None))

    def saved_from(
        self, cell: Cell, player: Player, head: Head, seed: int
    ) -> list[EvaluationRecord]:
        """The settings of the logs that would fit the cell if it began at this seed."""
        fitting = self._fitting(cell, player, replace(head, seed=seed), False, [])
        return [each.head.settings for each in fitting]

    def _taken_over(
        self,
        cell: Cell,
        player: Player,
        head: Head,
        saved: Log,
        fitting: list[Log],
        episodes: dict[int, Episode],
    ) -> Log:
        settings, then = head.settings | player.settings(), saved.head.settings.get("identity")
        if then is None and player.has_tasks:
            player.restore_again(episodes)
        if self.same_policy and (then is None or _doubt(saved.head, head)):
            # The user's word holds for this call. A later one without it does not know either.
            now, known = settings["identity"], then or {}
            settings["identity"] = {k: v if known.get(k) == v else None for k, v in now.items()}
            self.vouched += 1
        settings["identity"] = identity.with_files_read(settings["identity"], then or {})
        twins = {
            each.path
            for each in fitting
            if each.path and each.head.count <= head.count and each.head.seed == saved.head.seed
            if each.head.settings.get("identity") == then and covers(head.record, each.head.record)
        }
        self.replaced |= twins
        path = self.store.path_for(cell, saved.path if saved.path in twins else None)
        log = Log(replace(head, settings=settings, seed=player.seed), path)
        log.notices += saved.notices
        for episode in self._with_rows(log, saved, [episodes[n] for n in sorted(episodes)]):
            log.add(episode)
        return log

    def _with_rows(self, log: Log, saved: Log, episodes: list[Episode]) -> list[Episode]:
        """Give the log a dataset of just these episodes: the saved one, or else a copy."""
        source, target = saved.dataset, log.dataset
        if source is None or target is None:
            log.head = replace(
                log.head, record=False, dataset="", is_inherited=saved.head.predates_rows
            )
            return [replace(each, number=None) for each in episodes]
        is_alike = log.head.record == saved.head.record
        if is_alike and self.store.is_alone and writing.holds_just(source, episodes):
            log.head = replace(log.head, dataset=source.name)
            return episodes
        return writing.copied(source, target, episodes, log.head.record == "all")

    def _lacks_rows(self, saved: Head, head: Head) -> bool:
        """Scores are worth more than the videos of a report, or rows that no release could keep."""
        is_released = saved.predates_rows and not self.is_record_asked
        return self.store.keeps and not is_released and not covers(saved.record, head.record)

    def _fitting(
        self, cell: Cell, player: Player, head: Head, may_reseed: bool, reasons: list[str]
    ) -> Iterator[Log]:
        """The logs of no running job that could be this one's, the newest first."""
        has_own_limit = player.engine.pool.setup.max_episode_steps is None
        own_limit = head.settings["max_episode_steps"] if has_own_limit else None
        # A folder that jobs share is full of others' logs, which are nothing to speak of.
        is_own = self.store.keeps or isinstance(self.store, FileStore)
        for path, saved in self._heads(cell, own_limit):
            is_reseeded = may_reseed and saved.is_unseeded and saved.count == head.count
            asked = replace(head, seed=saved.seed) if is_reseeded else head
            if found := _differences(saved, asked, player):
                reasons += [f"{path} is of another evaluation ({'; '.join(found)})."] * is_own
            elif not self.same_policy and (doubt := _doubt(saved, head)):
                mend = _VOUCH + _STATE * ("policy" in doubt)
                reasons.append(f"{doubt} since {path} was saved. {mend}")
            elif self._lacks_rows(saved, head):
                reasons.append(f"{path} was run with record={saved.record}. Pass that to use it.")
            elif not self.store.is_running(path):
                with contextlib.suppress(FileNotFoundError):  # Another job has just used it up.
                    yield Log.read(path, own_limit)

    def _heads(self, cell: Cell, own_limit: int | None) -> list[tuple[Path, Head]]:
        found = {}
        for path in self.store.earlier_logs(cell, self.same_policy):
            try:
                found[path.stat().st_mtime_ns, path] = Head.read(path, own_limit)
            except (UsageError, OSError):
                if path == self.store.root:  # The user named this very file.
                    raise
        return [(path, found[time, path]) for time, path in sorted(found, reverse=True)]


def _differences(saved: Head, head: Head, player: Player) -> list[str]:
    """Either job may have asked for more episodes than the other."""

    def compared(settings: EvaluationRecord, videos: str | None) -> dict[str, object]:
        return {k: v for k, v in settings.items() if k not in _UNCOMPARED} | {"videos": videos}

    for index in range(min(saved.count, head.count)):
        if (then := seed_of(saved.seed, index)) != (now := seed_of(head.seed, index)):
            return [f"the seed of episode {index} was {then}, and is now {now}"]
    own = head.settings | player.starts.settings(saved.seed, saved.count)
    stored = saved.settings.copy()
    if "identity" not in stored:
        own["policy"] = as_released(player.policy, stored["policy"])
    elif not ("weights" in stored["policy"] and "weights" in own["policy"]):  # Workers load them.
        stored["policy"], own["policy"] = (n["policy"] | {"weights": ""} for n in (stored, own))
    return differences(compared(stored, saved.videos), compared(own, head.videos))


def _doubt(saved: Head, head: Head) -> str:
    """Earlier releases stored no identity. Their logs get the spot check in its place."""
    if (then := saved.settings.get("identity")) is None:
        return ""
    upgrade = identity.why_upgraded(saved.settings.get("versions", {}), head.settings["versions"])
    return upgrade or identity.why_not_same(then, head.settings["identity"])


def _best_first(newest_first: list[Log], head: Head) -> list[Log]:
    """Those known to be the same. Then the longest since the last finished one, and the newest."""

    def longest_first(logs: Iterator[Log]) -> list[Log]:
        return sorted(logs, key=lambda log: -len(log.episodes))

    known = (n for n in newest_first if "identity" in n.head.settings and not _doubt(n.head, head))
    recent = itertools.takewhile(lambda log: log.end is None, newest_first)
    return list(dict.fromkeys([*longest_first(known), *longest_first(recent), *newest_first]))


def _usable(saved: Log, player: Player) -> dict[int, Episode]:
    """Those that did not fail, and whose video is still the one that was made of them."""
    episodes = {n: e for n, e in saved.episodes.items() if n < player.starts.count and not e.error}
    if saved.head.videos is None or saved.path is None:
        return episodes
    written, videos = saved.path.stat().st_mtime_ns, map(saved.head.video_of, episodes.values())
    are_intact = (path.exists() and path.stat().st_mtime_ns <= written for path in videos)
    return dict(itertools.compress(episodes.items(), are_intact))
