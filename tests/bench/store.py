"""What the history costs at 10,000 nodes: `python3 -m tests.bench.store [polls [HOURS] | year]`.

polls: every 2 s of a virtual clock, 100 nodes change, and half of the changes come with a decision.

year: 8 nodes are read every minute for a year, with each cap cut to 8/10,000. They switch about
every 40 minutes, and their watts are noisy. The file's growth is scaled up. Their rows are then
copied under 10,000 names, and on that file a report and the recording of readings are timed.
"""

import random
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from sqlite3 import connect
from unittest.mock import patch

from clues.model.actions import Amend, Amendment, Decision, Reason, Save, Waited
from clues.model.prices import Prices, Steps
from clues.model.watts import Wattage
from clues.store.decisions import history
from clues.store.retention import Caps
from clues.store.series import STEPS
from tests.support.history import DAY, HOUR, SETTINGS, T0, Run, record, report_of

NODES, CHANGES, SAMPLE = 10_000, 100, 8
ROUND = ("idle", "busy", "idle", "stopping", "off", "booting")
MEAN_MINUTES = {"idle": 15, "busy": 120, "stopping": 1, "off": 90, "booting": 3}
MEMORY = {"reason": ["idle", "idle for 15m"], "on": True, "since": 1767571200.123, "x": "x" * 80}
IDLE = Reason("idle", "idle for 15m")
MIB = 2**20


def cpu_seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def polls(hours=8):
    chance, turns = random.Random(1), [0] * NODES

    def poll():
        numbers = chance.sample(range(NODES), CHANGES)
        for number in numbers:
            turns[number] += 1
        records = [record(f"n{n}", ROUND[turns[n] % 6])._replace(memory=MEMORY) for n in numbers]
        decision = Decision([r.name for r in records[::2]], IDLE)
        return cpu_seconds(lambda: run.add(Save(records), decision).wait(2))

    with tempfile.TemporaryDirectory() as folder, Run(folder) as run:
        run.set(**{f"n{number}": "idle" for number in range(NODES)})
        for hour in range(1, int(hours) + 1):
            cost = sum(poll() for _ in range(HOUR // 2)) / (HOUR // 2)
            size = run.database.path.stat().st_size / MIB
            print(f"hour {hour}: {cost * 1000:.1f} ms of CPU a poll, {size:.0f} MiB", flush=True)
        print(f"report: {cpu_seconds(lambda: report_of(folder)):.1f} s")
        print(f"history n7: {cpu_seconds(lambda: history(run.database, SETTINGS, ['n7'])):.2f} s")


class MeteredNodes:
    def __init__(self, count):
        self.chance = random.Random(1)
        self.turns = {f"node{number:05}": number % 6 for number in range(count)}

    def save(self, names):
        return Save([record(n, ROUND[self.turns[n] % 6])._replace(memory=MEMORY) for n in names])

    def read(self, names, now):
        """The entries for one reading of each node, after which some of them switch."""
        amendments, entries = [], []
        for name in names:
            activity = ROUND[self.turns[name] % 6]
            assumed = {"busy": 200, "booting": 200, "off": 10}.get(activity, 100)
            watts = assumed * self.chance.uniform(0.7, 1.6)
            if activity in ("busy", "idle"):
                more = Wattage(watts - assumed, watts - assumed, watts, watts)
            else:
                more = Wattage(watts - assumed, 0, watts)
            amendments.append(Amendment(name, now - 60, now, more))
            if self.chance.random() < 1 / MEAN_MINUTES[activity]:
                self.turns[name] += 1
                entries += [self.save([name]), Decision([name], IDLE)]
                if activity == "booting":
                    entries.append(Waited("batch", "1", 100, [name]))
        return [*entries, Amend(amendments)]


def live_a_year(folder):
    """Returns when it ends. It commits once an hour, and keeps only the series' hourly steps."""
    nodes, caps = MeteredNodes(SAMPLE), Caps(*(cap * SAMPLE // NODES for cap in Caps()))
    with patch.dict(STEPS, {5: 0, 300: 0}), Run(folder, T0 + 0.3, SETTINGS, 90 * DAY, caps) as run:
        run.add(nodes.save(nodes.turns))
        for _ in range(365 * 24):
            for _ in range(60):
                run.now += 60
                run.add(*nodes.read(nodes.turns, run.now))
            run.wait(0)
        return run.now


def bytes_without_series(file):
    """The series is one for the cluster, so it does not grow with the nodes."""
    with closing(connect(file)) as sql:
        free = sql.execute("PRAGMA freelist_count").fetchone()[0]
        sql.execute("DELETE FROM series")
        series = sql.execute("PRAGMA freelist_count").fetchone()[0] - free
        return file.stat().st_size - series * sql.execute("PRAGMA page_size").fetchone()[0]


def copy_to_all_nodes(file):
    with closing(connect(file)) as sql:
        sql.executescript("PRAGMA journal_mode = OFF; CREATE TEMP TABLE copies (first)")
        sql.executemany("INSERT INTO copies VALUES (?)", zip(range(0, NODES, SAMPLE)))
        for table in ("spans", "totals", "waits", "wait_totals"):
            columns = [row[1] for row in sql.execute(f"PRAGMA table_info({table})")]
            columns[columns.index("host")] = "printf('node%05d', first + substr(host, 5))"
            sql.executescript(
                f"""CREATE TEMP TABLE sample AS SELECT * FROM {table} WHERE host != '';
                DELETE FROM {table} WHERE host != '';
                INSERT INTO {table} SELECT {", ".join(columns)} FROM sample CROSS JOIN copies;
                DROP TABLE sample"""
            )
        sql.execute("PRAGMA journal_mode = WAL")


def record_readings(folder, now, minutes=15):
    """From just before the turn of an hour, when every node gets a new row."""
    nodes, costs = MeteredNodes(NODES), []
    names = list(nodes.turns)
    with Run(folder, now + HOUR - 300, SETTINGS, 90 * DAY) as run:
        run.add(nodes.save(names)).wait(60)
        for second in range(minutes * 60):
            run.now += 1
            entries = nodes.read(names[second % 60 :: 60], run.now)
            began = time.process_time()
            run.add(*entries).wait(0)  # some node switches in every second, which forces a commit
            costs.append(time.process_time() - began)
    print(f"recording: {sum(costs) / len(costs):.1%} of a core, at most {max(costs):.2f} s at once")


def year():
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "clues.db")
        Run(folder).database.close()
        empty = file.stat().st_size
        now = live_a_year(folder)
        growth = bytes_without_series(file) - empty
        whole = file.stat().st_size - growth + growth * NODES / SAMPLE
        print(f"a year, scaled to {NODES:,} nodes: {whole / MIB:.0f} MiB", flush=True)
        copy_to_all_nodes(file)
        print(f"the copies, without decisions: {file.stat().st_size / MIB:.0f} MiB", flush=True)
        print(f"report at one price: {cpu_seconds(lambda: report_of(folder)):.0f} s", flush=True)
        chance = random.Random(1)
        hourly = Steps([(T0 + hour * HOUR, chance.random()) for hour in range(366 * 24)])
        with patch("clues.report.accounts.prices_between", lambda *_: Prices(hourly, hourly)):
            print(f"report by the hour: {cpu_seconds(lambda: report_of(folder)):.0f} s", flush=True)
        record_readings(folder, now)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:] or ["polls"]
    {"polls": polls, "year": year}[name](*arguments)
