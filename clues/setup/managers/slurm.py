"""Slurm: who may drain, the Lua hooks, and its own power saving."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from clues import share_dir
from clues.base.durations import format_duration
from clues.managers.slurm.commands import given, integer
from clues.setup.findings import Finding, error, ok, warning
from clues.setup.managers.site import ManagerSite, text_of

_HOOKS = {"JobSubmitPlugins": "job_submit.lua", "CliFilterPlugins": "cli_filter.lua"}
_NEVER = 30 * 86400  # a SuspendTime this long leaves the decisions to us
_YEAR = "SuspendTime=31536000"


def check(site: ManagerSite) -> Iterator[Finding]:
    shown = re.findall(r"^(\w+) += (\S+)", site.ask("scontrol", "show", "config"), re.MULTILINE)
    settings = {key: given(value) for key, value in shown}
    conf = Path(settings.get("SLURM_CONF") or "/etc/slurm/slurm.conf")
    mend = "run clues as root or SlurmUser, or give its user AdminLevel=Administrator"
    yield site.right_to_drain(_may_drain(site, settings), mend)
    yield from _check_hooks(site, settings, conf.parent)
    faults = list(_check_power_saving(site, settings, conf))
    yield from faults or [ok("manager", "none of Slurm's settings fights clues")]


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


def _check_power_saving(
    site: ManagerSite, settings: Mapping[str, str], conf: Path
) -> Iterator[Finding]:
    # Not every release shows a partition's own timer.
    own_timers = re.findall(r"(?im)^\s*PartitionName=[^#\n]*\bSuspendTime=(\d+)", text_of(conf))
    timers = [int(t) for t in (settings.get("SuspendTime", ""), *own_timers) if t.isdecimal()]
    if site.manager.sleeping == "schedulable":
        yield from _check_schedulable(site, settings, timers)
    elif timers and settings.get("SuspendProgram"):
        text = f"Slurm's own power saving is on (SuspendTime={min(timers)}), and would fight clues"
        mend = f"remove SuspendTime from {conf}, or set sleeping = schedulable in [manager slurm]"
        if min(timers) < _NEVER:
            yield error("manager", text, mend)
        else:
            yield warning("manager", text, mend)
    if settings.get("SlurmdTimeout") == "0":
        text = "with SlurmdTimeout=0, Slurm never reports a node that is off as down"
        yield warning("manager", text, f"remove SlurmdTimeout from {conf}")


def _check_schedulable(
    site: ManagerSite, settings: Mapping[str, str], timers: list[int]
) -> Iterator[Finding]:
    for key in ("SuspendProgram", "ResumeProgram"):
        program, mend = settings.get(key, ""), f"set {key}={site.plugin.folder / key}"
        if not os.access(program, os.X_OK):
            yield error("manager", f"sleeping = schedulable needs an executable {key}", mend)
        elif "clues" not in text_of(Path(program)).lower():
            yield warning("manager", f"{key} is {program}, which does not seem to call clues", mend)
    if not timers:
        yield error("manager", "sleeping = schedulable needs Slurm's power saving", f"set {_YEAR}")
    elif min(timers) < _NEVER:
        text = f"Slurm suspends nodes by itself (SuspendTime={min(timers)}), whatever clues decides"
        yield error("manager", text, f"set {_YEAR}, in partitions too")
    groups = (site.config.settings.default_group, *site.config.settings.groups)
    boot = max(group.rules.boot_timeout for group in groups)
    if integer(settings.get("ResumeTimeout", "")) < boot:
        text = f"Slurm gives up on a boot before boot_timeout ({format_duration(boot)}) is over"
        yield warning("manager", text, f"set ResumeTimeout={boot:.0f} or more")
