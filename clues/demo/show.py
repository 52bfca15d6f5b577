"""Plays a few jobs to the pretend cluster, and tells what the daemon makes of them."""

from __future__ import annotations

import random
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from clues import config
from clues.base.errors import CluesError
from clues.base.nodelist import expand, fold
from clues.core.status import views
from clues.daemon.service import Daemon, ExtraMethods
from clues.demo.cluster import Task
from clues.demo.live import BOOT_SECONDS, CORES, MANAGER, LiveCluster
from clues.model.actions import Decision
from clues.model.events import Poke
from clues.model.nodes import State
from clues.report.accounts import report
from clues.report.figures import amount
from clues.store import Database

_NODES, _GPU_NODES, _IDLE_SECONDS = "n[01-12]", "gpu[1-4]", 2
_CONFIG = f"""\
[server]
port = 0
state_dir = state
plugin_dir = plugins
bin_dir = bin

[manager {MANAGER}]
poll_interval = 0.25s

[policy]
idle_time = {_IDLE_SECONDS}s

[group gpu]
nodes = {_GPU_NODES}
busy_watts = 1400
idle_watts = 320
off_watts = 10
"""
_STEP = 0.1
_LONGEST = 25  # seconds, after which even a starved machine ends the story


def _story() -> list[tuple[float, Task]]:
    return [
        (0.5, Task(vnodes=2, slots=CORES, seconds=4)),
        (5.5, Task(vnodes=1, slots=4, gpus=2, seconds=4)),
        (9.0, Task(vnodes=4, slots=CORES, seconds=2)),
    ]


def _sequel(start: float) -> Iterator[tuple[float, Task]]:
    rng = random.Random()
    while True:
        gpus = rng.choice([0, 0, 0, 1, 4])
        nodes, cores = 1 if gpus else rng.choice([1, 1, 2, 3, 6]), rng.choice([2, 4, CORES, CORES])
        yield start, Task(nodes, cores, seconds=rng.uniform(5, 25), gpus=gpus)
        start += rng.expovariate(1 / 5)


class _Line(NamedTuple):
    seconds: float
    source: str
    hosts: Sequence[str]
    state: str
    text: str


class _Show:
    def __init__(self) -> None:
        self._began = time.monotonic()
        # Only the main thread prints, so that a full pipe never holds up the engine.
        self._lines: deque[_Line] = deque()
        gpus = {**dict.fromkeys(expand(_NODES), 0), **dict.fromkeys(expand(_GPU_NODES), 4)}
        self.cluster = LiveCluster(gpus, self._tell)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def note(self, decision: Decision) -> None:
        state = f" {decision.after.value}" if decision.after else ""
        self._lines.append(
            _Line(self.seconds, "clues", decision.hosts, state, decision.reason.text)
        )

    def play(self, daemon: Daemon, jobs: Iterator[tuple[float, Task]], until: float) -> None:
        """Ends at `until`, or once the jobs have run and every node is off."""
        coming = next(jobs, None)
        while self.seconds < until and (coming or not self._at_rest(daemon)):
            # On a slow machine a job waits for some node to go off, so there is a boot to see.
            due = coming and coming[0] <= self.seconds
            if coming and due and (not self.cluster.submitted or State.OFF in _states(daemon)):
                self.cluster.submit(coming[1])
                daemon.post(Poke(MANAGER))
                coming = next(jobs, None)
            self.cluster.tick()
            time.sleep(_STEP)
            self.flush()

    def flush(self) -> None:
        """Nodes that did the same since the last time share a line."""
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        for (source, state, text), alike in groupby(lines, attrgetter("source", "state", "text")):
            first, *rest = alike
            nodes = fold(host for line in (first, *rest) for host in line.hosts)
            subject = f"{nodes}{state}: " if nodes else ""
            print(f"{first.seconds:5.1f}s  {source}  {subject}{text}", flush=True)

    def _at_rest(self, daemon: Daemon) -> bool:
        if self.cluster.finished + self.cluster.killed < self.cluster.submitted:
            return False
        return _states(daemon) == {State.OFF}

    def _tell(self, text: str) -> None:
        self._lines.append(_Line(self.seconds, "queue", (), "", text))


def _states(daemon: Daemon) -> set[State]:
    counts = daemon.view(lambda snapshot: views.status(snapshot, []))["counts"]
    return {State(state) for state, count in counts.items() if count}


def run(stay: bool, extra_methods: ExtraMethods) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    show = _Show()
    with TemporaryDirectory(prefix="clues-demo-") as folder:
        path = Path(folder, "clues.conf")
        path.write_text(_CONFIG, encoding="utf-8")
        site = config.load(path)
        print(
            f"The real daemon is running a pretend cluster: {_NODES}, and {_GPU_NODES} with GPUs.\n"
            f"Here a node boots in {BOOT_SECONDS:g}s, and goes off after {_IDLE_SECONDS}s idle.\n"
        )
        with Daemon(
            site,
            plugins=lambda manager: show.cluster,
            drivers=lambda node: show.cluster,
            log=lambda line: None,
            watch=show.note,
            extra_methods=extra_methods,
        ) as daemon:
            hint = (
                f"Dashboard: {daemon.url}/\n"
                f"In another terminal: {sys.argv[0] if sys.argv[0].endswith('clues') else 'clues'}"
                f" -c {path} status\nCtrl-C ends the demo.\n"
            )
            try:
                if stay:
                    print(hint, flush=True)
                show.play(daemon, iter(_story()), _LONGEST)
                if stay:
                    print(f"\n{_savings(site)}\n\nRandom jobs follow.\n{hint}", flush=True)
                    show.play(daemon, _sequel(show.seconds), float("inf"))
            except KeyboardInterrupt:
                if not stay:
                    raise
        show.flush()
        cluster = show.cluster
        print(
            f"\n{cluster.finished} of {cluster.submitted} jobs ran, {cluster.killed} were killed."
        )
        print(_savings(site))
    if cluster.killed:
        raise CluesError("a node was powered off under a job")
    return 0


def _savings(site: config.Config) -> str:
    with Database(site.server.state_dir) as database:
        figures = report(database, site.settings, site.report)
    total = figures["cluster"]
    return (
        f"In {figures['recorded_seconds']:.1f}s the nodes used {amount(total['used_kwh'])} kWh, "
        f"against {amount(total['always_on_kwh'])} kWh always on.\n"
        f"Saved: {amount(total['saved_kwh'])} kWh ({total['saved_percent']:.0f}%), with "
        f"{total['boots']} boots, at the configured watts."
    )
