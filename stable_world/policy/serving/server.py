"""A websocket server for openpi's protocol. Each connection has a thread; the policy has one."""

import contextlib
import hmac
import ipaddress
import queue
import socket
import threading
import time
import traceback
from collections.abc import Iterator
from concurrent import futures
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from loguru import logger

from stable_world.core.seeding import fresh_seed
from stable_world.errors import StableWorldError, UsageError, import_extra, whole_number
from stable_world.policy.serving.batching import Batcher, Call, Session
from stable_world.policy.serving.messages import OURS, Envs, Request, stacked
from stable_world.policy.serving.openpi import (
    KEY_VARIABLE,
    PIECE_BYTES,
    authorization,
    pack,
    unpack,
)

if TYPE_CHECKING:
    from websockets import http11
    from websockets.sync.server import ServerConnection

#: A batch waits for the clients of the last one, for this share of the time that it took.
_PATIENCE = 0.2
#: A client that answers no ping for this many seconds is dropped, with its episodes.
_SILENT_SECONDS = 600


@dataclass
class Server:
    """Checks its settings when it is made, before a model is loaded."""

    host: str
    port: int
    max_batch: int
    max_request_mb: int

    def __post_init__(self) -> None:
        import_extra("websockets.sync.server", "remote")
        whole_number("--port", self.port, 0, 65535)
        whole_number("--max-batch", self.max_batch)
        whole_number("--max-request-mb", self.max_request_mb)
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise UsageError(f"--host {self.host!r} is no address ({error}).") from error
        first: tuple[Any, ...] = min(found)  # IPv4, if it has both kinds.
        self._family, self._address = first[0], first[-1]
        self._key = authorization()
        if not (self._key or ipaddress.ip_address(self._address[0]).is_loopback):
            raise UsageError(
                f"Other machines could reach {self.host}, so the server needs an API key. Put a "
                f"secret in the environment variable {KEY_VARIABLE}, here and for each client."
            )
        self._calls: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._ended: futures.Future[Any] = futures.Future()

    @contextlib.contextmanager
    def listening(self, policy: Any) -> Iterator[str]:
        """Gives the url. Requests wait for ``run``."""
        from websockets.sync.server import serve

        self._batcher = Batcher(policy, self.max_batch)
        try:
            listener = socket.create_server(self._address, family=self._family)
        except OSError as error:
            raise UsageError(f"Cannot listen: {error}. Choose another --port or --host.") from error
        host, port, *_ = listener.getsockname()
        with serve(
            self._talk,
            sock=listener,
            process_request=self._screen,
            origins=[None],  # Else any web page in the user's browser could reach loopback.
            compression=None,
            max_size=self.max_request_mb * 2**20,
            max_queue=1,
            ping_timeout=_SILENT_SECONDS,
        ) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield f"ws://[{host}]:{port}" if ":" in host else f"ws://{host}:{port}"
            finally:
                self._ended.set_result(None)

    def run(self) -> None:
        """Call the policy in this thread, until ``stop``."""
        expected: set[Session] = set()
        seconds = 0.0
        while calls := self._next_calls(expected, _PATIENCE * seconds):
            began = time.monotonic()
            self._batcher.answer(calls)
            seconds = time.monotonic() - began
            expected = {call.session for call in calls if call.session.host}

    def stop(self) -> None:
        self._calls.put(None)

    def _next_calls(self, expected: set[Session], patience: float) -> list[Call]:
        """Without some patience, clients would fall into two groups that take turns."""
        calls, deadline, rows = [], None, 0
        with contextlib.suppress(queue.Empty):
            while call := self._calls.get(timeout=deadline and max(deadline - time.monotonic(), 0)):
                calls.append(call)
                expected.discard(call.session)
                rows += len(call.request.waiting) if call.request else 0
                now = time.monotonic()
                deadline = (
                    (deadline or now + patience) if expected and rows < self.max_batch else now
                )
            return []
        return calls

    def _screen(
        self, connection: "ServerConnection", request: "http11.Request"
    ) -> "http11.Response | None":
        if request.path == "/healthz":  # As openpi's server has it.
            return connection.respond(HTTPStatus.OK, "OK\n")
        given = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if self._key and not hmac.compare_digest(given, self._key.encode()):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "Wrong or missing API key.\n")
        return None

    def _talk(self, connection: "ServerConnection") -> None:
        from websockets import ConnectionClosed

        session, connection.recv_bufsize = Session(), PIECE_BYTES
        try:
            connection.send(pack({OURS: self._batcher.served}))
            for message in connection:
                connection.send(self._reply(session, message))
        except ConnectionClosed:
            pass
        finally:
            self._calls.put(Call(session, None))

    def _reply(self, session: Session, message: str | bytes) -> str | bytes:
        """An error goes as text, as in openpi."""
        try:
            request, is_ours = _read(session, message)
        except Exception as error:  # Bytes can be wrong in more ways than can be listed.
            return f"The request is malformed: {str(error)[:1000] or type(error).__name__}"
        self._calls.put(call := Call(session, request))
        futures.wait([call.answer, self._ended], return_when=futures.FIRST_COMPLETED)
        if not call.answer.done():
            return "The server was stopped."
        try:
            pairs, drew = call.answer.result()
            chunks, outputs = map(list, zip(*pairs, strict=True))
            if is_ours:
                return pack({"chunks": chunks, "outputs": outputs, "drew": drew})
            is_array = not isinstance(chunks[0][0], dict | tuple)
            return pack({"actions": np.asarray(chunks[0]) if is_array else chunks[0]})
        except Exception as error:
            logger.warning("A request failed: {!r:.300}", error)
            text = str(error) if isinstance(error, StableWorldError) else traceback.format_exc()
            return text.encode(errors="backslashreplace").decode()


def _read(session: Session, message: str | bytes) -> tuple[Request, bool]:
    """The request, and whether it is in our form. One of openpi's clients has one long episode."""
    if isinstance(message, str):
        raise UsageError("it is text, and should be msgpack.")
    content = unpack(message)
    if isinstance(content, dict) and OURS in content:
        return msgspec.convert(content[OURS], Request), True
    infos = stacked([content])
    request = (
        Request(infos, [0]) if session.host else Request(infos, [0], {0: fresh_seed()}, Envs())
    )
    return request, False
