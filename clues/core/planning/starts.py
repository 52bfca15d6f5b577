"""Which starts of jobs are news, and which only fill the place of a job that has ended.

Behind a limit that we cannot see, jobs go on starting, one for each that ends. That says nothing of
the nodes that we chose, and must not earn the others any boots.
"""

from collections import defaultdict, deque
from typing import NamedTuple, Optional

from clues.core.managers.queue import JobGroup
from clues.model.jobs import Job, JobState, Shape

_STARTED = (JobState.RUNNING, JobState.BOOTING)

_Owner = tuple[str, Shape]  # a user, and the shape that the job had while it waited


class Start(NamedTuple):
    group: JobGroup
    job: Job  # as it was while it waited
    copies: int
    was_stalled: bool


class Starts:
    def __init__(self) -> None:
        self._starts: list[Start] = []
        self._ends: defaultdict[_Owner, deque[float]] = defaultdict(deque)
        self._running: dict[str, _Owner] = {}  # by job, for those that were seen to start
        self._lists_running = False

    def note(self, group: Optional[JobGroup], old: Job, job: Optional[Job], now: float) -> None:
        """`group` is the one in which the job has waited until now, if it has."""
        started = job is not None and job.state in _STARTED
        self._lists_running |= started or old.state in _STARTED
        if group is None:
            if old.state in _STARTED and not started:
                self._ends[self._running.pop(old.id, _owner(old))].append(now)
            return
        if started:
            self._running[old.id] = _owner(old)
        copies = old.facts.copies
        if job and job.state is JobState.QUEUED:
            copies -= job.facts.copies  # tasks of an array
        elif not started and (job or self._lists_running):
            return  # held, cancelled, or over already
        if copies > 0:
            self._starts.append(Start(group, old, copies, old.id in group.stalled))

    def take(self, since: float) -> tuple[list[Start], int]:
        """The starts that are news, and the number of all. Jobs that ended before `since` would
        have been replaced by now."""
        for owner, times in list(self._ends.items()):
            while times and times[0] < since:
                times.popleft()
            if not times:
                del self._ends[owner]
        starts, self._starts, news = self._starts, [], []
        for start in starts:
            ends = self._ends.get(_owner(start.job), deque())
            replacing = min(start.copies, len(ends))
            for _ in range(replacing):
                ends.popleft()
            if replacing < start.copies:
                news.append(start._replace(copies=start.copies - replacing))
        return news, sum(start.copies for start in starts)


def _owner(job: Job) -> _Owner:
    return job.facts.user, job.shape
