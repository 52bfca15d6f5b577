"""Readiness and the watchdog, as sd_notify(3) describes them."""

from __future__ import annotations

import math
import os
import socket
from collections.abc import MutableMapping
from contextlib import suppress


class SystemdNotifier:
    """Removes systemd's variables from `environment`, so that our scripts cannot notify it."""

    def __init__(self, environment: MutableMapping[str, str]) -> None:
        address = environment.pop("NOTIFY_SOCKET", "")
        microseconds = environment.pop("WATCHDOG_USEC", "")
        ours = environment.pop("WATCHDOG_PID", "") in ("", str(os.getpid()))
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watched = ours and microseconds.isdecimal() and int(microseconds)
        self.watchdog_interval = int(microseconds) / 4e6 if watched else math.inf

    def notify(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
