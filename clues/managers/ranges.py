"""Ranges of array tasks, slots and devices, as batch systems print them."""

import re

_RANGE = re.compile(r"(\d+)(?:-(\d+)(?::(\d+))?)?")


def count_indices(text: str) -> int:
    """How many numbers `0,3-9:2` names."""
    spans = ((int(last or first) - int(first), step) for first, last, step in _RANGE.findall(text))
    return sum(span // int(step or 1) + 1 for span, step in spans)
