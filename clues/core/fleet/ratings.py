"""Hosts by their watts.

Planning handles like hosts as a set, and no two meters agree. So measured watts are taken in bands,
each 5% above the last.
"""

from collections.abc import Iterator, Mapping
from math import ceil, log
from typing import NamedTuple

from clues.base.bitsets import Grouping, NodeSet, size, union
from clues.model.settings import Group
from clues.model.watts import UNMEASURED, Measured, Watts, full_load, profile, under_caps

_BAND = 1.05


class Rating(NamedTuple):
    """Hosts of one group that count alike against the caps."""

    name: str
    group: Group
    watts: float  # the most of any of them
    off_watts: float
    hosts: NodeSet


def _top_of_band(watts: float) -> float:
    return round(_BAND ** ceil(log(max(1, watts), _BAND)), 1) if watts else 0


def _name(group: Group, watts: float) -> str:
    return group.name if watts == group.watts.busy_watts else f"{group.name} {_top_of_band(watts)}"


def rating_name(group: Group, measured: Measured) -> str:
    return group.name if measured == UNMEASURED else _name(group, under_caps(group.watts, measured))


def boot_watts(group: Group, measured: Measured) -> float:
    """By which hosts are chosen to boot."""
    if measured == UNMEASURED:
        return group.watts.busy_watts
    return _top_of_band(full_load(group.watts, measured))


class Ratings:
    """It holds only the hosts that have been measured. The others have their group's watts."""

    def __init__(self) -> None:
        self._under_caps: Grouping[float] = Grouping()
        self._boot: Grouping[float] = Grouping()
        self._busy: Grouping[float] = Grouping()
        self._idle: Grouping[float] = Grouping()
        self._off: Grouping[float] = Grouping()

    def put(self, host: int, group: Group, measured: Measured) -> bool:
        """Returns whether that has changed anything."""
        groupings = self._under_caps, self._boot, self._busy, self._idle, self._off
        before = [each.keys.get(host) for each in groupings]
        if measured == UNMEASURED:
            for each in groupings:
                each.put(host, None)
        else:
            busy, idle, off, _ = profile(group.watts, measured)
            highest = under_caps(group.watts, measured)
            self._under_caps.put(
                host, highest if highest == group.watts.busy_watts else ceil(highest)
            )
            self._boot.put(host, boot_watts(group, measured))
            for each, figure in ((self._busy, busy), (self._idle, idle), (self._off, off)):
                each.put(host, _top_of_band(figure.watts))
        return before != [each.keys.get(host) for each in groupings]

    def of_group(self, group: Group, members: NodeSet) -> list[Rating]:
        """The most frugal first."""
        found: dict[str, tuple[float, NodeSet]] = {}
        for watts, hosts in sorted(_split(self._under_caps.sets, members, group.watts.busy_watts)):
            name = _name(group, watts)
            found[name] = watts, found.get(name, (0, 0))[1] | hosts
        return [
            Rating(name, group, watts, _mean(self._off.sets, hosts, group.watts.off_watts), hosts)
            for name, (watts, hosts) in found.items()
        ]

    def mean(self, group: Group, hosts: NodeSet) -> Watts:
        if not self._busy.keys:
            return group.watts
        return Watts(
            _mean(self._busy.sets, hosts, group.watts.busy_watts),
            _mean(self._idle.sets, hosts, group.watts.idle_watts),
            _mean(self._off.sets, hosts, group.watts.off_watts),
        )

    def by_boot_watts(self, group: Group, hosts: NodeSet) -> Iterator[tuple[float, NodeSet]]:
        return _split(self._boot.sets, hosts, group.watts.busy_watts)


def _split(
    sets: Mapping[float, NodeSet], hosts: NodeSet, otherwise: float
) -> Iterator[tuple[float, NodeSet]]:
    yield from ((watts, members & hosts) for watts, members in sets.items() if members & hosts)
    if rest := hosts & ~union(sets.values()):
        yield otherwise, rest


def _mean(sets: Mapping[float, NodeSet], hosts: NodeSet, otherwise: float) -> float:
    parts = list(_split(sets, hosts, otherwise))
    if len(parts) == 1:
        return parts[0][0]
    return round(sum(watts * size(members) for watts, members in parts) / size(hosts), 1)
