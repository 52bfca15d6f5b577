"""Power commands, and what BMCs and ready checks answer."""

from math import inf
from typing import Any

from clues.core.hosts import drains
from clues.core.hosts.host import Bmc, Host, Node, ReadyCheck
from clues.core.hosts.table import HostTable
from clues.model.actions import CheckPower, CheckReady
from clues.model.events import PowerRead, ReadyRead
from clues.model.nodes import Power, State

SLOW_CHECKS = 60.0  # between checks of a host that is not changing state


def send_command(table: HostTable, host: Host, *action: Any) -> None:
    """Whatever the BMC has said, or is about to say, is from before the command."""
    table.outbox.batch(host.name, *action)
    asking = host.bmc.asking
    table.update(host, bmc=Bmc(asking=asking, stale=asking, command_running=True))


def _pause(table: HostTable, host: Host) -> float:
    """Between checks: short at first, and longer as a state lasts."""
    quickest = min(1.0, host.nodes[0].manager.poll_interval)
    return min(SLOW_CHECKS, max(quickest, (table.clock.now - host.since) / 10))


def watch_power(table: HostTable, host: Host) -> None:
    """Keep reading this host's power, where that can be done."""
    if host.bmc.asking or host.bmc.command_running or host.bmc.power is Power.UNREADABLE:
        return
    if table.clock.now < host.bmc.ask_at:
        table.look_again(host, host.bmc.ask_at)
    else:
        table.update(host, bmc=host.bmc._replace(asking=True))
        table.outbox.batch(host.name, CheckPower)


def follow_power(table: HostTable, host: Host) -> None:
    """Watch it, and take the BMC's word for whether the host draws power."""
    # A maintenance command that has cut the power may restore it, so the caps go on counting it.
    if host.bmc.power in (Power.ON, Power.OFF) and not host.being_worked_on:
        table.update(host, powered=host.bmc.power is Power.ON)
    watch_power(table, host)


def power_read(table: HostTable, event: PowerRead) -> None:
    for host in filter(None, map(table.find, event.hosts)):
        table.look_at(host)
        if event.power is Power.OFF and host.state is not State.STOPPING:
            table.update(host, in_our_hands=host.state is State.BOOTING)
        elif event.power is Power.UNREADABLE and _has_only_our_mark_to_show(host):
            table.update(host, in_our_hands=True)  # that shutdown may never have ended
        if host.bmc.stale:
            table.update(host, bmc=host.bmc._replace(asking=False, stale=False))
            continue
        offs = host.bmc.offs_after_on
        if event.power is Power.ON:
            offs = 0
            note_power_back(table, host)
        elif event.power is Power.OFF:
            offs = None if offs is None else offs + 1
            if host.state is not State.ON:
                _note_power_off(table, host)
        ask_at = table.clock.now + _pause(table, host)
        table.update(host, bmc=Bmc(event.power, event.error, offs, ask_at=ask_at))


def _note_power_off(table: HostTable, host: Host) -> None:
    for node in host.nodes:
        # Only a later read is sure to show the last word that its agent sent before it went.
        if node.report.renewed and not host.read_off:
            drains.read_again(table, node)
    table.update(host, read_off=True)


def _has_only_our_mark_to_show(host: Host) -> bool:
    """It has run and is down under our mark, but the record of its shutdown is lost."""
    unrecorded = host.state is State.OFF and not host.cycles and host.off_at == -inf
    return unrecorded and all(node.report.drained and node.report.started for node in host.nodes)


def note_power_back(table: HostTable, host: Host) -> None:
    """Power that was read as off and is now on proves as much as a manager's "down"."""
    for node in host.nodes:
        restart = node.awaiting_restart
        if not (host.read_off and restart) or restart.seen_down:
            continue
        # With no boot of ours, a false "off" during the shutdown would look just the same.
        if restart.up_since is None or host.state is State.BOOTING:
            update_restart(table, node, seen_down=True)
            if not restart.old_start:
                drains.read_again(table, node)


def update_restart(table: HostTable, node: Node, **changes: Any) -> None:
    if node.awaiting_restart:
        table.update(node, awaiting_restart=node.awaiting_restart._replace(**changes))


def check_ready(table: HostTable, host: Host) -> bool:
    """Run the site's ready check until it passes. Returns whether it has."""
    if host.ready.passed or not host.group.rules.ready_check:
        return True
    if not host.ready.asking:
        table.look_again(host, host.ready.ask_at)
        if table.clock.now >= host.ready.ask_at:
            table.update(host, ready=host.ready._replace(asking=True))
            table.outbox.batch(host.name, CheckReady)
    return False


def ready_read(table: HostTable, event: ReadyRead) -> None:
    if host := table.find(event.host):
        passed = not event.error and any(node.surely_up for node in host.nodes)
        pause = min(5 if host.state is State.BOOTING else SLOW_CHECKS, _pause(table, host))
        now = table.clock.now
        failing_since = min(now, host.ready.failing_since) if event.error else inf
        table.update(host, ready=ReadyCheck(passed, event.error, False, now + pause, failing_since))
        table.look_at(host)
