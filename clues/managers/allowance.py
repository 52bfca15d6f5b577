"""Cluster-wide limits, such as licences, which no boot can raise."""

from __future__ import annotations

from collections.abc import Mapping


class Allowance(dict[str, float]):
    """What is left of each limit. A name that is absent has no limit."""

    def use(self, costs: Mapping[str, float], copies: int = 1) -> None:
        for name in costs.keys() & self.keys():
            self[name] -= costs[name] * copies

    def grant(self, costs: Mapping[str, float], copies: int = 1) -> int:
        """How many of these copies of a job can start. They use up their costs."""
        for name, cost in costs.items():
            if cost > 0 and self.get(name, cost * copies) < cost * copies:
                copies = max(0, int(self[name] / cost + 1e-9))
        self.use(costs, copies)
        return copies
