"""What each resource manager must allow, and which of its own settings would fight us."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from clues.base.errors import CluesError
from clues.config import Config
from clues.managers.plugin import PluginFolder
from clues.model.nodes import NodeReport
from clues.model.settings import Manager
from clues.setup.findings import Finding, ok, warning
from clues.setup.managers import kubernetes, others, slurm
from clues.setup.managers.site import ManagerSite

_CHECKS = {
    "slurm": slurm.check,
    "gridengine": others.check_gridengine,
    "openpbs": others.check_openpbs,
    "torque": others.check_torque,
    "htcondor": others.check_htcondor,
    "kubernetes": kubernetes.check,
}


def check_unread(config: Config, manager: Manager, plugin: PluginFolder) -> Iterator[Finding]:
    """What can still be said of a manager whose nodes cannot be read."""
    if plugin.shipped and manager.name == "kubernetes":
        with suppress(CluesError):  # the failure of the read has said that it does not answer
            yield from kubernetes.check_rights(ManagerSite(config, manager, plugin, ()))


def check(
    config: Config, manager: Manager, plugin: PluginFolder, nodes: Sequence[NodeReport]
) -> Iterator[Finding]:
    name = manager.name
    if not plugin.shipped:
        if plugin.can_drain:
            yield ok("drain", f"{name} has drain and resume scripts; --cycle NODE tries them")
        return
    try:
        yield from _CHECKS[name](ManagerSite(config, manager, plugin, nodes))
    except CluesError as failure:
        text = f"{name}: its settings and the right to drain were not all checked: {failure}"
        yield warning("manager", text, "run as the daemon's user, with that command in PATH")
