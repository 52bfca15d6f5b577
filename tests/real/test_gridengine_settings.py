"""Settings of a real Grid Engine under which a wrong guess would strand or harm a job."""

import json

import pytest

from tests.support import gridengine
from tests.support.captures import booted_for, hosts_of, jobs_of, nodes_of
from tests.support.gridengine import HOST, GridEngine
from tests.support.network import Daemon, Network, can_isolate, until

pytestmark = pytest.mark.real

NODES = ["n1", "n2", "n3"]
SENSOR = """
while read -r line && [ "$line" != quit ]; do
  host=$(hostname)
  printf 'begin\\n%s:disk:%s0G\\nend\\n' "$host" "${host#n}"
done
"""


@pytest.fixture
def grid(require, monkeypatch):
    require(gridengine.installed() and can_isolate(), "root and Grid Engine")
    with Network(NODES) as network:
        cluster = GridEngine(network, dict.fromkeys(NODES, HOST))
        for name in ("SGE_ROOT", "SGE_CELL"):
            monkeypatch.setenv(name, cluster.variables[name])
        yield cluster


def plugin(grid, verb, *nodes):
    return grid.network.plugin("gridengine", verb, *nodes)


def boots(grid, *jobs):
    """What each job alone would boot, or its state if it is no demand."""
    nodes, listed = nodes_of(plugin(grid, "nodeinfo")), jobs_of(plugin(grid, "jobinfo"))
    states = (listed[job].state.value for job in jobs)
    return [booted_for(listed[j], nodes) if s == "Q" else s for j, s in zip(jobs, states)]


def stop(grid, *nodes):
    grid.network.power("poweroff", *nodes)
    until(lambda: all("u" in grid.states()[f"all.q@{node}"] for node in nodes))


def test_a_second_disable_stands_under_the_stock_loglevel(grid):
    def settings():
        """qconf wraps long lines by their padding."""
        return " ".join(grid("qconf", "-sconf").replace("\\\n", "").split())

    grid.change_cluster(loglevel="log_warning")
    stock = settings()
    for verb in ("drain", "resume", "drain", "drain"):
        plugin(grid, verb, *NODES)
    grid("qmod", "-d", "*@n1")
    grid("qmod", "-e", "*@n2")
    grid("qmod", "-d", "*@n2")
    plugin(grid, "resume", *NODES)
    assert grid.states() == {"all.q@n1": "du", "all.q@n2": "du", "all.q@n3": "u"}
    assert settings() == stock.replace("log_warning", "log_info")
    grid.change_cluster(loglevel="log_warning")
    plugin(grid, "drain", "n3")
    assert settings() == stock


def test_schedule_starts_a_job_long_before_the_next_pass(grid):
    grid.boot("n1")
    grid("qmod", "-d", "all.q@n1")
    grid.change_scheduler(schedule_interval="0:10:0")
    job = grid.submit()
    grid.wait_for_pass()
    grid("qmod", "-e", "all.q@n1")
    log = grid.root / "default/common/schedd_runlog"
    log.write_text("x" * 2**21)
    assert not grid.tasks(job)
    plugin(grid, "schedule")
    until(lambda: grid.running(job))
    assert 0 < log.stat().st_size < 2**20


def test_jobs_boot_only_hosts_that_would_take_them(grid):
    grid.add_complexes("urgent urgent BOOL == FORCED NO 0 0", "tokens tokens INT <= YES YES 0 0")
    grid.add_project("alpha")
    grid("qconf", "-au", "somebody", "guests")
    commands = "".join(f"{name}_command none\n" for name in ("ckpt", "migr", "restart", "clean"))
    rest = "ckpt_dir /\nsignal none\nwhen x\n"
    grid.load("-Ackpt", f"ckpt_name saved\ninterface userdefined\n{commands}{rest}")
    grid.change_queue(
        "all.q",
        projects="NONE,[n1=alpha]",
        xprojects="alpha,[n1=NONE]",
        ckpt_list="NONE,[n3=saved]",
    )
    grid.add_queue("urgent.q", ["n1"], complex_values="urgent=true")
    grid.add_queue("guest.q", ["n1"], user_lists="guests")
    grid.add_queue("parallel.q", ["n1"], qtype="NONE", pe_list="mpi4")
    grid.add_queue("token.q", ["n2", "n3"], complex_values="tokens=2")
    grid.add_queue("uneven.q", NODES, slots="1,[n2=2],[n3=3]", qtype="NONE", pe_list="mpi", h_rt=60)
    grid.add_queue("tiny.q", ["n3"], slots=1, qtype="NONE", pe_list="mpi", h_rt=60)
    grid.add_quota("wide", "pes mpi_rr hosts {*} to slots=2")
    grid.add_quota("total", "users {*} pes smp to slots=6")
    expected = {
        "": {"n2"},
        "-P alpha -q all.q": {"n1"},
        "-l urgent=true": {"n1"},
        "-ckpt saved": {"n3"},
        "-q guest.q": set(),
        "-pe mpi 4 -l tokens=1": {"n2", "n3"},
        "-pe mpi_rr 4": {"n2", "n3"},
        "-pe mpi 6 -q uneven.q,tiny.q": {"n2", "n3"},
        "-pe mpi 7 -q uneven.q,tiny.q -l scratch=1G": {"n1", "n2", "n3"},
        "-pe smp 4": {"n2"},
        "-pe smp 3": "H",  # the one before it leaves too little of the quota
        "-pe mpi 99 -l matlab=1": set(),
        "-l matlab=1": {"n2"},  # the one before it is too wide ever to take the licence
        "-l arch=lx*": {"n2"},  # although no host has yet said what it is
    }
    jobs = [grid.submit(*request.split()) for request in expected]
    assert dict(zip(expected, boots(grid, *jobs))) == expected


@pytest.mark.full
def test_a_load_sensor_is_remembered_while_its_hosts_are_off(grid):
    grid.add_complexes("disk disk MEMORY <= YES NO 0 0")
    grid.network.script("sensor", SENSOR)
    grid.change_cluster(load_sensor=grid.network.folder / "sensor", max_unheard="0:0:20")
    grid.boot("n1", "n2")
    until(lambda: grid("qhost", "-F", "disk").count("disk=") == 2)
    plugin(grid, "nodeinfo")
    stop(grid, "n1", "n2")
    jobs = [grid.submit("-l", f"disk={size}") for size in ("15G", "25G")]
    assert boots(grid, *jobs) == [{"n2"}, {"n3"}]
    grid.boot("n2", "n3")
    until(lambda: all(map(grid.running, jobs)))


@pytest.mark.full
def test_a_host_that_starts_for_the_first_time_keeps_the_job_that_it_was_booted_for(grid):
    job = grid.submit("-l", "arch=lx*")
    assert boots(grid, job) == [{"n1"}]
    plugin(grid, "drain", "n1")
    grid.boot("n1")
    assert hosts_of(jobs_of(plugin(grid, "jobinfo"))[job]) == {"n1"}


@pytest.mark.full
def test_a_quota_that_running_jobs_have_used_up_boots_nothing(grid):
    grid.add_quota("each", "users {*} hosts {*} to slots=2")
    grid.add_quota("memory", "users {*} to h_vmem=3G")
    grid.boot("n1")
    first = grid.submit("-pe", "smp", "2")
    until(lambda: grid.running(first))
    assert boots(grid, grid.submit("-pe", "smp", "2"), grid.submit()) == ["H", {"n2"}]


@pytest.mark.full
def test_a_superior_job_finds_an_empty_host_and_suspends_nobody(grid, tmp_path):
    grid.change_scheduler(job_load_adjustments="np_load_avg=5")  # the hosts share one real load
    grid.add_queue("high.q", NODES, subordinate_list="all.q=1")
    with Daemon(tmp_path, grid.network, "gridengine") as daemon:
        daemon.settle(**dict.fromkeys(NODES, "on"))
        assert "subordinate_list" in json.loads(daemon.cli("status", "--json"))["warnings"][0]
        low = grid.submit("-q", "all.q", "-pe", "smp", "6")
        until(lambda: grid.running(low))
        high = grid.submit("-q", "high.q")
        until(lambda: grid.running(high))
        assert grid.running(low)
        grid.clear()
        grid.change_queue("high.q", subordinate_list="NONE")
        daemon.settle()
