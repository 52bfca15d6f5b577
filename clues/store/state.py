"""The engine's saved state, which it is given back when the daemon starts."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from sqlite3 import Connection
from typing import Any

from clues.model.actions import HostRecord
from clues.model.nodes import State
from clues.store.database import Database

_encode = json.JSONEncoder(separators=(",", ":")).encode


def load_state(database: Database) -> tuple[list[HostRecord], dict[str, Any]]:
    """The `records` and `values` of a new Engine."""
    with database.reading() as sql:
        hosts = sql.execute("SELECT name, state, busy, powered, excluded, memory FROM hosts")
        values = sql.execute("SELECT name, value FROM engine_values")
        try:
            return [
                HostRecord(name, State(state), bool(busy), bool(on), bool(out), json.loads(memory))
                for name, state, busy, on, out, memory in hosts
            ], {name: json.loads(value) for name, value in values}
        except ValueError as error:
            raise database.damaged(error) from error


def write_state(sql: Connection, records: Iterable[HostRecord], values: Mapping[str, Any]) -> None:
    sql.executemany(
        """INSERT INTO hosts (name, state, busy, powered, excluded, memory)
        VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET
        state = excluded.state, busy = excluded.busy, powered = excluded.powered,
        excluded = excluded.excluded, memory = excluded.memory""",
        [
            (r.name, r.state.value, r.busy, r.powered, r.excluded, _encode(dict(r.memory)))
            for r in records
        ],
    )
    sql.executemany(
        "REPLACE INTO engine_values VALUES (?, ?)",
        [(name, _encode(value)) for name, value in values.items()],
    )
