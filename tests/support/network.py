"""A head and compute nodes on one machine, in namespaces that reach nothing outside.

A node is on while the first process of its PID namespace lives. Everything ends with the test
process, because the outermost namespace is held by a reader of its pipe.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from clues.managers.plugin import find_plugin
from clues.model.settings import Manager
from tests.support.cluster import Cluster
from tests.support.scripts import eventually, write_script

DOMAIN = "cluster.test"

# /proc is still the machine's own when the id is read, so the id is good outside.
HEAD = """
set -e
read -r pid _ </proc/self/stat
mount --bind hosts /etc/hosts
mkdir -p /run/netns && mount -t tmpfs none /run/netns
hostname head
ip link set lo up
ip link add lan type bridge && ip addr add 10.77.0.1/24 dev lan && ip link set lan up
n=10
for node; do
  n=$((n + 1))
  ip netns add $node
  ip link add $node type veth peer name eth0 netns $node
  ip link set $node master lan up
  ip -n $node -batch - <<END
link set lo up
addr add 10.77.0.$n/24 dev eth0
link set eth0 up
END
done
echo $pid
read -r _
"""

# The first process of a node. It passes a shutdown on to all the others, as init does.
INIT = """
read -r pid _ </proc/self/stat
echo $pid >$1.pid
mount -t proc proc /proc
hostname $1
others() { set -- /proc/[0-9]*; [ $# -gt 1 ]; }
trap 'kill -TERM -1; for i in {1..100}; do others || break; sleep 0.1; done; exit' TERM
./start $1
while :; do sleep 1000 & wait; done
"""

POWERSTATUS = """
pid=$(cat {folder}/$1.pid 2>/dev/null)
if [ -n "$pid" ] && [ "$(readlink /proc/$pid/cwd)" = {folder} ]; then echo on; else echo off; fi
"""
BOOTNODE = """
echo $1 >>{folder}/bootnode.calls
[ "$({folder}/power/powerstatus $1)" = off ] || exit 0
rm -f {folder}/$1.pid
{enter} setsid -f nsenter --net=/run/netns/$1 unshare --pid --fork --uts --mount \\
  bash init $1 </dev/null >>{folder}/$1.log 2>&1
until [ -s {folder}/$1.pid ]; do sleep 0.05; done
"""
POWEROFF = """
echo $1 >>{folder}/poweroff.calls
[ "$({folder}/power/powerstatus $1)" = off ] || kill -TERM "$(cat {folder}/$1.pid)"
"""


def can_isolate():
    tools = all(map(shutil.which, ("ip", "unshare", "nsenter", "setpriv")))
    return tools and os.geteuid() == 0 and subprocess.run(["unshare", "-n", "true"]).returncode == 0


def until(condition):
    """As `eventually`, for conditions that run commands: it asks less often and waits longer."""
    return eventually(lambda: condition() or time.sleep(0.25), seconds=180)


class Network:
    """`folder/power` has the nodes' power scripts; `folder/start NODE` runs at each boot."""

    def __init__(self, nodes, qualified=False):
        self.nodes = list(nodes)
        self.folder = Path(tempfile.mkdtemp(prefix="clues-")).resolve()
        self.folder.chmod(0o755)
        addresses = {"head": 1, **{node: 11 + n for n, node in enumerate(self.nodes)}}
        lines = (
            f"10.77.0.{n} {f'{name}.{DOMAIN}' if qualified else ''} {name}\n"
            for name, n in addresses.items()
        )
        (self.folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))
        (self.folder / "init").write_text(INIT)
        unshare = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork"]
        self._holder = subprocess.Popen(
            [*unshare, "bash", "-c", HEAD, "head", *self.nodes],
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        pid = int(self._holder.stdout.readline())
        # A visitor has the head's name and network, and keeps its own process ids.
        self.visit = ["nsenter", "-t", str(pid), "--net", "--mount", "--uts", "--wd"]
        self.enter = [*self.visit, "--pid"]
        scripts = {"powerstatus": POWERSTATUS, "bootnode": BOOTNODE, "poweroff": POWEROFF}
        for name, text in scripts.items():
            body = text.format(folder=self.folder, enter=shlex.join(self.enter))
            self.script(f"power/{name}", f'set -- "${{1%%.*}}"{body}')

    def script(self, name, text):
        write_script(self.folder / name, text)

    def run(self, *command, check=True, **options):
        done = subprocess.run(
            list(map(str, command)), capture_output=True, errors="replace", timeout=120, **options
        )
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return done.stdout

    def power(self, script, *nodes):
        return [self.run(self.folder / "power" / script, node).strip() for node in nodes]

    def powered(self):
        states = self.power("powerstatus", *self.nodes)
        return {node for node, state in zip(self.nodes, states) if state == "on"}

    def switched(self, script):
        """The nodes that bootnode or poweroff was run for since the last time of asking."""
        calls = self.folder / f"{script}.calls"
        calls.touch()
        nodes = sorted(calls.read_text().split())
        calls.unlink()
        return nodes

    def variables(self):
        """For programs that should find this network's manager, and not the machine's own."""
        path = f"{self.folder / 'clients'}{os.pathsep}{os.environ['PATH']}"
        return {"PATH": path, "TMPDIR": str(self.folder), "SGE_ROOT": str(self.folder / "sge")}

    def environment(self, **variables):
        return {**os.environ, **self.variables(), **variables}

    def plugin(self, manager, verb, *nodes):
        """The lines of one script of a shipped plugin."""
        plugin = find_plugin(manager, self.folder / "none")
        env = {**plugin.environment(Manager(manager), self.folder), **self.environment()}
        return self.run(*plugin.command(verb), *nodes, env=env).splitlines()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate(timeout=120)
        shutil.rmtree(self.folder)


class Daemon(Cluster):
    """The real daemon on a network's head, at port 8000, with a shipped plugin."""

    def __init__(self, folder, network, manager, poll_interval="1s", idle_time="2s"):
        server = {"port": 8000, "bin_dir": network.folder / "power"}
        super().__init__(folder, up=(), managers=[], server=server, policy={"idle_time": idle_time})
        self.configure(**{f"manager {manager}": {"poll_interval": poll_interval}})
        self.network = network
        self.env.update(network.variables())

    def __enter__(self):
        return self.start(wait=False, prefix=self.network.visit)

    def cli(self, *arguments):
        return self.network.run(
            *self.network.visit, sys.executable, "-m", "clues", *arguments, env=self.env
        )

    def states(self):
        nodes = json.loads(self.cli("status", "--json"))["nodes"]
        return {node["name"].partition(".")[0]: node["state"] for node in nodes}

    def settle(self, **others):
        """Wait until every node is off, but for those named, and start counting boots."""
        expected = {**dict.fromkeys(self.network.nodes, "off"), **others}
        until(lambda: self.states() == expected)
        assert self.network.powered() == others.keys()
        self.network.switched("bootnode")
