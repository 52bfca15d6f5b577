"""What slurm.conf and scontrol both say of a cluster, and the rules that make a `Cluster` of it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from clues.base import bitsets
from clues.base.errors import InputError
from clues.base.nodelist import fold
from clues.base.text import counted, plain
from clues.simulator.cluster import MAX_NODES, Cluster, ClusterNode, Origin, Partition

Fields = Mapping[str, str]  # with keys in lower case

_ELSEWHERE = {"FUTURE": "not installed yet", "CLOUD": "in the cloud", "EXTERNAL": "external"}
_YES = {"yes", "true", "up", "1"}
_HEAVIEST = 2**32 - 2
_SOCKETS = re.compile(r"\([^()]*\)")  # as in gpu:4(S:0,1)
_LONGEST_LIST = 60  # characters of a node list in a sentence


class DescribedNode(NamedTuple):
    node: ClusterNode
    states: Collection[str] = ()


class DescribedPartition(NamedTuple):
    nodes: Collection[str]
    fields: Fields

    def says_yes(self, key: str) -> bool:
        return self.fields.get(key, "").lower() in _YES

    @property
    def oversubscribe(self) -> str:
        return self.fields.get("oversubscribe", "").upper()


class Description(NamedTuple):
    nodes: Sequence[DescribedNode]  # in Slurm's order
    partitions: Mapping[str, DescribedPartition]
    settings: Fields
    notes: Sequence[str] = ()


def whole_number(fields: Fields, key: str, default: int = 0) -> int:
    """`key` is spelled as in Slurm's manual."""
    value = fields.get(key.lower())
    if value is None:
        return default
    if not re.fullmatch("[0-9]{1,12}", value):
        raise InputError(f"{key} must be a whole number, not {value[:40]!r}")
    return int(value)


def node_of(name: str, fields: Fields, cpus: int, features: str) -> ClusterNode:
    """From the fields that slurm.conf and scontrol spell alike. `cpus` are those left for jobs."""
    if cpus < 1:
        raise InputError("it leaves no CPU for jobs")
    gpus, types = _gpus(fields.get("gres", ""))
    installed = whole_number(fields, "RealMemory")
    # 1 is what Slurm puts for a node whose memory it was not told.
    memory = max(0, installed - whole_number(fields, "MemSpecLimit")) if installed > 1 else 0
    infinite = fields.get("weight", "").upper() in ("INFINITE", "UNLIMITED")
    weight = _HEAVIEST if infinite else whole_number(fields, "Weight", 1)
    return ClusterNode(name, cpus, memory, gpus, _features(features, types), weight)


@lru_cache(maxsize=256)
def _features(listed: str, gpu_types: frozenset[str]) -> frozenset[str]:
    return gpu_types.union(filter(None, map(str.strip, listed.split(","))))


@lru_cache(maxsize=256)
def _gpus(gres: str) -> tuple[int, frozenset[str]]:
    """Their number, and a feature for each type, in lower case as accounting has it."""
    total, types = 0, set()
    for item in _SOCKETS.sub("", gres).lower().split(","):
        name, *rest = (word for word in item.strip().split(":") if word != "no_consume")
        if name != "gpu":
            continue
        count = int(rest.pop()) if rest and re.fullmatch("[0-9]{1,6}", rest[-1]) else 1
        if len(rest) > 1:
            raise InputError(f"Gres has {item[:40]!r}, where gpu:2 or gpu:a100:2 is expected")
        total += count
        if rest and count:
            types.add(f"gpu:{rest[0]}")
    return total, frozenset(types)


def check_size(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise InputError(f"a replay takes at most {MAX_NODES:,} nodes")


def some_nodes(names: Collection[str]) -> str:
    """Such as `2 nodes (n[1-2])`."""
    listed = plain(fold(names))
    if len(listed) > _LONGEST_LIST:
        listed = listed[:_LONGEST_LIST] + "..."
    return f"{counted(len(names), 'node')} ({listed})"


def cluster_of(site: Description) -> Cluster:
    nodes, left_out = _nodes_for_jobs(site)
    if not nodes:
        raise InputError(" ".join(["it describes no node that could be switched off.", *left_out]))
    with_memory = _where_memory_counts(site)
    nodes = [node if node.name in with_memory else node._replace(memory=0) for node in nodes]
    places = {node.name: place for place, node in enumerate(nodes)}
    linear = site.settings.get("selecttype", "").lower().endswith("linear")
    defaults = [name for name, each in site.partitions.items() if each.says_yes("default")]
    partitions = {
        name: Partition(
            bitsets.of(places[node] for node in each.nodes if node in places),
            is_default=name in defaults[-1:],
            whole_nodes=linear or _is_exclusive(each),
            spreads=each.says_yes("lln"),
        )
        for name, each in site.partitions.items()
    }
    if linear and not partitions:
        partitions[""] = Partition(bitsets.of(places.values()), is_default=True, whole_nodes=True)
    spreads = "CR_LLN" in site.settings.get("selecttypeparameters", "").upper()
    notes = [*site.notes, *left_out, *_not_replayed(site)]
    is_told = bool(site.settings.keys() & {"selecttype", "selecttypeparameters"})
    return Cluster(nodes, Origin.DESCRIBED, partitions, spreads, notes, is_told)


def _nodes_for_jobs(site: Description) -> tuple[list[ClusterNode], list[str]]:
    """The site's own nodes that can get jobs, and a sentence for each kind of other node."""
    in_partitions = {name for each in site.partitions.values() for name in each.nodes}
    kept, others = [], dict[str, list[str]]()
    for node, states in site.nodes:
        causes = [
            f"{text} (State={state})" for state, text in _ELSEWHERE.items() if state in states
        ]
        if site.partitions and node.name not in in_partitions:
            causes.append("in no partition")
        if causes:
            others.setdefault(causes[0], []).append(node.name)
        else:
            kept.append(node)
    return kept, [f"Left out as {cause}: {some_nodes(names)}." for cause, names in others.items()]


def _where_memory_counts(site: Description) -> set[str]:
    """The nodes on which jobs use up memory. A partition's own setting overrides the cluster's."""
    linear = site.settings.get("selecttype", "").lower().endswith("linear")
    everywhere = site.settings.get("selecttypeparameters", "" if linear else "CR_Core_Memory")
    partitions = site.partitions.values() or [
        DescribedPartition([n.name for n, _ in site.nodes], {})
    ]
    names: set[str] = set()
    for partition in partitions:
        own = partition.fields.get("selecttypeparameters", "").upper()
        if "MEMORY" in (own if own.startswith("CR_") else everywhere.upper()):
            names.update(partition.nodes)
    return names


def _is_exclusive(partition: DescribedPartition) -> bool:
    """Newer releases have a key of its own for it."""
    exclusive = partition.fields.get("exclusive", "").upper()
    return partition.oversubscribe == "EXCLUSIVE" or exclusive in ("NODE", "TOPO")


def _not_replayed(site: Description) -> Iterator[str]:
    forced = [
        plain(name)
        for name, each in site.partitions.items()
        if each.oversubscribe.startswith("FORCE") and each.oversubscribe != "FORCE:1"
    ]
    if forced:
        yield (
            f"OverSubscribe=FORCE ({', '.join(forced)}) is not replayed: each job gets CPUs of its "
            "own, so the cluster seems busier than it was."
        )
    records = [site.settings, *(each.fields for each in site.partitions.values())]
    if any(re.search("suspend|gang", each.get("preemptmode", "").lower()) for each in records):
        yield (
            "Suspension and gang scheduling (PreemptMode) are not replayed: each job keeps its "
            "CPUs from its start to its end."
        )
