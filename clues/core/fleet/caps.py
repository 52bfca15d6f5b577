"""`max_nodes`, `max_watts` and sheds, as one kind of thing: an amount that powered hosts use up."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from clues.base.bitsets import NodeSet, size
from clues.core.fleet.ratings import Rating
from clues.core.fleet.sheds import Cut
from clues.model.actions import Reason
from clues.model.settings import Limits


class Counts(Enum):
    NODES = auto()
    POWERED_WATTS = auto()
    ALL_WATTS = auto()  # a shed is a promise about the draw, so hosts that are off count too


class Cap(NamedTuple):
    scope: str  # a group, or "" for the cluster
    counts: Counts
    most: float
    reason: Reason
    is_shed: bool = False

    def covers(self, rating: Rating) -> bool:
        return self.scope in ("", rating.group.name)

    def cost(self, rating: Rating) -> float:
        """Of having one such host on."""
        if self.counts is Counts.NODES:
            return 1
        anyway = rating.off_watts if self.counts is Counts.ALL_WATTS else 0
        return max(rating.watts - anyway, 1e-9)

    def left(self, ratings: Sequence[Rating], using: NodeSet) -> float:
        """Negative where it is exceeded."""
        left = self.most
        for rating in filter(self.covers, ratings):
            left -= size(using & rating.hosts) * self.cost(rating)
            if self.counts is Counts.ALL_WATTS:
                left -= size(rating.hosts) * rating.off_watts
        # Exactly n nodes' watts must admit n.
        return left if self.counts is Counts.NODES else left + 1e-6


def label(scope: str) -> str:
    return f"group {scope}" if scope else "the cluster"


def standing_caps(scope: str, limits: Limits) -> Iterator[Cap]:
    for counts, key, most in (
        (Counts.NODES, "max_nodes", limits.max_nodes),
        (Counts.POWERED_WATTS, "max_watts", limits.max_watts),
    ):
        if most:
            text = f"{label(scope)} is held to {key} = {most:.10g}"
            yield Cap(scope, counts, most, Reason("cap", text))


def caps_of(cut: Cut) -> Iterator[Cap]:
    reason = Reason("cap", f"{label(cut.group)} is held to {cut.target} by {cut.source}")
    for counts, most in ((Counts.NODES, cut.max_nodes), (Counts.ALL_WATTS, cut.max_watts)):
        if most is not None:
            yield Cap(cut.group, counts, most, reason, is_shed=True)
