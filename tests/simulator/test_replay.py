"""Replays of whole, like nodes."""

import random
from functools import cache

import pytest

from clues.simulator import compare
from clues.simulator.cluster import like_nodes
from clues.simulator.logs.loading import EXAMPLE, LogOptions, load
from clues.simulator.replay import replay
from clues.simulator.scenario import Scenario
from clues.simulator.workload import Ask, JobTable, LoggedJob, Workload, whole_period
from tests.support.traces import (
    TRACES,
    figures,
    needs_traces,
    old_log,
    old_path,
    reference,
    with_jobs,
)

ALWAYS_ON = Scenario("always-on")


def cluster(nodes, *jobs):
    """Each job is its submit time, nodes, run time and walltime."""
    table = JobTable(LoggedJob(submit, Ask(size), *times, "ann") for submit, size, *times in jobs)
    return Workload(table, like_nodes(nodes), *whole_period(table))


def test_a_job_passes_the_head_only_if_that_does_not_delay_it():
    jobs = cluster(
        6, (0, 3, 100, 100), (1, 5, 10, 10), (2, 2, 5, 500), (3, 1, 500, 500), (4, 2, 90, 90)
    )
    assert list(replay(jobs, ALWAYS_ON).started_at) == [0, 100, 110, 3, 4]


@pytest.mark.parametrize("sleeping", ["schedulable", "drained"])
def test_one_cycle_worked_out_by_hand(sleeping):
    jobs = cluster(1, (0, 1, 100, 0), (1000, 1, 820, 0), (2000, 1, 5, 0))
    found = figures(jobs, Scenario(idle_time=60, sleeping=sleeping))
    waste, always_on = (60 + 50) * 127.88 + 180 * 202.4, (900 + 180) * 127.88
    assert found.waste_percent == pytest.approx(100 * waste / always_on)
    assert found.kwh_saved == pytest.approx((always_on - waste) / 3.6e6)
    assert found.kwh_always_on == pytest.approx((920 * 205.4 + 1080 * 130.88) / 3.6e6)
    assert (found.added_wait, found.added_wait_p95) == (60, 180)
    assert found.boot_delay == (60 if sleeping == "schedulable" else 0)
    assert found.boots_per_node_day == pytest.approx(86400 / 2000)


def test_a_node_that_is_shutting_down_must_finish_before_it_boots():
    jobs = cluster(1, (0, 1, 100, 0), (110, 1, 5, 0))
    assert list(replay(jobs, Scenario(idle_time=0)).started_at) == [0, 100 + 50 + 180]


def test_a_single_job_that_fills_the_cluster_saves_nothing():
    found = figures(cluster(2, (5, 2, 100, 0)), Scenario("adaptive"))
    assert (found.waste_percent, found.busy_percent) == (100, pytest.approx(100))
    assert found.kwh_saved == pytest.approx(0)


def test_any_workload_runs_to_its_end_within_the_cluster(full):
    for seed in range(1500 if full else 60):
        chance = random.Random(seed)
        nodes, time, rows = chance.randint(1, 8), 0, []
        for _ in range(25):
            time += chance.choice((0, 1, 50, 180, 230, 900, 20_000)) * chance.choice((1, 0.37))
            run = chance.choice((1, 50, 180, 600, 5000))
            rows.append((time, chance.randint(1, nodes), run, run * chance.choice((0, 1, 3))))
        scenario = Scenario(
            policy=chance.choice(("fixed", "adaptive")),
            idle_time=chance.choice((0, 50, 600)),
            spare_nodes=chance.choice((0, 0, 2, 99)),
            wait_weight=chance.choice((0, 1, 100)),
            sleeping=chance.choice(("drained", "schedulable")),
            boot_time=chance.choice((0, 2, 180, 1200)),
            shutdown_time=chance.choice((0, 50, 400)),
        )
        history = replay(cluster(nodes, *rows), scenario)
        spans = [(start, start + row[2], row[1]) for start, row in zip(history.started_at, rows)]
        for (moment, _, _), row in zip(spans, rows):
            assert moment >= row[0], seed
            assert sum(size for start, end, size in spans if start <= moment < end) <= nodes, seed


def test_adaptive_beats_fixed_settings_on_the_example():
    jobs = load(EXAMPLE, LogOptions(most_jobs=400))
    fixed = [figures(jobs, Scenario("fixed", t, n)) for t in (300, 1800) for n in (0, 2)]
    hull = compare.frontier((each.boot_delay, each.waste_percent) for each in fixed)
    adaptive = figures(jobs, Scenario("adaptive"))
    assert adaptive.waste_percent < 0.8 * compare.waste_at(hull, adaptive.boot_delay)


def test_the_policy_is_not_told_how_long_a_job_without_a_walltime_will_run():
    jobs = load(EXAMPLE, LogOptions(most_jobs=150))
    known = [job._replace(walltime=0, ask=Ask(1)) for job in jobs.jobs]
    lasting = known[-2]._replace(run=known[-1].submit - known[-2].submit + 1)
    usages = [
        replay(with_jobs(jobs, [*known[:-2], job, known[-1]]), Scenario("adaptive")).usage
        for job in (lasting, lasting._replace(run=lasting.run * 1000))
    ]
    assert usages[0] == usages[1]


def test_the_frontier_keeps_only_what_no_mix_beats():
    hull = compare.frontier([(0, 100), (10, 60), (10, 20), (20, 19), (30, 10), (40, 12)])
    assert hull == [(0, 100), (10, 20), (30, 10)]
    assert [compare.waste_at(hull, delay) for delay in (-1, 5, 20, 99)] == [None, 60, 15, 10]


@cache
def kth():
    return old_log("KTH", 400)


@needs_traces
@pytest.mark.parametrize("sleeping", ["schedulable", "drained"])
@pytest.mark.parametrize(("idle_time", "spares"), [(600, 0), (60, 5)])
def test_fixed_policies_agree_with_the_reference(sleeping, idle_time, spares):
    refsim = reference(TRACES / "refsim.py")
    log, hidden = old_path("KTH"), sleeping == "drained"
    theirs = refsim.load(str(log), 100, 1, 0, 400)
    expected = refsim.metrics(
        refsim.Sim(theirs, 100, refsim.Fixed(idle_time, spares, hidden), hidden).run(),
        refsim.Sim(theirs, 100, refsim.AlwaysOn()).run(),
    )
    scenario = Scenario(idle_time=idle_time, spare_nodes=spares, sleeping=sleeping)
    found = figures(kth(), scenario)
    assert (found.waste_percent, found.boot_delay, found.boots_per_node_day) == pytest.approx(
        (expected["waste"], expected["delay"], expected["boots"]), rel=0.03
    )
