"""How each shed went. They are kept for good."""

from __future__ import annotations

from collections.abc import Iterable
from sqlite3 import Connection

from clues.base.text import plain
from clues.model.actions import ShedRecord

# In the order of ShedRecord's fields.
_COLUMNS = """name, group_name, start, finish, max_watts, max_nodes, seconds, joules,
    metered_joules, peak_watts, peak_nodes, seconds_over, met_at, built_in_joules"""


def write_sheds(sql: Connection, sheds: Iterable[ShedRecord]) -> None:
    sql.executemany(
        f"REPLACE INTO sheds ({_COLUMNS}) VALUES ({', '.join('?' * len(ShedRecord._fields))})",
        [shed._replace(name=plain(shed.name), group=plain(shed.group)) for shed in sheds],
    )


def read_sheds(sql: Connection, start: float, end: float) -> list[ShedRecord]:
    """Those that overlap the period, whole, and oldest first."""
    rows = sql.execute(
        f"""SELECT {_COLUMNS} FROM sheds WHERE (finish > ?1 OR start >= ?1) AND start < ?2
        ORDER BY start, name""",
        (start, end),
    )
    return [ShedRecord(*row) for row in rows]
