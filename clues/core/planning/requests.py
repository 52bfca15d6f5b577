"""Jobs that were announced with `new_job`, and are not in the queue yet."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import NamedTuple, Optional

from clues.base.bitsets import ALL, NodeSet
from clues.model.jobs import Job, JobState, Shape
from clues.model.nodes import SLACK

# A node that a caller asks for in two such periods running, and that does no work in either, is
# not held for that caller again until it works, the caller falls quiet, or a day has passed.
PERIOD = 1800.0
DAY = 48


def _size(shape: Shape) -> float:
    return -1 if shape.whole_cluster else shape.slots


@dataclass(eq=False)
class Request:
    """A request whose room is not ready."""

    ticket: Optional[int]  # while its caller waits
    shape: Shape
    caller: str
    made_at: float
    nodes: NodeSet = 0
    job: Optional[Job] = None  # that came to take its place while the caller was waiting
    delayed: bool = False

    def __post_init__(self) -> None:
        self.size = _size(self.shape)


class Booking(NamedTuple):
    """One caller's requests of one shape, whose room is ready."""

    size: float
    ends: deque[float]  # when each one lapses


@dataclass
class _Habit:
    asked: NodeSet = 0
    asked_before: NodeSet = 0  # in the last period, and in vain
    barred: NodeSet = 0
    called: bool = False  # in this period


class Requests:
    def __init__(self, now: float) -> None:
        self.waiting: dict[Request, None] = {}
        self.bookings: dict[tuple[Shape, str], Booking] = {}
        self.standing_in: dict[str, Request] = {}  # by the id of their job
        self.sweep_at = inf
        self._habits: dict[str, _Habit] = {}
        self.review_at = now + PERIOD
        self._periods = 0

    def __bool__(self) -> bool:
        return bool(self.waiting or self.bookings)

    def book(self, request: Request, until: float) -> None:
        key = request.shape, request.caller
        self.bookings.setdefault(key, Booking(request.size, deque())).ends.append(until)
        self.sweep_at = min(self.sweep_at, until)

    def sweep(self, now: float, booking_time: float) -> None:
        """Drop lapsed bookings, many at a time, since each sweep means placing anew."""
        for key, (_, ends) in list(self.bookings.items()):
            while ends and ends[0] <= now:
                ends.popleft()
            if not ends:
                del self.bookings[key]
        soonest = min((ends[0] for _, ends in self.bookings.values()), default=inf)
        self.sweep_at = max(soonest, now + min(1.0, booking_time / 10))

    def hand_over(self, job: Job, runs_on: Callable[[NodeSet], bool]) -> bool:
        """Let a new job take the place of a request of its size, so that it counts once.

        Returns whether the request stands in for the job until its caller has an answer.
        """
        size = _size(job.shape)
        low, high = size - SLACK, size + SLACK
        keys = [key for key, booking in self.bookings.items() if low <= booking.size <= high]
        if keys:
            key = next((key for key in keys if key[0] == job.shape), keys[0])
            self.bookings[key].ends.popleft()
            if not self.bookings[key].ends:
                del self.bookings[key]
            return False
        free = [each for each in self.waiting if low <= each.size <= high and not each.job]
        if job.state is not JobState.QUEUED or not free:
            return False
        request = next((each for each in free if each.shape == job.shape), free[0])
        if request.ticket is None:
            del self.waiting[request]
            return False
        if job.facts.copies > 1 or not (request.shape == job.shape or runs_on(request.nodes)):
            return False  # perhaps another's job: the caller must get the nodes that it named
        request.job, self.standing_in[job.id] = job, request
        return True

    def open_to(self, caller: str) -> NodeSet:
        habit = self._habits.get(caller)
        return ~habit.barred if habit else ALL

    def note_claim(self, caller: str, nodes: NodeSet) -> None:
        habit = self._habits.setdefault(caller, _Habit())
        habit.asked, habit.called = habit.asked | nodes, True

    def review(self, now: float, worked: NodeSet) -> None:
        """End a period. One caller must not hold a cluster on for ever."""
        if now > self.review_at + PERIOD:
            self._habits.clear()
        self.review_at, self._periods = now + PERIOD, self._periods + 1
        habits, self._habits = self._habits, {}
        for caller, habit in habits.items():
            kept = habit.barred if self._periods % DAY else 0
            barred = (kept | habit.asked & habit.asked_before) & ~worked
            if habit.called:
                self._habits[caller] = _Habit(0, habit.asked & ~worked, barred)
