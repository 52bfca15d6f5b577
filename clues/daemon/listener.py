"""Accepts connections, gives each a thread, and keeps their number bounded."""

from __future__ import annotations

import resource
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from clues.base.errors import CluesError
from clues.daemon.log import Log
from clues.daemon.workers import WorkerPool

MAX_CONNECTIONS = 4096
_EVICTING = 64  # threads that may still be closing evicted connections
_REFUSED_KEPT = 32


def connection_limit(tls: bool) -> int:
    """How many connections may be open at once.

    Half of the file descriptors are left for scripts and the database. A TLS connection uses two.
    """
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MAX_CONNECTIONS if soft < 0 else min(MAX_CONNECTIONS, soft // (4 if tls else 2))


class Listener:
    def __init__(self, host: str, port: int, tls: bool, log: Log) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.socket(family)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket.bind((host, port))
            self._socket.listen(MAX_CONNECTIONS)
        except (OSError, TypeError) as error:  # TypeError: not a host's name at all
            self._socket.close()
            cause = getattr(error, "strerror", error)
            raise CluesError(f"cannot listen on {host} port {port}: {cause}") from None
        self.port: int = self._socket.getsockname()[1]
        self.limit = connection_limit(tls)
        self._log = log
        self._pool = WorkerPool(self.limit + _EVICTING, log.explain)
        self._lock = threading.Lock()
        self._open: set[socket.socket] = set()
        self._awaiting_request: dict[
            socket.socket, None
        ] = {}  # yet to send a whole request; oldest first
        self._refused: deque[socket.socket] = deque()
        self._closed = False

    @property
    def busy(self) -> bool:
        return len(self._open) > len(self._awaiting_request)

    def start(self, serve: Callable[[socket.socket, str], object]) -> None:
        threading.Thread(target=self._accept, args=(serve,), name="accept", daemon=True).start()

    def request_received(self, connection: socket.socket) -> None:
        """Notes that the whole request has arrived, so the connection can no longer be evicted."""
        with self._lock:
            self._awaiting_request.pop(connection, None)

    def close(self) -> None:
        self._closed = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes accept
        self._socket.close()

    def _accept(self, serve: Callable[[socket.socket, str], object]) -> None:
        while not self._closed:
            try:
                connection, peer = self._socket.accept()
            except OSError as error:
                if not self._closed:
                    self._log.warning(f"cannot accept a connection: {error.strerror}", "accept")
                    time.sleep(0.1)
                continue
            if self._admit(connection):
                self._pool.submit(partial(self._serve, serve, connection, peer[0]))
            else:
                self._refuse(connection)
        for connection in self._refused:
            connection.close()

    def _admit(self, connection: socket.socket) -> bool:
        with self._lock:
            if len(self._open) >= self.limit:
                # Evict the oldest client that has not sent its request, so that idle connections
                # cannot lock others out.
                if not self._awaiting_request:
                    return False
                slowest = next(iter(self._awaiting_request))
                del self._awaiting_request[slowest]
                self._open.remove(slowest)
                with suppress(OSError):
                    slowest.shutdown(socket.SHUT_RDWR)
            self._open.add(connection)
            self._awaiting_request[connection] = None
            return True

    def _serve(
        self, serve: Callable[[socket.socket, str], object], connection: socket.socket, peer: str
    ) -> None:
        try:
            # A client that disconnects early is not worth a line in the log.
            with suppress(OSError):
                serve(connection, peer.removeprefix("::ffff:"))
        finally:
            with self._lock:
                self._open.discard(connection)
                self._awaiting_request.pop(connection, None)
            connection.close()

    def _refuse(self, connection: socket.socket) -> None:
        message = f"more than {self.limit} connections are open"
        self._log.warning(f"refused a call: {message}", "connections")
        with suppress(OSError):
            answer = f"HTTP/1.0 503 Service Unavailable\r\n\r\n{message}\n"
            connection.send(answer.encode(), socket.MSG_DONTWAIT)
            connection.shutdown(socket.SHUT_WR)
        # Closing on an unread request would reset the connection, and lose the answer.
        self._refused.append(connection)
        if len(self._refused) > _REFUSED_KEPT:
            self._refused.popleft().close()
