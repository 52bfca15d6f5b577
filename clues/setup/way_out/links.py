"""The two ways to reach an engine: by a call to the daemon, or directly if it runs in here."""

from __future__ import annotations

import os
import pwd
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

from clues.client import Client
from clues.core.status.hand_back import hand_back
from clues.daemon.service import Daemon
from clues.model.events import Exclude, SetMode, Shed
from clues.model.settings import Mode


class EngineLink(Protocol):
    def set_mode(self, mode: Mode) -> bool:
        """Returns whether the mode was saved."""

    def progress(self) -> dict[str, Any]: ...

    def enable(self, nodes: Sequence[str]) -> None: ...

    def end_sheds(self) -> None: ...


class CalledEngine:
    def __init__(self, client: Client) -> None:
        self._client = client

    def set_mode(self, mode: Mode) -> bool:
        return bool(self._client.call("set_mode", mode.value)[0]["code"] != "not_saved")

    def progress(self) -> dict[str, Any]:
        return dict(self._client.call("all_on_progress"))

    def enable(self, nodes: Sequence[str]) -> None:
        self._client.call("exclude", nodes, False)

    def end_sheds(self) -> None:
        self._client.call("shed", None)


class OwnEngine:
    """It needs neither a port nor a token file, since those may be what the daemon lacks."""

    def __init__(self, daemon: Daemon) -> None:
        self._loop = daemon.loop
        self._user = str(os.getuid())
        with suppress(KeyError):
            self._user = pwd.getpwuid(os.getuid()).pw_name

    def set_mode(self, mode: Mode) -> bool:
        self._loop.ask(lambda ticket: SetMode(ticket, mode, self._user))
        return not self._loop.disk_error

    def progress(self) -> dict[str, Any]:
        return self._loop.view(hand_back)

    def enable(self, nodes: Sequence[str]) -> None:
        self._loop.ask(lambda ticket: Exclude(ticket, nodes, False, self._user))

    def end_sheds(self) -> None:
        self._loop.ask(lambda ticket: Shed(ticket, None, user=self._user))
