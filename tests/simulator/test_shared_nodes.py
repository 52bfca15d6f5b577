"""Replays of jobs that share nodes of several kinds."""

import random
from collections import defaultdict

import pytest

from clues.base.bitsets import ALL, members
from clues.model.watts import Watts
from clues.simulator import compare
from clues.simulator.cluster import Cluster, ClusterNode, Origin, Partition
from clues.simulator.replay import Replay, replay
from clues.simulator.results import assess
from clues.simulator.scenario import Scenario
from clues.simulator.study import make_study
from clues.simulator.workload import Ask, JobTable, LoggedJob, Workload, whole_period
from tests.support.traces import MODERN, TRACES, figures, modern_log, needs_traces, reference

ALWAYS_ON = Scenario("always-on")
SMALL = ClusterNode("", 8, 1000, watts=Watts(200, 100, 0), watts_are_guessed=False)
GPU = SMALL._replace(gpus=2, watts=Watts(1300, 300, 0))


def site(nodes, *jobs, **traits):
    """Each job is its submit time, its ask, its run time and perhaps its walltime."""
    nodes = [node._replace(name=f"n{number}") for number, node in enumerate(nodes)]
    table = JobTable(LoggedJob(*job) for job in jobs)
    return Workload(table, Cluster(nodes, Origin.DESCRIBED, **traits), *whole_period(table))


class Watched(Replay):
    """Notes where each job ran, and when each node changed its power."""

    def __init__(self, workload, scenario):
        super().__init__(workload, scenario, None)
        self.ran_on, self.switches = {}, []
        carry_out = self.fleet.carry_out

        def watch(plan, view):
            for way, moves in (("on", plan.boots), ("off", plan.stops)):
                self.switches += [(self.clock.now, way, n) for m in moves for n in members(m.hosts)]
            carry_out(plan, view)

        self.fleet.carry_out = watch

    def _start_job(self, job, nodes, now):
        self.ran_on[job] = list(members(nodes))
        super()._start_job(job, nodes, now)


def placed(workload, scenario=ALWAYS_ON):
    """Each job's start, and its nodes."""
    watched = Watched(workload, scenario)
    return [(at, *watched.ran_on[job]) for job, at in enumerate(watched.run().started_at)]


@pytest.mark.parametrize("ask", [Ask(1, 4), Ask(1, 1, memory=500), Ask(1, 1, gpus=1)])
def test_jobs_share_a_node_until_any_resource_runs_out(ask):
    assert placed(site([GPU] * 2, *[(0, ask, 100)] * 5)) == [*[(0, 0)] * 2, *[(0, 1)] * 2, (100, 0)]


def test_a_job_of_whole_nodes_shares_with_nobody():
    jobs = (0, Ask(1, 1), 50), (0, Ask(1), 100), (1, Ask(1, 7), 100), (2, Ask(1, 1), 100)
    assert placed(site([SMALL] * 2, *jobs)) == [(0, 0), (0, 1), (1, 0), (50, 0)]


def test_a_job_goes_only_where_it_is_eligible():
    jobs = [(0, Ask(1, 8, eligible=0b10), 100)] * 2
    assert placed(site([SMALL] * 2, *jobs)) == [(0, 1), (100, 1)]


def test_lighter_nodes_come_first_but_after_those_that_are_up():
    nodes = [SMALL._replace(weight=2), SMALL]
    jobs = (0, Ask(1, 8), 10), (1, Ask(1, 1), 5000), (1000, Ask(1, 1), 10), (9000, Ask(1, 1), 10)
    assert placed(site(nodes, *jobs), Scenario(idle_time=60)) == [
        *[(0, 1), (1, 0)],
        *[(1000, 0), (9180, 1)],
    ]


@pytest.mark.parametrize(
    "traits", [{"spreads": True}, {"partitions": {"p": Partition(0b111, spreads=True)}}]
)
def test_a_site_that_spreads_takes_the_least_loaded_node(traits):
    jobs = [(0, Ask(1, cpus, partition="p"), 100) for cpus in (3, 1, 2, 1)]
    assert [node for _, node in placed(site([SMALL] * 3, *jobs, **traits))] == [0, 1, 2, 1]


def test_small_jobs_wait_for_one_boot_together():
    jobs = (0, Ask(1, 1), 1), *[(1000 + 10 * n, Ask(1, 2), 500) for n in range(4)]
    assert placed(site([SMALL] * 3, *jobs), Scenario(idle_time=60))[1:] == [(1180, 0)] * 4


def test_a_stream_of_small_jobs_does_not_starve_a_wide_one():
    stream = [(10 * n, Ask(1, 1), 45, 50) for n in range(1, 100)]
    jobs = site([SMALL], (0, Ask(1, 1), 100, 100), (1, Ask(1, 8), 10, 10), *stream)
    starts = [at for at, _ in placed(jobs)]
    assert starts[1:8] == [100, 10, 20, 30, 40, 50, 110]


def test_each_partition_has_its_own_queue_and_keeps_nodes_for_its_first_job():
    def ask(cpus, partition):
        return Ask(1, cpus, eligible={"a": 0b01, "b": 0b10}[partition], partition=partition)

    backlog = [(0, ask(8, "a"), 1000)] * 600
    others = (1, ask(1, "b"), 100), (2, ask(8, "b"), 10), (3, ask(1, "b"), 500)
    assert placed(site([SMALL] * 2, *backlog, *others))[600:] == [(1, 1), (101, 1), (111, 1)]


def test_a_job_that_had_to_give_way_to_another_partition_is_not_starved_by_later_ones():
    small, wide = Ask(1, 4, partition="all"), Ask(2, 8, partition="all")
    first = (0, Ask(1, 8, eligible=1, partition="one"), 100)
    stream = [(3 + 20 * n, small, 110) for n in range(200)]
    jobs = site([SMALL] * 2, first, (1, first[1], 10), (2, wide, 10), *stream)
    assert placed(jobs)[2][0] < 400


def test_the_energy_of_shared_nodes_worked_out_by_hand():
    hour = 3600
    jobs = (0, Ask(1, 2), 10 * hour), (5 * hour, Ask(1, 4, gpus=1), hour), (10 * hour, Ask(1, 1), 1)
    found = figures(site([SMALL, GPU], *jobs), Scenario(idle_time=hour, shutdown_time=36))
    # A quarter of the small node works for ten hours, and half the other for one.
    assert found.kwh_always_on == pytest.approx((100 + 25) * 0.01 + 300 * 0.01 + 0.5)
    assert found.kwh_empty_nodes == pytest.approx(2 * 0.3)
    assert found.kwh_transitions == pytest.approx(2 * 0.003 + 1.3 / 20)
    assert found.kwh_unused_parts == pytest.approx(0.75 + 0.15)
    assert found.kwh_saved == pytest.approx(9 * 0.3 - 0.6 - 0.071)
    assert found.busy_percent == pytest.approx(100 * (2.5 + 0.5) / 20)


def any_site(chance):
    kinds = [SMALL, GPU, SMALL._replace(cpus=3, memory=4000, weight=0), GPU._replace(cpus=32)]
    nodes = chance.choices(kinds, k=chance.randint(1, 7))
    partitions = {
        name: Partition(chance.randrange(1, 1 << len(nodes)), spreads=chance.random() < 0.3)
        for name in "abc"
    }
    jobs, time = [(0, Ask(1), 1)], 0
    for _ in range(60):
        time += chance.choice((0, 0, 1, 50, 180, 900, 20_000))
        name, run = chance.choice("abc"), chance.choice((1, 50, 180, 600, 5000))
        eligible = partitions[name].nodes & chance.choice((ALL, chance.getrandbits(7)))
        amounts = (0, 1, 1, 2, 3, 8), (0, 0, chance.randint(1, 1000)), (0, 0, 1, 2)
        ask = Ask(chance.choice((1, 1, 1, 2, 3)), *map(chance.choice, amounts), eligible, name)
        if sum(ask.fits_on(nodes[number]) for number in members(eligible)) >= ask.nodes:
            jobs.append((time, ask, run, run * chance.choice((0, 1, 3))))
    return site(nodes, *jobs, partitions=partitions)


def drawn(workload, scenario):
    """Checks a replay moment by moment. Returns the joules drawn, less those of the jobs' work."""
    watched = Watched(workload, scenario)
    history, joules = watched.run(), 0
    runs = defaultdict(list)
    for number, (job, start) in enumerate(zip(workload.jobs, history.started_at)):
        assert start >= job.submit
        assert len(watched.ran_on[number]) == job.ask.nodes
        for node in watched.ran_on[number]:
            assert job.ask.eligible >> node & 1
            runs[node].append((start, start + job.run, job.ask))
    for number, node in enumerate(workload.cluster.nodes):
        states = [(workload.start, "up")]
        for time, way, _ in (each for each in watched.switches if each[2] == number):
            assert states[-1][0] <= time
            assert states[-1][1] == ("off" if way == "on" else "up")
            if way == "on":
                states += [(time, "boot"), (time + scenario.boot_time, "up")]
            else:
                states += [(time, "stop"), (time + scenario.shutdown_time, "off")]
        edges = {workload.end, *(at for at, _ in states), *(t for r in runs[number] for t in r[:2])}
        for time, until in zip(sorted(edges), sorted(edges)[1:]):
            state = [state for at, state in states if at <= time][-1]
            asks = [ask for start, end, ask in runs[number] if start <= time < end]
            assert state == "up" or not asks
            assert sum(ask.cpus or node.cpus for ask in asks) <= node.cpus
            assert sum(ask.memory for ask in asks) <= node.memory
            assert sum(ask.gpus for ask in asks) <= node.gpus
            load = sum(node.load(ask.cpus, ask.gpus) if ask.cpus else 1 for ask in asks)
            watts = {"off": 0, "boot": node.watts.busy_watts}.get(state, node.watts.idle_watts)
            joules += watts * (1 - load) * max(0, min(until, workload.end) - time)
    return history, joules


def test_any_workload_runs_within_its_nodes_and_the_books_are_right(full):
    for seed in range(2000 if full else 40):
        chance = random.Random(seed)
        workload = any_site(chance)
        scenario = Scenario(
            policy=chance.choice(("fixed", "adaptive")),
            idle_time=chance.choice((0, 50, 600)),
            spare_nodes=chance.choice((0, 0, 2)),
            sleeping=chance.choice(("drained", "schedulable")),
            boot_time=chance.choice((2, 180, 1200)),
            shutdown_time=chance.choice((1, 50, 400)),
        )
        history, waste = drawn(workload, scenario)
        found = assess(scenario, workload, history, replay(workload, ALWAYS_ON)).figures
        parts = found.kwh_empty_nodes, found.kwh_transitions, found.kwh_unused_parts
        assert sum(parts) == pytest.approx(waste / 3.6e6, abs=1e-9), seed


def batches(seed, count=120):
    """Sessions in which batches of jobs come, each job for one GPU."""
    chance, time, jobs = random.Random(seed), 0, []
    for _ in range(count):
        time += chance.expovariate(1 / chance.choice((400, 400, 400, 400, 400, 30_000)))
        jobs += [(time, Ask(1, 1, gpus=1), chance.uniform(1, 5) * 3600)] * chance.randint(1, 12)
    return site([GPU._replace(gpus=8)] * 30, *jobs)


def test_adaptive_has_less_delay_than_fixed_settings_that_save_as_much():
    workload = batches(seed=1)
    fixed = [figures(workload, Scenario("fixed", t, n)) for t in (60, 1800) for n in (0, 1, 2)]
    hull = compare.frontier((-each.kwh_saved, each.boot_delay) for each in fixed)
    adaptive = figures(workload, Scenario("adaptive"))
    assert adaptive.boot_delay < 0.7 * compare.waste_at(hull, -adaptive.kwh_saved)


def test_adaptive_keeps_frugal_nodes_warm_although_the_scheduler_would_boot_hungry_ones():
    chance, time, jobs = random.Random(1), 0, []
    for _ in range(200):
        time += chance.expovariate(1 / 1500)
        jobs.append((time, Ask(1), 3600))
    workload = site([SMALL._replace(watts=Watts(400, 200, 0))] * 20 + [SMALL] * 20, *jobs)
    fixed, adaptive = (placed(workload, Scenario(policy)) for policy in ("fixed", "adaptive"))
    assert sum(node < 20 for _, node in adaptive) < 40 < 190 < sum(node < 20 for _, node in fixed)


def advice(workload):
    return make_study("", workload, [Scenario()], 1, lambda done: None).advice


def test_weights_are_advised_only_where_they_save():
    hungry = SMALL._replace(watts=Watts(400, 200, 0))
    half, all_of_it = ([(n * 1e5, Ask(width, 8), 1e5) for n in range(3)] for width in (1, 2))
    (given,) = advice(site([hungry, SMALL], *half))
    assert given.lines == ["NodeName=n1 Weight=10", "NodeName=n0 Weight=20"]
    assert given.saved_percent == pytest.approx(50, abs=0.5)
    assert not advice(site([hungry, SMALL], *all_of_it))
    assert not advice(site([SMALL, hungry], *half))
    assert not advice(site([hungry._replace(weight=2), SMALL], *half))
    assert not advice(site([hungry._replace(watts_are_guessed=True), SMALL], *half))


def test_advised_weights_keep_the_sites_own_order_among_equals():
    nodes = [GPU, SMALL._replace(weight=9), SMALL._replace(weight=5), SMALL._replace(weight=5)]
    (given,) = advice(site(nodes, *[(n * 1e5, Ask(1, 8), 1e5) for n in range(3)]))
    assert [line.split("=", 1)[1] for line in given.lines] == [
        *("n[2-3] Weight=10", "n1 Weight=20", "n0 Weight=30")
    ]


@needs_traces
@pytest.mark.parametrize(
    ("name", "jobs"),
    [("itp07", 1500), *(pytest.param(name, 10_000, marks=pytest.mark.full) for name in MODERN)],
)
def test_a_timeout_agrees_with_the_reference(tmp_path, name, jobs):
    sharedsim = reference(TRACES / "modern/sharedsim.py")
    log = sharedsim.load(TRACES / f"modern/{name}.csv.gz", jobs)
    on, timed = (sharedsim.Sim(*log, sharedsim.Policy(idle=t)).run().figures() for t in (1e99, 600))
    found = figures(modern_log(name, jobs, tmp_path), Scenario(idle_time=600))
    assert found.kwh_saved == pytest.approx(on["bill"] - timed["bill"], rel=0.05)
    assert found.boot_delay == pytest.approx(timed["delay"], rel=0.25)
