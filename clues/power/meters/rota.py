"""Whose meter is read when, and how patiently. There is no clock and no thread in here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Optional

from clues.power.bmc import LoginPaused, LoginRefused
from clues.power.driver import PowerError
from clues.power.meters.meter import Errand, NoMeter, NoReading, PowerMeter

TRIES_BEFORE_REST = 3
_SHORT_REST, _LONG_REST = 8, 60  # the most turns that a host sits out
_MOST_BEHIND = 1  # seconds of missed turns that are made up for
_PROMPT_CONNECT, _PROMPT_ANSWER = 0.5, 5  # seconds


class Lane(Enum):
    """Each has workers of its own, so that dead BMCs hold up only each other."""

    PROMPT = "it answered quickly last time, or has not been asked yet"
    SLOW = "it is slow, or has just failed to answer"
    SILENT = "it has failed to answer several times"


class MeteredHost:
    """A host's meter, and how it has behaved."""

    __slots__ = (
        "_failures",
        "_misses",
        "_rest",
        "_took",
        "bmc",
        "lacks_meter",
        "meter",
        "name",
        "starts_programs",
        "waiting",
    )

    def __init__(self, name: str) -> None:
        self.name = name
        self.meter: Optional[PowerMeter] = None  # None once the host is no longer read
        self.starts_programs = False
        self.bmc = name  # the same for hosts that share a BMC
        self.waiting = False  # a reading is queued or under way
        self.lacks_meter = False
        self._took: Optional[float] = None  # its slowest recent reading
        self._failures = 0
        self._misses = 0  # tries in a row that ended in a timeout
        self._rest = 0

    @property
    def lane(self) -> Lane:
        if self._misses >= TRIES_BEFORE_REST:
            return Lane.SILENT
        return Lane.SLOW if self._misses or (self._took or 0) > _PROMPT_ANSWER else Lane.PROMPT

    @property
    def has_just_given_up(self) -> bool:
        return self._failures == TRIES_BEFORE_REST

    def errand(self) -> Errand:
        """Thousands of BMCs can die at once, so a prompt one gets little time to spare."""
        if self.lane is not Lane.PROMPT:
            return Errand()
        usual = _PROMPT_ANSWER if self._took is None else 1 + 2 * self._took
        return Errand(usual, _PROMPT_CONNECT)

    def takes_turn(self) -> bool:
        if self._rest:
            self._rest -= 1
            return False
        return not self.waiting

    def wake(self) -> None:
        """Something has changed that could mend its meter."""
        self._failures = self._rest = 0

    def was_hurried(self, error: Exception, seconds: float) -> bool:
        """Whether it may have failed only for lack of time. If so it moves to the slow lane."""
        if self.lane is Lane.PROMPT and _is_timeout(error, seconds):
            self._misses = 1
            return True
        return False

    def note_reading(self, seconds: float) -> None:
        self._took = max(seconds, 0.8 * (self._took or 0))
        self._failures = self._misses = self._rest = 0
        self.lacks_meter = False

    def note_failure(self, error: Exception, seconds: float) -> None:
        is_slow = _is_timeout(error, seconds) or seconds > _PROMPT_ANSWER
        self._misses = self._misses + 1 if is_slow else 0
        self._failures += 1
        self.lacks_meter = isinstance(error, NoMeter)
        if self.lacks_meter:
            self._rest = _LONG_REST
        elif isinstance(error, (LoginRefused, LoginPaused)):
            self._rest = 0  # the driver holds back the old password, and tries a new one at once
        elif self._failures >= TRIES_BEFORE_REST:
            # Any other failure could be a refused login that we cannot recognise, as in a script.
            has_read = self._took is not None
            is_harmless = _is_unreachable(error) or (has_read and isinstance(error, NoReading))
            doubled = 2 ** min(self._failures - TRIES_BEFORE_REST, 10)
            self._rest = min(doubled, _SHORT_REST if is_harmless else _LONG_REST)


def _is_unreachable(error: Exception) -> bool:
    return isinstance(error, PowerError) and error.unreachable


def _is_timeout(error: Exception, seconds: float) -> bool:
    return _is_unreachable(error) and seconds >= _PROMPT_CONNECT


class Rota:
    """Gives each host a turn in every interval, in order and evenly spaced."""

    def __init__(self, now: float) -> None:
        self.next_at = now
        self._hosts: Sequence[MeteredHost] = ()
        self._next = 0
        self._step = 0.0

    def arrange(self, hosts: Sequence[MeteredHost], interval: float, now: float) -> None:
        """The round goes on from where it was, so that frequent changes leave nobody out."""
        places = {host: place for place, host in enumerate(hosts)}
        to_come = (places[host] for host in self._hosts[self._next :] if host in places)
        self._next = next(to_come, 0)
        self._hosts, self._step = hosts, interval / len(hosts)
        self.next_at = min(self.next_at, now + self._step)

    def due(self, now: float) -> Iterator[MeteredHost]:
        """After a stall it goes on at the usual pace, and does not rush through what it missed."""
        self.next_at = max(self.next_at, now - _MOST_BEHIND)
        for _ in self._hosts:
            if self.next_at > now:
                return
            host = self._hosts[self._next]
            self._next = (self._next + 1) % len(self._hosts)
            self.next_at += self._step
            if host.takes_turn():
                yield host
        self.next_at = max(self.next_at, now)
