"""The reply to a request that names nodes: an outcome for each."""

from collections.abc import Callable, Sequence

from clues.core.hosts.host import Host
from clues.core.hosts.table import HostTable
from clues.model.actions import Outcome, Reason, Reply

Verdict = tuple[bool, Reason]


def why_unknown(table: HostTable) -> Reason:
    """For a name that is no host's."""
    if unread := [name for name, manager in table.managers.items() if manager.read_at is None]:
        return Reason("unknown_node", f"{', '.join(unread)} has not been read yet; try again")
    return Reason("unknown_node", "no manager lists this node")


def answer_each(
    table: HostTable, ticket: int, names: Sequence[str], act: Callable[[Host], Verdict]
) -> None:
    outcomes = []
    for name in names:
        if host := table.find(name):
            outcomes.append(Outcome(name, *act(host)))
            table.look_at(host)
        else:
            outcomes.append(Outcome(name, False, why_unknown(table)))
    table.outbox.add(Reply(ticket, outcomes))
