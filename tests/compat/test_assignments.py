import random

import pytest

from clues.compat.assignments import read_assignments

OLD = '''\
# -*- coding: latin-1 -*-
"""Settings (of this site
"""
import os, config
from config import HOOKS
HOME = '/srv/clues'  # it's here (really
BIN = HOME + "/bin"; LOG = os.path.join(config.HOME, "log", "a#b")
URL = "http://%s:%d" % ("head", 8000)
IDLE = 2 * 60 * \\
    60
IDLE += 7 / 2
HOOKS = {
    "A": None,  # }
    "B": ("b.sh", True),
}
HOOKS["A"] = u"a.sh"
print "loaded"
try:
    from local_config import *
except ImportError, e:
    pass
LAST = -1.5'''


def test_the_forms_that_sites_use():
    values = {}
    assert read_assignments(OLD, values) == []
    assert values == {
        "HOME": "/srv/clues",
        "BIN": "/srv/clues/bin",
        "LOG": "/srv/clues/log/a#b",
        "URL": "http://head:8000",
        "IDLE": 7203,
        "HOOKS": {"A": "a.sh", "B": ["b.sh", True]},
        "LAST": -1.5,
    }


@pytest.mark.parametrize(
    "statement",
    [
        "X = open('{marker}', 'w')",
        "X = __import__('os').mkdir('{marker}')",
        "exec 'X = 2'",
        "X = [n for n in range(3)]",
        "X = UNKNOWN",
        "from our_settings import *",
        "import os; X = 2",
        "X = 9 ** 9 ** 9",
        "X = 'a' * 999999999999",
        "X = '%999999999999s' % 'a'",
        "X = 1 / 0",
        "X = 0644",
        "X = " + "(" * 5000 + "2" + ")" * 5000,
        "    X = 2",
        "if 0: X = 2",
    ],
    ids=lambda statement: statement[:24],
)
def test_anything_else_is_listed_and_never_run(statement, tmp_path):
    values = {}
    text = f"X = 1\n{statement.format(marker=tmp_path / 'ran')}\nY = 3\n"
    assert [number for number, _ in read_assignments(text, values)] == [2]
    assert values == {"X": 1, "Y": 3}
    assert not (tmp_path / "ran").exists()


def test_doubling_ends():
    values = {}
    assert read_assignments("X = 'a'\nN = 3\n" + "X += X\nN *= N\n" * 100, values)
    assert len(values["X"]) < 1e6 and values["N"] < 1e30


def test_a_damaged_file_never_raises():
    skipped = 0
    for seed in range(500):
        rng = random.Random(seed)
        text = list(OLD)
        for _ in range(3):
            text[rng.randrange(len(text))] = rng.choice(["", *"()[]{}'\"\\\n%*=,.: 0\x0c"])
        skipped += len(read_assignments("".join(text), {}))
    assert skipped
