"""Finds jobs by the ids that users see, such as `60_1`, `60_[1-3]`, `61+0`, `7[2]` and `12.0`."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Optional

from clues.model.jobs import RESERVATION_PREFIX, Job

# A number, then perhaps tasks or a component, then perhaps the name of a PBS server.
_ID = re.compile(
    r"(?P<number>\d{1,18})"
    r"(?:(?P<kind>[_+.]|(?=\[))(?:(?P<one>\d{1,18})|\[(?P<many>[\d,:%-]*)\]))?"
    r"(?P<server>\.[A-Za-z_].*)?"
)
_SPAN = re.compile(r"(\d{1,18})(?:-(\d{1,18})(?::([1-9]\d{0,17}))?)?")


class FoundJob(NamedTuple):
    job: Job
    task: Optional[int] = None  # if one task of an array was asked for, its place among them


class _JobId(NamedTuple):
    number: str
    kind: Optional[str]  # what stands between the number and the tasks
    tasks: list[range]
    server: str


def _parse(text: str) -> Optional[_JobId]:
    found = _ID.fullmatch(text)
    if not found:
        return None
    spans = _SPAN.findall((found["one"] or found["many"] or "").partition("%")[0])
    tasks = [range(int(low), int(high or low) + 1, int(step or 1)) for low, high, step in spans]
    return _JobId(found["number"], found["kind"], tasks, found["server"] or "")


def find_jobs(jobs: Iterable[Job], subject: str) -> list[FoundJob]:
    """A bare number finds all of an array, and some tasks find each job that has one of them."""
    asked = _parse(subject)
    start = asked.number if asked else subject
    found, unlisted = [], []
    for job in jobs:
        if not (job.id.startswith((start, RESERVATION_PREFIX)) or job.facts.names):
            continue
        names = [name for name in (job.name, *job.facts.names, job.id) if name.startswith(start)]
        if not names:
            continue
        ids = [each for each in map(_parse, names) if asked and each and _is_same(asked, each)]
        if subject in names or (asked and ids and not asked.tasks):
            found.append(FoundJob(job))
        elif asked and (own := next((each for each in ids if _share_a_task(asked, each)), None)):
            found.append(FoundJob(job, _place_of_task(asked, own)))
        elif asked and ids and asked.kind in (".", "") and not any(each.tasks for each in ids):
            unlisted.append(FoundJob(job))
    # Some managers list the waiting tasks of an array as one job, and do not say which they are.
    return found or unlisted


def _is_same(asked: _JobId, own: _JobId) -> bool:
    same_server = not (asked.server and own.server) or own.server.startswith(asked.server)
    return asked.number == own.number and same_server


def _share_a_task(asked: _JobId, own: _JobId) -> bool:
    pairs = ((one, other) for one in asked.tasks for other in own.tasks)
    return asked.kind == own.kind and any(_overlap(*pair) for pair in pairs)


def _overlap(one: range, other: range) -> bool:
    if len(one) > len(other):
        one, other = other, one
    if len(one) <= 1:
        return any(task in other for task in one)
    return one[0] <= other[-1] and other[0] <= one[-1]


def _place_of_task(asked: _JobId, own: _JobId) -> Optional[int]:
    if sum(map(len, asked.tasks)) != 1 or sum(map(len, own.tasks)) == 1:
        return None
    task = next(each[0] for each in asked.tasks if each)
    return sum(len(range(each.start, min(each.stop, task), each.step)) for each in own.tasks)
