import copy

import pytest

from clues.base.errors import InputError
from clues.model.jobs import JobFacts, Spec
from clues.model.specs import describe, parse_spec
from tests.support.allocations import allocations
from tests.support.fuzz import survive, texts

EVERYTHING = (
    "slots=0.5;need_gpus=1;need_mem=4096;node_need_scratch=10;keywords=gpu,ib;mem>=32;"
    "hostname=n[01-04];job_avoid=n02;job_exclusive=y;job_scatter=y;job_min_nodes=2;"
    "job_max_nodes=3;job_pack=y;job_same=switch;job_same_keyword=a,b;job_apart=db,web@rack;"
    "job_not_before=1700000000;job_reservation=y"
)


def spec(text):
    return parse_spec(text)[0]


def unmet(text, **attributes):
    return [test.text for test in spec(text).tests if not test.passes(attributes)]


@pytest.mark.parametrize("text", ["", " ", ";;", "slots=1", "queues=;need_mem=0;job_pack=n"])
def test_nothing_asked_is_one_slot_anywhere(text):
    assert parse_spec(text) == (Spec(), JobFacts())


def test_every_clause():
    found, facts = parse_spec(EVERYTHING + ";job_user=ann;job_walltime=3600;job_count=5")
    assert facts == JobFacts("ann", 3600, 5)
    assert found == Spec(
        0.5,
        (("gpus", 1), ("mem", 4096)),
        (("scratch", 10),),
        found.tests,
        frozenset(["n01", "n02", "n03", "n04"]),
        frozenset(["n02"]),
        True,
        True,
        2,
        3,
        True,
        "switch",
        ("a", "b"),
        ("db", "web@rack"),
        1700000000,
        True,
    )
    assert describe(found) == EVERYTHING


def test_equal_specs_are_one_object():
    first = spec("slots=2;queues=a,b;mem>1;job_user=ann")
    assert spec(" mem>1 ; queues = b, a;slots=9;slots=2.0;job_user=bob;\r") is first


def test_all_keywords_are_needed_whole():
    assert not unmet("keywords=ib,gpu", keywords="gpu,big,ib")
    assert unmet("keywords=ib,gpu", keywords="ib,gpu2")
    assert unmet("keywords=ib")


@pytest.mark.parametrize("name", ["queues", "hostgroups"])
def test_any_queue_will_do_but_not_a_substring(name):
    assert not unmet(f"{name}=long,batch", **{name: "short,batch"})
    assert unmet(f"{name}=batch", **{name: "batch2"})
    assert unmet(f"{name}=batch")


def test_each_clause_is_tested_and_named_on_its_own():
    text = "hostname=n1;keywords=ib;mem>32;cpus>4"
    assert unmet(text, hostname="n1", mem="64", cpus="2") == ["cpus>4", "keywords=ib"]


def test_quotes_make_an_expression_and_may_hold_a_semicolon():
    assert not unmet('note="a;b";hostname="n1" | mem>9', note="a;b", hostname="n1", mem="1")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *(
            (f"slots={bad}", "slots=.*not a number")
            for bad in ["nan", "inf", "0", "-1", "1e999", "1_0", "x"]
        ),
        ("slots=2;need_mem=4gb", r"clause 2 \(need_mem=\).*'4gb' is not a number"),
        ("need_mem=-1", "not a number"),
        ("need_=1", "name of a resource"),
        ("slots=2;mem>", "clause 2 of the spec: position 5"),
        ("job_exclusve=y", "not one of .*job_exclusive"),
        ("job_exclusive=maybe", "neither y nor n"),
        ("job_count=0", "whole number from 1"),
        ("job_count=1.5", "whole number"),
        ("job_min_nodes=99999999999", "whole number"),
        ("job_min_nodes=3;job_max_nodes=2", "above job_max_nodes"),
        ("keywords=amd|intel", "has"),
        ("hostname=n[1-999999999]", "more than 100000"),
        pytest.param(";" * 70_000, "longer than 65536", id="length"),
        pytest.param(";".join(f"a>{n}" for n in range(2000)), "tests are longer", id="tests"),
        pytest.param(";".join(f"a>{n}" for n in range(51)), "100 values", id="values"),
        pytest.param(";".join(f"need_{n}=1" for n in range(99)), "more than 64", id="needs"),
    ],
)
def test_mistakes(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_spec(text)


def test_a_spec_keeps_its_hosts_folded():
    with allocations() as kept:
        specs = [parse_spec(f"job_avoid=x{number}n[1-5000]")[0] for number in range(5)]
    assert kept.bytes < 500_000  # unfolded they come to 3 MB
    assert "x0n77" in specs[0].avoided and "x0n77" not in specs[1].avoided


def test_the_same_hosts_written_in_two_ways_make_one_spec():
    texts = ("n[1-3]", "n3,n1,n2,n1", "n[1-2],n4")
    one, same, other = (parse_spec(f"job_avoid={text}")[0] for text in texts)
    assert one == same != other and hash(one) == hash(same)
    assert copy.deepcopy(one) == one


def test_any_text_gives_a_spec_or_our_error(full):
    words = [*';=,"[]>|', "slots=", "need_x=", "job_", "hostname=", "queues="]
    inputs = texts(5, 100_000 if full else 3000, words, [EVERYTHING, 'slots=2;a="b";queues=q'])
    for found in survive(spec, inputs):
        assert 0 < found.slots < float("inf")
        assert all(0 < amount < float("inf") for _, amount in found.needs)
        assert describe(found).startswith("slots=")
