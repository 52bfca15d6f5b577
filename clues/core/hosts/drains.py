"""Our drain in a manager: setting it, lifting it, and reading again after either."""

from collections.abc import Callable, Sequence
from math import inf

from clues.core.hosts import marks
from clues.core.hosts.host import UNDRAIN_TRIES, Host, Node
from clues.core.hosts.phases import On
from clues.core.hosts.table import HostTable
from clues.model.actions import Action, Drain, Ping, Reason, Resume
from clues.model.events import ScriptDone

LONGEST_PAUSE = 60.0
LATE_DRAIN = 120.0  # seconds in which a script that has failed or was killed may still take effect
QUICK_SETTLING = 10.0  # a drain that takes longer to settle is left to the regular polls


def _script(nodes: Sequence[str], manager: str, drain: bool) -> Action:
    return Drain(manager, nodes) if drain else Resume(manager, nodes)


def pause(tries: int) -> float:
    """Before a script that has had no effect so many times is run again."""
    return min(LONGEST_PAUSE, 2.0 ** min(tries, 10))


def start_script(table: HostTable, node: Node, action: Callable[..., Action], verb: object) -> None:
    """Until it has ended and the manager has been read, the node's report is not trusted."""
    table.outbox.batch(node.report.name, action, node.manager.name, verb)
    table.awaiting_read[node.manager.name].pop(node, None)
    table.update(node, fresh_from=inf)


def run_script(table: HostTable, node: Node, drain: bool) -> None:
    start_script(table, node, _script, drain)
    table.update(node, undraining=not drain, tries=node.tries + 1)
    if drain:  # even a drain that fails may have taken effect
        unmarked = not node.drained_by_us and table.clock.now >= node.drain_due_until
        table.update(node, drained_by_us=True, expects_no_mark=unmarked)


def _ping(nodes: Sequence[str], manager: str, _: object) -> Action:
    return Ping(manager, nodes)


def ping(table: HostTable, node: Node) -> None:
    start_script(table, node, _ping, None)


def begin_opposite_script(table: HostTable, host: Host) -> None:
    """The host is now to be closed, or no longer. The tries of the other script do not count."""
    for node in host.nodes:
        if node.manager.closes_by_drain and isinstance(host.phase, On):
            table.update(node, tries=0, retry_at=-inf)


def script_done(table: HostTable, event: ScriptDone) -> None:
    for node in filter(None, map(table.nodes[event.manager].get, event.found_marks)):
        marks.found_by_drain(table, node)
    for node in filter(None, map(table.nodes[event.manager].get, event.nodes)):
        table.update(node, fresh_from=0, script_error=event.error)
        if not node.undraining:
            table.update(node, drain_due_until=table.clock.now + LATE_DRAIN)
        for each in node.host.nodes:
            read_again(table, each)
        table.look_at(node.host)


def read_again(table: HostTable, node: Node) -> None:
    """Distrust the node's report until a read that has not begun yet."""
    if not node.in_script:
        table.update(node, fresh_from=node.manager.reads_begun + 1)
        table.awaiting_read[node.manager.name][node] = None


def nothing_pending(table: HostTable, node: Node) -> bool:
    """No script runs, and the read after it has come, failed or is late."""
    if node.in_script:
        return False
    return node.report_is_fresh or node.manager.failing(table.clock.now)


def keep_trying(table: HostTable, node: Node, drain: bool) -> bool:
    """Run a script unless the last try is too recent. Returns whether it was run."""
    now = table.clock.now
    if not nothing_pending(table, node):
        table.look_again(node.host, node.manager.late_at)
    elif now < node.retry_at:
        table.look_again(node.host, node.retry_at)
    elif table.controls.dry_run:
        would = "drain it" if drain else "lift our drain"
        table.note(node.host, Reason("dry_run", f"dry run: would {would}"))
    else:
        table.update(node, retry_at=now + pause(node.tries))
        run_script(table, node, drain)
        return True
    return False


def next_to_drain(host: Host) -> list[Node]:
    """A drain that only a reboot undoes comes last, once no other manager can call it off."""
    # Draining a suspended node again would put it through a second suspend.
    nodes = [n for n in host.nodes if n.manager.can_drain and not (n.suspended or n.offline)]
    first = [node for node in nodes if not node.manager.sleeping.drain_is_final]
    holding = all(node.tries and node.report.drained and not node.report.settling for node in first)
    return [node for node in (nodes if holding else first) if not node.tries]


def await_settling(table: HostTable, host: Host) -> None:
    """A job that was given the host before our drain may not show on it yet."""
    if table.clock.now < host.since + QUICK_SETTLING:
        table.about_to_change[host] = None
    else:
        table.about_to_change.pop(host, None)


def has_lasted(table: HostTable, node: Node, time: float) -> bool:
    """Whether the node's report still held at that time. If not, the host is looked at again."""
    if table.clock.now < time:
        table.look_again(node.host, time)
        return False
    if node.manager.nodes_unreadable(table.clock.now):
        table.overdue[node.host] = None
        return False
    return True


def undrain(table: HostTable, node: Node) -> None:
    """Lift our drain from a node that is surely up. Not even a pause forbids this."""
    host = node.host
    if not node.manager.can_drain or host.in_hook:  # the hook may be taking the node apart
        return
    if node.foreign_since is not None and not has_lasted(
        table, node, node.foreign_since + host.patience
    ):
        return
    if node.undraining and not (node.report_is_fresh or node.script_error):
        return  # a resume that ended well is judged by the next read
    if keep_trying(table, node, drain=False) and node.tries == UNDRAIN_TRIES + 1:
        cause = node.script_error or "it still shows our drain"
        text = f"{node.manager.name} does not take it back, and we keep asking: {cause}"
        table.note(host, Reason("resume_failed", text), warning=True)
