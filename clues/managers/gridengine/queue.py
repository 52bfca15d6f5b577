"""Reads jobs from `qstat`, and advance reservations from `qrstat`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Optional
from xml.etree.ElementTree import Element

from clues.managers import plugin_io
from clues.managers.gridengine import config
from clues.managers.ranges import count_indices

# Grid Engine escapes "<" in all that users write, so they cannot forge or hide a tag.
_ENTRY = re.compile(r"<job_list\b.*?</job_list>", re.DOTALL)
_RANGE = re.compile(r"(\d+)(?:-(\d+))?")


@dataclass
class QstatEntry:
    """One running task, or those waiting tasks of a job that are in the same state."""

    number: str
    state: str
    running: bool
    user: str
    time: int
    slots: int
    tasks: str
    requests: dict[str, str]
    queues: list[str]
    master_queues: list[str]
    environment: str  # a pattern while it waits
    sizes: list[range]  # the numbers of slots that it accepts

    @property
    def copies(self) -> int:
        return count_indices(self.tasks) or 1


class Details(NamedTuple):
    """What only `qstat -j` shows. 0 is none."""

    reservation: int = 0
    not_before: int = 0
    throttle: int = 0


class AdvanceReservation(NamedTuple):
    number: str
    user: str
    start: int
    end: int
    submitted: int
    slots: Counter[str]  # by host


def _sizes(text: str) -> list[range]:
    return [range(int(first), int(last or first) + 1) for first, last in _RANGE.findall(text)]


def _epoch(local: Optional[str]) -> int:
    return int(datetime.fromisoformat(local[:19]).timestamp()) if local else 0


def _qstat(*options: str) -> str:
    text = plugin_io.run("qstat", "-xml", *options, "-u", "*")
    if not re.search(r"</queue_info>.*</job_info>\s*</job_info>\s*$", text, re.DOTALL):
        raise plugin_io.CommandError("qstat did not print a whole list of jobs")
    return text


def entries() -> Iterator[QstatEntry]:
    """The jobs, in the scheduler's order. Each is parsed alone, so a bad one hides no other."""
    # -s overrides any choice of states in the site's sge_qstat file.
    for text in _ENTRY.findall(_qstat("-r", "-s", "prs")):
        with suppress(plugin_io.CommandError, KeyError, ValueError, OverflowError):
            yield _entry(config.parse_xml(text))


def _entry(job: Element) -> QstatEntry:
    def written(element: Element) -> str:
        return (element.text or "").replace("%lt;", "<")

    parallel = job.find("granted_pe")
    if parallel is None:
        parallel = job.find("requested_pe")
    return QstatEntry(
        number=str(int(job.findtext("JB_job_number", ""))),
        state=job.findtext("state", ""),
        running=bool(job.findtext("queue_name")),
        user=job.findtext("JB_owner", ""),
        time=_epoch(job.findtext("JAT_start_time") or job.findtext("JB_submission_time")),
        slots=max(1, int(job.findtext("slots", ""))),
        tasks=job.findtext("tasks", ""),
        requests={request.attrib["name"]: written(request) for request in job.iter("hard_request")},
        queues=[written(queue) for queue in job.iter("hard_req_queue")],
        master_queues=[written(queue) for queue in job.iter("master_hard_req_queue")],
        environment="" if parallel is None else parallel.attrib["name"],
        sizes=[] if parallel is None else _sizes(written(parallel)),
    )


def deferred() -> set[str]:
    """Jobs with a start time in the future, which look like any other in the full list."""
    return set(re.findall(r"<JB_job_number>(\d+)<", _qstat("-s", "ha")))


def details(numbers: Iterable[str]) -> dict[str, Details]:
    """This output holds users' whole environments and is often not XML, so it is only searched."""
    found = {}
    for batch in config.batches(numbers):
        _, *parts = re.split(
            r"<JB_job_number>(\d+)<", plugin_io.run("qstat", "-xml", "-j", ",".join(batch))
        )
        for number, text in zip(parts[::2], parts[1::2]):
            tags = ("JB_ar", "JB_execution_time", "JB_ja_task_concurrency")
            values = (re.search(rf"<{tag}>(\d+)<", text) for tag in tags)
            found[number] = Details(*(int(value[1]) if value else 0 for value in values))
    return found


def reservations() -> Iterator[AdvanceReservation]:
    summary = config.parse_xml(plugin_io.run("qrstat", "-xml", "-u", "*"))
    numbers = [element.text or "" for element in summary.iter("id")]
    for batch in config.batches(numbers):
        text = plugin_io.run("qrstat", "-xml", "-ar", ",".join(batch))
        # A user's resource requests are printed here unescaped.
        for part in re.findall(r"<ar_summary>.*?</ar_summary>", text, re.DOTALL):
            fields = dict(re.findall(r"<(\w+)>([^<]*)</\1>", part)[::-1])
            slots: Counter[str] = Counter()
            for host, count in re.findall(r'queue_instance="[^"@]*@([^"]+)" slots="(\d+)"', part):
                slots[host] += int(count)
            with suppress(KeyError, ValueError, OverflowError):
                times = (_epoch(fields[f"{name}_time"]) for name in ("start", "end", "submission"))
                start, end, submitted = times
                if fields["state"] not in ("x", "d"):  # ended or deleted
                    yield AdvanceReservation(
                        fields["id"], fields["owner"], start, end, submitted, slots
                    )
