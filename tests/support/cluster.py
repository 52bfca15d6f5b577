"""A real daemon process over a pretend cluster of small scripts in a temporary folder.

with Cluster(tmp_path, up=["n1"], down=["n2"], policy={"idle_time": "0.2s"}) as cluster:
    cluster.wait_for(n1="off")
    cluster.submit(nodes=2)
    assert "n[1-2]" in cluster.cli("status").stdout
"""

import os
import re
import shlex
import subprocess
import sys
import xmlrpc.client
from pathlib import Path

from clues.client import ADMIN_TOKEN, Client, read_credential
from tests.support import pretend
from tests.support.scripts import eventually, write_script

ROOT = Path(__file__).resolve().parents[2]


class Cluster:
    """`server`, `manager` and `policy` add keys to those sections, and `extra` adds sections.

    The manager is called `batch`. Other keywords describe the nodes, as in `World.add_node`.
    `with` starts the daemon; to change files first, do so between the constructor and `with`.
    """

    def __init__(
        self, folder, up=("n1", "n2"), down=(), server=(), manager=(), policy=(), extra="", **nodes
    ):
        self.folder = Path(folder)
        self.config = self.folder / "clues.conf"
        self.state_dir = self.folder / "state"
        self.log_file = self.folder / "daemon.log"
        self.env = {
            **{key: value for key, value in os.environ.items() if not key.startswith("CLUES_")},
            "HOME": str(self.folder),
            "CLUES_CONFIG": str(self.config),
            "PYTHONPATH": str(ROOT),
        }
        self.process = self.url = None
        managers = nodes.get("managers", ["batch"])
        for name in managers:
            self.add_plugin(name)
        for verb in ("bootnode", "poweroff", "powerstatus"):
            self.script(verb)
        with self.world() as world:
            for name in [*up, *down]:
                world.add_node(name, name in up, **nodes)
        folders = {"state_dir": "state", "plugin_dir": "plugins", "bin_dir": "bin"}
        paths = {key: self.folder / name for key, name in folders.items()}
        self.sections = {
            "server": {"port": 0, **paths, **dict(server)},
            **{f"manager {name}": {"poll_interval": "0.3s", **dict(manager)} for name in managers},
            "policy": {"idle_time": "1h", **dict(policy)},
        }
        self.extra = extra
        self.configure()

    def __enter__(self):
        return self.start()

    def __exit__(self, failure, *_):
        self.stop()
        if failure:
            print(self.log)
        else:
            assert "Traceback" not in self.log, self.log

    def configure(self, **changes):
        """Rewrite the configuration, as in `configure(policy={"idle_time": "1s"})`."""
        for section, keys in changes.items():
            self.sections.setdefault(section, {}).update(keys)
        lines = []
        for section, keys in self.sections.items():
            lines += [f"[{section}]", *(f"{key} = {value}" for key, value in keys.items())]
        self.config.write_text("\n".join([*lines, self.extra, ""]))

    def add_plugin(self, manager):
        for verb in ("nodeinfo", "jobinfo", "drain", "resume"):
            self.script(verb, manager=manager)

    def script(self, verb, before="", manager="batch"):
        """Rewrite a plugin or power script so that it runs the shell lines `before` first."""
        command = [sys.executable, "-SI", pretend.__file__, str(self.folder), verb]
        if verb in ("bootnode", "poweroff", "powerstatus"):
            path = self.folder / "bin" / verb
        else:
            path = self.folder / "plugins" / manager / f"{manager}.{verb}"
            command.append(manager)
        body = f'{before}\nexec {shlex.join(command)} "$@"'
        return write_script(path.with_name("draft"), body).replace(path)

    def start(self, wait=True, prefix=(), **popen):
        """Start the daemon and wait until it listens and, with `wait`, has read every manager."""
        earlier = len(self.log)
        with self.log_file.open("ab") as log:
            command = [*prefix, sys.executable, "-m", "clues", "serve", "-c", str(self.config)]
            self.process = subprocess.Popen(command, stderr=log, env=self.env, **popen)

        def address():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on (\S+)\s", self.log[earlier:])

        try:
            self.url = eventually(address)[1]
            if wait:
                eventually(lambda: all(m["ok"] for m in self.call("status", [])["managers"]))
        except BaseException:
            self.kill()
            print(self.log)
            raise
        return self

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    @property
    def token(self):
        return read_credential(self.state_dir / ADMIN_TOKEN)

    @property
    def rpc(self):
        """A plain XML-RPC client."""
        return xmlrpc.client.ServerProxy(self.url, allow_none=True)

    def call(self, method, *arguments):
        """Call as the admin."""
        trusted = self.sections["server"].get("tls_cert")
        return Client(self.url, self.state_dir / ADMIN_TOKEN, trusted).call(method, *arguments)

    def cli(self, *arguments, stdin=""):
        return self.run(sys.executable, "-m", "clues", *arguments, stdin=stdin)

    def run(self, *command, stdin=""):
        """Run a program that finds this cluster's configuration."""
        return subprocess.run(
            command, input=stdin, env=self.env, capture_output=True, text=True, timeout=120
        )

    def states(self):
        """Each node's state as the daemon has it."""
        return {node["name"]: node["state"] for node in self.call("status", None)["nodes"]}

    def wait_for(self, **states):
        eventually(lambda: states.items() <= self.states().items())

    def world(self):
        """`with cluster.world() as world:` to see or change `nodes` and `jobs` behind its back."""
        return pretend.World(self.folder)

    def submit(self, nodes=1, slots=8, seconds=3600, spec="", state="Q", manager="batch"):
        """Queue a job and return its id. The pretend scheduler pays no heed to `spec`."""
        job = {"nodes": nodes, "slots": slots, "seconds": seconds, "spec": spec, "state": state}
        with self.world() as world:
            name = str(len(world.jobs) + 1)
            world.jobs[name] = {**job, "manager": manager, "time": pretend.time.time(), "on": []}
        return name

    def job_states(self):
        """Q, R, H, done, or lost if its node was switched off under it."""
        with self.world() as world:
            return {name: job["state"] for name, job in world.jobs.items()}

    def calls(self, verb):
        """The nodes that bootnode, poweroff, drain or resume was run for, in order."""
        first = 2 if verb in ("drain", "resume") else 1
        with self.world() as world:
            return [node for call in world.calls if call[0] == verb for node in call[first:]]
