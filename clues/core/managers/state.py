"""When a manager is read, and how far its last read can be trusted."""

from math import inf
from typing import Optional

from clues.core.managers.sleeping import SLEEPING, Sleeping
from clues.core.outbox import Outbox
from clues.model.actions import Reason
from clues.model.nodes import Private
from clues.model.settings import Manager

# A read is late once it has run this long, or for a whole poll interval if that is longer.
LATE = 5.0
QUICKEST_POLL = 0.5
# A submit hook fires before its job is in the queue, so it earns a second read this much later.
AFTER_POKE = 0.3


class ManagerState:
    def __init__(self, settings: Manager) -> None:
        self.name = settings.name
        self.not_set_up = ""  # what it lacks for `sleeping = schedulable`, by its last read
        self.private = frozenset(Private)  # what it hides from users: all, until it has been read
        self.configure(settings)
        # Reads are numbered, so that a node can wait for one that has not begun yet.
        self.reads_begun = self.last_good_read = 0
        self.read_at: Optional[float] = None  # when a read last listed the nodes
        self.gap = 0.0  # between that read and the good one before it
        self.blind_until = -inf  # the end of the last time in which polls were missed
        self.error = ""  # of the last read
        self.late_at = inf  # of the read that is running
        self._began_at: Optional[float] = None
        self._ended_at = self._poked_at = -inf
        self._took = 0.0

    def configure(self, settings: Manager, dry_run: bool = False) -> None:
        self.poll_interval, self.can_drain = settings.poll_interval, settings.can_drain
        self.can_reserve = settings.can_reserve
        self._settings, self._dry_run = settings, dry_run
        self._choose_sleeping()

    def _choose_sleeping(self) -> None:
        """Until the manager is set up, its nodes are all kept on, or booted as drained ones are.

        A dry run shows what will happen once it is.
        """
        self.keeps_all_on = bool(self.not_set_up) and not self._dry_run
        mode = "drained" if self.keeps_all_on else self._settings.sleeping
        self.sleeping: Sleeping = SLEEPING[mode]
        self.hides = self._settings.can_hide and self.sleeping.picks_nodes
        self.closes_by_drain = self._settings.can_drain and not self.sleeping.drain_is_final

    def note_set_up(self, lacking: str, outbox: Outbox) -> bool:
        """Returns whether that has changed."""
        if lacking == self.not_set_up:
            return False
        self.not_set_up = lacking
        self._choose_sleeping()
        if lacking:
            outbox.log(self.set_up_warning, warning=True)
        else:
            outbox.log(Reason("set_up", f"{self.name} is now set up for sleeping nodes"))
        return True

    @property
    def set_up_warning(self) -> Reason:
        text = f"no node of {self.name} is powered off until it is set up: {self.not_set_up}"
        return Reason("not_set_up", text)

    @property
    def no_drain_warning(self) -> str:
        return f"{self.name} has no drain script, so a job can start just before a power-off"

    def failing(self, now: float) -> bool:
        return bool(self.error) or now >= self.late_at

    def nodes_unreadable(self, now: float) -> bool:
        return now >= self.late_at or (bool(self.error) and self.read_at != self._ended_at)

    def why_stale(self, now: float) -> str:
        """Why none of this manager's nodes may be powered off, if that is so."""
        if self.error:
            return f"{self.name} cannot be read"
        if self.read_at is None:
            return f"{self.name} has not been read yet"
        return f"a read of {self.name} is late" if now >= self.late_at else ""

    def poke(self, now: float) -> None:
        """Something is about to change, so read soon."""
        self._poked_at = now

    def next_read(self, awaited: bool, hurry: bool) -> float:
        """`awaited`: a host cannot go on without a read. `hurry`: one is about to change."""
        if self._began_at is not None:
            return inf
        if awaited and not self.error:
            return -inf
        interval, took = self.poll_interval, self._took
        # However urgent things are, the manager is left in peace for most of the time.
        shortest = min(interval, max(QUICKEST_POLL, 2 * took))
        if awaited or hurry:
            interval = shortest
        began = self._ended_at - took
        due = max(began + interval, self._ended_at + min(interval, took) / 2)
        if self._poked_at + AFTER_POKE > began:
            wanted = self._poked_at + (AFTER_POKE if self._poked_at <= began else 0)
            due = min(due, max(wanted, self._ended_at + min(shortest, max(0.05, took))))
        return due

    def begin_read(self, now: float) -> None:
        self.reads_begun += 1
        self._began_at, self.late_at = now, now + max(LATE, self.poll_interval)

    def end_read(self, now: float, error: str, outbox: Outbox, listed_nodes: bool) -> None:
        if error and not self.error:
            text = f"{self.name} cannot be read, so none of its nodes is powered off: {error}"
            outbox.log(Reason("read_failed", text), warning=True)
        elif self.error and not error:
            outbox.log(Reason("read_again", f"{self.name} can be read again"))
        if listed_nodes:
            if self.read_at is None and not self.can_drain:
                outbox.log(Reason("no_drain", self.no_drain_warning), warning=True)
            self.gap = inf if self.read_at is None else now - self.read_at
            if self.gap > 3 * max(LATE, self.poll_interval):
                self.blind_until = now
            self.read_at, self.last_good_read = now, self.reads_begun
        self._took = 0 if self._began_at is None else now - self._began_at
        self.error, self._ended_at, self._began_at, self.late_at = error, now, None, inf
