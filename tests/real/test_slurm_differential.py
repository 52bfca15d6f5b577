"""With sleeping nodes, jobs fare no worse than on the same Slurm with every node on.

Each seed makes a site and some rounds of requests. They are played with every node on and no
daemon, which gives the right answers, and then again with the daemon, each round from all asleep.
Only Slurm's commands, the power scripts' log and the files that jobs write are believed.

With `sleeping = drained` clues chooses the nodes, so a job may need several rounds of boots. Each
round counts as a 3-minute boot, on top of the scaled wait, and the sum must stay within 30 minutes.

`CLUES_SLURM_SEEDS=17` or `CLUES_SLURM_SEEDS=1-40` chooses the seeds, with or without `--full`.
"""

import os
import shutil
import time
from collections import Counter
from functools import partial

import pytest

from tests.support.side_by_side import side_by_side
from tests.support.slurm import AVAILABLE, NEEDS, NODES, Rig, release
from tests.support.slurm_rounds import NEXT_PASS, Round, play_always_on
from tests.support.slurm_sites import DrainedSite, Site

pytestmark = pytest.mark.real
outcome = side_by_side(workers=8)

CI_SEEDS = (1, 2, 3)
ALL_SEEDS = range(1, 201)
# Nodes are booted up to half of boot_timeout ahead of a job's begin time. A requeued job may begin
# after two minutes, and a boot for that second run has no match in the always-on round.
POLICY = "idle_time = 1s\nboot_timeout = 90s"

DRAINED_CI_SEEDS = (1, 3)
# The daemon's stall_time stands for the default, and the time that a job waits is scaled up by the
# same factor. Beside Slurm's stock timers it must be longer, to outlast a backfill interval.
STALL, STALL_BY_STOCK_TIMERS = 20, 70
DEFAULT_STALL, BOOT, LONGEST_WAIT = 180, 180, 1800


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


def follow_boots(current, job, earlier, stall):
    """Wait for the job to start. Returns which try that was, or 0 if none came in time.

    All but the `earlier` boots are the job's. One of them begins a new round if it repeats a boot,
    or if a node that was booted before it is in service.
    """
    rig, began, seen = current.rig, time.monotonic(), earlier
    rounds, late, last_boot = 0, False, began
    while True:
        started, now, boots = current.has_started(job), time.monotonic(), rig.switched("on")
        if len(boots) > seen:
            own = set(boots[earlier:seen])
            in_service = (node for node in own if "drain" not in rig.node(node)[0])
            rounds += not own or any(in_service) or bool(own & set(boots[seen:]))
            late = late or now - began > stall
            seen, last_boot = len(boots), now
        at_default_timers = (now - began) * DEFAULT_STALL / stall + rounds * BOOT
        if at_default_timers > LONGEST_WAIT or now - last_boot > 4 * stall:
            return 0
        if started:
            return max(rounds, 2 if late else 1)
        time.sleep(0.1)


def starts_with_all_on(current, job):
    """If not, it is the earlier jobs that keep it out, by lying elsewhere than with always-on."""
    rig = current.rig
    rig.clues("resume", "--all-on")
    rig.wait(lambda: rig.powered() == set(NODES) and not rig.hidden())
    current.wait_for_starts([job], seconds=40)
    rig.clues("resume")
    return bool(job.nodes)


def play_drained(rig, models, stall, counts):
    """The jobs and the faults. Each job adds to `counts`."""
    faults = []
    with Round(rig) as current:
        for model in models:
            moved = any(job.nodes != old.nodes for job, old in zip(current.jobs, models))
            before = len(rig.switched("on"))
            job = current.submit(model.request)
            if not model.nodes:
                continue
            if job.id and (tries := follow_boots(current, job, before, stall)):
                job.tries = tries
                boots = len(rig.switched("on")) - before
                how = "a later try" if tries > 1 else "first try" if boots else "with no boot"
                counts[how] += 1
                counts["more boots than always-on used nodes"] += boots > len(model.nodes)
            elif job.id and moved and not starts_with_all_on(current, job):
                counts["kept out by earlier jobs"] += 1
                break
            else:
                counts["not started"] += 1
                faults.append(f"did not start in time: {job.request}")
                break
        current.finish()
    pairs = zip(current.jobs, models)
    harmed = (job for job, model in pairs if job.harm and not model.harm)
    return current.jobs, [*faults, *(f"{job.harm}: {job.request}" for job in harmed)]


def wait_for_sleep(rig, site):
    """Only on a site where jobs can displace or crowd each other may nodes stay on."""
    if not site.crowding:
        return rig.wait_all_off()

    def settled():
        nodes = rig.status()["nodes"]
        return rig.powered() == {node["name"] for node in nodes if node["code"] == "needed_on"}

    rig.wait(settled)
    return rig.forget_switches()


def compare_drained(seed):
    """As `compare`, with counts of how the jobs started."""
    site = DrainedSite(seed)
    stall = STALL_BY_STOCK_TIMERS if site.stock_timers else STALL
    faults, account, counts = [], [str(site)], Counter()
    with Rig(*site.settings, sleeping="drained", files=site.files()) as rig:
        answers = [play_always_on(rig, turns) for turns in site.rounds]
        assert not rig.switched("on") and not rig.switched("off"), "the judge was not always on"
        rig.serve(policy=f"{POLICY}\nstall_time = {stall}s", manager="poll_interval = 2s")
        for models in answers:
            wait_for_sleep(rig, site)
            jobs, found = play_drained(rig, models, stall, counts)
            faults += found
            account.append(describe(models, jobs, rig.switched("on")))
        if not counts:
            faults.append("no job started, so nothing was compared")
        if faults:
            account.append(rig.diagnosis())
    return faults, "\n\n".join(account), counts


def scenarios(function, ci_seeds):
    chosen = os.environ.get("CLUES_SLURM_SEEDS")
    seeds = ALL_SEEDS
    if chosen:
        first, _, last = chosen.partition("-")
        seeds = range(int(first), int(last or first) + 1)
    for seed in seeds:
        marks = [] if chosen or seed in ci_seeds else [pytest.mark.full]
        yield pytest.param(partial(function, seed), id=f"seed{seed}", marks=marks)


@pytest.fixture(scope="module", autouse=True)
def _slurm(require):
    require(AVAILABLE, NEEDS)
    require(shutil.which("setpriv") and shutil.which("flock"), "setpriv and flock")


@pytest.mark.parametrize("scenario", list(scenarios(compare, CI_SEEDS)))
def test_jobs_fare_no_worse_asleep(outcome, scenario):
    faults, account = outcome(scenario)
    print(account)  # pytest shows it on a failure, or with -rP
    assert not faults, "\n".join(faults)


@pytest.fixture(scope="module")
def drained_counts():
    return Counter()


@pytest.mark.parametrize("scenario", list(scenarios(compare_drained, DRAINED_CI_SEEDS)))
def test_jobs_start_on_drained_nodes(outcome, scenario, drained_counts):
    faults, account, counts = outcome(scenario)
    drained_counts.update(counts)
    print(account)
    assert not faults, "\n".join(faults)


def test_nine_in_ten_of_those_drained_jobs_start_on_the_first_try(drained_counts):
    print(dict(drained_counts))
    compared = sum(drained_counts[how] for how in ("first try", "a later try", "not started"))
    if not compared:
        pytest.skip("it counts the jobs of test_jobs_start_on_drained_nodes")
    assert drained_counts["first try"] >= 0.9 * compared
