"""The plugin, and then the daemon, on a real HTCondor with its stock timers."""

import shutil
import time

import pytest

from tests.support.captures import hosts_of, jobs_of, nodes_of
from tests.support.htcondor import DEDICATED, GPU_NODE, NODE, STATIC, running_pool
from tests.support.network import DOMAIN, Daemon, until

pytestmark = [pytest.mark.real, pytest.mark.full]

MACHINES = {
    "n1": DEDICATED,
    "n2": DEDICATED,
    "n3": STATIC,
    "n4": GPU_NODE + "MACHINE_RESOURCE_Dongles = 3\nSTART = TARGET.Project =!= 42\n",
}


@pytest.fixture
def pool(require):
    with running_pool(require, MACHINES) as pool:
        yield pool


def nodes(pool):
    reports = nodes_of(pool.plugin("nodeinfo"))
    return {name: (r.state.value, r.free_slots, r.drained) for name, r in reports.items()}


def test_a_job_between_two_reads_leaves_a_trace(require):
    def traces():
        return {name: each.last_busy for name, each in nodes_of(pool.plugin("nodeinfo")).items()}

    with running_pool(require, {"n1": NODE, "n3": STATIC}) as pool:
        for name in ("n1", "n3", "n1"):
            before = traces()
            job = pool.submit(f'requirements = Machine == "{name}.{DOMAIN}"', "arguments = 1")
            until(lambda job=job: not pool.starts(job))
            until(lambda name=name, old=before: traces()[name] not in ("", old[name]))
            assert [each for each, trace in traces().items() if trace != before[each]] == [name]


def test_a_drain_evicts_nothing_and_touches_only_what_is_ours(pool):
    job = pool.submit(f'requirements = Machine == "n1.{DOMAIN}"', "request_cpus = 2")
    until(lambda: pool.running(job) and "Claimed" in pool.slots("n1"))
    pool("condor_drain", "-reason", "fan", f"n2.{DOMAIN}")
    for found in ([], [f"-found_mark;{name}.{DOMAIN}" for name in ("n1", "n3", "n4")]):
        assert pool.plugin("drain", *MACHINES) == found
    assert nodes(pool) == {
        "n1": ("free", 6, True),
        "n2": ("offline", 8, False),
        "n3": ("free", 2, True),
        "n4": ("free", 8, True),
    }
    for _ in range(2):
        pool.plugin("resume", "n1", "n2", "n3")
    assert (nodes(pool)["n1"], nodes(pool)["n3"]) == (("free", 6, False), ("free", 2, False))
    assert pool.slots("n2", "DrainReason") == ["fan"]
    assert pool.running(job) and pool.starts(job) == ["1"]

    pool("condor_off", "-peaceful", "-startd", "-name", f"n3.{DOMAIN}")
    pool.network.power("poweroff", "n2", "n4")
    until(lambda: not any(map(pool.slots, ("n2", "n3", "n4"))))
    gone = {"n2": ("offline", 8, False), "n3": ("offline", 2, False), "n4": ("down", 8, True)}
    assert gone.items() <= nodes(pool).items()


def test_htcondor_matches_jobs_against_machines_that_are_off(pool):
    busy = pool.submit("request_gpus = 2", "request_cpus = 8")
    until(lambda: pool.running(busy) and "Claimed" in pool.slots("n4"))
    pool.plugin("nodeinfo")  # n4 is only ever seen full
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
    jobs = jobs_of(pool.plugin("jobinfo"))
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
        # The dedicated scheduler would keep its claims for ten more minutes.
        pool("condor_vacate", f"n1.{DOMAIN}", f"n2.{DOMAIN}")
        daemon.settle(n3="offline")

        array = pool.submit("request_cpus = 2", count=7)
        until(lambda: pool.running(array) == 7)
        assert len(network.switched("bootnode")) == 2
        assert pool.starts(array) == ["1"] * 7
    assert set(pool.slots("n3", "DrainReason")) == {"fan"}


def test_after_a_power_cut_that_nothing_reads_back_a_job_gets_its_node_again(require, tmp_path):
    with running_pool(require, {"n1": NODE, "n2": GPU_NODE}) as pool:
        pool.cut_power_at_poweroff()
        daemon = Daemon(tmp_path, pool.network, "htcondor", idle_time="5s")
        pool.hide_powerstatus(daemon)
        with daemon:
            until(lambda: not pool.network.powered())
            pool.network.switched("bootnode")
            job = pool.submit("request_gpus = 1")
            until(lambda: pool.running(job))
            # The collector has not even noticed the other cut yet.
            assert pool.slots("n1") == ["Drained"] and daemon.states()["n1"] == "off"
            assert pool.network.switched("bootnode") == ["n2"] and pool.starts(job) == ["1"]


@pytest.mark.parametrize("lost", [False, True])
def test_an_off_machine_is_booted_for_a_job_after_its_files_were_harmed(require, tmp_path, lost):
    with running_pool(require, {"n1": NODE, "n2": GPU_NODE}) as pool:
        with Daemon(tmp_path, pool.network, "htcondor") as daemon:
            daemon.settle()
        for name in ("machines.json", "ads.json"):
            path = daemon.state_dir / "plugins/htcondor" / name
            path.write_bytes(path.read_bytes()[:100])
        if lost:
            shutil.rmtree(daemon.state_dir)
        job = pool.submit("request_gpus = 1" if lost else 'requirements = CpuType == "epyc"')
        with daemon:
            until(lambda: pool.running(job))
            assert pool.network.switched("bootnode") == ["n2"]


def test_schedule_starts_jobs_on_machines_that_the_negotiator_has_not_looked_at(require):
    machines = {"n1": DEDICATED, "n2": GPU_NODE}
    with running_pool(require, machines, "NEGOTIATOR_INTERVAL = 3600\n", boot=False) as pool:
        jobs = [
            pool.submit("universe = parallel", "machine_count = 1"),
            pool.submit("request_gpus = 1"),
        ]
        time.sleep(45)  # for the cycles that the submissions ask for, which are 20 s apart
        pool.boot(*machines)
        time.sleep(25)
        assert not any(map(pool.running, jobs))
        pool.plugin("schedule")
        # Left alone, the schedd would ask for a cycle five minutes after the last submission.
        until(lambda: all(map(pool.running, jobs)))


def test_what_a_saved_ad_cannot_settle_is_tried_and_the_rest_is_not(require):
    machines = {
        "n1": NODE + "Healthy = False\nSTARTD_ATTRS = Healthy\n",
        "n2": NODE + "START = KeyboardIdle < 0 && TARGET.Project =!= 42\n",
        "n3": NODE + "START = ClockMin < 0\n",
        "n4": NODE + "START = TARGET.Project =?= 7\n",
    }
    machines["n1"] += "START = Healthy =?= True && (Project =!= 43)\n"
    with running_pool(require, machines) as pool:
        pool.plugin("nodeinfo")
        pool.network.power("poweroff", *machines)
        until(lambda: not pool.network.powered())
        wishes = {
            ("+Project = 1",): {"n1", "n2"},
            ("+Project = 42",): {"n1"},
            ("+Project = 43",): {"n2"},
            ("+Project = 7",): {"n4"},  # a sure match comes first
            ("+Project = 7", 'requirements = LoadAvg < 0 && Machine != "n1.cluster.test"'): {
                "n2",
                "n4",
            },
            ("+Project = 7", "requirements = LoadAvg < 0 && HasTeleport"): set(),
            ("+Project = 1", "request_memory = 1TB"): set(),
        }
        clusters = {wish: pool.submit(*wish) for wish in wishes}
        jobs = jobs_of(pool.plugin("jobinfo"))
        assert {wish: hosts_of(jobs[f"{n}.0"]) for wish, n in clusters.items()} == wishes
