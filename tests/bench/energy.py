"""Measures the adaptive policy and the simulator on five real job logs, and prints the tables of
docs/measurements/savings.md.

    python3 tests/bench/energy.py [--traces FOLDER] [--logs KTH,OSC] [--replays 12] [--cache FOLDER]

The folder holds the logs and `refsim.py`, an independent simulator that only counts nodes. It is
the yardstick for the best fixed policy, and knows no limits on boots or shutdowns.
Exits 1 if a figure is past its limit.
"""

import argparse
import copy
import json
import statistics
import sys
import time
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(REPO))

from clues.model.settings import Pace  # noqa: E402
from clues.simulator import compare  # noqa: E402
from clues.simulator.replay import replay  # noqa: E402
from clues.simulator.results import assess  # noqa: E402
from clues.simulator.scenario import Scenario  # noqa: E402
from tests.bench.tables import heading, row, verdicts  # noqa: E402
from tests.support import traces  # noqa: E402

QUEUED = ("Ross", "KTH")
WINDOW = 10_000
TIMEOUTS = (0, 60, 300, 600, 1800, 3600, 7200, 21600)
ADAPTIVE = Scenario("adaptive")


class Window:
    """The same jobs, read once by each simulator."""

    def __init__(self, refsim, folder, name, index):
        self.refsim, self.name = refsim, f"{name}-{index}"
        self.nodes, cores = traces.OLD[name]
        whole, path = (
            traces.old_log(name, (index + 1) * WINDOW, folder),
            traces.old_path(name, folder),
        )
        self.ours = traces.with_jobs(whole, list(whole.jobs)[index * WINDOW :])
        self.theirs = refsim.load(str(path), self.nodes, cores, index * WINDOW, WINDOW)
        assert list(self.ours.jobs.run) == [job.run for job in self.theirs]
        self.base = replay(self.ours, Scenario("always-on"))
        self.their_base = self.refsim.Sim(self.theirs, self.nodes, self.refsim.AlwaysOn()).run()

    def shortened(self, seed):
        other = copy.copy(self)
        other.ours = traces.shortened(self.ours, seed)
        other.base = replay(other.ours, Scenario("always-on"))
        return other

    def clues(self, scenario):
        """The figures, and the CPU seconds that they took."""
        began = time.process_time()
        history = replay(self.ours, scenario)
        took = time.process_time() - began
        return assess(scenario, self.ours, history, self.base).figures, took

    def reference(self, policy):
        done = self.refsim.Sim(self.theirs, self.nodes, policy).run()
        return self.refsim.metrics(done, self.their_base)

    def best_fixed(self, cache):
        """Always-on and 80 fixed settings, chosen with hindsight."""
        kept = cache and cache / f"{self.name}.json"
        if kept and kept.exists():
            return json.loads(kept.read_text())
        points = [(0, 100)]
        for timeout in TIMEOUTS:
            for spares in (0, 2, *(round(share * self.nodes) for share in (0.05, 0.1, 0.25))):
                for greedy in (False, True):
                    figures = self.reference(self.refsim.Fixed(timeout, spares, greedy))
                    points.append((figures["delay"], figures["waste"]))
        hull = compare.frontier(points)
        if kept:
            kept.write_text(json.dumps(hull))
        return hull

    def timeout_wasting(self, waste):
        low, high = 0, TIMEOUTS[-1]
        while high - low > 10:
            middle = (low + high) // 2
            if self.clues(Scenario(idle_time=middle))[0].waste_percent < waste:
                low = middle
            else:
                high = middle
        return high


def against_best_fixed(windows, cache, title):
    heading(title, "Waste", "Boot delay", "Best fixed", "Less waste", "Boots against 600 s")
    gains, boots, runs = [], [], {}
    for name, window in windows.items():
        figures, _ = runs[name] = window.clues(ADAPTIVE)
        rival = compare.waste_at(window.best_fixed(cache), figures.boot_delay)
        gains.append(100 * (1 - figures.waste_percent / rival))
        timeout, _ = window.clues(Scenario(idle_time=600))
        boots.append(figures.boots_per_node_day / timeout.boots_per_node_day)
        waste, delay = f"{figures.waste_percent:.2f}%", f"{figures.boot_delay:.0f} s"
        row(name, waste, delay, f"{rival:.2f}%", f"{gains[-1]:.1f}%", f"{boots[-1]:.2f}")
    return gains, boots, runs


def beside_slurms_own(windows, adaptive_runs):
    heading("Log", "Slurm's own: saved, delay", "Adaptive: saved, delay")
    for name, window in windows.items():
        both = window.clues(ADAPTIVE.slurms_own())[0], adaptive_runs[name][0]
        row(name, *(f"{each.saved_percent:.1f}%, {each.boot_delay:.0f} s" for each in both))


def against_reference(windows, adaptive_runs):
    heading("Log", "Waste at 600 s", "Boot delay", "Fixed, CPU s", "Adaptive, CPU s")
    errors = []
    for name, window in windows.items():
        ours, took = window.clues(Scenario(idle_time=600, max_booting=Pace(), max_powering_off=0))
        theirs = window.reference(window.refsim.Fixed(600))
        errors += [ours.waste_percent / theirs["waste"] - 1, ours.boot_delay / theirs["delay"] - 1]
        row(
            name,
            f"{ours.waste_percent:.2f}% / {theirs['waste']:.2f}%",
            f"{ours.boot_delay:.1f} / {theirs['delay']:.1f} s",
            f"{took:.1f}",
            f"{adaptive_runs[name][1]:.1f}",
        )
    return 100 * max(map(abs, errors))


def mean_and_error(values):
    return statistics.mean(values), statistics.stdev(values) / len(values) ** 0.5


def added_wait(windows, adaptive_runs, replays):
    heading("Log", "Adaptive: waste, added wait", "Timeout", "Its waste, added wait", "Adaptive is")
    for name, window in windows.items():
        timeout = window.timeout_wasting(adaptive_runs[name][0].waste_percent)
        ours, theirs = [], []
        for seed in range(1, replays + 1):
            jittered = window.shortened(seed)
            for runs, scenario in ((ours, ADAPTIVE), (theirs, Scenario(idle_time=timeout))):
                figures, _ = jittered.clues(scenario)
                runs.append((figures.waste_percent, figures.added_wait))
        lead, error = mean_and_error([b - a for (_, a), (_, b) in zip(ours, theirs)])
        verdict = "better" if lead > 2 * error else "worse" if lead < -2 * error else "no better"
        cells = [
            "{:.1f}%, {:.0f} ± {:.0f} s".format(statistics.mean(wastes), *mean_and_error(waits))
            for wastes, waits in (zip(*ours), zip(*theirs))
        ]
        row(name, cells[0], f"{timeout} s", cells[1], f"{verdict} ({-lead:+.0f} ± {error:.0f} s)")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("--traces", type=Path, default=traces.TRACES)
    parser.add_argument("--logs", default=",".join(traces.OLD))
    parser.add_argument("--replays", type=int, default=12, help="for added wait; 0 leaves it out")
    parser.add_argument("--cache", type=Path, help="where to keep the fixed policies' frontiers")
    args = parser.parse_args()
    if not (args.traces / "refsim.py").exists():
        print(f"skipped: there are no job logs in {args.traces}")
        return 0
    refsim = traces.reference(args.traces / "refsim.py")
    if args.cache:
        args.cache.mkdir(parents=True, exist_ok=True)
    first, second = (
        {name: Window(refsim, args.traces, name, index) for name in args.logs.split(",")}
        for index in (0, 1)
    )

    median = statistics.median
    gains, boots, runs = against_best_fixed(first, args.cache, "First 10,000 jobs")
    unseen, _, _ = against_best_fixed(second, args.cache, "Next 10,000 jobs")
    beside_slurms_own(first, runs)
    error = against_reference(first, runs)
    targets = [
        ("Fixed policy against the reference, largest difference, %", error, "at most", 3),
        ("Less waste than best fixed, median, %", median(gains), "at least", 40),
        ("The same, worst log, %", min(gains), "at least", 20),
        ("The same on the next jobs, median, %", median(unseen), "at least", 25),
        ("Boots against a 600 s timeout, median", median(boots), "at most", 1.2),
    ]
    for policy in ("fixed", "adaptive") if "KTH" in first else ():
        figures, _ = first["KTH"].clues(Scenario(policy, sleeping="drained"))
        what = f"KTH with drained nodes, {policy}, p95 added wait, s"
        targets.append((what, figures.added_wait_p95, "at most", 599))
    missed = verdicts(targets)
    if args.replays > 1:
        added_wait({name: first[name] for name in QUEUED if name in first}, runs, args.replays)
    return missed


if __name__ == "__main__":
    sys.exit(main())
