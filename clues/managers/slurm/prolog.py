"""PrologSlurmctld: holds a job until its nodes are up, and have passed their ready check.

Slurm starts a job as soon as this ends; without it, a job whose nodes have booted waits for a tick
that comes every 30 s. It never fails a job: the daemon moves those whose node will not come up.

It runs for every job, so the way out for one whose nodes are up imports next to nothing.
"""

from __future__ import annotations

import os
import time

from clues import quick_config

# Printed if the job has been requeued meanwhile, so that a wrapper can skip the site's own prolog.
GONE = "gone"


def main() -> None:
    nodes = os.environ.get("SLURM_JOB_NODELIST", "")
    state_dir = quick_config.sections()["server"]["state_dir"]
    if nodes and any(hold_ups(nodes, state_dir)):
        from clues.managers.slurm.waiting import wait

        if not wait(os.environ.get("SLURM_JOB_ID", ""), lambda: hold_ups(nodes, state_dir)):
            print(GONE)


def hold_ups(nodes: str, state_dir: str) -> tuple[bool, bool]:
    """Whether any of the nodes has yet to boot, and whether any has yet to pass its check."""
    booting, names = False, set()
    for record in _show_nodes(nodes).split("NodeName=")[1:]:
        names.add(record.partition(" ")[0])
        state = record.partition(" State=")[2].partition(" ")[0]
        booting = booting or "POWERED_DOWN" in state or "POWERING_UP" in state
    return booting, not names.isdisjoint(_held_nodes(state_dir))


def _show_nodes(nodes: str) -> str:
    """Nothing if Slurm cannot be asked. `subprocess` would double the cost of this program."""
    reading, writing = os.pipe()
    command = ["scontrol", "--all", "show", "node", nodes]
    child = os.posix_spawnp(
        command[0], command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, writing, 1)]
    )
    os.close(writing)
    with open(reading, encoding="utf-8", errors="replace") as output:
        text = output.read()
    os.waitpid(child, 0)
    return text


def _held_nodes(state_dir: str) -> list[str]:
    try:
        with open(os.path.join(state_dir, quick_config.HELD_NODES_FILE), encoding="utf-8") as file:
            age = time.time() - os.fstat(file.fileno()).st_mtime
            return file.read().split() if abs(age) < quick_config.HELD_NODES_LIFE else []
    except OSError:
        return []
