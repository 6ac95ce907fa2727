"""Runs one policy for many clients: in shared batches, and with each episode's state apart."""

import copy
import gc
import inspect
import itertools
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from stable_world.core.episode import EpisodeSpec
from stable_world.core.seeding import (
    Generators,
    derive_seed,
    glimpse_global_generators,
    seed_global_generators,
)
from stable_world.errors import UsageError
from stable_world.identity import identify_policy
from stable_world.policy.actor import Actor, Context, check_policy, gives_chunks
from stable_world.policy.base import Infos
from stable_world.policy.expert import ExpertPolicy
from stable_world.policy.replay import ReplayPolicy
from stable_world.policy.serving.messages import Envs, Request, Served, space_of
from stable_world.policy.serving.openpi import pack
from stable_world.policy.stateless import Stateless
from stable_world.provenance.settings import name_of

#: A policy that clients share has this many envs for each place in a batch.
_LANES_PER_ROW = 4


@dataclass(eq=False)
class Host:
    """The policy or a copy of it, bound to lanes that all have the same spaces."""

    actor: Actor
    #: Equal for clients that may share it.
    spaces: bytes
    free: list[int]
    #: What a snapshot of the policy leaves uncopied, by id.
    models: dict[int, object]
    #: False once a call for several clients could not have been taken back, or drew globally.
    merges: bool = True


@dataclass(eq=False)
class Session:
    """All that the server keeps for one connection."""

    host: Host | None = None
    #: The host's lane for each of the client's envs.
    lanes: list[int] = field(default_factory=list)
    episodes: dict[int, Context] = field(default_factory=dict)
    #: Its own state of the global generators.
    generators: Generators = field(default_factory=Generators)


@dataclass(eq=False)
class Call:
    session: Session
    #: None when the client has left.
    request: Request | None
    #: Gets each chunk with its outputs, and whether the policy drew from a global generator.
    answer: Future[tuple[list[Any], bool]] = field(default_factory=Future)


@dataclass
class _Work:
    """A call that has passed its checks."""

    call: Call
    host: Host
    infos: Infos
    #: By the host's lane.
    waiting: dict[int, Context]


class Batcher:
    """Clients with the same spaces share a policy that gives chunks. Others get copies of it."""

    def __init__(self, policy: Any, max_batch: int) -> None:
        check_policy(policy)
        if isinstance(policy, ExpertPolicy | ReplayPolicy):
            raise UsageError(
                f"{name_of(policy)} reads the envs themselves, so it cannot be served."
            )
        name, identity = getattr(policy, "name", None), identify_policy(policy)
        self._policy = policy
        self.served = Served(
            name if isinstance(name, str) else name_of(policy),
            identity,
            gives_chunks(policy),
            getattr(policy, "history_span", 1),
        )
        self.max_batch = max_batch
        self._hosts: list[Host] = []

    def answer(self, calls: Sequence[Call]) -> None:
        """Settle each. What goes wrong with one client's reaches no other."""
        alike: dict[object, list[_Work]] = {}
        for call in calls:
            if call.request is None:
                self._leave(call.session)
                continue
            try:
                work = self._admit(call, call.request)
                alike.setdefault((work.host, _layout(work.infos)), []).append(work)
            except Exception as error:
                self._fail(call, error)
        for batch in itertools.chain.from_iterable(map(self._batches, alike.values())):
            if len(batch) == 1 or not self._run_together(batch):
                for work in batch:
                    self._run_alone(work)

    def _admit(self, call: Call, request: Request) -> _Work:
        session, seeds, waiting = call.session, request.seeds, request.waiting
        if request.envs is not None:
            self._start_wave(session, request.envs, seeds)
        if session.host is None:
            raise UsageError("The server has no running episodes for this connection.")
        envs = range(len(session.lanes))
        if len(set(waiting)) < len(waiting) or not all(n in envs for n in (*waiting, *seeds)):
            raise UsageError(f"A request must name each env once, by a number below {len(envs)}.")
        rows = len(waiting if session.host.actor.gives_chunks else envs)
        for key, values in request.infos.items():
            if not isinstance(values, np.ndarray) or values.ndim < 2 or len(values) != rows:
                raise UsageError(f"The info {key!r} must be an array of ({rows}, steps, ...).")
        session.episodes |= {n: Context(n, EpisodeSpec(n, seed)) for n, seed in seeds.items()}
        contexts = {session.lanes[env]: session.episodes[env] for env in waiting}
        return _Work(call, session.host, request.infos, contexts)

    def _start_wave(self, session: Session, envs: Envs, seeds: dict[int, int]) -> None:
        if sorted(seeds) != list(range(envs.count)):
            raise UsageError(f"A wave needs a seed for each of its {envs.count} envs.")
        # A plain function may count on its rows, so only clients with one env share its batches.
        is_row = envs.count == 1 and _is_function_of_infos(self._policy)
        spaces, host = pack([envs.observations, envs.actions, is_row]), session.host
        if host is None or (host.spaces, len(session.lanes)) != (spaces, envs.count):
            self._leave(session)
            fitting = (n for n in self._hosts if n.spaces == spaces and len(n.free) >= envs.count)
            host = session.host = next(fitting, None) or self._new_host(envs, spaces, is_row)
            session.lanes, host.free = host.free[: envs.count], host.free[envs.count :]
        with session.generators:  # As a World seeds them.
            seed_global_generators(derive_seed(seeds[0], "global"))
            if not host.actor.gives_chunks:
                host.actor.begin([seeds[env] for env in range(envs.count)])

    def _new_host(self, envs: Envs, spaces: bytes, is_row: bool) -> Host:
        policy = Stateless(self._policy) if is_row else self._policy
        is_shared = gives_chunks(policy)
        if any(each.actor.policy is policy for each in self._hosts):
            policy = copy.deepcopy(policy, _torch_objects("Parameter"))
        count = max(envs.count, _LANES_PER_ROW * self.max_batch) if is_shared else envs.count
        lanes = SimpleNamespace(
            num_envs=count,
            single_observation_space=space_of(envs.observations),
            single_action_space=space_of(envs.actions),
        )
        actor = Actor(policy, lanes)
        if is_shared:
            actor.begin(range(count))
        models = _torch_objects("Module") if is_shared else {}
        models.pop(id(policy), None)
        self._hosts.append(Host(actor, spaces, list(range(count)), models | {id(lanes): lanes}))
        return self._hosts[-1]

    def _leave(self, session: Session) -> None:
        host, session.host, session.episodes = session.host, None, {}
        if host is not None:
            host.free = sorted(host.free + session.lanes)
            if len(host.free) == host.actor.envs.num_envs:
                self._hosts.remove(host)

    def _fail(self, call: Call, error: Exception) -> None:
        """The policy may have changed what it remembers of these episodes, so they end."""
        self._leave(call.session)
        call.answer.set_exception(error)

    def _batches(self, alike: list[_Work]) -> Iterator[list[_Work]]:
        batch: list[_Work] = []
        for work in alike:
            if batch and sum(len(each.waiting) for each in (*batch, work)) > self.max_batch:
                yield batch
                batch = []
            batch.append(work)
        yield batch

    def _run_together(self, batch: list[_Work]) -> bool:
        """False, with the policy as it was, unless the call went well for all of them."""
        host = batch[0].host
        if not host.merges:
            return False
        try:
            snapshot = copy.deepcopy(host.actor, dict(host.models))
        except Exception:  # An object's own __reduce__ may raise anything.
            host.merges = False
            return False
        infos = {key: np.concatenate([each.infos[key] for each in batch]) for key in batch[0].infos}
        waiting = {lane: copy.copy(n) for each in batch for lane, n in each.waiting.items()}
        try:
            with Generators():
                chunks, drew = _act(host.actor, infos, waiting)
        except Exception:  # Each is run alone next, and the one that caused it gets the error.
            host.actor = snapshot
            return False
        if drew:
            host.actor, host.merges = snapshot, False
            return False
        rest = iter(chunks)
        for each in batch:
            for context in each.waiting.values():
                context.is_new = False
            each.call.answer.set_result((list(itertools.islice(rest, len(each.waiting))), False))
        return True

    def _run_alone(self, work: _Work) -> None:
        actor, waiting = work.host.actor, list(work.waiting.items())
        size = self.max_batch if actor.gives_chunks else actor.envs.num_envs
        actor.envs.active_mask = np.isin(np.arange(actor.envs.num_envs), list(work.waiting))
        chunks: list[Any] = []
        drew = False
        try:
            with work.call.session.generators:
                for rows in (slice(first, first + size) for first in range(0, len(waiting), size)):
                    infos = {key: values[rows].copy() for key, values in work.infos.items()}
                    more, has_drawn = _act(actor, infos, dict(waiting[rows]))
                    chunks, drew = chunks + more, drew or has_drawn
        except Exception as error:
            self._fail(work.call, error)
        else:
            work.call.answer.set_result((chunks, drew))


def _act(actor: Actor, infos: Infos, waiting: dict[int, Context]) -> tuple[list[Any], bool]:
    before = glimpse_global_generators()
    chunks, outputs = actor.act(infos, waiting)
    pairs = [(chunk, next(outputs)[: len(chunk)] if outputs else []) for chunk in chunks]
    return pairs, before != glimpse_global_generators()[: len(before)]


def _layout(infos: Infos) -> object:
    return frozenset((key, values.dtype, values.shape[1:]) for key, values in infos.items())


def _is_function_of_infos(policy: object) -> bool:
    return inspect.isfunction(policy) and "active_mask" not in inspect.signature(policy).parameters


def _torch_objects(name: str) -> dict[int, object]:
    """A memo by which ``deepcopy`` shares all objects of this class of ``torch.nn``."""
    if (torch := sys.modules.get("torch")) is None:
        return {}
    kind = getattr(torch.nn, name)
    return {id(each): each for each in gc.get_objects() if issubclass(type(each), kind)}
