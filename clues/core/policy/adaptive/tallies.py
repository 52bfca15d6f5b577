"""Everything is learned the same way: by counting what happened against what was expected."""

from collections.abc import Iterable
from typing import Any

Key = tuple[int, ...]


class Tally:
    __slots__ = ("expected", "seen")

    def __init__(self, seen: float = 0.0, expected: float = 0.0) -> None:
        self.seen = seen
        self.expected = expected  # events or, for a rate, seconds of waiting for one

    def ratio(self, prior: float) -> float:
        """Near 1 until more than `prior` events speak against that."""
        return (self.seen + prior) / (self.expected + prior)


class Tallies(dict[Key, Tally]):
    def __init__(self, saved: Iterable[Any] = ()) -> None:
        for *key, seen, expected in saved:
            self[tuple(map(int, key))] = Tally(amount(seen), amount(expected))

    def __missing__(self, key: Key) -> Tally:
        tally = self[key] = Tally()
        return tally

    def fade(self, kept: float) -> None:
        for tally in self.values():
            tally.seen *= kept
            tally.expected *= kept

    def save(self) -> list[list[float]]:
        return [
            [*key, round(tally.seen, 4), round(tally.expected, 4)]
            for key, tally in self.items()
            if tally.seen or tally.expected
        ]


def amount(saved: Any) -> float:
    """A saved number, which damage must not turn into a negative or endless rate."""
    if not 0 <= saved < 1e15:
        raise ValueError(saved)
    return float(saved)


def band(seconds: float, step: float) -> int:
    """0 below one step, then one more for each doubling."""
    return int(seconds / step).bit_length() if seconds > 0 else 0
