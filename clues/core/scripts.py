"""Our drain in a manager: setting it, lifting it, and reading again after either."""

from __future__ import annotations

from collections.abc import Sequence

from clues.core.cluster import Cluster
from clues.core.hosts import Node
from clues.model.actions import Action, Drain, Reason, Resume
from clues.model.events import ScriptDone

# After so many tries to lift our drain the node no longer counts as room. Tries go on.
LIFT_TRIES = 3
LONGEST_PAUSE = 60.0


def _drain(nodes: Sequence[str], manager: str) -> Action:
    return Drain(manager, nodes)


def _resume(nodes: Sequence[str], manager: str) -> Action:
    return Resume(manager, nodes)


def run(cluster: Cluster, node: Node, drain: bool) -> None:
    cluster.outbox.batch(node.name, _drain if drain else _resume, node.table.name)
    node.in_script, node.settled, node.lifting = True, False, not drain
    node.table.unsettled.pop(node, None)
    node.marked |= drain  # even a drain that fails may have taken effect
    node.tries += 1


def read_again(cluster: Cluster, node: Node) -> None:
    """Distrust the node's report until a read that has not yet begun."""
    if not node.in_script:
        node.settled = False
        node.table.unsettled[node] = cluster.step


def finished(cluster: Cluster, event: ScriptDone) -> None:
    table = cluster.tables.get(event.manager)
    for node in (table.nodes[name] for name in event.nodes if name in table.nodes) if table else ():
        node.in_script, node.error = False, event.error
        for each in node.host.nodes:
            read_again(cluster, each)
        cluster.dirty[node.host] = None


def quiet(cluster: Cluster, node: Node) -> bool:
    """Whether there is nothing more to wait for. A manager that fails must not hold up a boot."""
    if node.settled or node.in_script:
        return node.settled
    return bool(node.table.error) or cluster.due_for(node.host, node.table.late_at())


def keep_trying(cluster: Cluster, node: Node, drain: bool) -> bool:
    """Run a script unless the last try is too recent. Returns whether it was run."""
    if not (quiet(cluster, node) and cluster.due_for(node.host, node.retry_at)):
        return False
    node.retry_at = cluster.now + min(LONGEST_PAUSE, 2 ** min(node.tries, 10))
    run(cluster, node, drain)
    return True


def lift(cluster: Cluster, node: Node) -> None:
    """Lift our drain from a node that is back. Nothing forbids this but a dry run."""
    if not node.table.can_drain or (node.lifting and not (node.settled or node.error)):
        return  # a resume that ended well is judged by the next read
    if cluster.dry_run:
        cluster.note(node.host, Reason("dry_run", "dry run: would lift our drain"))
    elif keep_trying(cluster, node, drain=False) and node.tries == LIFT_TRIES + 1:
        cause = node.error or "it still shows our drain"
        text = f"{node.table.name} does not take it back, and we keep asking: {cause}"
        cluster.note(node.host, Reason("resume_failed", text), warning=True)
