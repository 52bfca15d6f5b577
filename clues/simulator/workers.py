"""Runs replays side by side, and tells how far they have come."""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Callable, NamedTuple

from clues.base.errors import CluesError
from clues.simulator.books import History
from clues.simulator.cluster import Cluster
from clues.simulator.replay import replay
from clues.simulator.scenario import Scenario
from clues.simulator.workload import Workload

Progress = Callable[[float], None]  # is told the share that is done

MOST_WORKERS = 8  # a login node has other users
_FEW_JOBS = 500  # in all; these are over before a worker has started
_worker: dict[str, Any] = {}


class Rerun(NamedTuple):
    """The same jobs once more."""

    scenario: Scenario
    cluster: Cluster

    @property
    def effort(self) -> int:
        """Roughly, beside a replay in which planning need not follow the jobs."""
        slow = self.scenario.policy == "adaptive" or self.scenario.sleeping == "drained"
        return 10 if slow and self.scenario.policy != "always-on" else 1


def run_all(workload: Workload, reruns: Sequence[Rerun], progress: Progress) -> Iterator[History]:
    """In the order given. Each is large, so the caller should not keep them all."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(cores or 1, MOST_WORKERS, len(reruns))
    total = len(workload.jobs) * sum(each.effort for each in reruns)

    def show(done: Sequence[int]) -> None:
        progress(sum(jobs * each.effort for jobs, each in zip(done, reruns)) / total)

    if workers < 2 or len(workload.jobs) * len(reruns) < _FEW_JOBS:
        for place, (scenario, cluster) in enumerate(reruns):
            before = [len(workload.jobs)] * place
            on_cluster = workload._replace(cluster=cluster)
            yield replay(on_cluster, scenario, partial(_with_last, show, before))
        return
    done = multiprocessing.RawArray("q", len(reruns))
    with multiprocessing.Pool(workers, _start_worker, (workload, done)) as pool:
        started = multiprocessing.active_children()
        histories = pool.imap(_work, enumerate(reruns))
        for _ in reruns:
            history = None
            while history is None:
                with suppress(multiprocessing.TimeoutError):
                    history = histories.next(0.2)
                if not all(worker.is_alive() for worker in started):  # its task is lost
                    raise CluesError(
                        "a replay was killed, perhaps by this machine's limits on memory or CPU "
                        "time. Try a shorter period, or another machine"
                    )
                show(done[:])
            yield history


def _with_last(show: Callable[[Sequence[int]], None], before: list[int], jobs: int) -> None:
    show([*before, jobs])


def _start_worker(workload: Workload, done: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    _worker.update(workload=workload, done=done)


def _work(task: tuple[int, Rerun]) -> History:
    place, (scenario, cluster) = task
    workload = _worker["workload"]._replace(cluster=cluster)
    return replay(workload, scenario, partial(_report, place))


def _report(place: int, jobs: int) -> None:
    parent = multiprocessing.parent_process()
    if parent and not parent.is_alive():  # it was killed, and nobody waits for the result
        os._exit(1)
    _worker["done"][place] = jobs
