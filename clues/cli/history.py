"""`history`."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from clues.base.errors import InputError
from clues.cli.common import add_json, add_nodes, node_names, print_json
from clues.cli.past import WHEN, ask_daemon, open_history, parse_time


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "history",
        help="show what happened, when, why and at whose request",
        description="Show the latest decisions, oldest first. Works while the daemon is down.",
    )
    add_nodes(parser, "*")
    parser.add_argument("--since", metavar="WHEN", help=f"only from then on: {WHEN}")
    parser.add_argument(
        "--limit", metavar="N", type=int, default=100, help="show the latest N (default: 100)"
    )
    add_json(parser)
    parser.set_defaults(run=history)


def history(args: argparse.Namespace) -> int:
    from clues.store import decisions

    names, since = node_names(args) or None, parse_time("--since", args.since)
    if not 0 < args.limit <= decisions.MOST_DECISIONS:
        raise InputError(f"--limit must be from 1 to {decisions.MOST_DECISIONS}")
    config, database = open_history(args)
    if database:
        with database:
            entries = decisions.history(database, config.settings, names, since, args.limit)
    else:
        entries = ask_daemon(config, "history", names, since, args.limit)
    if args.json:
        print_json(entries)
    else:
        print("\n".join(map(_line, entries)) or "No such decision is on record.")
        if len(entries) == args.limit:
            print(f"These are the latest {args.limit}; --limit shows more.", file=sys.stderr)
    return 0


def _line(entry: dict[str, Any]) -> str:
    from clues.base.nodelist import fold
    from clues.base.text import attributed, plain
    from clues.cli.common import paint
    from clues.report.figures import moment, move

    subject = " ".join(filter(None, (fold(entry["nodes"]), move(entry))))
    words = ": ".join(filter(None, (subject, attributed(entry["reason"], entry["user"]))))
    warning = paint("warning: ", "yellow") if entry["warning"] else ""
    return f"{moment(entry['time'])}  {warning}{plain(words)}"
