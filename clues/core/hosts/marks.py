"""Our mark on a node that we do not know ourselves to have drained.

Either our records are lost, or a second daemon is at work. The mark does not say which daemon set
it, and that one may have sent a power-off that the manager has yet to notice. So such a *foreign*
mark is not lifted until the node has stayed up for long, and an admin is asked to look.
"""

from math import inf

from clues.core.hosts.host import Host, Node, Restart
from clues.core.hosts.phases import Draining, Offline, On
from clues.core.hosts.table import HostTable
from clues.core.managers.state import ManagerState
from clues.model.nodes import State

SHORTEST_ROUND = 60.0  # in which another daemon could take a node back and drain it anew


def follow(table: HostTable, host: Host, node: Node) -> None:
    """Take the word of a report that can be believed."""
    report = node.report
    if report.drained and not node.drained_by_us and table.clock.now >= node.drain_due_until:
        _explain(table, host, node)
    if node.drained_by_us != report.drained or node.is_new:
        table.update(node, drained_by_us=report.drained, is_new=False)
    if report.drained and node.drain_due_until > -inf:
        table.update(node, drain_due_until=-inf)
    gone = node.down and not isinstance(host.phase, On)
    if node.foreign_since is not None and (gone or not report.drained):
        table.update(node, foreign_since=None)


def _explain(table: HostTable, host: Host, node: Node) -> None:
    controls, manager, now = table.controls, node.manager, table.clock.now
    # There anyone may put a node to sleep, and one that has never run is asleep from the start.
    by_scheduler = manager.sleeping.drain_is_final or manager.keeps_all_on
    never_switched = not host.cycles and host.off_at == -inf
    # An admin's drain may have hidden our own.
    in_sight = not (node.awaiting_restart or isinstance(host.phase, Offline))
    if never_switched and (node.is_new or host.never_seen):
        if node.report.started or not by_scheduler:
            cause = (
                f"{manager.name} shows {host.name} as put to sleep by clues, but this daemon has "
                "no record of that: its state is lost, or another daemon manages the cluster"
            )
            controls.lose_wishes(cause, table.outbox)
        if node.up and not (by_scheduler or node.has_work):
            # It may also have just booted, so it must pass the ready check.
            table.update(node, foreign_since=now, awaiting_restart=Restart("", True))
    elif in_sight and not (by_scheduler or controls.dry_run):
        _note_second_daemon(table, node)


def found_by_drain(table: HostTable, node: Node) -> None:
    """No read can show a mark that was set between our last read and our own drain."""
    shutting_down = isinstance(node.host.phase, Draining) and node.surely_up
    if shutting_down and node.expects_no_mark and not node.manager.sleeping.drain_is_final:
        _note_second_daemon(table, node)


def _note_second_daemon(table: HostTable, node: Node) -> None:
    cause = f"another clues daemon seems to have drained {node.host.name} in {node.manager.name}"
    table.controls.lose_wishes(f"{cause}, and should be stopped", table.outbox)
    table.update(node, foreign_since=table.clock.now)


def distrust_after_gap(table: HostTable, manager: ManagerState, gap: float) -> None:
    """The manager has not been read for so long. A mark that looks like our old one may be new."""
    if gap <= SHORTEST_ROUND:
        return
    controls = table.controls
    for node in table.nodes[manager.name].values():
        host = node.host
        # Any daemon that has seen our own mark on it is in doubt, and powers nothing off.
        booted_by_another = host.state is State.OFF and not node.drained_by_us
        if (controls.doubt or booted_by_another) and _may_be_going(node):
            table.update(node, foreign_since=table.clock.now)


def distrust_on_return(table: HostTable, host: Host) -> None:
    """We have not watched it come up, so a second daemon may already be shutting it down again."""
    for node in host.nodes:
        if table.controls.doubt and _may_be_going(node):
            table.update(node, foreign_since=table.clock.now)


def _may_be_going(node: Node) -> bool:
    marked = node.report.drained and not node.manager.sleeping.drain_is_final
    return marked and node.up and not node.has_work
