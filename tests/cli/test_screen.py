import random
import re

import pytest

from clues.cli.explain import why_lines
from clues.cli.screen import status_lines
from clues.model.nodes import State

NASTY = "a\x1b[2Jb\nc\u202e"


def node(name, state="off", **more):
    flags = {
        "busy": False,
        "excluded": False,
        "quarantined": False,
        "maintenance": "",
        "power": "off",
    }
    why = {"code": "idle", "reason": "idle for 15m", "next": None, "next_at": None}
    usual = {each: {"watts": 3, "source": "measured"} for each in ("busy", "idle", "off")}
    watts = {"watts": 3, "watts_source": "meter", "usual_watts": usual, "cap_watts": 3}
    facts = {"name": name, "state": state, "since": 0, "group": "g", "meter_problem": ""}
    return facts | watts | flags | why | more


def view(nodes, **more):
    states = [each["state"] for each in nodes]
    manager = {"name": "slurm", "ok": True, "error": None, "read_age": 3.2}
    return {
        "mode": "running",
        "dry_run": False,
        "breaker_open": False,
        "warnings": [],
        "hidden": [],
        "time": 0,
        "watts": 411,
        "always_on_watts": 123456,
        "metered_percent": 90,
        "built_in_percent": 0,
        "sheds": [],
        "counts": {state: states.count(state) for state in states},
        "managers": [manager | {"queued_jobs": 1, "booting_jobs": 0, "waiting_requests": 2}],
        "nodes": nodes,
        "demand": [],
    } | more


def need(job, reason="no node has 9 gpus"):
    jobs = {"kind": "job", "name": job, "ids": [job] * 3, "jobs": 3, "announced_by": ""}
    return jobs | {"manager": "slurm", "code": "unmet", "reason": reason, "start_at": None}


def test_nodes_are_folded_by_state_and_reason():
    nodes = [node(f"n{number:02}") for number in range(3, 17)]
    nodes += [node("n01", "on", busy=True, reason="has a job"), node("n02", excluded=True)]
    assert "\n".join(status_lines(view(nodes, demand=[need("7")]), 80, 24)) == (
        """\
16 nodes: 1 on, 15 off
411 W now, against 123.5 kW always on (90.0% metered)
slurm: read 3s ago, 1 job queued, 2 requests waiting

STATE          COUNT  NODES     REASON
on, busy           1  n01       has a job
off               14  n[03-16]  idle for 15m
off, disabled      1  n02       idle for 15m

WAITING
slurm, job 7 and 2 like it: no node has 9 gpus"""
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_thousand_scattered_nodes_fit_one_screen(seed):
    rng = random.Random(seed)
    states = rng.sample(list(State), 9 - seed % 8)
    nodes = [
        node(
            f"{rng.choice(['cn', 'gpu-rack7-'])}{number:04}",
            rng.choice(states).value,
            busy=rng.random() < 0.5,
            excluded=rng.random() < 0.01,
            quarantined=rng.random() < 0.002,
            code=f"code{rng.randrange(2)}",
            reason=f"claimed by job {rng.randrange(300)}" + ", and so on" * rng.randrange(9),
        )
        for number in range(1000)
    ]
    demand = [need(str(job), "no node has it " * seed) for job in range(50)]
    shown = view(nodes, demand=demand, warnings=["a warning " * seed] * seed, dry_run=True)
    lines = status_lines(shown, 80, 23)
    assert len(lines) <= 23
    assert max(map(len, lines)) <= 80
    counts = [re.match(r"[a-z, ]+?  +([\d,]+)  ", line) for line in lines]
    assert sum(int(count[1].replace(",", "")) for count in counts if count) == 1000


def test_named_nodes_are_shown_in_full():
    nodes = [node(f"n{number}") for number in range(1, 200, 2)]
    assert ",197,199]" in "\n".join(status_lines(view(nodes), 80, None))
    assert ",..." in "\n".join(status_lines(view(nodes), 80, 24))


def test_all_that_is_unusual_is_said():
    shown = view([], mode="paused", dry_run=True, breaker_open=True, warnings=["disk full"])
    shown["managers"][0] |= {"ok": False, "error": "timed out", "read_age": 3900}
    text = "\n".join(status_lines(shown, None, 24))
    for part in ("PAUSED", "DRY RUN", "BREAKER", "disk full", "STALE, read 1h 5m ago: timed out"):
        assert part in text


def test_each_kind_of_waiting_row_says_what_it_is():
    soon = {"start_at": 90, "start": "going by earlier boots"}
    demand = [
        need("60_[1-7]", "x") | {"ids": ["60_[1-7]"]} | soon,
        need("course", "y") | {"kind": "reservation", "jobs": 1},
        need("", "z") | {"kind": "request", "announced_by": "ana"},
    ]
    lines = status_lines(view([], demand=demand, hidden=["jobs"]), None, None)
    assert "Not shown without a login: other people's jobs" in lines
    assert lines[-3].startswith("slurm, 3 tasks of job 60_[1-7]: x; start: in about 1m 30s (")
    assert lines[-2:] == ["slurm, reservation course: y", "slurm, 3 jobs announced by ana: z"]


def test_text_from_nodes_and_jobs_cannot_drive_the_terminal():
    nasty = node(NASTY, reason=NASTY, group=NASTY, next=NASTY, kind="node", managers=[])
    shown = view([nasty], warnings=[NASTY], demand=[need(NASTY, NASTY)])
    job = {"kind": "job", "state": "Q", "nodes": [NASTY], "booting": [], "start_at": None}
    job |= dict.fromkeys(["name", "manager", "reason", "start"], NASTY)
    lines = [*status_lines(shown, 80, 24), *why_lines([nasty, job], 0)]
    assert all(line.isprintable() for line in lines)
    assert r"a\x1b[2Jb\nc" in "".join(lines)
