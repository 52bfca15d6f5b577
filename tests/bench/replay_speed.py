"""Measures how long `clues simulate` takes: beside another simulator, and as a log grows.

    python3 tests/bench/replay_speed.py [--traces FOLDER] [--jobs 1000000] [--nodes 1000]

The large logs are made up, with backlogs, three kinds of node, and advice to weigh. The command
runs on a terminal, as a user's would. Exits 1 if a figure is past its limit.
"""

import argparse
import os
import pty
import select
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

REPO = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(REPO))

from clues.simulator.replay import replay  # noqa: E402
from clues.simulator.scenario import Scenario  # noqa: E402
from tests.bench.tables import heading, row, verdicts  # noqa: E402
from tests.support import traces  # noqa: E402
from tests.support.shared_site import write_site  # noqa: E402


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float  # the most that it and its workers had together
    longest_silence: float  # of the progress bar


def memory_of(pid):
    """Pages that processes share are counted once."""
    with suppress(OSError, IndexError):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        own = Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]
        return int(own) / 1024 + sum(map(memory_of, children))
    return 0


def run(*argv):
    ours, theirs = pty.openpty()
    before, most, silence = os.times(), 0, 0
    began = heard = time.monotonic()
    with subprocess.Popen([sys.executable, *argv], stdout=subprocess.DEVNULL, stderr=theirs) as job:
        while job.poll() is None:
            spoke = select.select([ours], [], [], 0.02)[0] and os.read(ours, 65536)
            now = time.monotonic()
            silence, heard = max(silence, now - heard), now if spoke else heard
            if spoke or now - heard > 1:
                most = max(most, memory_of(job.pid))
    seconds, after = time.monotonic() - began, os.times()
    os.close(ours)
    os.close(theirs)
    assert job.returncode == 0, argv
    return Run(seconds, sum(after[2:4]) - sum(before[2:4]), most, silence)


def simulate(folder, *options):
    files = folder / "jobs.txt", "--cluster", folder / "slurm.conf", "-c", folder / "clues.conf"
    return run(REPO / "bin/clues", "simulate", *files, *options)


def quickest(work):
    times = []
    for _ in range(3):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def beside_reference(name, folder, all_traces):
    """One replay each; then the whole commands, of which ours also replays always-on and advice."""
    script, log = (all_traces / "modern" / file for file in ("sharedsim.py", f"{name}.csv.gz"))
    sharedsim, jobs = traces.reference(script), traces.modern_log(name, 10_000, folder, all_traces)
    theirs, policy = sharedsim.load(log), sharedsim.Policy(idle=600)
    alone = (
        quickest(lambda: replay(jobs, Scenario(idle_time=600))),
        quickest(lambda: sharedsim.Sim(*theirs, policy).run()),
    )
    whole = (
        min(simulate(folder, "--jobs=10000", "--idle-time=600").seconds for _ in range(3)),
        min(run(script, log, "idle=600").seconds for _ in range(3)),
    )
    row(name, "{:.2f} / {:.2f} s".format(*alone), "{:.2f} / {:.2f} s".format(*whole))
    yield f"One replay against the reference's, {name}", alone[0] / alone[1], "at most", 3
    yield f"The whole command against the reference's, {name}", whole[0] / whole[1], "at most", 3


def as_it_grows(folder, jobs, nodes):
    heading("Jobs", "Time", "CPU", "Memory", "Longest pause of the progress bar")
    runs = []
    for count, times in ((jobs // 10, 5), (jobs, 1)):  # a short run shows every hiccup
        write_site(folder, count, nodes)
        runs.append(sorted(simulate(folder) for _ in range(times))[times // 2])
        row(
            f"{count:,}",
            *map(str.format, ("{:.0f} s", "{:.0f} s", "{:.0f} MiB", "{:.0f} s"), runs[-1]),
        )
    small, large = runs
    yield "CPU time of ten times the jobs", large.cpu_seconds / small.cpu_seconds, "at most", 12
    yield "Seconds of the larger", large.seconds, "at most", 300
    yield "MiB of the larger", large.mebibytes, "at most", 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("--traces", type=Path, default=traces.TRACES)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--nodes", type=int, default=1000)
    args = parser.parse_args()
    targets = []
    with tempfile.TemporaryDirectory() as scratch:
        if (args.traces / "modern").is_dir():
            heading("Log", "One replay, CPU: ours / the reference's", "The whole command")
            for name in traces.MODERN:
                targets += beside_reference(name, Path(scratch, name), args.traces)
        targets += as_it_grows(Path(scratch), args.jobs, args.nodes)
    return verdicts(targets)


if __name__ == "__main__":
    sys.exit(main())
