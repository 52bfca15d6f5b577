"""Measures the simulator, its advice and the adaptive policy on logs whose jobs share nodes.

    python3 tests/bench/shared_nodes.py [--traces FOLDER] [--logs itp04,itp07] [--replays 5]

FOLDER/modern holds the logs, `as_slurm.py`, which writes each as a Slurm site's files, and
`sharedsim.py`, an independent simulator. Exits 1 if a figure is past its limit.
"""

import argparse
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from clues.simulator import compare
from clues.simulator.replay import replay
from clues.simulator.results import Figures
from clues.simulator.scenario import Scenario
from clues.simulator.study import make_study
from tests.bench.tables import heading, row, verdicts
from tests.support import traces

JOBS = 10_000
SLURMS_OWN, ADAPTIVE = Scenario().slurms_own(), Scenario("adaptive")
FIXED = [
    Scenario("fixed", idle_time, spares)
    for idle_time in (0, 60, 300, 600, 1800, 3600, 7200)
    for spares in (0, 1, 2, 3, 4, 5, 7)
]


@lru_cache(maxsize=1)
def prepared(folder, seed):
    workload = traces.shortened(traces.site_log(folder, JOBS), seed)
    return workload, replay(workload, Scenario("always-on"))


def one_replay(folder, seed, scenario):
    workload, always_on = prepared(folder, seed)
    return traces.figures(workload, scenario, always_on)


def replays(folder, count):
    """For each seed, the figures of every scenario."""
    scenarios = [ADAPTIVE, *FIXED]
    with ProcessPoolExecutor() as pool:
        runs = [pool.map(partial(one_replay, folder, seed), scenarios) for seed in range(count)]
        return [dict(zip(scenarios, run)) for run in runs]


def mean_of(runs):
    return {
        key: Figures(*map(statistics.mean, zip(*(run[key] for run in runs)))) for key in runs[0]
    }


def best_fixed_delay(run, cost):
    """Of any mix of fixed settings that costs no more than adaptive; None if none is so frugal."""
    hull = compare.frontier((cost(run[each]), run[each].boot_delay) for each in FIXED)
    return compare.waste_at(hull, cost(run[ADAPTIVE]))


def less_delay(run, cost):
    rival = best_fixed_delay(run, cost)
    return 100.0 if rival is None else 100 * (1 - run[ADAPTIVE].boot_delay / rival)


def by_saving(figures):
    return -figures.kwh_saved


def by_switching(figures):
    """The waste that a policy decides. The rest moves with the order in which jobs start."""
    return figures.kwh_empty_nodes + figures.kwh_transitions


def against_reference(sharedsim, modern, runs):
    heading("Log", "kWh saved at 600 s", "Boot delay")
    energy, delay = [], []
    for name, (first, *_) in runs.items():
        log, ours = sharedsim.load(modern / f"{name}.csv.gz", JOBS), first[SLURMS_OWN]
        on, timed = (
            sharedsim.Sim(*log, sharedsim.Policy(idle=idle)).run().figures() for idle in (1e99, 600)
        )
        saved = on["bill"] - timed["bill"]
        energy.append(100 * abs(ours.kwh_saved / saved - 1))
        delay.append(100 * abs(ours.boot_delay / timed["delay"] - 1))
        delays = f"{ours.boot_delay:.1f} / {timed['delay']:.1f} s"
        row(name, f"{ours.kwh_saved:,.0f} / {saved:,.0f}", delays)
    yield "kWh against the reference, largest difference, %", max(energy), "at most", 5
    yield "Boot delay against the reference, largest difference, %", max(delay), "at most", 25


def against_best_fixed(runs):
    heading(
        *("Log", "Slurm's own: saved, delay", "Adaptive: saved, delay", "Boots against Slurm's"),
        *("Less delay, equal saving", "In single replays", "Less delay, equal switching waste"),
    )
    for name, each in runs.items():
        mean, singly = mean_of(each), [less_delay(run, by_saving) for run in each]
        own, adaptive = mean[SLURMS_OWN], mean[ADAPTIVE]
        row(
            name,
            *(f"{one.saved_percent:.1f}%, {one.boot_delay:.0f} s" for one in (own, adaptive)),
            f"{adaptive.boots / own.boots:.2f}",
            f"{less_delay(mean, by_saving):.0f}%",
            ", ".join(f"{gain:.0f}" for gain in singly),
            f"{less_delay(mean, by_switching):.0f}%",
        )
        yield f"Less delay than best fixed, {name}, %", less_delay(mean, by_saving), "at least", 0


def advice(folders):
    heading("Log", "Advice", "Saves of the bill")
    for name, folder in folders.items():
        workload = traces.site_log(folder, JOBS)
        for spreads in (False, True):
            site = workload._replace(cluster=workload.cluster._replace(spreads=spreads))
            given = make_study(name, site, [SLURMS_OWN], 1, lambda done: None).advice
            saved = {each.kind: each.saved_percent for each in given}
            kind = "packing" if spreads else "weights"
            shown = f"{saved[kind]:.1f}%" if kind in saved else "not given"
            row(f"{name}{', spread' * spreads}", kind, shown)
            if not spreads:
                limit = ("at least", 7) if name == "itp07-mixed" else ("at most", 0)
                yield f"Advice on {name}, % of the bill", saved.get(kind, 0), *limit


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("--traces", type=Path, default=traces.TRACES)
    parser.add_argument("--logs", default=",".join([*traces.MODERN, "itp07-mixed"]))
    parser.add_argument("--replays", type=int, default=5, help="over which figures are averaged")
    args = parser.parse_args()
    modern = args.traces / "modern"
    if not modern.is_dir():
        print(f"skipped: there are no job logs in {modern}")
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, name) for name in args.logs.split(",")}
        for name, folder in folders.items():
            traces.modern_log(name, JOBS, folder, args.traces)
        runs = {name: replays(folder, args.replays) for name, folder in folders.items()}
        sharedsim = traces.reference(modern / "sharedsim.py")
        return verdicts(
            [
                *against_reference(sharedsim, modern, runs),
                *against_best_fixed(runs),
                *advice(folders),
            ]
        )


if __name__ == "__main__":
    sys.exit(main())
