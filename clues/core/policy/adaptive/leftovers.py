"""The CPUs, GPUs and memory that running jobs leave of their nodes. They are warm at no cost."""

from collections.abc import Sequence
from math import log2
from typing import Any, NamedTuple, Optional

from clues.base.bitsets import ALL, NodeSet, size
from clues.core.fleet.view import NodeView
from clues.core.placement.classes import Resources, Tier, fits
from clues.core.placement.matching import Matcher
from clues.core.policy.adaptive.tallies import amount
from clues.model.jobs import Spec
from clues.model.nodes import SLACK
from clues.model.specs import MAX_AMOUNT, parse_spec

MOST_CLASSES = 100  # the roomiest are searched for each job; more would seldom change the answer
MOST_PIECES = 1024
_LONGEST_TESTS = 200
_COUNTABLE = 64  # smaller amounts, as of GPUs, are kept exactly


class Piece(NamedTuple):
    """What each vnode of a job takes of a node that it shares."""

    share: float  # of one of its pool's nodes; 0 for a job that needs empty ones
    spec: str = ""

    @classmethod
    def of(cls, spec: Spec, share: float) -> "Piece":
        tests = ";".join(test.text for test in spec.tests)
        if spec.exclusive or spec.hostnames or len(tests) > _LONGEST_TESTS:
            return EMPTY_NODES
        amounts = [
            ("slots", spec.slots),
            *((f"need_{name}", _roughly(need)) for name, need in spec.needs),
            *((f"node_need_{name}", _roughly(need)) for name, need in spec.node_needs),
        ]
        clauses = [f"{name}={max(need, SLACK):.10g}" for name, need in amounts if need]
        if spec.scatter or spec.min_nodes > 1:
            clauses.append("job_scatter=y")
        return cls(share, ";".join([*clauses, tests]))

    @classmethod
    def load(cls, saved: Sequence[Any]) -> "Piece":
        if not saved:
            return EMPTY_NODES
        share, spec = saved
        parse_spec(spec)
        return cls(amount(share), spec)


EMPTY_NODES = Piece(0)


def _roughly(need: float) -> float:
    """Jobs ask for memory in endless variety, and each amount would cost a search of its own."""
    return min(2.0 ** round(log2(need)), MAX_AMOUNT) if need > _COUNTABLE else need


class Leftovers:
    """Of one manager's nodes. A job may use those of any pool that suits it."""

    def __init__(self) -> None:
        self._nodes = NodeView(Matcher(), {}, {}, 0)
        self._matcher_version = 0
        self._roomiest: Optional[list[tuple[Resources, NodeSet]]] = None
        self._counted: dict[str, tuple[int, bool]] = {}  # vnodes, and whether those are all
        self._specs: dict[str, tuple[Spec, NodeSet]] = {}  # with the nodes that pass its tests

    def show(self, nodes: NodeView) -> None:
        if nodes.matcher.version != self._matcher_version or len(self._specs) > MOST_PIECES:
            self._specs, self._counted, self._matcher_version = {}, {}, nodes.matcher.version
        if nodes.classes is not self._nodes.classes:
            self._roomiest, self._counted = None, {}
        self._nodes = nodes

    def room_for(self, piece: Piece, enough: float) -> float:
        """In nodes of the job's own pool. It stops counting at `enough`."""
        vnodes, is_all = self._counted.get(piece.spec, (0, False))
        if not is_all and vnodes * piece.share < enough:
            vnodes, _ = self._counted[piece.spec] = self._count(piece.spec, enough / piece.share)
        room = vnodes * piece.share
        return room if room < enough else enough

    def _count(self, text: str, enough: float) -> tuple[int, bool]:
        if self._roomiest is None:
            busy = (each for each in self._nodes.classes.items() if not each[0].empty)
            usable = [(kind.resources, nodes) for kind, nodes in busy if kind.tier is Tier.READY]
            self._roomiest = sorted(usable, key=_free_slots, reverse=True)[:MOST_CLASSES]
        spec, passing = self._specs.get(text) or self._look_up(text)
        found, least = 0, spec.slots - SLACK
        for left, nodes in self._roomiest:
            if left.slots < least:
                break
            if nodes & passing and (vnodes := fits(left, spec)):
                found += size(nodes & passing) * (1 if spec.scatter else vnodes)
                if found >= enough:
                    return found, False
        return found, True

    def _look_up(self, text: str) -> tuple[Spec, NodeSet]:
        spec, passing = parse_spec(text)[0], ALL
        for test in spec.tests:
            passing &= self._nodes.matcher.passing(test)
        self._specs[text] = spec, passing
        return spec, passing


def _free_slots(alike: tuple[Resources, NodeSet]) -> float:
    return alike[0].slots
