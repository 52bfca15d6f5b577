"""Seconds from sbatch to job start with all nodes off: clues against Slurm's own power saving.

    python3 -m tests.bench.slurm_latency [--trials 20] [--boot-time 2]

Needs root and Slurm. The sides run at once, each on clusters of its own.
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
    "clues, sleeping = schedulable": "schedulable",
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
    rig.wait_all_off()
    if rig.sleeping != "drained":
        rig.wait(lambda: rig.run("sinfo", "-hN", "-o", "%N %t").count("~") >= len(NODES) + 2)
    time.sleep(random.uniform(0, SLURM_TICK))
    stamp = rig.dir / "work/started"
    stamp.unlink(missing_ok=True)
    submitted = time.time()
    job = rig.sbatch(script=f"date +%s.%N >{stamp}")
    rig.wait(stamp.exists)
    rig.wait_done(job)
    return float(stamp.read_text()) - submitted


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


if __name__ == "__main__":
    main()
