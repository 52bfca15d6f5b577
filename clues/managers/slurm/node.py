"""What Slurm's states of one node mean to us."""

from __future__ import annotations

import re
import time
from collections.abc import Container, Mapping
from typing import NamedTuple, Optional

from clues.managers.plugin_io import MARK, sentence
from clues.managers.slurm import reboots
from clues.managers.slurm.commands import given, integer, pairs
from clues.managers.slurm.power_saving import Asleep

# The reason of a node that is kept from jobs although sleeping nodes are schedulable.
HIDDEN = "clues: held back"

# Without accounting, 24.11 keeps a node's reason when it is resumed, and for whatever closes it
# next. So we put in its place the word that sinfo prints for no reason.
NO_REASON = "none"

_BASES = {"IDLE", "MIXED", "ALLOCATED", "DOWN", "UNKNOWN"}
_ASLEEP = {"POWERING_DOWN", "POWERED_DOWN"}
_WITHHELD = {"FAIL", "INVALID_REG", "EXTERNAL"}
_UNDERSTOOD = {
    *_BASES,
    *_ASLEEP,
    *reboots.PENDING,
    *("POWER_DOWN", "POWER_UP", "POWERING_UP", "DRAIN", "NOT_RESPONDING", "COMPLETING"),
    *("CLOUD", "DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE", "MAINTENANCE", "RESERVED"),
    *("PLANNED", "BLOCKED", "PERFCTRS"),
}
_SILENCE = ("Not responding", "ResumeTimeout reached")
_REBOOT = "Node unexpectedly rebooted"
# A resumed node answers a ping within this many seconds, even if pings to off nodes delay it.
_PING_TIME = 30

_FREE_TEXT = re.compile(r"\s(?:Reason|Comment|Extra)=")
_REASON = re.compile(r"\sReason=(.*?)(?: \[[^\s@\]]+@(\S+)\].*)?$", re.MULTILINE)


class Recent(NamedTuple):
    """What was true of nodes so lately that no admin can have closed and booted them since."""

    asleep: Container[str] = ()  # and open to jobs
    woken_hidden: Container[str] = ()  # by our own `resume`
    given_up: Container[str] = ()  # hidden, and DOWN since Slurm had stopped waiting for our boot


class Sleepers(NamedTuple):
    """What we know of nodes that are off, for when Slurm no longer shows our reason."""

    last_seen: Mapping[str, reboots.Sleeper]
    watched: bool  # whether that was recent
    # Those whose drain we have lifted for the health check, and whether they were down then.
    opened: Mapping[str, bool]


class SlurmNode:
    def __init__(
        self, name: str, record: str, mode: Asleep, recent: Recent, sleepers: Sleepers
    ) -> None:
        self.name, self._mode = name, mode
        self.fields = pairs(_FREE_TEXT.split(record, 1)[0])
        self.flags = set(self.field("State").split("+"))
        self.started = given(self.field("SlurmdStartTime"))
        self.has_comment = " Comment=" in record
        reason = _REASON.search(record)
        self.reason = re.sub(f"^{NO_REASON}( : |$)", "", reason[1]) if reason else ""
        self.reason_time = integer(reason[2] or "") if reason else 0
        # Slurm may add to our reason, as in ` : Not responding`.
        own = self.reason.partition(" : ")[0] if self.flags & {"DRAIN", "DOWN"} else ""
        # It erases the reason of a sleeping node that boots, ours or an admin's, and leaves the
        # drain. So as a rule such a drain is not taken for ours.
        our_boot = recent.woken_hidden if "POWERING_UP" in self.flags else recent.given_up
        erased = "DRAIN" in self.flags and self.reason_is_erased and name in our_boot
        # It also holds a sleeping node that is started by hand, although that can have lost no job.
        self.started_asleep = (
            self.reason == _REBOOT and "DRAIN" not in self.flags and name in recent.asleep
        )
        self.marked = own == MARK
        self.hidden = own == HIDDEN or erased or self.started_asleep
        self.opened = name in sleepers.opened and "DRAIN" not in self.flags
        if self.opened and "DOWN" in self.flags and "NOT_RESPONDING" not in self.flags:
            self.marked = self.marked or self.reason in ("", _REBOOT, *_SILENCE)
        self._opened_while_down = self.opened and sleepers.opened[name]
        self._reboot = reboots.Reboot.read(self.flags, self.reason, self.field("NextState"))
        before = sleepers.last_seen.get(name)
        if own == MARK and not (before and before.reason == self._reboot.reason):
            before = reboots.Sleeper(self._reboot.reason, self.started, marked=True)
        if not self.flags & {"DRAIN", "DOWN", *reboots.PENDING}:
            before = None
        self._rebooted = before and reboots.follow(before, self._reboot, sleepers.watched)
        if self._rebooted and self.flags & {"DRAIN", "DOWN"} and not self.hidden:
            self.marked = self._rebooted.marked or "DRAIN" not in self.flags

    def field(self, key: str) -> str:
        return self.fields.get(key, "")

    def number(self, key: str) -> int:
        return integer(self.field(key))

    @property
    def features(self) -> list[str]:
        return list(filter(None, given(self.field("AvailableFeatures")).split(",")))

    @property
    def closed_by_us(self) -> bool:
        return self.marked or self.hidden

    @property
    def missed_reboot(self) -> bool:
        """Whether an admin has asked for its reboot while it was off, and it still is."""
        called = self._mode is Asleep.SCHEDULABLE and self.occupied and self.awaits_boot
        if called and "REBOOT_REQUESTED" in self.flags:
            return True  # Slurm reboots it only after the job for which it has called it
        if not (self._rebooted and self._reboot.unfinished) or self._rebooted.stays_down:
            return False
        if self.occupied and not self.awaits_boot:
            return False
        silent = self._reboot.timed_out and "NOT_RESPONDING" in self.flags
        return silent or self.started in ("", self._rebooted.started)

    @property
    def as_sleeper(self) -> Optional[reboots.Sleeper]:
        """What the next poll needs to know of it."""
        if self._rebooted:
            return self._rebooted
        if self.state == "down" or ((self.marked or self.asleep) and not self.closed_by_others):
            return reboots.Sleeper(self._reboot.reason, self.started, self.marked)
        return None

    @property
    def closed_by_others(self) -> bool:
        """Whether someone else has taken it out of service."""
        if self.flags & _WITHHELD or (self._rebooted and self._rebooted.stays_down):
            return True
        if self._is_another_daemons:
            return True
        if self.missed_reboot:
            return False
        if self._reboot.pending:
            return True
        if self.closed_by_us:
            return False
        if self._mode is Asleep.NOT_OURS and self.flags & {*_ASLEEP, "POWERING_UP"}:
            return True
        if not self.flags & {"DRAIN", "DOWN"}:
            return False
        # Slurm holds a node that rebooted by itself for an admin to look at.
        gone = self.reason.startswith(_REBOOT) and "NOT_RESPONDING" in self.flags
        return "DRAIN" in self.flags or not (gone or self.reason.startswith(_SILENCE))

    @property
    def _is_another_daemons(self) -> bool:
        if self._mode is not Asleep.ANOTHER_DAEMONS:
            return False
        return self.leaving or self.awaits_boot or bool(self.flags & {"DOWN", "NOT_RESPONDING"})

    @property
    def held_by(self) -> str:
        """What keeps it from us, with the reason that Slurm shows for it."""
        own = self.reason.partition(" : ")[0] in (MARK, HIDDEN)
        reason, cause = "" if own else sentence(self.reason), self._held_by_slurm
        if cause and reason:
            return f"{cause} (Slurm's reason: {reason})"
        return cause or reason or f"its state is {self.field('State')}"

    @property
    def _held_by_slurm(self) -> str:
        remedy = "a resume with `scontrol update` returns it to service"
        if self._mode is Asleep.NOT_OURS and self.flags & {*_ASLEEP, "POWERING_UP"}:
            return "its own power saving is in charge"
        if self._is_another_daemons:
            return "this is not the clues daemon that Slurm calls"
        if self._rebooted and self._rebooted.stays_down:
            return f"its reboot was asked for with nextstate=down, and {remedy}"
        if self._reboot.pending:
            return "it waits for a reboot"
        if self._reboot.timed_out:
            return f"its reboot has timed out, and {remedy}"
        if self.reason.startswith(_REBOOT):
            return f"it was started without Slurm's asking, and {remedy}"
        if "DRAIN" in self.flags and not self.reason:
            return f"a boot has erased the reason of its drain, and {remedy}"
        return ""

    @property
    def reason_is_erased(self) -> bool:
        return self.reason in ("", _REBOOT)

    @property
    def responding(self) -> Optional[bool]:
        """Slurm pings no node that is powering down."""
        if "POWERING_DOWN" in self.flags:
            return None
        return bool(self.started) and not (self.awaits_boot or "NOT_RESPONDING" in self.flags)

    @property
    def still_in_use(self) -> str:
        """For a node that is closed by others."""
        if self.flags & {"POWERING_UP", *reboots.PENDING}:
            return "Slurm is booting or rebooting it"
        return "" if self.flags & {"DRAIN", "DOWN", "FAIL"} else "it is not drained in Slurm"

    @property
    def asleep(self) -> bool:
        """Whether Slurm has powered it down, and has not given it up for dead."""
        return bool(self.flags & _ASLEEP) and ("DOWN" not in self.flags or self.hidden)

    @property
    def leaving(self) -> bool:
        """Whether it takes no new job, as it is on its way to being switched off."""
        return self.closed_by_us or bool(self.flags & {"POWER_DOWN", *_ASLEEP})

    @property
    def awaits_boot(self) -> bool:
        """Whether draining it would requeue or kill the jobs that it has been given."""
        return bool(self.flags & {"POWERED_DOWN", "POWERING_UP"})

    @property
    def drained(self) -> bool:
        """Whether `drain` has nothing left to do."""
        if self.closed_by_others or self.missed_reboot:
            return False
        if self._mode is not Asleep.SCHEDULABLE:
            return self.closed_by_us
        # An off node with our mark dates from the other mode, and Slurm would never call for it.
        return self.state != "down" if self.marked else self.asleep

    @property
    def occupied(self) -> bool:
        return bool(self.number("CPUAlloc") or self.flags & {"MIXED", "ALLOCATED", "COMPLETING"})

    @property
    def state(self) -> str:
        """The state for nodeinfo, except that a node that is up is `free` even if it is full."""
        if self.closed_by_others:
            return "offline"
        if self.flags - _UNDERSTOOD or not self.flags & _BASES:
            return "unknown"
        if self.missed_reboot or (self._opened_while_down and "NOT_RESPONDING" in self.flags):
            return "down"
        if self.awaits_boot or (self.asleep and self._mode is not Asleep.SCHEDULABLE):
            return "down"
        # Slurm pings no node that is powering down, so there the flag says nothing of its slurmd.
        if "NOT_RESPONDING" in self.flags and not (self._just_resumed or self.asleep):
            return "down"
        if "DOWN" in self.flags and not self.closed_by_us:
            return "down"
        if not self.started or "UNKNOWN" in self.flags:  # as all are when slurmctld restarts
            return "down" if self.closed_by_us or self.asleep else "unknown"
        # With ReturnToService below 2, a node that we booted stays DOWN until it is resumed.
        return "free"

    @property
    def sleeps_in_sight(self) -> bool:
        """Whether it is asleep and free, so that Slurm ought to offer it to jobs."""
        return self.asleep and not (self.occupied or self.flags & {"DRAIN", "DOWN"})

    @property
    def _just_resumed(self) -> bool:
        """Whether NOT_RESPONDING is only the result of a recent resume.

        A resume clears the boot time, and sets that flag until the node answers a ping.
        """
        if given(self.field("BootTime")) or self.flags & {"DOWN", "DRAIN", *_ASLEEP}:
            return False
        return self.occupied or time.time() - self.number("LastBusyTime") < _PING_TIME
