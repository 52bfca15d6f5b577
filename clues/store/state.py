"""The engine's saved state, which it is given back when the daemon starts.

SQLite does not notice a flipped bit inside a value, so each row carries a checksum.
"""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from sqlite3 import Connection
from typing import Any, NamedTuple

from clues.model.actions import HostRecord
from clues.model.nodes import State
from clues.store.database import Database
from clues.store.disk import DiskError, holds_data
from clues.store.loss import find_loss
from clues.store.usage import WATTS, Draw

_encode = json.JSONEncoder(separators=(",", ":")).encode
_HOST_COLUMNS = (
    *("name", "state", "busy", "powered", "excluded", "memory"),
    *("since", "group_name", "activity", *WATTS),
)
_COLUMNS_OF_VERSION = {1: 11, 2: 11, 3: 14}  # how many of them an older database has
_WRITE_HOST = f"""INSERT INTO hosts ({", ".join(_HOST_COLUMNS)}, checksum)
    VALUES ({"?, " * len(_HOST_COLUMNS)}?) ON CONFLICT (name) DO UPDATE SET
    {", ".join(f"{name} = excluded.{name}" for name in (*_HOST_COLUMNS[1:], "checksum"))}"""


class SavedState(NamedTuple):
    records: list[HostRecord]
    values: dict[str, Any]
    open_spans: dict[str, tuple[float, Draw]]  # of the hosts that are in the accounts
    last_seen: float | None = None  # the system clock at the daemon's last commit
    loss: str = ""  # what showed that an earlier database was lost


def load_state(database: Database) -> tuple[list[HostRecord], dict[str, Any]]:
    """The `records` and `values` of a new Engine."""
    saved = read_state(database)
    return saved.records, saved.values


def read_state(database: Database) -> SavedState:
    with database.reading() as sql:
        try:
            return _read(sql, database.version)
        except (ValueError, TypeError) as error:
            raise database.damaged(error) from error


def read_state_without_writing(path: Path) -> SavedState:
    """For a disk on which the database can be neither made nor migrated."""
    try:
        if holds_data(path):
            with Database(path.parent, any_version=True) as database:
                database.check_pages()
                if database.version:
                    return read_state(database)
        return SavedState([], {}, {}, loss=find_loss(path))
    except OSError as error:
        raise DiskError(f"cannot use {path}: {error.strerror}") from error


def write_hosts(
    sql: Connection, records: Iterable[HostRecord], open_spans: Mapping[str, tuple[float, Draw]]
) -> None:
    rows = (_host_row(record, open_spans.get(record.name)) for record in records)
    sql.executemany(_WRITE_HOST, map(_with_checksum, rows))


def write_values(sql: Connection, values: Mapping[str, Any]) -> None:
    sql.executemany(
        "REPLACE INTO engine_values VALUES (?, ?, ?)",
        [_with_checksum((name, _encode(value))) for name, value in values.items()],
    )


def _host_row(record: HostRecord, span: tuple[float, Draw] | None) -> tuple[Any, ...]:
    """With the types that SQLite gives back, since the checksum depends on them."""
    flags = map(int, (record.busy, record.powered, record.excluded))
    row = record.name, record.state.value, *flags, _encode(dict(record.memory))
    if span is None:
        return *row, *[None] * (len(_HOST_COLUMNS) - len(row))
    since, draw = span
    # Adding 0.0 makes a float, and turns -0.0 into the 0.0 that would come back.
    return *row, since + 0.0, draw.group, draw.activity, *(watts + 0.0 for watts in draw[2:])


def _with_checksum(row: tuple[Any, ...]) -> tuple[Any, ...]:
    return *row, zlib.crc32(ascii(row).encode())


def _checked_rows(
    sql: Connection, table: str, columns: Iterable[str], version: int
) -> Iterator[Any]:
    checksum = "checksum" if version > 1 else "NULL"
    for row in sql.execute(f"SELECT {', '.join(columns)}, {checksum} FROM {table}"):
        values = row[:-1]
        # A migration adds columns, but leaves the checksum of the old ones until the next commit.
        intact = row[-1] is None or any(
            row[-1] == _with_checksum(values[:covered])[-1]
            for covered in (len(values), *_COLUMNS_OF_VERSION.values())
        )
        if not intact or not isinstance(row[0], str):
            raise ValueError(f"the record of {row[0]!r} is not as it was written")
        yield values


def _read(sql: Connection, version: int) -> SavedState:
    records, open_spans = [], {}
    hosts = _checked_rows(sql, "hosts", _HOST_COLUMNS[: _COLUMNS_OF_VERSION.get(version)], version)
    for name, state, busy, powered, excluded, memory, since, *draw in hosts:
        flags = bool(busy), bool(powered), bool(excluded)
        records.append(HostRecord(name, State(state), *flags, dict(json.loads(memory))))
        if since is not None:
            open_spans[name] = since, Draw(*draw)
    rows = _checked_rows(sql, "engine_values", ("name", "value"), version)
    values = {name: json.loads(value) for name, value in rows}
    run = sql.execute("SELECT finish FROM runs WHERE NOT imported ORDER BY rowid DESC").fetchone()
    last_seen = run[0] if run and math.isfinite(run[0]) else None
    loss = sql.execute("SELECT finding FROM loss").fetchone() if version > 1 else None
    return SavedState(records, values, open_spans, last_seen, str(loss[0]) if loss else "")
