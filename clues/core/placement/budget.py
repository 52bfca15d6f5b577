"""What placement may still claim under the caps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass
class Budget:
    left: list[float] = field(default_factory=list)  # of each cap
    # By rating: the caps that one of its hosts counts against, and with how much.
    costs: Mapping[str, Sequence[tuple[int, float]]] = field(default_factory=dict)

    def copy(self) -> Budget:
        return Budget(self.left.copy(), self.costs) if self.left else self

    def affords(self, rating: str, count: int) -> int:
        """Nodes given no rating are counted already."""
        for cap, cost in self.costs.get(rating, ()):
            count = int(min(count, max(0, self.left[cap]) / cost))
        return count

    def spend(self, rating: str, count: int) -> None:
        for cap, cost in self.costs.get(rating, ()):
            self.left[cap] -= count * cost
