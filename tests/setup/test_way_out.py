"""`clues resume --all-on --wait` on the pretend cluster, with a daemon in each kind of trouble."""

import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.cluster import ROOT, Cluster
from tests.support.local_users import ANA, PYTHON, needs_other_users
from tests.support.raw_http import has_namespaces
from tests.support.scripts import eventually, write_script

WAY_OUT = ("resume", "--all-on", "--wait")
full = pytest.mark.full


def asleep(folder, *orders, **options):
    """Both nodes have been switched off, and the daemon runs."""
    cluster = Cluster(
        folder, policy={"idle_time": "0.1s"}, manager={"poll_interval": "1s"}, **options
    )
    cluster.start().wait_for(n1="off", n2="off")
    for order in orders:
        cluster.call(*order)
    return cluster


@pytest.fixture
def cluster(tmp_path):
    made = asleep(tmp_path)
    yield made
    made.kill()


def in_service(cluster):
    with cluster.world() as world:
        return [name for name, node in world.nodes.items() if node.alive and not node.drained]


def hands_back(cluster, *options):
    done = cluster.cli(*WAY_OUT, *options)
    assert (done.returncode, in_service(cluster)) == (0, ["n1", "n2"]), done.stdout + done.stderr
    assert "is handed back" in done.stdout
    return done.stdout


def in_the_background(cluster):
    command = [sys.executable, "-m", "clues", *WAY_OUT]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=cluster.env, **pipes)


def test_with_a_dead_daemon_it_names_what_it_leaves_and_the_mode_is_saved(cluster):
    cluster.call("exclude", ["n2"], True, "bad DIMM")
    cluster.kill()
    done = cluster.cli(*WAY_OUT, "--json")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["handed_back"], in_service(cluster)) == (1, False, ["n1"])
    (left,) = answer["left"]
    assert left["nodes"] == "n2" and "bad DIMM" in left["reason"] and "--force" in left["remedy"]
    assert cluster.start().call("status", [])["mode"] == "all-on"
    assert "No daemon" not in hands_back(cluster, "--force")


@full
def test_with_a_damaged_database_it_leaves_that_alone_and_keeps_disabled_nodes_off(cluster):
    cluster.call("exclude", ["n2"], True)
    cluster.stop()
    database = cluster.state_dir / "clues.db"
    backup = database.read_bytes()
    database.write_text("rubbish" * 999)
    done = cluster.cli(*WAY_OUT)
    assert (done.returncode, in_service(cluster)) == (1, ["n1"]), done.stdout + done.stderr
    assert "is damaged" in done.stdout and "n2: disabled" in done.stderr
    assert database.read_text() == "rubbish" * 999
    database.write_bytes(backup)
    assert "nothing is powered off" in cluster.start().call("status", [])["warnings"][0]


def test_a_frozen_daemon_is_named_and_nothing_is_done_beside_it(tmp_path):
    cluster = Cluster(tmp_path, up=[], down=["n1"]).start(wait=False)
    cluster.process.send_signal(signal.SIGSTOP)
    done = cluster.cli(*WAY_OUT, "--timeout", "1s")
    cluster.kill()
    assert (done.returncode, cluster.calls("bootnode")) == (1, [])
    assert f"kill -9 {cluster.process.pid}" in done.stderr


@full
def test_it_goes_on_once_the_frozen_daemon_has_been_killed(cluster):
    cluster.process.send_signal(signal.SIGSTOP)
    with in_the_background(cluster) as command:
        assert "does not answer" in command.stdout.readline()
        cluster.kill()
        assert (command.wait(60), in_service(cluster)) == (0, ["n1", "n2"])


@full
def test_it_takes_over_from_a_daemon_that_dies_meanwhile(tmp_path):
    cluster = asleep(tmp_path, boot_time=3)
    with in_the_background(cluster) as command:
        eventually(lambda: cluster.calls("bootnode"))
        cluster.kill()
        assert (command.wait(60), in_service(cluster)) == (0, ["n1", "n2"])


@full
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_daemon_starts_beside_it_and_it_can_be_interrupted_and_run_again(tmp_path, how):
    cluster = asleep(tmp_path, boot_time=8)
    cluster.kill()
    with in_the_background(cluster) as command:
        eventually(lambda: len(cluster.calls("bootnode")) == 2)
        assert "already running" in cluster.cli("serve").stderr
        command.send_signal(how)
        said = command.communicate(timeout=60)[0]
    if how == signal.SIGINT:
        assert command.returncode == 130 and "run this again" in said and "Traceback" not in said
    hands_back(cluster)
    assert sorted(cluster.calls("bootnode")) == ["n1", "n2"]


@full
def test_with_the_state_folder_lost(cluster):
    cluster.kill()
    shutil.rmtree(cluster.state_dir)
    hands_back(cluster)
    assert cluster.start().call("status", [])["mode"] == "all-on"


@full
def test_with_the_port_taken_and_the_certificate_gone(cluster):
    cluster.kill()
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        cluster.configure(server={"port": squatter.getsockname()[1], "tls_cert": "absent.pem"})
        hands_back(cluster)


@full
def test_with_the_port_taken_by_a_program_that_never_answers(cluster):
    cluster.kill()
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        cluster.configure(server={"port": squatter.getsockname()[1]})
        hands_back(cluster)


@full
@pytest.mark.parametrize("daemon", ["live", "dead"])
def test_after_going_back_to_a_dry_run(cluster, daemon):
    cluster.configure(policy={"dry_run": "on"})
    cluster.call("reload")
    if daemon == "dead":
        cluster.kill()
    assert "dry_run is on" in hands_back(cluster)
    if daemon == "dead":
        cluster.start()
    assert cluster.call("status", [])["mode"] == "all-on"


def test_a_dry_run_that_has_never_switched_a_node_stays_one(tmp_path):
    cluster = Cluster(tmp_path, up=["n1"], down=["n2"], policy={"dry_run": "on"})
    done = cluster.cli(*WAY_OUT)
    assert done.returncode == 1 and "n2: it is off, which is not clues' doing" in done.stderr
    with cluster.world() as world:
        assert world.calls == []


def test_a_mistake_in_the_configuration_is_named_and_nothing_is_guessed(tmp_path):
    cluster = Cluster(tmp_path, down=["n3"], policy={"max_node": "2"})
    done = cluster.cli(*WAY_OUT)
    assert (done.returncode, cluster.calls("bootnode")) == (2, [])
    assert "[policy] max_node" in done.stderr


@full
def test_a_live_daemon_needs_no_sound_configuration_and_force_ends_a_shed(cluster):
    cluster.call("shed", 1)
    cluster.configure(policy={"idle_tme": "1"})
    done = cluster.cli(*WAY_OUT)
    assert (done.returncode, in_service(cluster)) == (1, []) and "clues shed" in done.stderr
    assert "Ended every shed" in hands_back(cluster, "--force")


@full
def test_the_time_limit_names_the_nodes_that_are_still_booting(tmp_path):
    cluster = asleep(tmp_path, boot_time=600)
    cluster.kill()
    done = cluster.cli(*WAY_OUT, "--timeout", "3s")
    assert done.returncode == 1 and "n[1-2]: booting" in done.stderr


@full
def test_a_manager_that_never_answers_ends_the_wait(tmp_path):
    cluster = Cluster(tmp_path, manager={"command_timeout": "2s"})
    cluster.script("nodeinfo", before="echo no controller >&2; exit 1")
    done = cluster.cli(*WAY_OUT)
    assert done.returncode == 1 and "no controller" in done.stderr


@full
@pytest.mark.parametrize("also_full", ["", "clues-recovery"])
def test_with_the_disk_full(cluster, require, also_full):
    """The mode can be saved only if the list of orders is on another disk."""
    require(has_namespaces(), "mount namespaces")
    cluster.stop()
    script = """
        for folder in state $0; do
            mkdir -p $folder
            cp -a $folder copy && mount -t tmpfs -o size=1m none $folder && cp -a copy/. $folder
            rm -r copy; cat /dev/zero >$folder/filling 2>/dev/null
        done
        exec "$@"
    """
    command = ["unshare", "-m", "sh", "-c", script, also_full, sys.executable, "-m", "clues"]
    done = subprocess.run(
        [*command, *WAY_OUT], cwd=cluster.folder, env=cluster.env, capture_output=True, text=True
    )
    assert in_service(cluster) == ["n1", "n2"], done.stdout + done.stderr
    assert (done.returncode, "could not be saved" in done.stderr) == (bool(also_full),) * 2
    if not also_full:
        assert "nothing is powered off" in cluster.start().call("status", [])["warnings"][0]


@needs_other_users
def test_another_user_is_told_who_can_run_it(tmp_path):
    """The command drops root once it is loaded, since others may be unable to read the code."""
    code = f"""
import encodings.utf_8_sig, encodings.idna, os, sys, clues.cli.hand_back
from clues.cli.main import build_parser, main
build_parser()
os.setuid({ANA})
sys.exit(main(["resume", "--all-on", "--wait", "-c", "/dev/stdin"]))
"""
    config = tmp_path / "clues.conf"
    config.write_text(f"[server]\nport = 0\nstate_dir = {tmp_path}/state\n")
    config.chmod(0o644)
    with config.open() as opened:  # the other user cannot enter its folder
        command = [PYTHON, "-c", code]
        done = subprocess.run(command, cwd=ROOT, stdin=opened, capture_output=True, text=True)
    assert done.returncode == 1 and "run this as root or as the daemon's user" in done.stderr


@full
@needs_other_users
def test_root_works_as_the_daemons_user_and_leaves_it_no_file_of_roots():
    nobody = pwd.getpwnam("nobody").pw_uid
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        os.chown(folder, nobody, -1)
        shutil.copytree(ROOT / "clues", folder / "clues")
        write_script(folder / "plugins/batch/batch.nodeinfo", f"id -u >{name}/id; echo 'n1;free'")
        config = "[server]\nport = 0\nstate_dir = state\nplugin_dir = plugins\n[manager batch]\n"
        (folder / "clues.conf").write_text(config)
        command = [PYTHON, "-Bm", "clues", *WAY_OUT, "-c", "clues.conf"]
        for user in (nobody, 0):
            subprocess.run(command, cwd=folder, user=user, check=True)
        assert int((folder / "id").read_text()) == nobody
        assert {path.stat().st_uid for path in (folder / "state").rglob("*")} == {nobody}


@full
@pytest.mark.parametrize("state", ["lost", "damaged"])
def test_a_shed_holds_although_the_state_is_gone(cluster, state):
    cluster.call("shed", 1)
    cluster.stop()
    if state == "lost":
        shutil.rmtree(cluster.state_dir)
    else:
        (cluster.state_dir / "clues.db").write_text("rubbish" * 999)
    done = cluster.cli(*WAY_OUT)
    assert (done.returncode, cluster.calls("bootnode")) == (1, []) and "clues shed" in done.stderr
    assert "Ended every shed" in hands_back(cluster, "--force")
    (orders,) = cluster.folder.glob("clues-recovery/*/orders")
    assert "shed" not in orders.read_text()
