"""Sets of one manager's nodes, held as the bits of an integer.

Placement intersects sets of thousands of nodes for every shape of job. With integers that is
one machine operation per 30 nodes, and a copy costs nothing.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator

NodeSet = int

if sys.version_info >= (3, 10):
    size = int.bit_count
else:

    def size(nodes: NodeSet) -> int:
        return bin(nodes >> _lowest(nodes)).count("1")


def _lowest(nodes: NodeSet) -> int:
    return max(0, (nodes & -nodes).bit_length() - 1)


def of(positions: Iterable[int]) -> NodeSet:
    listed = list(positions)
    bits = bytearray(max(listed, default=0) // 8 + 1)
    for position in listed:
        bits[position >> 3] |= 1 << (position & 7)
    return int.from_bytes(bits, "little")


def members(nodes: NodeSet) -> Iterator[int]:
    """The positions in the set, lowest first."""
    lowest = _lowest(nodes)
    bits = bin(nodes >> lowest)[:1:-1]
    position = bits.find("1")
    while position >= 0:
        yield lowest + position
        position = bits.find("1", position + 1)


def first(nodes: NodeSet, count: int) -> NodeSet:
    """The `count` lowest members."""
    if count == 1:
        return nodes & -nodes
    low, high = count, nodes.bit_length()
    while low < high:
        middle = (low + high) // 2
        if size(nodes & ((1 << middle) - 1)) < count:
            low = middle + 1
        else:
            high = middle
    return nodes & ((1 << low) - 1)
