"""The plugin, and then the daemon, on a real HTCondor."""

import time

import pytest

from tests.support import htcondor
from tests.support.captures import hosts_of, jobs_of, nodes_of
from tests.support.htcondor import DEDICATED, GPU_NODE, STATIC, HTCondor
from tests.support.network import DOMAIN, Daemon, Network, can_isolate, until

pytestmark = [pytest.mark.real, pytest.mark.full]

MACHINES = {
    "n1": DEDICATED,
    "n2": DEDICATED,
    "n3": STATIC,
    "n4": GPU_NODE + "MACHINE_RESOURCE_Dongles = 3\nSTART = TARGET.Project =!= 42\n",
}


@pytest.fixture
def pool(require):
    require(can_isolate() and htcondor.installed(), "root, and debootstrap for HTCondor")
    with Network(MACHINES, qualified=True) as network:
        cluster = HTCondor(network, MACHINES)
        cluster.boot(*MACHINES)
        yield cluster


def plugin(pool, verb, *nodes):
    return pool.network.plugin("htcondor", verb, *(f"{node}.{DOMAIN}" for node in nodes))


def nodes(pool):
    reports = nodes_of(plugin(pool, "nodeinfo"))
    return {name: (r.state.value, r.free_slots, r.drained) for name, r in reports.items()}


def test_a_drain_evicts_nothing_and_touches_only_what_is_ours(pool):
    job = pool.submit(f'requirements = Machine == "n1.{DOMAIN}"', "request_cpus = 2")
    until(lambda: pool.running(job) and "Claimed" in pool.slots("n1"))
    pool("condor_drain", "-reason", "fan", f"n2.{DOMAIN}")
    for _ in range(2):
        plugin(pool, "drain", *MACHINES)
    assert nodes(pool) == {
        "n1": ("free", 6, False),
        "n2": ("offline", 8, False),
        "n3": ("free", 2, True),
        "n4": ("free", 8, True),
    }
    for _ in range(2):
        plugin(pool, "resume", "n1", "n2", "n3")
    assert nodes(pool)["n3"] == ("free", 2, False)
    assert pool.slots("n2", "DrainReason") == ["fan"]
    assert (
        pool.running(job) and pool("condor_q", "-allusers", job, "-af", "NumShadowStarts") == "1\n"
    )

    pool("condor_off", "-peaceful", "-startd", "-name", f"n3.{DOMAIN}")
    pool.network.power("poweroff", "n2", "n4")
    until(lambda: not any(map(pool.slots, ("n2", "n3", "n4"))))
    gone = {"n2": ("offline", 8, False), "n3": ("offline", 2, False), "n4": ("down", 8, True)}
    assert gone.items() <= nodes(pool).items()


def test_htcondor_matches_jobs_against_machines_that_are_off(pool):
    busy = pool.submit("request_gpus = 2", "request_cpus = 8")
    until(lambda: pool.running(busy) and "Claimed" in pool.slots("n4"))
    plugin(pool, "nodeinfo")  # n4 is only ever seen full
    pool("condor_rm", busy)
    pool.network.power("poweroff", *MACHINES)
    until(lambda: not pool.network.powered())
    everywhere = set(MACHINES)
    wishes = {
        ("request_gpus = 1", "request_cpus = 4", "request_memory = 16GB"): {"n4"},
        ('requirements = CpuType == "epyc"',): {"n4"},
        ("request_memory = ifThenElse(isUndefined(MemoryUsage), 70000, 2 * MemoryUsage)",): {"n4"},
        ("request_dongles = 2",): {"n4"},
        ("request_cpus = 2",): {"n1", "n2", "n4"},
        ("+Project = 42",): {"n1", "n2", "n3"},  # n4's START refuses it
        ("request_cpus = 512",): set(),
        ('+RequestCpus = "a\\tb\\nc"', '+ConcurrencyLimits = "\\n"', '+Odd = "\\351\\033"'): set(),
        ("universe = parallel", "machine_count = 2", "request_cpus = 4"): {"n1", "n2"},
        (f"deferral_time = {int(time.time()) + 86400}",): everywhere,
    }
    clusters = {wish: pool.submit(*wish) for wish in wishes}
    licensed = pool.submit("concurrency_limits = matlab", count=5)
    factory = pool.submit("max_idle = 2", "max_materialize = 9", count=50)
    until(lambda: len(pool("condor_q", "-allusers", factory, "-af", "ProcId").split()) == 2)
    jobs = jobs_of(plugin(pool, "jobinfo"))
    found = {wish: jobs.get(number) or jobs[f"{number}.0"] for wish, number in clusters.items()}
    assert {wish: hosts_of(job) for wish, job in found.items()} == wishes
    assert dict(found["request_dongles = 2",].shape.parts[0].spec.needs)["dongles"] == 2
    assert [jobs[f"{licensed}.{n}"].state.value for n in range(5)] == list("QQHHH")
    assert sum(jobs[f"{factory}.{n}"].facts.copies for n in range(2)) == 9


def test_nodes_go_off_and_jobs_bring_back_those_that_they_need(pool, tmp_path):
    network = pool.network
    pool("condor_drain", "-reason", "fan", f"n3.{DOMAIN}")
    blocked = ["hold = true", f"deferral_time = {int(time.time()) + 86400}", "request_cpus = 512"]
    for line in blocked:
        pool.submit(line)
    with Daemon(tmp_path, network, "htcondor", idle_time="5s") as daemon:
        daemon.settle(n3="offline")

        wide = pool.submit("universe = parallel", "machine_count = 2", "request_cpus = 8")
        until(lambda: pool.running(wide))
        assert network.switched("bootnode") == ["n1", "n2"]
        pool("condor_rm", wide)
        daemon.settle(n3="offline")

        array = pool.submit("request_cpus = 2", count=7)
        until(lambda: pool.running(array) == 7)
        assert len(network.switched("bootnode")) == 2
        starts = pool("condor_q", "-allusers", array, "-af", "NumShadowStarts")
        assert starts.split() == ["1"] * 7
    assert set(pool.slots("n3", "DrainReason")) == {"fan"}
