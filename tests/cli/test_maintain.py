"""`clues maintain` and `--wait` as programs, against a real daemon over pretend machines."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from clues.maintain.journal import KEPT_FOR
from tests.support.cluster import Cluster
from tests.support.scripts import eventually, write_script


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, up=["n1", "n2", "n3"], down=["n4"]) as started:
        yield started


def patch(cluster, body=""):
    return str(write_script(cluster.folder / "patch", f'echo "$@" >>{cluster.folder}/ran\n{body}'))


def ran(cluster):
    path = cluster.folder / "ran"
    return path.read_text().splitlines() if path.exists() else []


def maintain(cluster, *arguments):
    return cluster.cli("maintain", "--settle", "0", *arguments)


def start(cluster, *arguments):
    command = [sys.executable, "-m", "clues", "maintain", "--settle", "0", *arguments]
    return subprocess.Popen(command, env=cluster.env, stdout=subprocess.PIPE, text=True)


def closed(cluster):
    return set(
        filter(lambda n: cluster.call("why", n)[0]["managers"][0]["drained"], cluster.states())
    )


def test_the_command_gets_its_own_words_and_the_node_and_the_daemon_none_of_them(cluster):
    script = patch(cluster, r"printf 'working on %s\033[2J\nno newline' $4; [ $4 != n2 ]")
    done = maintain(
        cluster, "n[1-2]", "N1", "n4", "--batch", "3", "--", script, "-c", "s3cret", "--"
    )
    assert sorted(ran(cluster)) == [f"-c s3cret -- {node}" for node in ("n1", "n2", "n4")]
    assert "n4 | working on n4\\x1b[2J\n    n4 | no newline" in done.stdout
    assert done.returncode == 1 and "Done: n[1,4]" in done.stdout
    assert "still closed: n2: its command exited with status 1" in done.stdout
    assert closed(cluster) == {"n2"}
    files = [path for path in cluster.folder.rglob("*") if path.is_file() and path.name != "ran"]
    assert [path for path in files if b"s3cret" in path.read_bytes()] == []

    cluster.stop()
    for path in cluster.state_dir.glob("*.db*"):
        path.unlink()
    assert cluster.start().call("why", "n2")[0]["code"] == "maintenance_failed"


def test_a_command_that_fails_everywhere_does_not_close_the_cluster(cluster):
    done = maintain(cluster, "n[1-4]", "--max-failures", "2", "--json", "--", "false")
    summary = json.loads(done.stdout)
    assert (list(summary["failed"]), summary["not_reached"]) == (["n1", "n2"], ["n3", "n4"])
    assert done.returncode == 1 and cluster.calls("bootnode") == []


def test_ctrl_c_lets_the_command_end_and_the_same_line_goes_on_from_there(cluster):
    job = cluster.submit(nodes=1)
    eventually(lambda: cluster.call("why", "n1")[0]["busy"])
    go = cluster.folder / "go"
    script = patch(cluster, f"until [ -e {go} ]; do sleep 0.1; done")
    arguments = "n[1-2]", "--batch", "2", "--", script
    with start(cluster, *arguments) as run:
        eventually(lambda: ran(cluster) == ["n2"])
        assert "still running" in maintain(cluster, *arguments).stderr
        run.send_signal(signal.SIGTERM)
        eventually(lambda: closed(cluster) == {"n2"})
        go.touch()
        assert "Not reached: n1" in run.stdout.read() and run.wait() == 130
    eventually(lambda: not closed(cluster))
    with cluster.world() as world:
        world.finish(job)
    assert maintain(cluster, *arguments).returncode == 0 and ran(cluster) == ["n2", "n1"]
    assert maintain(cluster, *arguments).returncode == 0 and len(ran(cluster)) == 4


def test_a_second_interruption_ends_the_command_and_a_run_of_long_ago_is_forgotten(cluster):
    arguments = (
        "n[1-3]",
        "--",
        patch(cluster, f"[ $1 != n2 -o -e {cluster.folder}/go ] || sleep 600"),
    )
    with start(cluster, *arguments) as run:
        eventually(lambda: ran(cluster) == ["n1", "n2"])
        run.send_signal(signal.SIGTERM)
        assert any(line.startswith("Stopping once") for line in run.stdout)
        run.send_signal(signal.SIGTERM)
        assert "still closed: n2: its command was ended by signal 15" in run.stdout.read()
    (cluster.folder / "go").touch()
    (journal,) = (cluster.folder / ".clues").glob("maintain-*")
    os.utime(journal, (0, time.time() - KEPT_FOR - 60))
    assert maintain(cluster, "--batch", "3", *arguments).returncode == 0
    assert sorted(ran(cluster)[2:]) == ["n1", "n2", "n3"] and not closed(cluster)


def test_mistakes_take_no_node_and_wait_reports_how_an_order_ended(cluster):
    for arguments, status, said in (
        (["n1", "true"], 2, "put the command after --"),
        (["n1", "--", "./nothing"], 2, "not a program"),
        (["n1", "--batch", "0", "--", "true"], 2, "--batch"),
        (["n1", "n9", "--", "true"], 1, "no such node: n9"),
    ):
        done = maintain(cluster, *arguments)
        assert (done.returncode, said in done.stderr) == (status, True), done.stderr
    assert cluster.calls("drain") == []

    done = cluster.cli("poweron", "n1", "n4", "--wait")
    assert (done.returncode, done.stdout) == (0, "n[1,4]: on\n") and not closed(cluster)
    assert cluster.cli("poweroff", "n4", "--wait").stdout == "n4: off\n"
    cluster.script("bootnode", "echo no power supply >&2; exit 1")
    done = cluster.cli("poweron", "n4", "--wait")
    assert done.returncode == 1 and "clues: failed: n4:" in done.stderr and "supply" in done.stderr


@pytest.mark.full
def test_a_run_after_a_kill_waits_for_the_command_that_outlived_it(cluster):
    go = cluster.folder / "go"
    arguments = "n1", "--", patch(cluster, f"until [ -e {go} ]; do sleep 0.1; done")
    try:
        with start(cluster, *arguments) as run:
            eventually(lambda: ran(cluster))
            run.kill()
        with start(cluster, *arguments) as run:
            assert any("earlier run" in line for line in run.stdout) and ran(cluster) == ["n1"]
            go.touch()
            assert "Done: n1" in run.stdout.read() and ran(cluster) == ["n1", "n1"]
    finally:
        go.touch()


@pytest.mark.full
def test_a_rerun_waits_for_nodes_that_were_still_on_their_way_back(cluster):
    check = write_script(cluster.folder / "check", "exit 1")
    cluster.configure(policy={"ready_check": check, "boot_timeout": "8s"})
    cluster.call("reload")
    arguments = "n1", "--", patch(cluster)
    with start(cluster, *arguments) as run:
        assert any("has ended" in line for line in run.stdout)
        run.terminate()
        assert "once they are ready: n1" in run.stdout.read()
    done = maintain(cluster, *arguments)
    assert done.returncode == 1 and "ready check fails" in done.stdout


@pytest.mark.full
def test_nodes_that_will_not_boot_are_named_and_a_flood_of_output_ends(cluster):
    cluster.script("bootnode", "echo no power supply >&2; exit 1")
    flood = patch(cluster, "timeout 20 sh -c 'while echo more; do sleep 0.001; done' &")
    done = maintain(cluster, "n1", "n4", "--", flood)
    assert "Done: n1" in done.stdout and "Skipped: n4: its boot failed" in done.stdout
