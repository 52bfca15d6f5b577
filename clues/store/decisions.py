"""What happened, when, why and at whose request."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from sqlite3 import Connection
from typing import Any

from clues.base.text import plain
from clues.model.actions import Decision
from clues.model.settings import Settings
from clues.store.database import Database

MOST_DECISIONS = 100_000  # in one answer


def write_decisions(
    sql: Connection, decisions: Iterable[tuple[float, Decision]], settings: Settings
) -> None:
    number = sql.execute("SELECT coalesce(max(id), 0) FROM decisions").fetchone()[0]
    rows, mentions = [], []
    for time, decision in decisions:
        # The id advances by the number of hosts, so a cap on ids limits the rows of both tables.
        number += len(decision.hosts) or 1
        states = [state.value if state else None for state in (decision.before, decision.after)]
        hosts = json.dumps(list(decision.hosts), separators=(",", ":"))
        code, reason = decision.reason
        user = plain(decision.user)
        rows.append((number, time, hosts, code, plain(reason), *states, user, decision.warning))
        mentions += [(number, plain(settings.host_key(host))) for host in decision.hosts]
    sql.executemany("INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
    sql.executemany("INSERT OR IGNORE INTO mentions VALUES (?, ?)", mentions)


def history(
    database: Database,
    settings: Settings,
    names: Sequence[str] | None = None,
    since: float = 0,
    limit: int = 100,
) -> list[dict[str, Any]]:
    """The newest `limit` decisions as plain JSON, oldest first; with names, only about those."""
    keys = {settings.host_key(name) for name in names or ()}
    with database.reading() as sql:
        about = ""
        if keys:
            sql.execute("CREATE TEMP TABLE IF NOT EXISTS asked (host_key TEXT PRIMARY KEY)")
            sql.execute("DELETE FROM asked")
            sql.executemany("INSERT INTO asked VALUES (?)", [(plain(key),) for key in keys])
            about = "AND id IN (SELECT decision FROM mentions WHERE host_key IN asked)"
        rows = sql.execute(
            f"""SELECT time, hosts, before_state, after_state, code, reason, user, warning
            FROM decisions WHERE time >= ? {about} ORDER BY id DESC LIMIT ?""",
            (since, max(0, min(limit, MOST_DECISIONS))),
        ).fetchall()
    return [
        {
            "time": time,
            "nodes": [n for n in json.loads(hosts) if not keys or settings.host_key(n) in keys],
            "before": before,
            "after": after,
            "code": code,
            "reason": reason,
            "user": user or None,
            "warning": bool(warning),
        }
        for time, hosts, before, after, code, reason, user, warning in reversed(rows)
    ]
