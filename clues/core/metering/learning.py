"""A host's usual watts, from its believed readings."""

from array import array
from collections.abc import Sequence
from typing import Optional

from clues.core.metering.activity import Activity, Load
from clues.model.nodes import State
from clues.model.watts import Measured

_RECENT = 15  # readings from which the idle and the off draw are taken
_MEAN_OF = 200  # about so many readings make up the means of busy and booting
_PEAK_DECAY = 1e-4  # for each busy reading: at one a minute, half in five days
_SAVED_WEIGHT = 3  # a figure from before a restart counts as so many readings


class _Mean:
    __slots__ = ("count", "watts")

    def __init__(self, watts: Optional[float]) -> None:
        self.watts, self.count = watts, 0 if watts is None else _SAVED_WEIGHT

    def add(self, watts: float) -> None:
        self.count = min(_MEAN_OF, self.count + 1)
        before = self.watts or 0
        self.watts = before + (watts - before) / self.count


class Learning:
    __slots__ = ("_boot", "_busy", "_idle", "_last_busy", "_off", "_peak", "_unconfirmed")

    def __init__(self, known: Measured) -> None:
        self._idle, self._off, self._last_busy = map(_readings, (known.idle, known.off, known.busy))
        self._busy, self._boot, self._peak = _Mean(known.busy), _Mean(known.boot), known.peak
        # An idle reading and its time. A job may have begun that the manager had yet to show.
        self._unconfirmed: Optional[tuple[float, float]] = None

    def add(self, watts: float, activity: Activity, now: float, seen_until: float) -> None:
        load = activity.load
        if load is Load.IDLE:
            if self._unconfirmed and self._unconfirmed[1] <= seen_until:
                self.end_activity(job_follows=False)
            self._unconfirmed = self._unconfirmed or (watts, now)
        elif load is Load.OFF:
            _keep(self._off, watts, _RECENT)
        elif load is Load.BUSY:
            self._add_busy(watts)
        elif activity.state is State.BOOTING:
            self._boot.add(watts)

    def end_activity(self, job_follows: bool) -> None:
        if self._unconfirmed and not job_follows:
            _keep(self._idle, self._unconfirmed[0], _RECENT)
        self._unconfirmed = None

    def _add_busy(self, watts: float) -> None:
        """One wild reading must not set the peak, so that goes by the middle of the last three."""
        settled = len(self._last_busy) == 3
        _keep(self._last_busy, watts, 3)
        kept_up = sorted(self._last_busy)[(len(self._last_busy) - 1) // 2]
        peak = self._peak if settled and self._peak else kept_up
        self._peak = max(kept_up, peak - (peak - kept_up) * _PEAK_DECAY)
        self._busy.add(min(watts, 2 * self._peak))

    def figures(self) -> Measured:
        busy, peak = self._busy.watts, self._peak
        found = busy, _typical(self._idle), _typical(self._off), self._boot.watts
        highest = max(peak or 0, busy or 0) or None
        return Measured(*[None if each is None else round(each, 1) for each in (*found, highest)])


def _readings(known: Optional[float]) -> "array[float]":
    return array("f", [] if known is None else [known] * _SAVED_WEIGHT)


def _keep(readings: "array[float]", watts: float, most: int) -> None:
    readings.append(watts)
    del readings[:-most]


def _typical(readings: Sequence[float]) -> Optional[float]:
    """The mean of the middle half."""
    if not readings:
        return None
    cut = (len(readings) + 1) // 4
    middle = sorted(readings)[cut : len(readings) - cut]
    return sum(middle) / len(middle)


def differs(new: Measured, old: Measured, share: float) -> bool:
    """Whether a figure has come or gone, or has moved by more than this share and a little."""
    for mine, theirs in zip(new, old):
        if (mine is None) != (theirs is None):
            return True
        if mine is not None and theirs is not None and abs(mine - theirs) > share * theirs + 0.5:
            return True
    return False
