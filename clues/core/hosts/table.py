"""Owns every host. The rules of this package change them through `update`, and nothing else can."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from math import inf
from typing import Any, Optional, Union

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.fleet.controls import Controls
from clues.core.fleet.pools import Pools, pool_kind
from clues.core.fleet.view import FleetView, NodeView
from clues.core.hosts import blocks, records
from clues.core.hosts.host import Exclusion, Host, Node
from clues.core.hosts.index import HostIndex
from clues.core.hosts.phases import MOVES, Phase, Unclear
from clues.core.hosts.regrouping import longer, regroup
from clues.core.managers.state import ManagerState
from clues.core.outbox import Outbox
from clues.model.actions import Decision, HostRecord, Reason
from clues.model.events import Wake
from clues.model.nodes import SWITCHING, NodeReport
from clues.model.watts import UNMEASURED

Hosts = dict[Host, None]  # a set that keeps its order, so that a replay is exact


class HostTable:
    def __init__(
        self,
        controls: Controls,
        managers: Mapping[str, ManagerState],
        outbox: Outbox,
        saved: Sequence[HostRecord],
        values: Mapping[str, Any],
    ) -> None:
        self.controls, self.managers, self.outbox = controls, managers, outbox
        self.clock, settings = controls.clock, controls.settings
        self.hosts: dict[str, Host] = {}  # by `Settings.host_key`
        self.nodes: defaultdict[str, dict[str, Node]] = defaultdict(dict)  # by manager and name
        self.in_phase: defaultdict[type[Phase], Hosts] = defaultdict(dict)
        self.awaiting_read: defaultdict[str, dict[Node, None]] = defaultdict(dict)  # by manager
        # By manager: each unanswered `Wake`, after the number of the first read that can answer it.
        self.wakes: defaultdict[str, deque[tuple[int, Wake]]] = defaultdict(deque)
        self.about_to_change: Hosts = {}  # so their managers are read often
        self.overdue: Hosts = {}  # to be judged once their managers can be read
        self.last_booted: deque[Host] = deque(maxlen=256)  # the latest first
        self.used_between_reads: Hosts = {}  # by jobs that no read saw; a dry run takes these
        self.strangers: set[str] = set()  # unknown senders of heartbeats
        self.runs: dict[str, float] = {}  # of `clues maintain`, and when each was last heard from
        self.unplanned_moves = 0  # after one of these, the last plan is out of date
        self.roster_changed = True  # the settings or the hosts have, since `roster.review`
        self.retired: list[str] = values.get("retired", [])  # keys that would pass for slips
        now = self.clock.now
        self.downtime = records.Downtime(now, now - values.get("last_seen", now))
        # Of names that no manager lists. They hold if such a node appears.
        self.exclusions: dict[str, Exclusion] = {}
        self.pools = Pools(settings, values.get("boot_times", {}))
        self.index = HostIndex()
        self.named: dict[str, Host] = {}
        self._by_number: list[Host] = []
        self._free_numbers: list[int] = []  # of hosts that have been forgotten
        self.forgotten: list[str] = []  # and not yet struck from the records
        self._to_advance: Hosts = {}
        self._to_index: Hosts = {}
        self.unsaved: Hosts = {}
        self._saved = {record.name: record for record in saved}
        self._timers: list[tuple[float, int, Host]] = []
        self._timer_of: dict[Host, float] = {}
        self._serial = count()
        self._restore(saved, values)

    def _restore(self, saved: Sequence[HostRecord], values: Mapping[str, Any]) -> None:
        settings, downtime = self.controls.settings, self.downtime
        hosts = (records.restore(each, settings.group_of(each.name), downtime) for each in saved)
        for key, host in regroup(hosts, settings).items():
            self._insert(key, host)
        self.forgotten += (each.name for each in saved if each.name not in self.named)
        for name in values.get("lost_maintenance", ()):
            key = settings.host_key(name)
            if key not in self.hosts:
                self._insert(key, Host(name, settings.group_of(name), self.clock.now))
            self.update(self.hosts[key], maintenance=records.lost_maintenance(self.clock.now))
        for name, exclusion in records.other_exclusions(values, downtime):
            key = settings.host_key(name)
            if key in self.hosts:
                self.update(self.hosts[key], exclusion=longer(self.hosts[key].exclusion, exclusion))
            else:
                self.exclusions[key] = longer(self.exclusions.get(key), exclusion) or exclusion

    def configure(self) -> None:
        """Follow new settings."""
        settings = self.controls.settings
        self.pools, self.roster_changed = Pools(settings, self.pools.boot_times), True
        for key, host in self.hosts.items():
            group, in_file = settings.group_of(host.name), key in settings.excluded_keys
            way_back = host.way_back._replace(ask_at=-inf)
            self.update(host, pool_peak=0)
            if not group.metered:
                self.update(host, measured=UNMEASURED, stuck_at=None)
            self.update(host, group=group, in_excluded_file=in_file, way_back=way_back)
            self.look_at(host)

    # Finding

    def find(self, name: str) -> Optional[Host]:
        """The host of that name or node name, if some manager lists it."""
        host = self.named.get(name) or self.hosts.get(self.controls.settings.host_key(name))
        return host if host and host.nodes else None

    @property
    def all_listed(self) -> bool:
        """Whether every manager has been read, so that no host is missing from the view."""
        return all(manager.read_at is not None for manager in self.managers.values())

    def select(self, positions: NodeSet) -> list[Host]:
        return [self._by_number[position] for position in bitsets.members(positions)]

    def unsafe_reason(self, host: Host) -> Optional[Reason]:
        own = [node.manager for node in host.nodes]
        unsafe = blocks.unsafe_reason(self.controls, self.managers.values(), own)
        return unsafe or (None if self.controls.dry_run else host.way_back.reason)

    # Changing

    def update(self, target: Union[Host, Node], **changes: Any) -> None:
        """The one way to change a host or a node. It is indexed and saved within the step."""
        values = vars(target)
        assert changes.keys() <= values.keys(), changes
        host = target.host if isinstance(target, Node) else target
        if "phase" in changes:
            del self.in_phase[type(host.phase)][host]
            self.in_phase[type(changes["phase"])][host] = None
        values.update(changes)
        if "group" in changes or "nodes" in changes:
            self._join_pools(host)
        elif ("measured" in changes or "pool_peak" in changes) and host.nodes:
            self.pools.rate(host.number, host.power_figures)
        self._to_index[host] = self.unsaved[host] = None

    def move(self, host: Host, phase: Phase, reason: Reason, warning: bool = False) -> None:
        """Enter another state, and say why. Within one state, `update` the phase."""
        before, after = host.state, phase.state
        assert after in MOVES[before], (before, after)
        shown = None if host.never_seen else before
        self.outbox.batch(host.name, Decision, reason, shown, after, host.requested_by, warning)
        user = host.requested_by if after in SWITCHING else ""
        self.update(host, phase=phase, since=self.clock.now, reason=reason, requested_by=user)
        if after not in SWITCHING:
            self.unplanned_moves += 1
        for node in host.nodes:
            if node.tries:
                self.update(node, tries=0, retry_at=-inf)
        self.about_to_change.pop(host, None)
        self.look_at(host)

    def note(self, host: Host, reason: Reason, warning: bool = False) -> None:
        """Give a new reason for the same state."""
        if reason != host.reason:
            self.update(host, reason=reason)
            self.outbox.log(reason, host.name, warning=warning)

    def add_node(self, manager: ManagerState, report: NodeReport) -> Node:
        settings, index = self.controls.settings, self.index.nodes[manager.name]
        key = settings.host_key(report.name)
        if key not in self.hosts:
            name = settings.host_name(report.name)
            exclusion = self.exclusions.pop(key, None)
            self._insert(
                key, Host(name, settings.group_of(name), self.clock.now, exclusion=exclusion)
            )
        host = self.hosts[key]
        position = host.number
        if position < 0 or position in index.matcher.reports:
            position = self._free_numbers.pop() if self._free_numbers else len(self._by_number)
            self._by_number[position : position + 1] = [host]
        if host.number not in (position, -1):
            index.second_nodes[position] = host.number
        node = Node(manager, host, position, report)
        self.nodes[manager.name][report.name] = node
        index.matcher.put(position, report)
        number = position if host.number < 0 else host.number
        self.update(host, number=number, nodes=(*host.nodes, node))
        self.look_at(host)
        return node

    def take_report(self, node: Node, report: NodeReport, missing: bool) -> None:
        old, was_idle = node.report, node.up and not node.has_work
        self.update(node, report=report, missing=missing)
        self.index.nodes[node.manager.name].matcher.put(node.position, report)
        if self.controls.dry_run and was_idle and report.last_busy not in ("", old.last_busy):
            self.used_between_reads[node.host] = None
        if pool_kind(report) != pool_kind(old):
            self._join_pools(node.host)
        self.look_at(node.host)

    def remove_node(self, node: Node) -> None:
        host, manager = node.host, node.manager.name
        del self.nodes[manager][node.report.name]
        self.awaiting_read[manager].pop(node, None)
        self.index.nodes[manager].matcher.put(node.position, None)
        self.index.nodes[manager].put(node.position, None, None)
        self.update(host, nodes=tuple(each for each in host.nodes if each is not node))
        if not host.nodes:
            self.update(host, phase=Unclear(never_seen=True))
            self.about_to_change.pop(host, None)
            self.roster_changed = True
        self.look_at(host)

    def forget(self, host: Host) -> None:
        """For a host that has no node."""
        self.reindex()
        if host.number >= 0:
            self._free_numbers.append(host.number)
        self.update(host, number=-1)
        del self.hosts[self.controls.settings.host_key(host.name)], self.named[host.name]
        del self.in_phase[type(host.phase)][host], self.unsaved[host]
        self.forgotten.append(host.name)

    def _insert(self, key: str, host: Host) -> None:
        # A dictionary that is filled in one go takes half the room of one that has grown.
        object.__setattr__(host, "__dict__", dict(vars(host).items()))
        self.roster_changed = True
        self.hosts[key] = self.named[host.name] = host
        self.in_phase[type(host.phase)][host] = None
        if key in self.controls.settings.excluded_keys:
            self.update(host, in_excluded_file=True)

    def _join_pools(self, host: Host) -> None:
        self.pools.leave(host.number)
        # Where one manager has several nodes on the host, the largest decides.
        for node in sorted(host.nodes, key=lambda node: (node.report.total_slots, -node.position)):
            self.pools.join(host.number, node.manager, host.group, node.report)
        if host.nodes:
            self.pools.rate(host.number, host.power_figures)

    # When a host is looked at

    def look_at(self, host: Host) -> None:
        """Its facts have changed, so it is advanced in this step."""
        self._to_advance[host] = None

    def look_again(self, host: Host, time: float) -> None:
        """Set a timer, unless that time has passed. Only the host's earliest timer is kept."""
        if self.clock.now < time < self._timer_of.get(host, inf):
            self._timer_of[host] = time
            heapq.heappush(self._timers, (time, next(self._serial), host))

    def next_timer(self) -> float:
        timers = self._timers
        while timers and timers[0][0] != self._timer_of.get(timers[0][2]):
            heapq.heappop(timers)
        return timers[0][0] if timers else inf

    def due_hosts(self) -> Iterator[Host]:
        """Each host that is to be looked at, and again for as long as it moves."""
        while self.next_timer() <= self.clock.now:
            host = heapq.heappop(self._timers)[2]
            del self._timer_of[host]
            self.look_at(host)
        while self._to_advance:
            hosts, self._to_advance = self._to_advance, {}
            self._to_index.update(hosts)
            yield from (host for host in hosts if host.nodes)

    # What goes out

    def reindex(self) -> None:
        hosts, self._to_index = self._to_index, {}
        for host in hosts:
            if host.number >= 0:
                self.look_again(host, self.index.reindex(host, self.clock.now))

    def node_view(self, manager: str) -> NodeView:
        return self.index.nodes[manager].view()

    def view(self) -> FleetView:
        self.reindex()
        index, managers = self.index, self.managers.values()
        # A dry run shows what will happen once the power scripts are in place.
        unsafe = 0 if self.controls.dry_run else index.sets().no_way_back
        if blocks.unsafe_reason(self.controls, managers, ()):
            unsafe = bitsets.ALL
        for manager in managers:
            if manager.why_stale(self.clock.now) or manager.keeps_all_on:
                nodes = self.node_view(manager.name)
                unsafe |= nodes.hosts_of(nodes.matcher.listed())
        return FleetView(
            self.controls,
            self.pools.layout(self.controls.sheds.in_force),
            {name: self.node_view(name) for name in self.managers},
            index.sets(),
            idle_since=index.idle_since.sets,
            orders=index.orders.sets,
            cycles=index.cycles.sets,
            retries=index.retries.sets,
            unsafe=unsafe,
            complete=all(m.read_at is not None or m.failing(self.clock.now) for m in managers),
        )

    def changed_records(self, check_all: bool) -> list[HostRecord]:
        """Those that differ from when this was last asked."""
        hosts, self.unsaved = self.hosts.values() if check_all else self.unsaved, {}
        made = (records.record(host, self.clock.offset) for host in hosts)
        changed = [record for record in made if record != self._saved.get(record.name)]
        gone = [records.gone(name) for name in self.forgotten if self._saved.pop(name, None)]
        self.forgotten.clear()
        self._saved.update((record.name, record) for record in changed)
        return gone + changed

    def save(self) -> dict[str, Any]:
        return {
            "unlisted": {
                key: records.stored_exclusion(each, self.clock.offset)
                for key, each in self.exclusions.items()
            },
            "retired": self.retired,
            "boot_times": {pool: round(time, 1) for pool, time in self.pools.boot_times.items()},
        }
