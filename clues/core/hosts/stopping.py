"""From on to off: drain, read again, send the command only if it is empty, and wait for proof."""

from dataclasses import replace
from math import inf
from typing import Optional

from clues.base.durations import format_duration
from clues.core.fleet.plan import Cause
from clues.core.hosts import blocks, booting, breaking, commands, drains, probes, recovery, repairs
from clues.core.hosts.host import NOTICE, QUARANTINE_AT, Hold, HoldCause, Host, Node, Restart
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
    table.update(host, way_back=host.way_back._replace(ask_at=-inf))
    table.update(host, spared=host.spared and cause is Cause.SUSPENDED)
    for node in host.nodes:
        drains.read_again(table, node)  # so that we see another daemon's mark before setting ours


def last_look(table: HostTable, host: Host, phase: Draining, claimed: bool) -> None:
    """Drain it and run the hooks. Send the command if a new read shows it drained and empty."""
    nodes = host.nodes
    fresh = all(node.report_is_fresh for node in nodes)
    ours = [node for node in nodes if node.manager.can_drain and not node.offline]
    final = [node for node in ours if node.manager.sleeping.drain_is_final]
    if not fresh and any(node.tries or node.suspended for node in final):
        return  # we cannot tell yet whether it can be called off
    cancellable = phase.cancellable and not any(map(_is_drained, final))
    if reason := _cancel_reason(table, host, phase, cancellable, claimed):
        cancel(table, host, reason)
    elif not fresh or host.bmc.command_running or host.way_back.is_due or table.unsafe_reason(host):
        return
    elif to_drain := drains.next_to_drain(host):
        for node in to_drain:
            drains.run_script(table, node, drain=True)
        for_good = any(node in final for node in to_drain)
        table.update(host, spared=host.spared or (for_good and phase.cancellable))
    elif undrained := [n for n in ours if (n.tries or n.suspended) and not _is_drained(n)]:
        error = undrained[0].script_error or "a new read does not show our drain"
        text = f"{undrained[0].manager.name}: {error}"
        cancel(table, host, _hold(table, host, HoldCause.DRAIN_FAILED, text), warning=True)
    elif any(node.report.settling for node in nodes):
        drains.await_settling(table, host)
    elif commands.hooks_have_run(table, host, phase):
        # Only a second daemon could have switched it off, which is not worth a whole timeout.
        patience = 0 if phase.cause is Cause.HUNG else host.group.rules.boot_timeout / 2
        if not _may_be_booting(table, host, patience):
            _send(table, host, phase)


def _may_be_booting(table: HostTable, host: Host, seconds: float) -> bool:
    """While we could not see, it may have gone off, and been booted for its scheduler's call.

    A power-off could then land just after its job has started.
    """
    blind = [node.manager.blind_until for node in host.nodes if node.report.wanted]
    until = max(blind, default=-inf) + seconds
    table.look_again(host, until)
    outdated = [node for node in host.nodes if (node.manager.read_at or 0) < until]
    for node in outdated if table.clock.now >= until else ():
        if node.report_is_fresh:
            drains.read_again(table, node)
    return bool(outdated)


def _send(table: HostTable, host: Host, phase: Draining) -> None:
    now, forced = table.clock.now, phase.cause is Cause.HUNG
    for node in host.nodes:
        started = node.report.started
        table.update(node, awaiting_restart=Restart(started, node.down, bool(started)))
    table.update(host, order=host.order if host.order and host.order.on else None)
    table.update(host, read_off=False, cycled=forced, spared=False, in_our_hands=True)
    if phase.cause is Cause.TRIAL:
        table.controls.boots.note_trial(now)
        table.controls.shutdowns(host.group).note_trial(now)
    reason = Reason("empty", "a new read shows no job")
    table.move(host, Stopping(now, phase.cancellable, forced), reason)
    probes.send_command(table, host, PowerOff, forced)


def _is_drained(node: Node) -> bool:
    return node.report.drained or node.report.wanted or not node.manager.can_drain


def _cancel_reason(
    table: HostTable, host: Host, phase: Draining, cancellable: bool, claimed: bool
) -> Optional[Reason]:
    controls = table.controls
    if host.beat.work or any(node.has_work and not node.report.wanted for node in host.nodes):
        return Reason("job_arrived", "a job reached it first")
    if repairs.is_ordered(host) and (refusal := repairs.why_not_off(host)):
        return refusal
    for node in host.nodes:
        if node.manager.keeps_all_on:
            return node.manager.set_up_warning
    if host.way_back.problem and not host.way_back.is_due:
        return host.way_back.reason
    if phase.cause is Cause.HUNG:
        up = any(node.surely_up for node in host.nodes)
        return Reason("up", "it has recovered") if up else recovery.why_left_alone(table, host)
    awake = (n.surely_up and n.taken_back and not (n.tries or n.report.wanted) for n in host.nodes)
    if not phase.cancellable and any(awake):
        return Reason("up", "its scheduler has had it booted again")
    down = host.node_seen_as(Seen.DOWN)
    # The site's hook may have stopped the node's services, and only a boot would start them.
    if not cancellable or (down and phase.hooks_begun):
        return wish_to_spare(table, host) if phase.cancellable or host.spared else None
    if down and not repairs.is_ordered(host):
        return Reason("down", f"{down.manager.name} reports it down")
    if controls.disk_error or any(node.manager.error for node in host.nodes):
        return table.unsafe_reason(host)
    if host.order and host.order.on:
        return host.order.reason
    # Under a foreign mark, a power cycle is the quickest way to get it back.
    foreign = any(node.foreign_since is not None for node in host.nodes)
    if claimed and not (foreign or (host.order and host.excluded)):
        return Reason("claimed", "a job needs it")
    if host.order:
        return None
    block = controls.global_block(host.group)
    breaker = None if phase.cause is Cause.TRIAL else controls.breaker_reason(host.group)
    return blocks.host_block(host) or (block.reason if block else breaker)


def wish_to_spare(table: HostTable, host: Host) -> Optional[Reason]:
    """What keeps a host on even though only a reboot can put it back in service."""
    if (host.order and not host.called) or any(node.report.wanted for node in host.nodes):
        return None
    if host.spared and host.bmc.power is Power.OFF:  # our records of its shutdown were lost
        return None
    if table.controls.mode is Mode.PAUSED:
        return table.controls.pause_reason
    return blocks.host_block(host) if host.excluded else table.controls.wishes_in_doubt


def cancel(table: HostTable, host: Host, why: Reason, warning: bool = False) -> None:
    reason, phase = Reason(why.code, f"shutdown called off: {why.text}"), host.phase
    assert isinstance(phase, Draining)
    if repairs.is_ordered(host):
        repairs.leave_again(table, host, reason)
        return
    asleep = (phase.cancellable or host.spared) and any(node.suspended for node in host.nodes)
    called_in_vain = host.spared and all(node.down for node in host.nodes)
    table.update(host, order=None, spared=asleep or called_in_vain)
    if phase.cause is not Cause.HUNG and (asleep or any(node.surely_up for node in host.nodes)):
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
    down = all(node.silent for node in host.nodes)
    if down != (phase.down_at is not None):
        phase = replace(phase, down_at=now if down else None)
        table.update(host, phase=phase)
    probes.watch_power(table, host)
    table.about_to_change.pop(host, None)
    if power is Power.UNREADABLE and not down and now < host.since + timeout:
        table.about_to_change[host] = None
    if power is Power.OFF:
        enter_off(table, host, Reason("off", "its power reads off"))
    elif phase.lost and _may_send_again(table, host):
        text = "the daemon stopped during its power-off command, so that is sent again"
        table.note(host, Reason("resent", text))
        # An error may now only mean that the first command had its effect.
        table.update(host, phase=Stopping(now, False, phase.forced, failed=phase.failed))
        probes.send_command(table, host, PowerOff, phase.forced)
    elif any(node.surely_up for node in host.nodes) and not host.node_seen_as(Seen.OFFLINE):
        _came_back(table, host, phase)
    elif power is Power.UNREADABLE and down and not (phase.lost and _is_down_by_rule(host)):
        # A node that we have offered to jobs again is shown down before its manager's time is up.
        allowed = max(node.report.shutdown_time for node in host.nodes)
        settled_at = max(phase.down_at or now, phase.sent_at + allowed) + min(SETTLING, timeout / 4)
        table.look_again(host, settled_at)
        if now >= settled_at:
            enter_off(table, host, Reason("off", "reported down after the power-off"))
    elif now < (deadline := _watched_since(host, phase) + timeout):
        table.look_again(host, deadline)
    elif power is not None and not booting.wait_for_managers(table, host):
        _overdue(table, host, phase, f"{format_duration(timeout)} after the power-off")


def _watched_since(host: Host, phase: Stopping) -> float:
    """While the daemon was away, a scheduler that calls for it may have booted it again itself."""
    return max([phase.sent_at, *(n.manager.blind_until for n in host.nodes if n.report.wanted)])


def _came_back(table: HostTable, host: Host, phase: Stopping) -> None:
    if not probes.check_ready(table, host):
        if host.ready.error:
            not_ready(table, host)
    elif any(n.manager.blind_until > phase.sent_at or n.taken_back for n in host.nodes):
        # It may well have been off meanwhile.
        believe_up(table, host)
        booting.enter_service(table, host, Reason("came_up", "it has been booted without us"))
    else:
        _fail(table, host, phase, "it came back up after the power-off")


def _is_suspended(host: Host) -> bool:
    """Its scheduler then shows it as down after a set time, whatever it does."""
    return all(node.suspended for node in host.nodes)


def _is_down_by_rule(host: Host) -> bool:
    """A scheduler that has put it to sleep shows it as down until a reboot, whatever it does."""
    return all(node.manager.sleeping.drain_is_final for node in host.nodes)


def _may_send_again(table: HostTable, host: Host) -> bool:
    power, nodes = host.bmc.power, host.nodes
    not_seen_down = _is_down_by_rule(host) or any(node.up for node in nodes)
    may_be_on = power is Power.ON or (power is Power.UNREADABLE and not_seen_down)
    if not may_be_on or any(node.surely_up or not node.report_is_fresh for node in nodes):
        return False
    if _may_be_booting(table, host, host.group.rules.boot_timeout):
        return False
    blocked = table.controls.dry_run or host.way_back.is_due or table.unsafe_reason(host)
    return recovery.is_closed(host) and not (blocked or wish_to_spare(table, host))


def _overdue(table: HostTable, host: Host, phase: Stopping, when: str) -> None:
    up, power = all(node.up for node in host.nodes), host.bmc.power
    if foreign := host.node_seen_as(Seen.OFFLINE):
        table.update(host, spared=phase.lost and foreign.manager.sleeping.drain_is_final)
        table.update(host, in_our_hands=False)
        table.move(host, Offline(phase.sent_at), repairs.drained_by_another(foreign))
        return
    if phase.lost and power is not Power.UNKNOWN:
        _await_lost_command(table, host, phase)
        return
    # A scheduler that has it asleep shows it as down, even if it has refused to go.
    refused = bool(phase.command_error) and power is Power.ON
    runs_unseen = _is_suspended(host) and (refused or _beats_on(host, phase))
    force = not phase.forced and recovery.may_force(table, host, phase.sent_at)
    force = force and bool(host.group.rules.force_off or not runs_unseen)
    # Where the admin has asked for force, it is the usual way to end a shutdown.
    if power is not Power.UNREADABLE and not (force and host.group.rules.force_off):
        phase = _count_failure(table, host, phase)
    if force:
        table.note(host, Reason("forced", f"still on {when}, so it is forced off"), warning=True)
        forced = Stopping(table.clock.now, phase.cancellable, forced=True, failed=phase.failed)
        table.update(host, phase=forced)
        probes.send_command(table, host, PowerOff, True)
    elif runs_unseen or (up and _is_alive(table, host, phase)):
        error = f": {phase.command_error}" if phase.command_error else ""
        _fail(table, host, phase, f"still running {when}{error}")
    elif power is Power.ON and not up:
        table.update(host, cycled=phase.forced)
        reason = Reason("poweroff_failed", f"it hangs with the power on {when}")
        table.move(host, Down(phase.sent_at), reason, warning=True)
    elif power is Power.UNKNOWN and not up:
        booting.lose_bmc(table, host, host.bmc.error)
    else:
        text = f"not reported down {when}; it stays drained until there is proof either way"
        table.update(host, phase=replace(phase, unconfirmed=True))
        table.note(host, Reason("poweroff_unconfirmed", text), warning=True)


def _await_lost_command(table: HostTable, host: Host, phase: Stopping) -> None:
    """It may not be sent again just now. The host is not to blame, as it may never have had it."""
    text = "the daemon stopped during its power-off command"
    if all(node.up for node in host.nodes) and _is_alive(table, host, phase):
        _take_back(table, host, Reason("not_sent", f"{text}, and it is still running"))
    elif all(node.down and node.taken_back and not node.report.wanted for node in host.nodes):
        table.update(host, spared=True, order=None)
        table.move(host, Down(), Reason("not_sent", f"{text}, and it was then called for in vain"))
    else:
        table.update(host, phase=replace(phase, unconfirmed=True))
        table.look_again(host, table.clock.now + probes.SLOW_CHECKS)
        text += ", which cannot be sent again yet; it stays drained"
        table.note(host, Reason("poweroff_unconfirmed", text), warning=True)


def _beats_on(host: Host, phase: Stopping) -> bool:
    halfway = phase.sent_at + host.group.rules.poweroff_timeout / 2
    return host.beat.sent > -inf and recovery.is_beating(
        host, halfway
    )  # a restored one has no time


def _is_alive(table: HostTable, host: Host, phase: Stopping) -> bool:
    """Whether anything bears out the managers, which still show it up.

    Its power does not, since it may have halted with the power on. Nor does an error by itself,
    since ssh is cut off by the shutdown that it starts.
    """
    power, refused = host.bmc.power, bool(phase.command_error) and phase.cancellable
    if _beats_on(host, phase) or (refused and power is not Power.UNREADABLE):
        return True
    seconds = host.patience if refused or power is Power.ON else NOTICE
    return all(booting.up_for_long(table, node, seconds) for node in host.nodes)


def _count_failure(table: HostTable, host: Host, phase: Stopping) -> Stopping:
    if not phase.failed:
        breaking.shutdown_failed(table, host, phase.sent_at)
        phase = replace(phase, failed=True)
        table.update(host, phase=phase)
    return phase


def _fail(table: HostTable, host: Host, phase: Stopping, cause: str) -> None:
    _count_failure(table, host, phase)
    reason = _hold(table, host, HoldCause.POWEROFF_FAILED, cause)
    if host.off_failures >= QUARANTINE_AT:
        reason = booting.quarantine(table, host, cause)
    _take_back(table, host, reason)


def _take_back(table: HostTable, host: Host, reason: Reason) -> None:
    believe_up(table, host)
    table.update(host, spared=any(node.suspended for node in host.nodes))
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
        table.update(host, hold=None, off_at=table.clock.now)
        # A power cycle, or the recovery of a shutdown that failed, is no sign that shutdowns work.
        if not (host.cycled or (host.phase.forced and host.phase.failed)):
            breaking.shutdown_worked(table, host)
            table.controls.note_shutdown(host.group, table.clock.now - host.since)
    beat, ready = host.beat._replace(heard=None, work=False), host.ready._replace(passed=False)
    ready = ready._replace(failing_since=inf)
    fault = host.fault if host.cycled and host.order else ""  # the cycle may not mend it
    table.update(host, powered=False, busy=False, beat=beat, ready=ready, fault=fault)
    # Without read-back it may have halted with the power on.
    by_us = host.in_our_hands and host.bmc.power is Power.UNREADABLE
    table.update(host, in_our_hands=by_us, spared=False)
    table.move(host, Off(), reason)
