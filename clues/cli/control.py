"""The verbs by which an admin overrules the daemon."""

from __future__ import annotations

import argparse
import sys
from typing import Any, Callable

from clues.base.errors import CluesError, InputError
from clues.cli.common import add_json, add_nodes, call, duration_option, node_names, print_json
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

    parser = verb("resume", resume, "start switching nodes again", "This ends --all-on too.")
    parser.add_argument(
        "--all-on",
        dest="mode",
        action="store_const",
        const="all-on",
        default="running",
        help="boot every node, and keep it on until a plain resume",
    )
    parser.add_argument(
        "--wait",
        action="store_true",
        help="with --all-on: return once every node is in service, and work without a daemon too",
    )
    parser.add_argument(
        "--timeout", metavar="DURATION", help="with --wait: give up after, say, 20m in all"
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="with --wait: enable the nodes that are left because they are disabled, quarantined "
        "or failed their maintenance, end the sheds that keep nodes off, and accept that a "
        "sleeping node which someone else has drained stays off",
    )

    verb("reload", reload, "read the configuration again", "If it is bad, the old one stays.")


def enable(args: argparse.Namespace) -> int:
    return show_outcomes(args, call(args, "exclude", node_names(args), False))


def disable(args: argparse.Namespace) -> int:
    from clues.base.text import plain

    seconds = duration_option("--for", args.duration, "disable until enabled") or 0.0
    return show_outcomes(
        args, call(args, "exclude", node_names(args), True, plain(args.reason), seconds)
    )


def resume(args: argparse.Namespace) -> int:
    if args.wait and args.mode != "all-on":
        raise InputError("--wait goes with --all-on")
    if args.wait:
        from clues.cli.hand_back import hand_back

        return hand_back(
            args, duration_option("--timeout", args.timeout, "wait while nodes come back")
        )
    if args.force or args.timeout is not None:
        raise InputError("--force and --timeout go with --all-on --wait")
    try:
        return set_mode(args)
    except CluesError as error:
        if args.mode == "all-on" and str(error).startswith("no daemon answers"):
            raise type(error)(f"{error}\nwith --wait, this works without a daemon") from None
        raise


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
