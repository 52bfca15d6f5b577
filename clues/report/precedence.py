"""Which tariff holds where several do, and the cases in which only the admin can say.

1. One with `dates` beats one without, and fewer dates beat more: these are special days.
2. A later `from` beats an earlier one, so that a new tariff leaves the past as it was.
3. Fewer hours of the week beat more, as the night beats the whole day.
4. An earlier `until` beats a later one.

Price and CO2 are each settled among the tariffs that give them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from typing import NamedTuple, Optional

from clues.report.settings import RATES, Tariff
from clues.report.stretches import (
    FIRST_DAY,
    LAST_DAY,
    Stretch,
    days_in_force,
    divide,
    midnight,
    minutes_of_week,
    times_held,
)


class Ambiguity(NamedTuple):
    tariff: str
    key: str
    problem: str


class _Claim(NamedTuple):
    """A tariff's claim to set one rate."""

    tariff: Tariff
    value: float
    first: date
    minutes: int
    days: list[Stretch]

    @property
    def rank(self) -> tuple[float, ...]:
        dates = sum(end - start for start, end in self.days) if self.tariff.dates else float("inf")
        last = self.tariff.until or LAST_DAY
        return dates, -self.first.toordinal(), bin(self.minutes).count("1"), last.toordinal()

    def is_narrower_than(self, other: _Claim) -> bool:
        return self.minutes != other.minutes and not self.minutes & ~other.minutes


def in_order(tariffs: Iterable[Tariff], rate: str) -> list[Tariff]:
    """Those that give this rate, strongest first."""
    return [claim.tariff for claim in _claims(tariffs, rate)]


def ambiguities(tariffs: Sequence[Tariff]) -> Iterator[Ambiguity]:
    for rate in RATES:
        claims = _claims(tariffs, rate)
        for place, winner in enumerate(claims):
            for loser in claims[place + 1 :]:
                if winner.value == loser.value:
                    continue
                if _may_leave_standing(winner, loser, claims):
                    yield _old_hours(winner, loser)
                elif not _is_clear(winner, loser):
                    time = _first_clash(winner, loser, claims[:place])
                    if time is not None:
                        yield _clash(winner.tariff, loser.tariff, rate, time)


def _claims(tariffs: Iterable[Tariff], rate: str) -> list[_Claim]:
    claims = [
        _Claim(each, value, each.from_ or FIRST_DAY, minutes_of_week(each), days_in_force(each))
        for each in tariffs
        if (value := getattr(each, rate)) is not None
    ]
    return sorted(claims, key=lambda claim: claim.rank)


def _is_clear(winner: _Claim, loser: _Claim) -> bool:
    """Whether it wins by a rule, and not just because it is the shorter of two that cross."""
    if winner.tariff.dates and not loser.tariff.dates:
        return True
    if winner.tariff.dates and winner.days != loser.days:
        return not divide(winner.days, loser.days)[1]
    if winner.first != loser.first or winner.is_narrower_than(loser):
        return True
    return winner.minutes == loser.minutes and winner.days != loser.days


def _may_leave_standing(new: _Claim, old: _Claim, claims: Sequence[_Claim]) -> bool:
    """A new all-day price may be meant to end an old night price, or to be the day's beside it."""
    if new.tariff.dates or not _is_older_exception(old, new):
        return False
    older_exceptions = 0
    for other in claims:
        if _is_older_exception(other, new):
            older_exceptions |= other.minutes
        succeeds_it = old.first < other.first <= new.first and other.minutes & old.minutes
        # A new night price beside the new all-day one shows that the old night has ended.
        is_nested = other.is_narrower_than(new) or new.is_narrower_than(other)
        if succeeds_it and is_nested and not other.tariff.dates:
            return False
    # If the old ones left no hour for the new one, it can only be meant to end them.
    return older_exceptions != new.minutes


def _is_older_exception(old: _Claim, new: _Claim) -> bool:
    still_runs = old.first < new.first <= (old.tariff.until or LAST_DAY)
    return still_runs and not old.tariff.dates and old.is_narrower_than(new)


def _first_clash(one: _Claim, other: _Claim, stronger: Sequence[_Claim]) -> Optional[float]:
    """A time at which both hold, and no stronger tariff settles it."""
    zone = one.tariff.timezone
    if zone == other.tariff.timezone and not one.minutes & other.minutes:
        return None
    for days in divide(one.days, other.days)[0]:
        # Weeks repeat, so one is enough. Zones of the distant past are no guide, though.
        first = max(days[0], min(days[1] - 7, date(2024, 1, 1).toordinal()))
        week = midnight(first, zone), midnight(min(days[1], first + 7), zone)
        both, _ = divide(times_held(one.tariff, *week), times_held(other.tariff, *week))
        for claim in stronger:
            if both and not divide([days], claim.days)[1]:
                _, both = divide(both, times_held(claim.tariff, *week))
        if both:
            return both[0][0]
    return None


def _old_hours(new: _Claim, old: _Claim) -> Ambiguity:
    return Ambiguity(
        new.tariff.name,
        "from",
        f"this also covers the hours of [tariff {old.tariff.name}], which is older. If that one "
        f"ends, give it until = {new.first - timedelta(days=1)}. If it goes on, leave its hours "
        f"out of this one, or repeat it under another name with from = {new.first}",
    )


def _clash(one: Tariff, other: Tariff, rate: str, time: float) -> Ambiguity:
    local = datetime.fromtimestamp(time, one.timezone)
    when = f"{local:%Y-%m-%d}" if one.dates else f"{local:%A}s"
    zones = f" (their zones are {one.timezone} and {other.timezone})"
    return Ambiguity(
        one.name,
        rate,
        f"[tariff {other.name}] has another {rate} on {when} at {local:%H:%M}"
        f"{zones if one.timezone != other.timezone else ''}, and neither lies within the other. "
        "Keep their days, hours or dates apart, or give the newer one a `from`",
    )
