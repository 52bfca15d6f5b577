"""Slurm with `sleeping = schedulable`: its programs, their user, and its timeouts."""

from __future__ import annotations

import os
import pwd
from collections.abc import Iterator
from pathlib import Path

from clues.base.durations import format_duration
from clues.base.errors import CluesError
from clues.managers.slurm import health_check, node_order, power_saving
from clues.managers.slurm.commands import in_seconds, integer
from clues.managers.slurm.nodes import read_nodes
from clues.managers.slurm.site import SlurmSite
from clues.process import run_program
from clues.setup.findings import Finding, error, warning
from clues.setup.managers.site import ManagerSite, text_of
from clues.setup.slurm_lines import A_YEAR, SITE_PROLOG

NEVER = 30 * 86400  # a SuspendTime this long leaves the decisions to us


def check_schedulable(site: ManagerSite, slurm: SlurmSite, timer: int) -> Iterator[Finding]:
    """`timer` is the shortest SuspendTime."""
    saving = power_saving.judge(slurm, site.config.server.state_dir)
    if saving.not_set_up:
        cause, _, advice = saving.not_set_up.partition(". ")
        if saving.asleep is not power_saving.Asleep.ANOTHER_DAEMONS:
            advice = _how_to_add(site, "")
        yield error("manager", f"no node is powered off until Slurm is set up: {cause}", advice)
        return
    if timer < NEVER:
        text = f"Slurm suspends nodes by itself (SuspendTime={timer}), whatever clues decides"
        yield warning("manager", text, f"set SuspendTime={A_YEAR}, and none in a partition")
    yield from _check_prolog(site, slurm)
    yield from _check_timeouts(site, slurm)
    yield from _check_nhc(site, slurm)
    if node_order.is_faulty(slurm):
        yield from _check_weights(slurm)
    if power_saving.controller_is_here(slurm):
        yield from _check_as_slurm_user(site, slurm)


def _check_weights(slurm: SlurmSite) -> Iterator[Finding]:
    nodes = read_nodes(power_saving.Asleep.SCHEDULABLE)
    if len({node.field("Weight") for node in nodes}) > 1:
        text = f"Slurm {slurm.release} ignores Weight in choosing among sleeping nodes"
        yield warning("manager", text, "upgrade to 23.02 or later")


def _check_nhc(site: ManagerSite, slurm: SlurmSite) -> Iterator[Finding]:
    checked = all(group.rules.ready_check for group in site.config.settings.all_groups)
    if health_check.runs_at_boot(slurm) and health_check.is_nhc(slurm) and not checked:
        text = "NHC 1.4.3 and later drain no node that Slurm is powering up, even if it fails"
        yield warning("manager", text, "set ready_check to a script that runs `ssh $1 nhc`")


def _how_to_add(site: ManagerSite, key: str) -> str:
    """The lines that begin with `key`."""
    path = site.config.path.parent / power_saving.LINES_FILE
    lines = [line for line in text_of(path).splitlines() if line[:1].isalpha()]
    if wanted := " ".join(line for line in lines if line.startswith(key)):
        return f"put this, from {path}, into slurm.conf, {power_saving.APPLY}: {wanted}"
    return f"run `clues init`, and put the lines of {path}, which it writes, into slurm.conf"


def _check_prolog(site: ManagerSite, slurm: SlurmSite) -> Iterator[Finding]:
    checks = any(group.rules.ready_check for group in site.config.settings.all_groups)
    ours = list(filter(power_saving.is_ours, power_saving.prologs(slurm)))
    if not ours or _awaits_restart(slurm, Path(ours[0])):
        cause, mend = "without our PrologSlurmctld", _how_to_add(site, "PrologSlurmctld")
        if ours:
            cause = f"Slurm {slurm.release} runs a new PrologSlurmctld only after a restart"
            cause, mend = f"{cause}; until then", "restart slurmctld"
        if checks:
            yield error("manager", f"{cause}, no job waits for ready_check", mend)
        else:
            yield warning("manager", f"{cause}, a job starts up to 30s after its boot", mend)
    elif checks and not power_saving.controller_is_here(slurm):
        text = "jobs wait for ready_check only if slurmctld's machine sees this state_dir"
        yield warning("manager", text, "run clues beside slurmctld, or share the folder")


def _awaits_restart(slurm: SlurmSite, prolog: Path) -> bool:
    """Whether slurmctld began before our prolog was written, with none of the site's own."""
    if slurm.release >= "23.11" or prolog.with_name(SITE_PROLOG).exists() or not prolog.exists():
        return False
    return 0 < integer(slurm.settings.get("BOOT_TIME", "")) < int(prolog.stat().st_mtime)


def _check_timeouts(site: ManagerSite, slurm: SlurmSite) -> Iterator[Finding]:
    rules = [group.rules for group in site.config.settings.all_groups]
    boot, stop = max(r.boot_timeout for r in rules), min(r.poweroff_timeout for r in rules)
    if in_seconds(slurm.settings.get("ResumeTimeout", "")) < boot:
        text = f"Slurm gives up on a boot before boot_timeout ({format_duration(boot)}) is over"
        yield warning("manager", text, f"set ResumeTimeout={boot:.0f} or more")
    if (suspend := in_seconds(slurm.settings.get("SuspendTimeout", ""))) >= stop:
        text = (
            f"SuspendTimeout={suspend} outlasts poweroff_timeout ({format_duration(stop)}), so a "
            "shutdown is flagged as late unless the node's power can be read"
        )
        yield warning("manager", text, f"set poweroff_timeout = {format_duration(2 * suspend)}")
    if any(r.ready_check for r in rules) and slurm.prolog_timeout < 2 * boot:
        text = (
            f"Slurm allows a prolog {format_duration(slurm.prolog_timeout)}, so a job waits for "
            "ready_check for half of that at most"
        )
        yield warning("manager", text, f"set PrologEpilogTimeout={2 * (boot + stop + 60):.0f}")


def _check_as_slurm_user(site: ManagerSite, slurm: SlurmSite) -> Iterator[Finding]:
    """While the daemon is down, ResumeProgram boots nodes by itself."""
    name, settings = slurm.slurm_user, site.config.settings
    is_root = os.geteuid() == 0
    if not (is_root or name == site.user):
        return
    managed = (
        n.name for n in site.nodes if settings.host_key(n.name) not in settings.excluded_keys
    )
    samples = {site.config.power[settings.group_of(node).name]: node for node in managed}
    bare = ["env", "-i", f"SLURM_CONF={slurm.settings.get('SLURM_CONF', '')}"]
    command = [*bare, slurm.settings["ResumeProgram"], "--check", *samples.values()]
    try:
        user = pwd.getpwnam(name) if is_root else None
        done = run_program(command, site.manager.command_timeout, check=False, user=user)
        cause = done.output_tail.removeprefix("ResumeProgram: ") if done.status else ""
    except (CluesError, KeyError) as failure:
        cause = str(failure)
    if cause:
        text = f"while the daemon is down, {name} could not boot nodes: {cause}"
        mend = f"let {name} read or run that; for a password file, chgrp {name} and chmod 640 it"
        yield warning("manager", text, mend)
