"""A policy that runs on a server."""

import functools
import random
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from stable_world.core.episode import Row
from stable_world.core.seeding import fresh_seed
from stable_world.errors import UsageError, unknown_name
from stable_world.identity import is_acting
from stable_world.policy.adapters.instructions import HOW_TO_INSTRUCT, Instructions
from stable_world.policy.base import ChunkedPolicy, Infos
from stable_world.policy.outputs import checked_chunk_size
from stable_world.policy.serving import openpi
from stable_world.policy.serving.client import Client
from stable_world.policy.serving.messages import OURS, Envs, Request, Served, described, stacked


class RemotePolicy(ChunkedPolicy):
    """A policy server that speaks openpi's protocol. It needs the ``remote`` extra.

    The requests of all waiting envs are in flight at once. ``stable-world serve`` also gets each
    episode's seed and tells its policy's identity, so that policy repeats, resumes and may have
    memory. Any other server gets one env's latest step in each request, and must keep no state.

    Args:
        url: Such as ``"ws://localhost:8000"``.
        inputs: The info key for each of the server's, as in ``{"observation/image": "pixels"}``,
            or a function from one env's info to the request. By default, all numbers and text
            under their own keys, and ``task`` as ``prompt`` too; on LIBERO, what openpi's own
            evaluation sends; and to ``stable-world serve``, the infos as they are.
        actions_per_chunk: Carry out only this many of each answer's ``actions``. With the default
            request on LIBERO it is 5, as in openpi's evaluation.
        timeout: The seconds to wait for a connection, also after one broke, and for each answer.
        api_key: Sent as openpi's client sends it, and never stored with a dataset or a result. By
            default, the environment variable ``STABLE_WORLD_API_KEY``.
        version: Names what the server serves, such as its checkpoint. Unless the server is
            ``stable-world serve``, saved episodes are used again only under the same version.

    Raises:
        PolicyServerError: If the server is out of reach, is silent or raises. The message has
            the server's own text.
        UsageError: In a job, if a request's ``prompt`` is empty and the env gave no ``task``.
    """

    #: Whether a finished env may start its next episode while others run.
    refills = True

    def __init__(
        self,
        url: str,
        inputs: Mapping[str, str] | Callable[[Row], Mapping[str, object]] | None = None,
        actions_per_chunk: int | None = None,
        *,
        timeout: float = 120,
        api_key: str | None = None,
        version: str | None = None,
    ) -> None:
        if not (inputs is None or callable(inputs) or isinstance(inputs, Mapping)):
            raise UsageError(f"inputs is a dict of info keys or a function, not {inputs!r}.")
        super().__init__()
        self.inputs, self.actions_per_chunk = inputs, checked_chunk_size(actions_per_chunk)
        self._version, self._name, self._instructions = version, "", Instructions()
        self._client = Client(url, timeout, api_key)
        weakref.finalize(self, self._client.close)

    @property
    def version(self) -> str | None:
        """The given version, with the identity that ``stable-world serve`` tells of its policy.

        :meta private:
        """
        served = self._met()
        known = (self._version, served and served.identity)
        return " ".join(str(each) for each in known if each is not None) or None

    @version.setter
    def version(self, version: str | None) -> None:
        self._version = version

    @property
    def name(self) -> str:
        """That of the policy behind ``stable-world serve``, or else the server's address.

        :meta private:
        """
        return self._name or (served.name if (served := self._met()) else self._client.address)

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def history_span(self) -> int:
        """How many steps of a dataset's episode the served policy reads at a task's start.

        :meta private:
        """
        return self._served.history_span if self._served else 1

    @functools.cached_property
    def _served(self) -> Served | None:
        """What the job began with. None for a server that is not ours."""
        return self._now_served()

    def _met(self) -> Served | None:
        if not is_acting():  # Between jobs, another policy may have taken the server's place.
            self._served = self._now_served()
        return self._served

    def _now_served(self) -> Served | None:
        metadata = self._client.metadata()
        is_ours = isinstance(metadata, dict) and OURS in metadata
        return msgspec.convert(metadata[OURS], Served) if is_ours else None

    def settings(self) -> dict[str, object]:
        """What is stored with datasets and results, and must match on resume.

        :meta private:
        """
        return {"inputs": self.inputs, "actions_per_chunk": self.actions_per_chunk}

    def _identified_by(self) -> dict[str, object] | None:
        return None if self._version is None else {"version": self._version, **self.settings()}

    def close(self) -> None:
        """Hang up. The next job connects again."""
        self._client.close()

    def set_env(self, env: Any) -> None:
        super().set_env(env)
        if self._served and not self._served.gives_chunks:
            self.refills = False
        # For a loop of the user's own that never calls reset.
        self.reset([fresh_seed() for _ in range(env.num_envs)])

    def reset(self, seeds: Sequence[int]) -> None:
        #: What the server has yet to hear of.
        self._seeds: dict[int, int] = {}
        self._starts_wave = True
        super().reset(seeds)

    def reset_envs(self, seeds: Mapping[int, int]) -> None:
        super().reset_envs(seeds)
        self._instructions.forget(seeds)
        self._seeds.update({int(env): int(seed) for env, seed in seeds.items()})

    def get_chunks(self, infos: Infos, envs: list[int]) -> Any:
        if self._served:
            return self._ask_ours(infos, envs, envs)
        requests = self._requests(infos, envs)
        is_libero = self.inputs is None and requests[0].keys() == openpi.LIBERO_KEYS.keys()
        most = self.actions_per_chunk or (openpi.LIBERO_STEPS if is_libero else None)
        return [self._chunk(answer)[:most] for answer in self._client.ask(requests)]

    def _chunks_for(self, infos: Infos, envs: list[int]) -> Any:
        if self._served is None or self._served.gives_chunks:
            return super()._chunks_for(infos, envs)
        return self._ask_ours(infos, range(self.env.num_envs), envs)

    def _ask_ours(self, infos: Infos, shown: Sequence[int], waiting: list[int]) -> Any:
        infos = infos if self.inputs is None else stacked(self._requests(infos, shown))
        request = Request(openpi.with_objects(infos), list(map(int, waiting)), self._seeds)
        if self._starts_wave:
            if self._now_served() != self._served:
                raise self._client.error("has changed its policy since the job began.")
            both = self.env.single_observation_space, self.env.single_action_space
            request.envs = Envs(self.env.num_envs, *map(described, both))
        answer = self._client.ask_once({OURS: request})
        self._seeds, self._starts_wave = {}, False
        if answer["drew"]:  # From a global generator. So do we, for the World to run it in waves.
            random.random()
        chunks = [chunk[: self.actions_per_chunk] for chunk in answer["chunks"]]
        outputs = answer.get("outputs", ())
        if not any(outputs):
            return chunks
        # The server may have answered in several batches, of which only some had outputs.
        return chunks, (rows or [{}] * len(c) for rows, c in zip(outputs, chunks, strict=True))

    def _requests(self, infos: Infos, envs: Sequence[int]) -> list[Mapping[str, object]]:
        return [self._instructed_request(infos, row, env) for row, env in enumerate(envs)]

    def _instructed_request(self, infos: Infos, row: int, env: int) -> Mapping[str, object]:
        step = {key: value[row, -1] for key, value in infos.items()}
        task = self._instructions.of(env, infos, row)
        request = self._request(step if task is None else step | {"task": task})
        # openpi's server refuses a missing prompt itself, but acts on an empty one.
        if task is None and "prompt" in request and _is_blank(request["prompt"]):
            raise UsageError(
                "The prompt for the server is empty. Put the instruction in the request that "
                f"inputs= makes, {HOW_TO_INSTRUCT}. Leave 'prompt' out for the server's own."
            )
        return request

    def _request(self, row: Row) -> Mapping[str, object]:
        if callable(self.inputs):
            return dict(self.inputs(row))
        if self.inputs is None:
            prompt = {"prompt": row["task"]} if isinstance(row.get("task"), str) else {}
            own = prompt | {key: value for key, value in row.items() if _can_be_sent(value)}
            return openpi.libero_request(row) or own
        for key in self.inputs.values():
            if key not in row:
                raise unknown_name("info key", key, row)
        return {name: row[key] for name, key in self.inputs.items()}

    def _chunk(self, answer: object) -> list[object]:
        if not isinstance(answer, dict) or "actions" not in answer:
            found = f"the keys {list(answer)}" if isinstance(answer, dict) else repr(answer)[:200]
            raise self._client.error(f"answered with {found}, and no 'actions'.")
        actions, shape = np.asarray(answer["actions"]), self.env.single_action_space.shape
        chunk = actions[None] if actions.shape == shape else actions
        if chunk.shape[1:] != shape or not chunk.ndim or not len(chunk):
            raise UsageError(
                f"The server gave actions of shape {actions.shape}, which is no chunk of actions "
                f"in {self.env.single_action_space}. Adapt the env's actions in a pre_wrapper."
            )
        return list(chunk)


def _is_blank(prompt: object) -> bool:
    return prompt is None or (isinstance(prompt, str) and not prompt.strip())


def _can_be_sent(value: object) -> bool:
    is_numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
    return is_numeric or isinstance(value, str)
