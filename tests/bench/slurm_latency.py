"""Seconds from sbatch to job start with all nodes off: clues against Slurm's own power saving.

    python3 -m tests.bench.slurm_latency [--trials 20] [--boot-time 2]

Needs root and Slurm. The sides run at once, each on clusters of its own. A second table gives what
our PrologSlurmctld adds to a job whose nodes are up.
"""

import argparse
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.slurm import AVAILABLE, NEEDS, NODES, Rig, hook_files

SLURM_TICK = 30  # seconds; Slurm's periodic work makes back-to-back trials fall in step with it
SIDES = {
    "Slurm's own power saving": "slurm",
    "clues": "schedulable",
    "clues, sleeping = drained": "drained",
}


def measure(side, trials, boot_time):
    sleeping = SIDES[side]
    files = hook_files("job_submit") if sleeping == "drained" else {}
    settings = ["JobSubmitPlugins=lua"] if files else []
    with Rig(*settings, sleeping=sleeping, boot_time=boot_time, exact=True, files=files) as rig:
        if sleeping != "slurm":
            rig.serve(manager="")
        return [trial(rig) for _ in range(trials)]


def trial(rig):
    if rig.sleeping == "slurm":
        rig.update(",".join(rig.powered()), "state=power_down")
    if rig.sleeping == "drained":
        rig.wait_all_off()
    else:
        rig.wait_all_asleep()
    time.sleep(random.uniform(0, SLURM_TICK))
    stamp = rig.dir / "work/started"
    stamp.unlink(missing_ok=True)
    submitted = time.time()
    job = rig.sbatch(script=f"date +%s.%N >{stamp}")
    rig.wait(stamp.exists)
    rig.wait_done(job)
    return float(stamp.read_text()) - submitted


def prolog_times(rig, program, runs=200):
    """Milliseconds for each run, as timed inside the namespace."""
    code = (
        "import subprocess, sys, time\n"
        f"for _ in range({runs}):\n"
        "    began = time.perf_counter()\n"
        "    subprocess.run(sys.argv[1:], env={'SLURM_JOB_NODELIST': 'n[1-2]'}, check=True)\n"
        "    print(1000 * (time.perf_counter() - began))\n"
    )
    return sorted(map(float, rig.run(sys.executable, "-c", code, program).split()))


def print_prolog_cost():
    print("\n| Prolog | Median | 99th percentile |\n|---|---|---|")

    def row(label, times):
        late = times[len(times) * 99 // 100 - 1]
        print(f"| {label} | {statistics.median(times):.0f} ms | {late:.0f} ms |", flush=True)

    with Rig(sleeping="schedulable") as rig:
        ours = rig.dir / "slurm/PrologSlurmctld"
        row("`/bin/true`", prolog_times(rig, "/bin/true"))
        row("ours, with no daemon", prolog_times(rig, ours))
        rig.serve(policy="idle_time = 1h", manager="")
        rig.wait(lambda: rig.status()["counts"]["on"] == len(NODES))
        row("ours", prolog_times(rig, ours))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=20, help="for each side")
    parser.add_argument("--boot-time", type=float, default=2)
    parser.add_argument("--clusters", type=int, default=4, help="that share a side's trials")
    args = parser.parse_args()
    if not AVAILABLE:
        sys.exit(f"needs {NEEDS}")
    each = -(-args.trials // args.clusters)
    with ThreadPoolExecutor(len(SIDES) * args.clusters) as pool:
        runs = {
            side: [pool.submit(measure, side, each, args.boot_time) for _ in range(args.clusters)]
            for side in SIDES
        }
        print("| Side | Trials | Median | Least | Most |\n|---|---|---|---|---|")
        for side, futures in runs.items():
            times = [seconds for future in futures for seconds in future.result()]
            figures = (f"{pick(times):.1f} s" for pick in (statistics.median, min, max))
            print(f"| {side} | {len(times)} | {' | '.join(figures)} |", flush=True)
    print_prolog_cost()


if __name__ == "__main__":
    main()
