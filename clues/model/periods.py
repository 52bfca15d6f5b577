"""The times at which a schedule or a tariff holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from typing import Optional

_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Weekly:
    """Hours of certain days. Those whose end is not after their start run into the next day."""

    name: str
    days: frozenset[int] = frozenset(range(7))  # on which it starts; Monday is 0
    hours: tuple[int, int] = (0, 1440)  # start and end, in minutes after local midnight
    timezone: tzinfo = timezone.utc
    from_: Optional[date] = None  # the key `from`: the first day on which it starts
    until: Optional[date] = None  # and the last
    dates: tuple[tuple[date, date], ...] = ()  # if any, it starts only within these, ends included

    def periods(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        """Those that reach into this stretch, whole and in order, by the local clock."""
        day = datetime.fromtimestamp(start, self.timezone).date() - _DAY
        last = datetime.fromtimestamp(end, self.timezone).date()
        opens, closes = self.hours
        closes += 1440 if closes <= opens else 0
        while day <= last:
            if self.starts_on(day):
                midnight = datetime.combine(day, time(), self.timezone)
                begins = (midnight + timedelta(minutes=opens)).timestamp()
                ends = (midnight + timedelta(minutes=closes)).timestamp()
                if ends > start and begins < end:
                    yield begins, ends
            day += _DAY

    def starts_on(self, day: date) -> bool:
        if day.weekday() not in self.days or not (self.from_ or day) <= day <= (self.until or day):
            return False
        return not self.dates or any(first <= day <= last for first, last in self.dates)
