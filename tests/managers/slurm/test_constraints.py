import pytest

from clues.managers.slurm.constraints import parse_constraint
from clues.managers.slurm.resources import generic
from clues.model.expressions import parse_expression


@pytest.mark.parametrize(
    ("text", "passing", "failing"),
    [
        ("a&b", "a,b", "a"),
        ("a,b", "a,b", "b"),
        ("a|b&c", "a,c", "a"),
        ("a&b|c", "c", "a"),
        ("a&(b|c)", "a,c", "c"),
        ("ib&[r1|r2]", "ib,r2", "r1"),
        ("[(a&b)|(c&d)]", "c,d", "a,d"),
        ("x86-64.v3&a*2", "x86-64.v3", "a"),
    ],
)
def test_what_every_node_must_have(text, passing, failing):
    test = parse_expression(parse_constraint(text).everywhere)
    assert test.passes({"keywords": passing})
    assert not test.passes({"keywords": failing})


def test_counts_and_matching_alternatives():
    counted = parse_constraint("[(a&b)*2&c*1]")
    assert counted == ("", ((2, '(has("a") & has("b"))'), (1, 'has("c")')), ())
    assert parse_constraint("ib&[r1|r2]").one_of == ("r1", "r2")


@pytest.mark.parametrize("text", ["a&", "(a", "a)", "a b", "&", "[", "a*"])
def test_malformed_constraints_are_refused(text):
    with pytest.raises(ValueError, match="expected"):
        parse_constraint(text)


@pytest.mark.parametrize(
    ("text", "amounts"),
    [
        ("(null)", {}),
        ("gpu:(null):2(IDX:0,4)", {"gpus": 2}),
        (
            "gpu:A100:2(S:0-1),gpu:h200_1g.18gb:7",
            {"gpus": 9, "gpus.a100": 2, "gpus.h200_1g.18gb": 7},
        ),
        ("bandwidth:no_consume:4K,nic-x", {"gres.bandwidth": 4096, "gres.nic_x": 1}),
    ],
)
def test_generic_resources_of_nodes(text, amounts):
    assert generic(text) == amounts


@pytest.mark.parametrize("text", ["gres:gpu:v100", "gres/gpu:v100:1", "cpu=2,gres/gpu:v100=1"])
def test_generic_resources_of_jobs_in_every_release(text):
    assert generic(text, prefixed=True) == {"gpus": 1, "gpus.v100": 1}
