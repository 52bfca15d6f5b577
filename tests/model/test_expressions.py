import pytest

from clues.base.errors import InputError
from clues.model.expressions import MAX_DEPTH, parse_expression
from tests.support.fuzz import survive, texts

NODE = {"mem": "64", "cpus": "8", "arch": "x86_64", "hv": '"kvm"', "ver": '"5"'}

# What CLUES 0.89 answers for that node.
TRUE = [
    *("mem>=32", "mem=64", "mem<>32", "16<mem<128", "mem/cpus>=8", "cpus**2=mem", "7/2=3", "mem"),
    *('arch="x86_64"', 'hv="kvm"', 'ver="5"', "ver>100", "(mem>32)&(cpus>4)", "mem>32 | cpus>8"),
]
FALSE = ["mem>32 & cpus>8", "mem-64", "0.5", 'hv="KVM"', "ver=5", 'mem="64"']
UNDEFINED = ["arch=x86_64", "MEM>0", "mem>0 | gpus>0", "TRUE"]
MALFORMED = [
    ("mem>32 and cpus>4", "position 8 .*write & for and"),
    ("arch='x86_64'", "position 6 .*double quotes"),
    ("mem>1e1", "position 5 .*no exponent"),
    ("mem>1gb", "position 5 .*no unit"),
    ("mem%2=0", "position 4 .*found '%'"),
]
# Errors there, and accepted here on purpose.
ACCEPTED = ["mem==64", "mem!=32", "mem>32 && cpus>4", "mem>32&cpus>4", "mem<32||cpus>4"]


def holds(text, node=NODE):
    return parse_expression(text).passes(node)


@pytest.mark.parametrize("text", TRUE + ACCEPTED)
def test_true(text):
    assert holds(text) is True


@pytest.mark.parametrize("text", [*FALSE, *UNDEFINED, "!(mem>32)", "!(gpus>0)"])
def test_false(text):
    assert holds(text) is False


@pytest.mark.parametrize(
    "text",
    [
        "-2**2=-4",
        "2**3**2=512",
        "2**-1=0.5",
        "1+2*3=7",
        "10-3-2=5",
        "-7/2=-4",
        "7.0/2=3.5",
        "cpus/16=0.5",
        "mem//5=12",
        "1 | 0 & 0",
        "!mem<32 & !!cpus",
        '!"0" & !""',
        'hv+ver="kvm5"',
        "cpus=8 | mem/(cpus-8)>1",
    ],
)
def test_precedence_and_types(text):
    assert holds(text)


@pytest.mark.parametrize(
    "text", ["mem/(cpus-8)", "mem**mem**mem", "arch*999999999", "-arch", "(-mem)**0.5"]
)
def test_a_fault_on_one_node_is_no_match(text):
    assert not holds(text) and not holds(f"!({text})")


def test_text_in_quotes_is_left_alone():
    assert holds('note="mem = a & b | c"', {"note": "mem = a & b | c", "mem": "1"})


def test_only_decimal_attributes_are_numbers():
    assert holds('a=1000 & b="nan" & c="1_0"', {"a": "1e3", "b": "nan", "c": "1_0"})


def test_one_keyword_or_another():
    test = parse_expression('(has("amd") | has("intel")) & !has("old") & mem>1')
    assert test.names == {"keywords", "mem"}
    passing = [
        keywords
        for keywords in ("amd", "ib, intel", "amd64", "amd,old", "")
        if test.passes({"keywords": keywords, "mem": "2"})
    ]
    assert passing == ["amd", "ib, intel"]
    assert holds('!has("old")')


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *MALFORMED,
        ("", "expected a value, found the end"),
        ("(mem>1", "position 7 .*expected '\\)'"),
        ('arch="x', "never closed"),
        ("has(amd)", "keyword in double quotes"),
        ('open("f")', "only function"),
        ('"\\"+__import__("os")+"\\""', "expected an operator|only function"),
        ("9**9**9", "position 2 .*larger than"),
        ("1/0", "no result"),
        ('"a"*999999999', "no result"),
        ("9" * 40, "larger than"),
        pytest.param("(" * 2000, "nested more than 32", id="brackets"),
        pytest.param("-" * 2000 + "1", "nested more than 32", id="signs"),
        pytest.param("!" * 2000 + "1", "nested more than 32", id="negations"),
        pytest.param("a**" * 1000 + "1", "nested more than 32", id="powers"),
        pytest.param("a+" * 100 + "1", "more than 100 values", id="values"),
        pytest.param("1+" * 3000 + "1", "longer than 4096", id="length"),
    ],
)
def test_mistakes_name_position_and_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_expression(text)


def test_up_to_the_limits():
    assert holds("(" * MAX_DEPTH + "mem" + ")" * MAX_DEPTH)
    assert holds("+".join(["a"] * 99) + "=99", {"a": "1"})


def test_any_text_gives_a_test_or_our_error(full):
    words = [*'()+-*/<>=&|!"', "**", "//", "has", "big", *NODE]
    inputs = texts(4, 200_000 if full else 5000, words, [*TRUE, 'has("a")|!big**-mem'])
    results = survive(lambda text: holds(text, {**NODE, "big": "1e999"}), inputs)
    assert set(results) == {True, False}
