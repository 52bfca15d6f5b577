"""Arguments and output that several verbs share."""

from __future__ import annotations

import argparse
import os
import sys
from typing import TYPE_CHECKING, Any

from clues.base.errors import CluesError, InputError

if TYPE_CHECKING:
    from clues.client import Client

_COLOURS = {"red": 31, "green": 32, "yellow": 33, "blue": 34, "bold": 1}


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_nodes(parser: argparse.ArgumentParser, nargs: str = "+") -> None:
    parser.add_argument("nodes", metavar="NODES", nargs=nargs, help="a list such as n[01-16,20]")


def node_names(args: argparse.Namespace) -> list[str]:
    from clues.base.nodelist import expand

    names = list(dict.fromkeys(name for text in args.nodes for name in expand(text)))
    if args.nodes and not names:
        raise InputError("the node list is empty")
    return names


def duration_option(option: str, text: str | None, otherwise: str) -> float | None:
    """The option's seconds, or None if it was left out. `otherwise` says what happens then."""
    from clues.base.durations import parse_duration

    if text is None:
        return None
    try:
        seconds = parse_duration(text)
    except InputError as error:
        raise InputError(f"{option}: {error}") from None
    if not seconds:
        raise InputError(f"{option} must be more than 0; leave it out to {otherwise}")
    return seconds


def connect(args: argparse.Namespace) -> Client:
    from clues import client, config

    return client.connect(config.load_for_client(args.config))


def call(args: argparse.Namespace, method: str, *arguments: object) -> Any:
    from clues import client, config

    try:
        return connect(args).call(method, *arguments)
    except CluesError as error:
        if isinstance(error, InputError) or not os.path.exists(config.find(args.config)):
            raise
        # A mistake in the file may be why the daemon is down, or why it refused to reload.
        try:
            config.load(args.config)
        except config.ConfigError as mistake:
            if str(mistake) in str(error):
                raise config.ConfigError(str(error)) from None
            if not isinstance(error, client.Refused):
                raise config.ConfigError(f"{error}\n{mistake}") from None
        raise


def print_json(value: Any, indent: int | None = 2) -> None:
    import json

    print(json.dumps(value, indent=indent))


def paint(text: str, colour: str) -> str:
    """Colours text for standard output, if that is a terminal that wants it."""
    unwanted = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    if not colour or unwanted or not sys.stdout.isatty():
        return text
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"
