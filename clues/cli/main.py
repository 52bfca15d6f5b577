"""Builds the parser, runs one verb, and turns whatever goes wrong into a line and a status."""

from __future__ import annotations

import argparse
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Callable, NoReturn

from clues import __version__
from clues.base.errors import CluesError, InputError

# In the order of the help.
VERB_MODULES = (
    "demo",
    "init",
    "doctor",
    "serve",
    "status",
    "history",
    "control",
    "new_job",
    "heartbeat",
    "report",
    "simulate",
    "user",
    "old_site",
    "shipped",
)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        from clues.base.text import plain
        from clues.config.ini import suggestion

        if choice := re.search(r"invalid choice: '(.*)' \(choose from (.*)\)", message):
            known = choice[2].replace("'", "").split(", ")
            if near := suggestion(choice[1], known):
                message = f"{choice[1]!r} is unknown{near}"
        self.exit(2, f"{self.format_usage()}{self.prog}: {plain(message)}\n")


def subparsers(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            return dict(action.choices)
    return {}


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="clues",
        description="Switch idle cluster nodes off, and boot them when jobs need them.",
        epilog="Exit status: 0 done, 1 refused or failed, 2 wrong usage or configuration.",
    )
    parser.add_argument("--version", action="version", version=f"clues {__version__}")
    verbs = parser.add_subparsers(title="verbs", metavar="VERB")
    for name in VERB_MODULES:
        import_module(f"clues.cli.{name}").add_verbs(verbs)
    _add_config_option(parser)
    return parser


def _add_config_option(parser: argparse.ArgumentParser) -> None:
    # With a default, a verb's own -c would overwrite one given before the verb.
    parser.add_argument(
        "-c",
        "--config",
        metavar="FILE",
        default=argparse.SUPPRESS,
        help="the configuration (default: $CLUES_CONFIG, else /etc/clues/clues.conf)",
    )
    for verb in dict.fromkeys(subparsers(parser).values()):
        _add_config_option(verb)


def main(argv: Sequence[str] | None = None) -> int:
    def run() -> int:
        parser = build_parser()
        args = parser.parse_args(argv, argparse.Namespace(config=None, run=None))
        if args.run is None:
            parser.print_help(sys.stderr)
            return 2
        return int(args.run(args))

    return guarded(run)


def guarded(command: Callable[[], int], program: str = "clues") -> int:
    """Runs a command so that no mistake, Ctrl-C or closed pipe ends in a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return command()
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (CluesError, OSError, EOFError) as error:
        return _report(error, program)


def _report(error: Exception, program: str) -> int:
    from clues.base.text import plain

    message = str(error)
    if isinstance(error, OSError):
        if sys.stdout is sys.__stdout__:
            # Python flushes again at exit, and would complain again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):
            return 1
        message = error.strerror or message
        if error.filename:
            message = f"{error.filename}: {message}"
    elif isinstance(error, EOFError):
        message = "the input ended too soon"
    for line in message.split("\n"):
        print(f"{program}: {plain(line)}", file=sys.stderr)
    return 2 if isinstance(error, InputError) else 1
