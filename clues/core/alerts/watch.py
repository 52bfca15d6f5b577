"""The alerts' part of a step: run the checks, bring the book up to date, and tell the hook."""

from collections.abc import Iterable, Mapping
from math import inf
from typing import Any

from clues.core.alerts import hosts
from clues.core.alerts.book import AlertBook
from clues.core.alerts.cluster import ClusterChecks
from clues.core.alerts.delivery import Delivery
from clues.core.alerts.jobs import QueueCheck
from clues.core.alerts.trouble import Subject, Trouble, Troubles
from clues.core.hosts.meters import Meters
from clues.core.hosts.table import HostTable
from clues.core.planning.planner import Planner
from clues.model.alerts import Alert, AlertCode


class AlertWatch:
    """It only looks on: no decision about a host depends on it."""

    def __init__(
        self, table: HostTable, planner: Planner, meters: Meters, saved: Mapping[str, Any]
    ) -> None:
        self._table, self._planner = table, planner
        self._book = AlertBook(table.clock, saved.get("alerts", {}))
        self._cluster = ClusterChecks(table, meters, saved.get("left_on_since", {}))
        self.delivery = Delivery(table.clock, table.outbox, saved.get("alert_hook", {}))
        self._saved_stalls: dict[str, dict[str, float]] = saved.get("stalled_jobs", {})
        self._queues: dict[str, QueueCheck] = {}
        # The subjects that the book knows of. It must be told when each is no longer found.
        self._of_host: dict[str, list[Subject]] = {}
        self._others: list[Subject] = []
        for subject in self._book.open:
            if subject.kind in hosts.HEADLINES:
                self._of_host.setdefault(subject.name, []).append(subject)
            else:
                self._others.append(subject)
        self._unlisted = list(self._of_host)  # these may have left while the daemon was down
        self._lapses: dict[str, float] = {}  # when a host's trouble ends by time alone
        self._next_lapse = inf

    def configure(self) -> None:
        table, earlier, self._queues = self._table, self._queues, {}
        for name in table.managers:
            saved = self._saved_stalls.pop(name, {})
            self._queues[name] = earlier.get(name) or QueueCheck(table, self._planner, name, saved)
        begun = (each.alert for each in self._book.alerts)
        self.delivery.configure(table.controls.settings.has_alert_hook, begun)

    def look(self) -> float:
        """Call this before the step's changes to hosts are saved. Returns when to look again."""
        self._follow_hosts()
        found = self._cluster.troubles() | self._of_the_hook()
        for queue in self._queues.values():
            found |= queue.troubles()
        self._others = self._tell_book(self._others, found)
        if news := self._book.take_news():
            for each in news:
                self._table.outbox.add(each)
            self.delivery.take(news)
        return min(self._book.next_wake, self._next_lapse, self.delivery.send_those_due())

    def open_alerts(self) -> list[Alert]:
        return [each.as_it_stands for each in self._book.alerts]

    def save(self) -> dict[str, Any]:
        return {
            "alerts": self._book.save(),
            "alert_hook": self.delivery.save(),
            "left_on_since": self._cluster.save(),
            "stalled_jobs": {name: each.reported for name, each in self._queues.items()},
        }

    def _follow_hosts(self) -> None:
        """Only those that have changed. The book keeps the time for the others."""
        table = self._table
        names = [*(host.name for host in table.unsaved), *table.forgotten, *self._take_lapsed()]
        all_listed = table.all_listed
        if all_listed:
            names += self._unlisted
            self._unlisted = []
        for name in names:
            host, known = table.named.get(name), self._of_host.pop(name, [])
            if host and host.nodes:
                found = hosts.troubles_of(host, table.clock.now, table.controls.dry_run)
                if table.clock.now < (lapse := hosts.lapses_at(host)) < inf:
                    self._lapses[name], self._next_lapse = lapse, min(lapse, self._next_lapse)
            else:
                found = {} if all_listed else dict.fromkeys(known)
            if subjects := self._tell_book(known, found):
                self._of_host[name] = subjects

    def _take_lapsed(self) -> list[str]:
        now = self._table.clock.now
        if now < self._next_lapse:
            return []
        lapsed = [name for name, time in self._lapses.items() if time <= now]
        self._lapses = {name: time for name, time in self._lapses.items() if time > now}
        self._next_lapse = min(self._lapses.values(), default=inf)
        return lapsed

    def _of_the_hook(self) -> Troubles:
        subject = Subject(AlertCode.HOOK_FAILING)
        if error := self.delivery.error:
            text = f"the alert hook fails, so alerts reach nobody: {error}"
            return {subject: Trouble(text, self._table.clock.now)}
        return {subject: None} if self.delivery.is_busy else {}

    def _tell_book(self, known: Iterable[Subject], found: Troubles) -> list[Subject]:
        """Returns the subjects that the book may still hold."""
        for subject in known:
            if subject not in found:
                self._book.clear(subject)
        for subject, trouble in found.items():
            self._book.report(subject, trouble)
        return [each for each, trouble in found.items() if trouble or each in self._book.open]
