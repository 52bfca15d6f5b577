"""All that planning knows of a fleet, real or ideal. Hosts are numbered, and come in sets."""

from collections.abc import Mapping
from typing import NamedTuple

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.fleet.controls import Controls
from clues.core.fleet.plan import Order
from clues.core.fleet.pools import FleetLayout
from clues.core.placement.budget import Budget
from clues.core.placement.classes import NodeClasses
from clues.core.placement.empty_cluster import EmptyCluster
from clues.core.placement.matching import Matcher

NO_WEAR = {0: bitsets.ALL}


class HostSets(NamedTuple):
    """A host that is failed, down, offline or unknown is in none of the first five."""

    on: NodeSet = 0
    booting: NodeSet = 0
    draining: NodeSet = 0
    stopping: NodeSet = 0
    off: NodeSet = 0
    preparing: NodeSet = 0  # booting, but the command has not gone out
    busy: NodeSet = 0
    powered: NodeSet = 0  # not known to be off
    bootable: NodeSet = 0  # off or failed, and neither disabled nor quarantined
    resting: NodeSet = 0  # waiting out min_off_time, or the back-off after a failure
    pinned: NodeSet = 0  # never switched off automatically: `blocks.host_block`
    held: NodeSet = 0  # idle, and kept on for now or for good: `blocks.idle_block`
    cancellable: NodeSet = 0  # draining, and can be kept on as a spare
    ordered_on: NodeSet = 0
    called: NodeSet = 0  # ordered on by the scheduler
    called_spares: NodeSet = 0  # the same, with no job: Slurm calls for the spares that we boot
    hideable: NodeSet = 0  # its scheduler sees it asleep, and it can be hidden from that safely
    preempting: NodeSet = 0  # the same, but a job that missed it could preempt another
    closable: NodeSet = 0  # it can be closed to new jobs while its work goes on
    fit_to_show: NodeSet = 0  # off or going off, and neither sick nor disabled
    over_cap: NodeSet = 0  # hidden or closed, or soon to be, since a cap has no room for it
    exposed: NodeSet = 0  # its scheduler could have it booted at any time: `fitness.is_exposed`
    awaitable: NodeSet = 0  # a job that is given it may have to wait: `fitness.may_be_awaited`
    unchecked: NodeSet = 0  # jobs must wait for its ready check: `fitness.is_unchecked`
    needed_on: NodeSet = 0  # while it is off, its scheduler may kill or crowd a job
    to_restore: NodeSet = 0  # off, under a manager whose nodes must all be on for now
    boot_failed: NodeSet = 0  # the last time that it was tried
    off_failed: NodeSet = 0  # its last shutdown did
    no_way_back: NodeSet = 0  # a script or the like that its boot needs is missing
    withheld: NodeSet = 0  # from jobs, for maintenance or by someone else's drain

    def free(self, claimed: NodeSet) -> NodeSet:
        """The hosts that a new job could be given, whatever their power."""
        usable = self.on & ~self.busy | self.off & self.bootable
        usable |= self.booting | self.draining | self.stopping
        usable &= ~self.withheld
        return usable & ~claimed & (~self.ordered_on | self.called_spares & self.booting)


class NodeView(NamedTuple):
    """One manager's nodes. A node has its host's number, unless it is that host's second."""

    matcher: Matcher
    classes: NodeClasses
    classes_when_empty: NodeClasses  # as they would be if no job ran
    ready: NodeSet  # a job could start on these at once
    second_nodes: Mapping[int, int] = {}  # and the numbers of their hosts
    visible_asleep: NodeSet = 0  # off, and the scheduler can give them to a job

    def when_empty(self, budget: Budget) -> EmptyCluster:
        return EmptyCluster(self.classes_when_empty, self.matcher, self.matcher.version, budget)

    def hosts_of(self, nodes: NodeSet) -> NodeSet:
        if not self.second_nodes:
            return nodes
        return bitsets.of(self.second_nodes.get(each, each) for each in bitsets.members(nodes))

    def nodes_on(self, hosts: NodeSet) -> NodeSet:
        return hosts | bitsets.of(n for n, host in self.second_nodes.items() if hosts >> host & 1)


class FleetView(NamedTuple):
    controls: Controls
    layout: FleetLayout
    nodes: Mapping[str, NodeView]  # by manager
    hosts: HostSets
    idle_since: Mapping[float, NodeSet] = {}
    orders: Mapping[Order, NodeSet] = {}  # those that could be begun now
    cycles: Mapping[int, NodeSet] = NO_WEAR  # how often the hosts that are off have been booted
    retries: Mapping[float, NodeSet] = {}  # failed hosts, by when their next try fell due
    unsafe: NodeSet = 0  # must not be switched off, whoever asks
    complete: bool = True  # a manager that has not answered yet may hold any host offline
    ideal: bool = False  # nothing fails in it, so it needs no breakers
