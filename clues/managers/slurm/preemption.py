"""The nodes for want of which Slurm would preempt a job."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, Optional

from clues.managers.memory import ANSWER_LIFE, remembered
from clues.managers.plugin_io import CommandError
from clues.managers.slurm.commands import integer, slurm
from clues.managers.slurm.partitions import allows_qos
from clues.managers.slurm.site import SlurmSite

_PATIENCE = "5"  # seconds; sacctmgr itself would wait a quarter of an hour for a hung slurmdbd


class Rivalry(NamedTuple):
    """Two partitions that share nodes, where a job of the first may displace one of the second."""

    partition: str
    victim: str
    preempting: set[str]  # the nodes of the first
    victims: set[str]  # and of the second


def by_qos(site: SlurmSite) -> bool:
    return site.settings.get("PreemptType", "").endswith("qos")


def rivalries(site: SlurmSite) -> Iterator[Rivalry]:
    kind = site.settings.get("PreemptType", "")
    if not kind or kind.endswith("none"):
        return
    pairs = _pairs_by_qos(site) if by_qos(site) else _pairs_by_tier(site)
    nodes = {name: site.nodes_of(name) for name in site.partitions}
    for name, victim in pairs:
        if site.partitions[name].get("State") != "INACTIVE" and nodes[name] & nodes[victim]:
            yield Rivalry(name, victim, nodes[name], nodes[victim])


def preempting_nodes(site: SlurmSite) -> set[str]:
    """Those of each partition whose jobs may displace others, on any node of that partition."""
    return set().union(*(rivalry.preempting for rivalry in rivalries(site)))


def _pairs_by_tier(site: SlurmSite) -> list[tuple[str, str]]:
    tiers = {name: integer(each.get("PriorityTier", "")) for name, each in site.partitions.items()}
    victims = [name for name, each in site.partitions.items() if each.get("PreemptMode") != "OFF"]
    return [(name, victim) for name in tiers for victim in victims if tiers[victim] < tiers[name]]


def _pairs_by_qos(site: SlurmSite) -> list[tuple[str, str]]:
    if not site.has_accounting:
        return []  # no job has a QOS
    partitions, table = site.partitions, _qos_table()
    if table is None:
        return [(name, victim) for name in partitions for victim in partitions]
    pairs: dict[tuple[str, str], None] = {}
    for qos, listed, mode in table:
        lower = set(filter(None, listed.split(",")))
        if "WITHIN" in f"{mode},{site.settings.get('PreemptMode')}".upper():
            lower.add(qos)
        names = [name for name, each in partitions.items() if allows_qos(each, qos)]
        victims = [n for n, each in partitions.items() if any(allows_qos(each, q) for q in lower)]
        pairs.update(dict.fromkeys((name, victim) for name in names for victim in victims))
    return list(pairs)


def _qos_table() -> Optional[list[list[str]]]:
    """Each QOS, those that it may preempt, and its PreemptMode. None if that was never read.

    The last answer stands while slurmdbd is down, as it does for slurmctld.
    """
    with remembered("qos") as known:
        if abs(time.time() - known.get("asked_at", 0)) > ANSWER_LIFE:
            known["asked_at"] = time.time()
            with suppress(CommandError):
                query = ("sacctmgr", "-nP", "show", "qos", "format=Name,Preempt,PreemptMode")
                shown = slurm("timeout", _PATIENCE, *query)
                rows = [row.split("|") for row in shown.splitlines()]
                if rows and all(len(row) == 3 for row in rows):
                    known["table"] = rows
        return known.get("table")
