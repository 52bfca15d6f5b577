"""Whether slurm.conf is set up for `sleeping = schedulable`, and whose power saving it runs."""

from __future__ import annotations

import os
import re
import shlex
import socket
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, Optional

from clues import quick_config
from clues.managers.slurm.commands import in_seconds
from clues.managers.slurm.site import SlurmSite
from clues.notify import ADDRESS_FILE

LINES_FILE = "slurm-lines.conf"
PROGRAMS = ("SuspendProgram", "ResumeProgram")
# Before 23.11, slurmctld looks for a PrologSlurmctld only when it starts.
APPLY = "restart slurmctld and run `scontrol reconfigure`"
# Found in a shipped program, or in a wrapper that names one, our configuration or a link to it.
_SIGN_OF_OURS = re.compile(rb"from clues\.|plugins/slurm/|CLUES_CONFIG|/ResumeProgram[\"']? +\"?\$")
_CONFIG_NAMED = re.compile(rb"""CLUES_CONFIG=((?:[^\s;'"\\]|'[^']*'|"[^"\\]*")+)""")
_ONE = "Stop this daemon, or stop that one and put this one's lines into slurm.conf"
_ADVICE = (
    f"Put the lines of {LINES_FILE}, which `clues init` writes beside clues.conf, into slurm.conf, "
    f"{APPLY}. If you cannot, set sleeping = drained"
)


class Asleep(Enum):
    """What it means that Slurm has a node powered down."""

    DRAINED = auto()  # only that it is off: we choose what to boot
    SCHEDULABLE = auto()  # that we have put it to sleep, and Slurm will call us for it
    NOT_OURS = auto()  # that the site's own programs have it in their care
    ANOTHER_DAEMONS = auto()  # that the clues daemon which Slurm calls has, and that is not us


class PowerSaving(NamedTuple):
    asleep: Asleep
    not_set_up: str = ""  # what to add, in a sentence

    @property
    def schedulable(self) -> bool:
        return self.asleep is Asleep.SCHEDULABLE

    @property
    def drained_by_choice(self) -> bool:
        """With `sleeping = drained`, and not only until slurm.conf has been set up."""
        return self.asleep is Asleep.DRAINED and not self.not_set_up


def power_saving(site: SlurmSite) -> PowerSaving:
    """For a script of the plugin, which is told the daemon's mode."""
    if os.environ.get("CLUES_SLEEPING") != "schedulable":
        return PowerSaving(Asleep.DRAINED)
    return judge(site, os.environ.get("CLUES_DAEMON", ""))


def judge(site: SlurmSite, state_dir: str = "") -> PowerSaving:
    """`state_dir` tells this daemon from any other."""
    settings = site.settings
    missing = [key for key in PROGRAMS if not settings.get(key)]
    if not (in_seconds(settings.get("SuspendTime", "")) or partition_timers(site)):
        missing.append("SuspendTime")
    if missing:
        return PowerSaving(Asleep.DRAINED, f"slurm.conf has no {', '.join(missing)}. {_ADVICE}")
    for key in PROGRAMS:
        if controller_is_here(site) and not os.path.isfile(settings[key]):
            return PowerSaving(Asleep.DRAINED, f"its {key}, {settings[key]}, is missing. {_ADVICE}")
    if not is_ours(settings["ResumeProgram"]):
        text = f"its ResumeProgram, {settings['ResumeProgram']}, does not call clues. {_ADVICE}"
        return PowerSaving(Asleep.NOT_OURS, text)
    if other := _daemon_in_charge(site, state_dir):
        return PowerSaving(Asleep.ANOTHER_DAEMONS, other)
    return PowerSaving(Asleep.SCHEDULABLE)


def _daemon_in_charge(site: SlurmSite, state_dir: str) -> str:
    """A sentence, if it is not this one.

    Slurm does not show who has put a node to sleep, so two daemons would never see each other.
    """
    primary, *backups = _controllers(site) or [""]
    if _this_machine() in set(backups) - {primary}:
        return f"this machine has a backup controller. Run clues on {primary} alone"
    named = _CONFIG_NAMED.search(_text_of(site.settings["ResumeProgram"]) or b"")
    if not (named and state_dir):
        return ""
    config = shlex.split(os.fsdecode(named[1]))[0]
    theirs = quick_config.sections(config)["server"]["state_dir"]
    has_run = os.path.isfile(config) and os.path.exists(os.path.join(theirs, ADDRESS_FILE))
    if not has_run or os.path.realpath(theirs) == os.path.realpath(state_dir):
        return ""
    return (
        f"its ResumeProgram calls the clues daemon of {config}, with the state in {theirs}. {_ONE}"
    )


def partition_timers(site: SlurmSite) -> dict[str, int]:
    """The partitions that have a SuspendTime of their own, other than INFINITE."""
    timers = {name: each.get("SuspendTime", "") for name, each in site.partitions.items()}
    return {name: int(timer) for name, timer in timers.items() if timer.isdecimal()}


def prologs(site: SlurmSite) -> list[str]:
    """Newer releases take several."""
    settings = sorted(site.settings.items())
    return [v for key, v in settings if v and key.partition("[")[0] == "PrologSlurmctld"]


def _controllers(site: SlurmSite) -> list[str]:
    """Their machines, with the primary's first."""
    hosts = (v for key, v in sorted(site.settings.items()) if key.startswith("SlurmctldHost"))
    return [host.partition("(")[0].partition(".")[0] for host in hosts]


def _this_machine() -> str:
    return socket.gethostname().partition(".")[0]


def controller_is_here(site: SlurmSite) -> bool:
    return bool({*_controllers(site)} & {_this_machine(), "localhost"})


def is_ours(program: str) -> bool:
    """Whether it is one of our programs, or a wrapper that names one.

    One that cannot be read from here is judged by its name.
    """
    if (text := _text_of(program)) is None:
        return Path(program).name in (*PROGRAMS, "PrologSlurmctld")
    return bool(_SIGN_OF_OURS.search(text))


def _text_of(program: str) -> Optional[bytes]:
    try:
        with open(program, "rb") as file:
            return file.read(2**16)
    except OSError:
        return None
