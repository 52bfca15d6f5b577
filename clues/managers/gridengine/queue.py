"""Reads jobs from `qstat`, and advance reservations from `qrstat`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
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
_QUEUE = re.compile(r"<Queue-List>\s*<name>([^<]*)<(.*?)</Queue-List>", re.DOTALL)
_RANGE = re.compile(r"(\d+)(?:-(\d+))?")
_LATEST = 10**11  # seconds: the year 5138
_PREDECESSORS = ("predecessor_jobs", "ad_predecessor_jobs")
_TIMES = ("JAT_start_time", "JB_submission_time", "JAT_submission_time")
# A reservation's slots, up to Open Cluster Scheduler 9.0 and after it.
_GRANTED = re.compile(r'queue_instance(?:="|>)[^"@<]*@([^"<]+)(?:" slots="|<[^<]*<slots>)(\d+)')


@dataclass
class QstatEntry:
    """One running task, or those waiting tasks of a job that are in the same state."""

    number: str
    state: str
    host: str  # of its master task; nothing while it waits
    user: str
    time: int
    slots: int
    tasks: str
    requests: dict[str, str]
    queues: list[str]
    master_queues: list[str]
    environment: str  # a pattern while it waits
    sizes: list[range]  # the numbers of slots that it accepts
    project: str
    # Open Cluster Scheduler's `-scope` adds these to `requests`.
    master_requests: dict[str, str]
    slave_requests: dict[str, str]
    predecessors: Sequence[str] = ()  # the jobs of its -hold_jid that have not ended

    @property
    def running(self) -> bool:
        return bool(self.host)

    @property
    def may_span_hosts(self) -> bool:
        return bool(self.environment) and self.slots > 1

    @property
    def held(self) -> bool:
        """By a hold or a dependency, an error, or a deletion. Any other state may want hosts."""
        return bool(set(self.state) & set("hEd"))

    def requests_of(self, master: bool) -> dict[str, str]:
        return self.requests | (self.master_requests if master else self.slave_requests)

    @property
    def copies(self) -> int:
        return count_indices(self.tasks) or 1


class Details(NamedTuple):
    """What only `qstat -j` shows. 0 is none."""

    reservation: int = 0
    not_before: int = 0
    throttle: int = 0
    checkpointing: str = ""


class AdvanceReservation(NamedTuple):
    number: str
    user: str
    start: int
    end: int
    submitted: int
    slots: Counter[str]  # by host
    name: str = ""


def _sizes(text: str) -> list[range]:
    return [range(int(first), int(last or first) + 1) for first, last in _RANGE.findall(text)]


def _epoch(text: Optional[str]) -> int:
    """By version, a time is a local date, or seconds, milliseconds or microseconds since 1970."""
    if not text or text.isdecimal():
        count = int(text or 0)
        while count > _LATEST:
            count //= 1000
        return count
    return int(datetime.fromisoformat(text[:19]).timestamp())


def _qstat(*options: str) -> str:
    text = plugin_io.run("qstat", "-xml", *options, "-u", "*")
    if not re.search(r"</queue_info>.*</job_info>\s*</job_info>\s*$", text, re.DOTALL):
        raise plugin_io.CommandError("qstat did not print a whole list of jobs")
    return text


def entries() -> Iterator[QstatEntry]:
    """The jobs, in the scheduler's order. Each is parsed alone, so a bad one hides no other."""
    # -s overrides any choice of states in the site's sge_qstat file. -ext shows the project but
    # hides the time, which -pri brings back.
    for text in _ENTRY.findall(_qstat("-r", "-ext", "-pri", "-s", "prs")):
        with suppress(plugin_io.CommandError, KeyError, ValueError, OverflowError):
            yield _entry(config.parse_xml(text))


def _entry(job: Element) -> QstatEntry:
    def written(element: Element) -> str:
        return (element.text or "").replace("%lt;", "<")

    def requests(tag: str) -> dict[str, str]:
        return {request.attrib["name"]: written(request) for request in job.iter(tag)}

    def queues(tag: str) -> list[str]:
        return [written(queue) for queue in job.iter(tag)]

    parallel = job.find("granted_pe")
    if parallel is None:
        parallel = job.find("requested_pe")
    return QstatEntry(
        number=str(int(job.findtext("JB_job_number", ""))),
        state=job.findtext("state", ""),
        host=_host_of(job.findtext("queue_name", "")),
        user=job.findtext("JB_owner", ""),
        time=_epoch(next(filter(None, map(job.findtext, _TIMES)), None)),
        slots=max(1, int(job.findtext("slots", ""))),
        tasks=job.findtext("tasks", ""),
        requests=requests("hard_request"),
        queues=queues("slave_hard_req_queue") or queues("hard_req_queue"),
        master_queues=queues("master_hard_req_queue"),
        environment="" if parallel is None else parallel.attrib["name"],
        sizes=[] if parallel is None else _sizes(written(parallel)),
        project=job.findtext("JB_project", ""),
        master_requests=requests("master_hard_request"),
        slave_requests=requests("slave_hard_request"),
        predecessors=[written(each) for tag in _PREDECESSORS for each in job.iter(tag)],
    )


def _host_of(instance: str) -> str:
    return instance.rpartition("@")[2]


def hosts_of_tasks() -> dict[tuple[str, str], set[str]]:
    """All hosts of each running task, by its job's number and its index in the array, if any.

    The full format lists a task once under each queue instance in which it has slots.
    """
    found: dict[tuple[str, str], set[str]] = {}
    for instance, listing in _QUEUE.findall(_qstat("-f", "-ne", "-s", "rs")):
        for text in _ENTRY.findall(listing):
            fields = dict(re.findall(r"<(JB_job_number|tasks)>(\d+)<", text))
            task = fields.get("JB_job_number", ""), fields.get("tasks", "")
            found.setdefault(task, set()).add(_host_of(instance))
    return found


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
            tags = ("JB_ar", "JB_execution_time", "JB_ja_task_concurrency", "JB_checkpoint_name")
            values = (re.search(rf"<{tag}>([^<]*)<", text) for tag in tags)
            booking, start, throttle, checkpointing = (v[1] if v else "" for v in values)
            with suppress(ValueError, OverflowError):
                found[number] = Details(
                    int(booking or 0), _epoch(start), int(throttle or 0), checkpointing
                )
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
            for host, count in _GRANTED.findall(part):
                slots[host] += int(count)
            with suppress(KeyError, ValueError, OverflowError):
                times = (_epoch(fields[f"{name}_time"]) for name in ("start", "end", "submission"))
                start, end, submitted = times
                if fields["state"] not in ("x", "d"):  # ended or deleted
                    yield AdvanceReservation(
                        fields["id"],
                        fields["owner"],
                        start,
                        end,
                        submitted,
                        slots,
                        fields.get("name", ""),
                    )
