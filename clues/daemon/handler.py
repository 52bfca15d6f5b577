"""One HTTP request: POST is a call, and GET is a page."""

from __future__ import annotations

import base64
import gzip
import io
import socket
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, Optional

from clues.base.errors import CluesError, InputError
from clues.base.text import plain
from clues.client import Refused, password_digest
from clues.config.server import is_loopback
from clues.core.status.privacy import TRUSTED, Viewer
from clues.daemon import access, codec
from clues.daemon.caller import Caller
from clues.daemon.calls import Dispatcher
from clues.daemon.interfaces import RunningDaemon
from clues.daemon.shares import QueuedShares
from clues.store import Role

REQUEST_TIME = 10  # seconds in which to send the whole request
REPLY_TIME = 30
MAX_HEAD = 16 * 2**10  # bytes of request line and headers
_LARGE = 32 * 2**10  # larger or packed calls are read a few at a time, which bounds memory
_AT_ONCE = 4
_TURN_TIME = REQUEST_TIME / 2  # seconds for which a large call or a page waits for its turn
_GZIP_ABOVE = 1400
_LINGER = 2


class HttpServer:
    """Serves each connection that the listener accepts, and holds the limits that they share."""

    def __init__(self, daemon: RunningDaemon, dispatcher: Dispatcher) -> None:
        self.daemon = daemon
        self.dispatcher = dispatcher
        self.large_calls = QueuedShares(_AT_ONCE, "large calls")
        self.pages = QueuedShares(_AT_ONCE, "pages")

    def serve(self, caller: Caller) -> None:
        if self.daemon.tls is None:
            _HttpRequest(self, caller, caller.connection)
            return
        # wrap_socket takes over the socket that it is given. It gets a copy, because the listener
        # needs the original to disconnect a slow client.
        with caller.connection.dup() as twin:
            twin.settimeout(REQUEST_TIME)
            try:
                secured = self.daemon.tls.wrap_socket(twin, server_side=True)
            except OSError as error:
                self.daemon.log.warning(f"no TLS connection with {caller.name()}: {error}", "tls")
                return
            with secured:
                _HttpRequest(self, caller, secured)


class _Input(io.RawIOBase):
    """Reads a request under a total limit of time and bytes, however slowly the client sends it."""

    def __init__(self, connection: socket.socket) -> None:
        self.budget = MAX_HEAD
        self._connection = connection
        self._deadline = time.monotonic() + REQUEST_TIME

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.budget <= 0:
            raise Refused(431, f"the headers are longer than {MAX_HEAD} bytes")
        left = self._deadline - time.monotonic()
        if left > 0:
            self._connection.settimeout(left)
            with suppress(socket.timeout):
                count = self._connection.recv_into(buffer, min(len(buffer), self.budget))
                self.budget -= count
                return count
        raise Refused(408, f"the request took more than {REQUEST_TIME}s to arrive")


class _HttpRequest(BaseHTTPRequestHandler):
    request_version = default_request_version = "HTTP/1.0"

    def __init__(self, server: HttpServer, caller: Caller, connection: socket.socket) -> None:
        self._server = server
        self._daemon = server.daemon
        self._accepted = caller.connection
        self._caller = caller
        self._input = _Input(connection)
        self.connection = connection
        self.rfile = io.BufferedReader(self._input)
        try:
            self.raw_requestline = self.rfile.readline()
            if self.raw_requestline and self.parse_request():
                self._route()
        except Refused as refusal:
            self.send_error(refusal.code, str(refusal))
        except InputError as error:
            self.send_error(400, str(error))
        except CluesError as error:
            self.send_error(503, str(error))

    def send_error(
        self, code: int, message: Optional[str] = None, explain: Optional[str] = None
    ) -> None:
        text = plain(message or "")[:300]
        headers = {"Content-Type": "text/plain; charset=utf-8"}
        if code == 401:
            headers["WWW-Authenticate"] = 'Basic realm="clues", charset="UTF-8"'
        elif code not in (404, 408):
            line = f"refused a request from {self._caller.name()}: {text}"
            self._daemon.log.warning(line, f"{code}")
        self._send(code, headers, f"{text}\n".encode())
        # Closing on unread input would reset the connection, and lose the answer.
        self._accepted.shutdown(socket.SHUT_WR)
        self._accepted.settimeout(_LINGER)
        deadline = time.monotonic() + _LINGER
        while self._accepted.recv(2**14) and time.monotonic() < deadline:
            pass

    def _route(self) -> None:
        if self.command == "POST":
            self._call()
        elif self.command in ("GET", "HEAD") and self.path != "/RPC2":
            self._page()
        else:
            raise Refused(501, f"{self.command[:20]} is not served here")

    def _check_host(self) -> None:
        for host in self.headers.get_all("Host", ()):
            if not access.is_our_name(host[:300], self._daemon.config.server):
                raise Refused(403, f"the host {host[:80]!r} is not in the daemon's server_names")

    def _call(self) -> None:
        if self.path not in ("/", "/RPC2"):
            raise Refused(404, "calls go to / or /RPC2")
        # A browser adds one of these headers to every POST. It also cannot send XML to another site
        # unless that site agrees, which we never do.
        if "Origin" in self.headers or "Sec-Fetch-Site" in self.headers:
            raise Refused(403, "calls from web pages are refused")
        kind = self.headers.get("Content-Type", "text/xml").partition(";")[0].strip().lower()
        if kind not in ("text/xml", "application/xml"):
            raise Refused(415, "a call's Content-Type must be text/xml")
        # A call that declares itself XML is therefore not from a browser, and may use any name for
        # this machine. Only a call with no Content-Type needs its Host checked.
        if "Content-Type" not in self.headers:
            self._check_host()
        dispatcher = self._server.dispatcher
        with ExitStack() as turn:
            try:
                method, arguments = codec.decode_call(self._body(turn))
            except InputError as error:
                reply = dispatcher.fault(error)
            else:
                # new_job can wait for minutes, so it must not keep a place among the large calls.
                if method == "new_job":
                    turn.close()
                reply = dispatcher.call(self._caller, method, arguments)
        self._reply(200, {"Content-Type": "text/xml"}, reply)

    def _body(self, turn: ExitStack) -> bytes:
        declared = self.headers.get("Content-Length", "").strip()
        if not (declared.isascii() and declared.isdigit()):
            raise Refused(411, "a call needs a Content-Length")
        too_large = Refused(413, f"the call is larger than {codec.MAX_BYTES} bytes")
        if len(declared) > 20 or (length := int(declared)) > codec.MAX_BYTES:
            raise too_large
        encoding = self.headers.get("Content-Encoding", "identity").strip().lower()
        if encoding not in ("identity", "gzip"):
            raise Refused(501, "the only Content-Encoding is gzip")
        if length > _LARGE or encoding == "gzip":
            turn.enter_context(self._server.large_calls.turn(self._caller.key, _TURN_TIME))
        self._input.budget = length
        body = self.rfile.read(length)
        self._daemon.listener.request_received(self._caller)
        if encoding == "gzip":
            body = codec.unpack(body)
        if len(body) > codec.MAX_BYTES:
            raise too_large
        return body

    def _page(self) -> None:
        from clues.daemon.web import dashboard, respond

        self._check_host()
        path = self.path.partition("?")[0]
        viewer = Viewer()
        with ExitStack() as stack:
            if path != "/healthz":
                viewer = self._viewer(asks_to_log_in=path == dashboard.LOGIN_PATH)
                if not viewer.trusted:
                    stack.enter_context(self._daemon.ration.turn(self._caller.key, _TURN_TIME))
                stack.enter_context(self._server.pages.turn(self._caller.key, _TURN_TIME))
            self._daemon.listener.request_received(self._caller)
            try:
                page = respond(self.path, self._daemon, viewer)
            except CluesError:
                raise
            except Exception as error:
                raise Refused(500, self._daemon.log.explain(error)) from None
        self._reply(*page)

    def _viewer(self, asks_to_log_in: bool) -> Viewer:
        server = self._daemon.config.server
        local = is_loopback(self._caller.address) and access.viewer_of(self._caller, server)
        if local and not server.auth:
            return local
        if local and not asks_to_log_in:
            # Pages are often passed on by a proxy or a tunnel. That root runs it says nothing of
            # who is reading, so only a login shows everything.
            return local._replace(trusted=False)
        self._log_in()
        return TRUSTED

    def _log_in(self) -> None:
        scheme, _, encoded = self.headers.get("Authorization", "").partition(" ")
        login = None
        with suppress(ValueError):
            user, _, secret = base64.b64decode(encoded).decode().partition(":")
            if scheme.lower() == "basic":
                check, caller = self._daemon.auth.check, self._caller.name()
                login = check(f"token:{user}:{secret}", caller) or check(
                    f"plain:{user}:{password_digest(secret)}", caller, session=None
                )
        if login is None or login.role is Role.NODE:
            raise Refused(401, "log in as a user made with `clues user add`")

    def _reply(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        if len(body) > _GZIP_ABOVE and _accepts_gzip(self.headers.get("Accept-Encoding", "")):
            headers = {**headers, "Content-Encoding": "gzip"}
            body = gzip.compress(body, 1)
        self._send(status, headers, body)

    def _send(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        lines = [
            f"HTTP/1.0 {status} {self.responses[status][0]}",
            f"Content-Length: {len(body)}",
            "X-Content-Type-Options: nosniff",
            *(f"{name}: {value}" for name, value in headers.items()),
        ]
        head = "\r\n".join([*lines, "", ""]).encode()
        self.connection.settimeout(REPLY_TIME)
        self.connection.sendall(head if getattr(self, "command", "") == "HEAD" else head + body)


def _accepts_gzip(header: str) -> bool:
    offers = (offer.partition(";q=") for offer in header.lower().replace(" ", "").split(","))
    return any(name == "gzip" and (not q or weight.strip("0.")) for name, q, weight in offers)
