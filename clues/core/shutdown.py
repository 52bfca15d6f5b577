"""From on to off: drain, read again, and send the command only if it is empty everywhere."""

from __future__ import annotations

from typing import Optional

from clues.base.durations import format_duration
from clues.core import boot, breaker, scripts, switching
from clues.core.cluster import Cluster
from clues.core.hosts import Host, Node
from clues.core.lifecycle import Trigger
from clues.model.actions import Reason
from clues.model.events import Switched
from clues.model.nodes import Power, Seen, State
from clues.model.settings import Mode

# Without read-back, the wait after a node is reported down: this, or a quarter of the timeout.
SETTLING = 30.0
LONGEST_HOLD = 3600.0

EMPTY = Reason("empty", "a new read shows no job")
POWER_IS_OFF = Reason("off", "its power reads off")
SETTLED = Reason("off", "reported down after the power-off")


def hazard(cluster: Cluster, host: Host) -> Optional[Reason]:
    """Why a power-off would be unsafe now, whoever asks for it."""
    if cluster.disk_error:
        return Reason("disk", f"nothing is powered off while saving fails: {cluster.disk_error}")
    for table in cluster.tables.values():
        if table.read_at is None or any(node.table is table for node in host.nodes):
            doubt = table.doubt(cluster.now)
            if doubt:
                return Reason("stale", f"not powered off while {doubt}")
    return None


def bar(cluster: Cluster, host: Host) -> Optional[Reason]:
    """Why this host, and all like it, may not be switched off automatically now."""
    if cluster.mode is Mode.PAUSED:
        return Reason("paused", f"clues is paused{_by(cluster.mode_by)}")
    if cluster.mode is Mode.ALL_ON:
        return Reason(
            "all_on", f"every node is kept on{_by(cluster.mode_by)}, until `clues resume`"
        )
    if cluster.breaker.open:
        return breaker.OPEN
    if cluster.calendar.window_opens(host.group) is not None:
        names = ", ".join(host.group.rules.power_off_during)
        return Reason("schedule", f"nodes are powered off only during schedule {names}")
    return None


def pin(host: Host) -> Optional[Reason]:
    """Why this one host is never switched off automatically."""
    if host.in_excluded_file:
        return Reason("excluded", "disabled by the excluded-nodes file")
    if host.exclusion:
        user, note, _ = host.exclusion
        return Reason("excluded", f"disabled{_by(user)}{note and ': '}{note}")
    if host.quarantine:
        return Reason("quarantined", host.quarantine)
    if host.pinned:
        return Reason("keep_on", "its manager wants it kept on (off_when_idle=n)")
    return None


def _by(user: str) -> str:
    return f" by {user}" if user else ""


def begin(cluster: Cluster, host: Host, reason: Reason, firm: bool = False) -> None:
    if cluster.dry_run:
        text = f"dry run: would power off: {reason.text}"
        cluster.outbox.tell(host.name, Reason("dry_run", text))
        host.pretend = State.OFF
        cluster.file(host)
        return
    host.firm, host.sent_at = firm, None
    cluster.move(host, Trigger.SHUT_DOWN, reason)
    for node in host.nodes:
        scripts.read_again(cluster, node)


def drain(cluster: Cluster, host: Host) -> None:
    for node in host.nodes:
        # Draining a sleeping node again would put it through a second suspend.
        asleep = node.table.schedulable and (node.marked or node.report.wanted)
        if node.table.can_drain and not (node.tries or node.in_script or asleep):
            scripts.run(cluster, node, drain=True)


def _is_drained(node: Node) -> bool:
    return node.report.drained or node.report.wanted or not node.table.can_drain


def confirm(cluster: Cluster, host: Host) -> None:
    """The last look before the power goes. Demand is up to date when this is called."""
    nodes = host.nodes
    # A manager that sees sleeping nodes cannot take one back until it has rebooted.
    asleep = [node for node in nodes if node.table.schedulable and node.table.can_drain]
    settled = all(node.settled for node in nodes)
    if asleep and not settled:
        return
    firm = host.firm or any(map(_is_drained, asleep))
    objection = _objection(cluster, host, firm)
    if objection:
        cancel(cluster, host, objection)
    elif not settled or host.switching or hazard(cluster, host):
        return
    elif undrained := [node for node in nodes if not _is_drained(node)]:
        cause = undrained[0].error or "a new read does not show our drain"
        _hold(cluster, host, Reason("drain_failed", f"{undrained[0].table.name}: {cause}"))
        cancel(cluster, host, host.hold_reason or EMPTY, warning=True)
    else:
        for node in nodes:
            node.leave(node.report.started)
            node.start_unsure = cluster.settings.live and bool(node.old_start)
        host.order = host.order if host.order and host.order.on else None
        host.down_at, host.read_off = None, False
        cluster.move(host, Trigger.CONFIRMED, EMPTY)
        switching.send(cluster, host, on=False, force=host.cycled)


def _objection(cluster: Cluster, host: Host, firm: bool) -> Optional[Reason]:
    if host.beat.work or any(node.has_work and not node.report.wanted for node in host.nodes):
        return Reason("job_arrived", "a job reached it first")
    if cluster.dry_run:
        return Reason("dry_run", "a dry run has begun")
    down = host.first_seen_as(Seen.DOWN)
    if host.cycled and any(node.is_back for node in host.nodes):
        return Reason("up", "it has recovered")
    if firm:
        return (pin(host) or bar(cluster, host)) if host.cycled else None
    if down:
        return Reason("down", f"{down.table.name} reports it down")
    if cluster.disk_error or any(node.table.error for node in host.nodes):
        return hazard(cluster, host)
    if host.order and host.order.on:
        return host.order.reason
    if host.claims and not (host.order and host.excluded):
        return Reason("claimed", "a job needs it")
    return None if host.order else pin(host) or bar(cluster, host)


def cancel(cluster: Cluster, host: Host, cause: Reason, warning: bool = False) -> None:
    reason = Reason(cause.code, f"shutdown called off: {cause.text}")
    host.order, host.firm = None, False
    alive = any(node.is_back for node in host.nodes)
    host.cycled &= not alive
    cluster.move(host, Trigger.CANCELLED if alive else Trigger.SEEN_DOWN, reason, warning)


def _hold(cluster: Cluster, host: Host, reason: Reason) -> None:
    """Leave it on for a while after a failure, and for longer after each."""
    rules = host.group.rules
    wait = max(1.0, min(rules.idle_time, rules.poweroff_timeout), rules.poweroff_timeout / 10)
    if host.hold_reason and host.hold_reason.code == reason.code:
        host.hold_length = min(LONGEST_HOLD, 2 * max(wait, host.hold_length))
    else:
        host.hold_length = wait
    host.hold_until, host.hold_reason = cluster.now + host.hold_length, reason


def switched(cluster: Cluster, host: Host, event: Switched) -> None:
    for node in host.nodes:
        if node.start_unsure:
            scripts.read_again(cluster, node)
    if host.state is not State.STOPPING:
        return
    host.command_error = event.error
    if event.unsent and not (host.forced or host.firm):
        _take_back(cluster, host, Reason("disk", "the power-off could not be recorded"))
    elif event.error:
        # It may have worked all the same: ssh is cut off by the shutdown that it starts.
        text = f"the power-off command failed: {event.error}"
        cluster.note(host, Reason("poweroff_error", text), warning=True)


def advance(cluster: Cluster, host: Host) -> None:
    """Wait for proof, one way or the other."""
    if host.switching:
        return
    timeout = host.group.rules.poweroff_timeout
    down = all(node.down for node in host.nodes)
    if not down:
        host.down_at = None
    elif host.down_at is None:
        host.down_at = cluster.now
    switching.watch_power(cluster, host)
    cluster.awaited.pop(host, None)
    if host.bmc.power is Power.UNREADABLE and not down and cluster.now < host.since + timeout:
        cluster.awaited[host] = None
    if host.bmc.power is Power.OFF:
        is_off(cluster, host, POWER_IS_OFF)
    elif any(node.is_back for node in host.nodes) and not host.first_seen_as(Seen.OFFLINE):
        if switching.passes_ready_check(cluster, host):
            _fail(cluster, host, "it came back up after the power-off")
        elif host.ready.error:
            not_ready(cluster, host)
    elif host.bmc.power is Power.UNREADABLE and host.down_at is not None:
        if cluster.due_for(host, host.down_at + min(SETTLING, timeout / 4)):
            is_off(cluster, host, SETTLED)
    elif cluster.due_for(host, (host.sent_at or host.since) + timeout) and host.bmc.power:
        _overdue(cluster, host, f"{format_duration(timeout)} after the power-off")


def _overdue(cluster: Cluster, host: Host, when: str) -> None:
    up = all(node.up for node in host.nodes)
    sent_at = host.sent_at or host.since
    beating = (host.beat.heard or sent_at) > sent_at + host.group.rules.poweroff_timeout / 2
    if foreign := host.first_seen_as(Seen.OFFLINE):
        cluster.move(host, Trigger.TAKEN, taken(foreign))
    elif host.bmc.power is Power.ON and _may_force(cluster, host):
        cluster.note(host, Reason("forced", f"still on {when}, so it is forced off"), warning=True)
        switching.send(cluster, host, on=False, force=True)
    elif host.bmc.power is Power.ON and not up:
        text = f"it hangs with the power on {when}"
        cluster.move(host, Trigger.SEEN_DOWN, Reason("poweroff_failed", text), warning=True)
    elif not up and host.bmc.power is Power.UNKNOWN:
        boot.lose_power(cluster, host, host.bmc.error)
    elif up and (
        host.bmc.power is Power.ON
        or (host.command_error and not host.firm)
        or beating
        or all(boot.outlasts_notice(cluster, node) for node in host.nodes)
    ):
        _fail(
            cluster, host, f"still running {when}{host.command_error and ': '}{host.command_error}"
        )
    else:
        text = f"not reported down {when}; it stays drained until there is proof either way"
        cluster.note(host, Reason("poweroff_unconfirmed", text), warning=True)


def _may_force(cluster: Cluster, host: Host) -> bool:
    if not host.group.rules.force_off or host.forced or host.beat.work or cluster.dry_run:
        return False
    # Without our drain a job could land on it at any moment.
    safe = all(n.report.wanted or (n.report.drained and not n.has_work) for n in host.nodes)
    return safe and cluster.mode is not Mode.PAUSED and not hazard(cluster, host)


def _fail(cluster: Cluster, host: Host, cause: str) -> None:
    host.off_failures += 1
    reason = Reason("poweroff_failed", cause)
    _hold(cluster, host, reason)
    if host.off_failures >= boot.QUARANTINE_AT:
        reason = boot.quarantine(host, cause)
    _take_back(cluster, host, reason)


def _take_back(cluster: Cluster, host: Host, reason: Reason) -> None:
    for node in host.nodes:
        node.away = not node.up
    boot.enter_service(cluster, host, Trigger.STILL_ALIVE, reason, warning=True)


def not_ready(cluster: Cluster, host: Host) -> None:
    host.powered = True
    reason = Reason("not_ready", f"it is up, but its ready check fails: {host.ready.error}")
    cluster.move(host, Trigger.SEEN_DOWN, reason, warning=True)


def is_off(cluster: Cluster, host: Host, reason: Reason) -> None:
    boot.leave(host)
    if host.state is State.STOPPING:
        host.off_failures, host.hold_reason, host.off_at = 0, None, cluster.now
    host.powered = host.firm = host.beat.work = host.busy = host.ready.passed = False
    host.sent_at = host.beat.heard = None
    cluster.move(host, Trigger.SEEN_OFF, reason)


def taken(node: Node) -> Reason:
    return Reason("offline", f"someone else has drained it in {node.table.name}")
