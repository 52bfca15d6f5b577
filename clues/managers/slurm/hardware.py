"""The cluster's nodes as they are with no job, for jobinfo to check its reading of a request."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from clues.base import bitsets
from clues.base.nodelist import expand, fold
from clues.core.placement.budget import Budget
from clues.core.placement.classes import NodeClass, Resources, Tier
from clues.core.placement.empty_cluster import EmptyCluster
from clues.core.placement.matching import Matcher
from clues.managers.lines import Reader
from clues.managers.memory import remembered
from clues.managers.plugin_io import node_line
from clues.managers.slurm.devices import not_consumed, not_consumed_in_file
from clues.managers.slurm.nodes import read_nodes
from clues.managers.slurm.offers import when_empty
from clues.managers.slurm.power_saving import Asleep
from clues.managers.slurm.shapes import SlurmPart
from clues.managers.slurm.site import SlurmSite
from clues.model.jobs import Part, Shape
from clues.model.nodes import NodeReport
from clues.model.specs import parse_spec

_LIFE = 60  # seconds for which one reading of the nodes serves


class Hardware:
    def __init__(self, site: SlurmSite) -> None:
        self._site = site

    @cached_property
    def not_consumed(self) -> frozenset[str]:
        """The generic resources that a job does not use up."""
        return frozenset(self._reading["not_consumed"])

    def cpus_per_core(self, partitions: Sequence[str]) -> int:
        """The most on any of their nodes."""
        return max(self._cpus_per_core.get(name, 1) for name in partitions)

    def could_hold(self, parts: Sequence[SlurmPart]) -> bool:
        placed = (Part(vnodes, parse_spec(";".join(spec))[0]) for vnodes, spec in parts)
        return self._empty_cluster.could_run(Shape(tuple(placed)))

    @cached_property
    def _reading(self) -> dict[str, Any]:
        with remembered("hardware") as known:
            if abs(time.time() - known.get("at", 0)) > _LIFE:
                known.update(self._read(), at=time.time())
            return known

    def _read(self) -> dict[str, Any]:
        site, names = self._site, defaultdict(list)
        nodes = read_nodes(Asleep.SCHEDULABLE)
        for node in nodes:
            names[node_line("kind", "down", when_empty(site, node))].append(node.name)
        flagged = not_consumed(",".join({node.field("Gres") for node in nodes}))
        if site.release < "24.11" and (path := site.settings.get("SLURM_CONF")):
            flagged |= not_consumed_in_file(path)
        kinds = {line: fold(each) for line, each in names.items()}
        return {"kinds": kinds, "not_consumed": sorted(flagged)}

    @cached_property
    def _kinds(self) -> list[tuple[NodeReport, str]]:
        """One node of each kind, and the names of all."""
        kinds = self._reading["kinds"].items()
        return [(Reader("slurm").nodes(line)[0][0], names) for line, names in kinds]

    @cached_property
    def _cpus_per_core(self) -> dict[str, int]:
        most: dict[str, int] = {}
        for node, _ in self._kinds:
            for name in node.attributes.get("queues", "").split(","):
                most[name] = max(most.get(name, 1), int(node.attributes["cpus_per_core"]))
        return most

    @cached_property
    def _empty_cluster(self) -> EmptyCluster:
        matcher = Matcher()
        classes: dict[NodeClass, int] = defaultdict(int)
        for node, names in self._kinds:
            first = len(matcher.reports)
            matcher.reports.update(enumerate((node._replace(name=n) for n in expand(names)), first))
            kind = NodeClass(Tier.OFF, Resources(node.total_slots, node.total), empty=True)
            classes[kind] |= bitsets.of(range(first, len(matcher.reports)))
        return EmptyCluster(dict(classes), matcher, matcher.version, Budget())
