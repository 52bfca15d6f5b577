"""The Slurm plugin on a long queue, against the Slurm commands that it runs.

    python3 -m tests.bench.slurm_queue [--jobs 100000] [--shapes 300] [--sleeping drained]

Needs root and Slurm. The jobs are real, and wait in a real slurmctld whose nodes are drained.
"""

import argparse
import os
import random
import shutil
import statistics
import sys
import time

from tests.support.scripts import write_script
from tests.support.slurm import AVAILABLE, NEEDS, NODES, REPO, Rig

ARRAY = 1000


def fill(rig, jobs, shapes):
    """Changing one task of an array gives it a record of its own, far sooner than sbatch would."""
    chance = random.Random(1)
    size = min(ARRAY, -(-jobs // shapes))
    for number in range(-(-jobs // size)):
        options = chance.choice(["-n1", "-n4", "-N2", "-C amd", "-x n1", "-p big --gres=gpu:1"])
        job = rig.sbatch(f"--array=1-{size + 1}", f"--mem={100 + number}", *options.split())
        rig.run("scontrol", "update", f"jobid={job}_[1-{size}]", "comment=split")


def timed(work):
    times = []
    for _ in range(5):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def recorded_commands(rig, script):
    """A shell script of the commands that one run of the plugin makes."""
    calls = rig.dir / "calls"
    calls.write_text("")
    for name in ("squeue", "scontrol"):
        real = shutil.which(name)
        note = f"""{{ printf "'%s' " {real} "$@"; echo; }} >>{calls}"""
        write_script(rig.dir / "spies" / name, f'{note}\nexec {real} "$@"')
    lines = rig.run(sys.executable, script, PATH=f"{rig.dir}/spies:{os.environ['PATH']}")
    return calls, lines.count("\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--shapes", type=int, default=300)
    parser.add_argument("--sleeping", choices=("schedulable", "drained"), default="schedulable")
    args = parser.parse_args()
    if not AVAILABLE:
        sys.exit(f"needs {NEEDS}")
    limits = (
        f"MaxJobCount={2 * args.jobs + 1000}",
        f"MaxArraySize={ARRAY + 2}",
        "MessageTimeout=100",
    )
    quiet_scheduler = ("SchedulerType=sched/builtin", "SchedulerParameters=defer")
    with Rig(*limits, *quiet_scheduler, sleeping=args.sleeping) as rig:
        rig.update(",".join(NODES), "state=drain", "reason=benchmark")
        fill(rig, args.jobs, args.shapes)
        rig.env.update(CLUES_SLEEPING=args.sleeping, CLUES_STATE_DIR=str(rig.dir))
        rig.plugin("jobinfo")  # as the poll before would have
        print("| Script | Lines | Plugin | Its commands | Ratio |\n|---|---|---|---|---|")
        for verb in ("nodeinfo", "jobinfo"):
            script = REPO / f"plugins/slurm/slurm.{verb}"
            calls, lines = recorded_commands(rig, script)
            quiet = ("sh", "-c", '"$@" >/dev/null', "sh")
            whole = timed(lambda: rig.run(*quiet, sys.executable, script))  # noqa: B023
            bare = timed(lambda: rig.run(*quiet, "sh", calls, SLURM_TIME_FORMAT="%s"))  # noqa: B023
            print(f"| {verb} | {lines} | {whole:.2f} s | {bare:.2f} s | {whole / bare:.1f} |")


if __name__ == "__main__":
    main()
