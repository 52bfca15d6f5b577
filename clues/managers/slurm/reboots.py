"""What `scontrol reboot` does to nodes that are off, and how we still know them for ours.

Slurm overwrites our reason with the admin's, sends the reboot to a slurmd that is not there, and
at last leaves the node DOWN. Its next boot is all that the admin has asked for.
"""

from __future__ import annotations

import re
from collections.abc import Set
from typing import NamedTuple, Optional

PENDING = frozenset({"REBOOT_REQUESTED", "REBOOT_ISSUED"})

_ADDED_BY_SLURM = re.compile(r"( : (Not responding|reboot (issued|timed out|complete)))+$")


class Reboot(NamedTuple):
    """What Slurm shows of a node's reboot."""

    reason: str  # without what Slurm has added to it
    pending: bool
    timed_out: bool
    next_state: str

    @classmethod
    def read(cls, flags: Set[str], reason: str, next_state: str) -> Reboot:
        plain = _ADDED_BY_SLURM.sub("", reason)
        timed_out = "DOWN" in flags and "reboot timed out" in reason[len(plain) :]
        return cls(plain, bool(flags & PENDING), timed_out, next_state)

    @property
    def unfinished(self) -> bool:
        return self.pending or self.timed_out


class Sleeper(NamedTuple):
    """How the last poll saw a node that was down, or had our drain."""

    reason: str
    started: str
    marked: bool
    rebooting: bool = False  # its reason, whoever wrote it, is that of a reboot
    pending: bool = False
    stays_down: bool = False  # the admin has asked for `nextstate=down`


def follow(before: Sleeper, now: Reboot, watched: bool) -> Optional[Sleeper]:
    """The sleeper, if a reboot is all that has befallen it. `watched`: the last poll was recent."""
    if now.reason == before.reason:
        only_a_reboot = before.rebooting or now.unfinished
        stays_down = before.stays_down
    else:
        # Slurm ignores a reboot while one is pending, so then a new reason is that of a drain.
        # Unwatched, there may have been a drain too, unless the admin has asked for a resume.
        trusted = watched or now.next_state == "RESUME"
        only_a_reboot = now.unfinished and not before.pending and trusted
        stays_down = False
    if not only_a_reboot:
        return None
    if now.pending:
        stays_down = now.next_state.startswith("DOWN")
    return before._replace(
        reason=now.reason, rebooting=True, pending=now.pending, stays_down=stays_down
    )
