"""Slurm's settings, partitions, reservations and licences. Each is read once, when first needed."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from clues.base.nodelist import expand
from clues.managers.allowance import Allowance
from clues.managers.plugin_io import CommandError
from clues.managers.slurm.commands import (
    duration,
    given,
    in_seconds,
    integer,
    show,
    show_config,
    slurm,
)

_MAX_LOOKUPS = 24  # of single jobs, in one poll
_NO_LIMIT = 65534  # how Slurm shows some timeouts that are not set

_NODE_RANGE = re.compile(r"^ +NumNodes=\d+(?:-(\d+))? NumCPUs=", re.MULTILINE)
_LICENCE = re.compile(r"([^:*=]+)(?:[:*=](\d+))?")


class SlurmReservation(NamedTuple):
    name: str
    start: int
    end: float
    nodes: Sequence[str]
    flags: frozenset[str]
    whole_nodes: bool


class SlurmSite:
    def __init__(self) -> None:
        self.now = time.time()
        self._lookups = 0

    @cached_property
    def settings(self) -> dict[str, str]:
        return show_config()

    @property
    def release(self) -> str:
        return self.settings.get("SLURM_VERSION", "")

    @cached_property
    def suspend_timeout(self) -> int:
        """The longest, of the cluster's and the partitions' own."""
        records = (self.settings, *self.partitions.values())
        return max(in_seconds(record.get("SuspendTimeout", "")) for record in records)

    @property
    def prolog_timeout(self) -> float:
        """After this Slurm kills a PrologSlurmctld, and fails its job."""
        shown = self.settings.get("PrologTimeout") or self.settings.get("PrologEpilogTimeout", "")
        return in_seconds(shown) if 0 < in_seconds(shown) < _NO_LIMIT else math.inf

    @property
    def consumables(self) -> str:
        """SelectTypeParameters, with WHOLE added if jobs never share a node."""
        linear = ",WHOLE" if self.settings.get("SelectType", "").endswith("linear") else ""
        return self.settings.get("SelectTypeParameters", "").upper() + linear

    @cached_property
    def reservations(self) -> list[SlurmReservation]:
        return [
            SlurmReservation(
                record["ReservationName"],
                integer(record["StartTime"]),
                integer(record["EndTime"]) or math.inf,
                expand(given(record.get("Nodes", ""))),
                frozenset(record.get("Flags", "").split(",")),
                "CoreIDs" not in record,
            )
            for record in show("reservation")
            if "ReservationName" in record
        ]

    def reserved(self, start: float, seconds: float) -> set[str]:
        """The nodes that a job without a reservation may not use over this time."""
        start = max(start, self.now)
        end = start + (seconds or math.inf)
        barring = (
            r for r in self.reservations if r.whole_nodes and r.start < end and start < r.end
        )
        return {node for reservation in barring for node in reservation.nodes}

    def open_partitions(self, names: Sequence[str], nodes: int, seconds: int) -> list[str]:
        """Those of a job's partitions that could start it."""
        return [name for name in names if _admits(self.partitions.get(name, {}), nodes, seconds)]

    @cached_property
    def partitions(self) -> dict[str, dict[str, str]]:
        return {record.get("PartitionName", ""): record for record in show("partition")}

    def nodes_of(self, partition: str) -> set[str]:
        return set(expand(given(self.partitions.get(partition, {}).get("Nodes", ""))))

    def most_nodes(self, job: str, estimate: int) -> int:
        """The upper end of `--nodes`, or 0. squeue prints `-N1 -n8` just as it does `-n8`."""
        self._lookups += 1
        if self._lookups > _MAX_LOOKUPS:
            return estimate
        try:
            found = _NODE_RANGE.findall(slurm("scontrol", "--all", "show", "job", job))
        except CommandError:  # it has ended meanwhile
            return estimate
        # If there are several matches, the job's name imitates the line, so none can be trusted.
        return int(found[0] or 0) if len(found) == 1 else estimate

    def take_licences(self, wanted: str, copies: int) -> int:
        """Set licences aside for as many copies of a job as can have them."""
        for choice in wanted.split("|"):
            items = filter(None, map(_LICENCE.fullmatch, re.split("[,;]", choice)))
            if served := self._licences.grant({i[1]: int(i[2] or 1) for i in items}, copies):
                return served
        return 0

    @cached_property
    def _licences(self) -> Allowance:
        records = show("licenses")
        return Allowance({r.get("LicenseName", ""): integer(r.get("Free", "")) for r in records})


def _admits(partition: dict[str, str], nodes: int, seconds: int) -> bool:
    return (
        partition.get("State") in ("UP", "DRAIN")  # a draining one still runs what is queued
        and nodes <= (integer(partition.get("MaxNodes", "")) or math.inf)
        and seconds <= (duration(partition.get("MaxTime", "")) or math.inf)
    )
