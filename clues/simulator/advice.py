"""Changes to the scheduler's own settings that could save more than any timeout does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Optional

from clues.base.nodelist import fold
from clues.simulator.cluster import Cluster, ClusterNode
from clues.simulator.results import Result
from clues.simulator.workload import Workload

# Where jobs queue, any change reorders them, and that alone moves the bill by about half a percent.
LEAST_SAVING = 1.0  # percent of the bill
_ALIKE = 1.05  # nodes whose watts for each CPU or GPU are within this factor get one weight


class Proposal(NamedTuple):
    kind: Literal["weights", "packing"]
    text: str
    lines: Sequence[str]  # for slurm.conf
    cluster: Cluster  # as it would be with them


class Advice(NamedTuple):
    kind: Literal["weights", "packing"]
    text: str
    lines: Sequence[str]
    result: Result  # with this advice alone followed
    kwh_saved: float  # beyond the same setting without it
    saved_percent: float  # of the bill which that setting leaves


def proposals(workload: Workload) -> Iterator[Proposal]:
    """None where the log lacks what the scheduler went by, since a replay could not weigh them."""
    if not workload.doubts:
        yield from filter(None, (_efficient_first(workload.cluster), _packing(workload)))


def weigh(proposal: Proposal, result: Result, without: Result) -> Optional[Advice]:
    saved = result.figures.kwh_saved - without.figures.kwh_saved
    percent = 100 * saved / (without.figures.kwh_always_on - without.figures.kwh_saved)
    if percent < LEAST_SAVING:
        return None
    return Advice(proposal.kind, proposal.text, proposal.lines, result, saved, percent)


def _efficient_first(cluster: Cluster) -> Optional[Proposal]:
    """Nodes with GPUs come last. Among equals, the order of the site's own weights is kept."""
    known = not any(node.watts_are_guessed for node in cluster.nodes)
    costs = [_cost(node) if known else (bool(node.gpus), 0.0) for node in cluster.nodes]
    leader: dict[tuple[bool, float], tuple[bool, float]] = {}
    least = min(costs)
    for cost in sorted(set(costs)):
        if cost[0] != least[0] or cost[1] > least[1] * _ALIKE:
            least = cost
        leader[cost] = least
    ranks = [(leader[cost], node.weight) for cost, node in zip(costs, cluster.nodes)]
    order = sorted(set(ranks))
    if all(earlier[1] < later[1] for earlier, later in zip(order, order[1:])):
        return None  # the site's weights give this order already
    weights = {rank: 10 * place for place, rank in enumerate(order, 1)}
    nodes = [node._replace(weight=weights[rank]) for node, rank in zip(cluster.nodes, ranks)]
    names = defaultdict(list)
    for node in nodes:
        names[node.weight].append(node.name)
    lines = [f"NodeName={fold(names[weight])} Weight={weight}" for weight in sorted(names)]
    which = "the most efficient nodes" if known else "nodes without GPUs"
    text = f"Have Slurm (23.02 or later) take {which} first: add these weights to the nodes' lines."
    return Proposal("weights", text, lines, cluster._replace(nodes=nodes))


def _cost(node: ClusterNode) -> tuple[bool, float]:
    return bool(node.gpus), node.watts.busy_watts / (node.gpus or node.cpus)


def _packing(workload: Workload) -> Optional[Proposal]:
    cluster, used = workload.cluster, {ask.partition for ask in workload.jobs.asks}
    spreading = [name for name, each in cluster.partitions.items() if each.spreads and name in used]
    lines = [f"PartitionName={name} LLN=NO" for name in spreading]
    if cluster.spreads:
        lines.insert(0, "# Take CR_LLN out of SelectTypeParameters.")
    if cluster.spreads and not cluster.knows_scheduler:
        lines.append("# Take LLN=YES out of any partition's line.")
    if not lines:
        return None
    partitions = {name: each._replace(spreads=False) for name, each in cluster.partitions.items()}
    text = "Have Slurm pack jobs onto few nodes, not spread them: change these lines of slurm.conf."
    return Proposal("packing", text, lines, cluster._replace(partitions=partitions, spreads=False))
