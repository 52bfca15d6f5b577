"""What a poll of a large Kubernetes cluster costs, against parsing the JSON that it reads.

    python3 -m tests.bench.kubernetes_poll [--nodes 1000] [--size lean] [--polls 3] [--profile]

There are 30 pods for each node. A poll is nodeinfo and jobinfo, with the real kubectl that they
run. The API server is a mock on loopback, whose CPU is not counted. It pages, compresses and
encrypts as the real one does, but speaks HTTP/1.1 where that speaks HTTP/2.
"""

import argparse
import gc
import json
import os
import pstats
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

from clues.managers.lines import Reader
from clues.managers.plugin import find_plugin
from clues.model.settings import Manager
from tests.bench.kubernetes_load import Load, serving
from tests.bench.kubernetes_samples import SIZES
from tests.bench.tables import heading, row, verdicts
from tests.support.kubernetes import find_programs

MOST_CPU = 2  # times that of parsing
MOST_MIB = 500


class Run(NamedTuple):
    """One run of a script. Times are seconds of CPU."""

    output: str
    python: float
    kubectl: float
    mib: float  # its own peak plus that of its largest kubectl, whether or not they coincide


class Poll(NamedTuple):
    megabytes: float
    parsing: float
    parsing_without_gc: float
    python: float
    kubectl: float
    reader: float
    mib: float
    nodes: list  # this and the next are what the daemon found changed
    jobs: list

    @property
    def cpu(self):
        return self.python + self.kubectl


def note_peaks(pid, peaks):
    """By program. `ru_maxrss` would not do, since a process inherits it from its large parent."""
    with suppress(OSError, KeyError):  # it has just ended
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        status = dict(line.split(":", 1) for line in lines)
        program = "kubectl" if status["Name"].strip() == "kubectl" else "python"
        peaks[program] = max(peaks.get(program, 0), int(status["VmHWM"].split()[0]) / 1024)
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            note_peaks(child, peaks)


def run(command, env):
    peaks = {}
    with tempfile.TemporaryFile("w+") as output:
        with subprocess.Popen(command, env=env, stdout=output) as script:
            # Until it is reaped, /proc shows its own CPU apart from that of its children.
            while not os.waitid(os.P_PID, script.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
                note_peaks(script.pid, peaks)
                time.sleep(0.01)
            stat = Path(f"/proc/{script.pid}/stat").read_text().rpartition(")")[2].split()
        assert script.returncode == 0, f"{command} failed"
        seconds = [int(ticks) / os.sysconf("SC_CLK_TCK") for ticks in stat[11:15]]
        output.seek(0)
        return Run(output.read(), sum(seconds[:2]), sum(seconds[2:]), sum(peaks.values()))


def timed(function, argument):
    """The CPU of the call, which leaves out freeing its result, and that result."""
    began = time.thread_time()
    result = function(argument)
    return time.thread_time() - began, result


def parsing_cpu(answers, collecting):
    gc.collect()
    if not collecting:
        gc.disable()
    try:
        return sum(timed(json.loads, answer)[0] for answer in answers)
    finally:
        gc.enable()


class Poller:
    """Polls a mock server as the daemon would."""

    def __init__(self, server, folder, kubectl):
        self._server, self._folder, self._reader = server, folder, Reader("kubernetes")
        self._plugin = find_plugin("kubernetes", folder)
        self._env = {
            **self._plugin.environment(Manager("kubernetes"), folder),
            "KUBECONFIG": str(server.kubeconfig),
            "PATH": os.path.dirname(kubectl),
            "HOME": str(folder),
        }

    def poll(self):
        answers = self._server.answers
        answers.clear()
        runs = [run(self._plugin.command(verb), self._env) for verb in ("nodeinfo", "jobinfo")]
        for_nodes, (nodes, _, node_faults) = timed(self._reader.nodes, runs[0].output)
        for_jobs, (jobs, _, job_faults) = timed(self._reader.jobs, runs[1].output)
        assert not (node_faults or job_faults), (node_faults, job_faults)
        # A second read of the same list is a cost of the poll, and must not raise the baseline.
        distinct = set(answers)
        return Poll(
            megabytes=sum(map(len, distinct)) / 1e6,
            parsing=parsing_cpu(distinct, collecting=True),
            parsing_without_gc=parsing_cpu(distinct, collecting=False),
            python=sum(each.python for each in runs),
            kubectl=sum(each.kubectl for each in runs),
            reader=for_nodes + for_jobs,
            mib=max(each.mib for each in runs),
            nodes=nodes,
            jobs=jobs,
        )

    def print_profile(self):
        path = str(self._folder / "profile")
        profiled = f"cProfile.run('poll.nodeinfo()', {path!r})"
        code = f"import cProfile; from clues.managers.kubernetes import poll; {profiled}"
        run([sys.executable, "-S", "-c", code], self._env)
        pstats.Stats(path).strip_dirs().sort_stats("cumulative").print_stats(45)


def measure(load, folder, kubectl, count, profile=False):
    """The first poll, and those after it, before each of which some pods have been replaced."""
    with serving(load, folder) as server:
        poller = Poller(server, folder, kubectl)
        polls = [poller.poll()]
        for _ in range(count - 1):
            load.churn()
            polls.append(poller.poll())
        if profile:
            poller.print_profile()
    return polls


def print_polls(size, polls):
    costs = ("json.loads", "The same, no GC", "Scripts", "kubectl", "Daemon's reader")
    ratios = ("Ratio", "With the reader", "Against no GC")
    heading(f"Poll, {size}", "JSON", *costs, *ratios, "Peak memory")
    for number, poll in enumerate(polls, 1):
        seconds = (poll.parsing, poll.parsing_without_gc, poll.python, poll.kubectl, poll.reader)
        row(
            number,
            f"{poll.megabytes:.0f} MB",
            *(f"{each:.2f} s" for each in seconds),
            f"{poll.cpu / poll.parsing:.2f}",
            f"{(poll.cpu + poll.reader) / poll.parsing:.2f}",
            f"{poll.cpu / poll.parsing_without_gc:.2f}",
            f"{poll.mib:.0f} MiB",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--size", choices=SIZES, help="of the objects; by default, each in turn")
    parser.add_argument("--polls", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="also profile one nodeinfo")
    args = parser.parse_args()
    if not (programs := find_programs()):
        sys.exit("needs Kubernetes, from .ci/install.d/kubernetes.sh")
    targets = []
    for size in [args.size] if args.size else SIZES:
        with tempfile.TemporaryDirectory() as folder:
            load = Load(args.nodes, size)
            polls = measure(load, Path(folder), programs["kubectl"], args.polls, args.profile)
        print_polls(size, polls)
        ratio = median(poll.cpu / poll.parsing for poll in polls)
        targets.append((f"CPU over that of json.loads, {size}", ratio, "at most", MOST_CPU))
        targets.append((f"MiB, {size}", max(poll.mib for poll in polls), "at most", MOST_MIB))
    return verdicts(targets)


if __name__ == "__main__":
    sys.exit(main())
