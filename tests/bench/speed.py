"""The daemon's speed and size on a large cluster, as a table.

    python3 -m tests.bench.speed [--nodes 10000] [--seconds 20] [PART ...]

Needs Linux and bash. Exits with 1 if a limit is missed.
docs/measurements/performance.md has the method.
"""

import argparse
import multiprocessing
import os
import platform
import resource
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import mean, median, quantiles

from tests.bench import callers
from tests.bench.load import ASLEEP, MANAGER, Load
from tests.bench.rig import MOST_MIB, PATIENCE, POLL_INTERVAL, Rig
from tests.support.cluster import ROOT
from tests.support.scripts import eventually

CLIENTS = 16
SMALL_JOB = callers.new_job(1, "slots=1;need_mem=1000;queues=short")
# The vnodes and the spec of each part.
ODD_JOBS = {
    "10,000,000 vnodes": [(10_000_000, "slots=1")],
    "an array of a million": [(1, "slots=1;job_count=1000000")],
    "a million of 64 nodes each": [(64, "slots=0.01;job_scatter=y;job_count=1000000")],
    "a million of 2 to 3 nodes": [(4, "job_min_nodes=2;job_max_nodes=3;job_count=1000000")],
    "1,000 parts": [(1, f"slots=2;need_mem={1000 + n};job_scatter=y") for n in range(1000)],
    "a million of 1,000 parts": [(1, f"need_mem={n + 1};job_count=1000000") for n in range(1000)],
    "`job_same=hostname`": [(8, "slots=4;job_same=hostname")],
    "a million with `job_same=hostname`": [(2, "job_same=hostname;job_count=1000000")],
    "1,000 parts, too large in all": [(20, f"slots=64;need_mem={n}") for n in range(1000)],
    "50 comparisons of `hostname`": [(1, " | ".join(f'hostname=="x{n}"' for n in range(50)))],
    "`job_avoid` of 5,500 nodes": [(2, "job_avoid=cpu[00001-03500],amd[00001-02000]")],
    "a million with `job_same=rack`": [(2, "job_scatter=y;job_same=rack;job_count=1000000")],
}


def ms(seconds):
    return f"{seconds * 1000:.{2 if seconds < 0.01 else 0}f} ms"


def p99(times):
    return quantiles(times, n=100)[-1]


def timed(work, clock=time.monotonic):
    began = clock()
    work()
    return clock() - began


def split_time(load):
    """The CPU time that it takes to split one poll's lines into dictionaries."""
    text = load.nodeinfo() + load.jobinfo()

    def split():
        for line in text.splitlines():
            dict(field.split("=", 1) for field in line.split(";") if "=" in field)

    return median(timed(split, time.thread_time) for _ in range(5))


@contextmanager
def bare_server():
    with subprocess.Popen([sys.executable, callers.__file__], stdout=subprocess.PIPE) as server:
        try:
            yield server.stdout.readline().decode().strip()
        finally:
            server.kill()


class Bench:
    PARTS = ("calls", "polls", "boots", "crowd", "hook", "variants", "odd")

    def __init__(self, nodes, seconds, clients):
        self.nodes, self.seconds, self.clients = nodes, seconds, clients
        self.rounds = max(2, round(seconds / POLL_INTERVAL))
        self.missed = []

    def row(self, measure, result, limit="", within=True):
        self.missed += [] if within else [measure]
        print(f"| {measure} | {result} | {limit}{'' if within else ', MISSED'} |", flush=True)

    def peak(self, load, rig, limit=MOST_MIB):
        peak = rig.memory()
        self.row(f"Peak memory {load}", f"{peak:.0f} MiB", f"{limit} MiB", peak <= limit)

    def calls(self):
        with Rig(Load(self.nodes)) as rig, bare_server() as bare:
            urls = (rig.url, bare)
            both = [(url, SMALL_JOB, self.seconds) for url in urls]
            ours, its = self.clients.starmap(callers.latencies, both, 1)
            ratio = median(ours) / median(its)
            result = f"{ratio:.1f}x a bare server: {ms(median(ours))} against {ms(median(its))}"
            self.row("Median `new_job` with room free", result, "5x", ratio <= 5)
            self.row("Its 99th percentile", f"{ms(p99(ours))} against {ms(p99(its))}")
            rates = [self._rate(url, self.seconds / 5) for _ in range(3) for url in urls]
            ours, its = mean(rates[::2]), mean(rates[1::2])
            result = f"{ours / its:.2f} of a bare server's: {ours:.0f} against {its:.0f}"
            self.row("Calls a second from 16 clients", result, "0.33", ours >= its / 3)
            last_idle = [node.name for node in rig.load.quiet if node.up][-1]
            assert rig.call("why", last_idle)[0]["code"] == "idle", "the free room ran out"
            self.peak("under those calls", rig)

    def _rate(self, url, seconds):
        each = [(url, SMALL_JOB, time.monotonic() + seconds)] * CLIENTS
        return sum(self.clients.starmap(callers.calls_until, each, 1)) / seconds

    def polls(self):
        with Rig(Load(self.nodes)) as rig:
            cost, peak, first = self._steady(rig)
            split = split_time(rig.load)
            result = f"{cost / split:.2f}x splitting its lines: {ms(cost)} against {ms(split)}"
            self.row("CPU per poll", result, "2x", cost <= 2 * split)
            self.peak("with polls alone", rig)
            self.row("CPU for the first poll", f"{first:.1f} s")
            for measure, names in (("`status` in summary", []), ("`status` of every node", None)):
                times = [timed(lambda n=names: rig.call("status", n)) for _ in range(5)]
                self.row(measure, ms(median(times)))
            rig.before_poll = rig.load.change_every_line
            every = mean(rig.wait_for_polls(3))
            result = f"{every:.1f} s, {every / split:.1f}x"
            self.row("CPU for a poll in which every line changes", result)
            self.peak("when every line changes", rig)
        with Rig(Load(100)) as rig:
            self._steady(rig)
            self.peak("at 100 nodes", rig, limit=40)
        with Rig(Load(self.nodes // 10)) as rig:
            small = self._steady(rig)
        ratios = [large / tenth for large, tenth in zip((cost, peak, first), small)]
        result = "{:.1f}x the CPU per poll, {:.1f}x the memory, {:.1f}x for the first poll"
        measure = f"From {self.nodes // 10:,} to {self.nodes:,} nodes, and their jobs"
        self.row(measure, result.format(*ratios), "12x", max(ratios) <= 12)

    def _steady(self, rig):
        """CPU time per poll, peak MiB, and the first poll's CPU time."""
        cost = mean(rig.wait_for_polls(self.rounds))
        status, nodes = rig.call("status", []), rig.load.nodes.values()
        assert status["counts"]["off"] == sum(not node.up for node in nodes) > 0
        assert status["managers"][0]["queued_jobs"] == 10 * len(nodes) and not rig.boots
        assert {row["code"] for row in status["demand"]} & {"ready", "holding"}, "none is placed"
        return cost, rig.memory(), rig.polls[1] - rig.polls[0]

    def boots(self):
        count, times = self.nodes // 100, []
        with Rig(Load(self.nodes)) as rig:
            rig.boot_time = PATIENCE
            for goal in range(count, 6 * count, count):
                began = time.monotonic()
                rig.rpc.announce(MANAGER, count, False, f"slots={ASLEEP.slots};queues=lab")
                eventually(lambda goal=goal: len(rig.boots) >= goal, PATIENCE)
                times.append(rig.boots[goal - 1] - began)
                time.sleep(1.2 * POLL_INTERVAL)  # so that the next meets another part of a poll
            self.peak("under boots", rig)
        result = f"{median(times):.1f} s; the slowest of {len(times)} took {max(times):.1f} s"
        self.row(f"From a request to its {count}th `bootnode`", result, "5 s", max(times) <= 5)

    def crowd(self):
        count, request = self.nodes // 10, callers.new_job(1, "slots=16;queues=lab")
        with Rig(Load(self.nodes)) as rig:

            def waiting():
                return rig.call("status", [])["managers"][0]["waiting_requests"]

            rig.boot_time = PATIENCE
            calls = [callers.send(rig.url, request) for _ in range(count)]
            eventually(lambda: waiting() == count, PATIENCE)
            times = [timed(waiting) for _ in range(5 * self.rounds) if not time.sleep(0.1)]
            rig.boot_time = 0
            answered = sum(callers.GO in callers.reply(call) for call in calls)
            result = (
                f"{answered} answered; meanwhile `status` took {ms(median(times))}, "
                f"at worst {ms(max(times))}"
            )
            self.row(f"{count:,} callers waiting for boots", result, "all", answered == count)
            self.peak("with those callers", rig)

    def hook(self):
        commands = [(sys.executable, ROOT / "bin/prologue", MANAGER), (sys.executable, "-c", "")]
        with Rig(Load(100)) as rig:
            times = [
                timed(lambda command=command: rig.run(*command))
                for _ in range(3 * self.rounds)
                for command in commands
            ]
        result = f"{ms(median(times[::2]))} against {ms(median(times[1::2]))} for an empty program"
        self.row("The submit hook, from start to exit", result)

    def variants(self):
        for load, unlike, mode in (
            ("when every job differs", True, "fixed"),
            ("with the adaptive policy", False, "adaptive"),
        ):
            with Rig(Load(self.nodes, unlike), policy={"mode": mode}) as rig:
                cost, split = mean(rig.wait_for_polls(self.rounds)), split_time(rig.load)
                self.row(f"CPU per poll {load}", f"{ms(cost)}, {cost / split:.1f}x")
                self.peak(load, rig)

    def odd(self):
        """Each may use any node, and is first in the queue. The daemon places but boots nothing."""
        with Rig(Load(self.nodes)) as rig:
            rig.call("set_mode", "paused")
            self.row("Longest wait of a `new_job`", ms(self._longest_wait(rig)))
            for name, parts in ODD_JOBS.items():
                lines = (f"{MANAGER};odd;Q;{vnodes};False;1;{spec}\n" for vnodes, spec in parts)
                with rig.lock:
                    rig.load.job_lines["odd"] = "".join(lines)
                longest = self._longest_wait(rig)
                why = timed(lambda: rig.call("why", "odd"))
                self.row(f"The same behind a job: {name}", f"{ms(longest)}; its `why` {ms(why)}")
            with rig.lock:
                del rig.load.job_lines["odd"]
            rig.wait_for_polls(1)
            requests = (callers.new_job(*parts[0]) for parts in ODD_JOBS.values())
            longest = max(timed(lambda r=r: callers.call(rig.url, r)) for r in requests)
            self.row("The slowest of those as a `new_job`", ms(longest))
            self.peak("with the odd jobs", rig)

    def _longest_wait(self, rig):
        probe = (rig.url, SMALL_JOB, 2.5 * POLL_INTERVAL)
        return max(self.clients.apply(callers.latencies, probe))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(Bench.PARTS))
    parser.add_argument("--nodes", type=int, default=10_000, help="a multiple of 1000")
    parser.add_argument("--seconds", type=float, default=20, help="for each measurement")
    args = parser.parse_args()
    if not set(args.parts) <= set(Bench.PARTS) or args.nodes < 1000 or args.nodes % 1000:
        parser.error("no such part, or the nodes are not a multiple of 1000; see --help")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(f"{args.nodes:,} nodes, Python {platform.python_version()}, {os.cpu_count()} cores\n")
    print("| Measure | Result | Limit |\n|---|---|---|", flush=True)
    loads = []
    with multiprocessing.Pool(CLIENTS) as clients:
        bench = Bench(args.nodes, args.seconds, clients)
        for part in args.parts or Bench.PARTS:
            getattr(bench, part)()
            loads.append(os.getloadavg()[0])
    print(f"\nLoad average after each part: {', '.join(f'{load:.1f}' for load in loads)}")
    return 1 if bench.missed else 0


if __name__ == "__main__":
    sys.exit(main())
