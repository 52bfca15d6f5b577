"""The XML-RPC methods that only clients of CLUES 0.89 call, with its state names and replies.

The daemon does not import this module: the command line passes it `methods_089`.
"""

from __future__ import annotations

import queue
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Optional

from clues.client import FORBIDDEN, NOT_AUTHORIZED, Refused
from clues.core.status import views
from clues.daemon.caller import Caller
from clues.daemon.calls import flag, node_names
from clues.daemon.codec import encode_reply
from clues.daemon.loop import PowerProgress
from clues.daemon.methods import Methods
from clues.daemon.methods.roles import ADMINS, READERS, allow
from clues.model.actions import Outcome
from clues.model.events import Exclude, Switch, Switched
from clues.model.nodes import Seen, State
from clues.store import Role

# The numeric code of a state is its index in this tuple.
STATE_NAMES = (
    *("available", "busy", "off", "booting"),
    *("powoff", "failed", "failed-booting", "offline"),
)
_NAME_OF = {
    State.ON: "available",
    State.OFF: "off",
    State.DOWN: "off",
    State.BOOTING: "booting",
    State.DRAINING: "powoff",
    State.STOPPING: "powoff",
    State.FAILED: "failed",
    State.OFFLINE: "offline",
    State.UNKNOWN: "offline",
}
_REFUSED = (False, "not authorized")

OldReply = tuple[bool, str]


def state_name(row: views.NodeRow) -> str:
    if row.state is State.ON and row.report.state is Seen.BUSY:
        return "busy"
    return "failed-booting" if row.state is State.BOOTING and row.retrying else _NAME_OF[row.state]


def methods_089(methods: Methods) -> list[Callable[..., object]]:
    """The `extra_methods` of a Daemon."""
    old = _OldMethods(methods)
    return [old.node_info, old.exclude_node, old.user_power]


class _OldMethods:
    def __init__(self, methods: Methods) -> None:
        self._heavy = methods.heavy
        self._daemon = methods.daemon

    def node_info(self, caller: Caller, credential: object) -> object:
        if self._user(caller, credential, READERS) is None:
            return False, []
        with self._heavy:
            tables = sorted(self._daemon.view(views.node_rows).items())
            return encode_reply((True, [(name, list(map(_node, rows))) for name, rows in tables]))

    def exclude_node(
        self, caller: Caller, credential: object, node: object, exclude: object = True
    ) -> OldReply:
        user = self._user(caller, credential, ADMINS)
        if user is None:
            return _REFUSED
        names, out = node_names([node]), flag("exclude", exclude)
        if node == "_all_":
            names = [row.name for row in self._hosts().values()]
        reply = self._daemon.loop.ask(lambda ticket: Exclude(ticket, names, out, user))
        return _joined([self._excluded(outcome, out) for outcome in reply.outcomes])

    def user_power(
        self, caller: Caller, credential: object, node: object, on: object = True
    ) -> OldReply:
        user = self._user(caller, credential, ADMINS)
        if user is None:
            return _REFUSED
        (name,), on = node_names([node]), flag("on", on)
        hosts = self._hosts()
        groups = {"_all_": (False, True), "_enabled_": (False,), "_disabled_": (True,)}
        if name in groups:
            rows = {row.name: row for row in hosts.values() if row.excluded in groups[name]}
        elif self._key(name) in hosts:
            rows = {name: hosts[self._key(name)]}
        else:
            return False, f"node {name} is not under the control of clues"
        proper = ("off", "failed") if on else ("available",)
        errors = self._switch([n for n, row in rows.items() if state_name(row) in proper], on, user)
        return _joined([_switched(name, row, on, errors.get(name)) for name, row in rows.items()])

    def _user(self, caller: Caller, credential: object, roles: Sequence[Role]) -> Optional[str]:
        try:
            return allow(self._daemon, caller, credential, roles)
        except Refused as refusal:
            if refusal.code in (NOT_AUTHORIZED, FORBIDDEN):
                return None
            raise

    def _key(self, node: str) -> str:
        return self._daemon.config.settings.host_key(node)

    def _hosts(self) -> dict[str, views.NodeRow]:
        """One row for each machine, however many managers list it."""
        hosts: dict[str, views.NodeRow] = {}
        for _, rows in sorted(self._daemon.view(views.node_rows).items()):
            for row in rows:
                hosts.setdefault(self._key(row.name), row)
        return hosts

    def _excluded(self, outcome: Outcome, out: bool) -> OldReply:
        # The misspellings are what old clients expect.
        node, verb = outcome.node, "disabl" if out else "enabl"
        if outcome.reason.code == "excluded_in_file":
            if out:
                return True, f"node {node} already excluded"
            return False, f"node {node} cannot be enabled due to configuration issues"
        if self._daemon.loop.disk_error or not outcome.done:
            return False, f"an error ocurred when {verb}ing node {node}. Please check logs"
        return True, f"node {node} sucessfully {verb}ed"

    def _switch(self, names: Sequence[str], on: bool, user: str) -> dict[str, str]:
        """Switches the nodes, and returns each one's error, or "" if its script succeeded.

        A node whose state does not allow the switch is left out.
        """
        if not names:
            return {}
        with self._daemon.loop.listening() as progress:
            reply = self._daemon.loop.ask(lambda ticket: Switch(ticket, names, on, user))
            accepted = {self._key(each.node): each.node for each in reply.outcomes if each.done}
            errors = self._await_scripts(progress, accepted, on)
        for node, done, reason in reply.outcomes:
            if not done and reason.code not in ("wrong_state", "has_work"):
                errors[node] = reason.text
        return errors

    def _await_scripts(
        self, progress: queue.SimpleQueue[PowerProgress], nodes: dict[str, str], on: bool
    ) -> dict[str, str]:
        rules = self._daemon.config.settings.default_group.rules
        deadline = time.monotonic() + max(60, rules.boot_timeout if on else rules.poweroff_timeout)
        on_the_way = (None, State.BOOTING) if on else (None, State.DRAINING, State.STOPPING)
        errors = dict.fromkeys(nodes.values(), "its script has not ended yet")
        while nodes and time.monotonic() < deadline and self._daemon.loop.running:
            try:
                item = progress.get(timeout=0.2)
            except queue.Empty:
                continue
            if isinstance(item, Switched):
                if item.on != on:
                    continue
                error = item.error
            else:
                ended = item.before in on_the_way[1:] and item.after not in on_the_way
                arrived = item.after is (State.ON if on else State.OFF)
                if not ended:
                    continue
                error = "" if arrived else item.reason.text
            for key in map(self._key, item.hosts):
                if key in nodes:
                    errors[nodes.pop(key)] = error
        return errors


def _node(row: views.NodeRow) -> tuple[Any, ...]:
    report = row.report
    attributes: Mapping[str, Any] = report.attributes
    if "keywords" in attributes:
        attributes = {**attributes, "keywords": attributes["keywords"].split(",")}
    state = f"disabled, {state_name(row)}" if row.excluded else state_name(row)
    slots = float(report.free_slots), float(report.total_slots)
    return row.name, state, *slots, float(row.clock), dict(attributes)


def _switched(name: str, row: views.NodeRow, on: bool, error: Optional[str]) -> OldReply:
    word = "on" if on else "off"
    if error is None:
        code = STATE_NAMES.index(state_name(row))
        return False, f"node {name} is not in a proper state ({code}) to be powered {word}"
    if error:
        return False, f"operation switch {word} failed for node {name}: {' '.join(error.split())}"
    return True, f"operation switch {word} invoked for node {name}"


def _joined(results: Sequence[OldReply]) -> OldReply:
    return all(done for done, _ in results), "\n".join(line for _, line in results)
