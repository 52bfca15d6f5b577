"""Jobs that wait while nodes that would start them sleep, and none of those boots.

A job is judged by what an always-on cluster would do for it. So one that waits for busy nodes, a
dependency, its begin time or a cap needs nobody, and nor does one that no nodes could ever run.

Where we know why the nodes stay off, the alert lasts for as long as that holds up some job. Where
we do not, the cause may lie in the job itself. Such a job is *stalled*: it is reported once, and
for a day at most.
"""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from itertools import islice
from math import inf

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.alerts.sleepers import SleepingNodes, sleepers_of
from clues.core.alerts.trouble import Subject, Trouble, Troubles, named
from clues.core.fleet.view import FleetView
from clues.core.hosts.table import HostTable
from clues.core.managers.queue import JobGroup, Queue
from clues.core.managers.state import ManagerState
from clues.core.placement.budget import Budget
from clues.core.placement.capacity import FreeCapacity
from clues.core.placement.classes import NodeClasses
from clues.core.planning import limits
from clues.core.planning.planner import Planner
from clues.model.alerts import AlertCode
from clues.model.settings import Mode

REVIEWS = 6  # in each stall_time
QUICK_REVIEW = 5.0  # seconds between them at most while jobs are stuck, so that the end is prompt
LONGEST_STALL = 86400.0
# A long queue is taken in portions. Each review looks again at the shapes that mattered in the
# last, and goes on through the others from where that one stopped.
SHAPES_SCANNED = 500
SHAPES_PLACED = 30
SHAPES_KEPT = 10
_OVER = 0.0  # in the place of the time at which a job's stall was reported


class Wait(Enum):
    HARMLESS = auto()
    FOR_BUSY_NODES = auto()  # it needs more than are free or asleep, and may have some kept for it
    BLOCKED = auto()
    UNEXPLAINED = auto()


class _Judge:
    """Tries jobs on the nodes as they are at one moment."""

    def __init__(self, view: FleetView, manager: str, sleepers: SleepingNodes) -> None:
        self.nodes, self.sleepers = view.nodes[manager], sleepers
        self._budget = limits.budget(view, limits.CapUsage.BUSY)
        self._asleep = sleepers.only(sleepers.blocked | sleepers.unexplained)
        empty = self.nodes.classes_when_empty.items()
        self._unblocked_when_empty = {kind: each & ~sleepers.blocked for kind, each in empty}
        self._all_when_empty = dict(self._unblocked_when_empty)
        for kind, each in sleepers.only(sleepers.blocked).items():
            self._all_when_empty[kind] = self._all_when_empty.get(kind, 0) | each

    def could_use_a_sleeper(self, group: JobGroup) -> bool:
        return self._suit(self._asleep, group)

    def suitable(self, group: JobGroup, nodes: NodeSet) -> NodeSet:
        """Those of the nodes that could take a part of the job."""
        allowed = nodes & bitsets.union(self.nodes.matcher.choices(group.shape).parts)
        kinds = self.sleepers.only(allowed).items()
        return sum(each for kind, each in kinds if self._suit({kind: each}, group))

    def fits_now(self, group: JobGroup) -> bool:
        return self._fits(self.sleepers.classes, group, self._budget)

    def wait_of(self, group: JobGroup) -> Wait:
        sleepers = self.sleepers
        if not self.fits_now(group):
            if self._fits(self._unblocked_when_empty, group, Budget()):
                return Wait.FOR_BUSY_NODES
            could_run = self._fits(self._all_when_empty, group, Budget())
            return Wait.BLOCKED if could_run else Wait.HARMLESS
        if self.suitable(group, sleepers.coming):
            return Wait.HARMLESS
        if self._fits(sleepers.only(~sleepers.blocked), group, self._budget):
            if self.suitable(group, sleepers.unexplained):
                return Wait.UNEXPLAINED
            if not group.stalled:  # otherwise it has refused those nodes, and may need others
                return Wait.HARMLESS
        return Wait.BLOCKED if self.suitable(group, sleepers.blocked) else Wait.HARMLESS

    def _suit(self, classes: NodeClasses, group: JobGroup) -> bool:
        if not classes or group.shape.whole_cluster:
            return bool(classes)
        choices = self.nodes.matcher.choices(group.shape)
        return FreeCapacity(classes, self._budget).suits(group.shape, choices)

    def _fits(self, classes: NodeClasses, group: JobGroup, budget: Budget) -> bool:
        if group.shape.whole_cluster:
            return True
        capacity = FreeCapacity({kind: n for kind, n in classes.items() if n}, budget.copy())
        return capacity.place(group.shape, 1, self.nodes.matcher.choices(group.shape)).jobs > 0


class QueueCheck:
    """Of one manager."""

    def __init__(
        self, table: HostTable, planner: Planner, name: str, saved: Mapping[str, float]
    ) -> None:
        self._table, self._planner, self._name = table, planner, name
        self._clock = table.clock
        self.reported = dict(saved)  # when each stalled job was, by the system clock
        self._suspects: dict[str, float] = {}  # since when each job has seemed stalled
        self._kept: list[JobGroup] = []
        self._position = 0  # in the queue's groups
        self._review_at = -inf
        self._found: Troubles = {}

    def troubles(self) -> Troubles:
        manager, now = self._table.managers[self._name], self._clock.now
        if manager.why_stale(now):
            self._suspects.clear()
            self._review_at = -inf
            return dict.fromkeys([self._stalled, self._waiting(True), self._waiting(False)])
        if now >= self._review_at:
            stall_time = self._table.controls.settings.policy.stall_time
            self._found = dict(self._review(manager, stall_time))
            self._review_at = now + min(stall_time / REVIEWS, QUICK_REVIEW if self._found else inf)
        return self._found

    @property
    def _stalled(self) -> Subject:
        return Subject(AlertCode.JOB_STALLED, self._name)

    def _waiting(self, nothing_boots: bool) -> Subject:
        """An alert about a few sick nodes must not hide a later pause, which stops every boot."""
        return Subject(AlertCode.JOB_WAITING, f"{self._name} {'all' if nothing_boots else 'some'}")

    def _review(self, manager: ManagerState, patience: float) -> Iterator[tuple[Subject, Trouble]]:
        queue, controls = self._planner.jobs[self._name].queue, self._table.controls
        self.reported = {job: time for job, time in self.reported.items() if job in queue.jobs}
        if not queue.groups:
            self._suspects, self._kept = {}, []
            return
        view = self._table.view()  # the real one, even in a dry run
        judge = _Judge(view, self._name, sleepers_of(self._table, self._planner, view, self._name))
        waits: dict[Wait, list[JobGroup]] = {wait: [] for wait in Wait}
        for group in self._next_portion(queue, judge):
            waits[judge.wait_of(group)].append(group)
        wide, blocked = waits[Wait.FOR_BUSY_NODES][:SHAPES_KEPT], waits[Wait.BLOCKED][:SHAPES_KEPT]
        # Jobs like one that was reported would otherwise take its place, one after another.
        known = set(map(queue.group_of, self.reported))
        suspects = self._suspect(
            [g for g in waits[Wait.UNEXPLAINED] if g not in known], wide, judge
        )
        self._kept = [*wide, *blocked, *suspects]
        if blocked:
            nothing_boots = controls.dry_run or controls.mode is Mode.PAUSED
            yield self._waiting(nothing_boots), self._why_blocked(blocked, judge, patience)
        if stalled := self._follow_stalls(queue, judge, patience):
            yield self._stalled, self._why_stalled(stalled, judge, manager)

    def _next_portion(self, queue: Queue, judge: _Judge) -> Iterator[JobGroup]:
        def matters(group: JobGroup) -> bool:
            may_start = not group.reservation and group.not_before <= self._clock.wall
            return may_start and judge.could_use_a_sleeper(group)

        if not (judge.sleepers.blocked or judge.sleepers.unexplained):
            return
        kept = [group for group in self._kept if queue.groups.get(group.shape) is group]
        yield from filter(matters, kept)
        if self._position >= len(queue.groups):
            self._position = 0
        placed = 0
        for group in islice(queue.groups.values(), self._position, self._position + SHAPES_SCANNED):
            self._position += 1
            if group not in kept and matters(group):
                yield group
                placed += 1
                if placed == SHAPES_PLACED:
                    return

    def _suspect(
        self, groups: list[JobGroup], wide: list[JobGroup], judge: _Judge
    ) -> list[JobGroup]:
        """A scheduler saves up idle nodes for a wide job, and rightly keeps other jobs off them."""
        asleep = judge.sleepers.unexplained
        asleep &= ~bitsets.union(judge.suitable(group, asleep) for group in wide)
        earlier, self._suspects, chosen = self._suspects, {}, []
        for group in groups:
            job = group.first_stalled.id if group.stalled else group.first.id
            if judge.suitable(group, asleep):
                self._suspects[job] = earlier.get(job, self._clock.now)
                chosen.append(group)
                if len(chosen) == SHAPES_KEPT:
                    break
        return chosen

    def _follow_stalls(self, queue: Queue, judge: _Judge, patience: float) -> dict[str, JobGroup]:
        """A stall lasts through the boots that we try for the job, until it starts or leaves."""
        stalled, time = {}, self._clock.wall
        for job, reported_at in list(self.reported.items()):
            group = queue.group_of(job) if time < reported_at + LONGEST_STALL else None
            if group and judge.fits_now(group):
                stalled[job] = group
            else:
                self.reported[job] = _OVER
        for job, since in self._suspects.items():
            group = queue.group_of(job)
            if group and self._clock.now >= since + patience and len(stalled) < SHAPES_KEPT:
                stalled[job], self.reported[job] = group, time
        return stalled

    def _why_blocked(self, groups: list[JobGroup], judge: _Judge, patience: float) -> Trouble:
        causes, nodes = [], []
        for obstacle in judge.sleepers.obstacles:
            needed = bitsets.union(judge.suitable(group, obstacle.nodes) for group in groups)
            if names := judge.nodes.matcher.names(needed):
                causes.append(f"{named(names)}, as {obstacle.cause}")
                nodes += names
        text = f"jobs wait in {self._name} for nodes that do not come up: {'; '.join(causes)}"
        jobs = [group.first.id for group in groups]
        return Trouble(text, self._clock.now + patience, nodes, jobs, self._name)

    def _why_stalled(
        self, stalled: dict[str, JobGroup], judge: _Judge, manager: ManagerState
    ) -> Trouble:
        asleep = judge.sleepers.unexplained
        needed = bitsets.union(judge.suitable(group, asleep) for group in stalled.values())
        nodes = judge.nodes.matcher.names(needed)
        cause = "they did not start on the nodes that clues tried for them"
        if manager.sleeping.picks_nodes:
            cause = f"{manager.name} does not ask for the sleeping nodes that seem to suit them"
        text = f"jobs wait in {self._name} while nothing boots: {cause}; `clues why JOB` says more"
        return Trouble(text, self._clock.now, nodes, list(stalled), self._name)
