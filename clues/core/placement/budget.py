"""What placement may still claim under `max_nodes` and `max_watts`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class Budget:
    left: dict[str, tuple[float, float]] = field(default_factory=dict)  # nodes and watts by scope
    watts: Mapping[str, float] = field(default_factory=dict)  # of one busy node, by group

    def copy(self) -> Budget:
        return Budget(self.left.copy(), self.watts) if self.left else self

    def affords(self, group: str, count: int) -> int:
        for scope in self._scopes_of(group):
            nodes, watts = self.left[scope]
            count = int(min(count, max(0, nodes), max(0, watts) / (self.watts[group] or 1e-9)))
        return count

    def spend(self, group: str, count: int) -> None:
        for scope in self._scopes_of(group):
            nodes, watts = self.left[scope]
            self.left[scope] = nodes - count, watts - count * self.watts[group]

    def _scopes_of(self, group: str) -> list[str]:
        """The cluster's scope is named "". Nodes given no group are counted already."""
        if not (group and self.left):
            return []
        return [scope for scope in ("", group) if scope in self.left]
