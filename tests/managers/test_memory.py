import itertools
import json

import pytest

from clues.base.errors import CluesError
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


NODES = {"n1": {"holder": "other"}, "n2": {"slots": 16}}
DAMAGE = {
    "cut": lambda data: data[:-9],
    "empty": lambda data: b"",
    "zeros": lambda data: bytes(len(data)),
    "not UTF-8": lambda data: data.replace(b"other", b"ot\xffer"),
    "a changed digit": lambda data: data.replace(b"16", b"96"),
    "a changed name": lambda data: data.replace(b"n1", b"n7"),
    "not an object": lambda data: b"[1]",
}


def recall(**changes):
    with remembered("nodes") as nodes:
        nodes.update(changes)
        return nodes


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_to_one_file_and_then_the_other_loses_nothing_and_is_told(folder, capsys, damage):
    recall(**NODES)
    for name in ("nodes.json", "nodes.copy", "nodes.json"):
        (folder / name).write_bytes(damage((folder / name).read_bytes()))
        assert recall() == NODES
        assert f"{name} was damaged" in capsys.readouterr().err
        assert recall() == NODES and not capsys.readouterr().err


def test_a_lost_file_is_restored(folder):
    recall(**NODES)
    (folder / "nodes.json").unlink()
    assert recall() == NODES == json.loads((folder / "nodes.json").read_text())


def test_a_file_that_has_no_copy_yet_opens_and_gets_one(folder, capsys):
    (folder / "nodes.json").write_text(json.dumps(NODES))
    assert recall() == NODES and not capsys.readouterr().err
    (folder / "nodes.json").write_text("")
    assert recall() == NODES


def test_an_entry_that_an_admin_deletes_stays_deleted(folder, capsys):
    recall(**NODES)
    (folder / "nodes.json").write_text(json.dumps({"n2": NODES["n2"]}, indent=2))
    assert list(recall()) == ["n2"] and not capsys.readouterr().err
    (folder / "nodes.json").write_text("")
    assert list(recall()) == ["n2"]


def test_the_loss_of_both_files_fails_one_run_and_leaves_the_remains(folder):
    recall(**NODES)
    for name in ("nodes.json", "nodes.copy"):
        (folder / name).write_text('{"n1": ')
    with pytest.raises(CluesError, match=r"nodes\.json is damaged and has no good copy"):
        recall()
    assert recall(n3=1) == {"n3": 1} == recall()
    assert (folder / "nodes.json.damaged").read_text() == '{"n1": '


def test_without_a_folder_it_starts_empty(folder, monkeypatch, capsys):
    for place in (folder / "lost", ""):
        monkeypatch.setenv("CLUES_STATE_DIR", str(place))
        assert recall(n2=4) == {"n2": 4} and recall() == {}
    assert "cannot save" in capsys.readouterr().err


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
