"""How soon each user will submit a job.

People submit in sessions, and scripts in rhythms. So a user's rate is the site's rate for users
whose last event was of that kind and age, corrected in turn for three things: how that age compares
with the user's last pause, how long their last job ran, and their own habit. Those who have been
quiet for a while follow the hour of the week too.
"""

from collections.abc import Mapping
from math import inf
from operator import itemgetter
from typing import Any

from clues.core.policy.adaptive.sizes import SITE_SAMPLES, USER_SAMPLES, Mix, Sample, Samples
from clues.core.policy.adaptive.tallies import Tallies, Tally, amount, band

MOST_USERS = 256  # those heard from longest ago are forgotten

# Ages, as bands. Past the first a user follows the clock, then the site's sizes, then is anyone.
IN_SESSION, IN_CHARACTER, ACTIVE = 2, 5, 7
OWN_SHARE = 0.8  # of a user's jobs are like their last ones, and the rest like the site's
FLOOD = 3  # only so many jobs of one user's burst count as the site's
# A job that comes during a boot is spared some of its wait.
HEAD_START = 0.07

SITE_PRIOR, USER_PRIOR = 5.0, 2.0
PRIOR_STEPS = 20  # until more is known, a job is expected in about this many boot times
HOUR = 3600

SUBMITTED, ONE_ENDED, ALL_ENDED = range(3)
_BASE, _RHYTHM, _LAST_RUN, _ANYONE, _DAY, _WEEK = range(6)


# A user, their jobs a second at present and once a node that is booted now is up, and their sizes.
JobSource = tuple[str, float, float, Mix]


class _User:
    def __init__(self, saved: Mapping[str, Any]) -> None:
        self.at = amount(saved.get("at", 0))  # of the last event
        self.kind = range(3)[saved.get("kind", SUBMITTED)]
        self.last_run = int(saved.get("last_run", 0))
        self.pauses = [int(saved.get("pauses", (0, 0, 0))[kind]) for kind in range(3)]
        self.habit = Tallies(saved.get("habit", ()))
        self.samples = Samples(USER_SAMPLES, saved.get("samples", ()))
        self.streak = 0  # submissions in quick succession
        self.age = ACTIVE + 1
        self.since = self.until = 0.0  # of this age
        self.rate = self.later = 0.0
        self.bets: list[tuple[Tally, float]] = []  # what each tally expects in a second

    def save(self) -> dict[str, Any]:
        return {
            "at": self.at,
            "kind": self.kind,
            "last_run": self.last_run,
            "pauses": list(self.pauses),
            "habit": self.habit.save(),
            "samples": self.samples.save(),
        }


class Arrivals:
    def __init__(self, step: float, now: float, saved: Mapping[str, Any]) -> None:
        self._step = step
        self._tallies = Tallies(saved.get("tallies", ()))
        self._samples = Samples(SITE_SAMPLES, saved.get("samples", ()))
        self._users = {name: _User(user) for name, user in saved.get("users", ())}
        self._active: dict[str, _User] = {}
        self._quiet_rate = 0.0  # of all who follow the clock, before it is applied
        self._next_ageing = inf  # no user passes into another band of age before this
        self._resume(now)

    @property
    def active(self) -> int:
        """Users."""
        return len(self._active)

    def submitted(self, name: str, sample: Sample, now: float) -> None:
        user = self._user(name, now)
        if user.age <= ACTIVE:
            for tally, _ in user.bets:
                tally.seen += 1
            user.pauses[user.kind] = user.age
        else:
            self._tallies[_ANYONE,].seen += 1
        if user.age > IN_SESSION:
            for tally in self._hours(now):
                tally.seen += 1
        in_burst = user.kind == SUBMITTED and now - user.at < self._step / 2
        user.streak = user.streak + 1 if in_burst else 0
        user.samples.add(sample)
        if user.streak < FLOOD:
            self._samples.add(sample)
        self._touch(name, user, SUBMITTED, now)

    def ended(self, name: str, ran: float, has_more: bool, now: float) -> None:
        user = self._user(name, now)
        user.last_run = min(7, band(4 * ran, self._step) * 2 // 3)
        self._touch(name, user, ONE_ENDED if has_more else ALL_ENDED, now)

    def sources(self, now: float, most: int) -> tuple[list[JobSource], float]:
        """Where jobs are expected from, with "" for anyone, and when that next changes much.

        Only the `most` likeliest users are told apart.
        """
        self._advance(now)
        day, week = self._hours(now + self._step)
        clock = (week.seen + SITE_PRIOR * day.ratio(SITE_PRIOR)) / (week.expected + SITE_PRIOR)
        anyone = self._tallies[_ANYONE,]
        quiet_rate = (anyone.seen + 1) / (anyone.expected + PRIOR_STEPS * self._step)
        shared = shared_later = quiet_rate * clock
        sources, changes_at = [], inf
        for name, user in self._active.items():
            rate, later = user.rate, user.later
            if user.age > IN_SESSION:
                quiet_rate += rate
                rate = later = rate * clock
            elif user.until < changes_at:
                changes_at = user.until
            if user.age <= IN_CHARACTER and (mix := user.samples.latest()):
                sources.append((name, rate * OWN_SHARE, later * OWN_SHARE, mix))
                rate, later = rate * (1 - OWN_SHARE), later * (1 - OWN_SHARE)
            shared += rate
            shared_later += later
        self._quiet_rate = quiet_rate
        if len(sources) > most:
            sources.sort(key=itemgetter(1), reverse=True)
            shared += sum(each[1] for each in sources[most:])
            shared_later += sum(each[2] for each in sources[most:])
            del sources[most:]
        sources.append(("", shared, shared_later, self._samples.typical(self._step)))
        return sources, changes_at

    def fade(self, kept: float) -> None:
        self._tallies.fade(kept)
        for user in self._users.values():
            user.habit.fade(kept)

    def save(self) -> dict[str, Any]:
        return {
            "tallies": self._tallies.save(),
            "samples": self._samples.save(),
            "users": [[name, user.save()] for name, user in self._users.items()],
        }

    def _hours(self, time: float) -> tuple[Tally, Tally]:
        hour = int(time // HOUR)
        return self._tallies[_DAY, hour % 24], self._tallies[_WEEK, hour % 168]

    def _user(self, name: str, now: float) -> _User:
        """With the wait up to now booked."""
        self._advance(now)
        user = self._users.pop(name, None) or _User({})
        self._users[name] = user
        if len(self._users) > MOST_USERS:
            oldest = next(iter(self._users))
            del self._users[oldest]
            self._active.pop(oldest, None)
        _book(user, now)
        return user

    def _touch(self, name: str, user: _User, kind: int, now: float) -> None:
        user.at, user.kind = now, kind
        self._active[name] = user
        self._enter(user, 0, now)

    def _resume(self, now: float) -> None:
        """Nothing is learned from time that was not watched: a restart, or a jump of the clock."""
        self._now = now
        self._active = dict(self._users)
        for name, user in self._users.items():
            user.at = min(user.at, now)
            self._enter(user, band(now - user.at, self._step), now)
            if user.age > ACTIVE:
                del self._active[name]

    def _advance(self, now: float) -> None:
        seconds = now - self._now
        if not 0 <= seconds <= 2 * HOUR:
            self._resume(now)
        elif seconds:
            self._tallies[_ANYONE,].expected += seconds
            for tally in self._hours(self._now):
                tally.expected += self._quiet_rate * seconds
            self._now = now
            if now < self._next_ageing:
                return
            for name, user in [item for item in self._active.items() if item[1].until <= now]:
                while user.until <= now:
                    _book(user, user.until)
                    self._enter(user, user.age + 1, user.until)
                if user.age > ACTIVE:
                    del self._active[name]
            self._next_ageing = min([user.until for user in self._active.values()], default=inf)

    def _enter(self, user: _User, age: int, now: float) -> None:
        user.age, user.since = age, now
        if age > ACTIVE:
            user.until, user.bets = inf, []
            return
        user.until = user.at + self._step * (1 << age)
        self._next_ageing = min(self._next_ageing, user.until)
        user.rate, user.bets = self._rate(user, age)
        user.later = user.rate if age else self._rate(user, 1)[0] + HEAD_START * user.rate

    def _rate(self, user: _User, age: int) -> tuple[float, list[tuple[Tally, float]]]:
        tallies, kind, stage = self._tallies, user.kind, (age > 0) + (age > 3)
        base = tallies[_BASE, kind, age]
        rate = (base.seen + 0.5) / (base.expected + PRIOR_STEPS * self._step)
        bets = [(base, 1.0)]
        overdue = max(-3, min(3, age - user.pauses[kind]))
        for tally, prior in (
            (tallies[_RHYTHM, kind, stage, overdue], SITE_PRIOR),
            (tallies[_LAST_RUN, kind, stage, user.last_run], SITE_PRIOR),
            (user.habit[kind, stage], USER_PRIOR),
        ):
            bets.append((tally, rate))
            rate *= tally.ratio(prior)
        return rate, bets


def _book(user: _User, now: float) -> None:
    for tally, rate in user.bets:
        tally.expected += rate * (now - user.since)
    user.since = now
