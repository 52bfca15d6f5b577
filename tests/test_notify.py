import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from clues import notify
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


def test_with_a_size_it_waits_until_the_room_is_ready_or_the_daemon_hangs(cluster, monkeypatch):
    with cluster.world() as world:
        world.nodes["n1"]["boot_time"], world.nodes["n2"]["boot_time"] = 0.5, 600
    monkeypatch.setenv("CLUES_URL", cluster.url)
    monkeypatch.setenv("CLUES_CONFIG", str(cluster.folder / "absent"))
    monkeypatch.setattr(notify, "TIMEOUT", 60)  # a busy machine must not pass for a hung daemon
    notify.main(["batch", "1", "hostname=n1;1<mem&2>1"])
    assert cluster.states() == {"n1": "on", "n2": "off"}

    hook = ThreadPoolExecutor().submit(notify.main, ["batch", "1", "hostname=n2"])
    cluster.wait_for(n2="booting")
    assert not hook.done()
    monkeypatch.setattr(notify, "TIMEOUT", 0.2)
    cluster.process.send_signal(signal.SIGSTOP)
    try:
        hook.result(120)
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
