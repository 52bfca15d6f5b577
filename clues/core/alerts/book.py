"""Turns troubles into alerts, each of which begins once and ends once.

A trouble that is due waits `GATHER_TIME` more, and hosts that get the same one meanwhile share its
alert. An alert ends when all of its subjects have been well for a while.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, inf
from typing import Any, Optional

from clues.core.alerts import hosts
from clues.core.alerts.trouble import Subject, Trouble, named
from clues.core.clock import Clock
from clues.model.actions import NoteAlert
from clues.model.alerts import Alert, AlertCode

GATHER_TIME = 5.0
QUIET_TIME = 3.0


@dataclass(eq=False)
class OpenAlert:
    alert: Alert  # as it began
    names: dict[str, None] = field(default_factory=dict)  # of the subjects that still have it
    latest: Optional[Trouble] = None  # unless it is about hosts

    @property
    def as_it_stands(self) -> Alert:
        alert, latest = self.alert, self.latest
        if latest:
            return alert._replace(reason=latest.text, nodes=latest.nodes, jobs=latest.jobs)
        if alert.kind in hosts.HEADLINES and len(self.names) < len(alert.nodes):
            reason = f"{alert.reason}; this still holds for {named(self.names)}"
            return alert._replace(reason=reason, nodes=list(self.names))
        return alert


class AlertBook:
    def __init__(self, clock: Clock, saved: Mapping[str, Any]) -> None:
        self._clock = clock
        self._count: int = saved.get("count", 0)
        self._pending: dict[Subject, Trouble] = {}
        self._recovering: dict[Subject, float] = {}  # and when each will count as well
        self.open: dict[Subject, OpenAlert] = {}
        self.alerts: list[OpenAlert] = []  # the oldest first
        self.next_wake = inf
        for fields, names in saved.get("open", ()):
            self._enter(OpenAlert(Alert(*fields), dict.fromkeys(names)))
        self._saved = self._record()

    def report(self, subject: Subject, trouble: Optional[Trouble]) -> None:
        """The subject has this trouble. With None we cannot tell, so it stays open if it is."""
        if trouble is None:
            self._pending.pop(subject, None)
        elif entry := self.open.get(subject):
            self._recovering.pop(subject, None)
            if subject.kind not in hosts.HEADLINES:
                entry.latest = trouble
        else:
            due = max(trouble.due, self._clock.now)  # one that is overdue still waits for company
            if earlier := self._pending.get(subject):
                due = min(due, earlier.due)
            self._pending[subject] = trouble._replace(due=due)
            self.next_wake = min(self.next_wake, due + GATHER_TIME)

    def clear(self, subject: Subject) -> None:
        self._pending.pop(subject, None)
        entry = self.open.get(subject)
        if entry and subject not in self._recovering:
            quiet_time = max(QUIET_TIME, entry.latest.quiet_time if entry.latest else 0)
            # Whole seconds, so that thousands of hosts that recover one by one cost few saves.
            well_at = self._recovering[subject] = ceil(self._clock.now + quiet_time)
            self.next_wake = min(self.next_wake, well_at)

    def take_news(self) -> list[NoteAlert]:
        """The alerts that end and begin now."""
        if self._clock.now < self.next_wake:
            return []
        news = [NoteAlert(alert, ended=True) for alert in self._end_those_due()]
        news += [NoteAlert(alert, ended=False) for alert in self._begin_those_due()]
        begins = min((each.due for each in self._pending.values()), default=inf) + GATHER_TIME
        self.next_wake = min(begins, min(self._recovering.values(), default=inf))
        self._saved = self._record()
        return news

    def save(self) -> dict[str, Any]:
        return self._saved

    def _record(self) -> dict[str, Any]:
        alerts = [[list(each.alert), list(each.names)] for each in self.alerts]
        return {"count": self._count, "open": alerts}

    def _end_those_due(self) -> list[Alert]:
        for subject in [each for each, at in self._recovering.items() if at <= self._clock.now]:
            del self._recovering[subject], self.open.pop(subject).names[subject.name]
        ended = [each.alert for each in self.alerts if not each.names]
        self.alerts = [each for each in self.alerts if each.names]
        return ended

    def _begin_those_due(self) -> list[Alert]:
        now, begun = self._clock.now, []
        due: dict[AlertCode, dict[str, Trouble]] = {}
        for subject, trouble in self._pending.items():
            if trouble.due <= now:
                due.setdefault(subject.kind, {})[subject.name] = trouble
        for code, troubles in due.items():
            ripe = [name for name, each in troubles.items() if each.due + GATHER_TIME <= now]
            if code not in hosts.HEADLINES:
                begun += [self._begin(code, [name], troubles[name]) for name in ripe]
            elif ripe:
                names = sorted(troubles)
                together = Trouble(hosts.sentence(code, troubles), now, names)
                begun.append(self._begin(code, names, together))
        return begun

    def _begin(self, code: AlertCode, names: Sequence[str], trouble: Trouble) -> Alert:
        self._count += 1
        # The time keeps an id from coming again after the count has been lost with the state.
        identity = f"{self._clock.wall:.0f}-{self._count}"
        details = list(trouble.nodes), list(trouble.jobs), trouble.manager
        alert = Alert(identity, code.value, trouble.text, self._clock.wall, *details)
        latest = None if code in hosts.HEADLINES else trouble
        self._enter(OpenAlert(alert, dict.fromkeys(names), latest))
        return alert

    def _enter(self, entry: OpenAlert) -> None:
        self.alerts.append(entry)
        code = entry.alert.kind
        for name in entry.names:
            self._pending.pop(Subject(code, name), None)
            self.open[Subject(code, name)] = entry
