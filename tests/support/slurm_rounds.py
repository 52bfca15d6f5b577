"""Rounds of jobs on the rig, and what became of each job."""

import fcntl
import os
import pwd
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

from clues.base.nodelist import expand, fold
from tests.support.slurm import UNFINISHED, release
from tests.support.slurm_sites import PLAINEST

PATIENCE = 90  # seconds: more than a boot and the slowest of Slurm's stock timers together
NEXT_PASS = 8  # seconds in which a job that has been passed over once is looked at again
# A job says where it runs, and then lasts for as long as the test holds the lock on `gate`.
SCRIPT = "echo $SLURM_JOB_NODELIST >started-$SLURM_JOB_ID; exec flock -s gate true"
HEALTHY = {"PENDING", "CONFIGURING", "RUNNING"}


class Row(NamedTuple):
    """A line of squeue."""

    state: str
    restarts: int
    reason: str

    @property
    def harmed(self):
        """Only true to its name while the gate is shut, since then no job ends by itself."""
        return self.state not in HEALTHY or self.restarts > 0

    @property
    def fate(self):
        return "requeued" if self.restarts else self.state.lower()


@dataclass
class Job:
    """What became of a request. It has no `id` if Slurm refused it, and no `nodes` until it ran."""

    request: str
    id: str = ""
    nodes: set = field(default_factory=set)
    harm: str = ""
    queued: bool = False  # it got no nodes at its turn
    note: str = ""
    tries: int = 1  # rounds of boots

    def __str__(self):
        if not self.nodes:
            return f"did not start ({self.note})"
        text = f"ran on {fold(self.nodes)}"
        if self.tries > 1:
            text += f" at try {self.tries}"
        if self.queued:
            text += " after a wait in the queue"
        return f"{text}, and was then {self.harm}" if self.harm else text


class Round:
    """Jobs that stay on their nodes until all of them have had their turn."""

    def __init__(self, rig):
        self.rig = rig
        self.jobs = []

    def __enter__(self):
        self.gate = open(self.rig.dir / "work/gate", "w")
        os.fchmod(self.gate.fileno(), 0o644)
        fcntl.flock(self.gate, fcntl.LOCK_EX)
        return self

    def __exit__(self, kind, error, trace):
        self.gate.close()

    def play(self, request, patience=0):
        """Submit it, and wait until it runs, or `patience` is up and Slurm has said why not."""
        victims = self.victims(self.queue())
        job = self.submit(request)
        if job.id:
            self.wait_for_verdict(job, victims, patience)
            if not job.queued:
                self.wait_for_starts([job])
        return job

    def submit(self, request):
        # Access rules do not apply to root.
        user = pwd.getpwnam("nobody")
        done = self.rig.attempt(
            *("setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"),
            *("sbatch", "--parsable", "-o", "/dev/null", f"--wrap={SCRIPT}", *request.split()),
        )
        job = Job(request, id=done.stdout.strip(), note=done.stderr.strip().split(": ")[-1])
        self.jobs.append(job)
        return job

    def queue(self):
        columns = "JobID:|,State:|,RestartCnt:|,Reason:"
        lines = self.rig.run("squeue", "-ah", "-t", "all", "-O", columns).splitlines()
        cells = (line.split("|", 3) for line in lines)
        return {job: Row(state, int(restarts), reason) for job, state, restarts, reason in cells}

    def victims(self, queue):
        return {job.id for job in self.jobs if job.id and queue[job.id].harmed}

    def wait_for_verdict(self, job, earlier_victims, patience):
        """A job that has preempted others is pending too, but as a rule only until they leave."""
        began = time.monotonic()

        def judged():
            queue = self.queue()
            row = queue[job.id]
            preempting = self.victims(queue) != earlier_victims
            waited_out = time.monotonic() - began >= (PATIENCE / 2 if preempting else patience)
            if row.state != "PENDING" or (row.reason != "None" and waited_out):
                return row
            return None

        row = self.rig.wait(judged, PATIENCE)
        job.queued, job.note = row.state == "PENDING", row.reason

    def withdraw(self, job):
        self.rig.attempt("scancel", "--state=PENDING", job.id)
        if self.queue()[job.id].state == "CANCELLED":
            self.jobs.remove(job)
        else:  # it has got its nodes after all
            self.wait_for_starts([job])

    def wait_for_starts(self, jobs, seconds=PATIENCE):
        """Unlike `Rig.wait` it gives up quietly, as the comparison says better what went wrong."""
        deadline = time.monotonic() + seconds
        while sum(map(self.has_started, jobs)) < len(jobs) and time.monotonic() < deadline:
            time.sleep(0.05)

    def has_started(self, job):
        file = self.rig.dir / f"work/started-{job.id}"
        if file.exists() and (names := file.read_text().strip()):
            job.nodes = set(expand(names))
        return bool(job.nodes)

    def note_harm(self):
        queue, powered = self.queue(), self.rig.powered()
        for job in self.jobs:
            if job.id and queue[job.id].harmed:
                job.harm = queue[job.id].fate
            elif not job.nodes <= powered:  # Slurm takes minutes to notice this
                job.harm = "left without power"

    def cancel(self, jobs):
        if ids := [job.id for job in jobs if job.id]:
            self.rig.attempt("scancel", *ids)

    def finish(self, still_due=()):
        """Let the jobs end. Those that are `still_due` may then start in the room that is left."""
        self.note_harm()
        self.cancel(job for job in self.jobs if job.harm or not (job.nodes or job in still_due))
        self.gate.close()
        self.wait_for_starts(still_due)
        self.cancel(job for job in still_due if not job.nodes)

        def ended():
            queue = self.queue()
            states = {queue[job.id].state for job in self.jobs if job.id}
            return None if states & UNFINISHED else queue

        if any(job.id for job in self.jobs):
            queue = self.rig.wait(ended)
            for job in self.jobs:
                if job.nodes and not job.harm and queue[job.id].fate != "completed":
                    job.harm = queue[job.id].fate


def play_always_on(rig, turns):
    """What became of the requests that are to be played again."""
    with Round(rig) as current:
        for requests in turns:
            for request in requests:
                # The plainest request is the last resort, and may be passed over once.
                job = current.play(request, NEXT_PASS if request == PLAINEST else 0)
                if not job.id and "DOWN" in rig.attempt("scontrol", "ping").stdout:
                    pytest.skip(f"Slurm {release()} crashes, with every node on, at: {request}")
                if job.queued and not barred(job):
                    current.withdraw(job)
                if job.nodes:
                    break
                assert job.queued or not job.id, f"it hangs with every node on: {request}"
        current.finish()
    return current.jobs


def barred(job):
    """Whether the rules of its only partition keep a job pending, so that it must boot nothing.

    Any other pending job is withdrawn. It could rightly start, and boot nodes, wherever the
    earlier jobs happen to leave it room.
    """
    return job.note.startswith("Partition") and "," not in job.request
