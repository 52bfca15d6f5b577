import itertools

import pytest

from clues.managers.allowance import Allowance
from clues.managers.each import for_each
from clues.managers.memory import ANSWER_LIFE, answers, remembered
from clues.managers.plugin_io import CommandError


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLUES_STATE_DIR", str(tmp_path))
    return tmp_path


def test_changes_are_kept_even_when_the_script_fails():
    with pytest.raises(CommandError), remembered("nodes") as nodes:
        nodes["n1"] = 8
        raise CommandError
    with remembered("nodes") as nodes:
        assert nodes == {"n1": 8}


def test_a_damaged_file_or_a_lost_folder_starts_empty(folder, monkeypatch):
    (folder / "nodes.json").write_text('{"n1": ')
    for place in (folder, folder / "lost", ""):
        monkeypatch.setenv("CLUES_STATE_DIR", str(place))
        with remembered("nodes") as nodes:
            assert nodes == {}
            nodes["n2"] = 4


def test_an_answer_is_reused_until_it_is_old():
    count = itertools.count()
    times = (1000, 1001, 1000 + ANSWER_LIFE, 5)  # the last is a clock that was set back
    seen = [answers([("ann", "q")], lambda _: next(count), lambda t=t: t)["q"] for t in times]
    assert seen == [0, 0, 1, 2]


def test_a_user_with_many_questions_hides_nobody_and_is_answered_in_the_end():
    now = [1000]

    def slow(question):
        now[0] += 1
        return question

    questions = [*(("ann", f"a{n}") for n in range(35)), ("bob", "b")]
    first = answers(questions, slow, lambda: now[0])
    assert "b" in first and len(first) == 10
    assert [len(answers(questions, slow, lambda: now[0])) for _ in range(3)] == [20, 30, 36]


def test_no_answer_is_asked_for_again():
    assert answers([("ann", "q")], lambda _: None) == {}
    assert answers([("ann", "q")], str.upper) == {"q": "Q"}


def test_the_scarcest_limit_decides_how_many_copies_start():
    left = Allowance(matlab=5, ansys=0.3)
    assert left.grant({"matlab": 2, "unlimited": 9}, 4) == 2
    assert left.grant({"matlab": 2, "ansys": 0.1}) == 0
    assert left.grant({"ansys": 0.1}, 4) == 3
    left.use({"matlab": 3})
    assert left.grant({"matlab": 1}) == 0


def test_one_failing_node_does_not_stop_the_rest():
    tried = []

    def change(name):
        tried.append(name)
        if name == "n1":
            raise CommandError("refused")

    with pytest.raises(CommandError, match=r"^n1: refused$"):
        for_each(["n1", "n2"], change)
    assert tried == ["n1", "n2"]
