"""The rows of what waits: queued jobs, jobs that wait for their own nodes, and announced jobs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from math import inf
from typing import Any, NamedTuple, Optional

from clues.core.managers.queue import JobGroup
from clues.core.planning.job_demand import JobDemand
from clues.core.planning.requests import Request
from clues.core.status.jobs import JobOutlook, JobOutlooks, Tasks
from clues.core.status.privacy import Sight
from clues.core.status.snapshot import Snapshot
from clues.model.jobs import Job

Json = dict[str, Any]

MOST_SHAPES = 50  # listed for each manager, oldest first
MOST_IDS = 8  # in one row


class WaitingCounts(NamedTuple):
    queued_jobs: int  # an array counts once
    booting_jobs: int  # that have been given nodes, and wait for them
    waiting_requests: int
    waiting_jobs: int  # all that the rows add up to, if none is left out


class Waiting:
    """What waits in one manager, as far as one viewer may see it."""

    def __init__(self, snapshot: Snapshot, jobs: JobDemand, sight: Sight) -> None:
        self._manager, queue = jobs.manager, jobs.queue
        self._outlooks = JobOutlooks(snapshot, jobs, sight)
        self._sees_all = sight.sees_all_jobs(self._manager)
        # A long queue has few users, so each is judged once.
        sees_jobs_of = cache(partial(sight.sees_jobs_of, self._manager))
        self._sees: Callable[[Job], bool] = lambda job: sees_jobs_of(job.facts.user)
        self._groups = [group for group in queue.groups.values() if self._shows(group, sight)]
        standing_in = (each.job for each in jobs.requests.standing_in.values() if each.job)
        self._standing_in = list(filter(self._sees, standing_in))
        self._given_nodes = list(filter(self._sees, queue.waiting_for_own_nodes()))
        self._requests = [
            request
            for request in jobs.requests.waiting
            if not request.job and sight.sees_jobs_of(self._manager, request.caller)
        ]
        self._all_queued = queue.queued

    def _shows(self, group: JobGroup, sight: Sight) -> bool:
        if group.reservation:
            return sight.sees_job(self._manager, group.first)
        return self._sees_all or any(map(self._sees, group.jobs()))

    def counts(self) -> WaitingCounts:
        if self._sees_all:
            reserved = (group for group in self._groups if group.reservation)
            queued = self._all_queued - sum(len(each.active) for each in reserved)
            groups = (group for group in self._groups if not group.reservation)
            tasks = sum(group.active_copies + group.stalled_copies for group in groups)
        else:
            groups = (group for group in self._groups if not group.reservation)
            own = [job for group in groups for job in group.jobs() if self._sees(job)]
            queued, tasks = len(own), sum(job.facts.copies for job in own)
        new, booting = len(self._standing_in), len(self._given_nodes)
        announced = len(self._requests)
        return WaitingCounts(queued + new, booting, announced, tasks + new + booting + announced)

    def rows(self) -> Iterator[Json]:
        yield from _merged(self._rows_of_single_jobs([*self._given_nodes, *self._standing_in]))
        for group in sorted(self._groups, key=lambda each: each.first.time)[:MOST_SHAPES]:
            yield from _merged(self._rows_of_group(group))
        yield from _merged(self._rows_of_requests())

    def _rows_of_single_jobs(self, jobs: Sequence[Job]) -> Iterator[Json]:
        alike: dict[object, list[Job]] = {}
        for job in jobs:
            alike.setdefault(job.facts.nodes or job.id, []).append(job)
        for same in list(alike.values())[:MOST_SHAPES]:
            yield self._row(self._outlooks.of_job(same[0]), same, len(same))

    def _rows_of_group(self, group: JobGroup) -> Iterator[Json]:
        """Like jobs are served in order, so those with one reason follow each other."""
        total = group.active_copies + group.stalled_copies
        ends = sorted({*self._outlooks.turning_points(group), total})
        queued, ahead = group.jobs(), 0
        job = next(queued, None)
        for start, end in zip([0, *ends], ends):
            jobs: list[Job] = []
            first, count = Tasks(start, 1), 0
            while job and ahead < end:
                if self._sees_all or group.reservation or self._sees(job):
                    if not jobs:
                        first = Tasks(max(start, ahead), 1)
                    if len(jobs) < MOST_IDS:
                        jobs.append(job)
                    elif self._sees_all and end == total:  # the rest need not be walked
                        count = end - start
                        break
                    count += min(end, ahead + job.facts.copies) - max(start, ahead)
                if ahead + job.facts.copies > end:
                    break  # the other tasks of this array belong to the next row
                ahead, job = ahead + job.facts.copies, next(queued, None)
            if count:
                yield self._row(self._outlooks.of_tasks(group, jobs[0], first), jobs, count)

    def _rows_of_requests(self) -> Iterator[Json]:
        alike: dict[object, list[Request]] = {}
        for each in self._requests:
            key = each.caller, each.shape, self._outlooks.stage_of(each.nodes)
            alike.setdefault(key, []).append(each)
        for same in list(alike.values())[:MOST_SHAPES]:
            row = self._row(self._outlooks.of_request(same[0]), [], len(same))
            yield {**row, "announced_by": same[0].caller}

    def _row(self, outlook: JobOutlook, jobs: Sequence[Job], count: int) -> Json:
        return {
            "manager": self._manager.name,
            "kind": kind_of(jobs[0]) if jobs else "request",
            "first_job": jobs[0].id if jobs else "",
            "name": jobs[0].name if jobs else "",
            "ids": [job.name for job in jobs[:MOST_IDS]],
            "announced_by": "",
            "jobs": count,
            **outlook.as_json(),
        }


def kind_of(job: Optional[Job]) -> str:
    return "reservation" if job and job.is_reservation else "job"


def _merged(rows: Iterable[Json]) -> list[Json]:
    """Rows that say the same become one, with the later of their start times."""
    merged: dict[object, Json] = {}
    for row in rows:
        if row["kind"] == "reservation":  # whose hosts are asked for one by one
            row["jobs"] = 1
        same = merged.setdefault((row["reason"], row["start"], row["announced_by"]), row)
        if same is not row:
            same["jobs"] += row["jobs"] if row["kind"] != "reservation" else 0
            same["ids"] = list(dict.fromkeys([*same["ids"], *row["ids"]]))[:MOST_IDS]
            same["start_at"] = max(same["start_at"], row["start_at"], key=lambda at: at or -inf)
    return list(merged.values())
