"""`init`."""

from __future__ import annotations

import argparse
from typing import Any


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "init",
        help="find the cluster and write a first configuration",
        description="Find the resource manager and its nodes, and write a short configuration "
        "with dry_run = on. For Slurm, also write slurm-lines.conf, the lines that slurm.conf "
        "needs. A configuration that exists is left as it is.",
    )
    parser.add_argument(
        "--manager",
        metavar="NAME",
        action="append",
        default=[],
        help="use this manager instead of searching; may be repeated",
    )
    parser.set_defaults(run=init)


def init(args: argparse.Namespace) -> int:
    from clues.base.text import plain
    from clues.config import find
    from clues.setup.first_config import initialise

    for line in initialise(find(args.config), args.manager):
        print(plain(line), flush=True)
    return 0
