"""The verbs by which an admin overrules the daemon."""

from __future__ import annotations

import argparse
import sys
from typing import Any, Callable

from clues.base.errors import InputError
from clues.cli.common import add_json, add_nodes, call, node_names, print_json
from clues.cli.outcomes import show_outcomes


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    def verb(name: str, run: Callable[..., int], summary: str, more: str) -> Any:
        description = f"{summary[0].upper()}{summary[1:]}. {more}"
        parser = verbs.add_parser(name, help=summary, description=description)
        add_json(parser)
        parser.set_defaults(run=run)
        return parser

    parser = verb("enable", enable, "hand nodes back to clues", "This also clears a quarantine.")
    add_nodes(parser)

    parser = verb(
        "disable",
        disable,
        "leave nodes as they are",
        "They are neither booted nor powered off by themselves, and go on running jobs.",
    )
    add_nodes(parser)
    parser.add_argument("--reason", metavar="TEXT", default="", help="shown by status and why")
    parser.add_argument(
        "--for", dest="duration", metavar="DURATION", help="enable them again after, say, 2h"
    )

    parser = verb("pause", set_mode, "stop switching nodes", "The pause outlasts a restart.")
    parser.set_defaults(mode="paused")

    parser = verb("resume", set_mode, "start switching nodes again", "This ends --all-on too.")
    parser.add_argument(
        "--all-on",
        dest="mode",
        action="store_const",
        const="all-on",
        default="running",
        help="boot every node, and keep it on until a plain resume",
    )

    verb("reload", reload, "read the configuration again", "If it is bad, the old one stays.")


def enable(args: argparse.Namespace) -> int:
    return show_outcomes(args, call(args, "exclude", node_names(args), False))


def disable(args: argparse.Namespace) -> int:
    from clues.base.durations import parse_duration
    from clues.base.text import plain

    seconds = 0.0
    if args.duration is not None:
        try:
            seconds = parse_duration(args.duration)
        except InputError as error:
            raise InputError(f"--for: {error}") from None
        if not seconds:
            raise InputError("--for must be more than 0; leave it out to disable until enabled")
    return show_outcomes(
        args, call(args, "exclude", node_names(args), True, plain(args.reason), seconds)
    )


def set_mode(args: argparse.Namespace) -> int:
    return show_outcomes(args, call(args, "set_mode", args.mode), otherwise=args.mode)


def reload(args: argparse.Namespace) -> int:
    from clues.base.text import plain

    warnings = call(args, "reload")
    if args.json:
        print_json({"warnings": warnings})
        return 0
    print("reloaded")
    for warning in warnings:
        print(f"clues: warning: {plain(warning)}", file=sys.stderr)
    return 0
