"""The virtual clock: plays a workload to the scheduler, and the cluster to planning."""

from __future__ import annotations

import heapq
from functools import lru_cache
from math import inf
from typing import Callable, NamedTuple, Optional

from clues.base.bitsets import NodeSet, size
from clues.base.errors import CluesError
from clues.core.clock import Clock
from clues.core.fleet.controls import Controls
from clues.core.fleet.view import FleetView
from clues.core.managers.state import ManagerState
from clues.core.outbox import Outbox
from clues.core.planning.decide import decide
from clues.core.planning.planner import Planner
from clues.model.jobs import Job, JobChanges, JobFacts, JobState, Part, Shape, Spec
from clues.simulator.fleet import ReplayedFleet
from clues.simulator.scenario import MANAGER, Scenario
from clues.simulator.scheduler import Scheduler
from clues.simulator.workload import Workload

PERIODS = 240  # into which the use of the nodes is divided
_PROGRESS_EVERY = 100  # jobs


class Usage(NamedTuple):
    """Node-seconds. The rest were spent idle."""

    busy: float
    booting: float
    stopping: float
    off: float


class History(NamedTuple):
    """What happened. Use and boots are counted from `start` to `end`."""

    start: float
    end: float
    allocated_at: list[float]  # of each job
    started_at: list[float]
    usage: list[Usage]  # of each period
    boots: int


def replay(
    workload: Workload, scenario: Scenario, progress: Optional[Callable[[int], None]] = None
) -> History:
    """`progress` is told now and then how many jobs have been submitted."""
    return Replay(workload, scenario, progress).run()


@lru_cache(maxsize=4096)
def _whole_nodes(count: int) -> Shape:
    return Shape((Part(count, Spec()),))


class Replay:
    def __init__(
        self, workload: Workload, scenario: Scenario, progress: Optional[Callable[[int], None]]
    ) -> None:
        self._jobs = jobs = workload.jobs
        self._progress = progress
        self._start, self._end = jobs[0].submit, jobs[-1].submit
        if self._end == self._start:  # one batch of jobs still deserves an answer
            self._end += max(job.run for job in jobs)
        self._always_on = scenario.policy == "always-on"
        self.clock, self._outbox, settings = Clock(self._start), Outbox(), scenario.settings()
        controls = Controls(settings, self.clock, {})
        self._manager = ManagerState(settings.managers[0])
        self._planner = Planner(controls, self._outbox, {}, on_wait=lambda *wait: None)
        self._planner.configure({MANAGER: self._manager})
        self.fleet = ReplayedFleet(workload.nodes, scenario, controls, self._manager)
        self._scheduler = Scheduler(jobs)

        self._submitted = self._started = self._busy = self._boots = self._counted_boots = 0
        self._allocated_at, self._started_at = [0.0] * len(jobs), [0.0] * len(jobs)
        self._nodes_of: dict[int, NodeSet] = {}
        self._awaiting_boots: list[int] = []
        self._ends: list[tuple[float, int]] = []
        self._usage = [[0.0] * len(Usage._fields) for _ in range(PERIODS)]
        self._period = 0
        self._view: Optional[FleetView] = None  # kept for as long as the fleet does not change
        self._wanted: object = None
        self._plan_again_at = inf
        self._changed: dict[str, Optional[Job]] = {}  # since planning last heard of the jobs

    def run(self) -> History:
        jobs, fleet, clock, wake = self._jobs, self.fleet, self.clock, self._start
        while self._started < len(jobs) or clock.now < self._end:
            next_job = min(
                jobs[self._submitted].submit if self._submitted < len(jobs) else inf,
                self._ends[0][0] if self._ends else inf,
            )
            next_event = min(next_job, fleet.next_change)
            self._let_time_pass(min(next_event, wake))
            if next_event <= clock.now:
                self._end_jobs()
                if fleet.advance(clock.now):
                    self._start_booted_jobs()
                if next_job <= clock.now:
                    self._submit_jobs()
                    self._scheduler.run(fleet.free, clock.now, self._allocate)
                self._view = None
            wake = self._take_step()
            if fleet.returning:  # our drain is lifted only once planning has seen them come up
                fleet.returning, self._view = 0, None
                self._scheduler.run(fleet.free, clock.now, self._allocate)
                wake = self._take_step()
        usage = [Usage(*period) for period in self._usage]
        return History(
            self._start, self._end, self._allocated_at, self._started_at, usage, self._counted_boots
        )

    def _take_step(self) -> float:
        changed, self._changed = self._changed, {}
        if self._always_on:
            return inf
        booting = self.fleet.booting
        wake = self.step(changed)
        self._boots += size(self.fleet.booting & ~booting)
        return wake

    def step(self, changed_jobs: JobChanges) -> float:
        """The daemon's step, less the hosts. Returns when the next is due, if nothing happens."""
        planner, now = self._planner, self.clock.now
        self._manager.end_read(now, "", self._outbox, listed_nodes=True)
        if changed_jobs:
            planner.take_jobs(MANAGER, changed_jobs, first_read=False)
        view = self._view or self.fleet.planning_view()
        demand = planner.work_out_demand(view)
        # Most steps of the adaptive policy only confirm its numbers, and so would the plan.
        wanted = demand.claimed, [(each.hosts, each.boot, each.keep) for each in demand.targets]
        if not self._view or wanted != self._wanted or now >= self._plan_again_at:
            plan = decide(view, demand, now)
            self.fleet.carry_out(plan, view)
            self._view = None if plan.boots or plan.stops else view
            self._wanted, self._plan_again_at = wanted, plan.again_at
        self._outbox.flush()
        return min(self._plan_again_at, planner.next_wake())

    def _let_time_pass(self, until: float) -> None:
        if until == inf:
            raise CluesError("the replay has stalled: a queued job is never given its nodes")
        fleet, now = self.fleet, self.clock.now
        while now < until and self._period < PERIODS:
            edge = self._start + (self._end - self._start) * (self._period + 1) / PERIODS
            seconds = min(edge, until) - now
            period = self._usage[self._period]
            period[0] += self._busy * seconds
            period[1] += size(fleet.booting) * seconds
            period[2] += size(fleet.stopping) * seconds
            period[3] += size(fleet.off) * seconds
            now = min(edge, until)
            if now == edge:
                self._period += 1
            self._counted_boots = self._boots
        self.clock.now = until

    def _end_jobs(self) -> None:
        while self._ends and self._ends[0][0] <= self.clock.now:
            job = heapq.heappop(self._ends)[1]
            self._scheduler.finish(job)
            self.fleet.release(self._nodes_of.pop(job), self.clock.now)
            self._busy -= self._jobs[job].nodes
            self._changed[str(job)] = None

    def _start_booted_jobs(self) -> None:
        waiting, self._awaiting_boots = self._awaiting_boots, []
        for job in waiting:
            if self._nodes_of[job] & ~self.fleet.on:
                self._awaiting_boots.append(job)
            else:
                self._start_job(job)

    def _submit_jobs(self) -> None:
        jobs = self._jobs
        while self._submitted < len(jobs) and jobs[self._submitted].submit <= self.clock.now:
            self._scheduler.submit(self._submitted)
            self._list(self._submitted, JobState.QUEUED)
            self._submitted += 1
            if self._progress and not self._submitted % _PROGRESS_EVERY:
                self._progress(self._submitted)

    def _allocate(self, job: int) -> float:
        nodes, up_at = self.fleet.take(self._jobs[job].nodes, self.clock.now)
        self._nodes_of[job], self._allocated_at[job] = nodes, self.clock.now
        if nodes & ~self.fleet.on:
            self._awaiting_boots.append(job)
            self._list(job, JobState.BOOTING)
        else:
            self._start_job(job)
        return up_at

    def _start_job(self, job: int) -> None:
        self._started_at[job] = self.clock.now
        self._list(job, JobState.RUNNING)
        self._started += 1
        self._busy += self._jobs[job].nodes
        heapq.heappush(self._ends, (self.clock.now + self._jobs[job].run, job))

    def _list(self, number: int, state: JobState) -> None:
        job, name = self._jobs[number], str(number)
        time = self.clock.now if state is JobState.RUNNING else job.submit
        facts = JobFacts(job.user, job.walltime)
        self._changed[name] = Job(name, state, _whole_nodes(job.nodes), time, facts)
