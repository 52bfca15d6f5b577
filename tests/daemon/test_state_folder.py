"""The state folder is deleted, emptied, replaced, damaged or locked."""

import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest

from clues.base.errors import CluesError
from clues.config import parse
from clues.daemon.log import Log
from clues.daemon.prolog_file import PrologFile
from clues.daemon.service import Daemon
from clues.daemon.state_folder import StateFolder
from clues.model.actions import Decision, Readiness, Reason
from clues.quick_config import PROLOG_FILE
from clues.store import Database, Role, Users
from clues.store.decisions import history
from tests.support.cluster import ROOT, Cluster
from tests.support.history import SETTINGS, record
from tests.support.scripts import eventually
from tests.support.stored import Life

DISABLED = record("n1", "idle")._replace(excluded=True)


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def add_user(folder, name):
    with Database(folder, create=True) as database:
        Users(database).add(name, Role.ADMIN, "hash")


def as_after_a_kill(state):
    """A copy of the files as they are. Another process makes it, so that our locks stay."""
    copy = state.with_name("killed")
    subprocess.run(["cp", "-a", state, copy], check=True)
    return copy


@pytest.mark.parametrize(
    "command",
    [
        "rm state/clues.db",
        "rm state/clues.db*",
        "rm state/clues.db-wal",
        "rm state/clues.db-shm",
        "rm state/*",
        "mv state elsewhere",
        "mv other/clues.db state/",
        "mv state elsewhere && mv other state",
        ": > state/clues.db",
        "cp other/clues.db state/",
    ],
)
def test_what_is_confirmed_survives_whatever_was_done_to_the_files(tmp_path, state, command):
    with Life(tmp_path / "other") as life:
        life.save(record("x1", "off"), mode="running", stale=True)
    with Life(state) as life:
        life.add(*[Decision(["n1"], Reason("old", "long ago " * 50))] * 50)
    with Life(state) as life, Database(state) as logins:
        add_user(state, "ana")
        life.save(DISABLED)
        small = {file: file.read_bytes() for file in state.glob("[ah]*")}
        subprocess.run(["sh", "-c", command], cwd=tmp_path, check=True)
        assert life.save(mode="paused") == ""

        assert {file: file.read_bytes() for file in state.glob("[ah]*")} == small
        with pytest.raises(CluesError, match="already running"):
            StateFolder(str(state), Log())
        killed = as_after_a_kill(state)
        add_user(state, "bob")
        assert Users(logins).get("bob")
    assert "under the running daemon" in str(life.lines)
    with Life(killed) as life, Database(killed) as database:
        assert life.records == [DISABLED]
        assert life.values.keys() == {"mode", "last_seen"} and life.values["mode"] == "paused"
        assert Users(database).get("ana")
        codes = [each["code"] for each in history(database, SETTINGS)]
    assert codes[-1] == "state_rewritten"
    if ">" not in command and "cp" not in command:  # those destroy what our connection reads
        assert codes.count("old") == 50


def test_a_file_that_is_put_in_place_of_the_database_is_kept(tmp_path, state):
    add_user(tmp_path / "backup", "ana")
    backup = (tmp_path / "backup/clues.db").read_bytes()
    with Life(state) as life:
        life.save(DISABLED)
        (tmp_path / "backup/clues.db").replace(state / "clues.db")
    assert (state / "clues.db.found").read_bytes() == backup


def test_a_reader_that_opens_the_other_file_first_costs_no_user_and_no_wish(tmp_path, state):
    for folder in (tmp_path / "backup", state):
        with Life(folder) as life:
            life.save(mode="running")
    with Life(state) as life:
        add_user(state, "ana")
        life.save(DISABLED)
        (tmp_path / "backup/clues.db").replace(state / "clues.db")
        with suppress(CluesError):
            Database(state).close()
    with Life(state) as life, Database(state) as database:
        assert life.records == [DISABLED] and Users(database).get("ana")


def test_an_old_list_for_the_prolog_is_replaced_and_not_kept_fresh(state, monkeypatch):
    monkeypatch.setattr("clues.daemon.prolog_file._RENEWAL", 0.01)
    state.mkdir()
    path, prolog = state / PROLOG_FILE, PrologFile(str(state), lambda: 0, Log())
    prolog.start()
    with closing(prolog):
        prolog.update({"n1": Readiness.NOT_UP})
        eventually(path.exists)
        (state / "old").write_text("n2\n\n")
        (state / "old").replace(path)
        eventually(lambda: path.read_text() == "n1\n\n", 10)


def test_other_programs_that_use_the_database_cause_no_rewriting(state):
    with Life(state) as life:
        life.save(DISABLED)
        with Database(state) as other, other.writing() as sql:
            sql.execute("INSERT INTO imported_exclusions VALUES (?)", ("x" * 2_000_000,))
        for number in range(3):
            assert life.save(number=number) == ""
    assert life.lines == []


def test_nothing_is_confirmed_while_another_daemon_has_the_new_folder(tmp_path, state):
    with Life(state) as life:
        life.save(DISABLED)
        with closing(StateFolder(str(tmp_path / "new"), Log())):
            subprocess.run(["sh", "-c", "mv state old && mv new state"], cwd=tmp_path, check=True)
            assert "another daemon" in life.save(mode="paused")
            assert not (state / "clues.db").exists()
    with Life(state) as life:
        assert (life.records, life.values["mode"]) == ([DISABLED], "paused")


def test_a_deleted_heartbeat_token_is_revoked_by_the_restart(state):
    with Life(state) as life:
        old = (state / "heartbeat.token").read_text()
        (state / "heartbeat.token").unlink()
        life.save(DISABLED)
    with Life(state):
        assert (state / "heartbeat.token").read_text() != old


def test_a_daemon_makes_its_deleted_folder_again_unasked(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.call("exclude", ["n1"], True, "", 0)
        cluster.state_dir.rename(tmp_path / "doomed")
        shutil.rmtree(tmp_path / "doomed")
        eventually((cluster.state_dir / "heartbeat.token").exists)
        assert cluster.state_dir.stat().st_mode & 0o777 == 0o711
        assert cluster.cli("pause").returncode == 0
        cluster.kill()
        status = cluster.start().call("status", ["n1"])
        assert (status["mode"], bool(status["nodes"][0]["excluded"])) == ("paused", True)


@pytest.mark.parametrize("user_added", [False, True])
@pytest.mark.parametrize(("lose", "found"), [(os.unlink, "missing"), (None, "empty")])
def test_a_loss_is_told_at_each_start_until_the_engine_has_saved(state, lose, found, user_added):
    with Life(state) as life:
        life.save(record("n1", "off"))
    (lose or (lambda path: path.write_bytes(b"")))(state / "clues.db")
    if user_added:
        add_user(state, "ana")
    with Life(state) as life:
        assert found in life.values["state_lost"]
        life.save(record("n1", "idle"))
    with Life(state) as life:
        assert found in life.values["state_lost"]
        life.save(noted=True)
    with Life(state) as life:
        assert life.values.keys() == {"noted", "last_seen"}


KILLED_WHILE_CREATING = """
import os, sys
from clues.store import Database
setattr(Database, sys.argv[2], lambda *_, **__: os._exit(9))
Database(sys.argv[1], create=True)
"""


@pytest.mark.parametrize("before", ["_read_version", "writing"])
@pytest.mark.parametrize("had_run", [False, True])
def test_a_kill_while_the_database_is_made_neither_hides_a_loss_nor_invents_one(
    state, had_run, before
):
    if had_run:
        with Life(state):
            pass
        (state / "clues.db").unlink()
    command = [sys.executable, "-c", KILLED_WHILE_CREATING, state, before]
    assert subprocess.run(command, cwd=ROOT).returncode == 9
    with Life(state) as life:
        assert ("state_lost" in life.values) == had_run


def test_a_first_start_has_no_past_and_the_next_knows_when_it_ended(state):
    add_user(state, "ana")
    with Life(state) as life:
        assert life.values == {}
        before = time.time()
        life.save(DISABLED)
        killed, after = as_after_a_kill(state), time.time()
    with Life(killed) as life:
        assert life.values.keys() == {"last_seen"} and before <= life.values["last_seen"] <= after


@pytest.mark.parametrize(
    "flip",
    [
        """UPDATE hosts SET memory = '{"reason":["a","b"],"nn":true,"nodes":{}}'""",
        """UPDATE engine_values SET value = '["pauset",""]'""",
        "INSERT INTO engine_values VALUES ('loaded_managers', '7')",
        "UPDATE hosts SET memory = CAST(x'7bfd' AS TEXT)",
    ],
)
def test_damage_in_a_file_without_checksums_is_named(tmp_path, state, flip):
    state.mkdir()
    shutil.copy(ROOT / "tests/store/version-1.db", state / "clues.db")
    with closing(sqlite3.connect(state / "clues.db")) as sql, sql:
        sql.execute("""UPDATE engine_values SET value = '["paused",""]'""")
        sql.execute(flip)
    config = parse("[server]\nport = 0\nstate_dir = state", tmp_path / "clues.conf")
    with pytest.raises(CluesError, match=r"clues\.db is damaged"), Daemon(config, log=print):
        pass


LOCK_WHAT_IS_OPEN_TO_ALL = """
import fcntl, os, sys
for path in sys.argv[1:]:
    if os.stat(path).st_mode & 0o004:
        descriptor = os.open(path, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        fcntl.lockf(descriptor, fcntl.LOCK_SH)
print(flush=True)
sys.stdin.read()
"""


def test_a_user_who_locks_all_that_is_open_to_all_stops_nothing(state):
    state.mkdir()
    with Life(state) as life:
        life.save(DISABLED)
        killed = as_after_a_kill(state)
    killed.chmod(0o755)
    for file in killed.glob("clues.db*"):  # as a restored backup may have them
        file.chmod(0o644)
    command = [sys.executable, "-c", LOCK_WHAT_IS_OPEN_TO_ALL, killed, *killed.iterdir()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        assert user.stdout.readline()
        with Life(killed) as life:
            assert (life.records, life.save(mode="paused")) == ([DISABLED], "")
            with pytest.raises(CluesError, match="already running"):
                StateFolder(str(killed), Log())
