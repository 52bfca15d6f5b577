"""Looks at one host whose facts or timers have changed, and takes its next step."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from clues.core import boot, records, scripts, shutdown, switching
from clues.core.cluster import Cluster
from clues.core.hosts import Host, Node, Order
from clues.core.lifecycle import Trigger
from clues.model.actions import Reason
from clues.model.nodes import Power, Seen, State
from clues.model.settings import Mode

FIRST_SEEN_DOWN = Reason("off", "it was down when first seen")
UNFINISHED = Reason("unfinished", "it is empty and has our drain, so its shutdown is finished")
CALLED = Reason("called", "the scheduler has called for it")
_CALL = Order(True, CALLED, binding=True)
_IN_MOTION = (State.BOOTING, State.STOPPING, State.FAILED)


def supervise(cluster: Cluster) -> None:
    dirty = cluster.dirty
    while dirty:
        hosts = list(dirty)
        dirty.clear()
        for host in hosts:
            if host.nodes and (_take_stock(cluster, host) or not _left_alone(cluster, host)):
                _STEPS[host.state](cluster, host)
            if host not in dirty:
                cluster.file(host)


def _take_stock(cluster: Cluster, host: Host) -> bool:
    """Bring the host's facts up to date. Returns whether every manager shows it up or down."""
    busy, plain = host.beat.work, True
    for node in host.nodes:
        report = node.report
        if node.settled and not report.problem:
            node.marked = report.drained
            if node.start_unsure and not host.switching:
                node.old_start, node.start_unsure = report.started or node.old_start, False
        if node.up and node.away and not node.is_back:
            _doubt(cluster, node)
        else:
            node.up_since = None
        if node.up:
            busy |= node.has_work
        elif node.down:
            node.seen_away = True
            # Some plugins give every down node no free slots, so only known work counts.
            busy |= host.busy and node.has_work and not report.wanted
            if report.wanted and node.table.schedulable:
                call_for(cluster, host)
        else:
            plain = False
    if busy != host.busy:
        host.busy, host.idle_since = busy, cluster.now
        for node in host.nodes:
            node.table.worked |= 1 << node.position
    if host.exclusion and host.exclusion.until and cluster.due_for(host, host.exclusion.until):
        host.exclusion = None
        cluster.outbox.tell(host.name, Reason("enabled", "its time as disabled has run out"))
    return plain


def _doubt(cluster: Cluster, node: Node) -> None:
    """It is reported up, with no proof. Time can be the proof."""
    if node.up_since is None:
        node.up_since = cluster.now
    host = node.host
    if host.powered and host.state is not State.STOPPING and boot.outlasts_notice(cluster, node):
        node.away, node.up_since = False, None


def call_for(cluster: Cluster, host: Host) -> None:
    """Obey a manager that sees sleeping nodes: a refusal would requeue its job."""
    if host.state is State.ON and not any(node.report.wanted for node in host.nodes):
        return
    if (host.state is State.FAILED or host.power_lost) and not cluster.due_for(host, host.retry_at):
        return
    if not (host.order and host.order.binding):
        host.order = _CALL
        cluster.ordered[host] = cluster.dirty[host] = None


def _left_alone(cluster: Cluster, host: Host) -> bool:
    """Touch only what is ours, and only what we understand."""
    state = host.state
    foreign = host.first_seen_as(Seen.OFFLINE)
    if foreign and state is not State.STOPPING:
        if state is not State.OFFLINE:
            host.order, host.firm, known = None, False, _known(host)
            cluster.move(host, Trigger.TAKEN, shutdown.taken(foreign))
            host.known = known  # another's drain hides whether it is up
        if host.bmc.power is None or host.powered == (host.bmc.power is Power.OFF):
            _follow_power(cluster, host)
        for node in host.nodes:  # the other managers get their node back
            if node.marked and node.is_back and host.known:
                scripts.lift(cluster, node)
        return True
    unclear = host.first_seen_as(Seen.UNKNOWN)
    if unclear and state not in _IN_MOTION:
        reason = Reason("unclear", f"left alone: {unclear.table.name}: {unclear.report.problem}")
        if state is State.UNKNOWN:
            host.power_lost = False
            cluster.note(host, reason, warning=True)
        else:
            host.order, host.firm, known = None, False, _known(host)
            cluster.move(host, Trigger.LOST, reason, warning=True)
            host.known = known
        return True
    return False


def _known(host: Host) -> bool:
    """A shutdown that was begun on our mark alone tells nothing of whether the host is up."""
    return host.known and host.reason != UNFINISHED


def _follow_power(cluster: Cluster, host: Host) -> None:
    """Only a host that is known to be off counts as a saving, or is left out of the caps."""
    if host.bmc.power in (Power.ON, Power.OFF):
        host.powered = host.bmc.power is Power.ON
    switching.watch_power(cluster, host)


def _on(cluster: Cluster, host: Host) -> None:
    alive = False
    for node in host.nodes:
        asleep = node.table.schedulable and node.settled and (node.marked or node.report.wanted)
        if asleep and not (node.away and node.report.wanted) and not cluster.dry_run:
            # Its manager will not use it again until it has been off.
            if host.busy:
                alive = True
                continue
            if cluster.due_for(host, host.hold_until if host.off_failures else -inf):
                reason = Reason("suspended", f"{node.table.name} has put it to sleep")
                shutdown.begin(cluster, host, reason, firm=True)
            return
        if node.is_back:
            alive, node.away = True, False
            if node.marked:
                scripts.lift(cluster, node)
            elif node.settled:
                node.tries, node.retry_at = 0, -inf
    if not alive:
        host.bmc.power, host.order = None, None
        cluster.move(host, Trigger.SEEN_DOWN, Reason("down", "it went down by itself"), True)
    elif host.pretend and (host.busy or host.claims):
        boot.begin(cluster, host, Reason("job", "a job needs it"))


def _off(cluster: Cluster, host: Host) -> None:
    if boot.has_returned(cluster, host):
        return
    if host.ready.error and any(node.is_back for node in host.nodes):
        shutdown.not_ready(cluster, host)
        return
    if host.bmc.power is Power.UNKNOWN:
        boot.lose_power(cluster, host, host.bmc.error)
        return
    if host.bmc.power is Power.ON:
        host.powered = True
        cluster.move(host, Trigger.SEEN_DOWN, Reason("down", "its power is on, but it is not up"))
        return
    # While a manager still shows it up, only its power can tell the truth.
    if host.bmc.power is None or any(node.up_since is not None for node in host.nodes):
        switching.watch_power(cluster, host)
    cluster.due_for(host, host.boots_from)
    for node in host.nodes:
        # A scheduler calls only for nodes that it believes asleep, not for those that are down.
        hidden = node.table.schedulable and node.settled and not (node.marked or node.report.wanted)
        if (
            hidden
            and host.bootable
            and node.table.can_drain
            and not (host.order or cluster.dry_run)
        ):
            scripts.keep_trying(cluster, node, drain=True)


def _failed(cluster: Cluster, host: Host) -> None:
    if boot.has_returned(cluster, host):
        return
    _follow_power(cluster, host)
    if not host.failures:  # it was not at fault, or an admin has cleared it
        if cluster.due_for(host, host.retry_at):
            _down_or_off(cluster, host, Reason("cleared", "it may be tried again"))
    elif host.bootable and cluster.due_for(host, host.retry_at):
        cluster.retries[host] = None


def _down(cluster: Cluster, host: Host) -> None:
    """It gets as long as a boot may take, since someone may be rebooting it."""
    if boot.has_returned(cluster, host):
        return
    rules = host.group.rules
    _follow_power(cluster, host)
    if _sleeps_awake(cluster, host):
        shutdown.begin(cluster, host, UNFINISHED, firm=True)
        return
    if not cluster.due_for(host, host.since + rules.boot_timeout) or host.bmc.power is None:
        return
    if host.bmc.power is Power.OFF:
        shutdown.is_off(cluster, host, Reason("off", "it went down by itself, and is off"))
    elif host.busy or boot.cannot_see(cluster, host) or any(node.up for node in host.nodes):
        return  # it may be alive
    elif rules.cycle_hung and not host.cycled and _may_cycle(cluster, host):
        host.cycled = True
        host.order = Order(True, Reason("cycle", "the second half of a power cycle"))
        cluster.ordered[host] = None
        shutdown.begin(cluster, host, Reason("hung", "it hangs, with no job: cycling it"), True)
    elif host.bmc.power is Power.UNREADABLE:
        shutdown.is_off(cluster, host, Reason("off", "it went down by itself, and stayed down"))
    elif host.bmc.power is Power.ON:
        cluster.note(host, Reason("hung", "it is down with the power on"), warning=True)


def _sleeps_awake(cluster: Cluster, host: Host) -> bool:
    """Its scheduler has it asleep, but we lost our records before we had switched it off."""
    if host.bmc.power is not Power.ON or host.cycles or host.read_off or host.command_error:
        return False
    asleep = all(node.table.schedulable and node.marked and node.down for node in host.nodes)
    return asleep and host.sent_at is None and not (host.pinned or cluster.dry_run)


def _may_cycle(cluster: Cluster, host: Host) -> bool:
    if cluster.dry_run or cluster.mode is not Mode.RUNNING or host.bmc.power is Power.UNKNOWN:
        return False
    if host.beat.work or any(node.has_work for node in host.nodes):
        return False
    limits = ((each, each.limits.max_powering_off) for each in cluster.scopes_of[host.group.name])
    if any(0 < most <= scope.count(State.DRAINING, State.STOPPING) for scope, most in limits):
        return False
    return not (shutdown.pin(host) or shutdown.bar(cluster, host) or shutdown.hazard(cluster, host))


def _find_again(cluster: Cluster, host: Host) -> None:
    """It is new, or was offline or unknown and no longer is."""
    if host.state is State.OFFLINE and any(records.unlisted(host, name) for name in cluster.tables):
        return  # the manager in which it was drained may be one that has not been read yet
    ours = not host.known and any(node.marked and node.is_back for node in host.nodes)
    if ours and not (host.busy or host.pinned or cluster.dry_run):
        # It may be off already, with its manager yet to notice, so there is no way back.
        shutdown.begin(cluster, host, UNFINISHED, firm=True)
    elif boot.has_returned(cluster, host):
        pass
    elif not host.known:
        host.bmc.ask_at = cluster.now + host.number / 50  # spares the BMCs a flood
        shutdown.is_off(cluster, host, FIRST_SEEN_DOWN)
    elif host.power_lost:
        if host.bmc.power in (Power.UNKNOWN, None):
            switching.watch_power(cluster, host)
            cluster.due_for(host, host.retry_at)
        else:
            _down_or_off(cluster, host, Reason("power_read", "its BMC answers again"))
    elif host.powered and host.sent_at is not None and host.powered_at == host.sent_at:
        cluster.move(host, Trigger.BOOT, Reason("boot", "its boot is still awaited"))
    else:
        _down_or_off(cluster, host, Reason("down", "it is not up"))


def _down_or_off(cluster: Cluster, host: Host, reason: Reason) -> None:
    cleared = host.state is State.FAILED or host.power_lost
    if host.bmc.power is Power.ON or (
        host.powered and not cleared and host.bmc.power is not Power.OFF
    ):
        cluster.move(host, Trigger.SEEN_DOWN, reason)
    else:
        shutdown.is_off(cluster, host, reason)


_STEPS: dict[State, Callable[[Cluster, Host], None]] = {
    State.OFF: _off,
    State.BOOTING: boot.advance,
    State.ON: _on,
    State.DRAINING: shutdown.drain,
    State.STOPPING: shutdown.advance,
    State.FAILED: _failed,
    State.DOWN: _down,
    State.OFFLINE: _find_again,
    State.UNKNOWN: _find_again,
}
