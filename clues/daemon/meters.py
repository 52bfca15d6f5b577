"""Reads every host's meter in turn, on threads of its own, and posts the readings in batches."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import NamedTuple, Optional

from clues.base.errors import CluesError
from clues.base.nodelist import fold
from clues.config import Config
from clues.daemon.log import Log
from clues.daemon.workers import WorkerPool
from clues.model.events import Event, Metered, MeterReading
from clues.power import Driver
from clues.power.meters.given import GivenMeter
from clues.power.meters.meter import Errand, NoMeter, NoReading, PowerMeter
from clues.power.meters.roster import MeterRoster
from clues.power.meters.rota import Lane, MeteredHost

# By whether a reading starts a program. A real BMC can take a second over a reading, so at the
# highest rates this many are under way at once.
_WORKERS = {
    False: {Lane.PROMPT: 192, Lane.SLOW: 48, Lane.SILENT: 16},
    True: {Lane.PROMPT: 96, Lane.SLOW: 32, Lane.SILENT: 16},
}
# Readings that a lane starts in one step. A thread that wakes late shows that the daemon or the
# machine is short of CPU, and a crowd of readings would then only slow everything down.
_STARTS, _STARTS_WHEN_LATE = 10, 2
# These are in seconds.
_LATE = 0.02
_BATCH_TIME = 1
_LEAST_SLEEP = 0.02
_ROSTER_TIME = 5  # between looks at the engine's hosts
_COMPLAINT_TIME = 600


class MeterSurroundings(NamedTuple):
    """What the reader needs of the daemon."""

    now: Callable[[], float]
    hosts: Callable[[], Sequence[str]]  # it may wait for the engine
    is_busy: Callable[[str], bool]  # with a power command or a power read, queued or under way
    post: Callable[[Event], object]
    log: Log
    drivers: Optional[Callable[[str], Driver]] = None  # in place of the configured ones


class MeterReader:
    """Its methods never wait, and may be called from any thread."""

    def __init__(self, daemon: MeterSurroundings) -> None:
        self._daemon = daemon
        given = GivenMeter(daemon.drivers) if daemon.drivers else None
        self._roster = MeterRoster(given, daemon.log.warning)
        self._pools = {
            (programs, lane): WorkerPool(limit, daemon.log.explain)
            for programs, lanes in _WORKERS.items()
            for lane, limit in lanes.items()
        }
        self._queues = {key: deque[MeteredHost]() for key in self._pools}
        self._errands: dict[str, Errand] = {}  # under way, by BMC
        self._postponed: deque[MeteredHost] = deque()
        self._readings: deque[MeterReading] = deque()
        self._failing: dict[str, str] = {}  # problems for the log, by host
        self._explained: dict[type, str] = {}
        self._wanted: Optional[tuple[Config, frozenset[str]]] = None
        self._followed: Optional[tuple[Config, frozenset[str]]] = None
        self._names: Sequence[str] = ()
        self._may_have_changed = False
        self._next_look = self._next_batch = self._next_complaint = 0.0
        self._wake = threading.Event()
        self._running = True
        threading.Thread(target=self._run, name="meters", daemon=True).start()

    @property
    def runs_programs(self) -> bool:
        return any(pool.unfinished for (programs, _), pool in self._pools.items() if programs)

    def follow(self, config: Config, groups: frozenset[str]) -> None:
        """Read the hosts of these groups. Call it whenever they, or the hosts, may have changed."""
        self._wanted, self._may_have_changed = (config, groups), True
        self._wake.set()

    def give_way(self, name: str) -> None:
        """A command is about to go to this host's BMC."""
        host = self._roster.hosts.get(name)
        if host and (errand := self._errands.get(host.bmc)):
            errand.call_off()

    def note_moves(self, names: Sequence[str]) -> None:
        """A meter that gave nothing while its host was off may work now."""
        for host in map(self._roster.hosts.get, names):
            if host and not host.lacks_meter:
                host.wake()

    def stop(self) -> None:
        self._running = False
        self._wake.set()
        for pool in self._pools.values():
            pool.close()
        for errand in self._errands.copy().values():
            errand.call_off()

    def _run(self) -> None:
        due = inf
        while self._running:
            self._wake.clear()
            try:
                pause = max(self._step(is_late=time.monotonic() > due + _LATE), _LEAST_SLEEP)
            except Exception as error:
                self._explain(error)
                pause = _BATCH_TIME
            due = time.monotonic() + pause
            if self._running:
                self._wake.wait(None if pause == inf else pause)

    def _step(self, is_late: bool) -> float:
        """Returns how long to sleep."""
        self._follow_hosts()
        now, roster = time.monotonic(), self._roster
        if now >= self._next_batch:
            self._next_batch = now + min(_BATCH_TIME, roster.shortest_interval)
            if count := len(self._readings):
                self._daemon.post(Metered([self._readings.popleft() for _ in range(count)]))
            for _ in range(len(self._postponed)):
                self._queue(self._postponed.popleft())
            self._complain(now)
        for host in roster.due(now):
            self._queue(host)
        if self._start_queued(_STARTS_WHEN_LATE if is_late else _STARTS):
            return 0
        if not (roster.hosts or self._may_have_changed):
            return inf
        return min(roster.next_at, self._next_batch) - now

    def _follow_hosts(self) -> None:
        if not (self._wanted and self._may_have_changed):
            return
        if self._names and self._is_following(*self._wanted) and time.monotonic() < self._next_look:
            return
        self._may_have_changed = False
        config, groups = self._wanted
        try:
            names = self._daemon.hosts()
        except CluesError:  # the engine is stuck or stopping, and readings can go on meanwhile
            names = self._names
        reloaded = not self._is_following(config, groups)
        if reloaded or names != self._names:
            group_of = config.settings.group_of
            named = ((name, group_of(name).name) for name in names)
            wanted = {name: config.power[group] for name, group in named if group in groups}
            self._roster.arrange(wanted, config.server.bin_dir, time.monotonic(), reloaded)
            self._followed, self._names = (config, groups), names
        self._next_look = time.monotonic() + min(_ROSTER_TIME, self._roster.shortest_interval)

    def _is_following(self, config: Config, groups: frozenset[str]) -> bool:
        return bool(self._followed and self._followed[0] is config and self._followed[1] == groups)

    def _queue(self, host: MeteredHost) -> None:
        """A host is in at most one queue, so none of them can outgrow the cluster."""
        host.waiting = True
        if self._is_busy(host) or host.bmc in self._errands:
            self._postponed.append(host)
        else:
            self._queues[host.starts_programs, host.lane].append(host)

    def _start_queued(self, most: int) -> bool:
        """Returns whether any are left."""
        for (programs, lane), queue in self._queues.items():
            if queue:
                pool = self._pools[programs, lane]
                for _ in range(min(most, len(queue), _WORKERS[programs][lane] - pool.unfinished)):
                    pool.submit(partial(self._visit, queue.popleft()))
        return any(self._queues.values())

    def _is_busy(self, host: MeteredHost) -> bool:
        return any(map(self._daemon.is_busy, self._roster.behind_same_bmc(host)))

    def _visit(self, host: MeteredHost) -> None:
        meter, bmc, errand = host.meter, host.bmc, host.errand()
        if not (meter and self._running):
            return
        is_done = False
        # The errand is listed before the look for commands, and a command is listed before it looks
        # for errands. So at least one of the two sees the other.
        if self._errands.setdefault(bmc, errand) is errand:
            try:
                is_done = not self._is_busy(host) and self._read(host, meter, errand)
            finally:
                del self._errands[bmc]
        if is_done:
            host.waiting = False
        else:
            self._postponed.append(host)

    def _read(self, host: MeteredHost, meter: PowerMeter, errand: Errand) -> bool:
        """Returns False if it is to be tried again at once."""
        began = self._daemon.now()
        try:
            value = meter.read(host.name, errand)
        except Exception as error:
            seconds = self._daemon.now() - began
            if errand.called_off or host.was_hurried(error, seconds):
                return False
            host.note_failure(error, seconds)
            problem = self._explain(error)
            if host.has_just_given_up and not isinstance(error, (NoMeter, NoReading)):
                self._failing[host.name] = problem
            self._readings.append(MeterReading(host.name, began, problem=problem))
        else:
            host.note_reading(self._daemon.now() - began)
            self._failing.pop(host.name, None)
            self._readings.append(MeterReading(host.name, began, value.watts, value.joules))
        return True

    def _explain(self, error: Exception) -> str:
        """An unexpected error would recur at every reading, so its traceback is logged once."""
        if isinstance(error, (CluesError, OSError)):
            return str(error)[:500] or "failed"
        if type(error) not in self._explained:
            self._explained[type(error)] = self._daemon.log.explain(error)
        return self._explained[type(error)]

    def _complain(self, now: float) -> None:
        if self._failing and now >= self._next_complaint:
            taken, self._failing = self._failing, {}
            if failing := taken.copy():  # a worker may still be changing it
                self._next_complaint = now + _COMPLAINT_TIME
                name, problem = next(iter(failing.items()))
                example = f"for {name}, " if len(failing) > 1 else ""
                text = f"{fold(failing)[:300]}: the meter cannot be read: {example}{problem}"
                self._daemon.log.warning(text)
