"""Databases that older versions wrote, beside what those versions reported of them.

The files are never remade. The `folded` ones hold the same ten days, with monthly totals, daily
totals and spans, and all versions reported the same of them. The reports were made with a base
load of 50 W, and keep every 25th step of the series. n1 and n2 had the built-in watts, f1 only the
built-in 3 W when off, and g1 none of them.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from pytest import approx

from clues.model.actions import JobsStarted
from clues.model.prices import Prices, Steps
from clues.store import Database, StoreError
from clues.store.retention import Caps
from clues.store.series import STEPS, all_time
from clues.store.state import read_state, read_state_without_writing
from tests.support.history import DAY, HOUR, PRICES, Run, report_of, rows_in

HERE = Path(__file__).parent
FOLDED = ["version-1-folded.db", "version-2-folded.db", "version-3-folded.db"]


def migrated(folder, name):
    shutil.copy(HERE / name, folder / "clues.db")
    Database(folder, create=True).close()


def assert_holds(new, old, where=()):
    """Every figure of `old` is in `new`."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value, (*where, key))
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for index, pair in enumerate(zip(new, old)):
            assert_holds(*pair, (*where, index))
    else:
        assert new == approx(old, rel=1e-12, abs=1e-12), where


@pytest.mark.parametrize(
    ("name", "reported"),
    [("version-1.db", "version-1.json"), *((name, "folded.json") for name in FOLDED)],
)
def test_every_figure_is_what_the_old_version_reported(tmp_path, name, reported):
    migrated(tmp_path, name)
    for old in json.loads((HERE / reported).read_text()):
        new = report_of(tmp_path, *old["period"], replace(PRICES, base_watts=50))
        assert_holds({**new, "series": new["series"][::25]}, old["report"])


@pytest.mark.parametrize("name", FOLDED)
def test_old_history_is_not_metered_and_says_where_its_watts_were_built_in(tmp_path, name):
    migrated(tmp_path, name)
    report = report_of(tmp_path)
    cluster, (f1, g1, n1, n2) = report["cluster"], report["nodes"]
    off_share = 3 * f1["seconds"]["off"] / 3.6e6 / (f1["used_kwh"] + f1["always_on_kwh"])
    assert off_share > 0
    shares = [node["built_in_percent"] for node in (f1, g1, n1, n2)]
    assert shares == approx([100 * off_share, 0, 100, 100], abs=1e-5)
    assert cluster["metered_percent"] == cluster["always_on_metered_percent"] == 0
    with Database(tmp_path) as database, database.reading() as sql:
        total = all_time(sql)
    share = total["built_in_joules"] / (total["joules"] + total["always_on_joules"])
    assert 100 * share == approx(cluster["built_in_percent"])


@pytest.mark.parametrize("name", FOLDED)
def test_the_state_is_the_same_read_before_and_after_the_migration(tmp_path, name):
    shutil.copy(HERE / name, tmp_path / "clues.db")
    before = read_state_without_writing(tmp_path / "clues.db")
    with Database(tmp_path, create=True) as database:
        assert read_state(database).records == before.records
    assert len(before.records) == len(before.open_spans) == 4


@pytest.mark.parametrize("name", FOLDED)
def test_old_history_has_no_dry_run_and_no_count_of_jobs_to_mislead(tmp_path, name):
    migrated(tmp_path, name)
    end = report_of(tmp_path)["end"]
    with Run(tmp_path, end + DAY) as run:
        run.add(JobsStarted(5)).wait(HOUR)
    whole, new = report_of(tmp_path), report_of(tmp_path, end + 1)
    assert whole["dry_run_seconds"] == whole["cluster"]["would_save_kwh"] == 0
    assert (whole["cluster"]["jobs_started"], new["cluster"]["jobs_started"]) == (None, 5)
    assert "were not recorded until" in str(whole["notes"])


@pytest.mark.parametrize("name", FOLDED[1:])
def test_the_checksums_of_older_versions_still_guard_their_records(tmp_path, name):
    migrated(tmp_path, name)
    with closing(sqlite3.connect(tmp_path / "clues.db")) as sql, sql:
        sql.execute("UPDATE hosts SET excluded = 1 WHERE name = 'n1'")
    with Database(tmp_path) as database, pytest.raises(StoreError, match="'n1' is not as it was"):
        read_state(database)


def test_old_totals_are_priced_by_the_clusters_hours_even_once_folded_again(tmp_path, monkeypatch):
    migrated(tmp_path, FOLDED[0])
    with closing(sqlite3.connect(tmp_path / "clues.db")) as sql:
        hours = sql.execute("SELECT start, joules FROM series WHERE step = 3600").fetchall()
    usual = sorted(joules for _, joules in hours)[len(hours) // 2]
    dear_when_busy = Steps([(start, float(joules > usual)) for start, joules in sorted(hours)])
    prices = Prices(dear_when_busy, Steps([(0, 1)]))
    monkeypatch.setattr("clues.report.accounts.prices_between", lambda *_: prices)
    true_cost = sum(joules for _, joules in hours if joules > usual) / 3.6e6

    before = report_of(tmp_path)
    assert before["cluster"]["used_money"] == approx(true_cost, rel=0.02)
    assert true_cost > 0.58 * before["cluster"]["used_kwh"]  # by time alone, it would be a half
    assert "kept no hours" in str(before["notes"])
    monkeypatch.setitem(STEPS, 5, 60)
    with Run(tmp_path, before["end"] + DAY, retention=1, caps=Caps(days=0)) as run:
        assert not rows_in(run.wait(HOUR).wait(HOUR).database, "totals WHERE NOT monthly")
    after = report_of(tmp_path, None, before["end"] + 1)
    assert after["cluster"]["used_kwh"] == approx(before["cluster"]["used_kwh"])
    assert after["cluster"]["used_money"] == approx(true_cost, rel=0.02)
