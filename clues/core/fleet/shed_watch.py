"""Keeps the record of each shed: the draw against its target."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Any, NamedTuple

from clues.core.fleet.controls import Controls
from clues.core.fleet.sheds import Cut
from clues.core.outbox import Outbox
from clues.model.actions import NoteShed, Reason, ShedRecord

NOTE_INTERVAL = 5.0  # seconds; a stop of the daemon loses at most so much of the record


class PresentDraw(NamedTuple):
    """Of a group or the cluster, now."""

    watts: float
    metered_watts: float
    built_in_watts: float
    nodes: int  # that are not known to be off

    def is_within(self, cut: Cut) -> bool:
        watts = inf if cut.max_watts is None else cut.max_watts
        return self.watts <= watts + 1e-3 and self.nodes <= (cut.max_nodes or inf)


class ShedWatch:
    def __init__(self, controls: Controls, outbox: Outbox, saved: Mapping[str, Any]) -> None:
        self._controls, self._outbox = controls, outbox
        self._saved: dict[str, list[Any]] = saved.get("shed_records", {})
        self._records = {key: ShedRecord(*fields) for key, fields in self._saved.items()}
        self._last: dict[str, tuple[Cut, PresentDraw]] = {}
        self._looked_at = controls.clock.now
        self.note_at = inf

    def look(self, usage_of: Callable[[str], PresentDraw]) -> None:
        """At the end of each step in which every host is known.

        What was seen at the last one has held until now.
        """
        clock = self._controls.clock
        seconds, self._looked_at = clock.now - self._looked_at, clock.now
        active = {cut.key: cut for cut in self._controls.sheds.in_force if cut.start <= clock.wall}
        lapsed = self._controls.sheds.take_lapsed()
        if not (active or self._records or lapsed):
            return
        for cut in lapsed:
            self._note_if_unseen(cut)
        for key, (cut, usage) in self._last.items():
            self._records[key] = _extended(self._records[key], cut, usage, seconds, clock.wall)
        news = self._records.keys() != active.keys()
        for key in self._records.keys() - active.keys():
            ended = self._records.pop(key)
            self._outbox.add(NoteShed(ended))
            self._outbox.log(Reason("shed_ended", f"the shed has ended ({ended.name})"))
        self._last = {key: (cut, usage_of(cut.group)) for key, cut in active.items()}
        for cut, usage in self._last.values():
            news |= self._take(cut, usage)
        if news or clock.now >= self.note_at:
            for record in self._records.values():
                self._outbox.add(NoteShed(record))
            self._saved = {key: list(record) for key, record in self._records.items()}
            self.note_at = clock.now + NOTE_INTERVAL if active else inf

    def _note_if_unseen(self, cut: Cut) -> None:
        """An order may have run out while the daemon was down."""
        if cut.key not in self._last:
            never_seen = ShedRecord(cut.name, cut.group, cut.start, cut.end, cut.max_watts, None)
            self._records[cut.key] = self._records.get(cut.key, never_seen)._replace(end=cut.end)
            text = f"the shed to {cut.target} ran out while clues could not watch over it"
            self._outbox.log(Reason("shed_unseen", text), warning=True)

    def _take(self, cut: Cut, usage: PresentDraw) -> bool:
        """Returns whether the target has just been met."""
        time = self._controls.clock.wall
        if cut.key not in self._records:
            self._outbox.log(
                Reason("shed_begun", f"the shed to {cut.target} by {cut.source} begins")
            )
        new = ShedRecord(cut.name, cut.group, cut.start, time, None, None)
        record = self._records.get(cut.key, new)
        just_met = record.met_at is None and usage.is_within(cut)
        if just_met:
            self._outbox.log(
                Reason("shed_met", f"{cut.target}, the target of {cut.source}, is met")
            )
        self._records[cut.key] = record._replace(
            max_watts=cut.max_watts,
            max_nodes=cut.max_nodes,
            peak_watts=max(record.peak_watts, usage.watts),
            peak_nodes=max(record.peak_nodes, usage.nodes),
            met_at=time if just_met else record.met_at,
        )
        return just_met

    def save(self) -> dict[str, Any]:
        return {"shed_records": self._saved}


def _extended(
    record: ShedRecord, cut: Cut, usage: PresentDraw, seconds: float, time: float
) -> ShedRecord:
    return record._replace(
        end=max(record.end, min(time, cut.end)),
        seconds=record.seconds + seconds,
        joules=record.joules + usage.watts * seconds,
        metered_joules=record.metered_joules + usage.metered_watts * seconds,
        built_in_joules=record.built_in_joules + usage.built_in_watts * seconds,
        seconds_over=record.seconds_over + (0 if usage.is_within(cut) else seconds),
    )
