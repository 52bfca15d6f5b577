"""`poweron` and `poweroff`."""

from __future__ import annotations

import argparse
from typing import Any

from clues.cli.common import add_json, add_nodes, call, node_names
from clues.cli.outcomes import show_outcomes


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    for name, on, summary, more in (
        ("poweron", True, "boot nodes now", "Unless disabled, they go off again once idle."),
        ("poweroff", False, "drain nodes and power them off", "A node that has a job is refused."),
    ):
        description = f"{summary.capitalize()}. {more}"
        parser = verbs.add_parser(name, help=summary, description=description)
        add_json(parser)
        add_nodes(parser)
        parser.set_defaults(run=power, on=on)


def power(args: argparse.Namespace) -> int:
    names = node_names(args)
    return show_outcomes(args, call(args, "power", names, args.on))
