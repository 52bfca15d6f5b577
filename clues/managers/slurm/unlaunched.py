"""relaunch: batch jobs that Slurm will never launch.

A job that is suspended while it waits for a boot or for PrologSlurmctld loses its launch. It keeps
its nodes and later shows as running, but its script has not begun. Only a requeue mends that.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple, Optional

from clues.base.nodelist import expand
from clues.managers.each import for_each
from clues.managers.memory import remembered
from clues.managers.plugin_io import CommandError
from clues.managers.slurm.commands import CELL, given, integer, slurm, squeue
from clues.managers.slurm.hiding import requeue_job
from clues.managers.slurm.nodes import NOTES

_FACTS = re.compile(
    r"(?:ArrayJobId=(?P<array>\d+) ArrayTaskId=(?P<task>\d+) )?(?s:.*?)"
    r"^ +Priority=(?P<priority>\d+) .*\n"
    r" +JobState=(?P<state>\w+) .*\n"
    r" +Requeue=(?P<requeue>\d+) Restarts=(?P<restarts>\d+) BatchFlag=(?P<batch>\d+) (?s:.*?)"
    r"^ +SuspendTime=(?P<suspended>\S+) (?s:.*?)"
    r"^ +NodeList=(?P<nodes>\S*)",
    re.MULTILINE,
)


class Unlaunched(NamedTuple):
    nodes: str
    name: str  # `4_2` for a task of an array, since the id `4` would mean every task
    restarts: int
    requeueable: bool
    held: bool  # suspended by an admin, so that it is left until they resume it


class StartedJobs(NamedTuple):
    unlaunched: dict[str, Unlaunched]
    interactive: list[str]  # these have no batch script, and need not be asked about again


def survey(started: Collection[str]) -> StartedJobs:
    """Of jobs that were shown running or suspended before this call."""
    found = StartedJobs({}, [])
    # Slurm makes a job's batch step as it launches the script.
    steps = (row.split(CELL) for row in squeue(["JobID", "StepID"], "--steps")) if started else ()
    for job in sorted({*started} - {job for job, step in steps if step.endswith(".batch")}):
        # This is asked last, so a job whose step is gone because it has ended is seen to be over.
        facts = _facts(job)
        if not facts or facts["state"] not in ("RUNNING", "SUSPENDED"):
            continue
        if facts["batch"] == "0":
            found.interactive.append(job)
        elif given(facts["suspended"]):
            held = facts["state"] == "SUSPENDED" and facts["priority"] == "0"
            restarts, requeueable = integer(facts["restarts"]), facts["requeue"] != "0"
            name = f"{facts['array']}_{facts['task']}" if facts["array"] else job
            found.unlaunched[job] = Unlaunched(facts["nodes"], name, restarts, requeueable, held)
    return found


def _facts(job: str) -> Optional[re.Match[str]]:
    with suppress(CommandError):  # it has ended meanwhile
        text = slurm("scontrol", "--all", "show", "job", job)
        # An array's id shows all its tasks, and a heterogeneous job's all its parts.
        records = f"\n{text}".split(f"\nJobId={job} ")
        return _FACTS.match(records[1]) if len(records) == 2 else None
    return None


def relaunch(names: Sequence[str]) -> None:
    """Only jobs that jobinfo found unlaunched, and that are still in the same run."""
    with remembered(NOTES) as notes:
        noted = {job: Unlaunched(*facts) for job, facts in notes.get("unlaunched", {}).items()}
    here = [job for job, facts in noted.items() if {*names} & {*expand(facts.nodes)}]
    jobs = survey(here).unlaunched
    due = [job for job, facts in jobs.items() if facts == noted[job] and not facts.held]
    for_each(due, lambda job: _requeue(jobs[job]))
    with remembered(NOTES) as notes:
        for job in due:
            notes["unlaunched"].pop(job, None)


def _requeue(job: Unlaunched) -> None:
    if job.requeueable:
        requeue_job(job.name, job.restarts)
        return
    # `--no-requeue` keeps a script from running twice, and this one has not run once.
    slurm("scontrol", "update", f"jobid={job.name}", "requeue=1")
    try:
        requeue_job(job.name, job.restarts)
    finally:
        slurm("scontrol", "update", f"jobid={job.name}", "requeue=0")
