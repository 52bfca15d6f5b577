"""Lets HTCondor match jobs against saved ads of the machines, as they are when empty."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Optional

from clues.base.nodelist import fold
from clues.managers import plugin_io
from clues.managers.htcondor.machines import CondorMachine, long_ads
from clues.managers.memory import remembered

_FEW = 50  # more machines than this are fetched with the whole pool
_ROW = re.compile(r"^(\S+) +\w+ +\d+ +\d+ +([\d.]+) *$", re.MULTILINE)


def save_ads(machines: Sequence[CondorMachine], inventory: dict[str, Any]) -> None:
    """Copy the ads of those that are new, restarted, or idle for the first time."""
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
        if not saved or (quality and [*version, quality] > saved):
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


def _write(path: Path, ads: Iterable[Mapping[str, str]]) -> str:
    blocks = ("".join(f"{name} = {value}\n" for name, value in ad.items()) for ad in ads)
    path.write_text("\n".join(blocks), encoding="utf-8")
    return os.fspath(path)


class CondorMatcher:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def _slots(self) -> dict[str, tuple[str, dict[str, str]]]:
        """The machine and ad of each slot."""
        with remembered("ads") as saved:
            return {ad["name"].strip('"'): (name, ad) for name in saved for ad in saved[name]}

    @cached_property
    def _slots_file(self) -> str:
        return _write(self._folder / "slots", (ad for _, ad in self._slots.values()))

    def machines(self, schedd: str, job: str) -> Optional[str]:
        """The folded names of those that could run the job. None if it has left the queue."""
        ad = next(
            long_ads(plugin_io.run("condor_q", "-allusers", "-name", schedd, "-long", job)), None
        )
        if ad is None or not self._slots:
            return None
        ad["jobstatus"] = "1"
        if "deferraltime" in ad:  # until then, its Requirements are false everywhere
            ad.update(deferraltime=str(int(time.time()) + 600), deferralpreptime="600")
        files = ["-jobads", _write(self._folder / "job", [ad]), "-slotads", self._slots_file]
        try:
            table = plugin_io.run(
                "condor_q", "-allusers", *files, "-analyze:summary", "-reverse", "-wide"
            )
        except plugin_io.CommandError:
            return ""  # no server is involved, so the fault is in this one job's ad
        matched = (self._slots.get(slot) for slot, both in _ROW.findall(table) if float(both))
        parallel = ad.get("jobuniverse") == "11"
        return fold(
            machine
            for machine, slot in filter(None, matched)
            if not parallel or slot.get("dedicatedscheduler") == f'"DedicatedScheduler@{schedd}"'
        )


@contextmanager
def matcher() -> Iterator[CondorMatcher]:
    with TemporaryDirectory(prefix="clues-") as folder:
        yield CondorMatcher(Path(folder))
