"""ping: the server takes a minute or more to miss a MoM, and has no command to make it look."""

from __future__ import annotations

import socket
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from clues.managers.each import for_each
from clues.managers.pbs.openpbs_server import read_hosts
from clues.managers.pbs.torque_nodes import read_nodes
from clues.managers.plugin_io import CommandError

_MOM_PORT = "15002"
_TIME_LIMIT = 3  # seconds
_AT_ONCE = 64


def ping_openpbs(names: Sequence[str]) -> None:
    moms = {}
    for host in read_hosts().values():
        if host.name in names and host.drained_by_us and not host.down:
            vnode = host.live[0]
            address = vnode.get("Mom", host.name).partition(",")[0]
            moms[host.name] = address, vnode.get("Port", _MOM_PORT)
    _connect_to_all(moms)


def ping_torque(names: Sequence[str]) -> None:
    moms = {}
    for node in read_nodes():
        if node.name in names and node.drained_by_us and "down" not in node.states:
            moms[node.name] = node.name, node.record.get("mom_service_port", _MOM_PORT)
    _connect_to_all(moms)


def _connect_to_all(moms: Mapping[str, tuple[str, str]]) -> None:
    """Fails unless the MoM of each node accepts a connection. Nothing is sent to it."""
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        answers = {name: threads.submit(_connect, *mom) for name, mom in moms.items()}
        for_each(answers, lambda name: answers[name].result())


def _connect(address: str, port: str) -> None:
    try:
        socket.create_connection((address, int(port)), _TIME_LIMIT).close()
    except (OSError, ValueError) as error:
        raise CommandError(f"its MoM does not answer on port {port}: {error}") from None
