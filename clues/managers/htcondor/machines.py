"""Reads slot ads from the collector, and groups them by machine."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from clues.managers import plugin_io

Ad = Mapping[str, Any]  # with names in lower case, as HTCondor ignores their case

_ATTRIBUTES = """Activity Arch CluesClosedFor Cpus DaemonLastReconfigTime DaemonStartTime
    DedicatedScheduler Draining DrainingRequestId DrainReason DynamicSlot JobStarts LastHeardFrom
    Machine MachineResources MaxJobRetirementTime MyAddress Name NegotiatorRequirements Offline
    OpSys PartitionableSlot Rank RemoteUser Requirements State TotalSlotCpus
    """.split()  # noqa: SIM905
_USUAL = frozenset(("memory", "gpus"))
_NOT_COUNTED = frozenset(("cpus", "disk", "swap"))
_STATES = frozenset(
    ("Owner", "Unclaimed", "Matched", "Claimed", "Preempting", "Backfill", "Drained")
)


@dataclass
class CondorMachine:
    name: str
    ads: list[Ad]

    @property
    def parents(self) -> list[Ad]:
        """Its static and partitionable slots."""
        return [ad for ad in self.ads if not ad.get("dynamicslot")]

    @property
    def occupied(self) -> list[Ad]:
        return [ad for ad in self.ads if not _vacant(ad)]

    @property
    def gathered(self) -> bool:
        """A slot has no job, but the dedicated scheduler holds it, so a drain would be refused."""
        return any(ad.get("state") == "Claimed" and _vacant(ad) for ad in self.ads)

    @property
    def understood(self) -> bool:
        return bool(self.parents) and all(ad.get("state") in _STATES for ad in self.ads)

    @property
    def asleep(self) -> bool:
        """An offline ad stands in for a machine that is off, and reads like an idle one."""
        return all(ad.get("offline") is True for ad in self.ads)

    @property
    def holder(self) -> str:
        """Who has drained the machine: "us", "other", or "" if it is not drained."""
        if self.drain_reasons - {plugin_io.MARK}:
            return "other"
        return "us" if self.drain_reasons else ""

    @property
    def drain_reasons(self) -> set[str]:
        reasons = {str(ad.get("drainreason", "")) for ad in self.ads if ad.get("draining") is True}
        return reasons or set(map(withheld_for, self.parents)) - {""}

    @property
    def admins_reason(self) -> str:
        return ", ".join(sorted(self.drain_reasons - {plugin_io.MARK, ""}))

    @property
    def closed(self) -> bool:
        """It refuses every job: it is drained, or shutting down."""
        return all(ad.get("requirements") is False for ad in self.parents)

    @property
    def startds(self) -> list[Ad]:
        """A slot of each startd, by which to address it."""
        return list({startd_name(ad): ad for ad in self.parents}.values())

    def latest(self, attribute: str) -> int:
        return max(int(ad.get(attribute, 0)) for ad in self.ads)

    def total(self, name: str) -> float:
        if all(f"totalslot{name}" in ad for ad in self.parents):
            return sum(float(ad[f"totalslot{name}"]) for ad in self.parents)
        return sum(float(ad.get(f"total{name}", 0)) for ad in self.startds)

    def free(self, name: str) -> float:
        """How much of a resource is free.

        A dynamic slot and its parent send their ads separately, so they may disagree. The smaller
        amount is returned.
        """
        carved = sum(
            float(ad.get(f"totalslot{name}", ad.get(name, 0))) - float(ad.get(name, 0))
            for ad in self.parents
        )
        lent = sum(
            float(ad.get(name, 0)) for ad in self.ads if ad.get("dynamicslot") and _vacant(ad)
        )
        taken = sum(float(ad.get(name, 0)) for ad in self.occupied)
        return max(0.0, self.total(name) - max(taken, carved - lent))


def _vacant(ad: Ad) -> bool:
    state, idle = ad.get("state"), ad.get("activity") in ("Idle", "Benchmarking")
    if state == "Claimed":
        # Gathered for a parallel job that still waits for the rest, and is placed as a whole.
        return idle and str(ad.get("remoteuser")).startswith("DedicatedScheduler@")
    if state == "Drained":
        return True  # "Retiring" here waits for other slots, whose own ads show any job
    return state == "Unclaimed" and (idle or bool(ad.get("partitionableslot")))


def withheld_for(ad: Ad) -> str:
    """Why we have told the negotiator to match nothing to this slot, or "" if we have not."""
    return str(ad.get("cluesclosedfor", "")) if ad.get("negotiatorrequirements") is False else ""


def startd_name(ad: Ad) -> str:
    return str(ad["name"]).partition("@")[2]


def resources(ads: Iterable[Ad]) -> frozenset[str]:
    """What jobs use up besides CPUs."""
    listed = {str(ad.get("machineresources", "")).lower() for ad in ads}
    return _USUAL.union(re.findall(r"\w+", " ".join(listed), re.ASCII)) - _NOT_COUNTED


def resource(name: str) -> str:
    """Its name in plugin lines."""
    return "mem" if name == "memory" else name


def read_machines() -> dict[str, CondorMachine]:
    ads = _slots(_USUAL)
    if (names := resources(ads)) != _USUAL:
        ads = _slots(names)
    # After a power cut, the collector keeps the ads of slots that the next startd never makes.
    started: dict[str, int] = {}
    for ad in ads:
        started[startd_name(ad)] = max(
            started.get(startd_name(ad), 0), ad.get("daemonstarttime", 0)
        )
    machines: dict[str, CondorMachine] = {}
    for ad in ads:
        if ad.get("daemonstarttime", 0) == started[startd_name(ad)]:
            machines.setdefault(ad["machine"], CondorMachine(ad["machine"], [])).ads.append(ad)
    return machines


def _slots(names: Iterable[str]) -> list[Ad]:
    amounts = [prefix + name for name in sorted(names) for prefix in ("", "Total", "TotalSlot")]
    text = plugin_io.run(
        "condor_status", "-json", "-attributes", ",".join([*_ATTRIBUTES, *amounts])
    )
    try:
        # No slots at all is no output at all.
        ads = [{key.lower(): ad[key] for key in ad} for ad in json.loads(text.strip() or "[]")]
    except (ValueError, TypeError, AttributeError) as error:
        raise plugin_io.CommandError(f"cannot read the output of condor_status: {error}") from None
    return [ad for ad in ads if "name" in ad and "machine" in ad]


def long_ads(text: str) -> Iterator[dict[str, str]]:
    """The output of `-long`: each attribute's expression, as it is written."""
    for block in text.split("\n\n"):
        if pairs := re.findall(r"^(\w+) = (.*)$", block, re.MULTILINE):
            yield {name.lower(): expression for name, expression in pairs}
