"""`resume --all-on --wait`."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, Optional

from clues.base.text import counted, plain
from clues.cli.common import print_json
from clues.config import find
from clues.setup.way_out.waiting import WayOut

_QUIET_TIME = 5.0  # seconds between lines of progress, at the least
_REMINDER = 60.0  # and at the most
_ROWS_SHOWN = 4


def hand_back(args: argparse.Namespace, timeout: Optional[float]) -> int:
    def say(sentence: str) -> None:
        print(plain(sentence), file=sys.stderr if args.json else sys.stdout, flush=True)

    shown, shown_at = "", -_REMINDER

    def show(progress: Mapping[str, Any]) -> None:
        nonlocal shown, shown_at
        line, quiet = _progress_line(progress), time.monotonic() - shown_at
        if line and quiet >= (_REMINDER if line == shown else _QUIET_TIME):
            shown, shown_at = line, time.monotonic()
            say(line)

    try:
        with closing(WayOut(find(args.config), args.force, timeout, say)) as way_out:
            end = way_out.run(show)
    except KeyboardInterrupt:
        print("clues: the cluster is not handed back yet; run this again to go on", file=sys.stderr)
        raise
    late = [{**row, "remedy": "mend that if need be; the time ran out"} for row in end["waiting"]]
    left = [*end["left"], *late]
    if args.json:
        counts = {key: end[key] for key in ("total", "in_service")}
        print_json({"handed_back": not left, **counts, "left": left, "drained": end["drained"]})
    elif left:
        _show_what_is_left(end, left)
    else:
        print(f"The cluster is handed back, with {_count(end)} in service.")
        if end["drained"]:
            print("Someone else has drained the rest, so clues has left them as they are:")
            print("\n".join(map(plain, _with_remedies(end["drained"]))))
        print("Nothing is switched off again until `clues resume`.")
    return 1 if left else 0


def _described(row: Mapping[str, str]) -> str:
    return f"{row['nodes']}: {row['reason']}" if row["nodes"] else row["reason"]


def _with_remedies(rows: list[dict[str, str]]) -> Iterator[str]:
    for row in rows:
        yield f"  {_described(row)}"
        yield f"      To do: {row['remedy']}"


def _count(end: Mapping[str, Any]) -> str:
    total = counted(end["total"], "node")
    return total if end["in_service"] == end["total"] else f"{end['in_service']} of {total}"


def _progress_line(progress: Mapping[str, Any]) -> str:
    rows = progress["waiting"]
    # Before the first read there is nothing to count, and something to say only if that has failed.
    if not rows or any(row["code"] == "unread" for row in rows):
        return ""
    parts = [_described(row) for row in rows[:_ROWS_SHOWN]]
    if len(rows) > _ROWS_SHOWN:
        parts.append("and more")
    return f"{progress['in_service']} of {progress['total']} in service; {'; '.join(parts)}"


def _show_what_is_left(end: Mapping[str, Any], left: list[dict[str, str]]) -> None:
    lines = [f"clues: the cluster is not handed back in full: {_count(end)} in service"]
    lines += [*_with_remedies(left), "Then run this command again."]
    print("\n".join(map(plain, lines)), file=sys.stderr)
