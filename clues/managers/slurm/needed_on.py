"""The nodes that must stay on with `sleeping = drained`.

For want of them Slurm would kill a job or stack jobs at once, so none would wait for us to see it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from clues.managers.slurm.commands import integer
from clues.managers.slurm.node import SlurmNode
from clues.managers.slurm.preemption import Rivalry, by_qos, rivalries
from clues.managers.slurm.site import SlurmSite

_WAY_OUT = "Use sleeping = schedulable to let such nodes sleep"


def while_drained(site: SlurmSite, nodes: Sequence[SlurmNode]) -> dict[str, str]:
    """Each such node, with the cause and the way out."""
    found: dict[str, str] = {}
    for names, cause in _causes(site, nodes):
        text = f"{cause}. {_WAY_OUT}"
        found.update(dict.fromkeys(names - found.keys(), text))
    return found


def _causes(site: SlurmSite, nodes: Sequence[SlurmNode]) -> Iterator[tuple[set[str], str]]:
    rivals = list(rivalries(site))
    how = " by its QOS" if by_qos(site) else ""
    for rivalry in rivals:
        if len(rivalry.preempting) > 1:  # in a partition of one node, no job can miss another
            cause = f"a job of partition {rivalry.partition} would preempt another{how}"
            yield rivalry.preempting, f"{cause} rather than wait for a boot"
    for name, partition in site.partitions.items():
        sharing = partition.get("OverSubscribe", "")
        forced = sharing.startswith("FORCE") and integer(sharing.partition(":")[2]) != 1
        if forced and partition.get("State") != "INACTIVE" and len(site.nodes_of(name)) > 1:
            cause = f"partition {name} has OverSubscribe={sharing}, so its jobs would share cores"
            yield site.nodes_of(name), f"{cause} rather than wait for a boot"
    for rivalry in rivals:
        cause = (
            f"jobs of partition {rivalry.victim} would otherwise go to nodes where those of "
            f"{rivalry.partition} may preempt them"
        )
        yield _refuges(site, rivalry, nodes), cause


def _refuges(site: SlurmSite, rivalry: Rivalry, nodes: Sequence[SlurmNode]) -> set[str]:
    """The victims' own nodes that Slurm may give them while a shared one is still free.

    It goes by weight, and then by the order of nodes, but takes one large node before two small.
    """
    places = {node.name: (node.number("Weight"), place) for place, node in enumerate(nodes)}
    usable = [node for node in nodes if node.name in rivalry.victims]
    shared = [node for node in usable if node.name in rivalry.preempting]
    if not shared:
        return set()
    last = max(places[node.name] for node in shared)
    smallest = min(node.number("CPUTot") for node in shared)
    unordered = not _takes_nodes_in_order(site, rivalry.victim)
    return {
        node.name
        for node in usable
        if node.name not in rivalry.preempting
        and places[node.name][0] <= last[0]
        and (places[node.name] < last or node.number("CPUTot") > smallest or unordered)
    }


def _takes_nodes_in_order(site: SlurmSite, partition: str) -> bool:
    least_loaded = site.partitions[partition].get("LLN") == "YES" or "LLN" in site.consumables
    by_switch = site.settings.get("TopologyPlugin", "").endswith(("tree", "block"))
    serial_last = "pack_serial_at_end" in site.settings.get("SchedulerParameters", "")
    return not (least_loaded or by_switch or serial_last)
