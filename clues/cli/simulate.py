"""`simulate`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Callable

from clues.base.errors import InputError
from clues.cli.common import add_json, print_json

if TYPE_CHECKING:
    from clues.simulator.scenario import Scenario

_DAY = 86400
_BAR_WIDTH = 40


def _within(read: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def check(text: str) -> float:
        try:
            value = read(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        except ValueError:
            value = low - 1
        if not low <= value <= high:
            kind = "a whole number" if read is int else "a number"
            unit = " seconds" if read is _duration else ""
            raise argparse.ArgumentTypeError(
                f"{text!r} is not {kind} from {low:,} to {high:,}{unit}"
            )
        return value

    return check


def _duration(text: str) -> float:
    from clues.base.durations import parse_duration

    return parse_duration(text)


def _pace(text: str) -> object:
    from clues.config.values import parse_pace

    try:
        return parse_pace(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "simulate",
        help="replay a job log, to see what a policy would save and cost",
        description="Replay a job log through the daemon's own planning. With -c, the policy, the "
        "limits, the watts and --sleeping default to that configuration's. No node is touched.",
    )
    add = parser.add_argument
    add(
        "log",
        metavar="LOG",
        nargs="?",
        help="SWF or sacct's output, plain or gzipped (default: a small generated log)",
    )
    count, watts = _within(int, 1, 100_000), _within(float, 0, 1_000_000)
    for flag, metavar, kind, text in (
        ("nodes", "N", count, "the cluster's size (default: the log's, or its most in use)"),
        ("cores", "N", count, "the cores of a node (default: the log's)"),
        ("jobs", "N", _within(int, 1, 10**9), "replay only the first N usable jobs"),
        ("idle-time", "DURATION", _within(_duration, 0, 3650 * _DAY), "for fixed (default: 15m)"),
        ("spare-nodes", "N", _within(int, 0, 100_000), "idle nodes kept on (default: 0)"),
        ("wait-weight", "K", _within(float, 0, 10**6), "how much waits matter (default: 1)"),
        ("busy-watts", "W", watts, "of a node that runs a job or boots (default: 205.4)"),
        ("idle-watts", "W", watts, "of one that idles or shuts down (default: 130.88)"),
        ("off-watts", "W", watts, "of one that is off (default: 3)"),
        ("boot-time", "DURATION", _within(_duration, 0, _DAY), "of a node (default: 3m)"),
        ("shutdown-time", "DURATION", _within(_duration, 0, _DAY), "of a node (default: 50s)"),
        ("max-booting", "N|N/min", _pace, "nodes at once or a minute (default: 300/min; 0: all)"),
        ("max-powering-off", "N", _within(int, 0, 100_000), "nodes at once (default: 32; 0: all)"),
    ):
        add(f"--{flag}", metavar=metavar, type=kind, help=text)
    add("--policy", choices=("fixed", "adaptive", "always-on"), help="(default: fixed)")
    add(
        "--sleeping",
        choices=("drained", "schedulable"),
        help="whether the scheduler can allocate nodes that are off (default: schedulable)",
    )
    add("--compare", action="store_true", help="try a spread of settings, and recommend one")
    add("--html", metavar="FILE", help="also write one self-contained page with charts")
    add_json(parser)
    parser.set_defaults(run=simulate)


def simulate(args: argparse.Namespace) -> int:
    from pathlib import Path

    from clues.simulator import compare, output, workload

    log = workload.EXAMPLE if args.log is None else Path(args.log)
    page = None if args.html is None else Path(args.html)
    jobs = workload.load(log, args.nodes or 0, args.cores or 0, args.jobs or 0)
    scenario = _scenario(args, jobs.nodes)
    if page:
        if page.exists() and page.samefile(log):
            raise InputError("--html would overwrite the log")
        page.open("a").close()  # better to fail now than after the replay
    scenarios = compare.spread(scenario, jobs.nodes) if args.compare else [scenario]
    with _progress_bar() as progress:
        results = compare.run(jobs, scenarios, progress)
    best = compare.recommend(results, jobs, scenario.wait_weight)
    name = "A generated example" if args.log is None else log.name
    study = output.Study(name, jobs, results, best, scenario.wait_weight)
    if args.json:
        print_json(output.as_json(study))
    else:
        print(output.as_text(study), end="")
    if page:
        page.write_text(output.as_html(study), encoding="utf-8")
    return 0


def _scenario(args: argparse.Namespace, nodes: int) -> Scenario:
    from dataclasses import replace

    from clues import config
    from clues.simulator.scenario import Scenario

    base = Scenario.of(config.load(args.config).settings, nodes) if args.config else Scenario()
    given = {key: value for key in vars(base) if (value := getattr(args, key)) is not None}
    scenario = replace(base, **given)
    if not scenario.off_watts < scenario.idle_watts <= scenario.busy_watts:
        raise InputError(
            f"the watts must rise from off ({scenario.off_watts:g}) to idle "
            f"({scenario.idle_watts:g}) to busy ({scenario.busy_watts:g})"
        )
    return scenario


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    shown = sys.stderr.isatty()

    def write(text: str) -> None:
        if shown:
            print(f"\r{text}", end="", file=sys.stderr, flush=True)

    try:
        yield lambda done: write(f"[{'#' * round(done * _BAR_WIDTH):.<{_BAR_WIDTH}}] {done:4.0%}")
    finally:
        write(" " * (_BAR_WIDTH + 7) + "\r")
