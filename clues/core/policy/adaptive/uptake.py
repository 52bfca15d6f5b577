"""How many empty nodes the jobs of the next boot time will take, going by how busy it has been.

This asks nothing of users or sizes. It watches the number of free nodes fall, and so it sees what
a forecast of single jobs misses: bursts of small jobs, and the room that jobs really find beside
others. Its rates are those of all times, corrected in turn for the jobs of the last half hour and
of the last few minutes.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from math import exp, inf, log
from typing import Any

from clues.core.policy.adaptive.tallies import Tallies

SLOW, FAST = 8.0, 1.0  # boot times over which submissions are counted
PRIOR_STEPS = 20  # boot times without a job, with which every rate begins
UNWATCHED = 7200.0  # so long between two looks means a restart, or a jump of the clock
PRIOR_JOBS = 30.0  # that it takes to believe in a rate of its own for one depth
PRIOR_SCALE = 10.0  # and in a factor for all depths
SHALLOW = 4  # deeper bursts are few and large, and must not decide that factor
STALE = 0.03  # the rates are worked out again once there is this much more to go by
_EXACT_BITS = 3  # larger depths are rounded up to so many binary digits
_WATCHED, _FREE, _SLOW, _FAST = range(4)

_State = tuple[int, int]  # the bands of the slow and the fast count


class _RecentJobs:
    """A count of submissions that fades away."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._count, self._at = seconds, 0.0, -inf

    def _faded(self, now: float) -> float:
        return self._count * exp(min(0, self._at - now) / self._seconds)

    def add(self, jobs: float, now: float) -> None:
        self._count, self._at = self._faded(now) + jobs, now

    def band(self, now: float) -> tuple[int, float]:
        """And when it will fall into the next."""
        count = self._faded(now)
        band = int(count + 1).bit_length() - 1
        if not band:
            return 0, inf
        return band, now + self._seconds * (log(count / ((1 << band) - 1)) + 0.01)


class Uptake:
    def __init__(self, step: float, saved: Iterable[Any] = ()) -> None:
        self._step = step
        # Seconds by state and by free nodes; jobs by depth, and by the slow or the fast band.
        self.tallies = Tallies(saved)
        for kind, *key in self.tallies:
            if len(key) != (1 if kind == _FREE else 2) or (kind >= _SLOW and key[1] < 1):
                raise ValueError(key)
        self._slow, self._fast = _RecentJobs(SLOW * step), _RecentJobs(FAST * step)
        self._past: deque[tuple[float, _State, int]] = deque()  # since when, and the free nodes
        self._looked_at = -inf
        self._started = 0  # jobs, since then
        self._rates: dict[_State, Mapping[int, float]] = {}
        self._factors: dict[tuple[int, int], dict[int, float]] = {}
        self._base: dict[int, float] = {}
        self._jobs_to_go = self._seconds_to_go = 0.0  # until those are stale

    def submitted(self, jobs: int, now: float) -> None:
        self._slow.add(jobs, now)
        self._fast.add(jobs, now)

    def started(self) -> None:
        self._started += 1

    def look(self, free: int, now: float) -> float:
        """Returns when the state will next change by itself."""
        past, seconds, self._looked_at = self._past, now - self._looked_at, now
        if not 0 <= seconds <= UNWATCHED:
            past.clear()
        elif past[-1][2]:
            _, state, were_free = past[-1]
            self.tallies[(_WATCHED, *state)].expected += seconds
            self.tallies[_FREE, _rounded(were_free)].expected += seconds
            self._seconds_to_go -= seconds
        while len(past) > 1 and past[1][0] <= now - self._step:
            past.popleft()
        if self._started:
            self._learn(free, now)
        (slow, slow_until), (fast, fast_until) = self._slow.band(now), self._fast.band(now)
        if not past or past[-1][1:] != ((slow, fast), free):
            if past and past[-1][0] == now:
                past.pop()
            past.append((now, (slow, fast), free))
        return min(slow_until, fast_until)

    def _learn(self, free: int, now: float) -> None:
        """At each moment of the last boot time, it took so many warm nodes to serve these jobs."""
        jobs, self._started, until = self._started, 0, now
        for since, (slow, fast), were_free in reversed(self._past):
            if were_free > free:
                depth = _rounded(were_free - free)
                share = (until - max(since, now - self._step)) / self._step
                self.tallies[_SLOW, slow, depth].seen += jobs * share
                self.tallies[_FAST, fast, depth].seen += jobs * share
                self._jobs_to_go -= jobs * share
            until = since

    def rates(self) -> Mapping[int, float]:
        """Jobs a second, by the empty nodes that they will need, in the state last looked at."""
        if self._jobs_to_go < 0 or self._seconds_to_go < 0:
            self._fit()
        state = self._past[-1][1]
        if state not in self._rates:
            slow, fast = (self._factors.get(key, {}) for key in zip((_SLOW, _FAST), state))
            self._rates[state] = {
                depth: rate * slow.get(depth, 1) * fast.get(depth, 1)
                for depth, rate in self._base.items()
            }
        return self._rates[state]

    def _fit(self) -> None:
        watched: dict[_State, float] = {}
        by_free: dict[int, float] = {}
        seen: defaultdict[tuple[int, int], dict[int, float]] = defaultdict(dict)
        jobs: defaultdict[int, float] = defaultdict(float)
        for (kind, *key), tally in self.tallies.items():
            if kind == _WATCHED:
                watched[key[0], key[1]] = tally.expected
            elif kind == _FREE:
                by_free[key[0]] = tally.expected
            else:
                seen[kind, key[0]][key[1]] = tally.seen
                jobs[key[1]] += tally.seen * (kind == _SLOW)
        unknown = PRIOR_STEPS * self._step
        seconds = sum(watched.values()) + unknown
        # A depth could be seen only while so many nodes were free.
        self._base = {
            depth: count / (unknown + sum(time for free, time in by_free.items() if free >= depth))
            for depth, count in jobs.items()
        }
        self._rates, self._factors = {}, {}
        for place, kind in enumerate((_SLOW, _FAST)):
            expected: defaultdict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
            for state, time in watched.items():
                before = self._factors[_SLOW, state[0]] if place else {}
                for depth, count in jobs.items():
                    expected[state[place]][depth] += count * time / seconds * before.get(depth, 1)
            for band in {state[place] for state in watched}:
                self._factors[kind, band] = _factors(seen[kind, band], expected[band])
        self._jobs_to_go, self._seconds_to_go = STALE * sum(jobs.values()), STALE * seconds


def _factors(seen: Mapping[int, float], expected: Mapping[int, float]) -> dict[int, float]:
    def shallow(jobs: Mapping[int, float]) -> float:
        return sum(count * min(1, SHALLOW / depth) ** 2 for depth, count in jobs.items())

    scale = (shallow(seen) + PRIOR_SCALE) / (shallow(expected) + PRIOR_SCALE)
    return {
        depth: (seen.get(depth, 0) + PRIOR_JOBS * scale) / (count + PRIOR_JOBS)
        for depth, count in expected.items()
    }


def _rounded(nodes: int) -> int:
    dropped = max(0, nodes.bit_length() - _EXACT_BITS)
    return -(-nodes >> dropped) << dropped
