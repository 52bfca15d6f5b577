"""From off to on: mark the node as ours, read again, send the command, wait for proof."""

from __future__ import annotations

from math import inf

from clues.base.durations import format_duration
from clues.core import breaker, scripts, switching
from clues.core.cluster import Cluster
from clues.core.hosts import Host, Node
from clues.core.lifecycle import Trigger
from clues.model.actions import Reason
from clues.model.events import Switched
from clues.model.nodes import Power, Seen, State
from clues.model.settings import Mode

QUARANTINE_AT = 3  # failures in a row
FIRST_BACK_OFF = 30.0  # or boot_timeout, if that is shorter; it doubles with each failure
LONGEST_BACK_OFF = 5  # doublings
# No supported manager, as shipped, takes longer than this to notice a dead node.
NOTICE = 960.0

BOOTED = Reason("booted", "it has booted")
CAME_UP = Reason("came_up", "it came up without us")
LATE = Reason("late", "it turned up late, and is taken back")


def begin(cluster: Cluster, host: Host, reason: Reason) -> None:
    if cluster.dry_run:
        cluster.outbox.tell(host.name, Reason("dry_run", f"dry run: would boot: {reason.text}"))
        host.pretend = None if host.pretend else State.BOOTING
        host.idle_since = cluster.now
        cluster.file(host)
        return
    if host.state is State.DOWN:
        leave(host)
    host.sent_at, host.ready.passed, host.ready.error = None, False, ""
    cluster.move(host, Trigger.BOOT, reason)
    for node in host.nodes:
        if cluster.settings.live and not (host.order and host.order.binding):
            scripts.read_again(cluster, node)  # someone may have drained it since the last read


def leave(host: Host) -> None:
    """It went down without us, so any sign of life will do for proof."""
    for node in host.nodes:
        if not node.away:
            node.leave(old_start="")


def advance(cluster: Cluster, host: Host) -> None:
    if has_returned(cluster, host):
        return
    if host.sent_at is None:
        cluster.preparing[host] = None
        return
    timeout = host.group.rules.boot_timeout
    if host.bmc.off_after_on >= 2:  # some machines cut their own power once while they start
        fail(cluster, host, "its power came on and fell back to off")
    elif cluster.due_for(host, host.sent_at + timeout):
        if cannot_see(cluster, host):
            return
        cause = f"it did not come up within {format_duration(timeout)}"
        if host.ready.error:
            cause = f"its ready check did not pass in time: {host.ready.error}"
        fail(cluster, host, cause)
    else:
        switching.watch_power(cluster, host)
        soonest = host.pool.boot_time / 2 if host.pool and host.pool.measured else 0
        if cluster.settings.live and cluster.due_for(host, host.sent_at + soonest):
            cluster.awaited[host] = None


def cannot_see(cluster: Cluster, host: Host) -> bool:
    """Not knowing is no failure. The host is looked at again after the next read."""
    blind = [node for node in host.nodes if node.table.blind(cluster.now)]
    if blind:
        cluster.unjudged[host] = None
    return bool(blind)


def confirm(cluster: Cluster, host: Host) -> None:
    """The last look before the power command. Demand is up to date when this is called."""
    if not (host.order and host.order.binding):
        quiet = [scripts.quiet(cluster, node) for node in host.nodes]
        if cluster.dry_run or (all(quiet) and _not_wanted(cluster, host)):
            host.order = None
            cluster.move(host, Trigger.BOOT_DROPPED, Reason("dropped", "its boot was called off"))
            return
        for node in host.nodes:
            _tell_manager(cluster, node)
        if not all(scripts.quiet(cluster, node) for node in host.nodes):
            return
        unclear = host.first_seen_as(Seen.UNKNOWN)
        for node in host.nodes:
            if node is unclear or (node.tries and node.error):
                cause = node.report.problem if node is unclear else node.error
                fail(cluster, host, f"{node.table.name} was not ready: {cause}", its_fault=False)
                return
    if not host.switching:
        host.powered, host.powered_at = True, cluster.now
        host.cycles += 1
        for node in host.nodes:
            node.start_unsure = False  # the next start may be this one
        switching.send(cluster, host, on=True)
        del cluster.preparing[host]
        cluster.dirty[host] = None


def _not_wanted(cluster: Cluster, host: Host) -> bool:
    if host.order:
        return False
    unclaimed = host.reason.code in ("job", "request") and not (host.claims or host.powered)
    return unclaimed or host.excluded or cluster.mode is Mode.PAUSED


def _tell_manager(cluster: Cluster, node: Node) -> None:
    """Mark the node as ours. A manager that sees sleeping nodes is then told of the boot."""
    if node.report.wanted or not (node.table.can_drain and scripts.quiet(cluster, node)):
        return
    if not (node.marked or node.tries):
        scripts.run(cluster, node, drain=True)
    elif node.marked and node.table.schedulable and not (node.tries and node.lifting):
        scripts.run(cluster, node, drain=False)


def switched(cluster: Cluster, host: Host, event: Switched) -> None:
    if not event.error:
        switching.count_as_seen_away(cluster, host)
    elif host.state is State.BOOTING and host.sent_at is not None:
        host.powered = False
        if event.unreachable:
            lose_power(cluster, host, event.error)
        else:
            fail(cluster, host, f"the boot command failed: {event.error}")


def has_returned(cluster: Cluster, host: Host) -> bool:
    """Put the host in service if it is provably back."""
    back = [node for node in host.nodes if node.is_back]
    if not back:
        host.ready.passed = False
        return False
    if any(node.away for node in back) and not switching.passes_ready_check(cluster, host):
        return False
    ours = host.state is State.BOOTING
    if ours and host.sent_at is not None and host.pool:
        for node in host.nodes:
            node.table.booted.appendleft(node)
        first = not host.pool.measured
        host.pool.note_boot(cluster.now - host.sent_at)
        cluster.boot_times[host.pool.name] = host.pool.boot_time
        if first:
            cluster.renew_calendar()
    reason = BOOTED if ours else LATE if host.state is State.FAILED else CAME_UP
    if ours or host.state is State.FAILED:
        close_breaker(cluster)
    elif host.state is not State.OFF:
        reason = Reason("up", "it is up")
    if host.state is State.OFF or host.by:
        # Someone wants it on, whatever the policy expects of the next jobs.
        host.hold_until = cluster.now + cluster.calendar.idle_time(host.group)
        host.hold_reason = Reason("started_by_hand", "it was started by hand")
    enter_service(cluster, host, Trigger.SEEN_UP, reason)
    return True


def close_breaker(cluster: Cluster) -> None:
    if cluster.breaker.open:
        cluster.outbox.tell(None, breaker.CLOSED)
    cluster.breaker.failed.clear()


def outlasts_notice(cluster: Cluster, node: Node) -> bool:
    """A manager that shows a node as up for this long has heard from it."""
    return node.up_since is not None and cluster.due_for(node.host, node.up_since + NOTICE)


def enter_service(
    cluster: Cluster, host: Host, trigger: Trigger, reason: Reason, warning: bool = False
) -> None:
    if not host.powered:
        host.powered, host.powered_at = True, cluster.now
    if host.order and host.order.on:
        host.order = None
    if host.name in cluster.breaker.failed:  # it has booted after all, if not by us
        close_breaker(cluster)
    host.idle_since, host.sent_at, host.failures, host.delays = cluster.now, None, 0, 0
    host.cycled = host.read_off = host.firm = False
    cluster.move(host, trigger, reason, warning)


def fail(cluster: Cluster, host: Host, cause: str, its_fault: bool = True) -> None:
    was_open = cluster.breaker.open
    if its_fault:
        cluster.breaker.note_failure(host.name, cluster.now, host.group.rules.boot_timeout)
        host.failures += not was_open
    if not its_fault:
        host.delays = min(host.delays, 2)  # the manager may recover at any moment
    _back_off(cluster, host)
    reason = Reason("boot_failed", cause)
    if host.failures >= QUARANTINE_AT and not cluster.breaker.open:
        reason = quarantine(host, cause)
    cluster.move(host, Trigger.BOOT_FAILED, reason, warning=True)
    if cluster.breaker.open and not was_open:
        cluster.outbox.tell(None, breaker.OPEN, warning=True)
        for each in filter(None, map(cluster.find, cluster.breaker.failed)):
            if each.state is State.FAILED:
                each.failures, each.quarantine = 1, ""  # it was not their fault
                cluster.note(each, reason if each is host else Reason("boot_failed", cause))
                cluster.dirty[each] = None


def quarantine(host: Host, cause: str) -> Reason:
    host.quarantine = f"quarantined after {QUARANTINE_AT} failures, until `clues enable`: {cause}"
    return Reason("quarantined", host.quarantine)


def lose_power(cluster: Cluster, host: Host, error: str) -> None:
    """An unreachable BMC is unknown, not off."""
    _back_off(cluster, host)
    reason = Reason("power_unknown", f"its power cannot be read: {error}")
    cluster.move(host, Trigger.LOST, reason, warning=True)
    host.bmc.error = error
    host.power_lost, host.bmc.power, host.bmc.ask_at = True, Power.UNKNOWN, host.retry_at


def _back_off(cluster: Cluster, host: Host) -> None:
    first = min(FIRST_BACK_OFF, host.group.rules.boot_timeout)
    host.retry_at = cluster.now + first * 2 ** min(LONGEST_BACK_OFF, host.delays)
    host.delays += 1
    host.order, host.sent_at, host.bmc.ask_at = None, None, -inf
