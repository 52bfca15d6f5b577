"""`history`, and how it and `report` reach the database."""

from __future__ import annotations

import argparse
import os
import re
import time
from typing import TYPE_CHECKING, Any

from clues.base.errors import InputError
from clues.cli.common import add_json, add_nodes, node_names, print_json

if TYPE_CHECKING:
    from clues.config import Config
    from clues.store import Database

WHEN = "a local date or time such as 2026-11-01 or '2026-11-01 08:00', or an age such as 7d"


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
    import sys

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


def open_history(args: argparse.Namespace) -> tuple[Config, Database | None]:
    """Opens the database if this user may read it. With None, the daemon must be asked."""
    from clues import config
    from clues.store.database import FILE_NAME, Database

    for_client = config.load_for_client(args.config)
    folder = for_client.server.state_dir
    # CLUES_URL names a daemon, whose history need not be the one in this state folder.
    if "CLUES_URL" in os.environ or not os.access(os.path.join(folder, FILE_NAME), os.R_OK):
        return for_client, None
    return config.load(args.config), Database(folder)


def ask_daemon(config: Config, method: str, *arguments: object) -> Any:
    from clues import client
    from clues.base.errors import CluesError

    try:
        return client.connect(config).call(method, *arguments)
    except CluesError as error:
        if "CLUES_URL" in os.environ:
            raise
        folder = config.server.state_dir
        raise CluesError(
            f"{error}\nnor is there a database that you may read in {folder}"
        ) from None


def parse_time(flag: str, text: str | None) -> float:
    """Epoch seconds, or 0 for no text."""
    from datetime import datetime

    from clues.base.durations import parse_duration

    if text is None:
        return 0.0
    tidied = text.strip().upper()
    try:
        if re.match(r"\d{4}-", tidied):
            if len(tidied) == len("2026-11"):
                tidied += "-01"
            seconds = datetime.fromisoformat(tidied.replace("Z", "+00:00")).timestamp()
        elif tidied.isdigit():
            raise ValueError("a year, or seconds?")
        else:
            seconds = time.time() - parse_duration(tidied)
    except (ValueError, OverflowError):
        raise InputError(f"{flag} {text[:40]!r}: expected {WHEN}") from None
    # The result is at least 1, because callers take 0 to mean that no time was given.
    return min(max(1.0, seconds), 2.0**32)


def _line(entry: dict[str, Any]) -> str:
    from clues.base.nodelist import fold
    from clues.base.text import attributed, plain
    from clues.cli.common import paint
    from clues.report.figures import moment, move

    subject = " ".join(filter(None, (fold(entry["nodes"]), move(entry))))
    words = ": ".join(filter(None, (subject, attributed(entry["reason"], entry["user"]))))
    warning = paint("warning: ", "yellow") if entry["warning"] else ""
    return f"{moment(entry['time'])}  {warning}{plain(words)}"
