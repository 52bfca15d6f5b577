"""Reads what `scontrol show` prints of nodes, partitions and settings, with or without -o."""

from __future__ import annotations

import re
from collections.abc import Iterator

from clues.base.errors import InputError
from clues.base.nodelist import expand
from clues.base.text import plain
from clues.managers.slurm.commands import given, pairs
from clues.simulator.sites.description import (
    DescribedNode,
    DescribedPartition,
    Description,
    Fields,
    check_size,
    node_of,
    some_nodes,
    whole_number,
)

# slurm.conf has no such key.
_SIGN = re.compile(r"^(?:[^#\n]* )?CPUTot=[0-9]", re.MULTILINE)
_RECORD = re.compile(
    r"^[ \t]*(?=NodeName=\S+ (?:\S+ +){0,2}CoresPerSocket=|PartitionName=\S+\s+AllowGroups=)",
    re.MULTILINE,
)
_SETTING = re.compile(r"^[ \t]*(\w+) += (.*)$", re.MULTILINE)
# The name of the system stands among a node's fields, and all other free text after them.
_SYSTEM = re.compile(r"\sOS=.*?(?=\sRealMemory=[0-9]+ AllocMem=|$)", re.MULTILINE)
_FREE_TEXT = re.compile(r"\s(?=(?:Reason|Comment|Extra)=)")
# The drains of clues, and Slurm's own before a reboot, end without an admin.
_PASSING = re.compile(r"Reason=(?:clues: |Reboot ASAP)")
_OUT_OF_SERVICE = {"DOWN", "DRAIN", "DRAINED", "DRAINING", "FAIL", "FAILING", "INVALID_REG"}


def is_scontrols(text: str) -> bool:
    return bool(_SIGN.search(text))


def read_settings(text: str) -> dict[str, str]:
    """Of `scontrol show config` or `sacctmgr show config`, with nothing for those not set."""
    return {key.lower(): given(value.strip()) for key, value in reversed(_SETTING.findall(text))}


def read_scontrol(text: str) -> Description:
    nodes: dict[str, DescribedNode] = {}
    partitions: dict[str, DescribedPartition] = {}
    members: dict[str, list[str]] = {}
    for fields, free_text in records(text):
        name = fields.get("nodename", fields.get("partitionname", ""))
        try:
            if "nodename" in fields:
                nodes[name] = _node(fields, free_text)
                check_size(len(nodes))
                for partition in filter(None, fields.get("partitions", "").split(",")):
                    members.setdefault(partition, []).append(name)
            else:
                partitions[name] = DescribedPartition(expand(fields.get("nodes", "")), fields)
        except InputError as error:
            raise InputError(f"{plain(name[:60])}: {error}") from None
    for name, names in members.items():
        partitions.setdefault(name, DescribedPartition(names, {}))
    notes = []
    if unseen := {name for each in partitions.values() for name in each.nodes} - nodes.keys():
        notes.append(
            f"Left out as named by a partition but not shown by scontrol: {some_nodes(unseen)}. "
            "It hides future nodes, and cloud nodes that are off."
        )
    _, _, configuration = text.rpartition("Configuration data as of")
    return Description(list(nodes.values()), partitions, read_settings(configuration), notes)


def records(text: str) -> Iterator[tuple[Fields, str]]:
    """The fields of each node and partition, and the free text that follows them."""
    for record in _RECORD.split(text)[1:]:
        own, *free_text = _FREE_TEXT.split(_SYSTEM.sub("", record, count=1), maxsplit=1)
        fields = {key.lower(): given(value) for key, value in pairs(own).items()}
        yield fields, "".join(free_text)


def _node(fields: Fields, free_text: str) -> DescribedNode:
    if not fields.keys() >= {"cputot", "realmemory", "state", "weight"}:
        raise InputError("its record is cut short. Give all that `scontrol show nodes` prints")
    cpus = whole_number(fields, "CPUEfctv", -1)
    if cpus < 0:  # before 22.05
        reserved = whole_number(fields, "CoreSpecCount") * whole_number(fields, "ThreadsPerCore", 1)
        cpus = whole_number(fields, "CPUTot") - reserved
    features = fields.get("availablefeatures", fields.get("features", ""))
    node = node_of(fields["nodename"], fields, cpus, features)
    states = frozenset(re.findall("[A-Z_]+", fields["state"]))
    closed = bool(states & _OUT_OF_SERVICE) and not _PASSING.match(free_text)
    return DescribedNode(node._replace(out_of_service=closed), states)
