"""jobinfo: the queue, and which of its jobs would start if they had nodes.

Long queues repeat a few requests, so each distinct one is translated once.
"""

from __future__ import annotations

import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Optional

from clues.base.nodelist import expand, fold
from clues.managers.job_nodes import is_plain_list
from clues.managers.memory import remembered
from clues.managers.plugin_io import clauses, job_line, joined, sentence
from clues.managers.ranges import count_indices
from clues.managers.slurm import reasons, unlaunched
from clues.managers.slurm.commands import CELL, duration, given, integer, slurm, squeue
from clues.managers.slurm.details import JobDetails, details_of
from clues.managers.slurm.devices import note_shares
from clues.managers.slurm.licences import FreeLicences
from clues.managers.slurm.nodes import NOTES
from clues.managers.slurm.power_saving import power_saving
from clues.managers.slurm.readings import RequestReading, admission
from clues.managers.slurm.request import SlurmRequest
from clues.managers.slurm.shapes import SlurmPart
from clues.managers.slurm.site import SlurmReservation, SlurmSite
from clues.model.jobs import RESERVATION_PREFIX

if TYPE_CHECKING:
    from clues.managers.slurm.hardware import Hardware

_OWN_COLUMNS = (
    *("JobID", "HetJobID", "ArrayJobID", "ArrayTaskID"),
    *("SubmitTime", "EligibleTime", "StartTime", "EndTime", "Dependency", "NodeList"),
)
COLUMNS = (*_OWN_COLUMNS, *(name.replace("_", "-") for name in SlurmRequest._fields))

_STARTED = {"R": "R", "RS": "R", "SI": "R", "S": "R", "ST": "R", "CF": "B"}
_ENDING = {"CG": "it is ending, and Slurm shows it as COMPLETING"}
_TASKS = re.compile(r"[\d,:%-]{1,2000}")
_EXCLUDED = re.compile(r"^(\d+)\|(.+)$", re.MULTILINE)
_FIRST_PASS = 60  # seconds: Slurm's default sched_interval
_A_YEAR = 365 * 86400  # the limit that backfill gives a job which has none
_SOON = 1200  # seconds; no begin time that is further off boots a node


class _Translated(NamedTuple):
    """A request as job lines, without the job's id and time, which differ from job to job.

    Each line is held as two halves: the text before the time, and the text after it.
    """

    state: str
    lines: Sequence[tuple[str, str]]
    licences: str = ""
    # True if all its partitions refuse it. A QOS may still let it in.
    barred: bool = False
    # Of a running job, in seconds: its time limit, and how far past its end Slurm lets it run.
    limit: int = 0
    overtime: float = 0
    held_by: str = ""


_UNREADABLE = _Translated("H", [("1;False", "")])
_NO_DETAILS = JobDetails()
_ELIGIBLE = _OWN_COLUMNS.index("EligibleTime")


def jobinfo(_: Sequence[str] = ()) -> Iterator[str]:
    site = SlurmSite()
    with remembered(NOTES) as notes:
        any_hidden = bool(notes.get("any_hidden"))
    # Where Slurm sees every node it chooses for itself, and we need only a job's rough shape.
    schedulable = power_saving(site).schedulable
    queue = _SlurmQueue(squeue(COLUMNS, "--sort=-p,i"), site, any_hidden or not schedulable)
    yield from queue.job_lines()
    yield from queue.reservation_lines()
    if site.release < "24.11":
        note_shares(queue.jobs_with_gpu_shares())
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


def array_size(tasks: str) -> tuple[int, int]:
    """How many tasks `1-9:2,20%3` names, and how many may run at once (0 for all)."""
    ranges, _, throttle = tasks.partition("%")
    return count_indices(ranges) or 1, integer(throttle)


class _SlurmQueue:
    def __init__(self, rows: Sequence[str], site: SlurmSite, we_choose: bool) -> None:
        own = len(_OWN_COLUMNS)
        self._rows = [cells for row in rows if len(cells := row.split(CELL, own)) > own]
        self._site, self._we_choose = site, we_choose
        self._licences = FreeLicences(site.now)
        self.wants_nodes = False  # whether any of the job lines so far does

    def nodes_of_suspended_jobs(self) -> list[str]:
        lists = {row[-2] for row in self._rows if row[-1].startswith((f"S{CELL}", f"ST{CELL}"))}
        return sorted({name for names in lists for name in expand(given(names))})

    def started_jobs(self) -> set[str]:
        """Of a heterogeneous job only the first part, which has the batch script."""
        rows = (row for row in self._rows if row[-1].startswith((f"R{CELL}", f"S{CELL}")))
        return {job for job, leader, *_ in rows if integer(leader) in (0, integer(job))}

    def jobs_with_gpu_shares(self) -> Iterator[tuple[str, str]]:
        """The nodes of each that has started, and what it has on each of them."""
        per_node = SlurmRequest._fields.index("tres_per_node")
        for *_, nodes, asked in (row for row in self._rows if row[-2]):
            if given(nodes) and ("shard" in asked or "mps" in asked):
                yield nodes, "".join(asked.split(CELL)[per_node : per_node + 1])

    def job_lines(self) -> Iterator[str]:
        kinds: dict[tuple[str, str, int, bool, JobDetails], _Translated] = {}
        choosing = [row for row in self._rows if self._may_boot_nodes(row)]
        excluded, details = self._excluded_nodes() if choosing else {}, self._details(choosing)
        for row in self._rows:
            job, leader, array, tasks, submitted, eligible, started, ends, after, nodes, asked = row
            begin = self._begin(eligible, started, asked)
            mixed = leader.isdecimal() and leader != "0"
            own = details.get(job, _NO_DETAILS)
            if own.switch_wait and integer(eligible) + own.switch_wait < self._site.now:
                own = own._replace(switch_wait=0)
            key = asked, excluded.get(job, ""), begin, mixed, own
            kind = kinds.get(key)
            if kind is None:
                kind = kinds[key] = self._kind(*key)
            state, more, held_by = kind.state, "", kind.held_by
            # Until the scheduler's first pass, a job's reason may say only that it lacks nodes.
            if state in "QL" and (given(after) or (kind.barred and self._is_new(submitted))):
                state, held_by = "H", "its partitions do not seem to admit it"
            if given(after) and asked.startswith("PD"):
                held_by = _with_dependency(kind.held_by, after)
            if state in "QL" and (tasks != "N/A" or kind.licences):
                copies = self._copies(array, tasks)
                lacking = "a free licence" if copies else "other tasks of its array to end"
                if copies and kind.licences and state == "Q":
                    request = str(zlib.crc32(repr(kind.lines).encode()))
                    copies = self._licences.take(request, kind.licences, copies)
                if not copies:
                    state, held_by = "H", held_by or f"it waits for {lacking}"
                elif copies > 1:
                    more = f";job_count={copies}"
            if state == "Q":
                self.wants_nodes = True
            elif state == "R":
                more = _running_time(kind, started, ends)
            if state in "RB" and given(nodes) and is_plain_list(nodes):
                more += f";job_nodes={nodes}"
            if mixed:
                more += f";job_known_as={leader} {leader}+{integer(job) - int(leader)} {job}"
            elif tasks != "N/A":
                more += _array_name(array, tasks)
            if held_by:
                more += f";job_held_by={held_by}"
            if state not in "RB" and self._is_an_estimate(started, eligible):
                more += f";job_expected_start={started}"
            name = leader if mixed else job
            stamp = started if state in "RB" and started.isdecimal() else submitted
            for size, spec in kind.lines:
                yield f"slurm;{name};{state};{size};{stamp}{spec}{more}"
        self._licences.save()

    def reservation_lines(self) -> Iterator[str]:
        """Lines for reservations. Each node is asked for alone, so a broken one blocks no other."""
        for each in self._site.reservations:
            name = RESERVATION_PREFIX + each.name
            if each.end <= self._site.now:
                continue
            if unbooted := _why_it_boots_nothing(each):
                spec = clauses({"job_reservation": True, "job_held_by": unbooted})
                yield job_line("slurm", name, "H", 1, 0, spec)
            else:
                fields = {"hostname": fold(each.nodes), "job_count": len(each.nodes)}
                flags = {"job_exclusive": True, "job_reservation": True}
                spec = clauses({**fields, **flags, "job_not_before": each.start})
                yield job_line("slurm", name, "Q", 1, each.start, spec)

    def _begin(self, eligible: str, started: str, asked: str) -> int:
        """When a deferred job may start, or 0 if it is not deferred.

        Slurm may show the expected start time before it sets the reason to BeginTime.
        """
        ahead = eligible == started and integer(eligible) > self._site.now
        return integer(eligible) if ahead or asked.startswith(f"PD{CELL}BeginTime{CELL}") else 0

    def _is_an_estimate(self, started: str, eligible: str) -> bool:
        """Backfill expects a job with no time limit to run for a year, which tells nothing."""
        now = self._site.now
        return started != eligible and now < integer(started) < now + _A_YEAR / 2

    def _is_new(self, submitted: str) -> bool:
        return self._site.now < integer(submitted) + _FIRST_PASS

    def _excluded_nodes(self) -> dict[str, str]:
        """Older releases show `--exclude` only in the other kind of format."""
        if self._site.release >= "24.11":
            return {}
        output = slurm(
            "squeue", "--all", "--noheader", "--states=PENDING", "--sort=i", "-o", "%A|%x"
        )
        return dict(_EXCLUDED.findall(output))

    def _may_boot_nodes(self, row: Sequence[str]) -> bool:
        return row[-1].startswith("PD") and (
            self._we_choose or self._site.now < integer(row[_ELIGIBLE]) < self._site.now + _SOON
        )

    def _details(self, rows: Sequence[Sequence[str]]) -> dict[str, JobDetails]:
        """Of those jobs that want nodes. The reason is left out, since it keeps changing."""
        wanting = {}
        for asked in {row[-1] for row in rows}:
            cells = asked.split(CELL)
            if len(cells) == len(SlurmRequest._fields):
                with suppress(ValueError):
                    if admission(self._site, SlurmRequest(*cells)).state != "H":
                        wanting[asked] = CELL.join(cells[2:])
        return details_of({row[0]: wanting[row[-1]] for row in rows if row[-1] in wanting})

    def _copies(self, array: str, tasks: str) -> int:
        """How many tasks of this row its throttle lets start now."""
        copies, throttle = array_size(tasks)
        return max(0, min(copies, throttle - self._started_tasks[array])) if throttle else copies

    @cached_property
    def _hardware(self) -> Hardware:
        # It brings in the daemon's placement, which a poll that boots nothing need not load.
        from clues.managers.slurm.hardware import Hardware

        return Hardware(self._site)

    @cached_property
    def _started_tasks(self) -> Counter[str]:
        return Counter(row[2] for row in self._rows if not row[-1].startswith("PD"))

    def _kind(
        self, asked: str, excluded: str, begin: int, mixed: bool, details: JobDetails
    ) -> _Translated:
        cells = asked.split(CELL)
        if len(cells) != len(SlurmRequest._fields):
            return _UNREADABLE
        try:
            request = SlurmRequest(*cells)
            if request.StateCompact == "PD":
                return self._pending(request, excluded, begin, mixed, details)
            parts = RequestReading(self._site, None, request, details, mixed).parts(
                [request.Partition]
            )
            state = _STARTED.get(request.StateCompact, "H")
            if state != "R":
                held_by = _ENDING.get(request.StateCompact, _told(request)) if state == "H" else ""
                return _Translated(state, _lines(request, parts, {}), held_by=held_by)
            # A suspended job's clock stands still, so nobody can tell when it will end.
            limit = 0 if request.StateCompact == "S" else duration(request.TimeLimit)
            lines = _lines(request, parts, {"job_walltime": None})
            overtime = self._site.overtime(request.Partition)
            return _Translated(state, lines, limit=limit, overtime=overtime)
        except (ValueError, IndexError, ArithmeticError):  # one odd job must not hide the others
            return _UNREADABLE

    def _pending(
        self, request: SlurmRequest, excluded: str, begin: int, mixed: bool, details: JobDetails
    ) -> _Translated:
        site = self._site
        state, partitions, barred = admission(site, request)
        if request.Reason == "Reservation" and self._awaits_its_reservation(request):
            state = "H"
        hardware = self._hardware if state in "QL" and (self._we_choose or begin) else None
        unwanted = expand(excluded or given(request.ExcNodes)) if state in "QL" else []
        parts = RequestReading(site, hardware, request, details, mixed, unwanted).parts(partitions)
        fields: dict[str, object] = {}
        if state in "QL":
            allowed, avoided = self._allowed(request, begin, request.least_time)
            if allowed is not None and not given(request.ReqNodes):
                fields["hostname"] = fold(allowed)
            if avoided:  # of two clauses with one name, the last counts
                fields["job_avoid"] = fold(avoided.union(unwanted))
            fields["job_not_before"] = begin or None
        licences = given(request.Licenses) if begin <= site.now else ""
        held_by = _told(request) if state != "Q" or reasons.is_worth_telling(request.Reason) else ""
        return _Translated(state, _lines(request, parts, fields), licences, barred, held_by=held_by)

    def _awaits_its_reservation(self, request: SlurmRequest) -> bool:
        names = given(request.Reservation).split(",")
        own = [each for each in self._site.reservations if each.name in names]
        return bool(own) and not any(each.start <= self._site.now < each.end for each in own)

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


def _told(request: SlurmRequest) -> str:
    if given(request.Reason):
        return joined(sentence(f"Slurm gives the reason {request.Reason}"))
    return "" if request.StateCompact == "PD" else joined(f"its state is {request.StateCompact}")


def _with_dependency(told: str, after: str) -> str:
    """Slurm names the dependency as the reason only after its first look at the job."""
    told = told if "Dependency" in told or "Held" in told else "Slurm gives the reason Dependency"
    return joined(sentence(f"{told}, and it depends on {after}"))


def _array_name(array: str, tasks: str) -> str:
    """The clause with the id that squeue prints for one task, or for those that still wait."""
    if not _TASKS.fullmatch(tasks):
        return f";job_known_as={array}"
    return f";job_known_as={array}_{tasks if tasks.isdecimal() else f'[{tasks}]'}"


def _why_it_boots_nothing(reservation: SlurmReservation) -> str:
    if reservation.is_ours:
        return "clues made it, to empty these nodes for a shed"
    if "MAINT" in reservation.flags:
        return "it is for maintenance"
    if "TIME_FLOAT" in reservation.flags:
        return "it has the flag TIME_FLOAT, so it never begins"
    return "" if reservation.nodes else "it has no nodes"


def _running_time(kind: _Translated, started: str, ends: str) -> str:
    """The clause that says how long after its start Slurm will end a job, if that is known.

    Its end is later than its limit says if it has been suspended, or has waited for a prolog.
    """
    if kind.limit in (0, _A_YEAR) or kind.overtime == math.inf:
        return ""
    allowed = integer(ends) - integer(started) if started.isdecimal() else 0
    return f";job_walltime={(allowed if allowed > 0 else kind.limit) + kind.overtime:.0f}"


def _lines(
    request: SlurmRequest, parts: Sequence[SlurmPart], fields: Mapping[str, object]
) -> list[tuple[str, str]]:
    facts = {"job_user": request.UserName, "job_walltime": duration(request.TimeLimit) or None}
    return [_halves(part, clauses({**facts, **fields})) for part in parts]


def _halves(part: SlurmPart, more: Sequence[str]) -> tuple[str, str]:
    """`VNODES;False` and `;SPEC`, with the text made safe."""
    cells = job_line("", "", "", part.vnodes, 0, [*part.spec, *more]).split(";", 6)
    return f"{cells[3]};{cells[4]}", f";{cells[6]}"
