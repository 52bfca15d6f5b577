"""What the dashboard shows from the database."""

from __future__ import annotations

from typing import NamedTuple

from clues.base.errors import InputError
from clues.config import Config
from clues.core.status.privacy import Sight
from clues.daemon.web.dashboard.panels import ROWS
from clues.report.accounts import JsonObject, priced_all_time, timeline
from clues.store import Database, StoreError
from clues.store.decisions import history
from clues.store.series import all_time, first_step, read_series
from clues.store.usage import UsageTotals

_CHART_SECONDS = 86400
_CHART_STEPS = 150
_UNTOLD = "log in to see why"


class Past(NamedTuple):
    total: UsageTotals
    steps: list[JsonObject]
    decisions: list[JsonObject]
    error: str = ""
    prices_error: str = ""


def read_past(config: Config, now: float, sight: Sight) -> Past:
    try:
        with Database(config.server.state_dir) as database:
            decisions = list(map(sight.decision, history(database, config.settings, limit=ROWS)))
            with database.reading() as sql:
                start = max(now - _CHART_SECONDS, first_step(sql))
                steps = timeline(*read_series(sql, start, now, _CHART_STEPS), start, now)
                try:
                    return Past(priced_all_time(sql, config.report), steps, decisions)
                except InputError as error:
                    cause = sight.detail(str(error)) or _UNTOLD
                    return Past(all_time(sql), steps, decisions, prices_error=cause)
    except StoreError as error:
        return Past(UsageTotals(), [], [], sight.detail(str(error)) or _UNTOLD)
