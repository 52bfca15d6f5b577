"""The claims that go beyond our picture of a job: those of a lesson, and those of a widening."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

from clues.base.bitsets import NodeSet, union
from clues.core.fleet.view import FleetView
from clues.core.managers.queue import JobGroup
from clues.core.placement.capacity import FreeCapacity, Placed
from clues.core.placement.classes import Tier
from clues.core.planning.kinds import NodeKinds
from clues.core.planning.lessons import Lesson, Lessons
from clues.core.planning.stalls import Stalls
from clues.core.planning.widening import STEPS, Supply, Widening
from clues.model.jobs import Part, Shape, Spec
from clues.model.specs import MIN_AMOUNT

# A lesson may be wrong, so it gives whole nodes to only so many jobs at a time.
WHOLE_NODE_JOBS = 8

_WHOLE_NODE = Spec(slots=MIN_AMOUNT, exclusive=True, scatter=True)


class Guesser:
    _view: FleetView

    def __init__(self, manager: str, stalls: Stalls, lessons: Lessons, kinds: NodeKinds) -> None:
        self._manager, self._stalls, self._lessons = manager, stalls, lessons
        self._kinds = kinds
        self._on_trial: NodeSet = 0  # held by a widening, and neither off nor at work since

    def begin(self, view: FleetView) -> None:
        """All jobs are about to be placed afresh."""
        self._view, self._nodes = view, view.nodes[self._manager]
        self.__dict__.pop("_supply", None)
        if self._on_trial:
            self._on_trial &= self._supply.powered & ~self._kept_as_spares()

    @cached_property
    def _supply(self) -> Supply:
        nodes, hosts = self._nodes, self._view.hosts
        empty = [(kind, members) for kind, members in nodes.classes.items() if kind.empty]
        empty.sort(key=lambda e: (e[0].tier, e[0].boot_order, e[0].watts, e[0].cycles))
        every = sum(members for _, members in empty)
        sound = sum(members for kind, members in empty if kind.tier is not Tier.SUSPECT)
        powered = every & ~nodes.nodes_on(hosts.off | hosts.bootable)
        return Supply(nodes, dict(empty), every, sound, 0, powered, 0, nodes.nodes_on(hosts.busy))

    def _kept_as_spares(self) -> NodeSet:
        """Idle for so long that they are on for some other reason than a trial that has ended."""
        view, now = self._view, self._view.controls.clock.now
        idle_time = max(group.rules.idle_time for group, _ in view.layout.groups)
        idle = union(hosts for since, hosts in view.idle_since.items() if since + idle_time < now)
        blocked = union(m for group, m in view.layout.groups if view.controls.global_block(group))
        idle &= ~(view.hosts.held | blocked)  # those would have gone off, if they were allowed to
        held = union(s.widening.held for s in self._stalls.searches.values() if s.widening)
        return self._nodes.nodes_on(idle) & ~held

    def empty_nodes(self) -> NodeSet:
        return self._supply.empty

    def widen(
        self, group: JobGroup, widening: Widening, left: FreeCapacity, claimed: NodeSet
    ) -> NodeSet:
        """The nodes that the widening holds now."""
        stalls, supply = self._stalls, self._supply
        if widening.held == widening.refused:  # a first guess has just failed
            self._on_trial |= widening.refused
        supply = supply._replace(
            paid_for=claimed, powered=supply.powered | claimed, on_trial=self._on_trial
        )
        kinds = self._kinds.for_job(self._view, group.shape)
        while wish := widening.wish(supply, kinds, left.budget):
            if not widening.step or union(wish) & ~widening.refused:
                break
            if widening.step == STEPS:
                stalls.give_up(group, self._nodes)
                return 0
            widening.advance()  # this step would only offer what has been refused
        else:
            widening.pause()
            return 0
        held = 0
        for nodes in wish:
            held |= nodes & claimed
            if nodes & ~held:
                held |= left.take_all(nodes & ~held).nodes
        is_ready = widening.take(held, supply, self._view.controls.clock.now)
        stalls.watch(widening, is_ready)
        if widening.logged_step < widening.step and held & ~widening.refused:
            widening.logged_step = widening.step
            stalls.log_step(group, widening, self._nodes)
        self._on_trial |= held
        return held

    def place_taught(self, group: JobGroup, left: FreeCapacity, claimed: NodeSet) -> Placed:
        """Place those of the group's claiming jobs whose users have a lesson for them."""
        placed, group.taught = Placed(), {}
        lessons = self._lessons.by_user(group.shape, self._view.controls.clock.wall)
        if not (lessons and group.claiming):
            return placed
        active, stalled, allowance = Counter[str](), Counter[str](), group.allowance
        for job in group.jobs():
            (stalled if job.id in group.stalled else active)[job.facts.user] += job.facts.copies
        for user, lesson in lessons.items():
            allowed = min(allowance, stalled[user])
            copies = min(active[user], WHOLE_NODE_JOBS) if lesson.whole_nodes else active[user]
            copies = copies if lesson.confirmed else min(copies, lesson.uses_left)
            own = self._place_by(lesson, group.shape, copies + allowed, left, claimed)
            placed, group.taught[user] = placed.plus(own), own.nodes
            allowance -= allowed
        return placed

    def _place_by(
        self, lesson: Lesson, shape: Shape, copies: int, left: FreeCapacity, claimed: NodeSet
    ) -> Placed:
        """On nodes of the kinds that it names. If any must boot, the very same come first."""
        matcher, placed = self._nodes.matcher, Placed()
        same, choices = matcher.having("hostname", lesson.hostnames), matcher.choices(shape)
        kinds = self._kinds.for_job(self._view, shape)
        alike = union(kind.nodes for kind in kinds if kind.nodes & same)
        if lesson.whole_nodes:
            shape = Shape(tuple(Part(n, replace(spec, exclusive=True)) for n, spec in shape.parts))
        if lesson.extra_nodes:
            shape = Shape((*shape.parts, Part(lesson.extra_nodes, _WHOLE_NODE)))
            choices = choices._replace(parts=[*choices.parts, union(choices.parts)], one_node=False)
        no_boot = ~self._supply.empty | self._supply.powered | claimed
        for within in (alike & (no_boot | same), alike):
            if placed.jobs < copies:
                placed = placed.plus(left.place(shape, copies - placed.jobs, choices, within))
        return placed
