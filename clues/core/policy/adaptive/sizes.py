"""What the next job will ask for, going by the last ones."""

from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from math import ceil, inf, log2
from typing import Any, NamedTuple, Optional

from clues.core.policy.adaptive.leftovers import EMPTY_NODES, Leftovers, Piece
from clues.core.policy.adaptive.tallies import amount, band
from clues.model.nodes import SLACK

USER_SAMPLES = 16
USER_WEIGHTS = [0.85**age for age in range(USER_SAMPLES)]  # the latest sample's comes first
SITE_SAMPLES = 500


class Sample(NamedTuple):
    depth: float  # the warm nodes that it took to start this job at once, in its burst
    nodes: float
    walltime: float  # roughly; 0 is unknown
    piece: Piece = EMPTY_NODES


def empty_nodes(depth: float, beside: float) -> int:
    """How many it takes, if so many nodes' worth is left `beside` running jobs."""
    return ceil(depth - beside - SLACK / 10)


class Burst:
    """Nodes cannot be replaced faster than they boot, so jobs in quick succession add up."""

    def __init__(self) -> None:
        self._taken = 0.0
        self._lows: deque[tuple[float, float]] = deque()  # rising levels, and when each was left

    def take(self, nodes: float, now: float, window: float) -> float:
        """Returns the most that was taken, less what came back, since a moment in the window."""
        lows = self._lows
        while lows and lows[-1][1] >= self._taken:
            lows.pop()
        lows.append((now, self._taken))
        while not now - window < lows[0][0] <= now:
            lows.popleft()
        self._taken += nodes
        return round(self._taken - lows[0][1], 3)

    def give_back(self, nodes: float) -> None:
        self._taken -= nodes


class Mix:
    """Samples, each with its share of all jobs."""

    def __init__(self, weights: Mapping[Sample, float]) -> None:
        total = sum(weights.values())
        self._shares = [
            (depth, nodes, walltime or inf, piece, weight / total)
            for (depth, nodes, walltime, piece), weight in sorted(weights.items())
        ]
        # With the deepest sample of each, which comes last.
        self._pieces = {each.piece: each.depth for each in sorted(weights) if each.piece.share}
        self._walltimes = sorted({each[2] for each in self._shares})
        self._most = max((ceil(sample.depth) for sample in weights), default=0)
        self._startable: dict[int, float] = {}
        self._basis: object = None

    def startable(
        self, free: int, leftovers: Leftovers, left: float, extra: float
    ) -> dict[int, float]:
        """The share that could start now, by the empty nodes that it needs. See `QueueOutlook`."""
        rooms = [leftovers.room_for(piece, depth) for piece, depth in self._pieces.items()]
        basis = min(free, self._most), rooms, bisect(self._walltimes, left), extra
        if basis != self._basis:
            shares: defaultdict[int, float] = defaultdict(float)
            self._basis, self._startable = basis, shares
            room_for = dict(zip(self._pieces, rooms))
            for depth, nodes, walltime, piece, share in self._shares:
                beside = room_for.get(piece, 0)
                size = empty_nodes(depth, beside)
                if size > 0 and nodes <= free + beside and (walltime <= left or nodes <= extra):
                    shares[size if size < free else free] += share
        return self._startable


class Samples:
    def __init__(self, limit: int, saved: Iterable[Any] = ()) -> None:
        self._samples = deque(map(_load, saved), limit)
        self._unmixed = len(self._samples)
        self._mix = Mix({})

    def add(self, sample: Sample) -> None:
        self._samples.append(sample)
        self._unmixed += 1

    def latest(self) -> Optional[Mix]:
        """For one user, whose next job is most like the last."""
        if self._unmixed:
            weights: dict[Sample, float] = {}
            for weight, sample in zip(USER_WEIGHTS, reversed(self._samples)):
                weights[sample] = weights.get(sample, 0) + weight
            self._mix, self._unmixed = Mix(weights), 0
        return self._mix if self._samples else None

    def typical(self, step: float) -> Mix:
        """For everyone: like samples are merged into one that is large enough for most."""
        if self._unmixed * 16 > len(self._samples):
            alike: dict[tuple[int, ...], list[Sample]] = {}
            for sample in self._samples:
                length = band(sample.walltime, step) // 2 if sample.walltime else -1
                key = ceil(log2(sample.depth or 1)), length, ceil(log2(sample.piece.share or 1))
                alike.setdefault(key, []).append(sample)
            merged = {sorted(each)[len(each) * 3 // 4]: len(each) for each in alike.values()}
            self._mix, self._unmixed = Mix(merged), 0
        return self._mix

    def save(self) -> list[list[Any]]:
        return [[*each[:3], *(each.piece if each.piece.share else ())] for each in self._samples]


def _load(saved: Sequence[Any]) -> Sample:
    depth, nodes, walltime = map(amount, saved[:3])
    return Sample(depth, nodes, walltime, Piece.load(saved[3:]))
