import pytest

from clues.base import bitsets
from clues.simulator.logs.constraints import allowed_by

FEATURES = {"intel": 0b0011, "amd": 0b1100, "ib": 0b0101, "fat": 0b1000}
EVERY = 0b1111


@pytest.mark.parametrize(
    ("text", "job_nodes", "nodes"),
    [
        ("intel", 1, [0, 1]),
        ("intel&ib", 1, [0]),
        ("intel,ib", 1, [0]),
        ("intel|fat", 1, [0, 1, 3]),
        ("fat|intel&ib", 1, [0]),  # from left to right
        ("fat|(intel&ib)", 1, [0, 3]),
        ("ib&[intel|fat]", 2, [0]),
        ("amd*2", 2, [2, 3]),
        ("amd*1", 2, [0, 1, 2, 3]),
        ("[(intel&ib)*1&fat*1]", 2, [0, 3]),
        ("ib&[intel*1&amd*1]", 2, [0, 2]),
        ("intel&amd", 1, []),
        ("(" * 5000 + "fat" + ")" * 5000, 1, [3]),
    ],
    ids=range(13),
)
def test_the_nodes_that_a_constraint_allows(text, job_nodes, nodes):
    allowed = allowed_by(text, FEATURES, job_nodes)
    assert (list(bitsets.members(allowed.nodes & EVERY)), allowed.is_understood) == (nodes, True)


@pytest.mark.parametrize(
    ("text", "nodes"),
    [("gone", EVERY), ("gone&ib", 0b0101), ("fat|gone", 0b1000), ("gone*1", EVERY)]
    + [(text, EVERY) for text in ("ib&", "(ib", "ib)", "[ib)", "&ib", "ib fat", "ib*", "()", "*2")],
)
def test_what_is_not_understood_is_passed_over(text, nodes):
    allowed = allowed_by(text, FEATURES, 1)
    assert (allowed.nodes & EVERY, allowed.is_understood) == (nodes, False)
