"""`shed`."""

from __future__ import annotations

import argparse
import re
import sys
import time
from typing import Any

from clues.base.errors import InputError
from clues.cli.common import add_json, call, duration_option, print_json

_WHEN = "a local time such as 17:00 or '2027-01-15 17:00', or a delay such as +30m"
_CLOCK = re.compile(r"(?:(today|tomorrow) +)?(\d{1,2})(?:[:.](\d\d)(?::(\d\d))?)? ?(am|pm)?")
_JUST_PAST = 3600  # seconds; a time of day that is no further back is meant for today


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "shed",
        help="cut what the nodes draw, now or at a given time",
        description="Cut what the nodes draw, now or at a given time. Idle nodes go off, and then "
        "busy ones as they empty. No job is killed. With no arguments, show the sheds there are.",
    )
    parser.add_argument("target", metavar="WATTS", nargs="*", help="such as 40kW")
    parser.add_argument("--at", metavar="TIME", help=f"when it is to be met: {_WHEN}")
    parser.add_argument(
        "--for", dest="duration", metavar="DURATION", help="such as 2h (default: until --end)"
    )
    parser.add_argument("--end", action="store_true", help="end every shed that was ordered")
    add_json(parser)
    parser.set_defaults(run=shed)


def shed(args: argparse.Namespace) -> int:
    from clues.base.text import plain
    from clues.report.shed_text import shed_sentence

    if args.end and (args.target or args.at or args.duration):
        raise InputError("--end takes no target, --at or --for")
    if args.target:
        watts, start = _watts(" ".join(args.target)), _start(args.at)
        seconds = duration_option("--for", args.duration, "shed until --end")
        answer = call(args, "shed", watts, start, seconds or 0)
    elif args.at or args.duration:
        raise InputError("name the target, as in `clues shed 40kW`")
    elif args.end:
        answer = call(args, "shed", None)
    else:
        answer = {"done": True, "reason": "", "sheds": call(args, "status", [])["sheds"]}
    if args.json:
        print_json(answer)
    elif answer["done"]:
        lines = [answer["reason"], *(shed_sentence(each, time.time()) for each in answer["sheds"])]
        print("\n".join(map(plain, filter(None, lines))) or "No shed is under way or planned.")
    else:
        print(f"clues: refused: {plain(answer['reason'])}", file=sys.stderr)
    return 0 if answer["done"] else 1


def _watts(text: str) -> float:
    from clues.config.values import parse_watts

    watts = parse_watts(text.strip())
    # A forgotten `kW` would switch the whole cluster off.
    if watts < 1000 and not re.search("[wW]", text):
        raise InputError(f"{text} needs a unit: write {text}W or {text}kW")
    return watts


def _start(text: str | None) -> float:
    """Epoch seconds, or 0 for now."""
    from datetime import datetime

    from clues.base.durations import parse_duration

    words = " ".join((text or "now").lower().split())
    try:
        if words == "now":
            return 0
        if re.fullmatch(r"@?\d{10}(\.\d+)?", words):
            return float(words.lstrip("@"))
        if re.match(r"\d{4}-", words):
            return datetime.fromisoformat(words.upper().replace("Z", "+00:00")).timestamp()
        if clock := _CLOCK.fullmatch(words):
            return _next_time_of_day(clock)
        delay = re.sub(r"^(now ?\+|\+|in )", "", words)
        if delay == words and not re.search("[a-z]", words):
            raise ValueError("a time, or a delay?")
        return time.time() + parse_duration(delay)
    except (ValueError, OverflowError):
        raise InputError(f"--at {words[:40]!r}: expected {_WHEN}") from None


def _next_time_of_day(clock: re.Match[str]) -> float:
    from datetime import date, datetime, timedelta

    day, hours, minutes, seconds, half = clock.groups()
    if not (minutes or half) or (half and not 1 <= int(hours) <= 12):
        raise ValueError("not a time of day")
    hour = int(hours) % 12 + 12 * (half == "pm") if half else int(hours)
    midnight = datetime.combine(date.today(), datetime.min.time())
    today = midnight.replace(hour=hour, minute=int(minutes or 0), second=int(seconds or 0))
    if day:
        return (today + timedelta(days=day == "tomorrow")).timestamp()
    times = ((today + timedelta(days=days)).timestamp() for days in (-1, 0, 1))
    return next(each for each in times if each > time.time() - _JUST_PAST)
