"""The `clues` command: builds the parser from the verbs' modules, and runs one verb."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from clues import __version__
from clues.cli.program import CommandParser, guarded

# The help lists the verbs in this order.
VERB_MODULES = (
    "demo",
    "init",
    "doctor",
    "serve",
    "status",
    "history",
    "control",
    "power",
    "maintain",
    "shed",
    "try_alert",
    "new_job",
    "heartbeat",
    "report",
    "simulate",
    "user",
    "old_site",
    "shipped",
)


def subparsers(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            return dict(action.choices)
    return {}


def build_parser() -> argparse.ArgumentParser:
    parser = CommandParser(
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


def _part_at_command(words: list[str]) -> tuple[list[str], list[str]]:
    """argparse cannot tell the nodes of `maintain` from the command that follows `--`."""
    if "--" in words and "maintain" in words[: words.index("--")]:
        return words[: words.index("--")], words[words.index("--") + 1 :]
    return words, []


def main(argv: Sequence[str] | None = None) -> int:
    def run() -> int:
        parser = build_parser()
        own, command = _part_at_command(list(sys.argv[1:] if argv is None else argv))
        args = parser.parse_args(own, argparse.Namespace(config=None, run=None, command=command))
        if args.run is None:
            parser.print_help(sys.stderr)
            return 2
        return int(args.run(args))

    return guarded(run)
