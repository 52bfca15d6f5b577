"""Which nodes to try for one job that has left its ready nodes unused.

Our picture of the job lacks something: it may need more nodes than we think, other ones, or ones
to itself. Each step therefore doubles the empty nodes that it holds of every kind so far, and adds
as many as it needs of a few other kinds.

These nodes are only held on. They use up no room, so any job can be placed on them, and all jobs
that widen at one time share them.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Optional

from clues.base.bitsets import ALL, NodeSet, first, size, union
from clues.core.fleet.view import NodeView
from clues.core.placement.budget import Budget
from clues.core.placement.capacity import FreeCapacity
from clues.core.placement.classes import NodeClasses, fits, in_order_of
from clues.core.planning.kinds import NodeKind
from clues.model.jobs import Shape

STEPS = 3
MOST_SETS = 2**STEPS  # of any one kind; a set is as many nodes as the job needs
KINDS_A_STEP = 3


class Supply(NamedTuple):
    """The nodes on which no job runs, as earlier claims leave them."""

    view: NodeView
    classes: NodeClasses  # the soonest and cheapest first
    empty: NodeSet
    sound: NodeSet  # those whose last boot did not fail
    paid_for: NodeSet  # under the caps, by an earlier claim
    powered: NodeSet  # or about to be
    on_trial: NodeSet  # powered only because some job was tried on them
    working: NodeSet  # the nodes that are not empty


class _Share(NamedTuple):
    """One kind's part in a widening."""

    nodes: NodeSet
    set_size: int
    since_step: int


class Widening:
    """One lap: a first guess, and up to three steps. Admins see each step as a "widening"."""

    def __init__(
        self, shape: Shape, lap: int, tried: NodeSet, remembered: NodeSet, refused: NodeSet = 0
    ) -> None:
        """`refused` are the ready nodes of a first guess that has failed already."""
        self.shape, self._lap = shape, lap
        self._tried, self._remembered = tried, remembered  # in earlier laps; from a lesson
        self.step = self.logged_step = 0
        self.held: NodeSet = refused  # kept on for the job
        self.refused = refused  # ready in an earlier step, and not used
        self.ready_since: Optional[float] = None
        self.began_at: Optional[float] = None  # since when the job has had empty nodes on offer
        self.beside_others = False  # the first guess counted on room beside other jobs
        self._shares: list[_Share] = []  # oldest first
        self._job_size = 0  # in nodes
        self._kinds_added_at = 0  # the step
        self._base: NodeSet = 0  # where we think that the job fits
        self._awaited: NodeSet = 0

    def advance(self) -> None:
        self.step, self.refused = self.step + 1, self.refused | self.held
        self.ready_since, self._awaited, self._base = None, 0, 0

    def pause(self) -> None:
        """The job has to wait for busy nodes. The step begins anew when it fits again."""
        self.held, self.ready_since, self.began_at, self._awaited = 0, None, None, 0

    def wish(self, supply: Supply, kinds: Sequence[NodeKind], budget: Budget) -> list[NodeSet]:
        """The nodes to hold, the most wanted first. Empty if the job fits on no empty nodes."""
        usable = self._usable(supply)
        if not self._shares:
            own = self._kind_of_the_lap(kinds, usable)
            in_turn = (supply.powered, self._remembered, ~self._tried, ALL)
            guess = self._fit(supply, budget, self.held, *(own & nodes for nodes in in_turn))
            if not guess:
                return []
            self._job_size = size(guess)
            self._enter(guess, kinds, since_step=0)
            self.held |= guess
        if self._kinds_added_at < self.step:
            self._kinds_added_at = self.step
            self._add_kinds(supply, kinds, usable)
        # A cap may leave room for only some. The first lap then goes for new kinds, and each later
        # one for more of its own kind.
        shares = self._shares if self._lap else self._shares[::-1]
        sets = [
            self._pick(supply, share.nodes & usable, self._quota(share), share.set_size)
            for share in shares
        ]
        if budget.left or not self._base or self._base & ~supply.empty:
            self._base = self._fit(supply, budget, union(sets[:1]), union(sets), supply.powered)
        if not self._base:
            return []
        return [self._base, *sets, self._overflow(supply, usable)]

    def take(self, nodes: NodeSet, supply: Supply, now: float) -> bool:
        """Hold these from now on. Returns whether the job has what this step was to give it."""
        self.held = nodes
        if self.began_at is None:
            self.began_at = now
        # If other jobs keep taking the nodes, waiting for their replacements would never end.
        if not self._awaited & supply.working:
            self._awaited = nodes
        return self.ready_since is not None or not self._awaited & nodes & ~supply.view.ready

    def _kind_of_the_lap(self, kinds: Sequence[NodeKind], usable: NodeSet) -> NodeSet:
        """Later laps begin with each kind in turn, so that each gets the full count some time."""
        suitable = [kind.nodes for kind in kinds if kind.nodes & usable]
        return suitable[self._lap % len(suitable)] if self._lap and suitable else ALL

    def _quota(self, share: _Share) -> int:
        return share.set_size * min(MOST_SETS, 1 << self.step - share.since_step)

    def _usable(self, supply: Supply) -> NodeSet:
        allowed = supply.view.matcher.choices(self.shape).parts
        return supply.sound & union(
            nodes & passing
            for (_, spec), passing in zip(self.shape.parts, allowed)
            for kind, nodes in supply.classes.items()
            if fits(kind.resources, spec)
        )

    def _fit(self, supply: Supply, budget: Budget, *preferred: NodeSet) -> NodeSet:
        """Empty nodes for the job, taken from the first of these sets that will do."""
        untried = supply.sound & ~self._tried
        sets = (*(each & supply.sound for each in preferred), untried, supply.sound, ALL)
        capacity = FreeCapacity(in_order_of(supply.classes, sets, supply.paid_for), budget.copy())
        return capacity.place(self.shape, 1, supply.view.matcher.choices(self.shape)).nodes

    def _enter(self, nodes: NodeSet, kinds: Iterable[NodeKind], since_step: int) -> None:
        self._shares += [
            _Share(kind.nodes, size(kind.nodes & nodes), since_step)
            for kind in kinds
            if kind.nodes & nodes
        ]

    def _add_kinds(self, supply: Supply, kinds: Sequence[NodeKind], usable: NodeSet) -> None:
        added = 0
        for _, kind in zip(range(KINDS_A_STEP * 4), self._other_kinds(supply, kinds, usable)):
            # The job is completed from other nodes if it has parts that this kind cannot take.
            if nodes := self._fit(supply, Budget(), kind.nodes, self.held) & kind.nodes:
                # A kind that comes late in a lap would otherwise never reach the full count.
                self._enter(nodes, [kind], self.step - bool(self._lap))
                added += 1
                if added == KINDS_A_STEP:
                    return

    def _other_kinds(
        self, supply: Supply, kinds: Sequence[NodeKind], usable: NodeSet
    ) -> Iterator[NodeKind]:
        """Those not in this lap so far. The most unlike all that have been tried come first."""
        entered = union(share.nodes for share in self._shares)
        left = [kind for kind in kinds if kind.nodes & usable and not kind.nodes & entered]
        known = {t for kind in kinds if kind.nodes & (entered | self._tried) for t in kind.traits}
        turn = self._lap * KINDS_A_STEP % max(1, len(left))
        left = left[turn:] + left[:turn]

        def promise(kind: NodeKind) -> tuple[float, ...]:
            remembered = bool(kind.nodes & self._remembered)
            if kind.nodes & self._tried:
                return remembered, False
            large_enough = size(kind.nodes & usable) * kind.pool.resources.slots >= self.shape.slots
            costs_no_boot = bool(kind.nodes & usable & supply.powered)
            watts = kind.pool.watts.busy_watts
            return remembered, True, large_enough, len(kind.traits - known), costs_no_boot, -watts

        while left:
            best = max(left, key=promise)
            left.remove(best)
            known |= best.traits
            yield best

    def _pick(self, supply: Supply, among: NodeSet, count: int, set_size: int) -> NodeSet:
        """Those already held, then those that no earlier lap has tried, with the fewest boots.

        Nodes that are still on from other trials count against the bound, whoever tried them.
        """
        chosen = first(among & self.held, count)
        fresh = among & ~(self._tried & ~self._remembered)
        for candidates in (fresh, among):
            wanted = min(count - size(chosen), size(candidates & ~chosen))
            if candidates is not fresh:
                wanted = min(wanted, count - size(fresh | chosen))
            on = _cheapest(supply, candidates & supply.powered & ~chosen, wanted, self._remembered)
            room = MOST_SETS * set_size - size(among & supply.on_trial | chosen | on)
            off = candidates & ~(supply.powered | chosen)
            chosen |= on | _cheapest(supply, off, min(room, wanted - size(on)), self._remembered)
        return chosen

    def _overflow(self, supply: Supply, usable: NodeSet) -> NodeSet:
        """Where its kinds have too few nodes to double, any others make up the number."""
        offered = sum(min(self._quota(share), size(share.nodes & usable)) for share in self._shares)
        short = (self._job_size << self.step) - offered
        if short <= 0:
            return 0
        zones = supply.view.matcher.choices(self.shape).zones
        zone = next((zone for zone in zones if zone & self._base), ALL)
        others = usable & zone & ~union(share.nodes for share in self._shares)
        return self._pick(supply, others, short, self._job_size)


def _cheapest(supply: Supply, among: NodeSet, count: int, preferred: NodeSet) -> NodeSet:
    chosen = 0
    for part in (among & preferred, among & ~preferred):
        for nodes in supply.classes.values():
            if size(chosen) >= count:
                return chosen
            chosen |= first(nodes & part, count - size(chosen))
    return chosen
