"""Slurm's settings, partitions, reservations and switches. Each is read once, when first needed."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from clues.base.nodelist import expand
from clues.managers.memory import remembered
from clues.managers.plugin_io import CommandError
from clues.managers.slurm.commands import given, in_seconds, integer, show, show_config, slurm
from clues.managers.slurm.devices import noted_shares
from clues.managers.slurm.topology import Topology

_NO_LIMIT = 65534  # how Slurm shows some timeouts that are not set
_TREE_LIFE = 1800  # seconds for which an account's parents are believed

# By these we know the reservations that `reserve` has made. It says why they have these flags.
OUR_PREFIX = "clues-"
OUR_FLAGS = frozenset({"OVERLAP", "IGNORE_JOBS"})

_LINEAGE = re.compile(r"\bLineage=(\S*)")


class SlurmReservation(NamedTuple):
    name: str
    start: int
    end: float
    nodes: Sequence[str]
    flags: frozenset[str]
    whole_nodes: bool

    @property
    def is_ours(self) -> bool:
        return self.name.startswith(OUR_PREFIX) and self.flags >= OUR_FLAGS


class SlurmSite:
    def __init__(self) -> None:
        self.now = time.time()

    @cached_property
    def settings(self) -> dict[str, str]:
        return show_config()

    @property
    def release(self) -> str:
        return self.settings.get("SLURM_VERSION", "")

    @property
    def slurm_user(self) -> str:
        return self.settings.get("SlurmUser", "").partition("(")[0]

    @property
    def private(self) -> list[str]:
        """Those of the things that we show which PrivateData hides from ordinary users."""
        hidden = self.settings.get("PrivateData", "").lower().split(",")
        return [kind for kind in ("jobs", "reservations", "nodes") if kind in hidden]

    @property
    def has_accounting(self) -> bool:
        """Without it no job has a QOS or an association."""
        return "slurmdbd" in self.settings.get("AccountingStorageType", "")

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

    def overtime(self, partition: str) -> float:
        """The seconds for which this partition's jobs may run on past their time limits."""
        minutes = self.partitions.get(partition, {}).get("OverTimeLimit", "NONE")
        if minutes == "NONE":
            minutes = self.settings.get("OverTimeLimit", "").partition(" ")[0]
        return math.inf if minutes == "UNLIMITED" else 60 * integer(minutes)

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

    def held_now(self, flag: str = "") -> set[str]:
        """The nodes of other people's active reservations, or of those with this flag.

        Slurm's own marks on the nodes come a few seconds late. They also vanish for that long when
        any reservation on the same nodes is deleted, such as ours.
        """
        active = (r for r in self.reservations if r.start <= self.now < r.end and not r.is_ours)
        return {node for each in active if not flag or flag in each.flags for node in each.nodes}

    def reserved(self, start: float, seconds: float) -> set[str]:
        """The nodes that a job without a reservation may not use over this time."""
        start = max(start, self.now)
        end = start + (seconds or math.inf)
        barring = (
            r for r in self.reservations if r.whole_nodes and r.start < end and start < r.end
        )
        return {node for reservation in barring for node in reservation.nodes}

    @cached_property
    def partitions(self) -> dict[str, dict[str, str]]:
        return {record.get("PartitionName", ""): record for record in show("partition")}

    def nodes_of(self, partition: str) -> set[str]:
        return set(expand(given(self.partitions.get(partition, {}).get("Nodes", ""))))

    @cached_property
    def cpu_caps(self) -> dict[str, int]:
        """MaxCPUsPerNode, of the partitions that set it."""
        caps = ((n, integer(each.get("MaxCPUsPerNode", ""))) for n, each in self.partitions.items())
        return {name: most for name, most in caps if most}

    @cached_property
    def topology(self) -> Topology:
        return Topology(self.settings)

    @cached_property
    def gpu_shares(self) -> dict[str, dict[str, int]]:
        return noted_shares()

    def accounts_above(self, account: str) -> set[str]:
        """The account, and its parents in those releases in which their access passes down."""
        if not given(account) or self.release < "23.11":
            return {account}
        if account not in self._parents:
            with suppress(CommandError), remembered("accounts") as known:
                self._parents[account] = []  # if this fails, it is tried again at the next poll
                asked = ("flags=assoc", f"accounts={account}")
                shown = slurm("scontrol", "--oneliner", "show", "assoc_mgr", *asked)
                paths = (path.split("/") for path in _LINEAGE.findall(shown))
                above = (path[: path.index(account)] for path in paths if account in path)
                self._parents[account] = [name or "root" for name in next(above, ())]
                known[account] = self.now, self._parents[account]
        return {account, *self._parents[account]}

    @cached_property
    def _parents(self) -> dict[str, list[str]]:
        """Those that earlier polls have looked up, as each account costs a command."""
        with remembered("accounts") as known:
            for name in [
                name for name, (at, _) in known.items() if abs(self.now - at) > _TREE_LIFE
            ]:
                del known[name]
            return {name: parents for name, (_, parents) in known.items()}
