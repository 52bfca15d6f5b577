"""With hosts asleep, jobs fare no worse than on the same Grid Engine with every host on.

Each seed makes a site and some rounds of requests. They are played with every host on and no
daemon, which gives the right answers, and then again with the daemon, each round from all asleep.

`CLUES_GRIDENGINE_SEEDS=17` or `CLUES_GRIDENGINE_SEEDS=1-40` chooses the seeds.
"""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from tests.support import gridengine
from tests.support.gridengine import GridEngine
from tests.support.gridengine_sites import NODES, SeededSite
from tests.support.network import Daemon, Network, can_isolate, until

pytestmark = pytest.mark.real

STALL_TIME = 30  # seconds
PATIENCE = 6 * STALL_TIME  # enough for every widening
SECOND_TRY = re.compile(r"\b(widened|claim_lapsed)\b")


class Run(NamedTuple):
    request: str
    tasks: int
    hosts: set


class Round(NamedTuple):
    site: str
    has_quota: bool
    always_on: list
    asleep: list
    boots: list
    first_try: bool

    @property
    def started(self):
        return all(ours.tasks >= theirs.tasks for ours, theirs in zip(self.asleep, self.always_on))

    @property
    def frugal(self):
        """Under a quota, the order in which hosts come up decides how many of an array's tasks run.

        So a host may boot for a task that would have run in another order.
        """
        if self.has_quota and "-t" in self.asleep[-1].request.split():
            most = max(len(hosts_used(runs)) for runs in (self.always_on, self.asleep))
            return len(self.boots) <= most + 1
        return len(self.boots) <= len(hosts_used(self.always_on))

    def __str__(self):
        return "\n".join(f"{name}: {value}" for name, value in self._asdict().items())


def hosts_used(runs):
    return {host for run in runs for host in run.hosts}


def observe(grid, job, request):
    tasks = grid.tasks(job)
    return Run(request, len(tasks), {host for task in tasks for host in task.hosts})


def play_always_on(grid, requests):
    """What became of the requests, or None unless each of them started."""
    runs = []
    for request in requests:
        job = grid.submit(*request.split())
        grid.wait_for_pass()
        runs.append(observe(grid, job, request))
    grid.clear()
    return runs if all(run.tasks for run in runs) else None


def play_asleep(grid, daemon, models):
    jobs = []
    for model in models:
        job, deadline = grid.submit(*model.request.split()), time.monotonic() + PATIENCE
        while len(grid.tasks(job)) < model.tasks and time.monotonic() < deadline:
            time.sleep(1)
        jobs.append(job)
    until(lambda: "booting" not in daemon.states().values())
    grid.wait_for_pass()
    return [observe(grid, job, model.request) for job, model in zip(jobs, models)]


def compare(seed, rounds, folder):
    site, found = SeededSite(seed), []
    folder.mkdir()
    with Network(NODES) as network:
        grid = GridEngine(network, site.hosts)
        site.configure(grid)
        grid.boot(*NODES)
        until(lambda: grid("qhost", "-F", "mem_free").count("mem_free=") == len(NODES))
        tries = (play_always_on(grid, site.requests()) for _ in range(8 * rounds))
        answers = [runs for _, runs in zip(range(rounds), filter(None, tries))]
        daemon = Daemon(folder, network, "gridengine", poll_interval="3s", idle_time="1s")
        daemon.configure(policy={"stall_time": STALL_TIME})
        with daemon:
            for models in answers:
                daemon.settle()
                before = len(SECOND_TRY.findall(daemon.log))
                runs = play_asleep(grid, daemon, models)
                first_try = len(SECOND_TRY.findall(daemon.log)) == before
                boots = network.switched("bootnode")
                name = f"seed {seed}\n{site}"
                found.append(Round(name, bool(site.quotas), models, runs, boots, first_try))
                if not (found[-1].started and found[-1].frugal and first_try):
                    print(found[-1], end="\n\n")  # pytest shows it on a failure, or with -rP
                grid.clear()
    return found


def seeds(default):
    first, _, last = (os.environ.get("CLUES_GRIDENGINE_SEEDS") or default).partition("-")
    return range(int(first), int(last or first) + 1)


@pytest.mark.parametrize(
    ("chosen", "rounds"), [("1-2", 2), pytest.param("3-32", 5, marks=pytest.mark.full)]
)
def test_jobs_fare_no_worse_asleep(require, tmp_path, chosen, rounds):
    require(gridengine.installed() and can_isolate(), "root and Grid Engine")
    with ThreadPoolExecutor(3) as pool:
        sites = pool.map(lambda seed: compare(seed, rounds, tmp_path / str(seed)), seeds(chosen))
        played = [one for site in sites for one in site]
    at_once = sum(one.started and one.first_try for one in played)
    print(
        f"{len(played)} rounds of {sum(len(one.asleep) for one in played)} jobs:",
        at_once,
        "at once",
    )
    assert played and all(one.started for one in played)
    assert all(one.frugal for one in played)
    assert at_once >= 0.9 * len(played)
