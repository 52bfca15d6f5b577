"""Prints the daemon's answer to an order."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from clues.cli.common import print_json


def show_outcomes(
    args: argparse.Namespace, outcomes: Sequence[Mapping[str, Any]], otherwise: str = ""
) -> int:
    """One line for all nodes with the same outcome. Refusals go to standard error."""
    from clues.base.nodelist import fold
    from clues.base.text import plain

    alike: dict[tuple[bool, str], list[str]] = {}
    for outcome in outcomes:
        alike.setdefault((outcome["done"], outcome["reason"]), []).append(outcome["node"])
    if args.json:
        print_json(outcomes)
    elif not outcomes:
        print(otherwise)
    else:
        for (done, reason), names in alike.items():
            line = plain(f"{fold(names)}: {reason}" if any(names) else reason)
            if done:
                print(line)
            else:
                print(f"clues: refused: {line}", file=sys.stderr)
    return 0 if all(done for done, _ in alike) else 1
