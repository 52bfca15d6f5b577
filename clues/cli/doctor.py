"""`doctor`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from clues.cli.common import add_json, paint, print_json

if TYPE_CHECKING:
    from clues.config import Config
    from clues.setup.findings import Finding

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "doctor",
        help="check the set-up and say how to mend it",
        description="Check the configuration, the state folder, the plugins, the right to drain, "
        "the submit hook, the manager's settings, every BMC and every meter. "
        "Run it as the daemon's user. "
        "It only reads, unless --cycle is given, and exits 1 if it finds an error.",
    )
    parser.add_argument(
        "--cycle",
        metavar="NODE",
        help="then take this empty node off and on again, even in a dry run, "
        "and print the times and watts",
    )
    add_json(parser)
    parser.set_defaults(run=doctor)


def doctor(args: argparse.Namespace) -> int:
    from clues.base.text import counted
    from clues.config import ConfigError, load
    from clues.setup.findings import error

    try:
        config = load(args.config)
    except ConfigError as failure:
        if args.json:
            _print_json([error("config", str(failure), "correct the file")])
        raise
    findings = []
    for finding in _examine(config, args.cycle):
        findings.append(finding)
        if not args.json:
            _show(finding)
    levels = [finding.level for finding in findings]
    if args.json:
        _print_json(findings)
    else:
        errors, warnings = (counted(levels.count(level), level) for level in ("error", "warning"))
        print(f"\n{errors}, {warnings}")
    return 1 if "error" in levels else 0


def _examine(config: Config, node: str | None) -> Iterator[Finding]:
    from clues.base.text import plain
    from clues.setup.cycle import cycle
    from clues.setup.doctor import Doctor
    from clues.setup.findings import error

    examiner, key = Doctor(config), config.settings.host_key
    in_the_way = False
    for finding in examiner.findings():
        yield finding
        concerned = not finding.nodes or key(node or "") in map(key, finding.nodes)
        if finding.level == "error" and concerned:
            in_the_way = True
    if node is not None and in_the_way:
        yield error("cycle", "not tried", "mend the errors above first", [node])
    elif node is not None:
        try:
            yield from cycle(config, node, examiner.listed)
        except KeyboardInterrupt:
            left = f"{node} may be left drained and off; a live daemon boots it when it is needed"
            print(f"clues: {plain(left)}", file=sys.stderr)
            raise


def _show(finding: Finding) -> None:
    from clues.base.nodelist import fold
    from clues.base.text import plain

    text = f"{fold(finding.nodes)}: {finding.text}" if finding.nodes else finding.text
    level = paint(f"{finding.level:8}", _COLOURS[finding.level])
    print(f"{level} {finding.check:8} {plain(text)}", flush=True)
    if finding.mend:
        print(f"{'':17} To mend: {plain(finding.mend)}", flush=True)


def _print_json(findings: list[Finding]) -> None:
    healthy = all(finding.level != "error" for finding in findings)
    print_json({"ok": healthy, "findings": [finding._asdict() for finding in findings]})
