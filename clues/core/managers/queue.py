"""One manager's jobs. Those that wait for nodes are grouped by shape."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import Any, NamedTuple, NoReturn, Optional, Union

from clues.base.bitsets import NodeSet
from clues.core.managers.job_index import JobIndex
from clues.model.jobs import Job, JobState, Shape

QUEUED = JobState.QUEUED
# A lapsed claim is tried again after this many stall times, doubling up to LONGEST_BACK_OFF.
BACK_OFF = 10
LONGEST_BACK_OFF = 80
SETBACKS_KEPT = 2000


class _Nothing(dict[str, Any]):
    """An empty dictionary that groups share, until one has something to put in its own."""

    def __setitem__(self, key: str, value: Any) -> NoReturn:
        raise TypeError("this dictionary is shared")


_NOTHING = _Nothing()


class JobGroup:
    """Jobs of one shape, oldest first.

    Jobs that left ready nodes unused need, or are blocked by, something that we cannot see. They
    become *stalled*, and only `allowance` of them claim nodes: one more for each that starts.

    A queue may have 100,000 groups of one job each, so such a group has no container of its own.
    """

    __slots__ = (
        *("shape", "not_before", "is_near", "reservation", "_active", "stalled"),
        *("active_copies", "stalled_copies", "allowance", "retry_at", "ready_since"),
        *("_to_start", "_newcomers", "_overtaken", "claimed", "taught", "booting"),
    )

    def __init__(self, shape: Shape) -> None:
        self.shape, parts = shape, shape.outline.parts
        self.not_before = max((spec.not_before for _, spec in parts), default=0.0)
        self.is_near = False  # whether `not_before` has come close enough for boots
        self.reservation = any(spec.reservation for _, spec in parts)
        self._active: Union[Job, dict[str, Job]] = _NOTHING
        self.stalled: dict[str, Job] = _NOTHING
        self.active_copies = self.stalled_copies = 0
        self.allowance = 0
        self.retry_at = inf
        self.ready_since: Optional[float] = None  # since when some jobs have had ready nodes
        self._to_start = 0  # so many of them
        self._newcomers: dict[str, None] = _NOTHING  # jobs that have come since then
        self._overtaken = False  # one of those has left the queue first
        self.claimed: NodeSet = 0  # when it was last placed
        self.taught: dict[str, NodeSet] = _NOTHING  # those of them that a lesson chose, by user
        self.booting: dict[str, float] = _NOTHING  # jobs that wait for a boot, and since when

    @property
    def active(self) -> Mapping[str, Job]:
        """The jobs that are not stalled."""
        return self._active_by_id()

    def _active_by_id(self) -> dict[str, Job]:
        active = self._active
        return active if isinstance(active, dict) else {active.id: active}

    @property
    def first(self) -> Job:
        if isinstance(self._active, dict):
            return next(iter((self._active or self.stalled).values()))
        return self._active

    @property
    def first_stalled(self) -> Job:
        return next(iter(self.stalled.values()))

    @property
    def claiming(self) -> int:
        return self.active_copies + min(self.stalled_copies, self.allowance)

    def jobs(self) -> Iterator[Job]:
        yield from self.active.values()
        yield from self.stalled.values()

    def put(self, job: Job, stalled: bool) -> None:
        jobs = (self.stalled if stalled else self._active_by_id()) or {}
        old = jobs.get(job.id)
        jobs[job.id] = job
        if stalled:
            self.stalled = jobs
        else:
            self._active = job if len(jobs) == 1 else jobs
        if old is None and self.ready_since is not None:
            self._newcomers = self._newcomers or {}
            self._newcomers[job.id] = None
        self._count(job.id, stalled, job.facts.copies - (old.facts.copies if old else 0))

    def remove(self, job_id: str) -> None:
        stalled = job_id in self.stalled
        job = self.stalled.pop(job_id) if stalled else self._pop_active(job_id)
        self._count(job_id, stalled, -job.facts.copies)
        self._newcomers.pop(job_id, None)

    def _pop_active(self, job_id: str) -> Job:
        self._active = self._active_by_id()
        return self._active.pop(job_id)

    def _count(self, job_id: str, stalled: bool, change: int) -> None:
        if stalled:
            self.stalled_copies += change
            self.allowance = min(self.stalled_copies, self.allowance)
        else:
            self.active_copies += change
        if change < 0 and job_id in self._newcomers:
            self._overtaken = True
        elif change < 0:
            self._to_start += change
            if self._to_start <= 0:
                self.ready_since = None

    def expect_starts(self, copies: int) -> None:
        """So many of the jobs that wait now have ready nodes. Later jobs cannot start for them."""
        self._to_start, self._overtaken = copies, False
        self._newcomers = _NOTHING

    def allow(self, started: int) -> None:
        """So many stalled jobs have started after all."""
        self.allowance = min(self.stalled_copies, max(2, self.allowance + started))

    def stall(self) -> None:
        """Newcomers are spared if others like them have been starting."""
        self.stalled = self.stalled or {}
        for job in list(self.active.values()):
            if not (self._overtaken and job.id in self._newcomers):
                self.stalled[job.id] = self._pop_active(job.id)
                self.stalled_copies += job.facts.copies
                self.active_copies -= job.facts.copies
        self.allowance, self.ready_since = 0, None

    def back_off(self, now: float, stall_time: float, stall_count: int) -> None:
        self.allowance = 0
        self.retry_at = now + stall_time * min(
            LONGEST_BACK_OFF, BACK_OFF << min(8, stall_count - 1)
        )


class Setback(NamedTuple):
    text: str
    user: str  # whose job it was


class Queue:
    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.groups: dict[Shape, JobGroup] = {}
        self._index = JobIndex()
        self.queued = 0
        self.stall_count: dict[str, int] = {}  # how often nodes were held for a job in vain
        self.boot_wait: dict[str, float] = {}  # seconds that a job has waited for boots so far
        self._booting_since: dict[str, float] = {}
        # Why jobs lost nodes that they had been given. `why` tells it after a job has gone, too.
        self.setbacks: dict[str, Setback] = {}
        self.just_lost_nodes: list[Job] = []  # in the last read
        self.changed = False

    def named_like(self, name: str) -> Iterator[Job]:
        """Every job that this name may stand for, and perhaps others of the same array."""
        return filter(None, map(self.jobs.get, self._index.candidates(name)))

    def waiting_for_own_nodes(self) -> list[Job]:
        return [self.jobs[job_id] for job_id in self._booting_since]

    def note_setback(self, job_id: str, text: str, user: str = "") -> bool:
        """Returns whether this is news."""
        if self.setbacks.get(job_id) == (text, user):
            return False
        self.setbacks[job_id] = Setback(text, user)
        if len(self.setbacks) > SETBACKS_KEPT:
            del self.setbacks[next(iter(self.setbacks))]
        return True

    def group_of(self, job_id: str) -> Optional[JobGroup]:
        job = self.jobs.get(job_id)
        return self.groups[job.shape] if job and job.state is QUEUED else None

    def update(self, job_id: str, job: Optional[Job], now: float, stall_time: float) -> float:
        """Record a change. If the job has stopped waiting, return what boots cost it."""
        group = self.group_of(job_id)
        state = job.state if job else None
        self._index.update(self.jobs.get(job_id), job)
        if group and not (job and state is QUEUED and job.shape == group.shape):
            self._leave(group, job_id, now)
            group = None
            if state is JobState.LIMITED and job_id in self.boot_wait:
                # The limit will be hidden again once the nodes that were booted for it are off.
                self.stall_count[job_id] = self.stall_count.get(job_id, 0) + 1
        if state is JobState.BOOTING:
            self._booting_since.setdefault(job_id, now)
        elif job_id in self._booting_since:
            self._add_wait(job_id, now - self._booting_since.pop(job_id))
        if job:
            self.jobs[job_id] = job
            if state is QUEUED:
                self._join(group, job, now, stall_time)
            if state is not JobState.RUNNING:
                return 0
            self.setbacks.pop(job_id, None)
        else:
            self.jobs.pop(job_id, None)
        self.stall_count.pop(job_id, None)
        return self.boot_wait.pop(job_id, 0)

    def _join(self, group: Optional[JobGroup], job: Job, now: float, stall_time: float) -> None:
        stall_count = self.stall_count.get(job.id, 0)
        if group is None:
            group = self.groups.get(job.shape)
            if group is None:
                group = self.groups[job.shape] = JobGroup(job.shape)
            self.queued += 1
            if stall_count and not group.stalled:
                group.back_off(now, stall_time, stall_count)
        group.put(job, stalled=stall_count > 0 or job.id in group.stalled)
        self.changed = True

    def _leave(self, group: JobGroup, job_id: str, now: float) -> None:
        group.remove(job_id)
        if job_id in group.booting:
            self._add_wait(job_id, now - group.booting.pop(job_id))
        if not (group.active or group.stalled):
            del self.groups[group.shape]
        self.queued -= 1
        self.changed = True

    def _add_wait(self, job_id: str, seconds: float) -> None:
        self.boot_wait[job_id] = self.boot_wait.get(job_id, 0) + seconds

    def waits_for_boots(self, group: JobGroup, ready: int, jobs: int, now: float) -> None:
        """Of the first `jobs` jobs of a group, all but the first `ready` wait for boots."""
        before, booting = group.booting, {}
        for job in group.jobs():
            if jobs <= max(0, ready):
                break
            ready, jobs = ready - job.facts.copies, jobs - job.facts.copies
            if ready < 0:
                booting[job.id] = before.pop(job.id, now)
        group.booting = booting or _NOTHING
        for job_id, since in before.items():
            self._add_wait(job_id, now - since)

    def back_off(self, group: JobGroup, now: float, stall_time: float) -> None:
        """Let the claims of a group's stalled jobs lapse."""
        for job_id in group.stalled:
            self.stall_count[job_id] = self.stall_count.get(job_id, 0) + 1
        group.back_off(now, stall_time, self.stall_count[group.first_stalled.id])
