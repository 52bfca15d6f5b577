"""Runs the OpenPBS and Torque plugins over commands that replay captures."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from clues.managers.lines import Reader
from clues.model.specs import describe
from tests.support import pbs_commands
from tests.support.cluster import ROOT, Cluster
from tests.support.pbs_commands import locked_state
from tests.support.scripts import write_script


def parse_nodes(text):
    """The records of `pbsnodes -a`, in text, JSON or XML."""
    if text.startswith("{"):
        return {name: flat(node) for name, node in json.loads(text)["nodes"].items()}
    if text.startswith("<"):
        nodes = [{e.tag: e.text.strip() for e in node} for node in ElementTree.fromstring(text)]
        return {node.pop("name"): node for node in nodes}
    blocks = [block.split("\n     ") for block in text.strip().split("\n\n")]
    return {name: dict(line.split(" = ", 1) for line in lines) for name, *lines in blocks}


def flat(record):
    pairs = {}
    for key, value in record.items():
        inner = value if isinstance(value, dict) else {"": value}
        pairs.update({f"{key}.{name}".strip("."): str(text) for name, text in inner.items()})
    return pairs


def summary(nodes):
    """What nodeinfo said of each node, as in `down 8/8 ours`."""
    return {
        name: f"{node.state.value} {node.free_slots:g}/{node.total_slots:g}"
        + " ours" * node.drained
        for name, node in nodes.items()
    }


def shape(job):
    return " + ".join(f"{vnodes}x {describe(spec)}" for vnodes, spec in job.shape.parts)


def states(jobs):
    return "".join(job.state.value for job in jobs.values())


class Replay:
    """`nodes` is a capture of pbsnodes. `outputs` maps other command lines to theirs."""

    def __init__(self, folder, manager, nodes, outputs):
        self.folder, self.manager = Path(folder), manager
        (self.folder / "memory").mkdir(parents=True, exist_ok=True)
        (self.folder / "server_logs").mkdir(exist_ok=True)
        clients = ("pbsnodes", "qstat", "qmgr", "pbs_rstat")
        for name in (*clients, "bootnode", "poweroff", "powerstatus"):
            command = shlex.join(
                [sys.executable, "-SI", pbs_commands.__file__, str(self.folder), name]
            )
            write_script(self.folder / "bin" / name, f'exec {command} "$@"')
        parsed = parse_nodes(nodes)
        # A capture in the very form that the plugin asks for is served as it is, until a change.
        raw = nodes if nodes.startswith("<") == (manager == "torque") and nodes[0] != "{" else ""
        state = {"manager": manager, "day": "20270101", "nodes": parsed, "captured": [parsed, raw]}
        state.update(outputs=outputs, calls=[], resources=[], failing=[])
        (self.folder / "pbs.json").write_text(json.dumps(state))
        homes = ("PBS_HOME", "PBS_SERVER_HOME", "MAUIHOMEDIR", "MOABHOMEDIR")
        self.env = dict.fromkeys(homes, str(self.folder))
        self.env["PATH"] = f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"

    def state(self):
        return locked_state(self.folder)

    def change(self, name, **values):
        with self.state() as state:
            state["nodes"][name].update(values)

    def answer(self, command, text):
        with self.state() as state:
            state["outputs"][command] = text

    def node(self, name):
        with self.state() as state:
            return state["nodes"][name]

    def calls(self, start):
        """The rest of each command line that began so."""
        with self.state() as state:
            return [call[len(start) :].strip() for call in state["calls"] if call.startswith(start)]

    def command(self, *command):
        env = {**os.environ, **self.env, "CLUES_STATE_DIR": str(self.folder / "memory")}
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)

    def script(self, verb, *nodes):
        script = ROOT / "plugins" / self.manager / f"{self.manager}.{verb}"
        return self.command(sys.executable, "-S", str(script), *nodes)

    def output(self, verb, *nodes):
        done = self.script(verb, *nodes)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def nodes(self):
        return {node.name: node for node in self._read("nodes", "nodeinfo")}

    def jobs(self):
        return {job.id.partition(".")[0]: job for job in self._read("jobs", "jobinfo")}

    def _read(self, method, verb):
        found, _, complaints = getattr(Reader(self.manager), method)(self.output(verb))
        assert not complaints
        return found

    def daemon(self, **policy):
        """A real daemon, not yet started, with the shipped plugin over these commands."""
        (self.folder / "daemon").mkdir()
        cluster = Cluster(self.folder / "daemon", up=(), policy=policy, managers=[])
        cluster.env.update(self.env)
        sections = {f"manager {self.manager}": {"poll_interval": "0.5s"}}
        cluster.configure(server={"bin_dir": self.folder / "bin"}, **sections)
        return cluster
