"""Hands each beginning and end to the alert hook, and tries again until the hook has succeeded.

The notices of one code go one at a time and in order. Those of another code do not wait for them,
so a hook that hangs on one kind of alert still passes on the others. A notice is saved until the
hook has taken it, so one that was under way when the daemon died is sent again.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any

from clues.core.clock import Clock
from clues.core.outbox import Outbox
from clues.model.actions import NoteAlert, Reason, SendAlert
from clues.model.alerts import Alert, AlertCode
from clues.model.events import AlertSent

FIRST_RETRY = 10.0  # it doubles with each failure
LONGEST_RETRY = 600.0
MOST_WAITING = 200  # notices of one code


@dataclass
class _Lane:
    notices: list[SendAlert] = field(default_factory=list)
    send_at: float = -inf  # for the first of them; inf while the hook runs
    pause: float = 0  # before the last retry
    error: str = ""


class Delivery:
    def __init__(self, clock: Clock, outbox: Outbox, saved: Mapping[str, Any]) -> None:
        self._clock, self._outbox = clock, outbox
        self._has_hook = False
        self._announced: set[str] = set(saved.get("announced", ()))  # the ids whose end is owed
        self._lanes: dict[str, _Lane] = {}  # by code; none is empty
        for fields, ended, time in saved.get("waiting", ()):
            self._queue(SendAlert(Alert(*fields), ended, time))
        self._saved = self._record()

    @property
    def error(self) -> str:
        return next((lane.error for lane in self._lanes.values() if lane.error), "")

    @property
    def is_busy(self) -> bool:
        return bool(self._lanes)

    def configure(self, has_hook: bool, open_alerts: Iterable[Alert]) -> None:
        """A new hook is told of the alerts that are open. One that failed may have been mended."""
        self._has_hook = has_hook
        for code, lane in list(self._lanes.items()):
            is_running = lane.send_at == inf
            if not has_hook:
                del lane.notices[1:]
                if not is_running:
                    del self._lanes[code]
            elif not is_running:
                lane.send_at = -inf
        if not has_hook:
            self._announced.clear()
        for alert in open_alerts:
            self._take(NoteAlert(alert, ended=False))
        self._saved = self._record()

    def take(self, news: Iterable[NoteAlert]) -> None:
        for each in news:
            self._take(each)
        self._saved = self._record()

    def _take(self, news: NoteAlert) -> None:
        alert, announced = news.alert, news.alert.id in self._announced
        is_for_hook = self._has_hook and alert.kind is not AlertCode.HOOK_FAILING
        if news.ended and announced:
            self._announced.remove(alert.id)
            self._queue(SendAlert(alert, True, self._clock.wall))
        elif is_for_hook and not (news.ended or announced):
            self._announced.add(alert.id)
            self._queue(SendAlert(alert, False, alert.since))

    def _queue(self, notice: SendAlert) -> None:
        notices = self._lanes.setdefault(notice.alert.code, _Lane()).notices
        notices.append(notice)
        if len(notices) > MOST_WAITING:
            self._drop_one_that_is_over(notices)

    def _drop_one_that_is_over(self, notices: list[SendAlert]) -> None:
        """Its beginning and its end go together, so that the hook never gets half of a story."""
        over = {each.alert.id for each in notices if each.ended}
        unsent = (each for each in notices[1:] if not each.ended and each.alert.id in over)
        if dropped := next(unsent, None):
            notices[:] = [each for each in notices if each.alert.id != dropped.alert.id]
            self._warn(
                f"too many alerts wait for the alert hook, so it will miss {_about(dropped)}"
            )

    def hook_ended(self, event: AlertSent) -> None:
        lane, now = self._lanes[event.code], self._clock.now
        notice = lane.notices[0]
        if event.error and self._has_hook:
            if event.error != lane.error:
                text = f"the alert hook failed, and will be run again for {_about(notice)}"
                self._warn(f"{text}: {event.error}")
            lane.error = event.error
            lane.pause = min(LONGEST_RETRY, max(FIRST_RETRY, 2 * lane.pause))
            lane.send_at = now + lane.pause
            return
        if lane.notices[1:]:
            self._lanes[event.code] = _Lane(lane.notices[1:])
        else:
            del self._lanes[event.code]
        self._saved = self._record()

    def send_those_due(self) -> float:
        """Returns when the next one will be due."""
        for lane in self._lanes.values():
            if lane.send_at <= self._clock.now:
                lane.send_at = inf
                self._outbox.add(lane.notices[0])
        return min((lane.send_at for lane in self._lanes.values()), default=inf)

    def save(self) -> dict[str, Any]:
        return self._saved

    def _record(self) -> dict[str, Any]:
        notices = (notice for lane in self._lanes.values() for notice in lane.notices)
        waiting = [[list(each.alert), each.ended, each.time] for each in notices]
        return {"announced": sorted(self._announced), "waiting": waiting}

    def _warn(self, text: str) -> None:
        self._outbox.log(Reason("alert_hook_failed", text), warning=True)


def _about(notice: SendAlert) -> str:
    return f"{'the end of ' if notice.ended else ''}alert {notice.alert.id} ({notice.alert.code})"
