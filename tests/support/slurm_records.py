"""Made-up captures of Slurm's nodes and settings, and what the plugin reads in them."""

import time

from clues.managers.lines import Reader
from clues.managers.plugin import shipped_plugins
from clues.managers.slurm.nodes import nodeinfo

SET_UP = {
    "SuspendProgram": shipped_plugins() / "slurm/SuspendProgram",
    "ResumeProgram": shipped_plugins() / "slurm/ResumeProgram",
    "SuspendTime": "31536000 sec",
}


def record(name, state, reason="", uptime=900, more="", partitions="Partitions=batch"):
    now = int(time.time())
    started = "None" if uptime is None else now - uptime
    why = f"   Reason={reason} [root@{now - 60}]\n" if reason else ""
    return (
        f"NodeName={name} Arch=x86_64\n   {more} CPUAlloc=0 CPUTot=8\n\n   State={state}\n"
        f"   {partitions}\n   BootTime={started} SlurmdStartTime={started}\n{why}\n"
    )


def cluster(*records, partitions="", **settings):
    config = "".join(f"{key:23} = {value}\n" for key, value in settings.items())
    shown = {"node": "".join(records), "config": config, "partition": partitions}
    return {**shown, "columns": "NodeList", "rows": []}


def read():
    nodes, _, complaints = Reader("slurm").nodes("\n".join(nodeinfo()))
    assert not complaints
    return {node.name: node for node in nodes}


def meaning(node):
    flags = ("drained", "wanted", "hidden", "unoffered")
    return " ".join([node.state.value, *(flag for flag in flags if getattr(node, flag))])
