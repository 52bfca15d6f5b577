"""Power commands, and what BMCs and ready checks answer."""

from __future__ import annotations

from math import inf

from clues.core import scripts
from clues.core.cluster import Cluster
from clues.core.hosts import Host
from clues.model.actions import CheckPower, CheckReady, PowerOff, PowerOn
from clues.model.events import PowerRead, ReadyRead
from clues.model.nodes import Power, State

SLOW_CHECKS = 60.0  # between checks of a host that is not changing state


def send(cluster: Cluster, host: Host, on: bool, force: bool = False) -> None:
    if on:
        cluster.outbox.batch(host.name, PowerOn)
    else:
        cluster.outbox.batch(host.name, PowerOff, force)
    host.sent_at, host.switching, host.forced = cluster.now, True, force
    host.command_error, host.bmc.off_after_on, host.bmc.ask_at = "", -1, -inf
    host.bmc.stale = host.bmc.asking
    host.bmc.power = None


def pause(cluster: Cluster, host: Host) -> float:
    """Between checks: short at first, and longer as a state lasts."""
    quickest = min(1.0, host.nodes[0].table.manager.poll_interval)
    return min(SLOW_CHECKS, max(quickest, (cluster.now - host.since) / 10))


def watch_power(cluster: Cluster, host: Host) -> None:
    """Keep reading this host's power, where that can be done."""
    idle = not (host.bmc.asking or host.switching) and cluster.settings.live
    if idle and host.bmc.power is not Power.UNREADABLE and cluster.due_for(host, host.bmc.ask_at):
        host.bmc.asking = True
        cluster.outbox.batch(host.name, CheckPower)


def power_read(cluster: Cluster, event: PowerRead) -> None:
    for host in filter(None, map(cluster.find, event.hosts)):
        stale, host.bmc.asking, host.bmc.stale = host.bmc.stale, False, False
        cluster.dirty[host] = None
        if stale:
            continue
        host.bmc.power, host.bmc.error = event.power, event.error
        host.bmc.ask_at = cluster.now + pause(cluster, host)
        if event.power is Power.OFF:
            host.read_off |= host.state is not State.ON
            host.bmc.off_after_on += host.bmc.off_after_on >= 0
        elif event.power is Power.ON:
            host.bmc.off_after_on = 0
            count_as_seen_away(cluster, host)


def count_as_seen_away(cluster: Cluster, host: Host) -> None:
    """Power that was read as off, and is now on, does for a manager's "down"."""
    for node in host.nodes if host.read_off else ():
        if node.away and not node.seen_away:
            node.seen_away = True
            if not node.old_start:
                scripts.read_again(cluster, node)


def passes_ready_check(cluster: Cluster, host: Host) -> bool:
    if host.ready.passed or not host.group.rules.ready_check:
        return True
    if not host.ready.asking and cluster.due_for(host, host.ready.ask_at):
        host.ready.asking = True
        cluster.outbox.batch(host.name, CheckReady)
    return False


def ready_read(cluster: Cluster, event: ReadyRead) -> None:
    host = cluster.find(event.host)
    if host:
        host.ready.asking, host.ready.error = False, event.error
        host.ready.passed = not event.error and any(node.is_back for node in host.nodes)
        longest = 5 if host.state is State.BOOTING else SLOW_CHECKS
        host.ready.ask_at = cluster.now + min(longest, pause(cluster, host))
        cluster.dirty[host] = None
