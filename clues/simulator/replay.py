"""The virtual clock: plays a workload to the scheduler, and the cluster to the engine."""

from __future__ import annotations

import heapq
from collections import deque
from functools import lru_cache
from math import inf
from typing import Callable, NamedTuple, Optional

from clues.base.errors import CluesError
from clues.core.engine import Engine
from clues.model import actions, events
from clues.model.jobs import Job, JobFacts, JobState, Part, Shape, Spec
from clues.model.nodes import Power
from clues.simulator.machines import Machines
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
    return _Replay(workload, scenario, progress).run()


@lru_cache(maxsize=4096)
def _whole_nodes(count: int) -> Shape:
    return Shape((Part(count, Spec()),))


class _Replay:
    def __init__(
        self, workload: Workload, scenario: Scenario, progress: Optional[Callable[[int], None]]
    ) -> None:
        self._jobs = jobs = workload.jobs
        self._progress = progress
        self._now = self._start = jobs[0].submit
        self._end = jobs[-1].submit
        if self._end == self._start:  # one batch of jobs still deserves an answer
            self._end += max(job.run for job in jobs)
        self._machines = Machines(workload.nodes, scenario)
        self._scheduler = Scheduler(jobs)
        self._engine: Optional[Engine] = None
        if scenario.policy != "always-on":
            self._engine = Engine(scenario.settings(), self._now)

        self._submitted = self._started = self._busy = self._boots = 0
        self._allocated_at, self._started_at = [0.0] * len(jobs), [0.0] * len(jobs)
        self._nodes_of: dict[int, list[str]] = {}
        self._awaited: dict[int, int] = {}  # how many of a job's nodes are not up
        self._ends: list[tuple[float, int]] = []
        self._usage = [[0.0] * len(Usage._fields) for _ in range(PERIODS)]
        self._period = 0
        # Since the engine's last Reading.
        self._changed: dict[int, JobState] = {}
        self._ended: list[str] = []
        self._reschedule = False

    def run(self) -> History:
        jobs, machines, engine = self._jobs, self._machines, self._engine
        while self._started < len(jobs) or self._now < self._end:
            next_job = min(
                jobs[self._submitted].submit if self._submitted < len(jobs) else inf,
                self._ends[0][0] if self._ends else inf,
            )
            wake = engine.next_wake() if engine else inf
            self._advance(min(next_job, machines.next_change, wake))
            now_off = machines.finish_shutdowns(self._now)
            self._finish_boots()
            if next_job <= self._now:
                self._end_and_submit_jobs()
            reading = self._read()
            if engine:
                if reading.nodes or reading.jobs or reading.ended_jobs:
                    self._tell(engine, reading)
                if now_off:
                    self._tell(engine, events.PowerRead(now_off, Power.OFF))
                if engine.next_wake() <= self._now:
                    self._tell(engine, events.Tick())
        usage = [Usage(*period) for period in self._usage]
        return History(
            self._start, self._end, self._allocated_at, self._started_at, usage, self._boots
        )

    def _advance(self, then: float) -> None:
        if then == inf:
            raise CluesError("the replay has stalled: a queued job is never given its nodes")
        machines, now = self._machines, self._now
        while now < then and self._period < PERIODS:
            edge = self._start + (self._end - self._start) * (self._period + 1) / PERIODS
            seconds = min(edge, then) - now
            period = self._usage[self._period]
            period[0] += self._busy * seconds
            period[1] += machines.booting * seconds
            period[2] += machines.stopping * seconds
            period[3] += machines.off * seconds
            now = min(edge, then)
            self._period += now == edge
            self._boots = machines.boots
        self._now = then

    def _finish_boots(self) -> None:
        for job in self._machines.finish_boots(self._now):
            self._awaited[job] -= 1
            if not self._awaited[job]:
                del self._awaited[job]
                self._start_job(job)

    def _end_and_submit_jobs(self) -> None:
        jobs, ends = self._jobs, self._ends
        while ends and ends[0][0] <= self._now:
            job = heapq.heappop(ends)[1]
            self._scheduler.finish(job)
            self._machines.release(self._nodes_of.pop(job))
            self._busy -= jobs[job].nodes
            self._ended.append(str(job))
        while self._submitted < len(jobs) and jobs[self._submitted].submit <= self._now:
            self._scheduler.submit(self._submitted)
            self._changed[self._submitted] = JobState.QUEUED
            self._submitted += 1
            if self._progress and not self._submitted % _PROGRESS_EVERY:
                self._progress(self._submitted)
        self._reschedule = True

    def _allocate(self, job: int) -> float:
        nodes, awaited, ready = self._machines.allocate(job, self._jobs[job].nodes, self._now)
        self._nodes_of[job], self._allocated_at[job] = nodes, self._now
        if awaited:
            self._awaited[job], self._changed[job] = awaited, JobState.BOOTING
        else:
            self._start_job(job)
        return ready

    def _start_job(self, job: int) -> None:
        self._started_at[job], self._changed[job] = self._now, JobState.RUNNING
        self._started += 1
        self._busy += self._jobs[job].nodes
        heapq.heappush(self._ends, (self._now + self._jobs[job].run, job))

    def _read(self) -> events.Reading:
        """Lets the scheduler act, and gathers what a plugin would then see as changed."""
        if self._reschedule:
            self._reschedule = False
            self._scheduler.run(self._machines.free, self._now, self._allocate)
        changed, self._changed = self._changed, {}
        ended, self._ended = self._ended, []
        if not self._engine:
            return events.Reading(MANAGER)
        jobs = [self._as_listed(job, state) for job, state in changed.items()]
        return events.Reading(MANAGER, self._machines.reports(), (), jobs, ended)

    def _as_listed(self, number: int, state: JobState) -> Job:
        job = self._jobs[number]
        time = self._now if state is JobState.RUNNING else job.submit
        facts = JobFacts(job.user, job.walltime)
        return Job(str(number), state, _whole_nodes(job.nodes), time, facts)

    def _tell(self, engine: Engine, event: events.Event) -> None:
        """Plays the daemon's workers, each of which answers in no time."""
        answers = deque([event])
        asked_to_read = False
        while answers or asked_to_read:
            if not answers:
                answers.append(self._read())
                asked_to_read = False
            for action in engine.handle(answers.popleft(), self._now):
                if isinstance(action, actions.Read):
                    asked_to_read = True
                elif answer := self._carry_out(action):
                    answers.append(answer)

    def _carry_out(self, action: actions.Action) -> Optional[events.Event]:
        machines = self._machines
        if isinstance(action, actions.Drain):
            machines.drain(action.nodes)
            return events.ScriptDone(MANAGER, action.nodes)
        if isinstance(action, actions.Resume):
            free = machines.free
            machines.resume(action.nodes)
            self._reschedule |= machines.free > free
            return events.ScriptDone(MANAGER, action.nodes)
        if isinstance(action, actions.PowerOn):
            machines.power_on(action.hosts, self._now)
            return events.Switched(action.hosts, on=True)
        if isinstance(action, actions.PowerOff):
            machines.power_off(action.hosts, self._now)
            return events.Switched(action.hosts, on=False)
        return None
