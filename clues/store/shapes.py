"""The hours of a daily or monthly total, so that it can still be priced and cut by the hour.

Hours are counted from the local midnight that begins the day or month. They are stored to five
digits, and scaled back to the total's exact joules when they are used.
"""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from operator import add
from sqlite3 import Connection

from clues.store.usage import HOUR, JOULES_PER_KWH

_LARGEST = 1e38  # that a float of four bytes holds


class HourlyShape:
    """The kWh used and saved in each hour from `origin`.

    It holds the saving rather than always-on, since a small difference of two rounded figures would
    be mostly error.
    """

    def __init__(
        self, origin: float, used: Sequence[float] = (), saved: Sequence[float] = ()
    ) -> None:
        self.origin = origin
        self.used, self.saved = list(used), list(saved)

    def add_watts(self, start: float, finish: float, used: float, saved: float) -> None:
        self.reach(finish)
        for index, begin, end in hours(self.origin, start, finish):
            self.used[index] += used * (end - begin) / JOULES_PER_KWH
            self.saved[index] += saved * (end - begin) / JOULES_PER_KWH

    def add(self, other: HourlyShape) -> None:
        first, misfit = divmod(other.origin - self.origin, HOUR)
        if misfit or first < 0:
            # The time zone has changed, or its summer time is not a whole hour ahead.
            for index, (used, saved) in enumerate(zip(other.used, other.saved)):
                start = max(self.origin, other.origin + index * HOUR)
                self.add_watts(start, start + HOUR, used * 1000, saved * 1000)
            return
        self.reach(other.origin + len(other.used) * HOUR)
        place = slice(int(first), int(first) + len(other.used))
        self.used[place] = map(add, self.used[place], other.used)
        self.saved[place] = map(add, self.saved[place], other.saved)

    def reach(self, finish: float) -> None:
        """Makes sure that it has every hour up to this time."""
        missing = [0.0] * (math.ceil((finish - self.origin) / HOUR) - len(self.used))
        self.used += missing
        self.saved += missing

    def packed(self) -> bytes:
        """Floats of four bytes, rounded to three.

        With two, an hour would be out by more than 0.1% after a few foldings.
        """
        values = self.used + self.saved
        form = f"<{len(values)}f"
        try:
            data = struct.pack(form, *values)
        except OverflowError:  # a span was damaged
            data = struct.pack(form, *(max(-_LARGEST, min(each, _LARGEST)) for each in values))
        # One addition gives every float half of its last kept digit.
        halves = int.from_bytes(b"\x80\0\0\0" * len(values), "little")
        data = (int.from_bytes(data, "little") + halves).to_bytes(len(data), "little")
        # Bytes of the same rank are alike, so they compress better side by side.
        return zlib.compress(data[1::4] + data[2::4] + data[3::4])


def unpacked(origin: float, blob: object) -> HourlyShape | None:
    """None for a total that an older version wrote, and for a damaged shape."""
    if not isinstance(blob, bytes):
        return None
    try:
        ranks = zlib.decompress(blob)
    except zlib.error:
        return None
    count = len(ranks) // 3
    data = bytearray(4 * count)
    for rank in range(3):
        data[rank + 1 :: 4] = ranks[rank * count : (rank + 1) * count]
    values = struct.unpack(f"<{count}f", data)
    return HourlyShape(origin, values[: count // 2], values[count // 2 :])


def cluster_shape(sql: Connection, origin: float, start: float, finish: float) -> HourlyShape:
    """Stands in for a shape that is missing. No hour is negative, and each kind adds up to 1."""
    cluster, even = HourlyShape(origin), HourlyShape(origin)
    even.add_watts(start, finish, 1, 1)
    cluster.reach(finish)
    rows = sql.execute(
        """SELECT start, max(joules, 0), max(always_on_joules - joules, 0) FROM series
        WHERE step = ?1 AND start > ?2 - ?1 AND start < ?3""",
        (HOUR, start, finish),
    )
    for edge, used, saved in rows:
        cluster.add_watts(max(edge, start), min(edge + HOUR, finish), used, saved)
    used = _shares(cluster.used) or _shares(even.used)
    return HourlyShape(origin, used, _shares(cluster.saved) or used)


def scaled(shape: HourlyShape, used_joules: float, saved_joules: float) -> HourlyShape:
    """For a `cluster_shape`."""
    return HourlyShape(
        shape.origin,
        [share * used_joules / JOULES_PER_KWH for share in shape.used],
        [share * saved_joules / JOULES_PER_KWH for share in shape.saved],
    )


def hours(origin: float, start: float, finish: float) -> Iterator[tuple[int, float, float]]:
    """The number of each hour that the stretch touches, with its start and finish in that hour."""
    for index in range(max(0, int((start - origin) // HOUR)), math.ceil((finish - origin) / HOUR)):
        edge = origin + index * HOUR
        yield index, max(start, edge), min(finish, edge + HOUR)


def _shares(values: Sequence[float]) -> list[float]:
    whole = sum(values)
    return [each / whole for each in values] if whole > 0 else []
