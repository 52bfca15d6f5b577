"""JSON over TLS to one BMC, under one deadline.

urllib is not used: it would send the password to a proxy or to wherever a redirect points, and it
has no limit on the total time.
"""

from __future__ import annotations

import base64
import http.client
import io
import json
import re
import socket
import ssl
import time
from dataclasses import dataclass
from typing import Any, NamedTuple, Optional
from urllib.parse import quote, urljoin, urlsplit

from clues.power.bmc import Address, LoginRefused, no_answer
from clues.power.driver import PowerError
from clues.power.tls import Trust

_CONNECT_TIMEOUT = 10
_MAX_REPLY = 2**20
_MAX_REDIRECTS = 3
_PLAIN_PATH = re.compile(r"(/[\w-][\w.-]*)+/?", re.ASCII)  # one that needs no resolving or quoting
_HOST_ADVICE = (
    "; an iDRAC does so if it does not know this address as its own: add it with "
    "`racadm set idrac.webserver.ManualDNSEntry ADDRESS`"
)

# The BMCs that want their IP address, and not their name, in the Host header.
_called_by_ip: set[Address] = set()


class BmcHttpError(PowerError):
    """The BMC answered with an HTTP error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class BmcReply(NamedTuple):
    status: int
    reason: str
    location: str
    body: bytes
    peer: Address  # by IP address
    is_last: bool  # on its connection


@dataclass(frozen=True, repr=False)
class BmcClient:
    """Requests to one BMC. Each carries the login, so there is no session to be left open."""

    address: Address
    user: str
    password: str
    trust: Trust
    deadline: float  # by time.monotonic

    def get(self, path: str) -> Any:
        body = self._request("GET", path, None)
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            raise PowerError(f"BMC {self.address} sent no JSON for {path}") from None

    def post(self, path: str, value: object) -> None:
        self._request("POST", path, json.dumps(value).encode())

    def _request(self, method: str, link: str, body: Optional[bytes]) -> bytes:
        path = self._own_path("/", link, self.address)
        for _ in range(_MAX_REDIRECTS + 1):
            reply = self._ask(method, path, body)
            if reply.status < 300:
                return reply.body
            if reply.status == 401:
                raise LoginRefused(self.address, self.user, "wrong user or password")
            if reply.status not in (301, 302, 307, 308) or not reply.location:
                break
            path = self._own_path(path, reply.location, reply.peer)
        said = (_error_text(reply.body) or reply.reason)[:300]
        if (method, reply.status) == ("GET", 400):
            said += _HOST_ADVICE
        raise BmcHttpError(
            f"BMC {self.address} answered {reply.status} to {method} {path}: {said}", reply.status
        )

    def _own_path(self, base: str, link: str, peer: Address) -> str:
        if _PLAIN_PATH.fullmatch(link):
            return link
        url = urlsplit(urljoin(f"https://{self.address}{base}", link))
        place = (url.hostname, url.port or 443)
        if url.scheme != "https" or place not in (self.address[:2], peer[:2]):
            raise PowerError(f"BMC {self.address} points elsewhere, to {link[:200]!r}")
        return quote(url.path, safe="/%:$@+,=")

    def _ask(self, method: str, path: str, body: Optional[bytes]) -> BmcReply:
        """iDRAC9 answers 400 to a name that it was not told of, but takes its IP address.

        The name still comes first, since a proxy in front of BMCs needs it.
        """
        by_ip = self.address in _called_by_ip
        reply = self._exchange(method, path, body, by_ip)
        if (method, reply.status) == ("GET", 400) and reply.peer.host != self.address.host:
            reply = self._exchange(method, path, body, not by_ip)
            if by_ip:
                _called_by_ip.discard(self.address)
            elif reply.status != 400:
                _called_by_ip.add(self.address)
        return reply

    def _exchange(self, method: str, path: str, body: Optional[bytes], by_ip: bool) -> BmcReply:
        try:
            reply = self._deliver(method, path, body, by_ip)
        except (OSError, http.client.HTTPException) as error:
            if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
                raise PowerError(f"BMC {self.address} failed at TLS ({error.reason})") from error
            raise no_answer(self.address, getattr(error, "strerror", None) or error) from error
        if len(reply.body) > _MAX_REPLY:
            raise PowerError(f"BMC {self.address} sent more than {_MAX_REPLY} bytes for {path}")
        return reply

    def _deliver(self, method: str, path: str, body: Optional[bytes], by_ip: bool) -> BmcReply:
        """Makes one request, on a connection of its own."""
        with self.trust.connect(self.address, self._dial) as connection:
            return self._converse(connection, method, path, body, by_ip)

    def _dial(self) -> socket.socket:
        plain = socket.create_connection(self.address[:2], min(_CONNECT_TIMEOUT, self._left()))
        plain.settimeout(min(_CONNECT_TIMEOUT, self._left()))
        return plain

    def _converse(
        self, connection: ssl.SSLSocket, method: str, path: str, body: Optional[bytes], by_ip: bool
    ) -> BmcReply:
        peer = Address(*connection.getpeername()[:2])
        login = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Accept": "application/json"}
        headers["Host"] = str(peer if by_ip else self.address).removesuffix(":443")
        if body:
            headers["Content-Type"] = "application/json"
        asker = http.client.HTTPConnection(*self.address[:2])
        asker.sock = _TimedSocket(connection, self._reply_deadline())
        asker.request(method, path, body, headers)
        with asker.getresponse() as reply:
            data = reply.read(_MAX_REPLY + 1)
        location = reply.headers.get("Location", "")
        return BmcReply(reply.status, reply.reason, location, data, peer, reply.will_close)

    def _reply_deadline(self) -> float:
        return self.deadline

    def _left(self) -> float:
        return max(0.01, self.deadline - time.monotonic())


class _TimedSocket(io.RawIOBase):
    """Stands in for the socket, since a reply that trickles in outlasts any limit on one read."""

    def __init__(self, connection: ssl.SSLSocket, deadline: float) -> None:
        self._connection, self._deadline = connection, deadline

    def sendall(self, data: bytes) -> None:
        self._set_timeout()
        self._connection.sendall(data)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._set_timeout()
        return self._connection.recv_into(buffer)

    def close(self) -> None:
        """http.client calls this before it has read the body. The connection's owner closes it."""

    def _set_timeout(self) -> None:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise socket.timeout("timed out")
        self._connection.settimeout(left)


def _error_text(body: bytes) -> str:
    """The causes in a Redfish error. iDRAC may give one alone where a list of them belongs."""
    try:
        reply = json.loads(body)
        error = reply.get("error", reply)
        details = error.get("@Message.ExtendedInfo") or []
        causes = map(_cause, details if isinstance(details, list) else [details])
        telling = (cause for cause in causes if cause and not cause.endswith(".GeneralError"))
        said = "; ".join(telling) or error.get("message") or error.get("code") or ""
        return " ".join(str(said).split())
    except (ValueError, TypeError, AttributeError, RecursionError):
        return ""


def _cause(detail: Any) -> str:
    """iLO gives no sentence, only a message's name and arguments. iLO 4 writes `MessageID`."""
    if not isinstance(detail, dict):
        return str(detail or "")
    if detail.get("Message"):
        return str(detail["Message"])
    name = detail.get("MessageId") or detail.get("MessageID") or ""
    arguments = ", ".join(map(str, detail.get("MessageArgs") or ()))
    return f"{name} ({arguments})" if arguments else str(name)
