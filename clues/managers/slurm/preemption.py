"""The nodes for want of which Slurm would preempt a job."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from clues.managers.slurm.commands import integer
from clues.managers.slurm.site import SlurmSite


class Rivalry(NamedTuple):
    """The nodes of two partitions, where a job of the first may displace one of the second."""

    preempting: set[str]
    victims: set[str]


def rivalries(site: SlurmSite) -> Iterator[Rivalry]:
    kind = site.settings.get("PreemptType", "")
    if not kind or kind.endswith("none"):
        return
    nodes = {name: site.nodes_of(name) for name in site.partitions}
    if not kind.endswith("partition_prio"):  # by QOS, which any job may carry
        yield from (Rivalry(own, own) for own in nodes.values())
        return
    tiers = {name: integer(each.get("PriorityTier", "")) for name, each in site.partitions.items()}
    victims = [name for name, each in site.partitions.items() if each.get("PreemptMode") != "OFF"]
    for name, own in nodes.items():
        for victim in victims:
            if tiers[victim] < tiers[name] and own & nodes[victim]:
                yield Rivalry(own, nodes[victim])


def preempting_nodes(site: SlurmSite) -> set[str]:
    """Those of each partition whose jobs may displace others, on any node of that partition."""
    return set().union(*(rivalry.preempting for rivalry in rivalries(site)))
