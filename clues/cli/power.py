"""`poweron` and `poweroff`."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Sequence
from typing import Any

from clues.base.errors import CluesError
from clues.cli.common import add_json, add_nodes, call, node_names
from clues.cli.outcomes import show_outcomes

_PAUSE = 0.5  # seconds between looks
_DRAINED = "A node that an admin has drained is switched too, and its drain stays."


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    for name, on, summary, more in (
        ("poweron", True, "boot nodes now", "Unless disabled, they go off again once idle."),
        ("poweroff", False, "drain nodes and power them off", "A node that has a job is refused."),
    ):
        description = f"{summary.capitalize()}. {more} {_DRAINED}"
        parser = verbs.add_parser(name, help=summary, description=description)
        add_json(parser)
        add_nodes(parser)
        parser.add_argument(
            "--wait",
            action="store_true",
            help=f"return when the nodes are {'up' if on else 'off'}, or have failed",
        )
        parser.set_defaults(run=power, on=on)


def power(args: argparse.Namespace) -> int:
    outcomes = call(args, "power", node_names(args), args.on)
    return show_outcomes(args, _wait(args, outcomes) if args.wait else outcomes)


def _wait(args: argparse.Namespace, outcomes: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The outcomes as they are in the end. A node that is there already, or on its way, counts."""
    final = {outcome["node"]: outcome for outcome in outcomes}
    awaited = [
        node for node, each in final.items() if each["done"] or each["code"] == "wrong_state"
    ]
    rows: list[dict[str, Any]] = []
    states: dict[str, str] = {}
    moved_at = time.monotonic()
    while awaited:
        try:
            rows = call(args, "power_progress", awaited, args.on)
        except CluesError:  # the daemon may be restarting, and then goes on with the order
            if not rows or _is_overdue(rows, moved_at):
                raise
        if moved := [row for row in rows if states.get(row["node"]) != row["state"]]:
            moved_at = time.monotonic()
            states.update((row["node"], row["state"]) for row in moved)
            _show_progress([row for row in moved if row["result"] == "waiting"])
        overdue = _is_overdue(rows, moved_at)
        for row in rows:
            outcome = final[row["node"]]
            if row["result"] == "done":
                outcome.update(done=True, code="on" if args.on else "off", reason=row["reason"])
            elif row["result"] == "failed":
                outcome.update(done=False, code="failed", reason=row["reason"])
            elif overdue:
                reason = f"{row['reason']}; the order still stands"
                outcome.update(done=False, code="timed_out", reason=reason)
        awaited = [row["node"] for row in rows if row["result"] == "waiting" and not overdue]
        time.sleep(_PAUSE if awaited else 0)
    return list(final.values())


def _is_overdue(rows: Sequence[dict[str, Any]], moved_at: float) -> bool:
    return bool(time.monotonic() > moved_at + max(row["patience"] for row in rows))


def _show_progress(rows: Sequence[dict[str, Any]]) -> None:
    from clues.base.nodelist import fold
    from clues.base.text import plain

    alike: dict[str, list[str]] = {}
    for row in rows:
        alike.setdefault(f"{row['state']}: {row['reason']}", []).append(row["node"])
    for text, nodes in alike.items():
        print(plain(f"{fold(nodes)}: {text}"), file=sys.stderr, flush=True)
