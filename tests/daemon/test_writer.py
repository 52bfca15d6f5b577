"""A real full disk: a small tmpfs in a mount namespace of the test's own."""

import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.raw_http import has_namespaces
from tests.support.scripts import eventually


class SmallDisk:
    def __init__(self, cluster, holder):
        self.cluster = cluster
        self.enter = ["nsenter", "-t", str(holder), "-U", "-m", "--preserve-credentials"]
        cluster.state_dir = Path(f"/proc/{holder}/root{cluster.state_dir}")
        self.filler = cluster.state_dir / "filler"

    def fill(self):
        with suppress(OSError), self.filler.open("ab", 0) as file:
            while True:
                file.write(bytes(4096))

    def start(self, **options):
        return self.cluster.start(prefix=self.enter, **options)

    def excluded(self):
        return [
            node["name"] for node in self.cluster.call("status", None)["nodes"] if node["excluded"]
        ]

    def complains(self):
        return any("disk" in text for text in self.cluster.call("status", [])["warnings"])


@pytest.fixture
def disk(tmp_path, require):
    require(has_namespaces(), "mount namespaces")
    cluster = Cluster(tmp_path, up=["n1", "n2", "n3"], down=["n4"])
    cluster.state_dir.mkdir()
    script = 'mount -t tmpfs -o size=2m none "$0" && echo && exec cat'
    command = ["unshare", "-rm", "sh", "-c", script, cluster.state_dir]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield SmallDisk(cluster, holder.pid)
        cluster.stop()
        print(cluster.log)
    assert "Traceback" not in cluster.log


def test_a_full_disk_stops_power_offs_but_not_boots_and_loses_no_exclusion(disk):
    cluster = disk.start()
    cluster.call("exclude", ["n1"], True, "", 0)
    assert cluster.stop() == 0
    disk.fill()
    cluster.configure(policy={"idle_time": "0.1s"})
    disk.start()
    eventually(disk.complains)
    assert disk.excluded() == ["n1"]

    assert cluster.call("exclude", ["n2"], True, "", 0)[0]["code"] == "not_saved"
    assert cluster.rpc.exclude_node(cluster.token, "n2") == [
        False,
        "an error ocurred when disabling node n2. Please check logs",
    ]
    job = cluster.submit(nodes=4, seconds=0.5)
    eventually(lambda: cluster.job_states()[job] == "done")
    assert (cluster.calls("bootnode"), cluster.calls("poweroff")) == (["n4"], [])

    disk.filler.unlink()
    cluster.wait_for(n1="on", n2="on", n3="off", n4="off")
    assert not disk.complains()
    cluster.kill()
    disk.start()
    assert disk.excluded() == ["n1", "n2"]


def test_the_very_first_start_on_a_full_disk_boots_and_later_catches_up(disk):
    disk.fill()
    cluster = disk.start(wait=False)
    assert cluster.rpc.new_job("batch", 4, False, "slots=8") == 0
    assert cluster.calls("bootnode") == ["n4"]
    cluster.kill()
    disk.start(wait=False)
    disk.filler.unlink()
    eventually((cluster.state_dir / "admin.token").exists)
    eventually(lambda: not disk.complains())
    assert cluster.call("history", ["n4"], 0, 10)
