import sqlite3
from contextlib import closing

import pytest

from clues.base.errors import InputError
from clues.model.actions import HostRecord, Save
from clues.model.nodes import State
from clues.store import Database, load_state
from clues.store.legacy import import_exclusions, import_history, old_exclusions, old_users
from tests.support.history import HOUR, SETTINGS, T0, Run, record, report_of

AVAILABLE, BUSY, OFF, FAILED = 0, 1, 2, 5
NAME = "n1.example.org"


def write_old(path, starts=(), rows=()):
    """Times are hours after T0, and each row is a time, a state and the free slots of 8."""
    with closing(sqlite3.connect(path)) as old, old:
        old.execute(
            "CREATE TABLE IF NOT EXISTS report_nodes"
            " (date FLOAT, Node VARCHAR(256), State INTEGER, FreeSlots REAL, TotalSlots REAL)"
        )
        old.execute("CREATE TABLE IF NOT EXISTS report_jobs (date, Manager, NewJob, ReleasedJob)")
        for hour in starts:
            old.execute("INSERT INTO report_jobs VALUES (?, '', -1, -1)", (T0 + hour * HOUR,))
        for hour, *rest in rows:
            time = hour if isinstance(hour, str) else T0 + hour * HOUR
            old.execute("INSERT INTO report_nodes VALUES (?, ?, ?, ?, 8)", (time, NAME, *rest))
    return path


def take_over(folder, old):
    with Database(folder, create=True) as database:
        return import_history(database, old, SETTINGS)


def hours(folder):
    seconds = report_of(folder)["cluster"]["seconds"]
    return {activity: time / HOUR for activity, time in seconds.items() if time}


def test_history_is_taken_over_once_however_often_it_is_imported(tmp_path):
    rows = [(0, AVAILABLE, 8), (1, AVAILABLE, 3), (2, BUSY, 0), (3, AVAILABLE, 8), (4, OFF, 8)]
    old = write_old(tmp_path / "old.db", [0], [*rows, (9, AVAILABLE, 8)])
    before = old.read_bytes()
    assert take_over(tmp_path, old) == (6, 0, 0)
    first = report_of(tmp_path)
    assert hours(tmp_path) == {"idle": 2, "busy": 2, "off": 5}
    assert first["cluster"]["used_kwh"] == pytest.approx(0.2 + 0.4 + 0.05)
    assert (first["cluster"]["boots"], first["cluster"]["power_cycles"]) == (1, 1)
    assert [step["watts"] for step in first["series"]][-1] == 10
    assert "imported" in first["notes"][-1]
    assert take_over(tmp_path, old) == (0, 0, 0)
    assert report_of(tmp_path) == first
    assert old.read_bytes() == before
    assert take_over(tmp_path, write_old(old, rows=[(12, OFF, 8), (13, FAILED, 8)])) == (2, 0, 0)
    assert hours(tmp_path) == {"idle": 5, "busy": 2, "off": 6}
    assert report_of(tmp_path)["recorded_seconds"] == 13 * HOUR


def test_the_time_before_a_start_of_the_old_daemon_is_left_out(tmp_path):
    rows = [(0, OFF, 8), (1, OFF, 8), (50, OFF, 8), (52, BUSY, 0)]
    take_over(tmp_path, write_old(tmp_path / "old.db", [0, 50], rows))
    assert hours(tmp_path) == {"off": 3}


def test_time_that_clues_recorded_itself_is_not_counted_twice(tmp_path):
    with Run(tmp_path, T0 + 5 * HOUR) as run:
        run.set(n1="busy").wait(2 * HOUR)
    old = write_old(tmp_path / "old.db", [0], [(0, OFF, 8), (6, BUSY, 0), (8, OFF, 8)])
    assert take_over(tmp_path, old) == (1, 0, 2)
    take_over(tmp_path, old)
    assert hours(tmp_path) == {"off": 5, "busy": 2}
    assert len(report_of(tmp_path)["nodes"]) == 1


def test_rows_that_make_no_sense_are_counted_and_skipped(tmp_path):
    rows = [(0, OFF, None), ("soon", OFF, 8), (1, 99, 8), (1e12, OFF, 8), (2, AVAILABLE, "x")]
    assert take_over(tmp_path, write_old(tmp_path / "old.db", rows=rows)) == (2, 3, 0)
    assert hours(tmp_path) == {"off": 2}


@pytest.mark.parametrize("content", [None, b"", b"text " * 99])
def test_what_is_not_an_old_database_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "old.db").write_bytes(content)
    with pytest.raises(InputError, match=r"old\.db as a CLUES 0\.89 database"):
        take_over(tmp_path, tmp_path / "old.db")


def test_users_and_exclusions_are_read_where_their_tables_exist(tmp_path):
    path = write_old(tmp_path / "old.db")
    assert old_users(path) == old_exclusions(path) == []
    with closing(sqlite3.connect(path)) as old:
        old.executescript(
            """CREATE TABLE user (user, password, attributes, token, token_expire);
            INSERT INTO user VALUES ('admin', 'digest', '', '', 0);
            CREATE TABLE disabled_hosts (hostname); INSERT INTO disabled_hosts VALUES ('n1')"""
        )
    assert (old_users(path), old_exclusions(path)) == ([("admin", "digest")], ["n1"])


def test_exclusions_are_imported_once_and_use_no_energy(tmp_path):
    with Run(tmp_path) as run:
        run.set(n1="off").wait(HOUR)
        assert import_exclusions(run.database, [NAME, "gone"], SETTINGS) == [NAME, "gone"]
        assert load_state(run.database)[0] == [
            record("n1", "off")._replace(excluded=True),
            HostRecord("gone", State.UNKNOWN, False, True, True, {}),
        ]
    with Run(tmp_path, T0 + HOUR) as run:
        run.add(Save([record("n1", "off")])).wait(HOUR)
        assert import_exclusions(run.database, [NAME, "gone"], SETTINGS) == []
        assert not load_state(run.database)[0][0].excluded
    assert hours(tmp_path) == {"off": 2}
