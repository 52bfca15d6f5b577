"""Lets HTCondor match jobs against saved ads of the machines, as they are when empty."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Optional

from clues.base.nodelist import fold
from clues.managers import plugin_io
from clues.managers.htcondor.doubts import sure_of_job, sure_of_slot
from clues.managers.htcondor.machines import CondorMachine, long_ads
from clues.managers.memory import remembered

_FEW = 50  # more machines than this are fetched with the whole pool
_ROW = re.compile(r"^(\S+) +\w+ +\d+ +\d+ +([\d.]+) *$", re.MULTILINE)


def save_ads(
    machines: Sequence[CondorMachine], inventory: dict[str, Any], renew: bool = False
) -> None:
    """Copy the ads of those that are new, restarted, or first idle; with `renew`, all idle ones."""
    due = {}
    for machine in machines:
        version = [machine.latest("daemonstarttime"), machine.latest("daemonlastreconfigtime")]
        # A drained slot's ad has lost its START expression, and a busy one's its free GPUs.
        if machine.closed:
            quality = 0
        elif machine.occupied:
            quality = 1
        else:
            quality = 2
        saved = inventory[machine.name].get("saved")
        if not saved or (quality and [*version, quality] > saved) or (renew and quality == 2):
            due[machine.name] = [*version, quality]
    if not due:
        return
    chosen = f'stringListMember(Machine, "{",".join(due)}")' if len(due) < _FEW else "true"
    text = plugin_io.run(
        "condor_status", "-long", "-constraint", f"DynamicSlot =!= true && {chosen}"
    )
    found: dict[str, list[dict[str, str]]] = {}
    for ad in long_ads(text):
        found.setdefault(ad.get("machine", "").strip('"'), []).append(_emptied(ad))
    with remembered("ads") as ads:
        for name in due.keys() & found.keys():
            ads[name] = found[name]
            inventory[name]["saved"] = due[name]


def _emptied(ad: dict[str, str]) -> dict[str, str]:
    for name in re.findall(r"\w+", ad.get("machineresources", "").lower()):
        if f"totalslot{name}" in ad:
            ad[name] = ad[f"totalslot{name}"]
    if ad.get("requirements") == "false":
        ad["requirements"] = "WithinResourceLimits" if "withinresourcelimits" in ad else "true"
    return {**ad, "state": '"Unclaimed"', "activity": '"Idle"', "offline": "false"}


def _at_this_hour(ad: dict[str, str]) -> dict[str, str]:
    """Moves the machine's clock on, in its own time zone, for a START that keeps office hours."""
    try:
        day, minute, saved_at = (int(ad[n]) for n in ("clockday", "clockmin", "mycurrenttime"))
    except (KeyError, ValueError):
        return ad
    days, minute = divmod(minute + (int(time.time()) - saved_at) // 60, 24 * 60)
    return {**ad, "clockday": str((day + days) % 7), "clockmin": str(minute)}


def _write(path: Path, ads: Iterable[Mapping[str, str]]) -> str:
    blocks = ("".join(f"{name} = {value}\n" for name, value in ad.items()) for ad in ads)
    path.write_text("\n".join(blocks), encoding="utf-8")
    return os.fspath(path)


class CondorMatcher:
    def __init__(self, folder: Path, known: Collection[str]) -> None:
        self._folder, self._known = folder, known
        self._sure_files: dict[frozenset[str], str] = {}

    @cached_property
    def _slots(self) -> dict[str, tuple[str, dict[str, str]]]:
        """The machine and ad of each slot."""
        with remembered("ads") as saved:
            ads = [(name, ad) for name in saved for ad in saved[name]]
        return {ad["name"].strip('"'): (name, _at_this_hour(ad)) for name, ad in ads}

    @cached_property
    def _unsaved(self) -> set[str]:
        """The machines whose ads are lost. Each is copied again when it is next up."""
        names = set(self._known) - {machine for machine, _ in self._slots.values()}
        if names:
            with remembered("machines") as inventory:
                for name in names & inventory.keys():
                    inventory[name].pop("saved", None)
        return names

    @cached_property
    def _slots_file(self) -> str:
        return _write(self._folder / "slots", (ad for _, ad in self._slots.values()))

    def _sure_file(self, job: Mapping[str, str]) -> str:
        """The slots without their doubtful terms. It is `_slots_file` if they have none."""
        names = frozenset(job)
        if names not in self._sure_files:
            ads = [ad for _, ad in self._slots.values()]
            sure = [sure_of_slot(ad, names) for ad in ads]
            path = self._folder / f"slots{len(self._sure_files)}"
            self._sure_files[names] = self._slots_file if sure == ads else _write(path, sure)
        return self._sure_files[names]

    def machines(self, schedd: str, job: str) -> Optional[tuple[str, str]]:
        """Two folded lists: the machines that match the job, and all that might.

        None if the job has left the queue.
        """
        ad = next(
            long_ads(plugin_io.run("condor_q", "-allusers", "-name", schedd, "-long", job)), None
        )
        if ad is None:
            return None
        ad["jobstatus"] = "1"
        if "deferraltime" in ad:  # until then, its Requirements are false everywhere
            ad.update(deferraltime=str(int(time.time()) + 600), deferralpreptime="600")
        try:
            likely = possible = self._analyze(schedd, ad, self._slots_file)
            sure_ad, sure_slots = sure_of_job(ad), self._sure_file(ad)
            if (sure_ad, sure_slots) != (ad, self._slots_file):
                possible = self._analyze(schedd, sure_ad, sure_slots)
        except plugin_io.CommandError:
            # No server is involved, so the fault is in this one job's ad, and may not stop it.
            return "", fold(self._known)
        return fold(likely), fold(likely | possible | self._unsaved)

    def _analyze(self, schedd: str, job: Mapping[str, str], slots_file: str) -> set[str]:
        if not self._slots:
            return set()
        files = ["-jobads", _write(self._folder / "job", [job]), "-slotads", slots_file]
        table = plugin_io.run(
            "condor_q", "-allusers", *files, "-analyze:summary", "-reverse", "-wide"
        )
        rows = _ROW.findall(table)
        if not rows:
            raise plugin_io.CommandError("condor_q has judged no slot")
        matched = (self._slots.get(slot) for slot, both in rows if float(both))
        parallel = job.get("jobuniverse") == "11"
        return {
            machine
            for machine, slot in filter(None, matched)
            if not parallel or slot.get("dedicatedscheduler") == f'"DedicatedScheduler@{schedd}"'
        }


@contextmanager
def matcher(known: Collection[str]) -> Iterator[CondorMatcher]:
    """`known` names every machine of the inventory."""
    with TemporaryDirectory(prefix="clues-") as folder:
        yield CondorMatcher(Path(folder), known)
