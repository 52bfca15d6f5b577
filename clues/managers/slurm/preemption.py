"""The nodes for want of which Slurm would preempt a job."""

from __future__ import annotations

from clues.managers.slurm.commands import integer
from clues.managers.slurm.site import SlurmSite


def preempting_nodes(site: SlurmSite) -> set[str]:
    """Those of each partition whose jobs may displace others, on any node of that partition."""
    kind = site.settings.get("PreemptType", "")
    if not kind or kind.endswith("none"):
        return set()
    nodes = {name: site.nodes_of(name) for name in site.partitions}
    if not kind.endswith("partition_prio"):  # by QOS, which any job may carry
        return set().union(*nodes.values())
    tiers = {name: integer(each.get("PriorityTier", "")) for name, each in site.partitions.items()}
    victims = [name for name, each in site.partitions.items() if each.get("PreemptMode") != "OFF"]
    found: set[str] = set()
    for name, own in nodes.items():
        if any(tiers[victim] < tiers[name] and own & nodes[victim] for victim in victims):
            found |= own
    return found
