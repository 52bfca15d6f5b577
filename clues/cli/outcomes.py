"""Prints the daemon's answer to an order."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from clues.cli.common import print_json

_FAILURES = {"failed": "failed", "timed_out": "gave up waiting"}  # by code


def show_outcomes(
    args: argparse.Namespace, outcomes: Sequence[Mapping[str, Any]], otherwise: str = ""
) -> int:
    """One line for all nodes with the same outcome. Refusals go to standard error."""
    from clues.base.nodelist import fold
    from clues.base.text import plain

    alike: dict[tuple[str, str], list[str]] = {}
    for outcome in outcomes:
        verdict = "" if outcome["done"] else _FAILURES.get(outcome["code"], "refused")
        alike.setdefault((verdict, outcome["reason"]), []).append(outcome["node"])
    if args.json:
        print_json(outcomes)
    elif not outcomes:
        print(otherwise)
    else:
        for (verdict, reason), names in alike.items():
            line = plain(f"{fold(names)}: {reason}" if any(names) else reason)
            if verdict:
                print(f"clues: {verdict}: {line}", file=sys.stderr)
            else:
                print(line)
    return 1 if any(verdict for verdict, _ in alike) else 0
