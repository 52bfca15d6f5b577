"""Hosts that `clues maintain` holds while an admin's command runs on them.

    waiting ──> running ──> returning ──> opening ──> let go
       │           │            │
       v           └──> failed <┘
     let go

A held host is closed to jobs, and is never switched except to wake it. The command runs outside the
daemon, which hears only that it is about to start and how it ended. So the *run*, one use of
`clues maintain`, must keep in touch. If it falls silent, the hosts that it had not begun on are let
go. Those that it had are in a state that nobody knows, and stay closed.
"""

from functools import partial
from math import inf
from typing import Optional

from clues.base.durations import format_duration
from clues.core.fleet.controls import by
from clues.core.fleet.plan import Cause, Order
from clues.core.hosts import blocks, booting, drains, probes
from clues.core.hosts.answers import Verdict, answer_each
from clues.core.hosts.host import UNDRAIN_TRIES, HoldCause, Host, Maintenance, Node, Stage
from clues.core.hosts.phases import Down, Failed, Off, On
from clues.core.hosts.table import HostTable
from clues.model.actions import Reason
from clues.model.events import Maintain, MaintenanceStep
from clues.model.nodes import State

LEASE = 60.0  # seconds for which a run may be silent
# A command may only have scheduled a reboot, as `shutdown -r` does for a minute later. So the host
# stays closed for this long afterwards.
SETTLE = 75.0
_PING_PAUSE = 5.0  # after a ping script that failed

_NOT_HELD = Reason("not_held", "this run does not hold it")


def take_step(table: HostTable, event: Maintain) -> None:
    now = table.clock.now
    table.runs = {run: heard for run, heard in table.runs.items() if now < heard + LEASE}
    table.runs[event.run] = now
    answer_each(table, event.ticket, event.nodes, partial(_step, table, event))


def _step(table: HostTable, event: Maintain, host: Host) -> Verdict:
    held, step = host.maintenance, event.step
    if step is MaintenanceStep.TAKE:
        return _take(table, event, host)
    # A record that was restored after a loss of state names no run.
    if not held or held.run not in (event.run, ""):
        return False, _NOT_HELD
    in_command = held.stage is Stage.RUNNING or (held.stage is Stage.FAILED and held.unreported)
    if step is MaintenanceStep.START and held.stage is Stage.WAITING:
        if cause := obstacle(table, host) or not_yet_free(table, host):
            return False, Reason("not_free", cause)
        _enter(table, host, held._replace(stage=Stage.RUNNING, failure="", unreported=False))
        _log(table, host, "the maintenance command begins")
    elif step is MaintenanceStep.START and held.stage is not Stage.RUNNING:
        return False, _NOT_HELD
    elif step is MaintenanceStep.FINISH and in_command:
        settle = SETTLE if event.settle is None else event.settle
        _enter(table, host, Maintenance(Stage.RETURNING, event.run, event.user, settle=settle))
        _log(table, host, "the maintenance command has ended well")
    elif step is MaintenanceStep.FAIL and in_command:
        _fail(table, host, held, event.failure or "its command failed")
    elif step is MaintenanceStep.RELEASE and held.stage is Stage.WAITING:
        _give_up_waiting(table, host, held)
    return True, Reason("accepted", step.value)


def _take(table: HostTable, event: Maintain, host: Host) -> Verdict:
    held = host.maintenance
    if held and held.stage is not Stage.FAILED:
        if held.run == event.run:
            return True, Reason("accepted", "it is held already")
        return False, Reason("held", f"another `clues maintain`{by(held.user)} has it")
    if refusal := why_not_takeable(table, host):
        return False, Reason("cannot_maintain", refusal)
    failure = held.failure if held else ""
    held = Maintenance(Stage.WAITING, event.run, event.user, failure=failure)
    _enter(table, host, held)
    _log(table, host, "taken for maintenance, and closed to new jobs")
    if isinstance(host.phase, Failed):
        table.update(host, order=_boot_order(held))
    return True, Reason("accepted", "taken")


def why_not_takeable(table: HostTable, host: Host) -> str:
    if table.controls.dry_run:
        return "this is a dry run, in which clues closes and boots no node"
    for node in host.nodes:
        if not (node.manager.closes_by_drain or node.manager.hides):
            return f"the plugin of {node.manager.name} has no script that keeps jobs off a node"
        if node.report.forgets_drain:  # the command might restart the agent, and then reboot
            return node.report.forgets_drain
    if host.state in (State.OFFLINE, State.DOWN, State.UNKNOWN):
        return f"it is {host.state.value}: {host.reason.text}"
    asleep = isinstance(host.phase, (Off, Failed))
    if asleep and (left_alone := blocks.admins_block(host)):
        return f"it is off, and {left_alone.text}"
    return ""


def obstacle(table: HostTable, host: Host) -> str:
    """Why waiting any longer for a held host is of no use."""
    held, rules = host.maintenance, host.group.rules
    if not held or held.stage not in (Stage.WAITING, Stage.OPENING):
        return ""
    opening = held.stage is Stage.OPENING
    if not opening and (refusal := why_not_takeable(table, host)):
        return refusal
    if isinstance(host.phase, Failed) and not host.order:
        return f"its boot failed: {host.reason.text}"
    if not isinstance(host.phase, On):
        return ""
    for node in host.nodes:
        if _is_closed(node) == opening and max(node.tries, node.hiding.tries) > UNDRAIN_TRIES:
            cause = node.script_error or "its scripts have no effect"
            return f"{node.manager.name} does not {'reopen' if opening else 'close'} it: {cause}"
    in_vain_since = max(held.since, host.since, host.idle_since)
    overdue = not host.busy and table.clock.now >= in_vain_since + rules.boot_timeout
    return not_yet_free(table, host) if overdue and not opening else ""


def not_yet_free(table: HostTable, host: Host) -> str:
    """What the command must still wait for. This is safety rule 1, for a command that reboots."""
    if not isinstance(host.phase, On):
        return f"it is {host.state.value}"
    if host.busy or any(node.has_work for node in host.nodes):
        return "it waits for its jobs to end"
    if not table.all_listed:
        return "a manager has not been read yet"
    for node in host.nodes:
        manager = node.manager
        if stale := manager.why_stale(table.clock.now):
            return stale
        if not node.surely_up or (node.suspended and not node.report.hidden):
            return f"it is not up in {manager.name}"
        if node.report.settling:
            return node.report.settling
        if not (_is_closed(node) and node.report_is_fresh):
            return f"it is being closed in {manager.name}"
    return ""


def _is_closed(node: Node) -> bool:
    return node.report.hidden if node.manager.hides else node.report.drained


def follow(table: HostTable, host: Host, held: Maintenance) -> None:
    """Take the step that the host's stage has."""
    if held.stage in (Stage.RUNNING, Stage.RETURNING):
        _watch_reboot(table, host)
    if held.stage in (Stage.WAITING, Stage.RUNNING):
        # After a restart, each run gets a whole lease in which to find the daemon again.
        in_sight_since = max(node.manager.blind_until for node in host.nodes)
        lapses_at = max(table.runs.get(held.run, -inf), in_sight_since) + LEASE
        table.look_again(host, lapses_at)
        asleep = isinstance(host.phase, Off) and not host.order
        if table.clock.now >= lapses_at:
            _lapse(table, host, held)
        elif held.stage is Stage.WAITING and asleep and not why_not_takeable(table, host):
            table.update(host, order=_boot_order(held))
    elif held.stage is Stage.RETURNING:
        _await_return(table, host, held)
    elif held.stage is Stage.OPENING:
        _await_opening(table, host, held)


def _watch_reboot(table: HostTable, host: Host) -> None:
    """Some managers forget a drain when their agent restarts, and it must be set again at once."""
    until = host.since + host.group.rules.boot_timeout
    if isinstance(host.phase, Down) and table.clock.now < until:
        table.about_to_change[host] = None
        table.look_again(host, until)
    else:
        table.about_to_change.pop(host, None)


def _await_opening(table: HostTable, host: Host, held: Maintenance) -> None:
    if host.state in (State.OFFLINE, State.DOWN):
        # A health check's verdict may show only once our drain has gone.
        _fail(table, host, held, f"as it was being handed back, {host.reason.text}")
        return
    still_closed = any(_is_closed(node) or not node.report_is_fresh for node in host.nodes)
    if not (still_closed and isinstance(host.phase, On)) or host.over_cap:
        _log(table, host, "handed back after maintenance")
        _enter(table, host, None)


def _boot_order(held: Maintenance) -> Order:
    reason = Reason("maintain", f"`clues maintain`{by(held.user)}")
    return Order(True, Cause.ADMIN, reason, held.user)


def _lapse(table: HostTable, host: Host, held: Maintenance) -> None:
    if held.stage is Stage.WAITING:
        _give_up_waiting(table, host, held)
    else:
        text = "`clues maintain` fell silent while its command ran"
        _fail(table, host, held, text, unreported=True)


def _give_up_waiting(table: HostTable, host: Host, held: Maintenance) -> None:
    if host.order == _boot_order(held):
        table.update(host, order=None)
    _log(table, host, "no longer awaited for maintenance")
    _enter(table, host, held._replace(stage=Stage.FAILED) if held.failure else None)


def _await_return(table: HostTable, host: Host, held: Maintenance) -> None:
    now, timeout = table.clock.now, host.group.rules.boot_timeout
    settled_at = held.since + held.settle
    if now < settled_at:
        table.look_again(host, settled_at)
        return
    table.about_to_change[host] = None
    if _is_back(table, host, held):
        _enter(table, host, held._replace(stage=Stage.OPENING))
        return
    # While we could not see, it had no chance to show that it is back.
    watched_since = max(settled_at, *(node.manager.blind_until for node in host.nodes))
    table.look_again(host, watched_since + timeout)
    if now >= watched_since + timeout and not booting.wait_for_managers(table, host):
        text = f"it was not back {format_duration(timeout)} after its command"
        _fail(table, host, held, f"{text}: {what_it_lacks(host)}")


def _is_back(table: HostTable, host: Host, held: Maintenance) -> bool:
    """A manager can show a node as up all through a reboot, so it is made to look first."""
    up = all(node.surely_up and not node.report.not_ready for node in host.nodes)
    if not (up and isinstance(host.phase, On)):
        table.update(host, maintenance=held._replace(pinged_at=None))
        return False
    if not all(node.report_is_fresh for node in host.nodes):
        return False
    if held.pinged_at is None or any(node.script_error for node in host.nodes):
        ping_at = -inf if held.pinged_at is None else held.pinged_at + _PING_PAUSE
        table.look_again(host, ping_at)
        if table.clock.now >= ping_at:
            ready = host.ready._replace(passed=False, ask_at=-inf)
            table.update(host, maintenance=held._replace(pinged_at=table.clock.now), ready=ready)
            for node in host.nodes:
                drains.ping(table, node)
        return False
    return probes.check_ready(table, host)


def what_it_lacks(host: Host) -> str:
    """For a host whose command has ended, and that is not back yet."""
    if host.state is State.OFFLINE:
        return host.reason.text
    for node in host.nodes:
        if not node.surely_up:
            return f"it is not up in {node.manager.name}"
        if node.report.not_ready:
            return f"it is up, but {node.report.not_ready}"
        if node.script_error:
            return f"{node.manager.name} cannot be asked about it: {node.script_error}"
    return (
        f"its ready check fails: {host.ready.error}" if host.ready.error else "it is being checked"
    )


def _fail(
    table: HostTable, host: Host, held: Maintenance, failure: str, unreported: bool = False
) -> None:
    _enter(table, host, held._replace(stage=Stage.FAILED, failure=failure, unreported=unreported))
    if reason := blocks.maintenance_block(host):
        table.outbox.log(reason, host.name, held.user, warning=True)


def forgive(table: HostTable, host: Host) -> bool:
    """For `clues enable`. Returns whether a failure had kept the host closed."""
    held = host.maintenance
    if held and held.failure:
        _enter(table, host, None if held.stage is Stage.FAILED else held._replace(failure=""))
    return bool(held and held.failure)


def _log(table: HostTable, host: Host, text: str) -> None:
    assert host.maintenance
    table.outbox.log(Reason("maintenance", text), host.name, host.maintenance.user)


def _enter(table: HostTable, host: Host, held: Optional[Maintenance]) -> None:
    now, was_closed = table.clock.now, host.to_be_closed
    table.update(host, maintenance=held and held._replace(since=now))
    if not held and host.hold and host.hold.cause is HoldCause.STARTED_BY_HAND:
        table.update(host, hold=None)  # it was woken for this alone
    if not held and not host.busy:
        table.update(host, idle_since=now)  # the jobs that it has kept waiting get their chance
    if host.to_be_closed != was_closed:
        drains.begin_opposite_script(table, host)
    table.about_to_change.pop(host, None)
    table.unplanned_moves += 1
    table.look_at(host)
