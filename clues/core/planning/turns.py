"""Turns under a cap.

A steady stream of work keeps the hosts that are on busy, and leaves no room for a job that needs
others. After `stall_time` such a job takes its turn: enough of those hosts get no new work.

A job that seems to suit the hosts that are on, but is overtaken for long, may need others without
saying so. It cannot leave ready nodes unused, as there are none, so it gets turns on other kinds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple, Optional

from clues.base.bitsets import NodeSet, size, union
from clues.core.fleet.view import FleetView
from clues.core.managers.queue import BACK_OFF, JobGroup, Queue
from clues.core.managers.state import ManagerState
from clues.core.placement.budget import Budget
from clues.core.placement.capacity import FreeCapacity, Placed
from clues.core.placement.classes import Tier
from clues.core.placement.empty_cluster import EmptyCluster
from clues.core.planning import limits
from clues.core.planning.kinds import NodeKinds
from clues.core.planning.limits import CapUsage
from clues.model.jobs import Job, Shape

# A closed host may have a long job, so more are closed as a turn goes on, up to so many times.
MOST_TIMES_CLOSED = 8


class Turn(NamedTuple):
    group: JobGroup
    other_kind: NodeSet  # if any, the job is to be tried on these nodes
    times_closed: int  # of the hosts that must make way


@dataclass
class _Wait:
    """That of a group's oldest job."""

    submitted: float
    progress: tuple[int, int] = (0, 0)  # its copies that wait, and the group's stalled jobs
    shut_out_since: Optional[float] = None  # since when the nodes that are on do not suit it
    overtaken_since: float = inf
    overtaken_slots: float = 0  # given to later jobs since then
    other_kind: NodeSet = 0
    kinds_tried: int = 0

    def begin_anew(self) -> None:
        self.shut_out_since, self.other_kind = None, 0
        self.overtaken_since, self.overtaken_slots = inf, 0


class Turns:
    def __init__(self, manager: ManagerState, queue: Queue, kinds: NodeKinds) -> None:
        self._manager, self._queue, self._kinds = manager, queue, kinds
        self._waits: dict[str, _Wait] = {}  # by job
        self.begins_at = inf  # the turn of the job that has been shut out longest

    def rank(self, now: float) -> float:
        """Among managers, the lowest is served first."""
        return self.begins_at if self.begins_at <= now else inf

    def note_start(self, job: Job, submitted: float, now: float) -> None:
        for wait in self._waits.values():
            if wait.submitted < submitted:
                wait.overtaken_since = min(wait.overtaken_since, now)
                wait.overtaken_slots += job.shape.slots * job.facts.copies

    def review(
        self, view: FleetView, groups: Sequence[JobGroup], empty_cluster: EmptyCluster
    ) -> Optional[Turn]:
        """The turn that is due, if any."""
        self._waits = {job: each for job, each in self._waits.items() if self._queue.group_of(job)}
        self.begins_at = inf
        if not (view.layout.caps and view.hosts.closable):
            self._waits.clear()
            return None
        now, stall_time = view.controls.clock.now, view.controls.settings.policy.stall_time
        turn = None
        for group in groups:
            wait = self._wait_of(group)
            self._update(view, group.shape, wait, empty_cluster)
            if wait.shut_out_since is None or self._boots_hang(view, group.shape):
                continue
            if wait.shut_out_since + stall_time < self.begins_at:
                self.begins_at = wait.shut_out_since + stall_time
                times = min(MOST_TIMES_CLOSED, 1 + int((now - self.begins_at) // stall_time))
                turn = Turn(group, wait.other_kind, times)
        return turn if now >= self.begins_at else None

    def _wait_of(self, group: JobGroup) -> _Wait:
        job = group.first_stalled if group.stalled else group.first
        wait = self._waits.setdefault(job.id, _Wait(job.time))
        if (progress := (job.facts.copies, len(group.stalled))) != wait.progress:
            wait.progress = progress
            wait.begin_anew()
        return wait

    def _update(self, view: FleetView, shape: Shape, wait: _Wait, cluster: EmptyCluster) -> None:
        now, stall_time = view.controls.clock.now, view.controls.settings.policy.stall_time
        name, hosts = self._manager.name, view.hosts
        if wait.other_kind:
            is_up = _fits_on(view, name, shape, hosts.on & wait.other_kind)
            if is_up or not place_turn(view, name, shape, wait.other_kind).jobs:
                wait.begin_anew()
            return
        # A turn lasts until the hosts are at work, or older jobs would take their room back.
        has_turn = wait.shut_out_since is not None and now >= wait.shut_out_since + stall_time
        powered = hosts.on | hosts.booting
        if _fits_on(view, name, shape, powered & hosts.busy if has_turn else powered):
            wait.shut_out_since = None
            if now >= wait.overtaken_since + BACK_OFF * stall_time:
                self._try_another_kind(view, shape, wait)
        elif not cluster.could_run(shape):
            wait.shut_out_since = None
        elif wait.shut_out_since is None:
            wait.shut_out_since = now

    def _try_another_kind(self, view: FleetView, shape: Shape, wait: _Wait) -> None:
        """Only once later jobs have had all the slots that are on, since a few often go first."""
        name = self._manager.name
        nodes = view.nodes[name]
        powered = nodes.nodes_on(view.hosts.on | view.hosts.booting)
        classes = nodes.classes_when_empty.items()
        slots = sum(kind.resources.slots * size(members & powered) for kind, members in classes)
        if self._manager.sleeping.picks_nodes or wait.overtaken_slots < slots:
            return
        wait.begin_anew()
        others = [
            kind.nodes
            for kind in self._kinds.for_job(view, shape)
            if not kind.nodes & powered and place_turn(view, name, shape, kind.nodes).jobs
        ]
        if others:
            wait.other_kind = others[wait.kinds_tried % len(others)]
            wait.kinds_tried, wait.shut_out_since = wait.kinds_tried + 1, view.controls.clock.now

    def _boots_hang(self, view: FleetView, shape: Shape) -> bool:
        """A node whose boot hangs keeps its room. Turns must not give all the room to those."""
        hosts, nodes = view.hosts, view.nodes[self._manager.name]
        in_order = hosts.on | hosts.booting | hosts.draining | hosts.stopping | hosts.off
        suitable = nodes.hosts_of(union(nodes.matcher.choices(shape).parts))
        working = size(hosts.on | hosts.draining)  # a shutdown may yet be called off
        return size(suitable & hosts.powered & ~in_order) >= max(1, working)


def _fits_on(view: FleetView, manager: str, shape: Shape, hosts: NodeSet) -> bool:
    """Whether the job needs no other hosts, and has only to wait for other jobs to end."""
    nodes = view.nodes[manager]
    capacity = FreeCapacity(nodes.classes_when_empty, Budget())
    return capacity.place(shape, 1, nodes.matcher.choices(shape), nodes.nodes_on(hosts)).jobs > 0


def place_turn(view: FleetView, manager: str, shape: Shape, within: NodeSet) -> Placed:
    """Where the job could run within the caps, if no other job did."""
    nodes = view.nodes[manager]
    powered = nodes.nodes_on(view.hosts.on | view.hosts.booting)
    classes = {
        kind._replace(tier=tier): members & among
        for kind, members in nodes.classes_when_empty.items()
        for tier, among in ((Tier.BOOTING, powered), (Tier.OFF, ~powered))
        if members & among
    }
    capacity = FreeCapacity(classes, limits.budget(view, CapUsage.PINNED))
    return capacity.place(shape, 1, nodes.matcher.choices(shape), within)
