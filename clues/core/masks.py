"""Sets of one manager's nodes, held as the bits of an integer.

Placement intersects sets of thousands of nodes for every shape of job. With integers that is
one machine operation per 30 nodes, and a copy costs nothing.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator

Mask = int

if sys.version_info >= (3, 10):
    size = int.bit_count
else:

    def size(mask: Mask) -> int:
        return bin(mask).count("1")


def members(mask: Mask) -> Iterator[int]:
    """The positions in the set, lowest first."""
    bits = bin(mask)[:1:-1]
    position = bits.find("1")
    while position >= 0:
        yield position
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
