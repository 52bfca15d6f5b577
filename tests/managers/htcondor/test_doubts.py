import pytest

from clues.managers.htcondor.doubts import sure_of_job, sure_of_slot
from clues.managers.htcondor.expressions import terms


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("((a) && (b =?= 1 && c))", ["a", "b =?= 1", "c"]),
        ("(a || b) && (c || d)", ["a || b", "c || d"]),
        ("a && b || c", None),
        ("a && b ? c : d", None),
        ("!(a && b)", None),
        ("(a && b) == (c && d)", None),
        ("f(a && b, { c && d })", None),
        (r'a == "x \" && (" && b', [r'a == "x \" && ("', "b"]),
    ],
)
def test_terms(expression, expected):
    assert terms(expression) == (expected or [expression])


@pytest.mark.parametrize(
    ("start", "kept"),
    [
        ("false", True),
        ('TARGET.Project =?= 7 || Owner == "LoadAvg"', True),
        ("stringListMember(Owner, MY.Owners)", True),
        ("TARGET.RequestCpus >= TotalCpus / 2", True),
        ("ClockMin < 480 || time() > 5", True),
        ("KeyboardIdle > 15 * 60", False),
        ('Health == "ok"', False),
        ("NotPublishedYet =?= true", False),
        ('Quiet || Owner == "admin"', False),
    ],
)
def test_only_the_terms_of_start_that_a_boot_can_change_are_left_out(start, kept):
    slot = {"requirements": "START && (WithinResourceLimits)", "start": f"({start}) && Cpus > 0"}
    slot.update(withinresourcelimits="MY.Dongles >= TARGET.RequestDongles", dongles="3")
    slot.update(owners='"ann"', health='"bad"', quiet="LoadAvg < 0.3", loadavg="1.0")
    left = terms(sure_of_slot(slot, {"owner"})["requirements"])
    assert set(left) == {"WithinResourceLimits", "START" if kept else "Cpus > 0"}


def test_a_job_keeps_all_but_its_demands_on_measurements():
    job = {"requirements": "HasDocker && Fast && Loop", "fast": "TARGET.Mips > 9", "loop": "Loop"}
    assert set(terms(sure_of_job(job)["requirements"])) == {"HasDocker", "Loop"}


def test_nesting_without_end_is_one_term():
    assert len(terms("(" * 3000 + "a && b" + ")" * 3000)) == 1
