"""Chooses the cluster for a log, and makes a workload of the jobs that fit it."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from math import inf
from typing import NamedTuple, Optional

from clues.base.errors import InputError
from clues.base.text import counted
from clues.simulator.cluster import Cluster
from clues.simulator.logs import alike, period, use
from clues.simulator.logs.asks import Fit
from clues.simulator.logs.blind_spots import without_unrecorded_gpus
from clues.simulator.logs.described import on_described
from clues.simulator.logs.records import LARGE_PART, MANY_JOBS, JobLog
from clues.simulator.logs.worked_out import on_listed_nodes
from clues.simulator.workload import JobTable, LoggedJob, Workload, whole_period

MAX_YEARS = 20
_YEAR = 365.25 * 86400
_TOO_LARGE = "too large for the cluster"


class LogOptions(NamedTuple):
    """Zeros are left to the log. A cluster makes `nodes` and `cores` needless."""

    cluster: Optional[Cluster] = None
    nodes: int = 0
    cores: int = 0
    most_jobs: int = 0
    # The epoch time from which the log is known to be complete, in its own reading of times.
    since: Optional[float] = None


def workload_of(log: JobLog, options: LogOptions) -> Workload:
    if not log:
        raise _no_usable_job(_skipped(log, inf))
    notes: list[str] = []
    if not log.is_swf and options.since is None:
        log, notes = period.main_part(log)
        if len(log) >= MANY_JOBS and log.user[0] and len(set(log.user)) == 1:
            notes.append("Every job is one user's. If others ran jobs too, export with sacct -a.")
    if options.cluster:
        log, on_gpus = without_unrecorded_gpus(log, options.cluster)
        notes = on_gpus + notes
    is_placed = use.is_placed(log)
    fit = _fit(log, options, is_placed)
    notes += fit.notes
    if options.cluster or not log.is_swf:
        notes += _check_size(log, fit)
    jobs, skipped = _jobs(log, fit, options.most_jobs)
    if not jobs:
        raise _no_usable_job(skipped)
    if max(map(sum, zip(jobs.submit, jobs.run))) - jobs.submit[0] > MAX_YEARS * _YEAR:
        raise InputError(f"its jobs span more than {MAX_YEARS} years")
    start, end = whole_period(jobs)
    if not log.is_swf:
        start, on_period = period.complete_from(log, start, jobs.submit[-1], options.since)
        notes += on_period
    real_use = None
    if is_placed:
        real_use, on_use = use.real_use(log, fit.cluster, start, end)
        notes += on_use
    return Workload(jobs, fit.cluster, start, end, skipped, real_use, notes, fit.cores, fit.doubts)


def _fit(log: JobLog, options: LogOptions, is_placed: bool) -> Fit:
    if options.cluster:
        return on_described(log, options.cluster, is_placed)
    if log.is_swf:
        return alike.swf_on_like_nodes(log, options.nodes, options.cores)
    if is_placed:
        return on_listed_nodes(log, options.nodes, options.cores)
    return alike.sacct_on_like_nodes(log, options.nodes, options.cores)


def _check_size(log: JobLog, fit: Fit) -> list[str]:
    """Stops if much of the work fits nowhere, and notes if there is more than fits in time."""
    work = log.work()
    lost = {place: work[place] for place, ask in enumerate(fit.asks) if ask is None}
    if sum(lost.values()) > LARGE_PART * sum(work):
        worst = max(lost, key=lost.__getitem__)
        held = log.allocations[worst]
        amounts = (held.nodes, "node"), (held.cpus, "CPU"), (held.gpus, "GPU")
        needs = [counted(amount, noun) for amount, noun in amounts if amount]
        needs += [f"{held.memory:,} MiB"] if held.memory else []
        raise InputError(
            f"{sum(lost.values()) / sum(work):.0%} of its CPU time is in jobs that fit nowhere on "
            f"{counted(len(fit.cluster.nodes), 'node')} of this kind, such as that of line "
            f"{log.line[log.allocation.index(worst)]} ({', '.join(needs)}). "
            "Is it the log of another cluster?"
        )
    if not log.has_starts():
        return []
    span = max(end for end in log.end if end > 0) - min(log.submit)
    asked = zip(fit.asks, log.seconds())
    smallest = min(node.cpus for node in fit.cluster.nodes)
    needed = sum(ask.nodes * (ask.cpus or smallest) * seconds for ask, seconds in asked if ask)
    load = needed / (max(span, 1) * sum(node.cpus for node in fit.cluster.nodes))
    if load > 1 + LARGE_PART:
        return [f"The log's jobs used {load:.1f} times the CPU time that this cluster has."]
    return []


def _jobs(log: JobLog, fit: Fit, most_jobs: int) -> tuple[JobTable, Mapping[str, int]]:
    """The jobs that fit, and the rows that were skipped up to the last of them."""
    order = array("i", sorted(range(len(log)), key=log.submit.__getitem__))
    fits = (at for at, row in enumerate(order) if fit.asks[log.allocation[row]])
    last = next(islice(fits, most_jobs - 1, None), len(order)) if most_jobs else len(order)
    last_line = inf
    if last + 1 < len(order):
        order = order[: last + 1]
        last_line = max(map(log.line.__getitem__, order))
    jobs = JobTable(_fitted(log, fit, order))
    skipped = _skipped(log, last_line) + Counter({_TOO_LARGE: len(order) - len(jobs)})
    return jobs, dict(skipped.most_common())


def _fitted(log: JobLog, fit: Fit, rows: Sequence[int]) -> Iterator[LoggedJob]:
    for row in rows:
        if ask := fit.asks[log.allocation[row]]:
            walltime = log.walltime[row]
            run = min(log.run[row], walltime or inf)
            yield LoggedJob(log.submit[row], ask, run, walltime, log.user[row], log.start[row])


def _skipped(log: JobLog, last_line: float) -> Counter[str]:
    lines = log.skipped.items()
    return +Counter({cause: bisect_right(sorted(each), last_line) for cause, each in lines})


def _no_usable_job(skipped: Mapping[str, int]) -> InputError:
    causes = ", ".join(f"{cause} ({rows:,})" for cause, rows in skipped.items())
    return InputError("it has no usable job" + (f" (skipped: {causes})" if causes else ""))
