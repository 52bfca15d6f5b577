from datetime import date

import pytest

from clues.config import ConfigError, parse


def schedule(*lines):
    return parse("\n".join(["[schedule s]", *lines])).settings.schedules[0]


@pytest.mark.parametrize(
    "text",
    [
        *["2027-01-15", "2027/1/15", "20270115", "15.01.2027", "15. 1. 27", "15/01/2027"],
        *["1/15/2027", "15-01-2027", "15 Jan 2027", "15-JAN-27", "January 15th, 2027"],
        *["Fri, 15 Jan 2027", "15th of January 2027", "15. Januar 2027", '"2027-01-15"'],
    ],
)
def test_a_date_as_people_type_it(text):
    found, day = schedule(f"from = {text}", f"until = {text}", f"dates = {text}"), date(2027, 1, 15)
    assert (found.from_, found.until, found.dates) == (day, day, ((day, day),))


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-15, 2027-08-01 to 2027-08-31",
        "2027-08-01..2027-08-31 2027-01-15",
        "2027-01-15;2027-08-01/2027-08-31",
        "15.01.2027,\n  01.08.2027-31.08.2027,",
        "Jan 15, 2027 and Aug 1, 2027 \u2013 Aug 31, 2027",
    ],
)
def test_a_list_of_dates_and_ranges(text):
    assert schedule(f"dates = {text}").dates == (
        (date(2027, 1, 15), date(2027, 1, 15)),
        (date(2027, 8, 1), date(2027, 8, 31)),
    )


def test_a_cap_of_0_is_no_limit():
    assert schedule("max_watts = 0", "max_nodes = 0", "min_nodes = 2") == schedule("min_nodes = 2")


def test_a_schedules_cap_may_be_below_the_usual_floors_and_below_one_node():
    found = schedule("max_watts = 0.01kW", "max_nodes = 1", "[policy]", "min_nodes = 5")
    assert (found.max_watts, found.max_nodes) == (10, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from = 03/04/2027", "from: .*day or the month first; write it as 2027-04-03 or 2027-03"),
        ("dates = 2027-01-01, 03-04-2027", "day or the month first"),
        ("from = 2027-02-29", "not a day of the calendar"),
        ("from = 15 Jui 2027", "not a day of the calendar"),
        ("from = 2027-01-15 08:00", "not a date such as"),
        ("from = tomorrow", "not a date such as"),
        ("dates = 25 Dec, 26 Dec", "a date with its year"),
        ("dates = 25 Dec 26 Dec", "a date with its year"),
        ("dates = 2027-01-15 to", "a date with its year"),
        ("dates =", "a date with its year"),
        ("dates = 2027-01-15 - 2027-01-14", "ends before it begins"),
        pytest.param("dates = " + "2027-01-15 " * 1001, "more than 1000", id="many"),
        ("from = 2027-01-15\nuntil = 2027-01-14", ":3: .*until: is before from = 2027-01-15"),
        ("from = 2027-01-15\ndates = 2027-01-14", "dates: none of these lies between"),
        ("days = mon-fri\ndates = 16.1.27-17.1.27", "dates: no date falls .* is a Saturday"),
        ("days = sun\nfrom = 2027-01-11\nuntil = 2027-01-16", "days: no date falls on days = sun"),
        ("max_nodes = 2\nmin_nodes = 3", "min_nodes: is more than max_nodes = 2"),
        ("max_nodes = 2\nspare_nodes = 3", "spare_nodes: is more than max_nodes = 2"),
        ("from_ = 2027-01-15", "unknown key; did you mean from"),
        ("[report]\npue = 0.9", ":3: .report. pue: must be from 1"),
        ("[report]\npue = 140", "pue: must be from 1 to 10"),
        ("[report]\ntariffs = a", "unknown key"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(ConfigError, match=message):
        schedule(text)


@pytest.mark.parametrize(
    ("policy", "written"), [("", [True, False, False]), ("off_watts = 3", [True, True, True])]
)
def test_off_watts_that_are_written_are_told_from_the_default(policy, written):
    text = f"[policy]\n{policy}\n[group a]\nnodes = a\noff_watts = 3\n[group b]\nnodes = b"
    assert [group.watts.off_is_written for group in parse(text).settings.all_groups] == written
