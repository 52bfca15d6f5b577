"""Switching a host that someone else has drained, on an admin's order.

This is the one exception to safety rule 3. The host goes through the usual phases, but that drain
stays as it is, and whatever goes wrong counts towards no breaker or quarantine: a machine under
repair is expected to fail.
"""

from typing import Optional

from clues.base.durations import format_duration
from clues.core.hosts import probes
from clues.core.hosts.host import Host, Node, Restart
from clues.core.hosts.phases import Booting, Offline
from clues.core.hosts.table import HostTable
from clues.model.actions import Reason
from clues.model.nodes import Power, Seen


def drained_by_another(node: Node) -> Reason:
    if node.report.held_by:
        return Reason("offline", f"{node.manager.name} holds it: {node.report.held_by}")
    return Reason("offline", f"someone else has drained it in {node.manager.name}")


def is_ordered(host: Host) -> bool:
    """Whether it is drained by someone else, and an admin who knew that wants it switched."""
    return bool(host.order and host.order.despite_drain and host.node_seen_as(Seen.OFFLINE))


def why_not_off(host: Host) -> Optional[Reason]:
    """We cannot drain such a node ourselves, so the drain that it has must be as good as ours."""
    if host.busy or any(node.has_work for node in host.nodes):
        return Reason("has_work", "it has a job")
    for node in host.nodes:
        if node.offline and node.report.still_in_use:
            return Reason("cannot_power_off", f"it is offline, but {node.report.still_in_use}")
        if node.offline and not node.report.total_slots:
            text = f"it has no slots in {node.manager.name}, so a job on it would not show"
            return Reason("cannot_power_off", text)
    return None


def await_restart(table: HostTable, host: Host) -> None:
    """Before a boot. Its admin may have switched it off, so that we hold no old start of it."""
    for node in host.nodes:
        if node.offline and (host.bmc.power is Power.OFF or not host.powered):
            table.update(node, awaiting_restart=Restart(node.report.started, node.silent))


def await_boot(table: HostTable, host: Host, phase: Booting) -> None:
    timeout = host.group.rules.boot_timeout
    probes.watch_power(table, host)
    table.look_again(host, phase.sent_at + timeout)
    if host.bmc.command_running:
        return
    if host.bmc.power is not None and is_up(host):
        leave_again(table, host)
    elif table.clock.now >= phase.sent_at + timeout:
        off = host.bmc.power is Power.OFF
        lacking = "its power is off" if off else "its manager has not heard from it"
        text = f"{lacking} {format_duration(timeout)} after the boot command"
        leave_again(table, host, Reason("repair_failed", text))
    elif table.clock.now >= phase.sent_at + table.pools.measured_boot_time(host.number) / 2:
        table.about_to_change[host] = None


def is_up(host: Host) -> bool:
    """As far as anything shows. A plugin may say nothing of an offline node's agent."""
    powered = host.powered and host.bmc.power not in (Power.OFF, Power.UNKNOWN)
    return powered and all(_agent_is_back(node) for node in host.nodes if node.offline)


def _agent_is_back(node: Node) -> bool:
    report, restart = node.report, node.awaiting_restart
    if node.silent or not restart:
        return not node.silent
    if report.started or restart.old_start:
        return report.started not in ("", restart.old_start)
    return restart.seen_down or report.responding is None


def leave_again(table: HostTable, host: Host, failure: Optional[Reason] = None) -> None:
    """The order has been carried out, or has failed."""
    foreign = host.node_seen_as(Seen.OFFLINE)
    assert foreign
    table.update(host, order=None, in_our_hands=False)
    reason = failure or drained_by_another(foreign)
    table.move(host, Offline(host.sent_at), reason, warning=failure is not None)
