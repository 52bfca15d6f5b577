"""What `clues init` carries over from a site that uses Slurm's own power saving.

Its `SuspendExc...` lines need no carrying over: they stay in slurm.conf, and the plugin obeys them.
"""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Optional

from clues.managers.slurm.commands import in_seconds
from clues.managers.slurm.power_saving import Asleep, judge, partition_timers
from clues.managers.slurm.site import SlurmSite
from clues.model.settings import HostRules
from clues.power.settings import PowerSettings
from clues.setup.new_files import write

_SCRIPTS = {"bootnode": "ResumeProgram", "poweroff": "SuspendProgram"}


class Takeover(NamedTuple):
    idle_time: int  # that most nodes have
    other_idle_times: Mapping[str, int]  # by node
    never_suspended: Sequence[str]  # since only other nodes' partitions have a timer
    timeouts: Mapping[str, int]  # keys of [policy]
    scripts: Mapping[str, str]  # the text of each, by its name in bin_dir


def find_takeover(site: SlurmSite, nodes: Sequence[str]) -> Optional[Takeover]:
    if judge(site).asleep is not Asleep.NOT_OURS:
        return None
    own: dict[str, int] = {}
    for partition, timer in partition_timers(site).items():
        for node in site.nodes_of(partition):
            own[node] = max(timer, own.get(node, 0))  # in several, the longest holds
    usual = in_seconds(site.settings.get("SuspendTime", ""))
    times = {node: own.get(node, usual) for node in nodes if node in own or usual}
    idle_time = usual or max(set(own.values()), key=list(own.values()).count, default=0)
    return Takeover(
        idle_time,
        {node: time for node, time in times.items() if time != idle_time},
        [node for node in nodes if node not in times],
        _timeouts(site),
        {name: _script(site, key) for name, key in _SCRIPTS.items()},
    )


def _timeouts(site: SlurmSite) -> dict[str, int]:
    """Ours, where the site's own show that they would be too short."""
    suspend, resume = (
        in_seconds(site.settings[key]) for key in ("SuspendTimeout", "ResumeTimeout")
    )
    wanted = {
        "boot_timeout": (resume, HostRules.boot_timeout),
        "poweroff_timeout": (2 * suspend, HostRules.poweroff_timeout),
        # Slurm lets its programs run for this long, and some wait until the node is up.
        "power_timeout": (max(suspend, resume), PowerSettings.power_timeout),
    }
    return {key: theirs for key, (theirs, ours) in wanted.items() if theirs > ours}


def _script(site: SlurmSite, key: str) -> str:
    command, user = f'{shlex.quote(site.settings[key])} "$1"', site.slurm_user
    lines = [
        "#!/bin/sh",
        f"# Written by `clues init`: the {key} that slurm.conf had, run for one node.",
        f"export SLURM_CONF={shlex.quote(site.settings.get('SLURM_CONF', ''))}",
    ]
    if user != "root":  # it may rely on that user's keys, and that user may be able to edit it
        runuser = shutil.which("runuser") or "/sbin/runuser"
        lines.append(f'[ "$(id -u)" != 0 ] || exec {runuser} -u {shlex.quote(user)} -- {command}')
    return "\n".join([*lines, f"exec {command}", ""])


def write_scripts(takeover: Takeover, bin_dir: Path) -> Iterator[str]:
    """Yields what to tell the admin."""
    for name, text in takeover.scripts.items():
        if not os.path.lexists(bin_dir / name):
            write(bin_dir / name, text, 0o755)
            yield f"{bin_dir / name} runs your {_SCRIPTS[name]}."
