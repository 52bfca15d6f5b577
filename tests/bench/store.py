"""What the history costs at 10,000 nodes: `python3 -m tests.bench.store [HOURS]`.

Every 2 s of a virtual clock, 100 nodes change, and half of the changes come with a decision.
"""

import random
import sys
import tempfile
import time

from clues.model.actions import Decision, Reason, Save
from clues.store.decisions import history
from tests.support.history import HOUR, SETTINGS, Run, record, report_of

NODES, CHANGES = 10_000, 100
ROUND = ("idle", "busy", "idle", "stopping", "off", "booting")
MEMORY = {"reason": ["idle", "idle for 15m"], "on": True, "since": 1767571200.123, "x": "x" * 80}


def cpu_seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def main(hours):
    chance, turns = random.Random(1), [0] * NODES

    def poll():
        numbers = chance.sample(range(NODES), CHANGES)
        for number in numbers:
            turns[number] += 1
        records = [record(f"n{n}", ROUND[turns[n] % 6])._replace(memory=MEMORY) for n in numbers]
        decision = Decision([r.name for r in records[::2]], Reason("idle", "idle for 15m"))
        return cpu_seconds(lambda: run.add(Save(records), decision).wait(2))

    with tempfile.TemporaryDirectory() as folder, Run(folder) as run:
        run.set(**{f"n{number}": "idle" for number in range(NODES)})
        for hour in range(1, hours + 1):
            cost = sum(poll() for _ in range(HOUR // 2)) / (HOUR // 2)
            size = run.database.path.stat().st_size / 2**20
            print(f"hour {hour}: {cost * 1000:.1f} ms of CPU a poll, {size:.0f} MiB", flush=True)
        print(f"report: {cpu_seconds(lambda: report_of(folder)):.1f} s")
        print(f"history n7: {cpu_seconds(lambda: history(run.database, SETTINGS, ['n7'])):.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 8)
