"""Collects one step's actions, so that hosts treated alike share one action and one log line."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Optional

from clues.model.actions import Action, Decision, Reason
from clues.model.nodes import State


class Outbox:
    def __init__(self) -> None:
        self._batches: dict[tuple[Hashable, ...], list[str]] = {}
        self._actions: list[Action] = []

    def add(self, action: Action) -> None:
        self._actions.append(action)

    def batch(self, name: str, kind: Callable[..., Action], *details: Any) -> None:
        """Add a name to the action `kind(names, *details)`."""
        key = (kind, *details)
        names = self._batches.get(key)
        if names is None:
            names = self._batches[key] = []
            self._actions.append(kind(names, *details))
        names.append(name)

    def tell(
        self,
        host: Optional[str],
        reason: Reason,
        before: Optional[State] = None,
        after: Optional[State] = None,
        user: str = "",
        warning: bool = False,
    ) -> None:
        if host is None:
            self.add(Decision((), reason, user=user, warning=warning))
        else:
            self.batch(host, Decision, reason, before, after, user, warning)

    def flush(self) -> list[Action]:
        actions, self._actions = self._actions, []
        self._batches.clear()
        return actions
