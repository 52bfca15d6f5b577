"""Hides nodes from a scheduler that sees sleeping ones, shows them again, and moves their jobs."""

from collections.abc import Sequence
from typing import Optional

from clues.core.hosts import drains, fitness
from clues.core.hosts.host import Hiding, Hold, HoldCause, Host, Node
from clues.core.hosts.phases import Draining, Off, PreparingBoot, Stopping
from clues.core.hosts.table import HostTable
from clues.model.actions import Action, Reason, SetVisibility, Visibility
from clues.model.nodes import Power, Seen, State

WARN_AT = 4  # tries
TO_RESTART = 150.0  # seconds, in which a scheduler makes two passes at the least

_SAID = {
    Visibility.REQUEUE: "jobs that wait for it are requeued, if they allow that",
    Visibility.CANCEL: "jobs that still wait for it are requeued, or else cancelled",
    Visibility.RELAUNCH: "a job on it is requeued",
}
_UNLAUNCHED = "it was suspended before its script had begun, and would never have been launched"


def follow(table: HostTable, host: Host) -> None:
    """Bring what the scheduler shows of the host into line with its state."""
    for node in host.nodes:
        if not node.manager.hides or node.report.state in (Seen.OFFLINE, Seen.UNKNOWN):
            continue
        _note_waiting_jobs(table, host, node)
        # In these phases the drain and resume scripts have the node.
        if isinstance(host.phase, (Draining, PreparingBoot)) or not node.report_is_fresh:
            continue
        if due := _what_to_tell(table, host, node):
            _tell(table, node, due)
        elif node.report.unlaunched:
            _tell(table, node, Visibility.RELAUNCH)
        elif node.hiding.tries:
            table.update(node, hiding=Hiding(node.hiding.told))


def _note_waiting_jobs(table: HostTable, host: Host, node: Node) -> None:
    awaited = node.has_work and host.state not in (State.ON, State.DRAINING)
    if awaited != (node.awaited_since is not None):
        table.update(node, awaited_since=table.clock.now if awaited else None)


def _what_to_tell(table: HostTable, host: Host, node: Node) -> Optional[Visibility]:
    report = node.report
    if not fitness.is_to_be_hidden(host, node):
        sleeps_now = report.unoffered and _may_be_given_jobs(host, node)
        return Visibility.SHOW if report.hidden or sleeps_now else None
    if node.awaited_since is not None and fitness.fault(host, node):
        # A job that cannot be requeued is lost if we give up, so it gets the time of a whole boot.
        give_up_at = node.awaited_since + host.group.rules.boot_timeout
        table.look_again(host, give_up_at)
        due = Visibility.CANCEL if table.clock.now >= give_up_at else Visibility.REQUEUE
        # Any work that is left after that had started before, and goes on.
        done = report.hidden and node.hiding.told is due and not node.script_error
        return None if done else due
    promised = node.has_work and not node.up  # a job has it, and the call for it will be obeyed
    return None if report.hidden or promised else Visibility.HIDE


def _may_be_given_jobs(host: Host, node: Node) -> bool:
    """Whether a call for it could be met, although its scheduler has yet to offer it to jobs."""
    if isinstance(host.phase, Stopping):
        # A job that finds the node missing would preempt another. Given the node, it only waits.
        going = host.bmc.power in (Power.ON, Power.UNREADABLE) and not host.phase.command_error
        return node.report.preempts and going
    return isinstance(host.phase, Off) and (node.down or host.bmc.power is Power.OFF)


def _script(nodes: Sequence[str], manager: str, visibility: Visibility) -> Action:
    return SetVisibility(manager, nodes, visibility)


def _tell(table: HostTable, node: Node, visibility: Visibility) -> None:
    host, now = node.host, table.clock.now
    last = node.hiding if node.hiding.told is visibility else Hiding()
    if table.controls.dry_run:
        return
    if now < last.retry_at:
        table.look_again(host, last.retry_at)
        return
    if visibility in _SAID and not last.tries:
        cause = _UNLAUNCHED if visibility is Visibility.RELAUNCH else fitness.fault(host, node)
        text = f"{_SAID[visibility]}: {cause}"
        table.outbox.log(Reason(visibility.value, text), host.name, warning=True)
    if visibility is Visibility.RELAUNCH:
        # If it slept, the job would wait for another boot, and be suspended during that as well.
        text = "it stays on for a job that was requeued here"
        table.update(host, hold=Hold(HoldCause.RELAUNCHED, text, now + TO_RESTART))
    if last.tries == WARN_AT and node.script_error:
        text = f"{node.manager.name}.{visibility.value} keeps failing: {node.script_error}"
        table.outbox.log(Reason("hiding_failed", text), host.name, warning=True)
    table.update(node, hiding=Hiding(visibility, last.tries + 1, now + drains.pause(last.tries)))
    drains.start_script(table, node, _script, visibility)
