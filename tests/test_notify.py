import signal
import subprocess
import sys

import pytest

from tests.support.cluster import ROOT, Cluster
from tests.support.scripts import eventually

PROLOGUE = (sys.executable, ROOT / "bin/prologue")


@pytest.fixture
def cluster(tmp_path):
    options = {"manager": {"poll_interval": "1h"}, "fields": "mem=64"}
    with Cluster(tmp_path, up=[], down=["n1", "n2"], **options) as cluster:
        yield cluster


def test_with_no_size_the_queue_is_read_now(cluster):
    # As a Windows editor might save it, with the folder given relative to the file.
    cluster.config.write_bytes(b"\xef\xbb\xbf[Server]\r\n PORT=0 ; any\r\nstate_dir: 'state'\r\n")
    for arguments, node in (((), "n1"), (("batch",), "n2")):
        cluster.submit(spec=f"hostname={node}")
        eventually(
            lambda arguments=arguments, node=node: (
                cluster.run(*PROLOGUE, *arguments) and node in cluster.calls("bootnode")
            )
        )


def test_with_a_size_it_waits_until_the_room_is_ready_or_the_daemon_hangs(cluster):
    with cluster.world() as world:
        world.nodes["n2"]["boot_time"] = 600
    env = {**cluster.env, "CLUES_URL": cluster.url, "CLUES_CONFIG": "/nonexistent"}
    assert (
        subprocess.run([*PROLOGUE, "batch", "1", "hostname=n1;1<mem&2>1"], env=env).returncode == 0
    )
    eventually(lambda: cluster.calls("bootnode") == ["n1"])
    with subprocess.Popen([*PROLOGUE, "batch", "1", "hostname=n2"], env=env) as hook:
        cluster.wait_for(n2="booting")
        cluster.process.send_signal(signal.SIGSTOP)
        try:
            assert hook.wait(60) == 0
        finally:
            cluster.process.send_signal(signal.SIGCONT)


def test_it_exits_0_in_silence_whatever_is_wrong(cluster):
    def harmless():
        for arguments in ((), ("batch", "2"), ("batch", "x", "(", "extra")):
            done = cluster.run(*PROLOGUE, *arguments)
            assert (done.returncode, done.stdout, done.stderr) == (0, "", "")

    cluster.process.send_signal(signal.SIGSTOP)
    try:
        harmless()
    finally:
        cluster.kill()
    harmless()
    cluster.config.write_text("[server]\nport = many")
    harmless()


def test_the_hook_loads_nothing_slow():
    code = "import sys, clues.notify; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-Sc", code], cwd=ROOT, text=True).split()
    assert not {"ssl", "xmlrpc", "http", "dataclasses", "typing", "clues.config"} & set(loaded)
