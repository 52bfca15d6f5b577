"""PrologSlurmctld: holds a job until its nodes are up, and have passed their ready check.

Slurm starts a job as soon as this ends; without it, a job whose nodes have booted waits for a tick
that comes every 30 s. It never fails a job: the daemon moves those whose node will not come up.

It runs for every job, so the way out for one whose nodes are up imports next to nothing, and while
the daemon runs it asks slurmctld nothing.
"""

from __future__ import annotations

import os
import time

from clues import quick_config
from clues.base.nodelist import expand

# Printed if the job has been requeued meanwhile, so that a wrapper can skip the site's own prolog.
GONE = "gone"


def main() -> None:
    nodes = JobNodes(os.environ.get("SLURM_JOB_NODELIST", ""))
    if nodes.names and any(nodes.hold_ups()):
        from clues.managers.slurm.waiting import wait

        if not wait(os.environ.get("SLURM_JOB_ID", ""), nodes.hold_ups, nodes.as_listed):
            print(GONE)


class JobNodes:
    def __init__(self, listed: str) -> None:
        self._listed, self.names = listed, expand(listed)
        self._state_dir = quick_config.sections()["server"]["state_dir"]

    def as_listed(self) -> list[bool]:
        """Whether the daemon has any of them as not up, and as unchecked. Empty if it is silent."""
        return [not each.isdisjoint(self.names) for each in _not_in_service(self._state_dir)]

    def hold_ups(self) -> tuple[bool, bool]:
        """Whether any has yet to boot, and whether any has yet to pass its check."""
        not_up, unchecked = self.as_listed() or (True, False)
        if not (not_up or unchecked):
            return False, False
        # Slurm knows of the end of a boot before the daemon does.
        states = (text.partition(" ")[0] for text in _show_nodes(self._listed).split(" State=")[1:])
        return any("POWERED_DOWN" in each or "POWERING_UP" in each for each in states), unchecked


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


def _not_in_service(state_dir: str) -> list[set[str]]:
    """The daemon's two lists, or nothing if it has stopped renewing them."""
    try:
        with open(os.path.join(state_dir, quick_config.PROLOG_FILE), encoding="utf-8") as file:
            age = time.time() - os.fstat(file.fileno()).st_mtime
            lists = [set(line.split()) for line in file]
    except OSError:
        return []
    return lists if abs(age) < quick_config.PROLOG_FILE_LIFE else []
