"""Hearing the site's HealthCheckProgram at a boot that happens under our drain.

slurmd runs it once before it registers. A well-behaved check keeps a reason that is not its own,
so our drain would swallow its verdict. There are two ways round that:

- When NHC fails a drained node, it writes the reason back word by word. So we put two spaces into
  ours, and find only one after a failure. The drain stands throughout.
- Any other check may leave no trace. So our drain is lifted just before the boot, and what keeps
  jobs off the node until its slurmd has registered is that it does not respond. That is of no use
  for a reboot in the middle of maintenance, after which the node must stay closed.
"""

from __future__ import annotations

from pathlib import Path

from clues.managers.plugin_io import MARK
from clues.managers.slurm.commands import in_seconds
from clues.managers.slurm.site import SlurmSite

_UNCHECKED = " :  health check at boot"
_FAILED = " : health check at boot"
# NHC takes this for its own: it puts the cause in its place, or resumes the node once it passes.
HANDED_TO_NHC = "NHC: failed at boot"

_LONGEST_SILENCE = 300  # seconds; Slurm's own default


def runs_at_boot(site: SlurmSite) -> bool:
    settings = site.settings
    states = settings.get("HealthCheckNodeState", "")
    timed = in_seconds(settings.get("HealthCheckInterval", "")) > 0
    asked = (timed or "START_ONLY" in states) and "REBOOT_ONLY" not in states
    return asked and bool(settings.get("HealthCheckProgram"))


def is_nhc(site: SlurmSite) -> bool:
    """A program that is installed only on the nodes is judged by its name."""
    program = Path(site.settings.get("HealthCheckProgram", ""))
    try:
        with open(program, "rb") as file:
            return b"LBNL Node Health Check" in file.read(2**12)
    except OSError:
        return program.name in ("nhc", "nhc-wrapper")


def drain_reason(site: SlurmSite, mark: str = MARK) -> str:
    return mark + _UNCHECKED if runs_at_boot(site) else mark


def has_failed(reason: str) -> bool:
    """For a reason of ours."""
    return _FAILED in reason


def open_at_boot(site: SlurmSite) -> int:
    """0, or the seconds between resumes of a node that must boot without our drain.

    Without those, a slow boot would end DOWN, with a reason that the check again leaves alone.
    """
    if not runs_at_boot(site) or is_nhc(site):
        return 0
    timeout = in_seconds(site.settings.get("SlurmdTimeout", "")) or _LONGEST_SILENCE
    return max(1, timeout // 3)
