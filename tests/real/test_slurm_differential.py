"""With `sleeping = schedulable`, jobs fare no worse than on the same Slurm with every node on.

Each seed makes a site and some rounds of requests. They are played with every node on and no
daemon, which gives the right answers, and then again with the daemon, each round from all asleep.
Only Slurm's commands, the power scripts' log and the files that jobs write are believed.

`CLUES_SLURM_SEEDS=17` or `CLUES_SLURM_SEEDS=1-40` chooses the seeds, with or without `--full`.
"""

import fcntl
import os
import pwd
import shutil
import time
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import pytest

from clues.base.nodelist import expand, fold
from tests.support.side_by_side import side_by_side
from tests.support.slurm import AVAILABLE, NEEDS, UNFINISHED, Rig, release
from tests.support.slurm_sites import PLAINEST, Site

pytestmark = pytest.mark.real
outcome = side_by_side(workers=8)

CI_SEEDS = (1, 2, 3)
ALL_SEEDS = range(1, 201)
PATIENCE = 90  # seconds: more than a boot and the slowest of Slurm's stock timers together
NEXT_PASS = 8  # seconds in which a job that has been passed over once is looked at again
# A job says where it runs, and then lasts for as long as the test holds the lock on `gate`.
SCRIPT = "echo $SLURM_JOB_NODELIST >started-$SLURM_JOB_ID; exec flock -s gate true"
# Nodes are booted up to half of boot_timeout ahead of a job's begin time. A requeued job may begin
# after two minutes, and a boot for that second run has no match in the always-on round.
POLICY = "idle_time = 1s\nboot_timeout = 90s"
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

    def __str__(self):
        if not self.nodes:
            return f"did not start ({self.note})"
        text = f"ran on {fold(self.nodes)}"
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

    def wait_for_starts(self, jobs):
        """Unlike `Rig.wait` it gives up quietly, as the comparison says better what went wrong."""
        deadline = time.monotonic() + PATIENCE
        while not all(job.nodes for job in jobs) and time.monotonic() < deadline:
            time.sleep(0.05)
            for job in jobs:
                file = self.rig.dir / f"work/started-{job.id}"
                if file.exists() and (names := file.read_text().strip()):
                    job.nodes = set(expand(names))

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
            return queue if all(row.state not in UNFINISHED for row in queue.values()) else None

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


def play_asleep(rig, models):
    """Slurm prefers nodes that are awake, so earlier jobs may lie elsewhere than with always-on.

    A job that they are in the way of must start once they have ended.
    """
    with Round(rig) as current:
        still_due = []
        for model in models:
            if not model.nodes:
                current.submit(model.request)
            elif (job := current.play(model.request, NEXT_PASS)).queued:
                still_due.append(job)
        current.finish(still_due)
    return current.jobs


def faults_of(models, jobs, boots):
    awake = set()
    for model, job in zip(models, jobs):
        found = "found some nodes awake" if awake else "found all nodes asleep"
        if model.nodes and not job.nodes:
            yield f"did not start: {job.request} ({found})"
        # Slurm would rather spread a job over nodes that are awake than wake another, so only
        # those that it wakes are counted. For the first job of a round that is all of them.
        if model.nodes and len(job.nodes - awake) > len(model.nodes):
            yield f"ran on more nodes: {job.request} ({found})"
        if job.harm and not model.harm:
            yield f"{job.harm}: {job.request}"
        awake |= job.nodes
    used = {node for model in models for node in model.nodes}
    if len(boots) > len(used):
        yield f"more boots than the {len(used)} nodes that always-on used"


def describe(models, jobs, boots):
    lines = [
        f"sbatch {model.request}\n    always on: {model}\n    asleep:    {job}"
        for model, job in zip(models, jobs)
    ]
    return "\n".join([*lines, f"booted: {' '.join(boots)}"])


def compare(seed):
    """The faults, and an account from which they can be repeated by hand."""
    # Before 23.02 Slurm gives every sleeping node the same Weight, whatever program wakes them.
    site = Site(seed, weights=release() >= "23.02")
    faults, account = [], [str(site)]
    with Rig(*site.settings, sleeping="schedulable", files=site.files()) as rig:
        answers = [play_always_on(rig, turns) for turns in site.rounds]
        assert not rig.switched("on") and not rig.switched("off"), "the judge was not always on"
        rig.serve(policy=POLICY, manager="poll_interval = 3s")  # to save CPU time
        started = 0
        for models in answers:
            rig.wait_all_asleep()
            jobs = play_asleep(rig, models)
            boots = rig.switched("on")
            started += sum(bool(job.nodes) for job in jobs)
            faults += faults_of(models, jobs, boots)
            account.append(describe(models, jobs, boots))
        if not started:
            faults.append("no job started, so nothing was compared")
        if faults:
            account.append(rig.diagnosis())
    return faults, "\n\n".join(account)


def scenarios():
    chosen = os.environ.get("CLUES_SLURM_SEEDS")
    seeds = ALL_SEEDS
    if chosen:
        first, _, last = chosen.partition("-")
        seeds = range(int(first), int(last or first) + 1)
    for seed in seeds:
        marks = [] if chosen or seed in CI_SEEDS else [pytest.mark.full]
        yield pytest.param(partial(compare, seed), id=f"seed{seed}", marks=marks)


@pytest.fixture(scope="module", autouse=True)
def _slurm(require):
    require(AVAILABLE, NEEDS)
    require(shutil.which("setpriv") and shutil.which("flock"), "setpriv and flock")


@pytest.mark.parametrize("scenario", list(scenarios()))
def test_jobs_fare_no_worse_asleep(outcome, scenario):
    faults, account = outcome(scenario)
    print(account)  # pytest shows it on a failure, or with -rP
    assert not faults, "\n".join(faults)
