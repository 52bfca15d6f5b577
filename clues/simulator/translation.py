"""A replayed cluster and its jobs in the terms in which a plugin and a configuration give them."""

from __future__ import annotations

from clues.base.bitsets import members
from clues.core.placement.classes import Resources
from clues.model.jobs import Part, Shape, Spec
from clues.model.nodes import Amounts, NodeReport, Seen
from clues.model.settings import Group, HostRules, Limits, Manager, Policy, Settings
from clues.model.specs import parse_spec
from clues.simulator.scenario import Scenario
from clues.simulator.scheduling.room import Room
from clues.simulator.workload import Workload

MANAGER = "replay"
_NEVER = 1e10  # no boot or shutdown fails in a replay, so none may be given up as late


class ReplayedSite:
    def __init__(self, workload: Workload, scenario: Scenario) -> None:
        self._cluster, self._asks = workload.cluster, workload.jobs.asks
        rules = HostRules(scenario.idle_time, boot_timeout=_NEVER, poweroff_timeout=_NEVER)
        draws = list(dict.fromkeys(node.watts for node in self._cluster.nodes))
        names = ["default", *(f"watts{number}" for number in range(1, len(draws)))]
        groups = {watts: Group(name, rules=rules, watts=watts) for name, watts in zip(names, draws)}
        self.groups = [groups[node.watts] for node in self._cluster.nodes]
        default, *others = groups.values()
        adaptive = scenario.policy == "adaptive"
        self.settings = Settings(
            managers=(Manager(MANAGER, sleeping=scenario.sleeping),),
            policy=Policy("adaptive" if adaptive else "fixed", scenario.wait_weight),
            limits=Limits(
                spare_nodes=scenario.spare_nodes,
                max_booting=scenario.max_booting,
                max_powering_off=scenario.max_powering_off,
            ),
            default_group=default,
            groups=tuple(others),
        )
        # Each set of nodes to which some job is held becomes a keyword of those nodes.
        every = self._cluster.every_node
        sets = dict.fromkeys(ask.eligible & every for ask in self._asks)
        self._keywords = {nodes: f"set{at}" for at, nodes in enumerate(sets) if nodes != every}
        self._one_cpu_each = all(node.cpus == 1 for node in self._cluster.nodes)
        self._shapes: dict[int, Shape] = {}

    def reports(self) -> list[NodeReport]:
        """Of the empty nodes."""
        nodes = self._cluster.nodes
        keywords: list[list[str]] = [[] for _ in nodes]
        queues: list[list[str]] = [[] for _ in nodes]
        for having, keyword in self._keywords.items():
            for number in members(having):
                keywords[number].append(keyword)
        for place, partition in enumerate(self._cluster.partitions.values()):
            for number in members(partition.nodes):
                queues[number].append(f"partition{place}")
        reports = []
        for number, node in enumerate(nodes):
            total = self._amounts(number, node.memory, node.gpus)
            lists = {"keywords": ",".join(keywords[number]), "queues": ",".join(queues[number])}
            attributes = {name: text for name, text in lists.items() if text}
            reports.append(
                NodeReport(f"n{number}", Seen.FREE, node.cpus, node.cpus, total, total, attributes)
            )
        return reports

    def left_on(self, number: int, room: Room) -> Resources:
        """Of a shared node."""
        amounts = self._amounts(number, room.memory.left[number], room.gpus.left[number])
        return Resources(room.cpus.left[number], amounts)

    def _amounts(self, number: int, memory: int, gpus: int) -> Amounts:
        node = self._cluster.nodes[number]
        amounts: Amounts = (("gpus", gpus),) if node.gpus else ()
        return (*amounts, ("mem", memory)) if node.memory else amounts

    def shape(self, place: int) -> Shape:
        if place not in self._shapes:
            ask = self._asks[place]
            keyword = self._keywords.get(ask.eligible & self._cluster.every_node)
            needs = (("gpus", ask.gpus), ("mem", ask.memory))
            spec = Spec(
                slots=ask.cpus or 1,
                needs=tuple(need for need in needs if need[1]),
                tests=parse_spec(f"keywords={keyword}")[0].tests if keyword else (),
                exclusive=not (ask.cpus or self._one_cpu_each),
                scatter=ask.nodes > 1 and not self._one_cpu_each,
            )
            self._shapes[place] = Shape((Part(ask.nodes, spec),))
        return self._shapes[place]
