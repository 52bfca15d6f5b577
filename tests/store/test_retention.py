import random
from datetime import datetime

import pytest

from clues.model.actions import Decision, Reason, Waited
from clues.model.events import ClockSet
from clues.store.decisions import history
from clues.store.retention import Caps
from clues.store.series import STEPS
from tests.support.history import DAY, HOUR, SETTINGS, T0, Run, local_zone, report_of, rows_in

ROUND = ("off", "booting", "busy", "idle", "draining", "stopping")
SAID = Reason("code", "a sentence")


@pytest.fixture(autouse=True)
def short_series(monkeypatch):
    """These tests leap hours at a time, and each leap would fill hours of the finest steps."""
    monkeypatch.setitem(STEPS, 5, 60)
    monkeypatch.setitem(STEPS, 300, HOUR)


def churn(run, steps, seconds):
    chance = random.Random(1)
    for step in range(steps):
        run.set(**{name: ROUND[(step + len(name)) % 6] for name in ("n1", "n22", "g1")})
        waited = Waited("batch", "1", chance.randint(1, 99), ["n1", "g1"][: step % 3])
        run.add(Decision(["n1", "g1"], SAID), waited)
        run.wait(chance.uniform(0, 2 * seconds))


def assert_same(one, other):
    for scope in ("groups", "nodes"):
        assert len(one[scope]) == len(other[scope])
    for left, right in zip(*([r["cluster"], *r["groups"], *r["nodes"]] for r in (one, other))):
        assert left == {key: pytest.approx(value) for key, value in right.items()}


def test_totals_outlive_the_retention(tmp_path):
    with Run(tmp_path / "all") as whole, Run(tmp_path / "brief", retention=2 * DAY) as brief:
        churn(whole, 120, 4 * HOUR)
        churn(brief, 120, 4 * HOUR)
        assert rows_in(brief.database, "spans") < rows_in(whole.database, "spans") / 4
        kept = history(brief.database, SETTINGS, limit=999)
        assert kept == history(whole.database, SETTINGS, since=whole.now - 2 * DAY)
    for period in ((), (T0 + 3 * DAY, T0 + 5 * DAY)):
        folded = report_of(tmp_path / "brief", *period)
        assert_same(folded, report_of(tmp_path / "all", *period))
        assert "shared out" not in str(folded["notes"])
    assert "shared out" in str(report_of(tmp_path / "brief", T0 + 3.5 * DAY)["notes"])


def test_caps_bound_every_table_and_keep_the_totals(tmp_path):
    caps = Caps(spans=30, decisions=20, waits=10, days=9)
    with Run(tmp_path / "all") as whole, Run(tmp_path / "capped", caps=caps) as capped:
        churn(whole, 150, DAY / 2)
        churn(capped, 150, DAY / 2)
        most = {"spans": 30, "mentions": 20, "decisions": 10, "waits": 10, "totals": 9 + 3 * 3}
        most["wait_totals"] = 9 + 5 * 3
        for table, rows in most.items():
            assert 0 < rows_in(capped.database, table) <= rows, table
        assert rows_in(capped.database, "series WHERE step = 5") <= 60 / 5 + 2
        assert rows_in(capped.database, "series WHERE step = 300") <= HOUR / 300 + 2
    february = datetime(2026, 2, 1).timestamp(), datetime(2026, 3, 1).timestamp()
    for period in ((), february):
        assert_same(report_of(tmp_path / "capped", *period), report_of(tmp_path / "all", *period))


def test_a_long_backlog_is_folded_a_slice_at_a_time(tmp_path):
    names = [f"n{number}" for number in range(75)]
    with Run(tmp_path, retention=HOUR) as run:
        run.set(**dict.fromkeys(names, "off")).wait(20 * DAY).set(**dict.fromkeys(names, "idle"))
        left = [rows_in(run.wait(seconds).database, "spans") for seconds in (2 * HOUR, 0, 0)]
    assert left == [50, 25, 0]
    assert report_of(tmp_path)["cluster"]["seconds"]["off"] == 75 * 20 * DAY


def test_a_clock_that_leaps_ahead_expires_nothing(tmp_path):
    with Run(tmp_path, retention=DAY) as run:
        run.add(Decision([], SAID), ClockSet(900 * DAY)).wait(HOUR)
        assert history(run.database, SETTINGS)


def test_a_row_with_an_impossible_date_does_not_stop_the_saving(tmp_path):
    with Run(tmp_path, retention=HOUR) as run:
        run.set(n1="off", n2="off").wait(HOUR).set(n1="idle", n2="idle").wait(0)
        with run.database.writing() as sql:
            sql.execute("UPDATE spans SET start = -1e200 WHERE host = 'n1'")
        assert not rows_in(run.wait(2 * HOUR).database, "spans")
    assert report_of(tmp_path)["cluster"]["seconds"]["off"] == HOUR


@pytest.fixture
def summer_time():
    with local_zone("CET-1CEST,M3.5.0,M10.5.0/3"):
        yield


@pytest.mark.parametrize(("month", "day", "hours"), [(3, 29, 23), (10, 25, 25)])
def test_days_are_local_ones(tmp_path, summer_time, month, day, hours):
    start, end = (datetime(2026, month, each).timestamp() for each in (day, day + 1))
    with Run(tmp_path, start - 2.3 * DAY, retention=HOUR) as run:
        run.set(n1="off").wait(5 * DAY).set(n1="idle").wait(DAY)
        assert not rows_in(run.database, "spans")
    report = report_of(tmp_path, start, end)
    assert report["cluster"]["seconds"]["off"] == hours * HOUR
    assert "shared out" not in str(report["notes"])
