"""`report`."""

from __future__ import annotations

import argparse
from typing import Any

from clues.base.errors import CluesError, InputError
from clues.cli.common import add_nodes, node_names, print_json
from clues.cli.past import WHEN, ask_daemon, open_history, parse_time

_NODES_LISTED = 20


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "report",
        help="show the energy, money and CO2 saved",
        description="Show what the cluster, each group and each node used and saved against "
        "always-on, with boots and the wait that they cost jobs. NODES picks the nodes that are "
        "listed; the cluster and the groups are always whole. Works while the daemon is down.",
    )
    add_nodes(parser, "*")
    parser.add_argument("--since", metavar="WHEN", help=f"{WHEN} (default: the first record)")
    parser.add_argument(
        "--until", metavar="WHEN", help="likewise; a date means its first moment (default: now)"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--csv", action="store_true", help="print CSV")
    form.add_argument("--html", metavar="FILE", help="write one self-contained page with charts")
    parser.set_defaults(run=report)


def report(args: argparse.Namespace) -> int:
    from pathlib import Path

    from clues.base.nodelist import fold
    from clues.report import accounts, document, tabular

    names = node_names(args)
    start, end = parse_time("--since", args.since), parse_time("--until", args.until)
    if end and start >= end:
        raise InputError("--since must be before --until; a date means its first moment")
    config, database = open_history(args)
    if database:
        with database:
            figures = accounts.report(database, config.settings, config.report, start, end)
    else:
        figures = ask_daemon(config, "report", start, end)
    if names:
        key = config.settings.host_key
        asked, known = set(map(key, names)), {key(node["name"]) for node in figures["nodes"]}
        if unknown := [name for name in names if key(name) not in known]:
            raise CluesError(f"nothing was recorded of {fold(unknown)} in this period")
        figures["nodes"] = [node for node in figures["nodes"] if key(node["name"]) in asked]
    if args.json:
        print_json(figures)
    elif args.csv:
        print(tabular.as_csv(figures), end="")
    elif args.html is not None:
        Path(args.html).write_text(document.as_html(figures), encoding="utf-8")
    else:
        print(tabular.as_text(figures, None if names else _NODES_LISTED), end="")
    return 0
