"""Writes a history as the daemon would, on a virtual clock."""

import os
import time
from contextlib import contextmanager
from datetime import datetime

from clues.model.actions import Amend, Amendment, HostRecord, Save
from clues.model.nodes import State
from clues.model.settings import Group, Settings
from clues.model.watts import Wattage, Watts
from clues.report.accounts import report
from clues.report.settings import ReportSettings
from clues.store import Database, Recorder
from clues.store.kept import KeptDatabase
from clues.store.state import read_state

HOUR, DAY = 3600, 86400
T0 = datetime(2026, 1, 5).timestamp()  # a local midnight
SETTINGS = Settings(
    default_group=Group(watts=Watts(200, 100, 10)),
    groups=(Group("gpu", ("g1",), watts=Watts(1000, 400, 20)),),
)
PRICES = ReportSettings(price=0.2, currency="EUR", co2_per_kwh=0.5)

# Markup, a formula, a line break, a terminal escape, a quote, a backslash and a bidi mark.
HOSTILE = '=1+1</script><img src=x onerror=alert(1)>"\\\n\x1b[31m\u202e'
HOSTILE_SHOWN = '=1+1</script><img src=x onerror=alert(1)>"\\\\n\\x1b[31m\\u202e'


def record(name, activity):
    state = State.ON if activity in ("busy", "idle") else State(activity)
    return HostRecord(name, state, activity == "busy", activity != "off", False, {"seen": True})


class Run:
    """One life of the daemon. Dropping it without a last `wait` is a crash."""

    def __init__(self, folder, now=T0, settings=SETTINGS, retention=1000 * DAY, caps=None):
        self.database = KeptDatabase(folder)
        self.now = now
        self.recorder = Recorder(read_state(self.database), settings, retention, now, caps)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.database.close()

    def add(self, *entries):
        for entry in entries:
            self.recorder.add(entry, self.now)
        return self

    def set(self, **activities):
        return self.add(Save([record(name, what) for name, what in activities.items()]))

    def amend(self, host, seconds, *more, ago=0):
        """The fields of a Wattage, over the seconds that ended `ago`."""
        end = self.now - ago
        return self.add(Amend([Amendment(host, end - seconds, end, Wattage(*more))]))

    def wait(self, seconds):
        self.now += seconds
        self.recorder.commit(self.database, self.now)
        return self


@contextmanager
def local_zone(zone):
    before = os.environ.get("TZ")
    os.environ["TZ"] = zone
    time.tzset()
    try:
        yield
    finally:
        if before is None:
            del os.environ["TZ"]
        else:
            os.environ["TZ"] = before
        time.tzset()


def report_of(folder, start=None, end=None, prices=PRICES):
    with Database(folder) as database:
        return report(database, SETTINGS, prices, start, end)


def rows_in(database, table):
    with database.reading() as sql:
        return sql.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
