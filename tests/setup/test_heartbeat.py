import shutil
import subprocess
import sys

import pytest

from clues.setup.heartbeat import listed_work, running_jobs
from tests.support.cluster import Cluster
from tests.support.scripts import eventually, write_script


def test_jobs_are_found_by_their_shepherds_and_their_environment(tmp_path):
    processes = [
        ("slurmstepd: [41.batch]", ""),
        ("sleep\0", "SLURM_JOB_ID=41\0"),
        ("orphan\0", "A=b\0SLURM_JOB_ID=7\0"),
        ("sge_shepherd-12\0-bg\0", ""),
        ("a.out\0", "JOB_ID=13\0SGE_JOB_SPOOL_DIR=/x\0"),
        ("bash\0", "PBS_JOBID=9[2].head\0"),
        ("condor_starter\0-f\0", ""),
        ("/usr/sbin/slurmstepd\0infinity\0", ""),  # always there under cgroup v2
        ("ci-runner\0", "JOB_ID=99\0OLD_SLURM_JOB_ID=98\0"),
        ("less\0/var/log/condor_starter\0", ""),
    ]
    for number, (command, environment) in enumerate(processes):
        (tmp_path / str(number)).mkdir()
        (tmp_path / f"{number}/cmdline").write_text(command)
        (tmp_path / f"{number}/environ").write_text(environment)
    (tmp_path / "99").mkdir()  # one that ended meanwhile
    assert running_jobs(tmp_path) == ["12", "13", "41", "7", "9[2].head", "condor_starter"]


def test_a_real_process_shows_while_it_lives():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"PBS_JOBID": "ours.test"}):
        eventually(lambda: "ours.test" in running_jobs())
    assert "ours.test" not in running_jobs()


def test_a_work_program_that_fails_counts_as_work(tmp_path):
    assert listed_work(write_script(tmp_path / "a", "echo; echo ' backup '")) == ["backup"]
    assert listed_work(write_script(tmp_path / "b", "true")) == []
    assert listed_work(write_script(tmp_path / "c", "exit 1")) == ["unknown: c exited with 1"]


@pytest.fixture
def alone(require):
    """A prefix that hides this machine's other processes, among which there may be jobs."""
    prefix = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    require(subprocess.run([*prefix, "true"], capture_output=True).returncode == 0, "root")
    return prefix


def test_reported_work_keeps_a_node_on_until_it_ends(tmp_path, alone):
    work = write_script(tmp_path / "work", "echo backup")
    with Cluster(tmp_path) as cluster:
        # A compute node has a configuration's folder with the token in it, and no state folder.
        (tmp_path / "node").mkdir()
        (tmp_path / "node/clues.conf").touch()
        shutil.copy(cluster.state_dir / "heartbeat.token", tmp_path / "node")
        command = [*alone, sys.executable, "-m", "clues", "heartbeat", "--node", "n1"]
        command += ["-c", tmp_path / "node/clues.conf", "--url", cluster.url, "--work", work]
        assert cluster.run(*command, "--once").stdout == "sent a beat with 1 job backup\n"
        cluster.configure(policy={"idle_time": "0.2s"})
        cluster.call("reload")
        with subprocess.Popen([*command, "--every", "0.2s"], env=cluster.env) as beating:
            try:
                cluster.wait_for(n2="off")
                assert cluster.calls("drain") == ["n2"]
                write_script(tmp_path / "draft", "true").replace(work)
                cluster.wait_for(n1="off")
            finally:
                beating.kill()


def test_the_loop_outlasts_the_daemon_and_one_beat_fails_plainly(tmp_path):
    cluster, log = Cluster(tmp_path), tmp_path / "beats.log"
    with cluster:
        (tmp_path / "wrong").write_text(f"token:heartbeat:{'0' * 40}\n")
        refused = cluster.cli("heartbeat", "--once", "--token-file", tmp_path / "wrong")
        assert (refused.returncode, "not authorized" in refused.stderr) == (1, True)
        stranger = cluster.cli("heartbeat", "--once", "--node", "n9")
        assert (stranger.returncode, "no manager lists n9" in stranger.stderr) == (1, True)
        cluster.configure(server={"port": cluster.url.rpartition(":")[2]})
    absent = cluster.cli("heartbeat", "--once")
    assert (absent.returncode, f"no daemon answers at {cluster.url}" in absent.stderr) == (1, True)
    assert cluster.cli("heartbeat", "--every", "0").returncode == 2
    command = [sys.executable, "-m", "clues", "heartbeat", "--node", "n1", "--every", "0.2s"]
    with log.open("w") as file, subprocess.Popen(command, env=cluster.env, stderr=file) as beating:
        try:
            eventually(lambda: "no daemon answers" in log.read_text())
            with cluster:
                eventually(lambda: "beats are arriving" in log.read_text())
        finally:
            beating.terminate()
    assert beating.returncode == 0
