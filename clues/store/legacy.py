"""Takes over history and exclusions from the database of CLUES 0.89, which is only read.

Both imports can be repeated, and neither may run beside the daemon.
"""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from clues.base.errors import InputError
from clues.model.actions import HostRecord
from clues.model.nodes import State, slots_in_use
from clues.model.settings import Settings
from clues.store.database import Database
from clues.store.ledger import Ledger
from clues.store.state import read_state, write_hosts
from clues.store.usage import HOUR, draw_of

_AVAILABLE, _BUSY = 0, 1
_STATES = {
    _AVAILABLE: State.ON,
    _BUSY: State.ON,
    2: State.OFF,
    3: State.BOOTING,
    4: State.STOPPING,
    5: State.FAILED,
    6: State.BOOTING,
    7: State.OFFLINE,
}
# 0.89 writes no row on entering booting or powoff, so it mostly goes straight between on and off.
_ENDINGS = {
    (State.ON, State.OFF): "power_cycles",
    (State.STOPPING, State.OFF): "power_cycles",
    (State.OFF, State.ON): "boots",
    (State.BOOTING, State.ON): "boots",
    (State.OFF, State.FAILED): "failed_boots",
    (State.BOOTING, State.FAILED): "failed_boots",
}
# A start of the old daemon has no node. Rows of one instant stay in the order written.
_EVENTS = """
    SELECT date, NULL, NULL, NULL, NULL, 0 FROM report_jobs WHERE NewJob = -1
    UNION ALL SELECT date, Node, State, FreeSlots, TotalSlots, rowid FROM report_nodes
    ORDER BY 1, 6
"""
_LAST_TIME = 2**32


class Imported(NamedTuple):
    rows: int  # of node history, taken over by this call
    unreadable: int
    overlapping: int  # left out, since clues has its own history from then on


def import_history(database: Database, old_file: Path, settings: Settings) -> Imported:
    """Add what lies after the last import and before clues first ran, at today's watts.

    0.89 notes its starts but not its stops, so the time from its last row to a start is left out.
    """
    with database.writing() as sql:
        after, before = sql.execute(
            """SELECT (SELECT coalesce(max(finish), 0) FROM runs WHERE imported),
            (SELECT coalesce(min(start), ?) FROM runs WHERE NOT imported)""",
            (math.inf,),
        ).fetchone()
        ledger = Ledger(after, [HOUR])
        states: dict[str, State] = {}
        rows = unreadable = overlapping = 0
        stopped = True
        for time, name, code, free, total, _ in old_rows(old_file, _EVENTS):
            dated = isinstance(time, (int, float)) and 0 < time < _LAST_TIME
            if not dated or (name is not None and code not in _STATES):
                unreadable += 1
            elif name is None:
                stopped = True
            elif time >= before:
                overlapping += 1
                if not stopped:
                    ledger.advance(before)
            else:
                new = time > after
                if new:
                    rows += 1
                    if stopped:
                        ledger.jump(time)
                    else:
                        ledger.advance(time)
                stopped = False
                record = _record(str(name), code, free, total)
                move = states.get(record.name, State.UNKNOWN), record.state
                draw = draw_of(record, settings.group_of(record.name))
                ledger.change(record.name, draw, _ENDINGS.get(move) if new else None)
                states[record.name] = record.state
        if ledger.time > after:
            ledger.jump(ledger.time)  # closes the open spans
            ledger.write(sql, imported=True)
    return Imported(rows, unreadable, overlapping)


def import_exclusions(database: Database, names: Iterable[str], settings: Settings) -> list[str]:
    """Excludes the nodes, and returns those that were new.

    A node is imported only once, so that a second import does not undo a later `clues enable`.
    """
    saved = read_state(database)
    known = {settings.host_key(record.name): record for record in saved.records}
    added = []
    with database.writing() as sql:
        for name in names:
            key = settings.host_key(name)
            if sql.execute("INSERT OR IGNORE INTO imported_exclusions VALUES (?)", (key,)).rowcount:
                record = known.get(key, HostRecord(name, State.UNKNOWN, False, True, True, {}))
                write_hosts(sql, [record._replace(excluded=True)], saved.open_spans)
                added.append(name)
    return added


def old_exclusions(old_file: Path) -> list[str]:
    return [str(row[0]) for row in _old_table(old_file, "disabled_hosts", "hostname")]


def old_users(old_file: Path) -> list[tuple[str, str]]:
    """Names, and the digests of their passwords."""
    return [(str(n), str(digest)) for n, digest in _old_table(old_file, "user", "user, password")]


def _old_table(old_file: Path, table: str, columns: str) -> list[Any]:
    """0.89 makes these tables on first need, so they may be missing."""
    if (table,) not in list(old_rows(old_file, "SELECT name FROM sqlite_master")):
        return []
    return list(old_rows(old_file, f"SELECT {columns} FROM {table}"))


def old_rows(old_file: Path, query: str) -> Iterator[Any]:
    try:
        with closing(sqlite3.connect(f"{old_file.absolute().as_uri()}?mode=ro", uri=True)) as old:
            old.text_factory = lambda raw: raw.decode(errors="replace")
            yield from old.execute(query)
    except sqlite3.Error as error:
        raise InputError(f"cannot read {old_file} as a CLUES 0.89 database: {error}") from error


def _record(name: str, code: int, free: object, total: object) -> HostRecord:
    in_use = isinstance(free, float) and isinstance(total, float) and slots_in_use(total, free)
    busy = code == _BUSY or (code == _AVAILABLE and in_use)
    return HostRecord(name, _STATES[code], busy, _STATES[code] is not State.OFF, False, {})
