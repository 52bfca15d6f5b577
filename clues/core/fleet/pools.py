"""Pools of like hosts with their boot times, and the scopes over which limits are counted."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Optional

from clues.base.bitsets import Grouping, NodeSet, union
from clues.core.fleet.caps import Cap, caps_of, label, standing_caps
from clues.core.fleet.ratings import PowerFigures, Rating, Ratings
from clues.core.fleet.sheds import Cut
from clues.core.managers.state import ManagerState
from clues.core.placement.classes import Resources
from clues.model.nodes import SLACK, NodeReport
from clues.model.settings import Group, Limits, Settings
from clues.model.watts import Watts


class Pool(NamedTuple):
    """The hosts of one group that have the same size and queues in one of their managers."""

    name: str  # stable across restarts
    manager: ManagerState
    group: Group
    resources: Resources  # of each node
    boot_time: float
    watts: Watts  # the means of its hosts
    measured: bool = False  # until then `boot_time` is a guess
    hosts: NodeSet = 0
    kind: str = ""  # the same for pools that differ only in their group

    def for_each_slot(self, watts: float) -> float:
        return watts / max(self.resources.slots, SLACK)


class Scope(NamedTuple):
    """One group, or with no name the whole cluster."""

    name: str
    limits: Limits
    hosts: NodeSet

    @property
    def label(self) -> str:
        return label(self.name)


class FleetLayout(NamedTuple):
    """The part of a fleet that seldom changes."""

    pools: Sequence[Pool]
    groups: Sequence[tuple[Group, NodeSet]]
    scopes: Sequence[Scope]  # the cluster comes last
    ratings: Sequence[Rating]  # the groups again, divided by what their hosts draw
    caps: Sequence[Cap]  # those in force
    frugal_first: Sequence[NodeSet]  # all hosts, by their watts for each slot
    have_slots: NodeSet  # the other hosts can take no job, so they are no spares
    boot_lead: float  # how long before they are needed nodes are booted

    def members(self, group: Group) -> NodeSet:
        return next(hosts for each, hosts in self.groups if each.name == group.name)

    def rating_of(self, host: int) -> Rating:
        return next(rating for rating in self.ratings if rating.hosts >> host & 1)


def pool_kind(report: NodeReport) -> tuple[Resources, str]:
    """What the node offers to placement on an empty cluster, and its queues."""
    return Resources(report.total_slots, report.total), report.attributes.get("queues", "")


class Pools:
    def __init__(self, settings: Settings, boot_times: Mapping[str, float]) -> None:
        self.boot_times = dict(boot_times)  # by pool, as measured
        self._settings = settings
        self._pools: dict[str, Pool] = {}
        self._members: defaultdict[str, Grouping[str]] = defaultdict(Grouping)  # by manager
        self._ratings = Ratings()
        self._layout: Optional[FleetLayout] = None
        self._sheds: Sequence[Cut] = ()  # that the layout has caps for

    def join(self, host: int, manager: ManagerState, group: Group, report: NodeReport) -> None:
        resources, queues = pool_kind(report)
        # Memory differs by a few pages between like machines.
        sizes = (f"{name}={total:.2g}" for name, total in resources.amounts)
        kind = " ".join((f"slots={resources.slots:g}", *sizes, queues)).strip()
        name = f"{manager.name} {group.name} {kind}"
        if name not in self._pools:
            guess = min(180.0, group.rules.boot_timeout / 2)
            self._pools[name] = Pool(name, manager, group, resources, guess, group.watts, kind=kind)
        self._members[manager.name].put(host, name)
        self._layout = None

    def leave(self, host: int) -> None:
        for members in self._members.values():
            members.put(host, None)
        self._layout = None

    def rate(self, host: int, figures: PowerFigures) -> None:
        if self._ratings.put(host, figures):
            self._layout = None

    def members(self, pool: str) -> NodeSet:
        return self._members[self._pools[pool].manager.name].sets.get(pool, 0)

    def with_own_peak(self) -> NodeSet:
        return self._ratings.peak_is_own.sets.get(True, 0)

    def with_built_in_peak(self) -> NodeSet:
        """Those of whose draw at work neither the admin nor any meter has told us."""
        unset = union(hosts for group, hosts in self.groups() if group.watts.busy_is_built_in)
        return unset & ~union(self._ratings.peak_is_own.sets.values())

    def names_of(self, host: int) -> list[str]:
        return [each.keys[host] for each in self._members.values() if host in each.keys]

    def measured_boot_time(self, host: int) -> float:
        return min(self.boot_times.get(name, 0) for name in self.names_of(host))

    def note_boot(self, host: int, seconds: float) -> None:
        for name in self.names_of(host):
            average = self.boot_times.get(name, seconds)
            average += (seconds - average) * 0.2
            if average != self.boot_times.get(name):
                self.boot_times[name], self._layout = average, None

    def groups(self) -> Sequence[tuple[Group, NodeSet]]:
        return self.layout(self._sheds).groups

    def layout(self, sheds: Sequence[Cut] = ()) -> FleetLayout:
        if self._layout is None or sheds != self._sheds:
            self._layout, self._sheds = self._lay_out(sheds), sheds
        return self._layout

    def _lay_out(self, sheds: Sequence[Cut]) -> FleetLayout:
        settings = self._settings
        pools = list(filter(None, map(self._current, self._pools.values())))
        groups = [
            (group, union(pool.hosts for pool in pools if pool.group.name == group.name))
            for group in settings.all_groups
        ]
        scopes = [Scope(group.name, group.limits, hosts) for group, hosts in groups[:-1]]
        scopes.append(Scope("", settings.limits, union(pool.hosts for pool in pools)))
        caps = [cap for scope in scopes for cap in standing_caps(scope.name, scope.limits)]
        return FleetLayout(
            pools,
            groups,
            scopes,
            ratings=[rating for group in groups for rating in self._ratings.of_group(*group)],
            caps=caps + [cap for cut in sheds for cap in caps_of(cut)],
            frugal_first=self._frugal_first(pools),
            have_slots=union(pool.hosts for pool in pools if pool.resources.slots),
            boot_lead=max(map(_boot_lead, pools), default=0.0),
        )

    def _current(self, pool: Pool) -> Optional[Pool]:
        if not (hosts := self._members[pool.manager.name].sets.get(pool.name, 0)):
            return None
        if pool.name in self.boot_times:
            pool = pool._replace(boot_time=self.boot_times[pool.name], measured=True)
        return pool._replace(hosts=hosts, watts=self._ratings.mean(pool.group, hosts))

    def _frugal_first(self, pools: Sequence[Pool]) -> list[NodeSet]:
        alike: defaultdict[float, NodeSet] = defaultdict(int)
        for pool in pools:
            for watts, hosts in self._ratings.by_boot_watts(pool.group, pool.hosts):
                alike[pool.for_each_slot(watts)] |= hosts
        return [alike[watts] for watts in sorted(alike)]


def _boot_lead(pool: Pool) -> float:
    timeout = pool.group.rules.boot_timeout
    return min(timeout, 2 * pool.boot_time + 5) if pool.measured else timeout / 2
