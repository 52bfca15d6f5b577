"""From off to on: mark the node as ours, read again, send the command, and wait for proof."""

from dataclasses import replace
from math import inf

from clues.base.durations import format_duration
from clues.core.fleet.plan import Cause
from clues.core.hosts import breaking, commands, drains, marks, probes, repairs
from clues.core.hosts.host import NOTICE, QUARANTINE_AT, Hold, HoldCause, Host, Node, Restart
from clues.core.hosts.phases import BmcLost, Booting, Down, Failed, Off, On, PreparingBoot
from clues.core.hosts.table import HostTable
from clues.model.actions import PowerOn, Reason
from clues.model.events import Switched
from clues.model.nodes import Power, Seen, State
from clues.model.settings import Mode

FIRST_BACK_OFF = 30.0  # or boot_timeout, if that is shorter; it doubles with each failure
LONGEST_BACK_OFF = 5  # doublings
# A ready check often fails at first, while mounts and the like come up. Jobs that were given the
# node wait so long for it to pass, and at least twice as long as boots have been taking.
READY_PATIENCE = 60.0
AGENT_PATIENCE = 360.0  # for a node that is up, and that its manager shows as `not_ready`
POWER_PATIENCE = 2.0  # for which a boot waits for the power to be read

_RETURNS = {
    State.BOOTING: Reason("booted", "it has booted"),
    State.FAILED: Reason("late", "it turned up late, and is taken back"),
    State.OFF: Reason("came_up", "it came up without us"),
}


def begin(table: HostTable, host: Host, cause: Cause, reason: Reason) -> None:
    if isinstance(host.phase, Down):
        await_any_restart(table, host)
    table.update(host, ready=host.ready._replace(passed=False, error="", failing_since=inf))
    table.move(host, PreparingBoot(cause), reason)
    # Someone may have switched it on by hand, and then a hang would not be ours to end.
    table.update(host, bmc=host.bmc._replace(ask_at=-inf))
    probes.watch_power(table, host)
    if not host.called:
        for node in host.nodes:
            drains.read_again(table, node)  # someone may have drained it since the last read


def await_any_restart(table: HostTable, host: Host) -> None:
    """It went down without us, so any sign of life will do for proof."""
    for node in host.nodes:
        if not node.awaiting_restart:
            table.update(node, awaiting_restart=Restart("", node.down))


def last_look(table: HostTable, host: Host, phase: PreparingBoot, claimed: bool) -> None:
    """Send the power command once the managers are ready for it, if the host is still wanted."""
    if not host.called:
        pending = not all(drains.nothing_pending(table, node) for node in host.nodes)
        if not pending and _unwanted(table, host, phase, claimed):
            call_off(table, host)
            return
        for node in host.nodes:
            _tell_manager(table, node)
        if not all(drains.nothing_pending(table, node) for node in host.nodes):
            return
        for node in host.nodes:
            unclear = node.report.state is Seen.UNKNOWN
            if unclear or (node.tries and node.script_error):
                cause = node.report.problem if unclear else node.script_error
                _fail(table, host, f"{node.manager.name} was not ready: {cause}", its_fault=False)
                return
    elif phase.hooks_begun and not all(drains.nothing_pending(table, n) for n in host.nodes):
        return
    if host.bmc.power is None:  # a stop of the daemon may have cut that read short
        probes.watch_power(table, host)
    asked_at = max(host.since, *(node.manager.blind_until for node in host.nodes))
    if host.bmc.asking and table.clock.now < asked_at + POWER_PATIENCE:
        table.look_again(host, asked_at + POWER_PATIENCE)
    elif repairs.is_ordered(host) and host.bmc.power is Power.ON and not host.bmc.asking:
        # Its admin may be at its console, and some boot scripts reset a machine that is on.
        table.update(host, phase=Booting(table.clock.now, was_powered=True), powered=True)
        table.look_at(host)
    elif not host.bmc.command_running and commands.hooks_have_run(table, host, phase):
        now = table.clock.now
        sent = Booting(now, was_powered=host.powered)
        repairs.await_restart(table, host)
        table.update(host, phase=sent, powered=True, powered_at=now, cycles=host.cycles + 1)
        for node in host.nodes:
            probes.update_restart(table, node, start_unsure=False)  # the next start may be ours
        probes.send_command(table, host, PowerOn)
        table.controls.note_boots(host.group, 1)
        table.look_at(host)


def _unwanted(table: HostTable, host: Host, phase: PreparingBoot, claimed: bool) -> bool:
    if host.order:
        return False
    job_has_gone = phase.cause is Cause.JOB and not (claimed or host.powered)
    return job_has_gone or host.excluded or table.controls.mode is Mode.PAUSED


def call_off(table: HostTable, host: Host, why: str = "") -> None:
    table.update(host, fault="", in_our_hands=host.in_our_hands and host.bmc.power is not Power.OFF)
    table.move(host, Off(), Reason("dropped", f"its boot was called off{why}"))


def _tell_manager(table: HostTable, node: Node) -> None:
    """Mark the node as ours. A manager that has suspended it is then told of the boot."""
    if node.report.wanted or not (node.manager.can_drain and drains.nothing_pending(table, node)):
        return
    if node.offline:
        if not node.tries:  # the plugin may have to save what the boot would erase of that drain
            table.update(node, tries=1)
            drains.ping(table, node)
    elif not (node.drained_by_us or node.tries):
        # A hidden node has our mark already. One that is up, and only fails its ready check, would
        # be lost to a scheduler that takes a drained node back only after a reboot.
        if not (node.report.hidden or (node.surely_up and node.manager.sleeping.drain_is_final)):
            drains.run_script(table, node, drain=True)
    elif not (node.tries and node.undraining):
        if node.suspended:
            drains.run_script(table, node, drain=False)
        elif node.open_at_boot:
            _open(table, node)


def _open(table: HostTable, node: Node) -> None:
    """Lift our drain from a node that is not up yet, so that a health check can set its own."""
    table.update(node, tries=0, retry_at=table.clock.now + node.open_at_boot)
    drains.run_script(table, node, drain=False)


def _keep_open(table: HostTable, host: Host, phase: Booting) -> None:
    for node in host.nodes:
        if node.open_at_boot and node.down and node.manager.can_drain:
            due = max(node.retry_at, phase.sent_at + node.open_at_boot)
            table.look_again(host, due)
            if table.clock.now >= due and drains.nothing_pending(table, node):
                _open(table, node)


def _drain_again(table: HostTable, host: Host) -> None:
    """For a manager that would give up on the node's jobs before a slow boot has ended."""
    for node in host.nodes:
        if node.report.drain_every and node.drained_by_us and not node.suspended:
            if table.clock.now >= node.retry_at and drains.nothing_pending(table, node):
                table.update(node, tries=0, retry_at=table.clock.now + node.report.drain_every)
                drains.run_script(table, node, drain=True)
            table.look_again(host, node.retry_at)


def command_ended(table: HostTable, host: Host, event: Switched) -> None:
    if not event.error:
        probes.note_power_back(table, host)
    elif isinstance(host.phase, Booting):
        # A BMC that does not answer tells us nothing new, so the host still counts as it did.
        table.update(host, powered=event.unreachable and host.phase.was_powered)
        if repairs.is_ordered(host):
            failure = Reason("repair_failed", f"the boot command failed: {event.error}")
            repairs.leave_again(table, host, failure)
        elif event.unreachable:
            table.update(host, fault=f"the boot command failed: {event.error}")
            lose_bmc(table, host, event.error)
        else:
            _fail(table, host, f"the boot command failed: {event.error}")


def await_boot(table: HostTable, host: Host, phase: Booting) -> None:
    now, timeout = table.clock.now, host.group.rules.boot_timeout
    if take_back_if_up(table, host):
        return
    if phase.lost:
        _make_up_for_lost_command(table, host, phase)
    elif (host.bmc.offs_after_on or 0) >= 2:  # some machines cut their power once while they start
        _fail(table, host, "its power came on and fell back to off")
    elif now < phase.sent_at + timeout:
        probes.watch_power(table, host)
        _keep_open(table, host, phase)
        _drain_again(table, host)
        usual = table.pools.measured_boot_time(host.number)
        soonest = phase.sent_at + usual / 2
        if now >= phase.sent_at + 2 * usual:
            note_failing_check(table, host)
        table.look_again(host, phase.sent_at + timeout)
        table.look_again(host, soonest)
        if now >= soonest:
            table.about_to_change[host] = None
    elif not (wait_for_managers(table, host) or _just_seen_up(table, host, phase)):
        cause = f"it did not come up within {format_duration(timeout)}"
        if host.not_ready:
            cause = f"it was not ready within {format_duration(timeout)}: {host.not_ready}"
        elif host.ready.error:
            cause = f"its ready check did not pass in time: {host.ready.error}"
        elif host.ready.asking:
            cause = f"its ready check had not ended {format_duration(timeout)} after the boot began"
        _fail(table, host, cause)


def _in_sight_since(node: Node) -> float:
    """An unreadable manager hides a boot from us, and so does someone else's drain."""
    return max(node.host.since, node.manager.blind_until)


def _just_seen_up(table: HostTable, host: Host, phase: Booting) -> bool:
    """Neither its ready check nor its manager's wait could begin sooner, so they get time now."""
    seen = [_in_sight_since(node) for node in host.nodes if node.surely_up]
    until = max((time for time in seen if time > phase.sent_at), default=-inf) + READY_PATIENCE
    for node in host.nodes:
        restart = node.awaiting_restart
        if node.report.not_ready and restart and restart.up_since is not None:
            until = max(until, restart.up_since + AGENT_PATIENCE)
    table.look_again(host, until)
    return table.clock.now < until


def _make_up_for_lost_command(table: HostTable, host: Host, phase: Booting) -> None:
    """Only the power can show that it had its effect. Otherwise the boot is begun again."""
    if host.bmc.power is None:
        probes.watch_power(table, host)
    elif host.bmc.power is Power.ON:
        table.update(host, phase=replace(phase, lost=False))
        table.look_at(host)
    else:
        table.update(host, phase=PreparingBoot(), powered=False, cycles=host.cycles - 1)
        table.note(
            host,
            Reason("resent", "the daemon stopped during its boot command, so that is sent again"),
        )
        for node in host.nodes:
            drains.read_again(table, node)


def note_failing_check(table: HostTable, host: Host) -> None:
    if table.clock.now >= host.ready.failing_since + READY_PATIENCE:
        table.update(host, fault=f"its ready check fails: {host.ready.error}")


def wait_for_managers(table: HostTable, host: Host) -> bool:
    """A host is not judged while a manager cannot be read. Returns whether one cannot."""
    if any(node.manager.nodes_unreadable(table.clock.now) for node in host.nodes):
        table.overdue[host] = None
        return True
    return False


def up_for_long(table: HostTable, node: Node, seconds: float = NOTICE) -> bool:
    """Whether the manager has shown it up for longer than it takes to notice a dead node."""
    up_since = node.awaiting_restart.up_since if node.awaiting_restart else None
    return up_since is not None and drains.has_lasted(table, node, up_since + seconds)


def take_back_if_up(table: HostTable, host: Host) -> bool:
    """Put the host in service if it is surely up and ready. Returns whether it was."""
    up, now = [node for node in host.nodes if node.surely_up], table.clock.now
    if not up:
        if host.ready.passed:
            table.update(host, ready=host.ready._replace(passed=False))
        return False
    if any(node.awaiting_restart for node in up) and not probes.check_ready(table, host):
        return False
    if isinstance(host.phase, Booting):
        untimed = max(_in_sight_since(node) for node in host.nodes) > host.phase.sent_at
        if untimed and _may_have_gone_again(table, host):
            return False
        table.last_booted.appendleft(host)
        table.update(host, boot_untimed=untimed)
        if not untimed:
            table.pools.note_boot(host.number, now - host.phase.sent_at)
    if host.boot_untimed or not isinstance(host.phase, Booting):
        marks.distrust_on_return(table, host)
    if host.state in (State.BOOTING, State.FAILED):
        breaking.boot_worked(table, host)
    if isinstance(host.phase, Off) or host.requested_by:
        # Someone wants it on, whatever the policy expects of the next jobs.
        until = now + table.controls.calendar.idle_time(host.group)
        table.update(host, hold=Hold(HoldCause.STARTED_BY_HAND, "it was started by hand", until))
    reason = _RETURNS.get(host.state, Reason("up", "it is up"))
    if host.being_worked_on:
        reason = Reason("maintenance", "it has come back during its maintenance")
    enter_service(table, host, reason)
    return True


def _may_have_gone_again(table: HostTable, host: Host) -> bool:
    """It came up while we could not see. If its power is off now, that start proves nothing."""
    if host.busy or host.bmc.power not in (None, Power.OFF):
        return False
    probes.watch_power(table, host)
    for node in host.nodes if host.bmc.power is Power.OFF else ():
        table.update(node, awaiting_restart=Restart(node.report.started, node.down))
    return True


def enter_service(table: HostTable, host: Host, reason: Reason, warning: bool = False) -> None:
    now = table.clock.now
    if not host.powered:
        table.update(host, powered=True, powered_at=now)
    if host.order and host.order.on:
        table.update(host, order=None)
    if host.name in table.controls.boots.failed:  # it has booted after all, if not by us
        breaking.boot_worked(table, host)
    if host.off_failures >= QUARANTINE_AT and not host.quarantine:
        reason, warning = quarantine(table, host, "each shutdown had to be forced"), True
    table.update(host, idle_since=now, failures=0, back_offs=0, cycled=False, read_off=False)
    table.update(host, fault="", in_our_hands=False)
    if host.bmc.power is Power.OFF:  # that reading is out of date, or was false
        table.update(host, bmc=host.bmc._replace(power=None))
    table.move(host, On(), reason, warning)


def _fail(table: HostTable, host: Host, cause: str, its_fault: bool = True) -> None:
    reason = Reason("boot_failed", cause)
    if its_fault:
        breaking.boot_failed(table, host, reason)
    else:  # the manager may recover at any moment, so the back-off stays short
        table.update(host, back_offs=min(host.back_offs, 2))
    _back_off(table, host)
    table.update(host, fault=cause)
    if its_fault and host.failures >= QUARANTINE_AT:
        reason = quarantine(table, host, cause)
    table.move(host, Failed(), reason, warning=True)


def quarantine(table: HostTable, host: Host, cause: str) -> Reason:
    text = f"quarantined after {QUARANTINE_AT} failures, until `clues enable`: {cause}"
    table.update(host, quarantine=text)
    return Reason("quarantined", text)


def lose_bmc(table: HostTable, host: Host, error: str) -> None:
    """A host whose BMC does not answer is unknown, not off."""
    _back_off(table, host)
    table.update(
        host, bmc=host.bmc._replace(power=Power.UNKNOWN, error=error, ask_at=host.retry_at)
    )
    reason = Reason("power_unknown", f"its power cannot be read: {error}")
    table.move(host, BmcLost(), reason, warning=True)


def _back_off(table: HostTable, host: Host) -> None:
    first = min(FIRST_BACK_OFF, host.group.rules.boot_timeout)
    retry_at = table.clock.now + first * 2 ** min(LONGEST_BACK_OFF, host.back_offs)
    table.update(host, retry_at=retry_at, back_offs=host.back_offs + 1, order=None)
    table.update(host, bmc=host.bmc._replace(ask_at=-inf))
