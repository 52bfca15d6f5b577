"""`maintain`."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Optional

from clues.base.errors import InputError
from clues.cli.common import add_json, add_nodes, call, node_names, print_json

if TYPE_CHECKING:
    from clues.maintain.rollout import Rollout

_INTERRUPTED = 130


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "maintain",
        help="run a command on each node in turn, between jobs",
        usage="%(prog)s NODES [OPTIONS] -- COMMAND [ARGUMENT ...]",
        description="Wake each node or wait for its jobs to end, keep new jobs off it, run the "
        "COMMAND that follows -- with the node's name as its last argument, and hand the node back "
        "once it is ready. The command runs here, as you, and may reboot the node. A node whose "
        "command fails stays closed. After an interruption, the same command line goes on from "
        "where it stopped.",
    )
    add_nodes(parser)
    parser.add_argument(
        "--batch",
        metavar="N",
        type=int,
        default=1,
        help="nodes out of service at once (default: 1)",
    )
    parser.add_argument(
        "--settle",
        metavar="DURATION",
        help="how long after the command a reboot may still begin (default: 75s); 0 if the "
        "command never reboots, or waits for its reboot",
    )
    parser.add_argument(
        "--max-failures",
        metavar="N",
        type=int,
        default=3,
        help="begin no more nodes once so many have failed (default: 3; 0 for no limit)",
    )
    parser.add_argument(
        "--start-over", action="store_true", help="also do the nodes that an interrupted run did"
    )
    add_json(parser)
    parser.set_defaults(run=maintain)


def maintain(args: argparse.Namespace) -> int:
    from clues.base.nodelist import fold
    from clues.config import find
    from clues.maintain.driving import RolloutDriver
    from clues.maintain.journal import Journal
    from clues.maintain.rollout import Rollout

    settle, names = _check(args), node_names(args)
    journal = Journal(os.path.abspath(find(args.config)), names, args.command)
    screen, finished = _Screen(args.json), False
    try:
        if args.start_over:
            journal.forget()
        rollout = Rollout(partial(call, args), args.command, journal, screen, args.batch, settle)
        rollout.begin(names)
        screen.follow(rollout)
        if before := rollout.result.done:
            stopped = time.strftime("%a %H:%M", time.localtime(journal.stopped_at))
            screen.say(
                f"Going on from the run that stopped on {stopped}, which did {fold(before)}. "
                "Use --start-over to do every node."
            )
        driver = RolloutDriver(rollout, args.max_failures, screen.say)
        driver.run()
        finished = not (rollout.queue or rollout.in_hand or rollout.returning)
    finally:
        journal.close(finished)
    summary = _summary(rollout)
    if args.json:
        print_json(summary)
    else:
        for line in _summary_lines(summary):
            screen.say(line)
    if driver.interruptions and not finished:
        return _INTERRUPTED
    return 0 if finished and not (summary["failed"] or summary["skipped"]) else 1


def _check(args: argparse.Namespace) -> Optional[float]:
    """Returns the seconds of --settle."""
    from shutil import which

    from clues.base.durations import parse_duration

    if not args.command:
        raise InputError("put the command after --, as in: clues maintain 'n[1-8]' -- ./patch.sh")
    if not which(args.command[0]):
        raise InputError(f"{args.command[0]!r} is not a program that you can run")
    if args.batch < 1:
        raise InputError("--batch must be 1 or more")
    if args.max_failures < 0:
        raise InputError("--max-failures must be 0 or more")
    try:
        return None if args.settle is None else parse_duration(args.settle)
    except InputError as error:
        raise InputError(f"--settle: {error}") from None


class _Screen:
    """Progress, and the commands' output. With --json these go to standard error."""

    def __init__(self, for_json: bool) -> None:
        self._stream = sys.stderr if for_json else sys.stdout
        self._last: dict[str, str] = {}

    def follow(self, rollout: Rollout) -> None:
        self._result, self._total = (
            rollout.result,
            sum(map(len, (rollout.queue, rollout.returning, rollout.result.done))),
        )

    def progress(self, node: str, text: str) -> None:
        if self._last.get(node) != text:
            self._last[node] = text
            ended = sum(map(len, (self._result.done, self._result.failed, self._result.skipped)))
            self.say(f"{time.strftime('%H:%M:%S')} [{ended}/{self._total}] {node}: {text}")

    def output(self, node: str, line: str) -> None:
        self.say(f"    {node} | {line.expandtabs()}")

    def say(self, line: str) -> None:
        from clues.base.text import plain

        try:
            print(plain(line), file=self._stream, flush=True)
        except OSError:  # the terminal or pipe has gone, but the nodes must still be seen through
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


def _summary(rollout: Rollout) -> dict[str, Any]:
    result = rollout.result
    unreported = [node for node in rollout.in_hand if rollout.has_begun(node)]
    unheard = dict.fromkeys(unreported, "the daemon could not be told how its command ended")
    return {
        "done": result.done,
        "returning": rollout.returning,
        "failed": result.failed | unheard,
        "skipped": result.skipped,
        "not_reached": [*rollout.queue, *(n for n in rollout.in_hand if n not in unheard)],
    }


def _summary_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    from clues.base.nodelist import fold

    def by_cause(title: str, causes: Mapping[str, str]) -> Iterator[str]:
        alike: dict[str, list[str]] = {}
        for node, cause in causes.items():
            alike.setdefault(cause, []).append(node)
        return (f"{title}: {fold(nodes)}: {cause}" for cause, nodes in alike.items())

    yield f"Done: {fold(summary['done']) or 'no node'}"
    if summary["returning"]:
        yield f"Handed back by the daemon once they are ready: {fold(summary['returning'])}"
    yield from by_cause("Skipped", summary["skipped"])
    yield from by_cause("Failed, and still closed", summary["failed"])
    if summary["failed"]:
        failed = fold(summary["failed"])
        yield f"Run `clues maintain` on those again, or hand them back: clues enable '{failed}'"
    if summary["not_reached"]:
        yield f"Not reached: {fold(summary['not_reached'])}. Run the same command again to go on."
