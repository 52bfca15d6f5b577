"""`status` and `why`."""

from __future__ import annotations

import argparse
import sys
import time
from typing import TYPE_CHECKING, Any

from clues.base.errors import CluesError, InputError
from clues.cli.common import add_json, add_nodes, call, connect, node_names, print_json

if TYPE_CHECKING:
    from clues.client import Client

_REFRESH_SECONDS = 2
_TOO_NEW = "; if it has just been submitted, ask again in a few seconds"
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "status",
        help="show the nodes by state and reason",
        description="Show the nodes by state and reason, the power drawn and the waiting demand. "
        "The whole cluster is shortened to fit one screen; nodes that you name are shown in full.",
    )
    add_nodes(parser, "*")
    parser.add_argument("--watch", action="store_true", help="refresh every 2 s, until Ctrl-C")
    add_json(parser)
    parser.set_defaults(run=status)

    parser = verbs.add_parser(
        "why",
        help="explain a node, a job or a reservation",
        description="Name the rule that holds a node where it is, and what happens next; or the "
        "nodes that are booting for a job, or the need that no node meets, and when it "
        "should start. Any user of the daemon's machine may ask.",
    )
    parser.add_argument(
        "subject",
        metavar="NODE|JOB",
        help="a node or a node list; a job or a reservation, as its scheduler prints it",
    )
    add_json(parser)
    parser.set_defaults(run=why)


def _without_configuration(args: argparse.Namespace) -> Client | None:
    """A client for a user who may not read the configuration. None for everyone else."""
    from clues import client, config

    try:
        config.find(args.config).open("rb").close()
    except PermissionError:
        return client.connect_by_default()
    except OSError:
        pass  # the usual way of connecting reports that
    return None


def _ask(args: argparse.Namespace, method: str, argument: object) -> Any:
    from clues.client import Refused

    client = _without_configuration(args)
    if client is None:
        return call(args, method, argument)
    try:
        return client.call(method, argument)
    except (Refused, InputError):
        raise
    except CluesError as error:
        advice = "you may not read its configuration, so if it listens elsewhere, set CLUES_URL"
        raise CluesError(f"{error}; {advice}") from None


def status(args: argparse.Namespace) -> int:
    from clues.base.nodelist import fold

    names = node_names(args) or None
    if args.watch:
        return _watch(args, names)
    view = _ask(args, "status", names)
    if args.json:
        print_json(view)
    else:
        print(_screen(view, names))
    if view["unknown_names"]:
        raise CluesError(f"no such node: {fold(view['unknown_names'])}")
    return 0


def _screen(view: dict[str, Any], names: list[str] | None) -> str:
    from shutil import get_terminal_size

    from clues.cli.screen import status_lines

    width, height = get_terminal_size((80, 24))
    # Rows are not wrapped when the output is a pipe, so that grep sees each one whole.
    wrap_at = width if sys.stdout.isatty() else None
    return "\n".join(status_lines(view, wrap_at, None if names else height - 1))


def _watch(args: argparse.Namespace, names: list[str] | None) -> int:
    from clues.base.text import plain

    view = _ask(args, "status", names)
    problem = ""
    try:
        while True:
            if args.json:
                print_json({"error": problem} if problem else view, indent=None)
            else:
                text = f"{plain(problem)}\nTrying again." if problem else _screen(view, names)
                print(_CLEAR_SCREEN + text if sys.stdout.isatty() else text + "\n")
            sys.stdout.flush()
            time.sleep(_REFRESH_SECONDS)
            try:
                view, problem = _ask(args, "status", names), ""
            except CluesError as error:
                problem = str(error)
    except KeyboardInterrupt:
        return 0


def why(args: argparse.Namespace) -> int:
    from clues.base.nodelist import expand, fold
    from clues.cli.explain import why_lines

    # Job ids such as 12_[1-9] look like node lists, so the text is first tried whole.
    answers = _ask(args, "why", args.subject)
    unknown = []
    if not answers:
        try:
            names = expand(args.subject)
        except InputError:
            names = []
        unknown = names or [args.subject]
        if names not in ([], [args.subject]):
            view = _ask(args, "status", names)
            unknown = view["unknown_names"]
            client = _without_configuration(args) or connect(args)
            answers = [each for node in view["nodes"] for each in client.call("why", node["name"])]
    if args.json:
        print_json(answers)
    elif answers:
        print("\n".join(why_lines(answers, time.time())))
    if unknown:
        hint = _TOO_NEW if args.subject[:1].isdecimal() else ""
        raise CluesError(f"the daemon knows no node or job {fold(unknown)}{hint}")
    return 0
