"""When managers are read, and what a read changes in their node tables."""

from __future__ import annotations

from math import inf

from clues.core import records, scripts
from clues.core.cluster import Cluster
from clues.core.hosts import Node
from clues.core.table import Table
from clues.model.actions import Read, Reason
from clues.model.events import Reading
from clues.model.nodes import NodeReport, Seen, State

MISSING = "it is no longer listed (if it has left for good, `clues enable` forgets it)"
QUICKEST_POLL = 0.5
# A submit hook fires before its job is in the queue, so it earns a second read this much later.
AFTER_POKE = 0.3


def ask(cluster: Cluster, table: Table) -> None:
    """Start a read if one is due."""
    if table.asked_at is not None:
        if cluster.settings.live:
            cluster.due(table.late_at())
    elif cluster.due(_next_read(cluster, table)):
        table.asked_at, table.asked_step = cluster.now, cluster.step
        cluster.outbox.add(Read(table.name))
        for node in table.unsettled if cluster.settings.live else ():
            if node.host.state is State.BOOTING or node.host.state is State.ON:
                cluster.due_for(node.host, table.late_at())
        cluster.due(table.late_at() if cluster.settings.live else inf)


def _next_read(cluster: Cluster, table: Table) -> float:
    if table.unsettled and not table.error:
        return cluster.now
    if not cluster.settings.live:
        return inf
    interval = table.manager.poll_interval
    # However urgent things are, the manager is left in peace for most of the time.
    hurried = min(interval, max(QUICKEST_POLL, 2 * table.took))
    if table.unsettled or cluster.awaited:
        interval = hurried
    began = table.ended_at - table.took
    due = max(began + interval, table.ended_at + min(interval, table.took) / 2)
    if table.poked_at + AFTER_POKE > began:
        soonest = table.ended_at + min(hurried, max(0.05, table.took))
        due = min(
            due, max(soonest, table.poked_at + (AFTER_POKE if table.poked_at <= began else 0))
        )
    return due


def ended(cluster: Cluster, table: Table, error: str) -> int:
    """Note the outcome of a read, and return the step in which it began."""
    asked_at, table.asked_at = table.asked_at, None
    table.ended_at, table.took = cluster.now, 0 if asked_at is None else cluster.now - asked_at
    if error and not table.error:
        text = f"{table.name} cannot be read, so none of its nodes is powered off: {error}"
        cluster.outbox.tell(None, Reason("read_failed", text), warning=True)
    elif table.error and not error:
        cluster.outbox.tell(None, Reason("read_again", f"{table.name} can be read again"))
    table.error = error
    cluster.dirty.update(cluster.unjudged)
    cluster.unjudged.clear()
    for node in table.unsettled:
        cluster.dirty[node.host] = None
    return cluster.step if asked_at is None else table.asked_step


def apply(cluster: Cluster, table: Table, reading: Reading) -> None:
    began = ended(cluster, table, reading.jobs_error)
    first = table.read_at is None
    if first and not table.can_drain:
        cluster.outbox.tell(None, Reason("no_drain", table.no_drain_warning), warning=True)
    table.read_at = cluster.now
    waiting, table.unsettled = table.unsettled, {}
    for node, step in waiting.items():
        if step <= began:
            node.settled = True
        else:
            table.unsettled[node] = step
    pools = len(cluster.pools)
    for report in reading.nodes:
        _update(cluster, table, report)
    for node in filter(None, map(table.nodes.get, reading.missing_nodes)):
        _update(cluster, table, NodeReport(node.name, Seen.UNKNOWN, problem=MISSING))
    for host in list(cluster.hosts.values()) if first else ():
        for name in records.unlisted(host, table.name):
            _update(cluster, table, NodeReport(name, Seen.UNKNOWN, problem=MISSING))
    if len(cluster.pools) != pools:
        cluster.renew_calendar()


def _update(cluster: Cluster, table: Table, report: NodeReport) -> None:
    node = table.nodes.get(report.name)
    if node is None:
        node = _add(cluster, table, report)
    old = node.report
    if report.state is Seen.UNKNOWN:  # nothing else on a bad line is believed
        report = old._replace(state=Seen.UNKNOWN, problem=report.problem or "its state is unknown")
    node.update(report)
    if report.attributes is not old.attributes and report.attributes != old.attributes:
        if any(report.attributes.get(n) != old.attributes.get(n) for n in table.matcher.reads()):
            table.matcher.forget()
        cluster.join_pool(node.host)
    elif report.total_slots != old.total_slots or report.total != old.total:
        cluster.join_pool(node.host)
    cluster.dirty[node.host] = None


def _add(cluster: Cluster, table: Table, report: NodeReport) -> Node:
    host = cluster.host_for(report.name)
    if host.number < 0:
        host.number = next(cluster.numbers)
    old = table.by_position.get(host.number)
    position = next(cluster.numbers) if old in host.nodes else host.number
    node = table.nodes[report.name] = Node(table, host, position, report)
    table.by_position[position] = node
    table.matcher.forget()
    host.nodes.append(node)
    off = host.known and (not host.powered or host.state is State.STOPPING)
    if not records.recall(node) and (off or report.state is Seen.DOWN):
        node.leave(report.started if off or report.drained else "")
    if host.state is State.STOPPING and node.old_start:
        node.start_unsure = cluster.now < host.since + host.group.rules.poweroff_timeout
    if host.state is State.DRAINING:
        cluster.draining[host] = None
        scripts.read_again(cluster, node)
    if host.order:
        cluster.ordered[host] = None
    cluster.join_pool(host)
    return node
