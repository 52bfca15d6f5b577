"""What reads of a manager, and heartbeats, change in what we know of hosts."""

from math import inf

from clues.core.hosts import calls, drains, marks, records
from clues.core.hosts.host import Heartbeat, Host, Node, Restart
from clues.core.hosts.phases import Draining, On, PreparingBoot, Stopping
from clues.core.hosts.table import HostTable
from clues.core.managers.state import ManagerState
from clues.model.actions import Reason
from clues.model.events import Beat, Reading
from clues.model.nodes import NodeReport, Seen, State

MISSING = "it is no longer listed (if it has left for good, `clues enable` forgets it)"
STRANGERS_LOGGED = 1000
OVERTAKING = 60.0  # seconds in which a heartbeat may arrive after a later one


def read_begun(table: HostTable, manager: ManagerState) -> None:
    """A read that hangs must not hold up a boot, so those that wait for it get a timer."""
    for node in table.awaiting_read[manager.name]:
        if node.host.state in (State.BOOTING, State.ON):
            table.look_again(node.host, manager.late_at)


def read_ended(table: HostTable, manager: ManagerState) -> None:
    while table.overdue:
        table.look_at(table.overdue.popitem()[0])
    waiting = table.awaiting_read[manager.name]
    for node in list(waiting):
        table.look_at(node.host)
        if node.report_is_fresh:
            del waiting[node]


def take_reading(table: HostTable, manager: ManagerState, reading: Reading, first: bool) -> None:
    nodes, manager.private = table.nodes[manager.name], reading.private
    if manager.note_set_up(reading.not_set_up, table.outbox):
        for node in nodes.values():
            table.look_at(node.host)
    for report in reading.nodes:
        _take(table, manager, report)
    missing = [name for name in reading.missing_nodes if name in nodes]
    if first:
        for host in table.hosts.values():
            missing += records.unlisted_nodes(host, manager.name)
    for name in missing:
        _take(table, manager, NodeReport(name, Seen.UNKNOWN, problem=MISSING), missing=True)
    marks.distrust_after_gap(table, manager, manager.gap)


def _take(
    table: HostTable, manager: ManagerState, report: NodeReport, missing: bool = False
) -> None:
    node = table.nodes[manager.name].get(report.name) or _add(table, manager, report)
    if report.state is Seen.UNKNOWN:  # nothing else on a bad line is believed
        problem = report.problem or "its state is unknown"
        report = node.report._replace(state=Seen.UNKNOWN, problem=problem)
    if report is not node.report:
        _notice_start(table, node.host, report, node.report.started)
        table.take_report(node, report, missing)


def _notice_start(table: HostTable, host: Host, report: NodeReport, old_start: str) -> None:
    """Someone else's drain hides whether a node is up, but a new start shows that it has power."""
    if report.state is Seen.OFFLINE and report.started not in ("", old_start) and not host.powered:
        table.update(host, powered=True, bmc=host.bmc._replace(power=None, ask_at=-inf))


def _add(table: HostTable, manager: ManagerState, report: NodeReport) -> Node:
    node = table.add_node(manager, report)
    host, restart = node.host, None
    stopping = isinstance(host.phase, Stopping)
    was_off = not host.never_seen and (stopping or not host.powered)
    unlisted = dict(host.unlisted)
    if saved := unlisted.pop(records.node_key(manager.name, report.name), None):
        table.update(host, unlisted=unlisted)
        restart, drained, foreign = records.restore_node(saved)
        if foreign:
            table.update(node, foreign_since=table.clock.now)
        in_script = isinstance(host.phase, (On, Draining, PreparingBoot))  # when the daemon stopped
        if drained and in_script and not table.controls.doubt:
            table.update(node, drain_due_until=table.clock.now + drains.LATE_DRAIN)
        table.update(node, drained_by_us=drained and (report.drained or bool(report.problem)))
        if restart and restart.old_start:
            _notice_start(table, host, report, restart.old_start)
    else:
        table.update(node, is_new=True)
        if was_off or node.down:
            restart = Restart(report.started if was_off or report.drained else "", node.down)
    if restart:
        in_time = stopping and table.clock.now < host.since + host.group.rules.poweroff_timeout
        unsure = in_time and bool(restart.old_start) and (restart.start_unsure or not saved)
        restart = restart._replace(start_unsure=unsure and not node.taken_back)
        table.update(node, awaiting_restart=restart)
    if report.hidden:  # it stays so until a plan finds room for it
        table.update(host, over_cap=True)
    if isinstance(host.phase, Draining):
        drains.read_again(table, node)
    return node


def drop_manager(table: HostTable, name: str) -> None:
    calls.refuse_wakes(table, name)
    for node in list(table.nodes[name].values()):
        if node.drained_by_us or node.report.hidden:
            text = f"{name} is no longer configured, and our drain still stands in it"
            table.outbox.log(Reason("abandoned", text), node.host.name, warning=True)
        table.remove_node(node)


def take_heartbeat(table: HostTable, event: Beat) -> None:
    # One that we have a record of counts before its manager has been read.
    host = table.find(event.node) or table.hosts.get(table.controls.settings.host_key(event.node))
    now = table.clock.now
    if host is None:
        if event.node not in table.strangers and len(table.strangers) < STRANGERS_LOGGED:
            table.strangers.add(event.node)
            text = f"ignoring heartbeats from {event.node}, which no manager lists"
            table.outbox.log(Reason("unknown_sender", text), warning=True)
        return
    rebooted = event.boot_id != host.beat.boot_id
    # A node's clock may step back, so its word for the order of beats holds only briefly, and
    # never against work. A boot that we await starts the order afresh.
    recent = host.beat.heard is not None and now < host.beat.heard + OVERTAKING
    overtaken = recent and event.sent < host.beat.sent and not event.jobs
    if overtaken and not (rebooted and host.state is State.BOOTING):
        return
    if rebooted or host.powered:
        table.update(host, beat=Heartbeat(event.sent, event.boot_id, now, bool(event.jobs)))
    else:  # it was sent before the power went
        table.update(host, beat=host.beat._replace(sent=event.sent))
    if rebooted:
        for node in host.nodes:
            node.manager.poke(now)
    table.look_at(host)
