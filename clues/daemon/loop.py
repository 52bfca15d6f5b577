"""The engine's thread. It takes events from one queue, hands out actions, and never blocks."""

from __future__ import annotations

import itertools
import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, Union

from clues.base.errors import CluesError
from clues.core.engine import Engine
from clues.core.status.snapshot import Snapshot
from clues.daemon.clock import SteadyClock
from clues.daemon.log import Log
from clues.daemon.systemd import SystemdNotifier
from clues.daemon.workers import retry_starved_pools
from clues.daemon.writer import Writer
from clues.model.actions import (
    Action,
    Amend,
    Decision,
    Drain,
    JobsStarted,
    NoteShed,
    PowerOff,
    PowerOn,
    Release,
    Reply,
    Reserve,
    Resume,
    Save,
    SendAlert,
    SetVisibility,
    Waited,
)
from clues.model.events import ClockSet, DiskChanged, Event, Reconfigured, Switched, Tick

ANSWER_TIMEOUT = 30.0  # seconds that a caller waits for the engine
DISK_TIMEOUT = 10.0  # a write that takes longer counts as failed
_LONGEST_SLEEP = 1.0  # so that a step of the system clock is noticed

# These actions start only once the state is on disk. Reply is among them, so that a change that was
# confirmed to an admin survives a crash, and SendAlert, so that a crash cannot lose an alert's end.
_AFTER_SAVE = (Drain, Resume, SetVisibility, Reserve, PowerOn, PowerOff, Reply, SendAlert)
_FIGURES = (Amend, NoteShed, JobsStarted)  # for the accounts, and in no hurry

T = TypeVar("T")
PowerProgress = Union[Switched, Decision]


class NoAnswer(CluesError):
    """The engine is stuck or has stopped."""


class Loop:
    """`perform` is given the actions that need a worker, and each Decision. It must not block."""

    def __init__(
        self,
        engine: Engine,
        clock: SteadyClock,
        writer: Writer,
        log: Log,
        notifier: SystemdNotifier,
        perform: Callable[[Action], None],
    ) -> None:
        self.disk_error = ""
        self.queue_lag = 0.0  # how long the last event waited
        self._engine = engine
        self._clock = clock
        self._writer = writer
        self._log = log
        self._notifier = notifier
        self._perform = perform
        self._queue: queue.SimpleQueue[tuple[float, Union[Event, Callable[[], object]]]]
        self._queue = queue.SimpleQueue()
        # Actions that wait for the disk, each with the batch that it needs and when it began to
        # wait.
        self._held: deque[tuple[int, float, Action]] = deque()
        self._written = 0
        self._tickets = itertools.count(1)
        self._callers: dict[int, queue.SimpleQueue[Any]] = {}
        self._listeners: set[queue.SimpleQueue[PowerProgress]] = set()
        self._due = clock.now()  # when the thread should have finished waiting
        self.running = True
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)

    def start(self) -> None:
        self._writer.start(lambda batch, error: self.post(lambda: self._on_written(batch, error)))
        self._thread.start()

    def stop(self, timeout: float) -> None:
        self.post(self._finish)
        self._thread.join(timeout)
        self._writer.close(timeout)

    def post(self, work: Union[Event, Callable[[], object]]) -> None:
        """Queue an event, or a function to be called on the engine's thread."""
        self._queue.put((self._clock.now(), work))

    def record(self, entry: Union[Save, Decision]) -> None:
        """Stores a value or decision of the daemon's own, in the same way as the engine's."""
        self.post(lambda: self._carry_out([entry], self._clock.now()))

    def ask(
        self,
        event: Callable[[int], Event],
        timeout: float = ANSWER_TIMEOUT,
        once_posted: Callable[[int], object] = lambda ticket: None,
    ) -> Any:
        """Post the event made for a new ticket, and wait for its Reply or Release."""
        return self._call(event, timeout, once_posted)

    def view(self, look: Callable[[Snapshot], T]) -> T:
        """Runs `look` on the engine's thread, and returns its result."""

        def answer(ticket: int) -> None:
            if ticket in self._callers:
                try:
                    self._answer(ticket, look(self._engine.snapshot(self._clock.now())))
                except Exception as error:
                    self._answer(ticket, error)

        result: T = self._call(lambda ticket: lambda: answer(ticket), ANSWER_TIMEOUT)
        return result

    @contextmanager
    def listening(self) -> Iterator[queue.SimpleQueue[PowerProgress]]:
        """A queue of each decision, and each end of a power command, from now on."""
        progress: queue.SimpleQueue[PowerProgress] = queue.SimpleQueue()
        self._listeners.add(progress)
        try:
            yield progress
        finally:
            self._listeners.discard(progress)

    def lag(self) -> float:
        """Seconds that the engine's thread is behind, or has been stuck."""
        return max(0.0, self._clock.now() - self._due)

    @property
    def holds_actions(self) -> bool:
        return bool(self._held)

    def _call(
        self,
        work: Callable[[int], Union[Event, Callable[[], object]]],
        timeout: float,
        once_posted: Callable[[int], object] = lambda ticket: None,
    ) -> Any:
        ticket = next(self._tickets)
        answers = self._callers[ticket] = queue.SimpleQueue()
        try:
            if not self.running:
                raise NoAnswer("the daemon is stopping")
            self.post(work(ticket))
            once_posted(ticket)
            answer = answers.get(timeout=min(timeout, threading.TIMEOUT_MAX))
        except queue.Empty:
            raise NoAnswer(f"the engine gave no answer in {timeout:g}s") from None
        finally:
            del self._callers[ticket]
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _answer(self, ticket: int, answer: object) -> None:
        if caller := self._callers.get(ticket):
            caller.put(answer)

    def _run(self) -> None:
        try:
            self._on_written(0, self._writer.error)
            self.handle(Tick())
            self._serve()
        except Exception as error:
            # The engine may be half changed. A restart from the records is the safe way on.
            self._log.error(self._log.explain(error))
        self.running = False
        for ticket in list(self._callers):
            self._answer(ticket, NoAnswer("the daemon is stopping"))

    def _serve(self) -> None:
        interval = self._notifier.watchdog_interval
        next_watchdog = self._clock.now() if interval < math.inf else math.inf
        while self.running:
            now = self._clock.now()
            if now >= next_watchdog:
                self._notifier.notify("WATCHDOG=1")
                next_watchdog = now + interval
            if self._held and now - self._held[0][1] > DISK_TIMEOUT:
                self._on_written(self._written, f"a write has taken over {DISK_TIMEOUT:g}s")
            retry_starved_pools()
            wake = self._engine.next_wake()
            self._due = max(now, min(wake, next_watchdog, now + _LONGEST_SLEEP))
            try:
                posted, work = self._queue.get(timeout=self._due - now)
            except queue.Empty:
                self._follow_clock()
            else:
                self._due, self.queue_lag = posted, self._clock.now() - posted
                self._follow_clock()
                if callable(work):
                    work()
                else:
                    self.handle(work)
                del work  # a Reading can be large
            if self.running and self._clock.now() >= self._engine.next_wake():
                self.handle(Tick())

    def _follow_clock(self) -> None:
        if (offset := self._clock.step()) is not None:
            self.handle(ClockSet(offset))

    def _finish(self) -> None:
        self._writer.add([self._engine.checkpoint()], self._clock.now())
        self.running = False

    def handle(self, event: Event) -> None:
        """Gives an event to the engine at once. Call it only on the engine's thread."""
        now = self._clock.now()
        if isinstance(event, (ClockSet, Reconfigured)):
            self._writer.add([event], now)
        actions = self._engine.handle(event, now)
        if isinstance(event, Switched):
            self._publish(event)
        self._carry_out(actions, now)

    def _carry_out(self, actions: Sequence[Action], now: float) -> None:
        if entries := [each for each in actions if isinstance(each, (Save, Decision, Waited))]:
            self._writer.add(entries, now)
        if figures := [each for each in actions if isinstance(each, _FIGURES)]:
            self._writer.add_unhurried(figures, now)
        unwritten = self._writer.added > self._written and not self.disk_error
        for action in actions:
            if unwritten and isinstance(action, _AFTER_SAVE):
                self._held.append((self._writer.added, now, action))
            elif not isinstance(action, (Save, Waited, *_FIGURES)):
                self._start(action)

    def _on_written(self, batch: int, error: str) -> None:
        """The writer has stored every batch up to this one, or has failed."""
        changed = bool(error) != bool(self.disk_error)
        self._written, self.disk_error = batch, error
        while self._held and (error or self._held[0][0] <= batch):
            self._start(self._held[0][2])
            self._held.popleft()
        if changed:
            self.handle(DiskChanged(error))

    def _start(self, action: Action) -> None:
        if isinstance(action, (Release, Reply)):
            self._answer(action.ticket, action)
        elif isinstance(action, PowerOff) and self.disk_error:
            self.post(Switched(action.hosts, on=False, error=self.disk_error, unsent=True))
        else:
            if isinstance(action, Decision):
                self._log.decision(action)
                self._publish(action)
            self._perform(action)

    def _publish(self, progress: PowerProgress) -> None:
        for listener in self._listeners.copy():
            listener.put(progress)
