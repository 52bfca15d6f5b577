"""One read of a manager through its plugin, which leaves the state folder as it is."""

from __future__ import annotations

import shutil
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from clues.base.errors import CluesError
from clues.config.server import ServerSettings
from clues.daemon.plugins import ScriptPlugin
from clues.managers.lines import Reader
from clues.model.jobs import Job
from clues.model.nodes import NodeReport
from clues.model.settings import Manager, Settings

# A manager is asked only where its own command is installed.
MANAGER_COMMANDS = {
    "slurm": "scontrol",
    "gridengine": "qhost",
    "openpbs": "pbsnodes",
    "torque": "pbsnodes",
    "htcondor": "condor_status",
    "kubernetes": "kubectl",
}


class Survey(NamedTuple):
    nodes: list[NodeReport]
    jobs: list[Job]
    jobs_error: str
    complaints: list[str]
    seconds: float


def survey(manager: Manager, server: ServerSettings) -> Survey:
    """Raises CluesError if the nodes cannot be read."""
    with TemporaryDirectory() as scratch:
        memory = Path("plugins", manager.name)
        with suppress(OSError):
            shutil.copytree(server.state_dir / memory, scratch / memory)
        plugin = ScriptPlugin(manager, server, scratch)
        reader, began = Reader(manager.name), time.monotonic()
        nodes, _, complaints = reader.nodes(plugin.run("nodeinfo"))
        try:
            jobs, _, more = reader.jobs(plugin.run("jobinfo"))
        except CluesError as failure:
            return Survey(nodes, [], str(failure), complaints, time.monotonic() - began)
        return Survey(nodes, jobs, "", complaints + more, time.monotonic() - began)


def this_machine(settings: Settings, names: Iterable[str]) -> list[str]:
    """Those of the nodes that are the machine we run on."""
    own = {settings.host_key(socket.gethostname()), "localhost"}
    return [name for name in names if settings.host_key(name) in own]
