"""The daemon under churn and faults, watched for anything that grows.

    python3 -m tests.bench.soak [--nodes 10000] [--minutes 30]

Needs Linux, bash and SQLite's dbstat table. Exits with 1 if a check fails.
docs/measurements/performance.md has the method.
"""

import argparse
import contextlib
import os
import random
import sqlite3
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.bench import callers
from tests.bench.load import ASLEEP, IDLE, MANAGER, Load, Shape
from tests.bench.rig import MOST_MIB, Rig

RETENTION = 120
TIDY_LAG = 90  # the daemon tidies once a minute
PLUGIN_TIMEOUT = 15
QUIET = """
[group quiet]
nodes = dev[00001-{0:05}],lab[00001-{0:05}]
idle_time = 20s
boot_timeout = 40s
poweroff_timeout = 30s
[report]
retention = {1}
"""


class Sample(NamedTuple):
    resident_mib: float  # as the last poll began
    threads: int
    descriptors: int
    children: int
    database_mib: float
    lasting_mib: float  # the tables that the retention does not empty
    oldest_detail_s: float


class Stormy(Rig):
    """Jobs come in waves to the quiet kinds, whose nodes go on and off, and everything fails."""

    def __init__(self, size):
        extra = QUIET.format(size * IDLE.percent // 100, RETENTION)
        manager = {"command_timeout": PLUGIN_TIMEOUT}
        super().__init__(Load(size), manager, {"max_booting": 32}, extra, read_back=True)
        self.before_poll, self.chance = self._schedule, random.Random(2)
        self.counts, self.lost_jobs = Counter(), []
        self._ends, self._silent, self._taken = {}, [], []
        self._shapes = [
            Shape(kind.queues, nodes, slots, 1000 * slots)
            for kind in (IDLE, ASLEEP)
            for nodes, slots in ((1, 8), (1, 64), (4, 64))
        ]

    def _happens(self, what, chance):
        happens = self.chance.random() < chance
        self.counts[what] += happens
        return happens

    def answer(self, verb, names):
        self.counts[verb] += 1
        if self._happens("script failed", 0.02):
            return 1, "no\n"
        if verb not in ("bootnode", "poweroff", "powerstatus"):
            if self._happens("plugin hung", 0.005):
                time.sleep(PLUGIN_TIMEOUT + 1)
                return 1, ""
        elif verb != "powerstatus" and self._happens("power command had no effect", 0.02):
            return 0, ""
        status, output = super().answer(verb, names)
        if verb.endswith("info") and self._happens("output was cut and garbled", 0.02):
            output = f"{output[: self.chance.randrange(len(output))]}\0;\n{self.chance.random()}\n"
        return status, output

    def _poweroff(self, node):
        self.lost_jobs += node.jobs
        super()._poweroff(node)

    def _schedule(self):
        load, chance, now = self.load, self.chance, time.monotonic()
        # At any other moment it may hold a poll's output, and a median would jump by that much.
        self._resident = self.memory("VmRSS")
        load.churn()
        for job in [job for job, end in self._ends.items() if end < now]:
            del self._ends[job]
            load.end(job)
        for shape in self._shapes:
            if chance.random() < 0.03:
                for _ in range(chance.randint(1, max(1, len(load.quiet) // 100))):
                    load.submit(shape)
            while load.queued.get(shape) and (job := load.start(shape, load.quiet)):
                self._ends[job] = now + chance.uniform(5, 40)
                self.counts["job run on a quiet node"] += 1
        node = chance.choice([node for node in load.quiet if node.up] or load.quiet)
        if not node.jobs and self._happens("node crashed", 0.1):
            super()._poweroff(node)
        elif self._happens("node drained by someone else", 0.1):
            node.state = "offline"
            self._taken.append(node)
        if len(self._taken) > 3:
            self._taken[0].state = ""
            load.show(self._taken.pop(0))
        load.show(node)

    def use(self):
        """What submitters, admins, monitors and broken clients do in a second."""
        chance = self.chance
        for _ in range(10):
            self.rpc.announce(MANAGER, 1, False, f"need_mem={chance.randint(1, 50)};queues=short")
        self.rpc.announce(MANAGER, 1, False, f"queues=short;need_mem={chance.random()}")
        for _ in range(5):
            new, last = chance.randrange(10**9), chance.randint(1, 9999)
            spec = f'job_avoid=x{new}n[1-{last}];job_user=u{new};rack!="{new}";queues=short'
            self.rpc.announce(MANAGER, 1, False, f"{spec};need_mem={chance.random()}")
        self.counts["request"] += 16
        if self._happens("caller hung up", 0.2):
            callers.send(self.url, callers.new_job(1, "slots=64;queues=lab")).close()
        if self._happens("bad call", 0.2):
            callers.reply(callers.send(self.url, callers.new_job(1, f"({chance.random()}")))
        if self._happens("silent client", 0.2):
            self._silent.append(callers.send(self.url, b"POST /RPC2"))
        if len(self._silent) > 10:
            self._silent.pop(0).close()
        if self._happens("page", 0.05):
            path = chance.choice((b"/", b"/metrics"))
            page = callers.reply(callers.send(self.url, b"GET %s HTTP/1.0\r\n\r\n" % path))
            assert b" 200 " in page[:20], page
        if self._happens("status and report", 0.02):
            self.call("status", None)
            self.call("report", time.time() - 3600, time.time())
        if self._happens("reload", 0.003):
            self.call("reload")

    def sample(self):
        process = Path(f"/proc/{self.process.pid}")
        database = f"file:{self.state_dir}/clues.db?mode=ro"
        with contextlib.closing(sqlite3.connect(database, timeout=60, uri=True)) as sql:
            oldest = sql.execute(
                """SELECT min(time) FROM (SELECT time FROM decisions UNION ALL
                SELECT finish FROM spans UNION ALL SELECT time FROM waits)"""
            ).fetchone()[0]
            lasting = sql.execute(
                """SELECT sum(pgsize) FROM dbstat
                WHERE name NOT IN ('decisions', 'mentions', 'spans', 'waits')"""
            ).fetchone()[0]
            orphans = "SELECT 1 FROM mentions WHERE decision < (SELECT min(id) FROM decisions)"
            assert not sql.execute(orphans).fetchone(), "a mention outlasted its decision"
        return Sample(
            self._resident,
            self.gauge("Threads"),
            len(os.listdir(process / "fd")),
            len(self.children()),
            sum(file.stat().st_size for file in self.state_dir.glob("clues.db*")) / 2**20,
            lasting / 2**20,
            time.time() - oldest if oldest else 0,
        )


def judge(samples):
    """Print the table, and return what failed. The first third is for caches to fill."""
    size = len(samples) // 3
    thirds = [samples[:size], samples[size:-size], samples[-size:]]
    # Threads, descriptors and children follow the boots under way, so a few more are no growth.
    # The files keep the size of the largest burst so far, and the journal alone may keep 8 MiB.
    slack = Sample(
        resident_mib=0,
        threads=16,
        descriptors=8,
        children=4,
        database_mib=8,
        lasting_mib=1,
        oldest_detail_s=TIDY_LAG,
    )
    failed = []
    print("| Median (and most) | First third | Second | Last |\n|---|---|---|---|")
    for index, name in enumerate(Sample._fields):
        values = [[sample[index] for sample in third] for third in thirds]
        cells = (f"{median(each):.0f} ({max(each):.0f})" for each in values)
        print(f"| {name} | {' | '.join(cells)} |")
        if median(values[2]) > 1.05 * median(values[1]) + slack[index]:
            failed.append(f"{name} grew")
    if max(sample.oldest_detail_s for sample in samples) > RETENTION + TIDY_LAG:
        failed.append("the database kept detail past its retention")
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--minutes", type=float, default=30)
    args = parser.parse_args()
    samples = []
    with Stormy(args.nodes) as rig:
        end = time.monotonic() + 60 * args.minutes
        while time.monotonic() < end:
            rig.use()
            samples.append(rig.sample())
            if len(samples) % 20 == 0:
                print(*(f"{value:.0f}" for value in samples[-1]), file=sys.stderr, flush=True)
            time.sleep(1)
        states, peak = rig.call("status", [])["counts"], rig.memory()
    failed = judge(samples) + [f"job {job} lost its node" for job in rig.lost_jobs]
    print(f"\nPeak resident memory: {peak:.0f} MiB")
    failed += [f"no {verb} was run" for verb in ("bootnode", "poweroff") if not rig.counts[verb]]
    if peak > MOST_MIB:
        failed.append(f"memory passed {MOST_MIB} MiB")
    for counts in (rig.counts, states):
        print("\n" + ", ".join(f"{what}: {count}" for what, count in sorted(counts.items())))
    print("\n" + ("FAILED: " + "; ".join(failed) if failed else "Nothing grew; no job was lost."))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
