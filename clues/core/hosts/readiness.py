"""Keeps the prolog of a scheduler that sees sleeping nodes told which of them are in service."""

from clues.base.bitsets import NodeSet
from clues.core.hosts.table import HostTable
from clues.model.actions import Readiness, TellProlog


class PrologBriefing:
    def __init__(self) -> None:
        self._begun = False
        self._not_up: NodeSet = 0
        self._unchecked: NodeSet = 0
        self._names: dict[int, list[str]] = {}  # as told, for each host that is not in service

    def bring_up_to_date(self, table: HostTable) -> None:
        sets = table.index.sets()
        not_up, unchecked = sets.awaitable, 0 if table.controls.dry_run else sets.unchecked
        changed = (not_up ^ self._not_up) | (unchecked ^ self._unchecked)
        if not changed and (self._begun or not _has_a_prolog(table)):
            return
        self._begun, self._not_up, self._unchecked = True, not_up, unchecked
        changes = {}
        for host in table.select(changed):
            changes.update(dict.fromkeys(self._names.pop(host.number, ()), Readiness.IN_SERVICE))
            if not_up >> host.number & 1:
                names = [n.report.name for n in host.nodes if n.manager.sleeping.picks_nodes]
                held = unchecked >> host.number & 1
                changes.update(
                    dict.fromkeys(names, Readiness.UNCHECKED if held else Readiness.NOT_UP)
                )
                self._names[host.number] = names
        table.outbox.add(TellProlog(changes))


def _has_a_prolog(table: HostTable) -> bool:
    managers = table.managers.values()
    return any(each.sleeping.picks_nodes and each.read_at is not None for each in managers)
