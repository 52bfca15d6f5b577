"""What admins, schedulers and compute nodes ask of single hosts. A refusal changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Optional

from clues.base.durations import format_duration
from clues.core import boot, shutdown, supervision
from clues.core.caps import Charge
from clues.core.cluster import Cluster
from clues.core.hosts import Exclusion, Host, Order
from clues.core.reading import MISSING
from clues.model.actions import Outcome, Reason, Reply
from clues.model.events import Beat, Exclude, SetMode, Switch, Wake
from clues.model.nodes import Power, State
from clues.model.settings import Mode

UNKNOWN = Reason("unknown_node", "no manager lists this node")
IN_FILE = Reason("excluded_in_file", "it is in the excluded-nodes file")
MODES = {
    Mode.RUNNING: Reason("resumed", "resumed: nodes are switched on and off as needed"),
    Mode.PAUSED: Reason("paused", "paused: nothing is switched on or off by itself"),
    Mode.ALL_ON: Reason("all_on", "every node will be booted, and stays on until `clues resume`"),
}
STRANGERS_LOGGED = 1000

Verdict = tuple[bool, Reason]


def _each(
    cluster: Cluster, ticket: int, names: Sequence[str], act: Callable[[Host], Verdict]
) -> None:
    outcomes = []
    for name in names:
        host = cluster.find(name)
        outcomes.append(Outcome(name, *(act(host) if host else (False, UNKNOWN))))
        if host:
            cluster.dirty[host] = None
    cluster.outbox.add(Reply(ticket, outcomes))


def exclude(cluster: Cluster, event: Exclude) -> None:
    """A name that no manager lists is kept, and holds if the node appears later."""
    wish, reason = None, Reason("enabled", "enabled")
    if event.excluded:
        until = cluster.now + event.seconds if event.seconds else None
        wish = Exclusion(event.user, event.note, until)
        length = f" for {format_duration(event.seconds)}" if until else ""
        reason = Reason("excluded", f"disabled{length}{event.note and ': '}{event.note}")
    outcomes = []
    for name in event.nodes:
        key = cluster.settings.host_key(name)
        if key in cluster.excluded_in_file:
            outcomes.append(Outcome(name, event.excluded, IN_FILE))
            continue
        host = cluster.hosts.get(key)
        lifts = not wish and (host.exclusion if host else key in cluster.unlisted)
        if event.listed_only and not (cluster.find(name) or lifts):
            outcomes.append(Outcome(name, False, UNKNOWN))
            continue
        if host:
            host.exclusion = wish
            cluster.dirty[host] = None
            if not wish:
                _forgive(cluster, host)
        elif wish:
            cluster.unlisted[key] = wish
        else:
            cluster.unlisted.pop(key, None)
        cluster.outbox.tell(host.name if host else name, reason, user=event.user)
        outcomes.append(Outcome(name, True, reason))
    cluster.outbox.add(Reply(event.ticket, outcomes))


def _forgive(cluster: Cluster, host: Host) -> None:
    for node in [node for node in host.nodes if node.report.problem == MISSING]:
        cluster.forget(node)
    host.failures = host.off_failures = host.delays = 0
    host.beat.heard, host.beat.work = None, False
    host.quarantine, host.retry_at = "", -inf
    host.hold_until, host.hold_reason = -inf, None
    if host.state in (State.FAILED, State.DOWN) and host.bmc.power is Power.ON:
        # Its BMC lied about the shutdown, so no new start will come: the admin's word must do.
        for node in host.nodes:
            node.away &= not node.up


def switch(cluster: Cluster, event: Switch) -> None:
    word = "on" if event.on else "off"
    reason = Reason("admin", f"`clues power{word}`{event.user and ' by '}{event.user}")

    def order(host: Host) -> Verdict:
        refusal = _refuse_on(cluster, host) if event.on else _refuse_off(cluster, host)
        if refusal:
            return False, refusal
        if cluster.dry_run:
            would = Reason("dry_run", f"dry run: would power {word}: {reason.text}")
            cluster.outbox.tell(host.name, would, user=event.user)
            return False, would
        host.order = Order(event.on, reason, event.user)
        cluster.ordered[host] = None
        cluster.file(host)
        return True, Reason("accepted", f"powering {word}")

    _each(cluster, event.ticket, event.nodes, order)


def _wrong_state(host: Host) -> Reason:
    return Reason("wrong_state", f"it is {host.state.value}")


def _refuse_on(cluster: Cluster, host: Host) -> Optional[Reason]:
    if (
        host.state in (State.ON, State.BOOTING, State.OFFLINE, State.UNKNOWN)
        and not host.power_lost
    ):
        return _wrong_state(host)
    for scope in () if host.powered or host.claims else cluster.scopes_of[host.group.name]:
        cap = scope.cap_reason(host.group, Charge.CLAIMED)
        if cap:
            return cap
    return None


def _refuse_off(cluster: Cluster, host: Host) -> Optional[Reason]:
    if host.state is not State.ON:
        return _wrong_state(host)
    if host.busy:
        return Reason("has_work", "it has a job")
    hazard = shutdown.hazard(cluster, host)
    return Reason("cannot_power_off", hazard.text) if hazard else None


def set_mode(cluster: Cluster, event: SetMode) -> None:
    cluster.mode, cluster.mode_by = event.mode, event.user
    cluster.outbox.tell(None, MODES[event.mode], user=event.user)
    if event.mode is not Mode.PAUSED:
        boot.close_breaker(cluster)
    outcomes = [Outcome("", True, MODES[event.mode])]
    for host in cluster.hosts.values() if event.mode is Mode.ALL_ON else ():
        if host.nodes and host.state not in (State.ON, State.BOOTING, State.DRAINING):
            left = shutdown.pin(host) if host.excluded or host.quarantine else None
            if left or host.state in (State.OFFLINE, State.DOWN, State.UNKNOWN):
                outcomes.append(Outcome(host.name, False, left or host.reason))
    cluster.outbox.add(Reply(event.ticket, outcomes))


def wake(cluster: Cluster, event: Wake) -> None:
    table = cluster.tables.get(event.manager)

    def call(host: Host) -> Verdict:
        if not (table and table.schedulable and any(node.table is table for node in host.nodes)):
            return False, Reason("wrong_state", "its manager does not ask for sleeping nodes")
        if cluster.dry_run:
            return False, Reason("dry_run", "dry run: nothing is booted")
        supervision.call_for(cluster, host)
        return True, supervision.CALLED

    if table:
        table.poked_at = cluster.now
    _each(cluster, event.ticket, event.nodes, call)


def beat(cluster: Cluster, event: Beat) -> None:
    host = cluster.find(event.node)
    if host is None:
        if event.node not in cluster.strangers and len(cluster.strangers) < STRANGERS_LOGGED:
            cluster.strangers.add(event.node)
            text = f"ignoring heartbeats from {event.node}, which no manager lists"
            cluster.outbox.tell(None, Reason("unknown_sender", text), warning=True)
        return
    rebooted = event.boot_id != host.beat.boot_id
    # A node may come up with its clock behind, so a boot that we await starts the order afresh.
    if event.sent < host.beat.sent and not (rebooted and host.state is State.BOOTING):
        return
    host.beat.sent, host.beat.boot_id = event.sent, event.boot_id
    if rebooted or host.powered:
        host.beat.heard, host.beat.work = cluster.now, bool(event.jobs)
    if rebooted:
        for node in host.nodes:
            node.table.poked_at = cluster.now
    cluster.dirty[host] = None
