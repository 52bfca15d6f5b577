"""`simulate`."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, BinaryIO, Callable, cast

from clues.base.errors import InputError
from clues.cli.common import add_json, print_json

if TYPE_CHECKING:
    from pathlib import Path

    from clues.cli.progress import ProgressLine
    from clues.config import Config
    from clues.simulator.output.answer import WhatIf
    from clues.simulator.workload import Workload

_DAY = 86400
_DEFAULT_SINCE = 90 * _DAY
_POLICY_OPTIONS = ("policy", "idle_time", "spare_nodes")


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


def _since(text: str) -> float:
    """Seconds back. Months, years and sacct's own `now-90days` are understood too."""
    age = text.strip().lower().removeprefix("now-").removesuffix("ago").strip()
    count, unit = "", ""
    if term := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)\s*([a-z]*)", age):
        count, unit = term.groups()
    if count and not unit:
        raise argparse.ArgumentTypeError(f"{text!r} has no unit; for days, write {count}d")
    if unit == "m":
        raise argparse.ArgumentTypeError(
            f"{text!r} could be months or minutes; write {count}mo or {count}min"
        )
    if re.fullmatch("y|yrs?|years?", unit):
        seconds = float(count) * 365 * _DAY
    elif re.fullmatch("mos?|mon|months?", unit):
        seconds = float(count) * 30 * _DAY
    else:
        try:
            seconds = _duration(age)
        except InputError:
            seconds = 0
    if not 1 <= seconds <= 20 * 365 * _DAY:
        raise argparse.ArgumentTypeError(
            f"{text[:40]!r} is not a length of time up to 20 years, such as 90d, 12w, 6mo or 1y"
        )
    return seconds


def _currency(text: str) -> str:
    if not 0 < len(text.strip()) <= 8:
        raise argparse.ArgumentTypeError(f"{text[:40]!r} is not a short name such as USD")
    return text.strip()


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "simulate",
        help="replay a job log, to see what a policy would save and cost",
        description="Replay a job log through the daemon's own planning, and show the energy, "
        "money and CO2 that it would save in a year. With -c, the policy, the limits, the watts, "
        "the prices and --sleeping default to that configuration's. No node is touched.",
    )
    add = parser.add_argument
    add(
        "log",
        metavar="LOG",
        nargs="?",
        help="SWF or sacct's output, plain or gzipped; - is standard input "
        "(default: a small generated log)",
    )
    add(
        "--from-slurm",
        action="store_true",
        help="read the jobs from sacct and the nodes from scontrol, and recommend a setting",
    )
    add("--since", metavar="DURATION", type=_since, help="how far back to read (default: 90d)")
    add("--cluster", metavar="FILE", help="the nodes: slurm.conf, or scontrol show nodes' output")
    rate = _within(float, 0, 1_000_000)
    count, watts = _within(int, 1, 100_000), _within(float, 0, 1_000_000)
    for flag, metavar, kind, text in (
        ("nodes", "N", count, "the cluster's size, if its nodes are alike (default: the log's)"),
        ("cores", "N", count, "the CPUs of a node, with threads (default: the log's)"),
        ("jobs", "N", _within(int, 1, 10**9), "replay only the first N usable jobs"),
        ("idle-time", "DURATION", _within(_duration, 0, 3650 * _DAY), "for fixed (default: 15m)"),
        ("spare-nodes", "N", _within(int, 0, 100_000), "idle nodes kept on (default: 0)"),
        ("wait-weight", "K", _within(float, 0, 10**6), "how much waits matter (default: 1)"),
        ("busy-watts", "W", watts, "of any node at full load or booting (default: by its size)"),
        ("idle-watts", "W", watts, "of one that idles or shuts down (default: by its size)"),
        ("off-watts", "W", watts, "of one that is off (default: 3)"),
        ("price", "PRICE", rate, "of a kWh (default: 0.091)"),
        ("currency", "NAME", _currency, "of the price (default: EUR)"),
        ("co2-per-kwh", "KG", rate, "the CO2 of a kWh (default: 0.25)"),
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

    from clues import config
    from clues.cli.progress import ProgressLine
    from clues.simulator.output import html_page, json_form, screen

    _refuse_conflicts(args)
    site = config.load(args.config) if args.config else None
    if args.html is not None:
        _refuse_overwriting(args, site)
    with ProgressLine() as progress:
        workload = _read(args, progress)
        answer = _replay(args, site, workload, progress)
    if args.json:
        print_json(json_form.as_json(answer))
    else:
        print(screen.as_text(answer, with_table=args.compare), end="")
    if args.html is not None:
        Path(args.html).write_text(html_page.as_html(answer), encoding="utf-8")
    return 0


def _refuse_conflicts(args: argparse.Namespace) -> None:
    if args.from_slurm and args.log is not None:
        raise InputError("give a LOG or --from-slurm, not both")
    if args.since and not args.from_slurm:
        raise InputError("--since is only for --from-slurm; a LOG is replayed whole")
    if (args.nodes or args.cores) and (args.cluster is not None or args.from_slurm):
        source = "--from-slurm" if args.cluster is None else "--cluster"
        raise InputError(f"{source} describes the nodes, so leave out --nodes and --cores")
    if args.cluster is not None and args.log is None and not args.from_slurm:
        raise InputError("--cluster needs that cluster's jobs: give a LOG, or --from-slurm")


def _refuse_overwriting(args: argparse.Namespace, site: Config | None) -> None:
    import os

    inputs = {
        "the log": _log(args),
        "the cluster's file": args.cluster,
        "the configuration": site and site.path,
        "the prices file": site and site.report.prices_file,
    }
    if os.path.isfile(args.html):
        for name, path in inputs.items():
            if path and os.path.exists(path) and os.path.samefile(args.html, path):
                raise InputError(f"--html would overwrite {name}")


def _read(args: argparse.Namespace, progress: ProgressLine) -> Workload:
    import gzip
    from functools import partial
    from pathlib import Path

    from clues.simulator.logs import loading
    from clues.simulator.sites import cluster_file, live

    cluster = None if args.cluster is None else cluster_file.read_cluster(Path(args.cluster))
    options = loading.LogOptions(cluster, args.nodes or 0, args.cores or 0, args.jobs or 0)
    if args.from_slurm:
        progress.rows(0)  # sacct may think for a long time before its first row
        return live.from_slurm(args.since or _DEFAULT_SINCE, options, progress.rows)
    log = _log(args)
    if args.log != "-" and not log.is_fifo():
        return loading.load(log, options, partial(progress.bar, "reading"))
    # After `su`, standard input may not be opened again by its name.
    with open(0 if args.log == "-" else log, "rb") as pipe:
        packed = pipe.peek(2).startswith(b"\x1f\x8b")
        data = cast(BinaryIO, gzip.GzipFile(fileobj=pipe)) if packed else pipe
        return loading.read(data, options, progress.rows)


def _log(args: argparse.Namespace) -> Path:
    from pathlib import Path

    from clues.simulator.logs.loading import EXAMPLE

    if args.log is None:
        return EXAMPLE
    return Path("/dev/stdin" if args.log == "-" else args.log)


def _replay(
    args: argparse.Namespace, site: Config | None, workload: Workload, progress: ProgressLine
) -> WhatIf:
    from dataclasses import replace
    from functools import partial
    from pathlib import Path

    from clues.report.settings import RATES, ReportSettings
    from clues.simulator import compare
    from clues.simulator.output.answer import WhatIf
    from clues.simulator.output.kinds import kinds_of
    from clues.simulator.output.yearly import pricing_of
    from clues.simulator.scenario import Scenario
    from clues.simulator.study import make_study
    from clues.simulator.watts import with_watts

    watts = _given(args, ("busy_watts", "idle_watts", "off_watts"))
    cluster = with_watts(workload.cluster, site.settings if site else None, watts)
    workload = workload._replace(cluster=cluster)
    # Whatever may fail comes before the replays, which can take minutes.
    report = replace(site.report if site else ReportSettings(), **_given(args, ["currency"]))
    pricing = pricing_of(report, _given(args, RATES), workload.start, workload.end)
    if args.html is not None:
        Path(args.html).open("a").close()

    chosen = Scenario.of(site.settings, cluster) if site else Scenario()
    chosen = replace(chosen, **_given(args, vars(chosen)))
    if args.compare:
        scenarios = compare.spread(chosen, len(cluster.nodes))
    else:
        scenarios = compare.shortlist(chosen) if args.from_slurm else [chosen]
    replaying = partial(progress.bar, "replaying")
    replaying(0)
    study = make_study(_name(args), workload, scenarios, chosen.wait_weight, replaying)
    given = None
    if _given(args, _POLICY_OPTIONS):
        given = next((each for each in study.results if each.scenario.label == chosen.label), None)
    described_by = "scontrol" if args.cluster is None else Path(args.cluster).name
    return WhatIf(study, pricing, kinds_of(cluster), described_by, given)


def _given(args: argparse.Namespace, options: Iterable[str]) -> dict[str, Any]:
    return {key: value for key in options if (value := getattr(args, key)) is not None}


def _name(args: argparse.Namespace) -> str:
    from pathlib import Path

    if args.log is None:
        return "Slurm's accounting" if args.from_slurm else "A generated example"
    return "Standard input" if args.log == "-" else Path(args.log).name
