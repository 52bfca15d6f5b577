"""When the callers of `new_job` are answered, and what is said of those that are held back."""

from collections.abc import Callable
from math import inf

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.base.text import counted
from clues.core.fleet.controls import Controls
from clues.core.managers.queue import Queue
from clues.core.managers.state import ManagerState
from clues.core.outbox import Outbox
from clues.core.planning.requests import Request, Requests
from clues.model.actions import Code, Reason, Release
from clues.model.jobs import Shape
from clues.model.settings import Mode

READY = Reason("ready", "its room is ready")
NO_HELP = Reason("no_help", "booting cannot help it")
HUNG_UP = Reason("hung_up", "its caller has hung up")

# It is told the manager, the id ("" for a request) and the shape of a job, its wait for boots,
# and the nodes that were planned for it.
WaitListener = Callable[[str, str, Shape, float, NodeSet], None]


class Callers:
    def __init__(
        self,
        manager: ManagerState,
        controls: Controls,
        outbox: Outbox,
        requests: Requests,
        queue: Queue,
        on_wait: WaitListener,
    ) -> None:
        self._manager, self._controls, self._clock = manager, controls, controls.clock
        self._outbox, self._requests, self._queue, self._on_wait = outbox, requests, queue, on_wait
        # Delayed requests are looked at again only at this time, or when the basis changes.
        self.answer_at, self._basis = -inf, (0, False)

    def answer(self, ready: NodeSet) -> None:
        """Answer those whose room is ready, or who have waited long enough."""
        now, controls = self._clock.now, self._controls
        no_boots = controls.dry_run or controls.mode is Mode.PAUSED
        afresh = (ready, no_boots) != self._basis or now >= self.answer_at
        if afresh:
            self._basis, self.answer_at = (ready, no_boots), inf
        for request in [each for each in self._requests.waiting if afresh or not each.delayed]:
            if self._manager.read_at is None:
                if self._manager.failing(now):
                    reason = Reason("no_manager", self._manager.why_stale(now))
                    self.end(request, Code.NO_MANAGER, reason)
            elif not request.nodes & ~ready:
                self.end(request, Code.GO, READY if request.nodes else NO_HELP)
            elif no_boots:
                self.end(request, Code.GO, Reason("paused", "nothing is being booted"))
            else:
                self._delay(request, bitsets.size(request.nodes & ~ready))

    def _delay(self, request: Request, not_up: int) -> None:
        settings = self._controls.settings
        deadline = request.made_at + settings.policy.max_wait_job
        if self._clock.now < deadline:
            request.delayed = True
        else:
            reason = Reason("timed_out", f"{not_up} of its nodes are not up yet")
            self.release(request, Code.TIMED_OUT, reason)
            # It goes on holding its room, but not for ever if the boots never end.
            deadline += max(group.rules.boot_timeout for group in settings.all_groups)
            if request.job or self._clock.now >= deadline:
                self.end(request, Code.TIMED_OUT, reason)
                return
        self.answer_at = min(self.answer_at, deadline)

    def release(self, request: Request, code: Code, reason: Reason) -> None:
        if request.ticket is not None:
            self._outbox.add(Release(request.ticket, code, reason))
            if request.delayed:
                waited = self._clock.now - request.made_at
                self._on_wait(self._manager.name, "", request.shape, waited, request.nodes)
            request.ticket = None

    def end(self, request: Request, code: Code, reason: Reason) -> None:
        self._remove(request, code, reason)
        if request.nodes and not request.job:
            booking_time = self._controls.settings.policy.booking_time
            self._requests.book(request, self._clock.now + booking_time)

    def hang_up(self, ticket: int) -> bool:
        """Returns whether that ended a request. One that has been answered keeps its room."""
        request = next((each for each in self._requests.waiting if each.ticket == ticket), None)
        if request:
            self._remove(request, Code.TIMED_OUT, HUNG_UP)
        return request is not None

    def _remove(self, request: Request, code: Code, reason: Reason) -> None:
        self.release(request, code, reason)
        del self._requests.waiting[request]
        if request.job:
            del self._requests.standing_in[request.job.id]
            stall_time = self._controls.settings.policy.stall_time
            self._queue.update(request.job.id, request.job, self._clock.now, stall_time)

    def report_held_back(self, caller: str, nodes: NodeSet) -> None:
        text = (
            f"{counted(bitsets.size(nodes), 'node')} of {self._manager.name} did no work in two "
            "half-hours, and will no longer be booted or kept on for such announcements"
        )
        reason = Reason("held_back", f"{text} by {caller}" if caller else text)
        self._outbox.log(reason, user=caller, warning=True)

    def dismiss(self) -> None:
        """The manager has left the configuration."""
        for request in self._requests.waiting:
            self.release(request, Code.NO_MANAGER, Reason("no_manager", "its manager is gone"))
