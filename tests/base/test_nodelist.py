import random

import pytest

from clues.base.errors import InputError
from clues.base.nodelist import MAX_NAMES, expand, fold
from tests.support.fuzz import survive, texts


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ""),
        ("n[01-03,20],gpu1", "n01 n02 n03 n20 gpu1"),
        (" n2 , n1\r\n n2,,", "n2 n1"),
        ("n[8-11]", "n8 n9 n10 n11"),
        ("n[098-100]", "n098 n099 n100"),
        ("n[1 - 2, 5]", "n1 n2 n5"),
        ("n[1-6/2]", "n1 n3 n5"),
        ("r[1-2]n[1-2].lab", "r1n1.lab r1n2.lab r2n1.lab r2n2.lab"),
    ],
)
def test_expand(text, names):
    assert expand(text) == names.split()


@pytest.mark.parametrize(
    "text",
    ["", "head", "n1", "gpu1,n[01-16,20]", "n[9-10]", "n[08-10]", "n[1-2]-ib0", "10.0.0.[1-9]"],
)
def test_fold(text):
    assert fold(reversed(expand(text) * 2)) == text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,n[1-3", "position 3 .*unmatched '\\['"),
        ("n1]", "unmatched '\\]'"),
        ("n[[1]]", "unmatched"),
        ("n[]", "not a number"),
        ("n[a-c]", "'a-c' is not a number"),
        ("n[1-9/0]", "not a number"),
        ("n[5-1]", "backwards"),
        ("n1;n2", "cannot hold ';'"),
        ("n[1-99999999999]", "more than 100000"),
        ("[1-999][1-999][1-999]", "more than 100000"),
        ("a[1-60000],b[1-60000]", "more than 100000"),
        pytest.param("n" * 256, "longer than 255", id="long name"),
        pytest.param("[111111111]" * 30, "longer than 255", id="long once unfolded"),
        pytest.param("n," * 3_000_000, "list is longer", id="long list"),
    ],
)
def test_mistakes(text, cause):
    with pytest.raises(InputError, match=cause):
        expand(text)


def test_the_largest_list():
    assert fold(expand(f"n[1-{MAX_NAMES}]")) == f"n[1-{MAX_NAMES}]"


def test_folding_loses_nothing():
    rng = random.Random(1)
    forms = ["n{}", "n{:02}", "n{:03}", "r{1}n{0}", "{}", "n{}.dc{}.org", "n" + "1" * 17 + "{}"]
    for _ in range(300):
        names = {
            rng.choice(forms).format(rng.choice([0, 90]) + rng.randrange(14), rng.randrange(3))
            for _ in range(rng.randrange(60))
        }
        assert sorted(expand(fold(names))) == sorted(names)


def test_any_text_gives_names_or_our_error(full):
    inputs = texts(2, 50_000 if full else 2000, [*"[],-/n", "[1-9]"], ["n[01-16,20],g[1-2]x"])
    for names in survive(expand, inputs):
        assert sorted(expand(fold(names))) == sorted(names)
