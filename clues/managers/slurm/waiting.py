"""How PrologSlurmctld waits: for how long, and without crowding slurmctld or its machine."""

from __future__ import annotations

import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Optional

from clues import notify, quick_config
from clues.base.durations import parse_duration
from clues.base.errors import CluesError
from clues.managers.slurm.commands import CELL, squeue
from clues.managers.slurm.site import SlurmSite
from clues.model.settings import HostRules

# An array can put thousands of jobs on booting nodes at once. Only so many wait here at a time.
# Each asks Slurm less often than the one before, and in between watches the daemon's file.
PLACES = 128
_QUICKEST, _SLOWEST = 0.15, 2.0  # seconds between the questions of the first
_LONGEST_SILENCE = 15.0
_FILE_PAUSE = 0.25
_CROWDED_PAUSE = 20
_BEGAN = "CLUES_PROLOG_BEGAN"


def wait(job: str, hold_ups: Callable[[], tuple[bool, bool]], listed: Callable[[], object]) -> bool:
    """Returns whether the job still has its nodes. The two functions are `prolog.JobNodes`'s."""
    began = float(os.environ.setdefault(_BEGAN, str(time.monotonic())))
    for_boot, for_check = _time_limits()
    with socket.socket(socket.AF_UNIX) as held_place:
        place, was_booting, job_seen_at = _take_place(held_place), False, 0.0
        while True:
            before, asked_at = listed(), time.monotonic()
            (booting, unchecked), waited = hold_ups(), time.monotonic() - began
            # On a large cluster one look is costly, since scontrol loads every node.
            pause = max(min(_SLOWEST, waited / 40), _QUICKEST, 5 * (time.monotonic() - asked_at))
            if was_booting and not booting:
                notify.poke("slurm")  # so that it begins the ready check, and sees the job start
            left = (for_check if unchecked else for_boot) - waited
            if not (booting or unchecked) or left <= 0:
                return True
            if waited > job_seen_at + 2:
                if _has_lost_its_nodes(job):
                    return False
                job_seen_at = waited
            if place is None:
                if unchecked:
                    _come_back_later(min(left, _CROWDED_PAUSE))
                return True  # Slurm starts it at its next tick
            was_booting = booting
            ask_at = time.monotonic() + min(left, _LONGEST_SILENCE, pause * (1 + place))
            while (rest := ask_at - time.monotonic()) > 0 and listed() == before:
                time.sleep(min(rest, _FILE_PAUSE))


def _time_limits() -> tuple[float, float]:
    """For a boot, and for a ready check.

    Past the first, Slurm goes on waiting by itself. The second outlasts the daemon's patience, even
    with a node that first had to finish its shutdown.
    """
    boot, stop = _longest("boot_timeout"), _longest("poweroff_timeout")
    most = float("inf")
    with suppress(CluesError):
        most = SlurmSite().prolog_timeout / 2  # the rest is for the site's own prolog
    return min(most, boot), min(most, stop + boot + 60)


def _longest(key: str) -> float:
    sections = quick_config.sections()
    usual: float = getattr(HostRules, key)
    with suppress(CluesError):
        default = sections.get("policy", {}).get(key, str(usual))
        return max(parse_duration(keys.get(key, default)) for keys in sections.values())
    return usual


def _take_place(holder: socket.socket) -> Optional[int]:
    """A name in Linux's abstract namespace needs no file, and is free again however we end."""
    for place in range(PLACES):
        with suppress(OSError):
            holder.bind(f"\0clues-prolog-{place}")
            return place
    return None


def _come_back_later(pause: float) -> None:
    """A sleeping shell takes a small part of the memory that we do."""
    again = [sys.executable, "-I", "-S", sys.argv[0]]
    os.execv("/bin/sh", ["sh", "-c", f'sleep {pause:.0f}; "$@"; exit 0', "sh", *again])


def _has_lost_its_nodes(job: str) -> bool:
    """Slurm leaves a requeued job's prolog running, and gives the job no nodes until that ends."""
    with suppress(CluesError):
        for row in squeue(["JobID", "State"], "--states=all", f"--jobs={job}"):
            listed, _, state = row.partition(CELL)
            if listed == job:
                return state not in ("CONFIGURING", "SUSPENDED", "RUNNING")
    return False
