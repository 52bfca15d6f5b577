"""`demo`."""

from __future__ import annotations

import argparse
from typing import Any


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "demo",
        help="watch the real daemon run a pretend cluster",
        description="Watch the real daemon run a pretend cluster, for less than half a minute. "
        "It needs no root and no configuration, and switches no real machine.",
    )
    parser.add_argument(
        "--stay", action="store_true", help="keep it running, with its dashboard, until Ctrl-C"
    )
    parser.set_defaults(run=demo)


def demo(args: argparse.Namespace) -> int:
    from clues.compat.rpc_089 import methods_089
    from clues.demo.show import run

    return run(args.stay, methods_089)
