"""Which jobs a name may stand for, so that `why` need not walk the queue."""

import re
from collections.abc import Iterable
from typing import Optional, Union

from clues.model.jobs import Job

_NUMBER = re.compile(r"\d+")


def stem(name: str) -> str:
    """What all the names of a job or an array share: `60` for `60_1` and `60[2].head`."""
    number = _NUMBER.match(name)
    return number[0] if number else name


class JobIndex:
    """Job ids by the stems of their names.

    To save memory, a stem that is the job's own id is left out, and one id has no container.
    """

    def __init__(self) -> None:
        self._ids: dict[str, Union[str, dict[str, None]]] = {}

    def candidates(self, name: str) -> Iterable[str]:
        """The first of these need not be a job."""
        key = stem(name)
        ids = self._ids.get(key, ())
        return (key, ids) if isinstance(ids, str) else (key, *ids)

    def update(self, old: Optional[Job], new: Optional[Job]) -> None:
        if old and new and old.facts.names == new.facts.names:
            return
        if old:
            self._remove(old)
        if new:
            self._add(new)

    def _add(self, job: Job) -> None:
        for key in _stems(job):
            ids = self._ids.setdefault(key, job.id)
            if isinstance(ids, dict):
                ids[job.id] = None
            elif ids != job.id:
                self._ids[key] = dict.fromkeys((ids, job.id))

    def _remove(self, job: Job) -> None:
        for key in _stems(job):
            ids = self._ids[key]
            if isinstance(ids, dict) and len(ids) > 1:
                del ids[job.id]
            else:
                del self._ids[key]


def _stems(job: Job) -> Iterable[str]:
    if job.id.isdecimal() and not job.facts.names:
        return ()
    return set(map(stem, (job.id, job.name, *job.facts.names))) - {job.id}
