"""The requests of one Redfish reading. They share a connection, and give way to a command."""

from __future__ import annotations

import socket
import ssl
import time
from typing import Any, Optional

from clues.power.bmc import Address
from clues.power.driver import PowerError
from clues.power.https import BmcClient, BmcHttpError, BmcReply
from clues.power.meters.meter import Errand
from clues.power.tls import Trust

_MOST_RESOURCES = 100
ABSENT = (400, 403, 404, 405, 410, 501)  # 403 also stands for a licence that the BMC lacks


class Visit(BmcClient):
    """Each resource is fetched once. Nothing stays open after `close`."""

    def __init__(
        self,
        address: Address,
        user: str,
        password: str,
        trust: Trust,
        deadline: float,
        errand: Errand,
    ) -> None:
        super().__init__(address, user, password, trust, deadline)
        self._errand = errand
        self._connection: Optional[ssl.SSLSocket] = None
        self._fetched: dict[str, Any] = {}

    def get(self, path: str) -> Any:
        if path not in self._fetched:
            if len(self._fetched) >= _MOST_RESOURCES:
                raise PowerError(f"BMC {self.address} has too many parts to find its meter among")
            self._fetched[path] = super().get(path)
        return self._fetched[path]

    def find(self, path: str) -> Any:
        """As `get`, but empty if there is no such link, or it leads nowhere."""
        try:
            return self.get(path) if path else {}
        except BmcHttpError as error:
            if error.status not in ABSENT:
                raise
            return {}

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
        self._errand.release()

    def _deliver(self, method: str, path: str, body: Optional[bytes], by_ip: bool) -> BmcReply:
        if self._connection:
            try:
                return self._on(self._connection, path, by_ip)
            except (ConnectionError, ssl.SSLError):  # a BMC may hang up without having said so
                self.close()
        self._connection = self.trust.connect(self.address, self._dial)
        return self._on(self._connection, path, by_ip)

    def _on(self, connection: ssl.SSLSocket, path: str, by_ip: bool) -> BmcReply:
        reply = self._converse(connection, "GET", path, None, by_ip)
        if reply.is_last:
            self.close()
        return reply

    def _dial(self) -> socket.socket:
        self._errand.release()
        if self._errand.called_off:
            raise ConnectionAbortedError("the reading gave way to a command")
        # Even a slow BMC accepts a connection at once, so a dead one need not be waited for.
        limit = min(self._errand.connect_time, self._left())
        plain = socket.create_connection(self.address[:2], limit)
        try:
            self._errand.hold(plain)
        except OSError:
            plain.close()
            raise
        plain.settimeout(min(self._errand.patience, self._left()))
        return plain

    def _reply_deadline(self) -> float:
        return min(self.deadline, time.monotonic() + self._errand.patience)


def links(resource: Any, *keys: str) -> list[str]:
    """The paths under these keys, whether there is a list of links, one link or none."""
    for key in keys:
        resource = resource.get(key) if isinstance(resource, dict) else None
    paths = (each.get("@odata.id") for each in objects(resource))
    return list(dict.fromkeys(path for path in paths if path and isinstance(path, str)))


def link(resource: Any, *keys: str) -> str:
    return next(iter(links(resource, *keys)), "")


def objects(value: Any) -> list[dict[str, Any]]:
    """Some BMCs give one object where a list belongs, and a list may have nulls in it."""
    listed = value if isinstance(value, list) else [value]
    return [each for each in listed if isinstance(each, dict)]
