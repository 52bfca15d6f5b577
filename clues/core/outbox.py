"""Collects one step's actions, so that hosts treated alike share one action and one log line."""

from collections.abc import Callable
from typing import Any

from clues.model.actions import Action, Decision, Reason


class Outbox:
    def __init__(self) -> None:
        self._batches: dict[tuple[Any, ...], list[str]] = {}
        self._actions: list[Action] = []

    def add(self, action: Action) -> None:
        self._actions.append(action)

    def batch(self, name: str, kind: Callable[..., Action], *details: Any) -> None:
        """Add a name to the action `kind(names, *details)`."""
        names = self._batches.setdefault((kind, *details), [])
        if not names:
            self._actions.append(kind(names, *details))
        names.append(name)

    def log(self, reason: Reason, host: str = "", user: str = "", warning: bool = False) -> None:
        """Say something of a host that has not moved, or of the daemon."""
        if host:
            self.batch(host, Decision, reason, None, None, user, warning)
        else:
            self.add(Decision((), reason, user=user, warning=warning))

    def flush(self) -> list[Action]:
        actions, self._actions, self._batches = self._actions, [], {}
        return actions
