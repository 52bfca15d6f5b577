"""The virtual clock: plays a workload to the scheduler, and the cluster to planning."""

from __future__ import annotations

import heapq
from math import inf
from typing import Callable, Optional

from clues.base.bitsets import NodeSet
from clues.base.errors import CluesError
from clues.core.clock import Clock
from clues.core.fleet.controls import Controls
from clues.core.fleet.view import FleetView
from clues.core.managers.state import ManagerState
from clues.core.outbox import Outbox
from clues.core.planning.decide import decide
from clues.core.planning.planner import Planner
from clues.model.jobs import Job, JobChanges, JobFacts, JobState
from clues.model.settings import Manager
from clues.simulator.books import Books, History
from clues.simulator.fleet import ReplayedFleet
from clues.simulator.scenario import Scenario
from clues.simulator.scheduling.room import Room
from clues.simulator.scheduling.scheduler import Scheduler
from clues.simulator.translation import MANAGER, ReplayedSite
from clues.simulator.workload import Workload

_PROGRESS_EVERY = 100  # jobs


def replay(
    workload: Workload, scenario: Scenario, progress: Optional[Callable[[int], None]] = None
) -> History:
    """`progress` is told now and then how many jobs have been submitted."""
    return Replay(workload, scenario, progress).run()


class Replay:
    def __init__(
        self, workload: Workload, scenario: Scenario, progress: Optional[Callable[[int], None]]
    ) -> None:
        self._jobs, self._progress, self._end = workload.jobs, progress, workload.end
        self.site = ReplayedSite(workload, scenario)
        self.clock, self._outbox = Clock(min(workload.start, self._jobs.submit[0])), Outbox()
        controls = Controls(self.site.settings, self.clock, {})
        self._manager = ManagerState(self.site.settings.managers[0])
        self._planner = Planner(controls, self._outbox, {}, on_wait=lambda *wait: None)
        self._planner.configure({MANAGER: self._manager})
        self.room = Room(workload.cluster, self._jobs.asks)
        self.fleet = ReplayedFleet(self.site, self.room, scenario, controls, self._manager)
        self._scheduler = Scheduler(workload, self.room, self.fleet)
        self._books = Books(workload)

        self._always_on, self._idle_time = scenario.policy == "always-on", scenario.idle_time
        # Most of a replay's time would go on steps that cannot change anything. Where the scheduler
        # calls for nodes itself, the fixed policy has no use for jobs; and with no spares, it has
        # nothing to do until a node is called, or switching ends, or an idle time runs out.
        by_timeout = scenario.policy == "fixed" and scenario.sleeping == "schedulable"
        self.follows_jobs = not (by_timeout or self._always_on)
        self._follows_use = self.follows_jobs or (by_timeout and scenario.spare_nodes > 0)

        self._submitted = self._started = 0
        self._awaiting_boots: list[tuple[int, NodeSet]] = []
        self._ends: list[tuple[float, int, NodeSet]] = []
        self._step_at = self.clock.now
        self._view: Optional[FleetView] = None  # kept for as long as the fleet does not change
        self._wanted: object = None
        self._plan_again_at = inf
        self._changed: dict[str, Optional[Job]] = {}  # since planning last heard of the jobs

    def run(self) -> History:
        submits, ends, fleet, clock = self._jobs.submit, self._ends, self.fleet, self.clock
        count, next_submit, next_switch = len(submits), submits[0], inf
        while True:
            next_job = ends[0][0] if ends and ends[0][0] < next_submit else next_submit
            now = clock.now = min(next_job, next_switch, self._step_at)
            if self._started == count and now >= self._end:
                return self._books.history()
            if now == inf:
                raise CluesError("the replay has stalled: a queued job is never given its nodes")
            while ends and ends[0][0] <= now:
                self._end_job(*heapq.heappop(ends)[1:], now)
            if next_switch <= now:
                self._end_switching(now)
            if next_submit <= now:
                next_submit = self._submit_jobs(now)
            if next_job <= now:
                self._schedule(now)
            if self._step_at <= now:
                self._take_step()
                if fleet.returning:  # our drain is lifted only once planning has seen them come up
                    fleet.returning, self._view = 0, None
                    self._schedule(now)
                    self._take_step()
                next_switch = fleet.next_change
            self._books.note(fleet.booting, fleet.stopping, fleet.off, now)

    def _take_step(self) -> None:
        changed, self._changed = self._changed, {}
        self._step_at = inf if self._always_on else self.step(changed)

    def step(self, changed_jobs: JobChanges) -> float:
        """The daemon's step, less the hosts. Returns when the next is due, if nothing happens."""
        planner, now = self._planner, self.clock.now
        self._manager.end_read(now, "", self._outbox, listed_nodes=True)
        if changed_jobs:
            planner.take_jobs(MANAGER, changed_jobs, first_read=False)
        view = self._view or self.fleet.planning_view(with_room=self.follows_jobs)
        demand = planner.work_out_demand(view)
        # Most steps of the adaptive policy only confirm its numbers, and so would the plan.
        targets = [(each.hosts, each.boot, each.keep) for each in demand.targets]
        wanted = demand.claimed, targets
        self._view = view
        if wanted != self._wanted or now >= self._plan_again_at:
            plan = decide(view, demand, now)
            self.fleet.carry_out(plan, view)
            self._wanted, self._plan_again_at = wanted, plan.again_at
            if plan.boots or plan.stops:
                self._view = self._wanted = None
        self._outbox.flush()
        return min(self._plan_again_at, planner.next_wake())

    def _fleet_has_changed(self, step_at: float) -> None:
        self._view = self._wanted = None
        self._step_at = min(self._step_at, step_at)

    def _end_job(self, job: int, nodes: NodeSet, now: float) -> None:
        self._books.end_job(nodes, self.room.takes_whole[self._jobs.ask[job]])
        if emptied := self._scheduler.finish(job):
            self.fleet.release(emptied, now)
            self._fleet_has_changed(now if self._follows_use else now + self._idle_time)
        if self.follows_jobs:
            self._tell(str(job), None)

    def _end_switching(self, now: float) -> None:
        self._fleet_has_changed(now)
        if self.fleet.advance(now):
            waiting, self._awaiting_boots = self._awaiting_boots, []
            for job, nodes in waiting:
                if nodes & ~self.fleet.on:
                    self._awaiting_boots.append((job, nodes))
                else:
                    self._start_job(job, nodes, now)

    def _submit_jobs(self, now: float) -> float:
        """Returns when the next one comes."""
        submits = self._jobs.submit
        while self._submitted < len(submits):
            if submits[self._submitted] > now:
                return submits[self._submitted]
            self._scheduler.submit(self._submitted)
            if self.follows_jobs:
                self._list(self._submitted, JobState.QUEUED)
            self._submitted += 1
            if self._progress and not self._submitted % _PROGRESS_EVERY:
                self._progress(self._submitted)
        return inf

    def _schedule(self, now: float) -> None:
        fleet = self.fleet
        for job, nodes in self._scheduler.run(now):
            self._books.allocated_at[job] = now
            asleep = nodes & ~fleet.on
            if newly_used := nodes & ~fleet.in_use:
                fleet.allocate(newly_used)
                self._fleet_has_changed(now if asleep or self._follows_use else inf)
            if not asleep:
                self._start_job(job, nodes, now)
                continue
            self._awaiting_boots.append((job, nodes))
            if self.follows_jobs:
                self._list(job, JobState.BOOTING)

    def _start_job(self, job: int, nodes: NodeSet, now: float) -> None:
        self._books.start_job(job, nodes, self.room.takes_whole[self._jobs.ask[job]], now)
        self._started += 1
        heapq.heappush(self._ends, (now + self._jobs.run[job], job, nodes))
        if self.follows_jobs:
            self._list(job, JobState.RUNNING)

    def _list(self, job: int, state: JobState) -> None:
        jobs, name = self._jobs, str(job)
        time = self.clock.now if state is JobState.RUNNING else jobs.submit[job]
        facts = JobFacts(jobs.user[job], jobs.walltime[job])
        self._tell(name, Job(name, state, self.site.shape(jobs.ask[job]), time, facts))

    def _tell(self, name: str, job: Optional[Job]) -> None:
        """Most jobs on shared nodes change no node's state, and are heard of at the next poll."""
        now = self.clock.now
        if self.room.shared and self._manager.sleeping.picks_nodes:
            now += -now % Manager.poll_interval
        self._changed[name], self._view, self._step_at = job, None, min(self._step_at, now)
