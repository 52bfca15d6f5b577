"""Hosts by their watts.

Planning handles like hosts as a set, and no two meters agree. So measured watts are taken in bands,
each 5% above the last.
"""

from collections.abc import Iterator, Mapping
from math import ceil, log
from typing import NamedTuple, Optional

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


class PowerFigures(NamedTuple):
    """All that is known of one host's watts."""

    group: Group
    measured: Measured
    pool_peak: float

    @property
    def are_configured(self) -> bool:
        return self.measured == UNMEASURED and not self.pool_peak

    @property
    def under_caps(self) -> float:
        watts = under_caps(self.group.watts, self.measured, self.pool_peak)
        return watts if watts == self.group.watts.busy_watts else ceil(watts)

    @property
    def rating(self) -> str:
        return self.group.name if self.are_configured else _name(self.group, self.under_caps)

    @property
    def for_boots(self) -> float:
        """By which hosts are chosen to boot."""
        if self.measured == UNMEASURED:
            return self.group.watts.busy_watts
        return _top_of_band(full_load(self.group.watts, self.measured))


class Ratings:
    """It holds only the hosts that have been measured. The others have their group's watts."""

    def __init__(self) -> None:
        self._under_caps: Grouping[float] = Grouping()
        self._boot: Grouping[float] = Grouping()
        self._busy: Grouping[float] = Grouping()
        self._idle: Grouping[float] = Grouping()
        self._off: Grouping[float] = Grouping()
        self.peak_is_own: Grouping[bool] = Grouping()  # or else its pool's; it may have none

    def put(self, host: int, figures: PowerFigures) -> bool:
        """Returns whether that has changed anything."""
        groupings = self._under_caps, self._boot, self._busy, self._idle, self._off
        values: list[Optional[float]] = [None] * len(groupings)
        if not figures.are_configured:
            usual = profile(figures.group.watts, figures.measured)[:3]
            values = [figures.under_caps, figures.for_boots]
            values += [_top_of_band(each.watts) for each in usual]
        changed = values != [each.keys.get(host) for each in groupings]
        for grouping, value in zip(groupings, values):
            grouping.put(host, value)
        own = bool(figures.measured.peak)
        self.peak_is_own.put(host, own if own or figures.pool_peak else None)
        return changed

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
