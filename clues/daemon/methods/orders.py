"""The methods by which an admin gives an order, and follows it until it is carried out."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from clues.base.errors import InputError
from clues.client import BUSY, Refused
from clues.core.status.hand_back import hand_back
from clues.core.status.orders import maintenance_rows, may_yet_be_listed, power_progress
from clues.core.status.sheds import shed_rows
from clues.daemon import alert_hook
from clues.daemon.caller import Caller
from clues.daemon.calls import flag, node_names, number, text
from clues.daemon.interfaces import RunningDaemon
from clues.daemon.methods.replies import as_json, outcome_struct
from clues.daemon.methods.roles import ADMINS, allow
from clues.model.events import (
    Event,
    Exclude,
    Maintain,
    MaintenanceStep,
    SetMode,
    Shed,
    Switch,
)
from clues.model.settings import Mode

LONGEST_NOTE = 500
MOST_WATTS, LATEST, LONGEST_SHED = 10**10, 2**32, 10 * 366 * 86400


class OrderMethods:
    def __init__(self, daemon: RunningDaemon) -> None:
        self._daemon = daemon

    def public(self) -> list[Callable[..., object]]:
        return [
            self.exclude,
            self.power,
            self.power_progress,
            self.maintain,
            self.set_mode,
            self.all_on_progress,
            self.shed,
            self.reload,
            self.test_alert,
        ]

    def exclude(
        self,
        caller: Caller,
        credential: object,
        names: object,
        excluded: object,
        note: object = "",
        seconds: object = 0,
    ) -> list[dict[str, Any]]:
        user = allow(self._daemon, caller, credential, ADMINS)
        nodes, out = node_names(names), flag("excluded", excluded)
        said, lasting = text("note", note, LONGEST_NOTE), number("seconds", seconds)
        self._await_first_reads(nodes)
        return self._command(
            lambda ticket: Exclude(ticket, nodes, out, user, said, lasting, listed_only=True)
        )

    def power(
        self, caller: Caller, credential: object, names: object, on: object
    ) -> list[dict[str, Any]]:
        user = allow(self._daemon, caller, credential, ADMINS)
        nodes, wanted = node_names(names), flag("on", on)
        self._await_first_reads(nodes)
        return self._command(lambda ticket: Switch(ticket, nodes, wanted, user))

    def power_progress(self, caller: Caller, credential: object, names: object, on: object) -> str:
        allow(self._daemon, caller, credential, ADMINS)
        nodes, wanted = node_names(names), flag("on", on)
        self._refuse_until_listed(nodes)
        return as_json(self._daemon.view(lambda snapshot: power_progress(snapshot, nodes, wanted)))

    def maintain(
        self,
        caller: Caller,
        credential: object,
        run: object,
        step: object,
        names: object,
        failure: object = "",
        settle: object = None,
    ) -> str:
        user = allow(self._daemon, caller, credential, ADMINS)
        if step not in list(MaintenanceStep):
            raise InputError(f"step must be one of {', '.join(s.value for s in MaintenanceStep)}")
        if not (name := text("run", run)):
            raise InputError("run must not be empty")
        nodes, said = node_names(names), text("failure", failure, LONGEST_NOTE)
        seconds = None if settle is None else number("settle", settle)
        self._refuse_until_listed(nodes)
        changed = () if step == MaintenanceStep.WATCH else nodes
        outcomes = self._command(
            lambda ticket: Maintain(
                ticket, name, MaintenanceStep(step), changed, user, said, seconds
            )
        )
        rows = self._daemon.view(lambda snapshot: maintenance_rows(snapshot, name, nodes))
        return as_json([row | outcome for row, outcome in zip(rows, outcomes)] if changed else rows)

    def set_mode(self, caller: Caller, credential: object, mode: object) -> list[dict[str, Any]]:
        user = allow(self._daemon, caller, credential, ADMINS)
        if mode not in list(Mode):
            raise InputError(f"mode must be one of {', '.join(each.value for each in Mode)}")
        return self._command(lambda ticket: SetMode(ticket, Mode(mode), user))

    def all_on_progress(self, caller: Caller, credential: object) -> str:
        allow(self._daemon, caller, credential, ADMINS)
        return as_json(self._daemon.view(hand_back))

    def shed(
        self,
        caller: Caller,
        credential: object,
        watts: object,
        start: object = 0,
        seconds: object = 0,
    ) -> str:
        user = allow(self._daemon, caller, credential, ADMINS)
        target = None if watts is None else number("watts", watts, MOST_WATTS)
        times = number("start", start, LATEST), number("seconds", seconds, LONGEST_SHED)
        (outcome,) = self._command(lambda ticket: Shed(ticket, target, *times, user))
        del outcome["node"]
        return as_json({**outcome, "sheds": self._daemon.view(shed_rows)})

    def reload(self, caller: Caller, credential: object) -> list[str]:
        return self._daemon.reload(allow(self._daemon, caller, credential, ADMINS))

    def test_alert(self, caller: Caller, credential: object) -> bool:
        alert_hook.send_test(self._daemon.config, allow(self._daemon, caller, credential, ADMINS))
        return True

    def _await_first_reads(self, nodes: Sequence[str]) -> None:
        """A script may give an order the moment that the daemon has started."""
        while self._daemon.view(
            lambda seen: may_yet_be_listed(seen, nodes) and not seen.view.complete
        ):
            time.sleep(0.1)

    def _refuse_until_listed(self, nodes: Sequence[str]) -> None:
        self._await_first_reads(nodes)
        if self._daemon.view(lambda snapshot: may_yet_be_listed(snapshot, nodes)):
            raise Refused(BUSY, "the daemon has not read every manager yet")

    def _command(self, event: Callable[[int], Event]) -> list[dict[str, Any]]:
        outcomes = self._daemon.loop.ask(event).outcomes
        return [outcome_struct(outcome, self._daemon.loop.disk_error) for outcome in outcomes]
