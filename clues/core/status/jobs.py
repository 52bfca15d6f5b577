"""Why one job waits, and when it should start, in words that its viewer may read."""

from typing import Any, NamedTuple, Optional

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.base.durations import format_duration
from clues.base.text import counted
from clues.core.hosts import fitness
from clues.core.hosts.host import Host
from clues.core.managers.queue import JobGroup, Setback
from clues.core.placement.budget import Budget
from clues.core.placement.capacity import FreeCapacity, Placed
from clues.core.planning.job_demand import JobDemand
from clues.core.planning.requests import Request
from clues.core.status import start_times
from clues.core.status.job_reasons import progress, why_unplaced, widening_outlook
from clues.core.status.privacy import Sight
from clues.core.status.snapshot import Snapshot
from clues.core.status.start_times import StartTime, not_known
from clues.model.actions import Reason
from clues.model.jobs import Job, JobState, Shape

_GIVEN_NODES = Reason("booting", "it has been given nodes, and waits for them to boot")
_NO_ROOM = Reason("full", "every node that suits it is busy or claimed by earlier jobs")
_NO_ESTIMATE = "it depends on other jobs, and the scheduler gives no estimate"
_NOT_FOR_NODES = "it does not wait for nodes"


class JobOutlook(NamedTuple):
    reason: Reason
    start: StartTime
    nodes: NodeSet = 0  # that it has claimed or been given

    def adding(self, more: str) -> "JobOutlook":
        return self._replace(reason=Reason(self.reason.code, f"{self.reason.text}; {more}"))

    def as_json(self) -> dict[str, Any]:
        (code, reason), (start_at, start) = self.reason, self.start
        return {"code": code, "reason": reason, "start_at": start_at, "start": start}


class Tasks(NamedTuple):
    """Some consecutive copies in a group of like jobs."""

    ahead: int
    copies: int


class JobOutlooks:
    """For one manager's jobs. The caller sees to it that the viewer may see the job itself."""

    def __init__(self, snapshot: Snapshot, jobs: JobDemand, sight: Sight) -> None:
        self._snapshot, self._jobs, self._sight = snapshot, jobs, sight
        self._manager = jobs.manager.name
        self._view = snapshot.view.nodes[self._manager]
        self._placed = {claim.group: claim.placed for claim in jobs.claims if not claim.widens}
        self._asleep = self._view.nodes_on(snapshot.view.hosts.bootable)

    def of_job(self, job: Job, task: Optional[int] = None) -> JobOutlook:
        """With `task`, only for the one at that place in an array."""
        jobs = self._jobs
        group = jobs.queue.group_of(job.id)
        if stand_in := jobs.requests.standing_in.get(job.id):
            return self.of_request(stand_in)
        if job.state is JobState.RUNNING:
            outlook = JobOutlook(Reason("running", "it is running"), start_times.STARTED)
        elif job.state is JobState.BOOTING:
            outlook = self._worded(self._awaiting_nodes(job))
        elif group is None:
            outlook = self._blocked(job)
        elif task is not None and task >= job.facts.copies:
            text = f"only {counted(job.facts.copies, 'more task')} of its array may start for now"
            outlook = JobOutlook(Reason("blocked", text), not_known(_NOT_FOR_NODES))
        else:
            ahead = _copies_ahead(group, job, self._placed.get(group, Placed()).jobs)
            tasks = Tasks(ahead, job.facts.copies) if task is None else Tasks(ahead + task, 1)
            outlook = self.of_tasks(group, job, tasks)
        return self._with_its_past(outlook, job, group)

    def of_tasks(self, group: JobGroup, job: Job, tasks: Tasks) -> JobOutlook:
        if group.reservation:
            return self._worded(self._reservation(group))
        outlook = self._worded(self._queued(group, job, tasks))
        return outlook.adding(job.facts.held_by) if job.facts.held_by else outlook

    def of_request(self, request: Request) -> JobOutlook:
        if not request.nodes:
            return self._worded(JobOutlook(_NO_ROOM, not_known(_NO_ESTIMATE)))
        in_full = request.shape.whole_cluster or self._fitting(request.shape, 1, request.nodes) > 0
        return self._worded(self._on_nodes(request.nodes, in_full, request.job))

    def of_lost_job(self, setback: Setback) -> JobOutlook:
        text = f"it left the queue without starting, after {self._told(setback)}"
        text += f"; {self._manager} then cancels a job that cannot be requeued"
        return self._worded(JobOutlook(Reason("node_failed", text), not_known("it has gone")))

    def turning_points(self, group: JobGroup) -> set[int]:
        """The places in a group at which one reason may give way to another."""
        points = {group.active_copies}
        if group.stalled:
            points.add(group.active_copies + group.first_stalled.facts.copies)
        if (placed := self._placed.get(group)) and not group.reservation:
            awake = self._fitting(group.shape, placed.jobs, placed.nodes & ~self._asleep)
            points |= {placed.ready, awake, placed.jobs, placed.jobs + 1, group.claiming}
        return {each for each in points if 0 < each < group.active_copies + group.stalled_copies}

    def stage_of(self, nodes: NodeSet) -> tuple[bool, ...]:
        """Requests that are alike in this have the same reason."""
        return bool(nodes), bool(nodes & ~self._view.ready), bool(nodes & self._asleep)

    def _worded(self, outlook: JobOutlook) -> JobOutlook:
        return outlook._replace(reason=self._sight.word_job(outlook.reason))

    def _told(self, setback: Setback) -> str:
        return self._sight.detail(setback.text) or "a node failed it"

    def _with_its_past(
        self, outlook: JobOutlook, job: Job, group: Optional[JobGroup]
    ) -> JobOutlook:
        """A lesson is kept for each user, so the job that it names is that user's own."""
        lessons = self._jobs.lessons.by_user(job.shape, self._snapshot.table.clock.wall)
        if (lesson := lessons.get(job.facts.user)) and self._sight.sees_nodes:
            if lesson.job == job.id:
                outlook = outlook.adding(f"our first guess was wrong: {lesson.text}")
            elif group and outlook.nodes & group.taught.get(job.facts.user, 0):
                outlook = outlook.adding(f"its nodes were chosen since {lesson.text}")
        setback = self._jobs.queue.setbacks.get(job.id)
        return outlook.adding(f"earlier, {self._told(setback)}") if setback else outlook

    def _blocked(self, job: Job) -> JobOutlook:
        text, cause = _NOT_FOR_NODES, f"{self._manager} gives no reason that clues can read"
        if job.is_reservation:
            text = "no node is booted for it"
        elif job.state is JobState.LIMITED:
            text, cause = "it waits on a limit of its manager, and not for nodes", ""
        cause = job.facts.held_by or cause
        reason = Reason("blocked", f"{text}: {cause}" if cause else text)
        return JobOutlook(reason, self._by_manager(job, _NOT_FOR_NODES))

    def _awaiting_nodes(self, job: Job) -> JobOutlook:
        nodes = list(
            filter(None, map(self._snapshot.table.nodes[self._manager].get, job.facts.nodes))
        )
        if not nodes:
            return JobOutlook(_GIVEN_NODES, not_known("the scheduler does not name its nodes"))
        reason = _GIVEN_NODES
        start = start_times.by_boots(self._snapshot, [node.host for node in nodes])
        for node in nodes:
            error = node.host.ready.error and f"its ready check fails: {node.host.ready.error}"
            if cause := fitness.fault(node.host, node) or error:
                cause = self._sight.detail(cause) or "that node is in trouble"
                timeout = format_duration(node.host.group.rules.boot_timeout)
                text = f"it waits for {node.report.name}, for {timeout} at most, but {cause}"
                reason = Reason("node_failing", text)
                start = not_known("one of its nodes has had trouble booting")
        return JobOutlook(reason, start, bitsets.of(node.position for node in nodes))

    def _queued(self, group: JobGroup, job: Job, tasks: Tasks) -> JobOutlook:
        snapshot, jobs = self._snapshot, self._jobs
        if job.id in group.stalled and (tried := widening_outlook(snapshot, jobs, group)):
            start = self._by_manager(job, "it has not started on nodes that were ready")
            first = group.first_stalled
            if job.id == first.id:
                return JobOutlook(tried[0], start, tried[1])
            text = "it left ready nodes unused; more are tried for another job first"
            if self._sight.sees_job(jobs.manager, first):
                text = text.replace(
                    "another job first", f"job {first.name} first, which is like it"
                )
            return JobOutlook(Reason("widened", text), start)
        placed = self._placed.get(group)
        if placed and (nodes := self._share(placed, group, tasks)):
            with_nodes = placed.jobs - tasks.ahead
            outlook = self._on_nodes(nodes, with_nodes > 0, job, group.not_before)
            if 0 < with_nodes < tasks.copies:
                rest = (
                    f"the other {tasks.copies - with_nodes:,} must wait for nodes that are in use"
                )
                return outlook.adding(f"that is for {counted(with_nodes, 'task')}, and {rest}")
            return outlook
        return JobOutlook(
            why_unplaced(snapshot, jobs, group, job), self._unplaced_start(group, job)
        )

    def _unplaced_start(self, group: JobGroup, job: Job) -> StartTime:
        snapshot = self._snapshot
        if not self._jobs.empty_cluster(snapshot.view).could_run(group.shape):
            return not_known("it cannot run on the cluster as it is now")
        if group.not_before > max(snapshot.table.clock.wall, job.facts.expected_start - 1):
            return StartTime(group.not_before, "at its begin time, if nodes are free then")
        if job.id in group.stalled:
            return self._by_manager(job, "it has not started on nodes that were ready")
        return self._by_manager(job, _NO_ESTIMATE)

    def _on_nodes(
        self, nodes: NodeSet, in_full: bool, job: Optional[Job], not_before: float = 0
    ) -> JobOutlook:
        reason = progress(self._snapshot, self._jobs, nodes, in_full)
        if not in_full or nodes & self._view.visible_asleep:
            return JobOutlook(reason, self._by_manager(job, _NO_ESTIMATE), nodes)
        start = start_times.by_boots(self._snapshot, self._not_ready(nodes), not_before)
        return JobOutlook(reason, start, nodes)

    def _reservation(self, group: JobGroup) -> JobOutlook:
        placed = self._placed.get(group, Placed())
        is_ahead = group.not_before > self._snapshot.table.clock.wall
        start = StartTime(group.not_before, "when it begins") if is_ahead else start_times.STARTED
        if coming := self._not_ready(placed.nodes):
            code, text = progress(self._snapshot, self._jobs, placed.nodes, in_full=True)
            if any(host.bootable for host in coming):
                return JobOutlook(Reason(code, text), start, placed.nodes)
            text = f"clues is booting {counted(len(coming), 'node')} for it"
        elif placed.nodes:
            text = "its nodes are on, ready for the jobs that will use it"
        elif is_ahead and not group.is_near:
            text = "it has not begun; its nodes are booted shortly before it does"
        elif self._jobs.manager.sleeping.picks_nodes and not is_ahead:
            text = f"it has begun, and {self._manager} asks for its nodes when a job needs them"
        else:
            text = "its nodes are in use or out of service, so none is booted for it"
        return JobOutlook(Reason("reservation", text), start, placed.nodes)

    def _by_manager(self, job: Optional[Job], why_not: str) -> StartTime:
        return start_times.by_manager(self._snapshot, self._manager, job, why_not)

    def _not_ready(self, nodes: NodeSet) -> list[Host]:
        return self._snapshot.table.select(nodes & ~self._view.ready)

    def _fitting(self, shape: Shape, copies: int, nodes: NodeSet) -> int:
        capacity = FreeCapacity(self._view.classes, Budget())
        return capacity.place(shape, copies, self._view.matcher.choices(shape), nodes).jobs

    def _share(self, placed: Placed, group: JobGroup, tasks: Tasks) -> NodeSet:
        """Jobs of one shape are placed together, so one job's nodes are found by doing it again."""
        if tasks.ahead > placed.jobs or tasks.ahead >= group.claiming:
            return 0
        if group.claiming <= tasks.copies or group.shape.whole_cluster:
            return placed.nodes
        capacity = FreeCapacity(self._view.classes, Budget())
        choices = self._view.matcher.choices(group.shape)
        capacity.place(group.shape, tasks.ahead, choices, placed.nodes)
        if tasks.ahead == placed.jobs:
            return capacity.hold(group.shape, choices, placed.nodes)
        return capacity.place(group.shape, tasks.copies, choices, placed.nodes).nodes


def _copies_ahead(group: JobGroup, job: Job, with_nodes: int) -> int:
    """All places behind the copies that have nodes are alike, so the count stops there."""
    ahead = 0
    for each in group.jobs():
        if each.id == job.id or ahead > with_nodes:
            break
        ahead += each.facts.copies
    return ahead
