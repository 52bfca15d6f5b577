"""The methods by which a submit hook or a scheduler asks for nodes. They take no credential."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from clues.client import BUSY, FORBIDDEN, Refused
from clues.daemon import access
from clues.daemon.caller import Caller
from clues.daemon.calls import flag, node_names, number, text
from clues.daemon.interfaces import RunningDaemon
from clues.daemon.loop import ANSWER_TIMEOUT, NoAnswer
from clues.daemon.methods.replies import outcome_struct
from clues.daemon.shares import Shares
from clues.model.actions import Code
from clues.model.events import (
    Announce,
    Event,
    HungUp,
    Poke,
    Wake,
)
from clues.model.jobs import Part, Shape
from clues.model.specs import MAX_LENGTH, MAX_VNODES, parse_spec


class AnnouncingMethods:
    def __init__(self, daemon: RunningDaemon) -> None:
        self._daemon = daemon
        # Callers that wait for boots must leave connections for everyone else.
        self._waiting = Shares(daemon.listener.limit * 3 // 4)

    def public(self) -> list[Callable[..., object]]:
        return [self.new_job, self.announce, self.wake, self.wake_each]

    def new_job(
        self,
        caller: Caller,
        manager: object,
        count: object,
        whole_cluster: object,
        node_spec: object = None,
    ) -> int:
        wait = self._daemon.config.server.new_job_waits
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
        return self._daemon.managers.has(str(manager)) and all(each["done"] for each in answers)

    def wake_each(self, caller: Caller, manager: object, names: object) -> list[dict[str, Any]]:
        self._allow_announcing(caller)
        name, nodes = text("manager", manager), node_names(names)
        reply = self._daemon.loop.ask(lambda ticket: Wake(ticket, name, nodes))
        return [outcome_struct(outcome, disk_error=None) for outcome in reply.outcomes]

    def _allow_announcing(self, caller: Caller) -> None:
        networks = self._daemon.config.server.allowed_networks
        if not (caller.local or access.may_announce(caller.address, networks)):
            message = f"{caller.address} is not in the daemon's allowed_networks"
            self._daemon.log.warning(f"refused a job: {message}", "allowed_networks")
            raise Refused(FORBIDDEN, message)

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
            self._post_and_wait(*(Poke(each) for each in self._daemon.managers.names))
        elif not self._daemon.managers.load_on_demand(name):
            return Code.NO_MANAGER.value
        elif only_read:
            self._post_and_wait(Poke(name))
        elif wait:
            return self._wait_for_room(caller, name, shape).value
        else:
            return self._book(caller, name, shape).value
        return Code.GO.value

    def _wait_for_room(self, caller: Caller, manager: str, shape: Shape) -> Code:
        user, hang_ups = caller.name(), self._daemon.listener.hang_ups
        if not self._waiting.take(caller.key):
            own, total = self._waiting.held[caller.key], self._waiting.total
            message = f"{total} requests are already waiting, {own} of them from {user}"
            self._daemon.log.warning(f"refused a job: {message}", "waiting")
            raise Refused(BUSY, message)

        def watch(ticket: int) -> None:
            hang_ups.watch(caller.connection, lambda: self._daemon.post(HungUp(ticket, manager)))

        timeout = self._daemon.config.settings.policy.max_wait_job + ANSWER_TIMEOUT
        try:
            release = self._daemon.loop.ask(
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
            release = self._daemon.loop.ask(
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
            self._daemon.post(event)
        self._daemon.view(lambda engine: None)
