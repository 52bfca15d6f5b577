"""Every job that OpenPBS starts with all nodes on also starts with all nodes asleep.

Each seed makes a site and some requests. They are played with no daemon, which gives the right
answers, and then with the daemon, each from all asleep. Only OpenPBS's commands and the power
scripts' log are believed.

`CLUES_OPENPBS_SEEDS=17` or `CLUES_OPENPBS_SEEDS=1-40` chooses the seeds.
"""

import os
import time
from functools import partial
from random import Random
from typing import NamedTuple

import pytest

from tests.support.network import until
from tests.support.openpbs_live import needs_openpbs, openpbs
from tests.support.side_by_side import side_by_side

pytestmark = [pytest.mark.real, pytest.mark.full, needs_openpbs]
outcome = side_by_side(workers=3)

NODES = ("n1", "n2", "n3", "n4", "n5")
STARTS = 10  # of each seed
FIRST_TRY_PATIENCE = 90  # seconds: many times a boot and a cycle
WIDENING_PATIENCE = 400


class Answer(NamedTuple):
    request: str
    copies: int
    nodes: set


def make_site(pbs, random):
    pbs.add_resources(ngpus="long", switch="string_array", fast="boolean")
    for node in NODES:
        pbs.give(node, switch=random.choice("ab"), fast=random.random() < 0.5)
        if random.random() < 0.4:
            pbs.give(node, ngpus=random.choice([1, 2]))
    pbs.add_queue("side", *random.choice([[], ["default_chunk.fast=true"]]))
    if random.random() < 0.4:
        pbs.qmgr(f"set node {random.choice(NODES)} queue=side")
    if random.random() < 0.4:
        pbs.qmgr("set server node_group_enable=true,node_group_key=switch")


def make_request(random):
    """The options of qsub, and how many copies the job has."""

    def chunk():
        extras = ["mem=6gb", "mem=20gb", "ngpus=1", "fast=true", "fast=false", "switch=a"]
        extra = random.choice([*extras, f"host={random.choice(NODES)}", *[""] * 6])
        count, cpus = random.choice([1, 1, 2, 3]), random.choice([1, 2, 4, 6])
        return f"{count}:ncpus={cpus}:{extra}".rstrip(":")

    select = "+".join(chunk() for _ in range(random.choice([1, 1, 2])))
    place = [
        random.choice(["free", "free", "scatter", "vscatter", "pack"]),
        random.choice(["", "", "excl", "exclhost", "shared"]),
        random.choice(["", "", "", "group=switch"]),
    ]
    copies = random.choice([1, 1, 1, 2])
    array = f"-J 1-{copies}" if copies > 1 else ""
    queue = random.choice(["workq", "workq", "side"])
    return f"-q {queue} -l select={select} -l place={':'.join(filter(None, place))} {array}", copies


def play_always_on(pbs, random):
    while True:
        request, copies = make_request(random)
        job = pbs.submit(request)
        # Jobs are tried in order, so this one has had its turn once a later one has been refused.
        later = pbs.submit(f"{' '.join(request.split()[:2])} -l select=1:ncpus=999")
        until(lambda later=later: "comment" in pbs.jobs()[later])
        states = [record["job_state"] for record in pbs.jobs().values()]
        nodes = pbs.wait_for_start(job, copies) if states.count("R") == copies else None
        pbs.clear_queue()
        if nodes:
            yield Answer(request, copies, nodes)


def play_asleep(pbs, daemon, answer, patience):
    """Whether it started, and the boots. Unlike `until`, it gives up quietly."""
    daemon.settle()
    job, deadline = pbs.submit(answer.request), time.monotonic() + patience
    while not (started := len(pbs.running(job)) == answer.copies) and time.monotonic() < deadline:
        time.sleep(0.5)
    boots = pbs.network.switched("bootnode")
    pbs.clear_queue()
    return started, boots


def compare(seed):
    """The faults, and an account from which they can be repeated by hand."""
    random, faults, missed = Random(seed), [], []
    sizes = {node: random.choice([(4, 8), (4, 8), (8, 32)]) for node in NODES}
    with openpbs(sizes=sizes) as pbs:
        make_site(pbs, random)
        account = [pbs("qmgr", "-c", "print node @default"), pbs("qmgr", "-c", "print server")]
        answers = [answer for _, answer in zip(range(STARTS), play_always_on(pbs, random))]
        with pbs.daemon(stall_time="1h") as daemon:  # so it never makes a second try
            for answer in answers:
                started, boots = play_asleep(pbs, daemon, answer, FIRST_TRY_PATIENCE)
                account.append(f"{answer}: {'started' if started else 'waited'} after {boots}")
                if not started:
                    missed.append(answer)
                elif len(boots) > len(answer.nodes):
                    faults.append(f"more boots than always-on used nodes: {answer.request}")
        if len(missed) > STARTS / 10:
            faults.append(f"{len(missed)} of {STARTS} did not start on the first try")
        for answer in missed:
            with pbs.daemon(stall_time="30s") as daemon:
                if not play_asleep(pbs, daemon, answer, WIDENING_PATIENCE)[0]:
                    faults.append(f"never started: {answer.request}")
    return faults, "\n".join(account)


def scenarios():
    first, _, last = os.environ.get("CLUES_OPENPBS_SEEDS", "1-3").partition("-")
    for seed in range(int(first), int(last or first) + 1):
        yield pytest.param(partial(compare, seed), id=f"seed{seed}")


@pytest.mark.parametrize("scenario", list(scenarios()))
def test_jobs_fare_no_worse_asleep(outcome, scenario):
    faults, account = outcome(scenario)
    print(account)  # pytest shows it on a failure, or with -rP
    assert not faults, "\n".join(faults)
