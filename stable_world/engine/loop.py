"""The stepping loop.

A wave is up to ``num_envs`` episodes that start together, each in a fixed lane. Where the policy
allows refill, a lane that is free takes the next episode at once, whatever its wave.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from time import perf_counter

from stable_world.core.actions import Chunks
from stable_world.core.episode import EpisodeSpec
from stable_world.core.seeding import (
    derive_seed,
    glimpse_global_generators,
    seed_global_generators,
    torch_generators,
)
from stable_world.engine.outputs import OutputKeeper
from stable_world.engine.protocol import Assignment, Envs
from stable_world.engine.time_spent import TimeSpent
from stable_world.episode import Episode
from stable_world.notices import warn
from stable_world.policy.actor import Actor, Context
from stable_world.policy.outputs import Outputs

Wave = Sequence[EpisodeSpec]
#: What the policy gave, and the seconds that it took.
_Answer = tuple[Chunks, Outputs | None, float]
#: Episodes wait in memory for those before them, and a kill loses them. So refill pauses this far
#: ahead of the oldest running episode, or when those that wait are this large.
MIN_EPISODES_AHEAD, WAVES_AHEAD, MAX_BYTES_AHEAD = 256, 16, 128 * 2**20


def run_episodes(
    actor: Actor, waves: Iterable[Wave], assignment: Assignment, time: TimeSpent
) -> Generator[Episode | None, None, None]:
    """Yield each episode in order, and None in between as a sign of life.

    The global generators are seeded for the policy; the caller preserves them.
    """
    needs = {key: getattr(actor, key) for key in ("reads_infos", "gives_chunks", "asks_expert")}
    envs: Envs = actor.envs.open(replace(assignment, **needs))
    keeper = OutputKeeper(new) if (new := assignment.make_output_sink) else None
    driver, queue = Driver(actor, envs, keeper), Queue(waves, actor.envs.num_envs)
    running: dict[int, Context] = {}
    try:
        while True:
            if starting := queue.admit(running, driver.refills):
                running |= starting
                driver.start(starting)
            if not running:
                return
            waiting, ended, lost = yield from envs.collect()
            for lane, episode in ended.items():
                if keeper:
                    keeper.finish(lane, episode)
                queue.finish(running.pop(lane), episode)
            if lost and driver.refills:
                queue.put_back([running.pop(lane) for lane in sorted(lost)])
            elif lost:  # The policy's draws depend on the whole wave.
                envs.stop()
                running.clear()
                queue.put_back(queue.wave)
            elif ended:  # Free lanes are filled before the next call.
                yield from queue.next_in_order()
            else:
                driver.play(waiting, running)
                yield None
    finally:
        envs.stop()
        time.add(envs.time)


class Queue:
    """The episodes that have yet to start, and those that wait for earlier ones to end."""

    def __init__(self, waves: Iterable[Wave], lanes: int) -> None:
        self._waves, self._lanes = iter(waves), lanes
        #: The latest that was taken.
        self.wave: list[Context] = []
        self._unstarted: deque[Context] = deque()
        self._finished: dict[int, Episode] = {}
        self._taken = self._given = self._bytes = 0

    def admit(self, running: Mapping[int, Context], refills: bool) -> dict[int, Context]:
        """An episode for each free lane; or without refill a wave, once all lanes are free."""
        starting: dict[int, Context] = {}
        if len(running) == self._lanes or (running and not refills):
            return starting
        for lane in range(self._lanes):
            if lane not in running:
                is_idle = not (running or starting)
                if not self._unstarted and (is_idle or (refills and self._has_room())):
                    self._take_wave()
                if not self._unstarted:
                    break
                starting[lane] = self._unstarted.popleft()
        return starting

    def put_back(self, lost: Sequence[Context]) -> None:
        self._unstarted.extendleft(replace(each, is_new=True) for each in reversed(lost))

    def finish(self, context: Context, episode: Episode) -> None:
        if context.number >= self._given and context.number not in self._finished:
            self._finished[context.number] = episode
            self._bytes += episode.nbytes

    def next_in_order(self) -> Iterator[Episode]:
        while episode := self._finished.pop(self._given, None):
            self._given += 1
            self._bytes -= episode.nbytes
            yield episode

    def _has_room(self) -> bool:
        most = max(MIN_EPISODES_AHEAD, WAVES_AHEAD * self._lanes)
        return self._taken - self._given + self._lanes <= most and self._bytes < MAX_BYTES_AHEAD

    def _take_wave(self) -> None:
        self.wave = [Context(*each) for each in enumerate(next(self._waves, ()), self._taken)]
        self._unstarted += self.wave
        self._taken += len(self.wave)


class Driver:
    """Seeds the policy for each wave, and calls it. Its first call decides on refill.

    Only waves repeat for a policy that draws from a global generator, as it then has a new seed and
    the same batches wherever a job is taken up.
    """

    def __init__(self, actor: Actor, envs: Envs, keeper: OutputKeeper | None) -> None:
        self._actor, self._envs, self._pool, self._keeper = actor, envs, actor.envs, keeper
        self._lanes = range(self._pool.num_envs)
        self.refills = False
        #: Whether the policy may be refilled, and has not drawn from a global generator so far.
        self._is_watched = actor.refills and envs.refills and len(self._lanes) > 1
        #: Those of a wave that the policy has yet to be told of.
        self._seeds: list[int] = []
        #: The lanes of the last call and their episodes. A simulator's are many, and seldom change.
        self._last: tuple[Sequence[int], dict[int, Context]] = (), {}

    def start(self, starting: Mapping[int, Context]) -> None:
        self._last = (), {}
        if self._keeper:
            self._keeper.start(starting)
        if not self.refills:
            seeds = [each.spec.policy_seed for each in starting.values()]
            self._seeds = seeds + [seeds[0] + lane for lane in self._lanes[len(seeds) :]]
            self._seed_wave()
        self._envs.start({lane: each.spec for lane, each in starting.items()})

    def play(self, lanes: Sequence[int], running: Mapping[int, Context]) -> None:
        actor, time, stacking = self._actor, self._envs.time, perf_counter()
        if lanes != self._last[0]:
            self._last = lanes, {lane: running[lane] for lane in lanes}
        waiting = self._last[1]
        try:
            chunks, outputs, seconds = (self._first_call if self._seeds else self._call)(waiting)
        except Exception as error:
            error.add_note(f"In the policy, on the batch that holds {running[lanes[0]]}.")
            raise
        time.policy += perf_counter() - stacking
        time.calls += 1
        time.rows += len(waiting)
        time.chunk_calls += len(chunks[0]) > 1
        time.wave_rows += len(self._lanes) if self._envs.refills and not actor.refills else 0
        self._envs.play(lanes, chunks, seconds)
        if self._keeper:
            self._keeper.add(lanes, chunks, outputs)

    def _seed_wave(self, is_apart: bool = False) -> None:
        seed = derive_seed(self._seeds[0], "apart") if is_apart else self._seeds[0]
        seed_global_generators(seed if is_apart else derive_seed(seed, "global"))
        self._pool.seed_action_spaces(seed)

    def _first_call(self, waiting: Mapping[int, Context]) -> _Answer:
        if self._pool.borrows:  # Else it would draw the very numbers of the first episode's start.
            self._seed_wave(is_apart=True)
        seeded = torch_generators()
        self._actor.begin(self._seeds)
        answer = self._call(waiting)
        if len(torch_generators()) > len(seeded):  # It has loaded some, too late for their seed.
            self._seed_wave()
            return self._first_call({n: replace(each, is_new=True) for n, each in waiting.items()})
        self._seeds, self.refills = [], self._is_watched
        return answer

    def _call(self, waiting: Mapping[int, Context]) -> _Answer:
        actor = self._actor
        shown = list(waiting) if actor.gives_chunks else self._lanes
        infos = self._envs.infos(shown) if actor.reads_infos else {}
        before = self._is_watched and glimpse_global_generators()
        began = perf_counter()
        chunks, outputs = actor.act(infos, waiting)
        seconds = perf_counter() - began
        if before and before != glimpse_global_generators()[: len(before)]:
            self._is_watched = False
            if self.refills:
                warn(
                    "late_global_draw",
                    "The policy drew from a global generator, but not in its first call, so its "
                    "episodes depend on num_envs, workers and interruptions. Draw from the "
                    "episode's own generator, as sw.policy.Stateless offers, or set its refills to "
                    "False.",
                )
        return chunks, outputs, seconds
