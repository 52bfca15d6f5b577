"""The heartbeat of a compute node: finding its running jobs, and sending them again and again."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from clues.base.errors import CluesError
from clues.base.nodelist import MAX_NAME_LENGTH
from clues.base.text import plain
from clues.client import Client
from clues.process import ProgramError, run_program

_MOST_JOBS = 1000
_RETRY = 5  # seconds; the first beat after a boot is the one that matters
_PROGRAM_TIME_LIMIT = 20

# The processes that watch over jobs, whose names any user can read.
_SHEPHERD = re.compile(rb"slurmstepd: \[(\d+)|sge_shepherd-(\d+)|(?:[^\0]*/)?(condor_starter)\0")
# The jobs' own processes, which may outlive the manager's record of them.
_JOB_ID = re.compile(rb"\0(?:SLURM_JOB_ID|PBS_JOBID)=([\w.\[\]-]+)")
_GRID_ENGINE_JOB_ID = re.compile(rb"\0JOB_ID=(\d+)")


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def running_jobs(proc: Path = Path("/proc")) -> list[str]:
    """Finds the jobs on this node from /proc, so it works when the manager is down or wrong."""
    jobs = set()
    for process in proc.glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or is another user's
            found = _SHEPHERD.match((process / "cmdline").read_bytes())
            if not found:
                environment = b"\0" + (process / "environ").read_bytes()
                in_grid_engine = b"\0SGE_JOB_SPOOL_DIR=" in environment
                found = (_GRID_ENGINE_JOB_ID if in_grid_engine else _JOB_ID).search(environment)
            if found:
                jobs.add(b"".join(found.groups(b"")).decode())
    return sorted(jobs)


def listed_work(program: str) -> list[str]:
    """Each line that the program prints is a piece of work. A failure counts as work too."""
    try:
        lines = run_program([program], _PROGRAM_TIME_LIMIT, max_output=None).stdout.splitlines()
    except ProgramError as error:
        return [f"unknown: {error}"]
    return [line.strip() for line in lines if line.strip()]


def send(client: Client, node: str, jobs: Callable[[], Sequence[str]]) -> list[str]:
    # The time is taken before the jobs are listed, so that the list is never older than it claims.
    sent = time.time()
    work = [plain(job)[:MAX_NAME_LENGTH] for job in jobs()[:_MOST_JOBS]]
    if not client.call("heartbeat", node, sent, boot_id(), work):
        raise CluesError(f"the beat was ignored: no manager lists {node} (see --node)")
    return work


def repeat(beat: Callable[[], object], every: float, say: Callable[[str], object]) -> NoReturn:
    """Sends beats for ever, even while the daemon is down, and reports only changes of outcome."""
    last = ""
    while True:
        try:
            beat()
            news, pause = "beats are arriving", every
        except CluesError as error:
            news, pause = f"{error}; trying on", min(every, _RETRY)
        if news != last:
            say(news)
            last = news
        time.sleep(pause)
