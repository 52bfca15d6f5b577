import json
import os
import shutil
import socket
import sys
from contextlib import closing

import pytest

from clues.cli.main import main
from clues.daemon.log import Log
from clues.daemon.state_folder import StateFolder
from tests.support.bmcs import address_of, bound_socket, login
from tests.support.cluster import ROOT, Cluster
from tests.support.raw_http import has_namespaces
from tests.support.scripts import write_script


@pytest.fixture
def doctor(capsys):
    """Gives the exit status, and each finding as `level check nodes: text`."""

    def run(cluster, *options):
        status = main(["doctor", "--json", "-c", str(cluster.config), *options])
        answer = json.loads(capsys.readouterr().out)
        findings = answer["findings"]
        assert answer["ok"] == (status == 0)
        assert all(finding["mend"] for finding in findings if finding["level"] != "ok")
        lines = (f"{f['level']} {f['check']} {','.join(f['nodes'])}: {f['text']}" for f in findings)
        return status, "\n".join(lines)

    return run


def test_a_sound_site_passes_and_nothing_is_touched(tmp_path, doctor):
    cluster = Cluster(tmp_path, up=["n1", "n2"], down=["n3"])
    status, said = doctor(cluster)
    assert (status, "warning" in said) == (0, False)
    assert "ok power n1,n2: the power reads on\nok power n3: the power reads off" in said
    with cluster.world() as world:
        assert world.calls == []
    assert not cluster.state_dir.exists()


@pytest.mark.parametrize("sign", ["our drain", "the saved state"])
def test_a_dead_daemon_is_an_error_once_nodes_are_asleep(tmp_path, doctor, sign):
    cluster = Cluster(tmp_path, up=["n1"], down=["n2"], policy={"idle_time": "0.1s"})
    if sign == "our drain":
        with cluster.world() as world:
            world.drain("batch", "n1")
    else:
        (tmp_path / "plugins/batch/batch.drain").unlink()
        with cluster:
            cluster.wait_for(n1="off")
    status, said = doctor(cluster)
    assert status == 1 and "error daemon n1: asleep, and no daemon answers" in said


def test_a_daemon_that_is_in_a_dry_run_or_frozen_wakes_no_node_either(tmp_path, doctor):
    cluster = Cluster(tmp_path, up=["n1"], policy={"dry_run": "on"})
    with cluster.world() as world:
        world.drain("batch", "n1")
    with cluster:
        assert "error daemon n1: put to sleep by clues" in doctor(cluster)[1]
    with closing(StateFolder(cluster.state_dir, Log())):
        assert f"error daemon : process {os.getpid()} has locked" in doctor(cluster)[1]


@pytest.mark.parametrize("hook", ["fail", "alert"])
def test_a_hook_that_cannot_run_is_an_error(tmp_path, doctor, hook):
    status, said = doctor(Cluster(tmp_path, extra=f"[hooks]\n{hook} = absent"))
    assert status == 1 and f"error config : the hook {hook} is {tmp_path}/absent" in said


def test_the_prices_file_is_read(tmp_path, doctor):
    cluster = Cluster(tmp_path, extra="[report]\nprices_file = prices.csv\n")
    assert "error prices" in doctor(cluster)[1]
    (tmp_path / "prices.csv").write_text("time;EUR/MWh\n2020-01-01 00:00;85,5\n2020-01-01 01:00;90")
    status, said = doctor(cluster)
    assert status == 0 and "between 0.0855 and 0.09 EUR" in said and "Prices end at" in said


def test_the_last_releases_database_is_no_fault(tmp_path, doctor):
    cluster = Cluster(tmp_path)
    cluster.state_dir.mkdir(mode=0o700)
    shutil.copy(ROOT / "tests/store/version-1.db", cluster.state_dir / "clues.db")
    status, said = doctor(cluster)
    assert status == 0 and "ok state" in said


def remove(name):
    return lambda cluster: (cluster.folder / name).unlink()


def rewrite(name, body):
    return lambda cluster: write_script(cluster.folder / name, body)


def configure(**sections):
    return lambda cluster: cluster.configure(**sections)


def spoil_database(cluster):
    cluster.state_dir.mkdir()
    (cluster.state_dir / "clues.db").write_text("rubbish" * 999)


@pytest.mark.parametrize(
    "fault, status, expected",
    [
        (remove("plugins/batch/batch.drain"), 0, "warning drain : batch has no drain script"),
        (remove("plugins/batch/batch.nodeinfo"), 1, "error plugin : no plugin for batch"),
        (rewrite("plugins/batch/batch.jobinfo", "exit 3"), 1, "the jobs cannot be read"),
        (rewrite("plugins/batch/batch.nodeinfo", "echo 'n1;odd'"), 0, "n1: batch gives no known"),
        (
            rewrite("plugins/batch/batch.nodeinfo", "echo 'n1;free;needed_on=Share=all is set'"),
            0,
            "warning manager n1: never switched off, since Share=all is set",
        ),
        (remove("bin/poweroff"), 1, "bin/poweroff is missing"),
        (remove("bin/powerstatus"), 0, "warning power n1,n2: the scripts are in place"),
        (rewrite("bin/powerstatus", "echo off"), 1, "n1,n2: the power reads off, but"),
        (lambda c: shutil.copy(ROOT / "bin/bootnode", c.folder / "bin"), 1, "own command"),
        (lambda c: (c.folder / "bin/bootnode").write_text("true\n"), 1, "no #! line"),
        (configure(policy={"ready_check": "absent"}), 1, "absent, which is not an executable"),
        (configure(**{"group g": {"nodes": "n[2-3]"}}), 0, "warning config n3: named in [group g]"),
        (configure(server={"state_dir": "clues.conf/x"}), 1, "error state"),
        (configure(policy={"idle_tim": "1"}), 2, "idle_time"),
        (spoil_database, 1, "is damaged"),
    ],
)
def test_each_fault_is_named(tmp_path, doctor, fault, status, expected):
    cluster = Cluster(tmp_path)
    fault(cluster)
    found, said = doctor(cluster)
    assert (found, expected in said) == (status, True), said


def test_a_state_folder_on_nfs_is_an_error_before_it_is_made(tmp_path, require):
    """The kernel's list of mounts is replaced by one that says so."""
    require(has_namespaces(), "mount namespaces")
    cluster, device = Cluster(tmp_path), tmp_path.stat().st_dev
    mounts = tmp_path / "mounts"
    mounts.write_text(
        f"90 1 {os.major(device)}:{os.minor(device)} / /home rw - nfs4 nas:/home rw\n"
    )
    prefix = "unshare", "-rm", "sh", "-c", 'mount --bind "$0" /proc/$$/mountinfo && exec "$@"'
    done = cluster.run(*prefix, mounts, sys.executable, "-m", "clues", "doctor", "--json")
    (finding,) = (each for each in json.loads(done.stdout)["findings"] if each["check"] == "state")
    assert (done.returncode, finding["level"]) == (1, "error")
    assert "network file system (nfs4)" in finding["text"]


def test_a_head_that_is_also_a_node_must_be_excluded_and_is_never_cycled(tmp_path, doctor):
    head = socket.gethostname()
    cluster = Cluster(tmp_path, up=[head])
    assert f"error config {head}: this is the machine" in doctor(cluster)[1]
    (tmp_path / "excluded").write_text(head)
    cluster.configure(policy={"excluded_nodes_file": "excluded"})
    assert doctor(cluster)[0] == 0
    assert f"error cycle {head}: it is the machine" in doctor(cluster, "--cycle", head)[1]
    assert cluster.calls("poweroff") == []


def test_scripts_saved_on_windows_are_named_before_they_are_needed(tmp_path, doctor):
    cluster = Cluster(tmp_path, extra=f"[hooks]\nfail = {tmp_path}/hook")
    names = ("hook", "plugins/batch/batch.drain", "plugins/batch/batch.nodeinfo")
    for name in names:
        (tmp_path / name).write_bytes(b"#!/bin/sh\r\ntrue\r\n")
        (tmp_path / name).chmod(0o755)
    status, said = doctor(cluster)
    assert status == 1 and "is up" not in said
    assert all(f"{name} has no #! line, or has Windows line endings" in said for name in names)


def test_bmc_faults_fold_and_a_shared_address_blocks_a_cycle(tmp_path, doctor):
    with bound_socket() as a, bound_socket() as b:
        table = f"n1 {address_of(a)}\nn2 {address_of(b)}\nn3 {address_of(b)}\n"
        (tmp_path / "table").write_text(table)
        policy = {"power": "redfish", "bmc_table": "table", **login(tmp_path)}
        (tmp_path / "password").chmod(0o644)
        cluster = Cluster(tmp_path, up=["n1", "n2", "n3", "n4", "n5"], policy=policy)
        said = doctor(cluster, "--cycle", "n2")[1]
    assert "error power n1,n2,n3: the BMC is unreachable" in said
    assert f"error power n4,n5: {tmp_path}/table gives no BMC for NODE" in said
    assert "error power n2,n3: all have the address" in said
    assert "every user can read" in said
    assert "error cycle n2: not tried" in said


def test_an_empty_table_behind_a_template_is_named(tmp_path, doctor):
    with bound_socket() as dead:
        policy = {"power": "redfish", "bmc": address_of(dead), "bmc_table": "table"}
        cluster = Cluster(tmp_path, policy=policy)
        for text, named in (("Node,BMC\n", True), (f"n1 {address_of(dead)}\n", False)):
            (tmp_path / "table").write_text(text)
            assert ("table lists none of them" in doctor(cluster)[1]) == named


def test_a_port_that_is_taken_is_named(tmp_path, doctor):
    with bound_socket() as taken:
        said = doctor(Cluster(tmp_path, server={"port": taken.getsockname()[1]}))[1]
    assert "is taken by something" in said


def test_a_nodes_name_stays_text(tmp_path, capsys):
    cluster = Cluster(tmp_path)
    write_script(tmp_path / "bin/powerstatus", r"printf '\033[2J' >&2; exit 1")
    assert main(["doctor", "-c", str(cluster.config)]) == 1
    said = capsys.readouterr().out
    assert "\x1b" not in said
    assert "n[1-2]: powerstatus exited with 1: \\x1b[2J" in said


@pytest.mark.parametrize("daemon", ["absent", "in a dry run", "live"])
def test_a_cycle_touches_one_node_and_gives_it_back(tmp_path, doctor, daemon):
    policy = {} if daemon == "live" else {"dry_run": "on", "idle_time": "0.1s", "min_nodes": 3}
    cluster = Cluster(tmp_path, down=["n3"], policy=policy, boot_time=0.5)
    if daemon == "absent":
        status, said = doctor(cluster, "--cycle", "n1")
    else:
        with cluster:
            status, said = doctor(cluster, "--cycle", "n1")
    assert status == 0, said
    assert float(said.split("n1: booted in ")[1].split("s")[0]) >= 0.4
    for verb in ("drain", "poweroff", "bootnode", "resume"):
        assert set(cluster.calls(verb)) == {"n1"}
    with cluster.world() as world:
        assert (world.is_up("n1"), world.nodes["n1"]["drained"]) == (True, [])


@pytest.mark.parametrize(
    "node, cause", [("n1", "it has a job"), ("n2", "it is off"), ("n9", "no manager lists it")]
)
def test_only_an_empty_node_is_cycled(tmp_path, doctor, node, cause):
    cluster = Cluster(tmp_path, up=["n1"], down=["n2"])
    cluster.submit(slots=1)
    status, said = doctor(cluster, "--cycle", node)
    assert (status, cause in said.splitlines()[-1]) == (1, True), said
    assert cluster.calls("drain") == []


@pytest.mark.parametrize("resumes", [True, pytest.param(False, marks=pytest.mark.full)])
def test_a_job_that_lands_before_the_drain_stops_the_cycle(tmp_path, doctor, resumes):
    cluster = Cluster(tmp_path, up=["n1"], manager={"command_timeout": "15s"})
    cluster.submit(state="H")
    release = f"with World({str(tmp_path)!r}) as world: world.jobs['1']['state'] = 'Q'"
    (tmp_path / "release.py").write_text(f"from tests.support.pretend import World\n{release}\n")
    # The drain is slow, so that a poll sees the job before it sees the drain.
    cluster.script("drain", before=f"PYTHONPATH={ROOT} python3 {tmp_path}/release.py; sleep 2")
    cluster.script("resume", before="" if resumes else "exit 1")
    status, said = doctor(cluster, "--cycle", "n1")
    assert (status, "a job reached it first" in said) == (1, True), said
    assert (cluster.job_states(), cluster.calls("poweroff")) == ({"1": "R"}, [])
    with cluster.world() as world:
        assert world.nodes["n1"]["drained"] == ([] if resumes else ["batch"])
    assert ("our drain was not lifted" in said) != resumes


def test_a_failed_boot_is_reported(tmp_path, doctor):
    cluster = Cluster(tmp_path)
    cluster.script("bootnode", before="echo no route >&2; exit 1")
    status, said = doctor(cluster, "--cycle", "n1")
    assert status == 1
    assert "it did not go on" in said
    assert "no route" in said
