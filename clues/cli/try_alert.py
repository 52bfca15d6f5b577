"""`test-alert`: has the daemon run the alert hook for a made-up alert."""

from __future__ import annotations

import argparse
from typing import Any

from clues.cli.common import call


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "test-alert",
        help="try the alert hook",
        description="Have the daemon run the alert hook for the beginning and the end of a made-up "
        "alert. No node is touched.",
    )
    parser.set_defaults(run=try_alert)


def try_alert(args: argparse.Namespace) -> int:
    call(args, "test_alert")
    print("the alert hook has taken a test alert, and its end")
    return 0
