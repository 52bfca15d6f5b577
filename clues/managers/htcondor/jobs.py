"""The lines of jobinfo, and schedule."""

from __future__ import annotations

import hashlib
import re
import time
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Optional

from clues.managers import plugin_io
from clues.managers.allowance import Allowance
from clues.managers.each import for_each
from clues.managers.htcondor.machines import resource
from clues.managers.htcondor.matching import matcher
from clues.managers.htcondor.policy import note_waiting_groups
from clues.managers.job_nodes import node_list
from clues.managers.memory import answers, remembered

_IDLE, _HELD, _ON_A_MACHINE = 1, 5, (2, 6, 7)
_PARALLEL, _NEEDS_NO_MACHINE = 11, (7, 9, 12)  # universes: scheduler, grid and local
_CLAIMING_TIME = 20  # seconds from a match to the job's start, when its slot already looks taken
_LEAST_PREPARATION = 300  # seconds; a deferred job that is not matched by its time never runs
_LONG_WAIT = 300  # seconds, after which the job may be waiting for something that we cannot judge

_NUMBERS = """ClusterId ProcId JobStatus JobUniverse QDate JobCurrentStartDate LastMatchTime
    EnteredCurrentStatus AutoClusterId MinHosts RequestCpus DeferralTime DeferralPrepTime
    DeferralWindow AllowedExecuteDuration AllowedJobDuration TotalSubmitProcs
    JobMaterializeNextProcId JobMaterializeLimit JobMaterializePaused""".split()  # noqa: SIM905
_TEXTS = (
    *("Owner", "AccountingGroup", "ConcurrencyLimits", "Requirements"),
    *("RemoteHost", "AllRemoteHosts", "HoldReason"),
)


@dataclass
class CondorJob:
    schedd: str
    prefix: str  # tells the jobs of several schedds apart
    numbers: dict[str, float]  # without those that are not positive numbers
    user: str
    account: str
    limits: dict[str, float]
    requirements: str
    slots: str  # those on which it runs, as in `slot1@n1,slot1_2@n2`
    hold_reason: str = ""

    def __getitem__(self, name: str) -> int:
        return int(self.numbers.get(name, 0))

    @property
    def id(self) -> str:
        return f"{self['ClusterId']}.{self['ProcId']}"

    @property
    def cluster(self) -> str:
        return f"{self.prefix}{self['ClusterId']}"

    @property
    def name(self) -> str:
        """The job's id in jobinfo. All procs of a parallel job share one, as parts of one job."""
        return self.cluster if self["JobUniverse"] == _PARALLEL else self.prefix + self.id

    @property
    def wanted_from(self) -> int:
        """When a deferred job needs its machine. For other jobs it is long ago."""
        return self["DeferralTime"] - max(self["DeferralPrepTime"], _LEAST_PREPARATION)

    def machines(self, known: Container[str]) -> set[str]:
        names = (slot.rpartition("@")[2] for slot in self.slots.split(","))
        return {name for name in names if name in known}

    def has_waited_long(self, now: float) -> bool:
        since = max(self["EnteredCurrentStatus"] or self["QDate"], self.wanted_from)
        return now - since >= _LONG_WAIT

    def wants_machine(self, now: float) -> bool:
        if self["DeferralTime"] and now >= self["DeferralTime"] + self["DeferralWindow"]:
            return False  # it has missed its time, so its Requirements are false for good
        return self["JobStatus"] == _IDLE and not 0 <= now - self["LastMatchTime"] < _CLAIMING_TIME

    @property
    def question(self) -> str:
        """A cache key that is the same for all jobs that match the same machines."""
        requests = [pair for pair in self.numbers.items() if pair[0].startswith("Request")]
        autocluster = self.numbers.get("AutoClusterId", self.cluster), self["JobUniverse"]
        key = repr((self.schedd, self.user, self.account, autocluster, requests, self.requirements))
        return hashlib.sha256(key.encode()).hexdigest()[:24]


def _schedds() -> list[str]:
    schedds = sorted(plugin_io.run("condor_status", "-schedd", "-af", "Name").split())
    if not schedds:
        raise plugin_io.CommandError("the collector lists no schedd")
    return schedds


def schedule(_: Sequence[str]) -> None:
    """Has each schedd ask for a negotiation cycle, which a new machine does not start by itself."""

    def ask(schedd: str) -> None:
        plugin_io.run("condor_reschedule", "-name", schedd)

    for_each(_schedds(), ask)


def read_jobs(resources: Sequence[str]) -> Iterator[CondorJob]:
    # Each schedd is asked, because `condor_q -global` skips those that the collector last saw
    # empty.
    schedds = _schedds()
    names = [*_NUMBERS, *(f"Request{name}" for name in resources)]
    # A user can set any attribute to any text. So HTCondor turns each into a number or escapes it.
    columns = [*(f"real({name})" for name in names), *(f"unparse({name})" for name in _TEXTS)]
    for schedd in schedds:
        prefix = f"{schedd}#" if len(schedds) > 1 else ""
        text = plugin_io.run("condor_q", "-allusers", "-name", schedd, "-af:t", *columns)
        rows = [line.split("\t") for line in text.split("\n") if line]
        jobs = [_job(schedd, prefix, names, row) for row in rows if len(row) == len(columns)]
        if rows and not jobs:
            raise plugin_io.CommandError(f"cannot read the output of condor_q: {text[:80]!r}")
        yield from jobs


def _job(schedd: str, prefix: str, names: Sequence[str], row: Sequence[str]) -> CondorJob:
    *cells, owner, account, limits, requirements, slot, all_slots, held = row
    numbers = {name: value for name, cell in zip(names, cells) if (value := _positive(cell))}
    costs = re.findall(r"([\w.]+)(?::([\d.]+))?", limits.lower()) if limits[:1] == '"' else []
    units = {name: _positive(cost) or 1 for name, cost in costs}
    slots = ",".join(text.strip('"') for text in (slot, all_slots) if text[:1] == '"')
    user, account = owner.strip('"'), account.strip('"')
    reason = held[1:-1].replace('\\"', '"') if held[:1] == '"' else ""
    return CondorJob(schedd, prefix, numbers, user, account, units, requirements, slots, reason)


def _positive(text: str) -> Optional[float]:
    try:
        value = float(text)
    except ValueError:
        return None
    return min(value, 1e15) if value > 0 else None


def jobinfo(_: Sequence[str]) -> Iterator[str]:
    with remembered("machines") as inventory:
        resources = sorted({name for record in inventory.values() for name in record["resources"]})
    jobs = [job for job in read_jobs(resources) if job["JobUniverse"] not in _NEEDS_NO_MACHINE]
    now = time.time()
    waiting = {job.prefix + job.id: job.question for job in jobs if job.wants_machine(now)}
    asked = [(job, waiting[job.prefix + job.id]) for job in jobs if job.prefix + job.id in waiting]
    examples = {question: job for job, question in asked}
    with matcher(inventory.keys()) as pool:
        matches = answers(
            ((job.user, question) for job, question in asked),
            lambda question: pool.machines(examples[question].schedd, examples[question].id),
        )
    left = _concurrency_limits([job for job, _ in asked])
    for job in jobs:
        if job["JobStatus"] in _ON_A_MACHINE:
            left.use(job.limits)
    left_for_doubts = Allowance(left)  # a job that may never start must not hold up the others
    present = Counter(job.cluster for job in jobs)
    last = {job.cluster: job for job, _ in asked}
    overdue = set()
    for job in jobs:
        if job["JobStatus"] in _ON_A_MACHINE:
            yield _line(job, "R", {}, node_list(job.machines(inventory)))
            continue
        if job.prefix + job.id not in waiting:
            yield _line(job, "H", {}, held_by=_why_not_waiting(job, now))
            continue
        likely, possible = matches.get(waiting[job.prefix + job.id], ("", None))
        copies = 1 + (_unmade(job, present[job.cluster]) if last[job.cluster] is job else 0)
        if possible != "" and job.wanted_from <= now:
            copies = (left if likely else left_for_doubts).grant(job.limits, copies)
        if not copies:
            yield _line(
                job, "H", {}, held_by=f"a concurrency limit is used up: {', '.join(job.limits)}"
            )
            continue
        late = job.has_waited_long(now)
        if late and likely:
            overdue.add(job.account)
        spec = {
            **{f"need_{resource(name)}": job.numbers.get(f"Request{name}") for name in resources},
            "need_claims": 1,
            # A job that has not been judged yet has neither clause, and may use any machine.
            "hostname": likely if likely and not late else possible,
            "keywords": "unmet.Requirements" if possible == "" else None,
            "job_not_before": job.wanted_from if job.wanted_from > now else None,
            "job_count": copies if copies > 1 else None,
        }
        yield _line(job, "Q", spec)
    note_waiting_groups(overdue)


def _why_not_waiting(job: CondorJob, now: float) -> str:
    if job["JobStatus"] == _HELD:
        return f"HTCondor holds it: {job.hold_reason}" if job.hold_reason else "it is held"
    if job["JobStatus"] != _IDLE:
        return "it has ended, or has been removed"
    if job["DeferralTime"] and now >= job["DeferralTime"] + job["DeferralWindow"]:
        return "it has missed its deferral time"
    return "it has just been matched with a machine"


def _unmade(job: CondorJob, present: int) -> int:
    """Jobs of a late-materialising cluster that would appear as soon as these started."""
    if not job["JobMaterializeNextProcId"] or job["JobMaterializePaused"]:
        return 0
    rest = min(job["TotalSubmitProcs"] - job["JobMaterializeNextProcId"], 1_000_000)
    return max(0, min(rest, (job["JobMaterializeLimit"] or rest + present) - present))


def _concurrency_limits(jobs: Sequence[CondorJob]) -> Allowance:
    names = {name for job in jobs for name in job.limits}
    if not names:
        return Allowance()
    dump = plugin_io.run("condor_config_val", "-negotiator", "-expand", "-dump", "LIMIT").lower()
    settings = dict(re.findall(r"^(\S+) = (\d+(?:\.\d+)?)$", dump, re.MULTILINE))
    limits = Allowance()
    for name in names:
        default = "concurrency_limit_default"
        keys = f"{name}_limit", f"{default}_{name.partition('.')[0]}", default
        if found := [settings[key] for key in keys if key in settings]:
            limits[name] = float(found[0])
    return limits


def _line(
    job: CondorJob,
    state: str,
    spec: Mapping[str, object],
    nodes: Optional[str] = None,
    held_by: str = "",
) -> str:
    walltime = job["AllowedExecuteDuration"] or job["AllowedJobDuration"]
    fields = {
        "slots": job.numbers.get("RequestCpus", 1),
        **spec,
        "job_user": job.user,
        "job_walltime": walltime if 0 < walltime < 1e8 else None,
        "job_nodes": nodes,
        "job_known_as": f"{job.name} {job.name.removeprefix(job.prefix)}" if job.prefix else None,
        "job_held_by": plugin_io.sentence(held_by),
    }
    vnodes = job["MinHosts"] if job["JobUniverse"] == _PARALLEL else 1
    stamp = job["QDate"]
    if state == "R" and job["JobCurrentStartDate"]:
        stamp = job["JobCurrentStartDate"]
    return plugin_io.job_line(
        "htcondor", job.name, state, vnodes or 1, stamp, plugin_io.clauses(fields)
    )
