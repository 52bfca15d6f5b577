"""The methods that the command line, hooks and heartbeats call: see docs/reference/rpc.md."""

from __future__ import annotations

import json
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Optional

from clues.base.errors import InputError
from clues.client import FORBIDDEN, NOT_AUTHORIZED, Refused
from clues.core.status import views
from clues.core.status.hand_back import hand_back
from clues.core.status.orders import maintenance_rows, may_yet_be_listed, power_progress
from clues.core.status.privacy import TRUSTED, Viewer
from clues.core.status.sheds import shed_rows
from clues.daemon import access, alert_hook
from clues.daemon.auth import parse_credential
from clues.daemon.caller import Caller
from clues.daemon.calls import flag, node_names, number, text, texts
from clues.daemon.interfaces import RunningDaemon
from clues.daemon.loop import ANSWER_TIMEOUT, NoAnswer
from clues.daemon.shares import QueuedShares, Shares
from clues.model.actions import Code, Outcome, Reason
from clues.model.events import (
    Announce,
    Beat,
    Event,
    Exclude,
    HungUp,
    Maintain,
    MaintenanceStep,
    Poke,
    SetMode,
    Shed,
    Switch,
    Wake,
)
from clues.model.jobs import Part, Shape
from clues.model.settings import Mode
from clues.model.specs import MAX_LENGTH, MAX_VNODES, parse_spec
from clues.store import Database, Role
from clues.store.decisions import history

BUSY = 503
LONGEST_NOTE = 500
MOST_WATTS, LATEST, LONGEST_SHED = 10**10, 2**32, 10 * 366 * 86400
READERS = (Role.ADMIN, Role.READ_ONLY)
ADMINS = (Role.ADMIN,)

_TURN_TIME = 10  # seconds

_json = json.JSONEncoder(separators=(",", ":")).encode


class Methods:
    def __init__(self, daemon: RunningDaemon) -> None:
        self.daemon = daemon
        self.heavy = threading.Semaphore(2)  # bounds the memory of large answers being made
        # Callers that wait for boots must leave connections for everyone else.
        self._waiting = Shares(daemon.listener.limit * 3 // 4)
        self._looking = QueuedShares(2, "questions from users with no login")

    def public(self) -> list[Callable[..., object]]:
        reading = [self.status, self.why, self.history, self.report]
        control = [self.exclude, self.power, self.set_mode, self.shed, self.reload]
        control += [self.all_on_progress, self.power_progress, self.maintain, self.test_alert]
        hooks = [self.heartbeat, self.new_job, self.announce, self.wake, self.wake_each]
        return [self.init_session, *reading, *control, *hooks]  # type: ignore[list-item]

    def init_session(self, caller: Caller, credential: object) -> tuple[bool, str]:
        login = self.daemon.auth.check(credential, caller.name(), session=True)
        if login and login.role in READERS:
            return True, login.token
        parsed = parse_credential(credential)
        return False, f"token:{parsed.user if parsed else None}:"

    def status(self, caller: Caller, credential: object, names: object = None) -> str:
        viewer = self._viewer(caller, credential)
        asked = None if names is None else texts("names", names)
        with self._turn(caller, viewer):
            return _json(self.daemon.view(lambda snapshot: views.status(snapshot, asked, viewer)))

    def why(self, caller: Caller, credential: object, subject: object) -> str:
        viewer = self._viewer(caller, credential)
        asked = text("subject", subject)
        with self._turn(caller, viewer):
            return _json(self.daemon.view(lambda snapshot: views.why(snapshot, asked, viewer)))

    def history(
        self, caller: Caller, credential: object, names: object, since: object, limit: object
    ) -> str:
        self.allow(caller, credential, READERS)
        asked = None if names is None else texts("names", names)
        config, start, most = self.daemon.config, number("since", since), number("limit", limit)
        with self.heavy, Database(config.server.state_dir) as database:
            return _json(history(database, config.settings, asked, start, int(most)))

    def report(self, caller: Caller, credential: object, start: object, end: object) -> str:
        self.allow(caller, credential, READERS)
        from clues.report.accounts import report

        config, period = self.daemon.config, (number("start", start), number("end", end))
        with self.heavy, Database(config.server.state_dir) as database:
            return _json(report(database, config.settings, config.report, *period))

    def exclude(
        self,
        caller: Caller,
        credential: object,
        names: object,
        excluded: object,
        note: object = "",
        seconds: object = 0,
    ) -> list[dict[str, Any]]:
        user = self.allow(caller, credential, ADMINS)
        nodes, out = node_names(names), flag("excluded", excluded)
        said, lasting = text("note", note, LONGEST_NOTE), number("seconds", seconds)
        self._await_first_reads(nodes)
        return self._command(
            lambda ticket: Exclude(ticket, nodes, out, user, said, lasting, listed_only=True)
        )

    def power(
        self, caller: Caller, credential: object, names: object, on: object
    ) -> list[dict[str, Any]]:
        user = self.allow(caller, credential, ADMINS)
        nodes, wanted = node_names(names), flag("on", on)
        self._await_first_reads(nodes)
        return self._command(lambda ticket: Switch(ticket, nodes, wanted, user))

    def power_progress(self, caller: Caller, credential: object, names: object, on: object) -> str:
        self.allow(caller, credential, ADMINS)
        nodes, wanted = node_names(names), flag("on", on)
        self._refuse_until_listed(nodes)
        return _json(self.daemon.view(lambda snapshot: power_progress(snapshot, nodes, wanted)))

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
        user = self.allow(caller, credential, ADMINS)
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
        rows = self.daemon.view(lambda snapshot: maintenance_rows(snapshot, name, nodes))
        return _json([row | outcome for row, outcome in zip(rows, outcomes)] if changed else rows)

    def _await_first_reads(self, nodes: Sequence[str]) -> None:
        """A script may give an order the moment that the daemon has started."""
        while self.daemon.view(
            lambda seen: may_yet_be_listed(seen, nodes) and not seen.view.complete
        ):
            time.sleep(0.1)

    def _refuse_until_listed(self, nodes: Sequence[str]) -> None:
        self._await_first_reads(nodes)
        if self.daemon.view(lambda snapshot: may_yet_be_listed(snapshot, nodes)):
            raise Refused(BUSY, "the daemon has not read every manager yet")

    def set_mode(self, caller: Caller, credential: object, mode: object) -> list[dict[str, Any]]:
        user = self.allow(caller, credential, ADMINS)
        if mode not in list(Mode):
            raise InputError(f"mode must be one of {', '.join(each.value for each in Mode)}")
        return self._command(lambda ticket: SetMode(ticket, Mode(mode), user))

    def all_on_progress(self, caller: Caller, credential: object) -> str:
        self.allow(caller, credential, ADMINS)
        return _json(self.daemon.view(hand_back))

    def shed(
        self,
        caller: Caller,
        credential: object,
        watts: object,
        start: object = 0,
        seconds: object = 0,
    ) -> str:
        user = self.allow(caller, credential, ADMINS)
        target = None if watts is None else number("watts", watts, MOST_WATTS)
        times = number("start", start, LATEST), number("seconds", seconds, LONGEST_SHED)
        (outcome,) = self._command(lambda ticket: Shed(ticket, target, *times, user))
        del outcome["node"]
        return _json({**outcome, "sheds": self.daemon.view(shed_rows)})

    def reload(self, caller: Caller, credential: object) -> list[str]:
        return self.daemon.reload(self.allow(caller, credential, ADMINS))

    def test_alert(self, caller: Caller, credential: object) -> bool:
        alert_hook.send_test(self.daemon.config, self.allow(caller, credential, ADMINS))
        return True

    def heartbeat(
        self,
        caller: Caller,
        credential: object,
        node: object,
        sent: object,
        boot_id: object,
        jobs: object,
    ) -> bool:
        self.allow(caller, credential, (Role.ADMIN, Role.NODE))
        name, boot = text("node", node), text("boot_id", boot_id)
        beat = Beat(name, number("sent", sent), boot, texts("jobs", jobs))
        self.daemon.post(beat)
        return self.daemon.view(lambda snapshot: snapshot.table.find(name) is not None)

    def new_job(
        self,
        caller: Caller,
        manager: object,
        count: object,
        whole_cluster: object,
        node_spec: object = None,
    ) -> int:
        wait = self.daemon.config.server.new_job_waits
        code = self._request(caller, manager, count, whole_cluster, node_spec, wait)
        return code if wait else Code.GO.value

    def announce(
        self,
        caller: Caller,
        manager: object,
        count: object,
        whole_cluster: object,
        node_spec: object = None,
    ) -> int:
        return self._request(caller, manager, count, whole_cluster, node_spec, wait=False)

    def wake(self, caller: Caller, manager: object, names: object) -> bool:
        answers = self.wake_each(caller, manager, names)
        return self.daemon.managers.has(str(manager)) and all(each["done"] for each in answers)

    def wake_each(self, caller: Caller, manager: object, names: object) -> list[dict[str, Any]]:
        self._allow_announcing(caller)
        name, nodes = text("manager", manager), node_names(names)
        reply = self.daemon.loop.ask(lambda ticket: Wake(ticket, name, nodes))
        return [_outcome(outcome, disk_error=None) for outcome in reply.outcomes]

    def _request(
        self,
        caller: Caller,
        manager: object,
        count: object,
        whole_cluster: object,
        node_spec: object,
        wait: bool,
    ) -> int:
        """Announce a job, and return the code that `new_job` gives."""
        self._allow_announcing(caller)
        name = text("manager", manager, MAX_LENGTH)
        vnodes = math.ceil(number("count", count, MAX_VNODES))
        spec, _ = parse_spec("" if node_spec is None else text("node_spec", node_spec, MAX_LENGTH))
        shape = Shape((Part(vnodes, spec),), flag("whole_cluster", whole_cluster))
        only_read = not vnodes and not shape.whole_cluster
        if only_read and not name:
            self._post_and_wait(*(Poke(each) for each in self.daemon.managers.names))
        elif not self.daemon.managers.load_on_demand(name):
            return Code.NO_MANAGER.value
        elif only_read:
            self._post_and_wait(Poke(name))
        elif wait:
            return self._wait_for_room(caller, name, shape).value
        else:
            return self._book(caller, name, shape).value
        return Code.GO.value

    def allow(self, caller: Caller, credential: object, roles: Sequence[Role]) -> str:
        """Returns the user's name, or raises Refused unless they have one of these roles."""
        login = self.daemon.auth.check(credential, caller.name())
        if login is None:
            raise Refused(NOT_AUTHORIZED, "not authorized")
        if login.role not in roles:
            raise Refused(FORBIDDEN, f"not authorized: {login.user} is a {login.role.value} user")
        return login.user

    def _viewer(self, caller: Caller, credential: object) -> Viewer:
        """A user of this machine may look with an empty credential.

        A wrong one is still refused, so that a client knows to try the next that it has.
        """
        if credential == "" and (viewer := access.viewer_of(caller, self.daemon.config.server)):
            return viewer
        self.allow(caller, credential, READERS)
        return TRUSTED

    def _turn(self, caller: Caller, viewer: Viewer) -> AbstractContextManager[None]:
        """Views are made on the engine's thread, and users with no login must not hold it up."""
        return nullcontext() if viewer.trusted else self._looking.turn(caller.key, _TURN_TIME)

    def _allow_announcing(self, caller: Caller) -> None:
        networks = self.daemon.config.server.allowed_networks
        if not (caller.local or access.may_announce(caller.address, networks)):
            message = f"{caller.address} is not in the daemon's allowed_networks"
            self.daemon.log.warning(f"refused a job: {message}", "allowed_networks")
            raise Refused(FORBIDDEN, message)

    def _wait_for_room(self, caller: Caller, manager: str, shape: Shape) -> Code:
        user, hang_ups = caller.name(), self.daemon.listener.hang_ups
        if not self._waiting.take(caller.key):
            own, total = self._waiting.held[caller.key], self._waiting.total
            message = f"{total} requests are already waiting, {own} of them from {user}"
            self.daemon.log.warning(f"refused a job: {message}", "waiting")
            raise Refused(BUSY, message)

        def watch(ticket: int) -> None:
            hang_ups.watch(caller.connection, lambda: self.daemon.post(HungUp(ticket, manager)))

        timeout = self.daemon.config.settings.policy.max_wait_job + ANSWER_TIMEOUT
        try:
            release = self.daemon.loop.ask(
                lambda ticket: Announce(ticket, manager, shape, True, user), timeout, watch
            )
        except NoAnswer:
            return Code.TIMED_OUT
        finally:
            hang_ups.forget(caller.connection)
            self._waiting.give_back(caller.key)
        return Code(release.code)

    def _book(self, caller: Caller, manager: str, shape: Shape) -> Code:
        user = caller.name()
        try:
            release = self.daemon.loop.ask(
                lambda ticket: Announce(ticket, manager, shape, False, user)
            )
        except NoAnswer:
            return Code.TIMED_OUT
        return Code(release.code)

    def _post_and_wait(self, *events: Event) -> None:
        """Posts the events, and waits until the engine has handled them.

        The caller's connection stays open meanwhile, so the limit on connections also limits the
        length of the engine's queue.
        """
        for event in events:
            self.daemon.post(event)
        self.daemon.view(lambda engine: None)

    def _command(self, event: Callable[[int], Event]) -> list[dict[str, Any]]:
        outcomes = self.daemon.loop.ask(event).outcomes
        return [_outcome(outcome, self.daemon.loop.disk_error) for outcome in outcomes]


def _outcome(outcome: Outcome, disk_error: Optional[str]) -> dict[str, Any]:
    node, done, reason = outcome
    if done and disk_error:
        reason = Reason("not_saved", f"{reason.text}, but this is not yet saved: {disk_error}")
    return {"node": node, "done": done, "code": reason.code, "reason": reason.text}
