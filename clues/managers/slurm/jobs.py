"""jobinfo: the queue, and which of its jobs would start if they had nodes.

Long queues repeat a few requests, so each distinct one is translated once.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Optional

from clues.base.nodelist import expand, fold
from clues.managers.memory import remembered
from clues.managers.plugin_io import clauses, job_line
from clues.managers.ranges import count_indices
from clues.managers.slurm import unlaunched
from clues.managers.slurm.commands import CELL, duration, given, integer, slurm, squeue
from clues.managers.slurm.nodes import NOTES
from clues.managers.slurm.offers import PARTITION_KEYWORD
from clues.managers.slurm.power_saving import power_saving
from clues.managers.slurm.shapes import Size, SlurmPart, SlurmRequest, parts_of
from clues.managers.slurm.site import SlurmSite

_OWN_COLUMNS = (
    *("JobID", "HetJobID", "ArrayJobID", "ArrayTaskID"),
    *("SubmitTime", "EligibleTime", "StartTime", "Dependency", "NodeList"),
)
COLUMNS = (*_OWN_COLUMNS, *(name.replace("_", "-") for name in SlurmRequest._fields))

_STARTED = {"R": "R", "RS": "R", "SI": "R", "S": "R", "ST": "R", "CF": "B"}
_WANTS_NODES = re.compile(
    "(None|Resources|Priority|BeginTime|NodeDown|WaitingForScheduling|SchedDefer)$"
    "|ReqNodeNotAvail|Nodes required for job are DOWN"
)
# Slurm checks limits on resources only once it has found nodes, and those on jobs or time before.
_LIMIT = re.compile(r"QOS(Grp|Max|Min|Resource)|Assoc|Max\w+Per(Account|Acct)|AccountingPolicy")
_ALWAYS_SHOWN = re.compile("Jobs|(?<!Per)JobLimit|Wall|TimeLimit")
_EXCLUDED = re.compile(r"^(\d+)\|(.+)$", re.MULTILINE)
_FIRST_PASS = 60  # seconds: Slurm's default sched_interval
_LONGEST_NODE_LIST = 20_000  # a spec has a limit, and can do without
_SOON = 1200  # seconds; no begin time that is further off boots a node


class _Translated(NamedTuple):
    """A request as job lines, without the job's id and time, which differ from job to job.

    Each line is held as two halves: the text before the time, and the text after it.
    """

    state: str
    lines: Sequence[tuple[str, str]]
    licences: str = ""
    # True if all its partitions refuse it. A QOS or --time-min may still let it in.
    barred: bool = False


_UNREADABLE = _Translated("H", [("1;False", "")])


def jobinfo(_: Sequence[str] = ()) -> Iterator[str]:
    site = SlurmSite()
    with remembered(NOTES) as notes:
        any_hidden = bool(notes.get("any_hidden"))
    # Where Slurm sees every node it chooses for itself, and we need only a job's rough shape.
    schedulable = power_saving(site).schedulable
    queue = _SlurmQueue(squeue(COLUMNS, "--sort=-p,i"), site, any_hidden or not schedulable)
    yield from queue.job_lines()
    yield from queue.reservation_lines()
    suspended = queue.nodes_of_suspended_jobs()
    # With GANG, Slurm suspends jobs by itself, and may resume them before the next poll.
    suspends = (
        suspended or notes.get("unlaunched") or "GANG" in site.settings.get("PreemptMode", "")
    )
    started = queue.started_jobs() if schedulable and suspends else set()
    interactive = started.intersection(notes.get("interactive", ()))
    found = unlaunched.survey(started - interactive)
    with remembered(NOTES) as notes:
        notes.update(suspended=suspended, queued=queue.wants_nodes, unlaunched=found.unlaunched)
        notes["interactive"] = sorted([*interactive, *found.interactive])


def pending_state(reason: str) -> str:
    if _WANTS_NODES.match(reason):
        return "Q"
    return "L" if _LIMIT.match(reason) and not _ALWAYS_SHOWN.search(reason) else "H"


def array_size(tasks: str) -> tuple[int, int]:
    """How many tasks `1-9:2,20%3` names, and how many may run at once (0 for all)."""
    ranges, _, throttle = tasks.partition("%")
    return count_indices(ranges) or 1, integer(throttle)


class _SlurmQueue:
    def __init__(self, rows: Sequence[str], site: SlurmSite, we_choose: bool) -> None:
        own = len(_OWN_COLUMNS)
        self._rows = [cells for row in rows if len(cells := row.split(CELL, own)) > own]
        self._site, self._we_choose = site, we_choose
        self.wants_nodes = False  # whether any of the job lines so far does

    def nodes_of_suspended_jobs(self) -> list[str]:
        lists = {row[-2] for row in self._rows if row[-1].startswith((f"S{CELL}", f"ST{CELL}"))}
        return sorted({name for names in lists for name in expand(given(names))})

    def started_jobs(self) -> set[str]:
        """Of a heterogeneous job only the first part, which has the batch script."""
        rows = (row for row in self._rows if row[-1].startswith((f"R{CELL}", f"S{CELL}")))
        return {job for job, leader, *_ in rows if integer(leader) in (0, integer(job))}

    def job_lines(self) -> Iterator[str]:
        kinds: dict[tuple[str, str, int, bool], _Translated] = {}
        excluded = self._excluded_nodes()
        for row in self._rows:
            job, leader, array, tasks, submitted, eligible, started, after, nodes, asked = row
            begin = self._begin(eligible, started, asked)
            mixed = leader.isdecimal() and leader != "0"
            key = asked, excluded.get(job, ""), begin, mixed
            kind = kinds.get(key)
            if kind is None:
                kind = kinds[key] = self._kind(job, *key)
            state, more = kind.state, ""
            # Until the scheduler's first pass, a job's reason may say only that it lacks nodes.
            if state in "QL" and (given(after) or (kind.barred and self._is_new(submitted))):
                state = "H"
            if state in "QL" and (tasks != "N/A" or kind.licences):
                copies = self._copies(array, tasks, kind.licences if state == "Q" else "")
                if not copies:
                    state = "H"
                elif copies > 1:
                    more = f";job_count={copies}"
            if state == "Q":
                self.wants_nodes = True
            elif state == "B" and given(nodes) and len(nodes) < _LONGEST_NODE_LIST:
                more = f";job_nodes={nodes}"
            name = leader if mixed else job
            stamp = started if state in "RB" and started.isdecimal() else submitted
            for size, spec in kind.lines:
                yield f"slurm;{name};{state};{size};{stamp}{spec}{more}"

    def reservation_lines(self) -> Iterator[str]:
        """Lines for reservations. Each node is asked for alone, so a broken one blocks no other."""
        for each in self._site.reservations:
            if (
                each.nodes
                and each.end > self._site.now
                and not each.flags & {"MAINT", "TIME_FLOAT"}
            ):
                fields = {"hostname": fold(each.nodes), "job_count": len(each.nodes)}
                flags = {"job_exclusive": True, "job_reservation": True}
                spec = clauses({**fields, **flags, "job_not_before": each.start})
                yield job_line("slurm", f"reservation:{each.name}", "Q", 1, each.start, spec)

    def _begin(self, eligible: str, started: str, asked: str) -> int:
        """When a deferred job may start, or 0 if it is not deferred.

        Slurm may show the expected start time before it sets the reason to BeginTime.
        """
        ahead = eligible == started and integer(eligible) > self._site.now
        return integer(eligible) if ahead or asked.startswith(f"PD{CELL}BeginTime{CELL}") else 0

    def _is_new(self, submitted: str) -> bool:
        return self._site.now < integer(submitted) + _FIRST_PASS

    def _excluded_nodes(self) -> dict[str, str]:
        """Older releases show `--exclude` only in the other kind of format."""
        pending = (row for row in self._rows if row[-1].startswith("PD"))
        if self._site.release >= "24.11" or not any(map(self._may_boot_nodes, pending)):
            return {}
        output = slurm(
            "squeue", "--all", "--noheader", "--states=PENDING", "--sort=i", "-o", "%A|%x"
        )
        return dict(_EXCLUDED.findall(output))

    def _may_boot_nodes(self, row: Sequence[str]) -> bool:
        eligible = integer(row[_OWN_COLUMNS.index("EligibleTime")])
        return self._we_choose or self._site.now < eligible < self._site.now + _SOON

    def _copies(self, array: str, tasks: str, licences: str) -> int:
        """How many tasks of this row could start now."""
        copies, throttle = array_size(tasks)
        if throttle:
            copies = max(0, min(copies, throttle - self._started_tasks[array]))
        return self._site.take_licences(licences, copies) if licences and copies else copies

    @cached_property
    def _started_tasks(self) -> Counter[str]:
        return Counter(row[2] for row in self._rows if not row[-1].startswith("PD"))

    def _kind(self, job: str, asked: str, excluded: str, begin: int, mixed: bool) -> _Translated:
        cells = asked.split(CELL)
        if len(cells) != len(SlurmRequest._fields):
            return _UNREADABLE
        try:
            return self._translate(job, SlurmRequest(*cells), excluded, begin, mixed)
        except (ValueError, IndexError):  # one odd job must not hide the others
            return _UNREADABLE

    def _translate(
        self, job: str, request: SlurmRequest, excluded: str, begin: int, mixed: bool
    ) -> _Translated:
        site, size, seconds = self._site, Size(request, mixed), duration(request.TimeLimit)
        pending = request.StateCompact == "PD"
        state = (
            pending_state(request.Reason) if pending else _STARTED.get(request.StateCompact, "H")
        )
        partitions = request.Partition.split(",")
        usable = site.open_partitions(partitions, size.nodes, seconds) if pending else partitions
        if pending and len(partitions) > 1:
            # The reason is that of whichever partition was tried last.
            up = site.open_partitions(partitions, nodes=0, seconds=0)
            if not up:
                state = "H"
            elif usable and request.Reason.startswith("Partition"):
                state = "Q"
            partitions = usable or up or partitions
        fields: dict[str, object] = {"queues": partitions}
        most_nodes = size.nodes if not pending else 0
        if state in "QL":
            allowed, avoided = self._allowed(request, begin, seconds)
            avoided.update(expand(excluded or given(request.ExcNodes)))
            if allowed is not None and not size.required:
                fields["hostname"] = fold(allowed)
            fields.update(job_avoid=fold(avoided), job_not_before=begin or None)
            if size.stretches:
                most_nodes = integer(request.NumNodes)
                if self._we_choose or begin:
                    most_nodes = site.most_nodes(job, most_nodes)
            if len(partitions) > 1 and size.vnodes > 1 and not size.constraint.one_of:
                fields["job_same_keyword"] = [PARTITION_KEYWORD + name for name in partitions]
        fields.update(job_user=request.UserName, job_walltime=seconds or None)
        if most_nodes:
            most_nodes = max(most_nodes, size.nodes)
        parts = parts_of(request, size, most_nodes, site.consumables)
        licences = given(request.Licenses) if begin <= site.now else ""
        lines = [_halves(part, clauses(fields)) for part in parts]
        return _Translated(state, lines, licences, barred=not usable)

    def _allowed(
        self, request: SlurmRequest, begin: int, seconds: int
    ) -> tuple[Optional[set[str]], set[str]]:
        """The only nodes that the job may use, if any are named, and those that it may not."""
        names = given(request.Reservation).split(",")
        own = [each for each in self._site.reservations if each.name in names]
        inside = {node for each in own for node in each.nodes}
        avoided = self._site.reserved(begin, seconds) - inside
        if request.exclusivity in ("USER", "MCS"):
            lists = (nodes for user, nodes in self._users_nodes if user != request.UserName)
            avoided.update(node for nodes in lists for node in expand(nodes))
        confined = inside and not any(each.flags & {"FLEX", "ANY_NODES"} for each in own)
        return inside if confined else None, avoided

    @cached_property
    def _users_nodes(self) -> set[tuple[str, str]]:
        user = SlurmRequest._fields.index("UserName")
        return {(row[-1].split(CELL)[user], row[-2]) for row in self._rows if given(row[-2])}


def _halves(part: SlurmPart, more: Sequence[str]) -> tuple[str, str]:
    """`VNODES;False` and `;SPEC`, with the text made safe."""
    cells = job_line("", "", "", part.vnodes, 0, [*part.spec, *more]).split(";", 6)
    return f"{cells[3]};{cells[4]}", f";{cells[6]}"
