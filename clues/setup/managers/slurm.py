"""Slurm: who may drain, the Lua hooks, and its own power saving."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from clues import share_dir
from clues.managers.slurm import health_check
from clues.managers.slurm.commands import in_seconds
from clues.managers.slurm.power_saving import partition_timers
from clues.managers.slurm.site import SlurmSite
from clues.setup.findings import Finding, error, ok, warning
from clues.setup.managers.site import ManagerSite, text_of
from clues.setup.managers.slurm_sleeping import NEVER, check_schedulable

_HOOKS = {"JobSubmitPlugins": "job_submit.lua", "CliFilterPlugins": "cli_filter.lua"}
_COST_OF_DRAINS = (
    "reservations by count, start estimates and `sbatch --test-only`, so reserve nodes by name"
)


def check(site: ManagerSite) -> Iterator[Finding]:
    slurm = SlurmSite()
    settings = slurm.settings
    conf = Path(settings.get("SLURM_CONF") or "/etc/slurm/slurm.conf")
    mend = "run clues as root or SlurmUser, or give its user AdminLevel=Administrator"
    yield site.right_to_drain(_may_drain(site, settings), mend)
    # Not every release shows a partition's own timer.
    written = re.findall(r"(?im)^\s*PartitionName=[^#\n]*\bSuspendTime=(\d+)", text_of(conf))
    timers = [in_seconds(settings.get("SuspendTime", "")), *map(int, written)]
    shortest = min(filter(None, [*timers, *partition_timers(slurm).values()]), default=0)
    if site.manager.sleeping == "schedulable":  # Slurm then tells us of jobs without a hook
        faults = list(check_schedulable(site, slurm, shortest))
    else:
        yield from _check_hooks(site, settings, conf.parent)
        yield site.cost_of_drains(_COST_OF_DRAINS)
        faults = list(_check_drained(settings, shortest, conf))
        faults += _check_health_check(site, slurm)
    if settings.get("SlurmdTimeout", "").partition(" ")[0] == "0":
        text = "with SlurmdTimeout=0, Slurm never reports a node that is off as down"
        faults.append(warning("manager", text, f"remove SlurmdTimeout from {conf}"))
    yield from faults or [ok("manager", "none of Slurm's settings fights clues")]


def _check_health_check(site: ManagerSite, slurm: SlurmSite) -> Iterator[Finding]:
    checked = any(group.rules.ready_check for group in site.config.settings.all_groups)
    if checked and health_check.open_at_boot(slurm):
        text = (
            "our drain stands until ready_check passes, so HealthCheckProgram may not set its own"
        )
        yield warning("manager", text, "make sure that ready_check runs that program on the node")


def _may_drain(site: ManagerSite, settings: Mapping[str, str]) -> bool:
    if os.geteuid() == 0 or settings.get("SlurmUser", "").endswith(f"({os.geteuid()})"):
        return True
    if "slurmdbd" not in settings.get("AccountingStorageType", ""):
        return False
    return "Admin" in site.ask("sacctmgr", "-nP", "show", "user", site.user, "format=AdminLevel")


def _check_hooks(site: ManagerSite, settings: Mapping[str, str], folder: Path) -> Iterator[Finding]:
    programs = [
        program
        for key, script in _HOOKS.items()
        if "lua" in settings.get(key, "")
        for program in re.findall(r"""["'](/[^"'\n]*prologue)\b""", text_of(folder / script))
    ]
    shipped = share_dir() / "bin/prologue"
    broken = [program for program in programs if not os.access(program, os.X_OK)]
    for program in dict.fromkeys(broken):
        text = f"the submit hook calls {program}, which is not an executable file"
        yield warning("hook", text, f"ln -s {shipped} {program}")
    if broken:
        return
    script = folder / "job_submit.lua"
    ours = site.plugin.folder / script.name
    copy = f"merge {ours} into {script}" if script.exists() else f"copy {ours} to {script}"
    yield site.hook(
        bool(programs), f"{copy}, set its PROLOGUE to {shipped}, and set JobSubmitPlugins=lua"
    )


def _check_drained(settings: Mapping[str, str], timer: int, conf: Path) -> Iterator[Finding]:
    if timer and settings.get("SuspendProgram"):
        text = f"Slurm's own power saving is on (SuspendTime={timer}), and would fight clues"
        mend = f"remove SuspendTime from {conf}, or sleeping = drained from [manager slurm]"
        yield (error if timer < NEVER else warning)("manager", text, mend)
