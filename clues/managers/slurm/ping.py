"""ping: slurmctld may take minutes to miss a slurmd, and has no command to make it look."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from clues.managers.plugin_io import CommandError
from clues.managers.slurm import admins_reasons
from clues.managers.slurm.commands import integer
from clues.managers.slurm.drains import update
from clues.managers.slurm.node import SlurmNode
from clues.managers.slurm.nodes import read_nodes
from clues.managers.slurm.power_saving import power_saving
from clues.managers.slurm.site import SlurmSite

_TIME_LIMIT = 3  # seconds


def ping(names: Sequence[str]) -> None:
    """A node whose slurmd does not answer is marked so. Slurm clears that when it does."""
    site = SlurmSite()
    nodes = read_nodes(power_saving(site).asleep, names)
    admins_reasons.save(nodes)
    shown_up = [node for node in nodes if node.state == "free"]
    with ThreadPoolExecutor(64) as pool:
        silent = list(pool.map(partial(_is_silent, site), shown_up))
    update([node for node, is_silent in zip(shown_up, silent) if is_silent], "state=noresp")


def _is_silent(site: SlurmSite, node: SlurmNode) -> bool:
    address = node.field("NodeAddr") or node.name
    port = node.number("Port") or integer(site.settings.get("SlurmdPort", ""))
    try:
        socket.create_connection((address, port), _TIME_LIMIT).close()
    except socket.gaierror as error:
        raise CommandError(f"cannot look up {address}: {error.strerror}") from None
    except OSError:
        return True
    return False
