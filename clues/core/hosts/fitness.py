"""Which nodes a scheduler that sees sleeping ones must keep jobs off. `hiding` tells it.

A node is *hidden* when we have closed it to new jobs. The scheduler *calls* for a sleeping node
that it has given to a job. A sleeping node that is not hidden is *exposed* to such a call.
"""

from math import inf

from clues.core.hosts.host import Host, Node
from clues.core.hosts.phases import Booting, Down, Off, Offline, On, Stopping, Unclear
from clues.model.nodes import Power, State


def fault(host: Host, node: Node) -> str:
    """Why a job that waits for this node had better go elsewhere."""
    if isinstance(host.phase, Offline) and node.suspended:  # drained in its other manager
        return host.reason.text
    return host.fault


def is_to_be_hidden(host: Host, node: Node) -> bool:
    if host.to_be_closed or fault(host, node):
        return True
    if host.state is State.BOOTING:
        # The scheduler accepts only a boot that it has asked for. If it has stopped waiting for
        # this one, or never began to, our mark lets us put the node in service once it is up.
        unawaited = isinstance(host.phase, Booting) and node.down and not node.suspended
        return node.report.hidden or unawaited
    if node.report.hidden and _is_unexamined(host):
        return True
    if not node.suspended:
        return isinstance(host.phase, Down) and node.surely_up and bool(host.ready.error)
    # A node that its scheduler has asleep, but that has not gone off, cannot be booted for a job.
    kept_on = host.off_failures or (host.spared and host.busy)  # by another manager's job
    left_on = isinstance(host.phase, Down) or (isinstance(host.phase, On) and kept_on)
    if isinstance(host.phase, Stopping):
        left_on = host.phase.failed or (host.phase.lost and host.phase.unconfirmed)
    left_alone = isinstance(host.phase, Unclear) and not host.never_seen  # for its other manager
    return bool(host.excluded or host.quarantine or left_on or left_alone)


def _is_unexamined(host: Host) -> bool:
    """Whether we have only its scheduler's word for its being on or off."""
    if isinstance(host.phase, On):
        return host.spared and host.bmc.power is not Power.ON
    never_switched = host.off_at == -inf and not (host.cycles or host.read_off)
    return isinstance(host.phase, Off) and host.bmc.power is None and never_switched


def is_fit_to_sleep_in_sight(host: Host) -> bool:
    """Whether it is off or going off, and nothing but a cap could be a cause to hide it."""
    left_alone = host.excluded or host.quarantine or host.maintenance
    going_off = host.state is State.STOPPING and not left_alone
    return (host.bootable or going_off) and not host.fault


def is_exposed(host: Host, node: Node) -> bool:
    """Whether its scheduler could have it booted: now, or once our scripts have done their work."""
    if not node.manager.hides or node.report.preempts:
        return False
    if not is_to_be_hidden(host, node):
        return is_fit_to_sleep_in_sight(host)
    return node.suspended and not (node.report.hidden and node.report_is_fresh)


def may_be_awaited(host: Host, node: Node) -> bool:
    """Whether its scheduler could give it to a job that cannot start on it at once."""
    in_service = isinstance(host.phase, On) and not node.suspended
    return node.manager.sleeping.picks_nodes and not in_service


def is_unchecked(host: Host, node: Node) -> bool:
    """Whether a job that is given this node must wait for the ready check to pass."""
    if not (node.manager.sleeping.picks_nodes and host.group.rules.ready_check):
        return False
    # We run no check on a host that we leave alone, so its jobs would wait in vain.
    return bool(node.awaiting_restart) and not isinstance(host.phase, (On, Unclear))


def why_it_failed_a_job(host: Host, node: Node) -> str:
    """For a job that was waiting for this node, and has stopped waiting without starting."""
    if cause := fault(host, node) or host.ready.error:
        return cause
    still_awaited = node.suspended or node.report.hidden
    if host.state is State.BOOTING and node.down and not still_awaited:
        return f"it did not come up before {node.manager.name}'s own time limit"
    return ""
