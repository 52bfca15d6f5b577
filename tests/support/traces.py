"""The public job logs and their reference simulators, which are not part of the project."""

import importlib.util
import random
import subprocess
import sys
from pathlib import Path

import pytest

from clues import config
from clues.simulator.logs.loading import LogOptions, load
from clues.simulator.replay import replay
from clues.simulator.results import assess
from clues.simulator.scenario import Scenario
from clues.simulator.sites.cluster_file import read_cluster
from clues.simulator.watts import with_watts
from clues.simulator.workload import JobTable, whole_period

TRACES = Path(__file__).resolve().parents[3] / "shared" / "traces"
needs_traces = pytest.mark.skipif(not TRACES.is_dir(), reason="needs the public job logs")

OLD = {  # nodes, and the cores of each
    "OSC": (57, 4),
    "NASA": (128, 1),
    "Ross": (1524, 1),
    "Atlas": (1152, 8),
    "KTH": (100, 1),
}
MODERN = ("cerit2013", "itp04", "itp07")


def reference(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def old_path(name, traces=TRACES):
    return next(traces.glob(f"*{name}*.swf.gz"))


def old_log(name, jobs, traces=TRACES):
    return load(old_path(name, traces), LogOptions(None, *OLD[name], jobs))


def modern_log(name, jobs, folder, traces=TRACES):
    """By way of the files that a Slurm site would hand over, which are left in the folder."""
    modern = traces / "modern"
    if not (folder / "jobs.txt").exists():
        argv = [sys.executable, modern / "as_slurm.py", modern / f"{name}.csv.gz", folder]
        subprocess.run(argv, check=True)
    return site_log(folder, jobs)


def site_log(folder, jobs=0):
    """Of a folder with jobs.txt, slurm.conf and clues.conf."""
    found = load(folder / "jobs.txt", LogOptions(read_cluster(folder / "slurm.conf"), 0, 0, jobs))
    site = config.load(str(folder / "clues.conf")).settings
    return found._replace(cluster=with_watts(found.cluster, site, {}))


def with_jobs(workload, jobs):
    table = JobTable(jobs)
    start, end = whole_period(table)
    return workload._replace(jobs=table, start=start, end=end, use=None)


def shortened(workload, seed):
    """Run times less 0 to 2%. Where jobs queue, that reorders them as any small change does."""
    if not seed:
        return workload
    chance = random.Random(seed).random
    jobs = (
        job._replace(run=max(1, round(job.run * (1 - 0.02 * chance())))) for job in workload.jobs
    )
    return with_jobs(workload, jobs)


def figures(workload, scenario, always_on=None):
    always_on = always_on or replay(workload, Scenario("always-on"))
    return assess(scenario, workload, replay(workload, scenario), always_on).figures
