"""Asks the execd of each drained host whether it runs.

The qmaster may show a host as up for `max_unheard` after a clean shutdown. If it were booted and
resumed in that time, jobs would be sent to it before it could take them.
"""

from __future__ import annotations

import os
import re
import socket
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from clues.managers import plugin_io
from clues.managers.memory import ASKING_TIME, remembered

_AT_ONCE = 64
_PING_TIMEOUT = "5"  # seconds for one host


def start_times(up: Collection[str], drained: Collection[str]) -> dict[str, str]:
    """When the execd of each host that seems up started, or "" if it has stopped.

    A host that has never answered is left out, since a firewall may be the cause. One that is in
    service is asked only until it has answered, and then keeps that time.
    """
    with remembered("execds") as known:
        deadline = time.time() + ASKING_TIME

        def ask(host: str) -> None:
            if time.time() < deadline and ((started := _ping(host)) or host in known):
                known[host] = [time.time(), started]

        for host in known.keys() - up:
            known[host] = [0, ""]
        due = [host for host in up if host in drained or (host in known and not known[host][1])]
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(ask, sorted(due, key=lambda host: known.get(host, [0])[0])))
        return {host: known[host][1] for host in up if host in known}


def _ping(host: str) -> str:
    with suppress(plugin_io.CommandError):
        said = plugin_io.run(
            "timeout", _PING_TIMEOUT, "qping", "-info", host, _port(), "execd", "1"
        )
        if found := re.search(r"^start time:.*\((\d+)\)", said, re.MULTILINE):
            return found[1]
    return ""


def _port() -> str:
    with suppress(OSError):
        return os.environ.get("SGE_EXECD_PORT") or str(socket.getservbyname("sge_execd", "tcp"))
    return "6445"
