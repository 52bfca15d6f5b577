"""The plugin, and then the daemon, on a real Grid Engine."""

import time
from datetime import datetime

import pytest

from clues.managers.gridengine.config import common_folder
from clues.managers.plugin import shipped_plugins
from tests.support import gridengine, slurm
from tests.support.captures import hosts_of, jobs_of, nodes_of
from tests.support.gridengine import GPU_HOST, HOST, GridEngine
from tests.support.network import Daemon, Network, can_isolate, until
from tests.support.scripts import write_script

pytestmark = pytest.mark.real

HOSTS = {"n1": HOST, "n2": HOST, "n3": HOST, "n4": GPU_HOST}


@pytest.fixture
def grid(require):
    require(gridengine.installed() and can_isolate(), "root and Grid Engine")
    with Network(HOSTS) as network:
        cluster = GridEngine(network, HOSTS)
        cluster.add_queue("short.q", ["n1", "n2"], slots=2)
        yield cluster


def plugin(grid, verb, *nodes):
    return grid.network.plugin("gridengine", verb, *nodes)


def nodes(grid):
    reports = nodes_of(plugin(grid, "nodeinfo"))
    return {name: (r.state.value, r.free_slots, r.drained) for name, r in reports.items()}


def disabled(grid):
    return {instance for instance, letters in grid.states().items() if "d" in letters}


def stamp(seconds):
    return datetime.fromtimestamp(time.time() + seconds).strftime("%Y%m%d%H%M.%S")


def test_drain_and_resume_touch_only_what_is_ours(grid):
    grid.boot("n1", "n2")
    grid("qmod", "-d", "short.q@n1", "*@n2")
    admins = disabled(grid)
    for found in ([], ["-found_mark;n1", "-found_mark;n3"]):
        assert plugin(grid, "drain", "n1", "n2", "n3") == found
    for memory in (grid.network.folder / "plugins/gridengine").iterdir():
        memory.unlink()  # the mark is in Grid Engine
    assert nodes(grid) == {
        "n1": ("free", 8, True),
        "n2": ("offline", 8, False),
        "n3": ("down", 8, True),
        "n4": ("down", 8, False),
    }
    for _ in range(2):
        plugin(grid, "resume", *HOSTS)
    assert disabled(grid) == admins
    assert "clues_disabled" not in grid("qhost", "-F")

    plugin(grid, "drain", "n3")
    grid("qmod", "-e", "*@n3")
    assert nodes(grid)["n3"] == ("down", 8, False)
    grid("qmod", "-d", "*@n3")
    plugin(grid, "resume", "n3")
    assert nodes(grid)["n3"] == ("offline", 8, False)


def test_suspended_exclusive_and_slave_tasks_all_show(grid):
    grid.boot(*HOSTS)
    jobs = [
        grid.submit("-q", "all.q@n1"),
        grid.submit("-l", "excl=true,h=n2"),
        grid.submit("-pe", "mpi4", "8", "-l", "h=n3|n4"),
    ]
    until(lambda: all(map(grid.running, jobs)))
    grid("qmod", "-sj", jobs[0])
    plugin(grid, "drain", "n3")
    assert nodes(grid) == {
        "n1": ("free", 7, False),
        "n2": ("busy", 0, False),
        "n3": ("free", 4, True),
        "n4": ("free", 4, False),
    }
    behind = grid.submit("-l", "excl=true,h=n2")
    listed = jobs_of(plugin(grid, "jobinfo"))
    assert [listed[job].state.value for job in [*jobs, behind]] == list("RRRQ")
    assert hosts_of(listed[behind]) == {"n2"}
    assert [listed[job].facts.nodes for job in jobs] == [("n1",), ("n2",), ("n3", "n4")]
    assert all(abs(listed[job].time - time.time()) < 120 for job in [*jobs, behind])


def test_the_shapes_of_waiting_jobs(grid):
    grid.boot("n4")
    booking = grid.as_user("qrsub", "-a", stamp(7200), "-d", "600", "-pe", "mpi4", "8").split()[3]
    plugin(grid, "drain", "n4")
    until(lambda: nodes_of(plugin(grid, "nodeinfo"))["n4"].started)
    grid.network.power("poweroff", "n4")
    until(lambda: nodes(grid)["n4"] == ("down", 8, True))  # long before the qmaster must notice
    grid("qconf", "-mattr", "queue", "h_rt", "0:10:0", "short.q")
    requests = {
        "odd": ["-l", "cpu_type=\udce9\x1b</job_list>\n", "-v", "A=\udce9"],
        "rounded": ["-pe", "mpi4", "5-12"],
        "indivisible": ["-pe", "mpi4", "6"],
        "master": ["-pe", "mpi", "9", "-masterq", "short.q", "-l", "scratch=1G"],
        "too long": ["-q", "short.q", "-l", "h_rt=1:0:0"],
        "free memory": ["-l", "mem_free=1M"],
        "licensed": ["-t", "1-20", "-l", "matlab=1"],
        "behind it": ["-l", "matlab=1"],
        "throttled": ["-t", "1-32", "-tc", "8", "-v", "A=\udce9\x1b<JB_ar>7</JB_ar>"],
        "later": ["-a", stamp(7200)],
        "booked": ["-ar", booking, "-pe", "mpi4", "4", "-l", "h_rt=60"],
    }
    numbers = {name: grid.submit(*options) for name, options in requests.items()}
    listed = jobs_of(plugin(grid, "jobinfo"))
    jobs = {name: listed[number] for name, number in numbers.items()}
    spec = {name: job.shape.parts[0].spec for name, job in jobs.items()}

    assert {name for name, job in jobs.items() if job.state.value != "Q"} == {"behind it", "booked"}
    assert {name: one.tests[0].text for name, one in spec.items() if one.tests} == {
        "odd": "keywords=unmet.cpu_type",
        "indivisible": "keywords=unmet.pe",
        "too long": "keywords=unmet.combination",
    }
    assert (jobs["rounded"].shape.slots, spec["rounded"].slots, spec["rounded"].scatter) == (
        8,
        4,
        True,
    )
    master, others = jobs["master"].shape.parts
    assert (master.vnodes, master.spec.hostnames, others.vnodes) == (1, {"n1", "n2"}, 8)
    assert "scratch" in dict(master.spec.needs) and "scratch" not in dict(others.spec.needs)
    assert hosts_of(jobs["free memory"]) == {"n4"}  # the only one whose size is known yet
    assert (jobs["licensed"].facts.copies, jobs["throttled"].facts.copies) == (1, 8)
    assert spec["later"].not_before > time.time()
    assert [part.spec.slots for part in listed[f"ar.{booking}"].shape.parts] == [4, 4]


def test_nodes_go_off_and_jobs_bring_back_those_that_they_need(grid, tmp_path):
    network = grid.network
    grid.boot(*HOSTS)
    grid("qmod", "-d", "short.q@n1")
    blocked = [["-h"], ["-a", stamp(7200)], ["-l", "matlab=2"], ["-l", "cpu_type=none"]]
    *_, impossible = [grid.submit(*options) for options in blocked]
    with Daemon(tmp_path, network, "gridengine") as daemon:
        daemon.settle()
        assert "cpu_type" in daemon.cli("why", impossible)

        wide = grid.submit("-pe", "mpi", "20", "-l", "scratch=1G,cpu_type=skylake")
        until(lambda: grid.running(wide))
        assert network.switched("bootnode") == ["n1", "n2", "n3"]
        until(lambda: disabled(grid) == {"short.q@n1", "all.q@n4"})
        grid("qdel", wide)
        daemon.settle()

        array = grid.submit("-t", "1-32", "-tc", "12")
        until(lambda: grid.running(array) == 12)
        assert len(network.switched("bootnode")) == 2
    assert "short.q@n1" in disabled(grid)


def test_the_jsv_wakes_a_daemon_that_hardly_polls(grid, tmp_path):
    settings = gridengine.changed(
        grid("qconf", "-sconf"), jsv_url=shipped_plugins() / "gridengine/jsv"
    )
    grid.load("-Mconf", settings, name="global")
    grid.submit("-h", "-l", "cpu_type=\udce9")  # accepted with no daemon
    with Daemon(tmp_path, grid.network, "gridengine", poll_interval="1h") as daemon:
        daemon.settle()
        job = grid.submit("-l", "gpu=1")
        until(lambda: grid.running(job))
        assert grid.network.switched("bootnode") == ["n4"]


@pytest.mark.full
def test_a_reservation_has_its_host_when_it_starts(grid, tmp_path):
    with Daemon(tmp_path, grid.network, "gridengine") as daemon:
        daemon.settle()
        request = ["-a", stamp(40), "-d", "900", "-pe", "smp", "8", "-l", "h=n3"]
        booking = grid.as_user("qrsub", *request).split()[3]
        job = grid.submit("-ar", booking, "-pe", "smp", "2", "-l", "h_rt=300")
        until(lambda: grid.running(job))
        assert grid.network.switched("bootnode") == ["n3"]
        grid("qdel", job)
        other = grid.submit("-pe", "smp", "8", "-l", "cpu_type=skylake")
        until(lambda: grid.running(other))
        assert len(grid.network.switched("bootnode")) == 1
        assert grid.network.switched("poweroff") == []


@pytest.mark.full
def test_only_a_job_that_no_read_saw_leaves_a_trace(grid):
    def traced():
        return [name for name, node in nodes_of(plugin(grid, "nodeinfo")).items() if node.last_busy]

    grid.boot("n1", "n2")
    seen = grid.submit("-l", "h=n1")
    until(lambda: grid.running(seen))
    time.sleep(2)  # the records are in whole seconds
    assert traced() == []
    grid("qdel", seen)
    quiet = ["-b", "y", "-wd", "/", "-o", "/dev/null", "-j", "y"]
    grid.as_user("qsub", *quiet, "-sync", "y", "-l", "h=n2", "/bin/true")
    records = grid.root / "default/common/accounting"
    until(lambda: records.exists() and records.read_text().count(":nobody:") == 2)
    time.sleep(1)
    assert (traced(), traced()) == (["n2"], [])


def test_debians_cell_is_found_with_no_variables(require, monkeypatch):
    require(gridengine.installed(), "Grid Engine")
    for name in ("SGE_ROOT", "SGE_CELL"):
        monkeypatch.delenv(name, raising=False)
    assert "qmaster_spool_dir" in (common_folder() / "bootstrap").read_text()


def test_slurm_and_grid_engine_share_hosts(grid, require):
    require(slurm.AVAILABLE, slurm.NEEDS)
    network = grid.network
    grid.boot(*HOSTS)
    with slurm.Rig(nodes=list(HOSTS)) as rig:
        rig.env.update({key: network.variables()[key] for key in ("PATH", "SGE_ROOT")})
        for name in ("bootnode", "poweroff"):
            own = (rig.dir / "bin" / name).rename(rig.dir / name)
            write_script(rig.dir / "bin" / name, f'{network.folder}/power/{name} "$1"; {own} "$1"')
        # Until both agents have stopped, the host has power.
        own = (rig.dir / "bin/powerstatus").rename(rig.dir / "powerstatus")
        both = f'({own} "$1"; {network.folder}/power/powerstatus "$1") | sort | tail -1'
        write_script(rig.dir / "bin/powerstatus", both)
        in_slurm, in_grid = rig.sbatch("-w", "n1", script="sleep 3000"), grid.submit("-l", "h=n2")
        until(lambda: rig.state(in_slurm) == "RUNNING" and grid.running(in_grid))
        rig.serve(more="[manager gridengine]\npoll_interval = 1s")

        def states():
            return [node["state"] for node in rig.status()["nodes"] if node["name"] in HOSTS]

        until(lambda: states() == ["on", "on", "off", "off"])
        assert sorted(rig.switched("off")) == ["n3", "n4"]
        assert {"all.q@n3", "all.q@n4"} == disabled(grid)
        assert all("drain" in rig.node(name)[0] for name in ("n3", "n4"))

        gpu = grid.submit("-l", "gpu=1")
        until(lambda: grid.running(gpu) and rig.node("n4")[0] == "idle")
        assert rig.switched("on") == ["n4"]
        assert rig.state(in_slurm) == "RUNNING" and grid.running(in_grid)
