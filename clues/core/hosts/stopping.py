"""From on to off: drain, read again, send the command only if it is empty, and wait for proof."""

from dataclasses import replace
from math import inf
from typing import Optional

from clues.base.durations import format_duration
from clues.core.fleet.plan import Cause
from clues.core.hosts import blocks, booting, drains, probes
from clues.core.hosts.host import Hold, HoldCause, Host, Node, Restart
from clues.core.hosts.phases import Down, Draining, Off, Offline, On, Stopping
from clues.core.hosts.table import HostTable
from clues.model.actions import PowerOff, Reason
from clues.model.events import Switched
from clues.model.nodes import Power, Seen
from clues.model.settings import Mode

# Without read-back, the wait after a node is reported down: this, or a quarter of the timeout.
SETTLING = 30.0
LONGEST_HOLD = 3600.0
UNCANCELLABLE = (Cause.HUNG, Cause.SUSPENDED, Cause.UNFINISHED)


def begin(table: HostTable, host: Host, cause: Cause, reason: Reason) -> None:
    table.move(host, Draining(cause, cancellable=cause not in UNCANCELLABLE), reason)
    for node in host.nodes:
        drains.read_again(table, node)


def last_look(table: HostTable, host: Host, phase: Draining, claimed: bool) -> None:
    """Drain it, and send the power command once a new read shows it drained and empty."""
    nodes = host.nodes
    for node in nodes:
        # Draining a suspended node again would put it through a second suspend.
        if node.manager.can_drain and not (node.tries or node.in_script or node.suspended):
            drains.run_script(table, node, drain=True)
    final = [n for n in nodes if n.manager.sleeping.drain_is_final and n.manager.can_drain]
    fresh = all(node.report_is_fresh for node in nodes)
    if final and not fresh:
        return  # we cannot tell yet whether there is a way back
    cancellable = phase.cancellable and not any(map(_is_drained, final))
    if reason := _cancel_reason(table, host, cancellable, claimed):
        cancel(table, host, reason)
    elif not fresh or host.bmc.command_running or table.unsafe_reason(host):
        return
    elif undrained := [node for node in nodes if not _is_drained(node)]:
        error = undrained[0].script_error or "a new read does not show our drain"
        text = f"{undrained[0].manager.name}: {error}"
        cancel(table, host, _hold(table, host, HoldCause.DRAIN_FAILED, text), warning=True)
    else:
        for node in nodes:
            started = node.report.started
            table.update(node, awaiting_restart=Restart(started, node.down, bool(started)))
        table.update(host, order=host.order if host.order and host.order.on else None)
        table.update(host, read_off=False)
        stopping = Stopping(table.clock.now, phase.cancellable, forced=host.cycled)
        table.move(host, stopping, Reason("empty", "a new read shows no job"))
        probes.send_command(table, host, PowerOff, stopping.forced)


def _is_drained(node: Node) -> bool:
    return node.report.drained or node.report.wanted or not node.manager.can_drain


def _cancel_reason(
    table: HostTable, host: Host, cancellable: bool, claimed: bool
) -> Optional[Reason]:
    if host.beat.work or any(node.has_work and not node.report.wanted for node in host.nodes):
        return Reason("job_arrived", "a job reached it first")
    if host.cycled and any(node.surely_up for node in host.nodes):
        return Reason("up", "it has recovered")
    for node in host.nodes:
        if node.manager.keeps_all_on:
            return node.manager.set_up_warning
    if not cancellable:
        return automatic_block(table, host) if host.cycled else None
    if down := host.node_seen_as(Seen.DOWN):
        return Reason("down", f"{down.manager.name} reports it down")
    if table.controls.disk_error or any(node.manager.error for node in host.nodes):
        return table.unsafe_reason(host)
    if host.order and host.order.on:
        return host.order.reason
    if claimed and not (host.order and host.excluded):
        return Reason("claimed", "a job needs it")
    return None if host.order else automatic_block(table, host)


def automatic_block(table: HostTable, host: Host) -> Optional[Reason]:
    """Why only an admin may switch this host off now."""
    block = table.controls.global_block(host.group)
    return blocks.host_block(host) or (block.reason if block else None)


def cancel(table: HostTable, host: Host, why: Reason, warning: bool = False) -> None:
    reason = Reason(why.code, f"shutdown called off: {why.text}")
    table.update(host, order=None)
    if any(node.surely_up for node in host.nodes):
        table.update(host, cycled=False)
        table.move(host, On(), reason, warning)
    else:
        table.move(host, Down(), reason, warning)


def _hold(table: HostTable, host: Host, cause: HoldCause, text: str) -> Reason:
    """Leave it on for a while after a failure, and for longer after each."""
    rules = host.group.rules
    length = max(1.0, min(rules.idle_time, rules.poweroff_timeout), rules.poweroff_timeout / 10)
    if host.hold and host.hold.cause is cause:
        length = min(LONGEST_HOLD, 2 * max(length, host.hold.length))
    table.update(host, hold=Hold(cause, text, table.clock.now + length, length))
    return Reason(cause.value, text)


def command_ended(table: HostTable, host: Host, event: Switched) -> None:
    for node in host.nodes:
        if node.awaiting_restart and node.awaiting_restart.start_unsure:
            drains.read_again(table, node)
    phase = host.phase
    if not isinstance(phase, Stopping):
        return
    table.update(host, phase=replace(phase, command_error=event.error))
    if event.unsent and phase.cancellable and not phase.forced:
        _take_back(table, host, Reason("disk", "the power-off could not be recorded"))
    elif event.error:
        # It may have worked all the same: ssh is cut off by the shutdown that it starts.
        text = f"the power-off command failed: {event.error}"
        table.note(host, Reason("poweroff_error", text), warning=True)


def await_off(table: HostTable, host: Host, phase: Stopping) -> None:
    if host.bmc.command_running:
        return
    now, timeout, power = table.clock.now, host.group.rules.poweroff_timeout, host.bmc.power
    down = all(node.down for node in host.nodes)
    if down != (phase.down_at is not None):
        phase = replace(phase, down_at=now if down else None)
        table.update(host, phase=phase)
    probes.watch_power(table, host)
    table.about_to_change.pop(host, None)
    if power is Power.UNREADABLE and not down and now < host.since + timeout:
        table.about_to_change[host] = None
    if power is Power.OFF:
        enter_off(table, host, Reason("off", "its power reads off"))
    elif any(node.surely_up for node in host.nodes) and not host.node_seen_as(Seen.OFFLINE):
        if probes.check_ready(table, host):
            _fail(table, host, "it came back up after the power-off")
        elif host.ready.error:
            not_ready(table, host)
    elif power is Power.UNREADABLE and phase.down_at is not None:
        # A node that we have offered to jobs again is shown down before its manager's time is up.
        allowed = max(node.report.shutdown_time for node in host.nodes)
        settled_at = max(phase.down_at, phase.sent_at + allowed) + min(SETTLING, timeout / 4)
        table.look_again(host, settled_at)
        if now >= settled_at:
            enter_off(table, host, Reason("off", "reported down after the power-off"))
    elif now < phase.sent_at + timeout:
        table.look_again(host, phase.sent_at + timeout)
    elif power is not None:
        _overdue(table, host, phase, f"{format_duration(timeout)} after the power-off")


def _overdue(table: HostTable, host: Host, phase: Stopping, when: str) -> None:
    up, power = all(node.up for node in host.nodes), host.bmc.power
    if foreign := host.node_seen_as(Seen.OFFLINE):
        table.move(host, Offline(phase.sent_at), drained_by_another(foreign))
    elif power is Power.ON and not phase.forced and _may_force(table, host):
        table.note(host, Reason("forced", f"still on {when}, so it is forced off"), warning=True)
        table.update(host, phase=Stopping(table.clock.now, phase.cancellable, forced=True))
        probes.send_command(table, host, PowerOff, True)
    elif power is Power.ON and not up:
        reason = Reason("poweroff_failed", f"it hangs with the power on {when}")
        table.move(host, Down(phase.sent_at), reason, warning=True)
    elif power is Power.UNKNOWN and not up:
        booting.lose_bmc(table, host, host.bmc.error)
    elif up and _is_alive(table, host, phase):
        error = f": {phase.command_error}" if phase.command_error else ""
        _fail(table, host, f"still running {when}{error}")
    else:
        text = f"not reported down {when}; it stays drained until there is proof either way"
        table.update(host, phase=replace(phase, unconfirmed=True))
        table.note(host, Reason("poweroff_unconfirmed", text), warning=True)


def _is_alive(table: HostTable, host: Host, phase: Stopping) -> bool:
    """Whether anything bears out the managers, which still show it up."""
    if host.bmc.power is Power.ON or (phase.command_error and phase.cancellable):
        return True
    halfway = phase.sent_at + host.group.rules.poweroff_timeout / 2
    beating = host.beat.heard is not None and host.beat.heard > halfway
    return beating or all(booting.up_for_long(table, node) for node in host.nodes)


def _may_force(table: HostTable, host: Host) -> bool:
    controls = table.controls
    if not host.group.rules.force_off or controls.dry_run or controls.mode is Mode.PAUSED:
        return False
    # Without our drain a job could land on it at any moment.
    closed = all(n.report.wanted or (n.report.drained and not n.has_work) for n in host.nodes)
    return closed and not host.beat.work and not table.unsafe_reason(host)


def _fail(table: HostTable, host: Host, cause: str) -> None:
    table.update(host, off_failures=host.off_failures + 1)
    reason = _hold(table, host, HoldCause.POWEROFF_FAILED, cause)
    if host.off_failures >= booting.QUARANTINE_AT:
        reason = booting.quarantine(table, host, cause)
    _take_back(table, host, reason)


def _take_back(table: HostTable, host: Host, reason: Reason) -> None:
    believe_up(table, host)
    booting.enter_service(table, host, reason, warning=True)


def believe_up(table: HostTable, host: Host) -> None:
    """It never went down, so no restart will come to prove that it is up."""
    for node in host.nodes:
        if node.up:
            table.update(node, awaiting_restart=None)


def not_ready(table: HostTable, host: Host) -> None:
    reason = Reason("not_ready", f"it is up, but its ready check fails: {host.ready.error}")
    table.update(host, powered=True)
    if isinstance(host.phase, Down):
        table.note(host, reason, warning=True)
    else:
        table.move(host, Down(host.sent_at), reason, warning=True)


def enter_off(table: HostTable, host: Host, reason: Reason) -> None:
    booting.await_any_restart(table, host)
    if isinstance(host.phase, Stopping):
        table.update(host, off_failures=0, hold=None, off_at=table.clock.now)
    beat, ready = host.beat._replace(heard=None, work=False), host.ready._replace(passed=False)
    ready = ready._replace(failing_since=inf)
    table.update(host, powered=False, busy=False, beat=beat, ready=ready, fault="")
    table.move(host, Off(), reason)


def drained_by_another(node: Node) -> Reason:
    if node.report.held_by:
        return Reason("offline", f"{node.manager.name} holds it: {node.report.held_by}")
    return Reason("offline", f"someone else has drained it in {node.manager.name}")
