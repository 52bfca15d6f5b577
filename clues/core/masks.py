"""Sets of one manager's nodes, held as the bits of an integer.

Placement intersects sets of thousands of nodes for every shape of job. With integers that is
one machine operation per 30 nodes, and a copy costs nothing.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator

Mask = int

if sys.version_info >= (3, 10):
    size = int.bit_count
else:

    def size(mask: Mask) -> int:
        return bin(mask >> _lowest(mask)).count("1")


def _lowest(mask: Mask) -> int:
    return max(0, (mask & -mask).bit_length() - 1)


def of(positions: Iterable[int]) -> Mask:
    listed = list(positions)
    bits = bytearray(max(listed, default=0) // 8 + 1)
    for position in listed:
        bits[position >> 3] |= 1 << (position & 7)
    return int.from_bytes(bits, "little")


def members(mask: Mask) -> Iterator[int]:
    """The positions in the set, lowest first."""
    lowest = _lowest(mask)
    bits = bin(mask >> lowest)[:1:-1]
    position = bits.find("1")
    while position >= 0:
        yield lowest + position
        position = bits.find("1", position + 1)


def first(mask: Mask, count: int) -> Mask:
    """The `count` lowest members."""
    if count == 1:
        return mask & -mask
    low, high = count, mask.bit_length()
    while low < high:
        middle = (low + high) // 2
        if size(mask & ((1 << middle) - 1)) < count:
            low = middle + 1
        else:
            high = middle
    return mask & ((1 << low) - 1)
