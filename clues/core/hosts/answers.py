"""The reply to a request that names nodes: an outcome for each."""

from collections.abc import Callable, Sequence

from clues.core.hosts.host import Host
from clues.core.hosts.table import HostTable
from clues.model.actions import Outcome, Reason, Reply

UNKNOWN = Reason("unknown_node", "no manager lists this node")

Verdict = tuple[bool, Reason]


def answer_each(
    table: HostTable, ticket: int, names: Sequence[str], act: Callable[[Host], Verdict]
) -> None:
    outcomes = []
    for name in names:
        if host := table.find(name):
            outcomes.append(Outcome(name, *act(host)))
            table.look_at(host)
        else:
            outcomes.append(Outcome(name, False, UNKNOWN))
    table.outbox.add(Reply(ticket, outcomes))
