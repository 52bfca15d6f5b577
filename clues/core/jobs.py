"""One manager's jobs. Those that wait for nodes stand in one line per shape."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf
from typing import Optional

from clues.model.jobs import Job, JobState, Shape

QUEUED = JobState.QUEUED
# A lapsed claim is tried again after this many stall times, doubling up to LONGEST_BACK_OFF.
BACK_OFF = 10
LONGEST_BACK_OFF = 80


class Line:
    """Jobs of one shape, oldest first.

    Jobs that left ready nodes unused are blocked by something that we cannot see. They become
    *doubted* and claim nothing until `retry_at`. Then one may claim, and twice as many each time
    that one starts.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.not_before = max((spec.not_before for _, spec in shape.parts), default=0.0)
        self.reservation = any(spec.reservation for _, spec in shape.parts)
        self.trusted: dict[str, Job] = {}
        self.doubted: dict[str, Job] = {}
        self.trusted_copies = self.doubted_copies = 0
        self.allowance = 0
        self.retry_at = inf
        self.ready_since: Optional[float] = None  # since when `to_start` jobs have had ready nodes
        self.to_start = 0
        self.booting: dict[str, float] = {}  # jobs that wait for a boot, and since when

    @property
    def first(self) -> Job:
        return next(iter((self.trusted or self.doubted).values()))

    @property
    def claiming(self) -> int:
        return self.trusted_copies + min(self.doubted_copies, self.allowance)

    def jobs(self) -> Iterator[Job]:
        yield from self.trusted.values()
        yield from self.doubted.values()

    def put(self, job: Job, doubted: bool) -> None:
        jobs = self.doubted if doubted else self.trusted
        old = jobs.get(job.id)
        jobs[job.id] = job
        self._count(doubted, job.facts.copies - (old.facts.copies if old else 0))

    def remove(self, job_id: str) -> None:
        doubted = job_id in self.doubted
        self._count(doubted, -(self.doubted if doubted else self.trusted).pop(job_id).facts.copies)

    def _count(self, doubted: bool, change: int) -> None:
        if doubted:
            self.doubted_copies += change
            self.allowance = min(self.doubted_copies, self.allowance * (2 if change < 0 else 1))
        else:
            self.trusted_copies += change
        if change < 0:
            self.to_start += change
            if self.to_start <= 0:
                self.ready_since = None

    def rest(self, now: float, stall_time: float, strikes: int) -> None:
        self.allowance, self.ready_since = 0, None
        self.retry_at = now + stall_time * min(LONGEST_BACK_OFF, BACK_OFF << min(8, strikes - 1))


class Queue:
    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.lines: dict[Shape, Line] = {}
        self.queued = 0
        self.strikes: dict[str, int] = {}  # how often nodes were held for a job in vain
        self.boot_wait: dict[str, float] = {}  # seconds that a job has waited for boots so far
        self._booting_since: dict[str, float] = {}
        self.changed = False

    def line_of(self, job_id: str) -> Optional[Line]:
        job = self.jobs.get(job_id)
        return self.lines[job.shape] if job and job.state is QUEUED else None

    def update(self, job_id: str, job: Optional[Job], now: float, stall_time: float) -> float:
        """Record a change. If the job has stopped waiting, return what boots cost it."""
        line = self.line_of(job_id)
        state = job.state if job else None
        if line and not (job and state is QUEUED and job.shape == line.shape):
            self._leave(line, job_id, now)
            line = None
            if state is JobState.LIMITED and job_id in self.boot_wait:
                # The limit will be hidden again once the nodes that were booted for it are off.
                self.strikes[job_id] = self.strikes.get(job_id, 0) + 1
        if state is JobState.BOOTING:
            self._booting_since.setdefault(job_id, now)
        elif job_id in self._booting_since:
            self._add_wait(job_id, now - self._booting_since.pop(job_id))
        if job:
            self.jobs[job_id] = job
            if state is QUEUED:
                self._join(line, job, now, stall_time)
            if state is not JobState.RUNNING:
                return 0
        else:
            self.jobs.pop(job_id, None)
        self.strikes.pop(job_id, None)
        return self.boot_wait.pop(job_id, 0)

    def _join(self, line: Optional[Line], job: Job, now: float, stall_time: float) -> None:
        strikes = self.strikes.get(job.id, 0)
        if line is None:
            line = self.lines.get(job.shape)
            if line is None:
                line = self.lines[job.shape] = Line(job.shape)
            self.queued += 1
            if strikes and not line.doubted:
                line.rest(now, stall_time, strikes)
        line.put(job, doubted=strikes > 0)
        self.changed = True

    def _leave(self, line: Line, job_id: str, now: float) -> None:
        line.remove(job_id)
        if job_id in line.booting:
            self._add_wait(job_id, now - line.booting.pop(job_id))
        if not (line.trusted or line.doubted):
            del self.lines[line.shape]
        self.queued -= 1
        self.changed = True

    def _add_wait(self, job_id: str, seconds: float) -> None:
        self.boot_wait[job_id] = self.boot_wait.get(job_id, 0) + seconds

    def waits_for_boots(self, line: Line, skipped: int, jobs: int, now: float) -> None:
        """Say which jobs of a line have been placed on nodes that are not up yet."""
        before, line.booting = line.booting, {}
        for job in line.jobs() if jobs > skipped else ():
            skipped -= job.facts.copies
            if skipped < 0:
                line.booting[job.id] = before.pop(job.id, now)
            jobs -= job.facts.copies
            if jobs <= 0:
                break
        for job_id, since in before.items():
            self._add_wait(job_id, now - since)

    def doubt(self, line: Line, now: float, stall_time: float) -> None:
        """Let the claims of a whole line lapse."""
        line.doubted.update(line.trusted)
        line.doubted_copies += line.trusted_copies
        line.trusted, line.trusted_copies = {}, 0
        for job_id in line.doubted:
            self.strikes[job_id] = self.strikes.get(job_id, 0) + 1
        line.rest(now, stall_time, self.strikes[line.first.id])
        self.changed = True
