"""The nodes that must stay on with `sleeping = drained`.

For want of them Slurm would kill a job or stack jobs at once, so none would wait for us to see it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from clues.managers.slurm.node import SlurmNode
from clues.managers.slurm.preemption import Rivalry, by_qos, rivalries
from clues.managers.slurm.site import SlurmSite

_WAY_OUT = "Use sleeping = schedulable to let such nodes sleep"
_AT_ONCE = "rather than wait for a boot"


def while_drained(site: SlurmSite, nodes: Sequence[SlurmNode]) -> dict[str, str]:
    """Each such node, with the cause and the way out."""
    rivals = list(rivalries(site))
    weights = {node.name: node.number("Weight") for node in nodes}
    causes = (*_preempting(site, rivals), *_sharing(site, rivals), *_refuges(rivals, weights))
    found: dict[str, str] = {}
    for names, cause in causes:
        found.update(dict.fromkeys(names - found.keys(), f"{cause}. {_WAY_OUT}"))
    return found


def _preempting(site: SlurmSite, rivals: Sequence[Rivalry]) -> Iterator[tuple[set[str], str]]:
    how = " by its QOS" if by_qos(site) else ""
    for rivalry in rivals:
        if len(rivalry.preempting) > 1:  # in a partition of one node, no job can miss another
            cause = f"a job of partition {rivalry.partition} would preempt another{how} {_AT_ONCE}"
            yield rivalry.preempting, cause


def _sharing(site: SlurmSite, rivals: Sequence[Rivalry]) -> Iterator[tuple[set[str], str]]:
    """With OverSubscribe=YES only jobs that ask for it share, so that keeps no node on."""
    active = {name: p for name, p in site.partitions.items() if p.get("State") != "INACTIVE"}
    rules = {name: partition.get("OverSubscribe", "") for name, partition in active.items()}
    nodes = {name: site.nodes_of(name) for name in active}
    forced = [name for name in active if rules[name].startswith("FORCE")]
    for name in forced:
        if rules[name] != "FORCE:1" and len(nodes[name]) > 1:
            cause = f"partition {name} has OverSubscribe={rules[name]}, so its jobs"
            yield nodes[name], f"{cause} would share cores {_AT_ONCE}"
    # The count of jobs on a core is kept for each partition, so two that overlap add up.
    gang = "GANG" in site.settings.get("PreemptMode", "")
    setting = "PreemptMode=GANG" if gang else "OverSubscribe=FORCE"
    ranked = [{each.partition, each.victim} for each in rivals if not by_qos(site)]
    sharers = [name for name in active if rules[name] != "EXCLUSIVE"] if gang else forced
    for one, other in combinations(sharers, 2):
        both = nodes[one] | nodes[other]
        if nodes[one] & nodes[other] and len(both) > 1 and {one, other} not in ranked:
            cause = f"with {setting}, jobs of partitions {one} and {other}"
            yield both, f"{cause} would share cores {_AT_ONCE}"


def _refuges(
    rivals: Sequence[Rivalry], weights: Mapping[str, int]
) -> Iterator[tuple[set[str], str]]:
    """The victims' own nodes that Slurm may give them while a shared one is still free.

    Within one weight, its choice turns on the job's size and on which neighbours are free.
    """
    for rivalry in rivals:
        shared = rivalry.victims & rivalry.preempting
        heaviest = max(weights.get(name, 0) for name in shared)
        own = {name for name in rivalry.victims - shared if weights.get(name, 0) <= heaviest}
        cause = (
            f"jobs of partition {rivalry.victim} would otherwise go to nodes on which "
            f"those of {rivalry.partition} may preempt them"
        )
        yield own, cause
