"""A scheduler's calls for sleeping nodes.

A call passes every limit, even a pause, and any local user can send a `Wake`. So that only has the
manager read, and a call is obeyed once the manager itself shows it.
"""

from functools import partial

from clues.core.fleet.plan import Cause, Order
from clues.core.hosts.answers import Verdict, answer_each
from clues.core.hosts.host import Host
from clues.core.hosts.phases import BmcLost, Failed
from clues.core.hosts.table import HostTable
from clues.core.managers.state import ManagerState
from clues.model.actions import Reason
from clues.model.events import Wake

CALL = Order(True, Cause.CALLED, Reason("called", "the scheduler has called for it"))
_NEVER_CALLS = Reason("wrong_state", "its manager does not ask for sleeping nodes")


def wake(table: HostTable, event: Wake) -> None:
    manager = table.managers.get(event.manager)
    if manager is None or not manager.sleeping.picks_nodes:
        _refuse(table, event, _NEVER_CALLS)
    elif table.controls.dry_run:
        _refuse(table, event, Reason("dry_run", "dry run: nothing is booted"))
    else:
        table.wakes[manager.name].append((manager.reads_begun + 1, event))
    if manager:
        manager.poke(table.clock.now)


def answer_wakes(table: HostTable, manager: ManagerState) -> None:
    """A read has ended. Answer those that came before it began."""
    waiting = table.wakes[manager.name]
    while waiting and waiting[0][0] <= manager.reads_begun:
        first_read, event = waiting.popleft()
        if manager.last_good_read >= first_read:
            answer_each(table, event.ticket, event.nodes, partial(_verdict, manager))
        else:
            _refuse(table, event, Reason("stale", f"{manager.name} cannot be read"))


def refuse_wakes(table: HostTable, manager: str) -> None:
    """The manager has left the configuration."""
    for _, event in table.wakes.pop(manager, ()):
        _refuse(table, event, _NEVER_CALLS)


def _refuse(table: HostTable, event: Wake, reason: Reason) -> None:
    answer_each(table, event.ticket, event.nodes, lambda host: (False, reason))


def _verdict(manager: ManagerState, host: Host) -> Verdict:
    own = [node for node in host.nodes if node.manager is manager]
    if any(node.report.wanted for node in own):
        return True, CALL.reason
    if any(node.surely_up for node in own):
        return True, Reason("up", "it is up")
    return False, Reason("not_called", f"{manager.name} shows no call for it")


def obey(table: HostTable, host: Host) -> None:
    """The scheduler has given the host to a job, and a refusal would requeue that job."""
    if isinstance(host.phase, Failed) and not host.failures:
        # It was only its manager that would not hear of the boot, and now that asks for it.
        table.update(host, fault="", retry_at=min(host.retry_at, table.clock.now))
    if isinstance(host.phase, (Failed, BmcLost)) and table.clock.now < host.retry_at:
        table.look_again(host, host.retry_at)
    elif not host.called:
        table.update(host, order=CALL)
