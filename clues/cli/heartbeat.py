"""`heartbeat`."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any

from clues.base.errors import InputError


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "heartbeat",
        help="report from a compute node",
        description="On a compute node, send its name, the time, its boot id and its running jobs "
        "to the daemon, again and again.",
    )
    add = parser.add_argument
    add("--url", help="the daemon (default: $CLUES_URL, else as in the configuration)")
    add(
        "--token-file",
        metavar="FILE",
        help="the node's credential (default: heartbeat.token beside the configuration)",
    )
    add("--ca-file", metavar="FILE", help="the certificate to trust, for an https URL")
    add("--node", metavar="NAME", help="its name in the manager (default: the host name)")
    add("--work", metavar="PROGRAM", help="prints a line for each piece of other work")
    add("--every", metavar="DURATION", default="30s", help="between beats (default: 30s)")
    add("--once", action="store_true", help="send one beat, and exit 1 if it fails")
    parser.set_defaults(run=heartbeat)


def heartbeat(args: argparse.Namespace) -> int:
    import signal
    import socket
    from dataclasses import replace

    from clues.base.durations import parse_duration
    from clues.base.text import counted, plain
    from clues.client import HEARTBEAT_TOKEN, connect
    from clues.config import load_for_client
    from clues.setup.heartbeat import listed_work, repeat, running_jobs, send

    every = parse_duration(args.every)
    if every < 0.1:
        raise InputError("--every must be 0.1s or more")
    config = load_for_client(args.config)
    if args.url:
        os.environ["CLUES_URL"] = args.url
    if args.ca_file:
        config = replace(config, server=replace(config.server, tls_ca=args.ca_file))
    beside = config.path.with_name(HEARTBEAT_TOKEN)
    client = connect(config, args.token_file or (beside if os.path.lexists(beside) else None))

    def jobs() -> list[str]:
        return running_jobs() + (listed_work(args.work) if args.work else [])

    def beat() -> list[str]:
        # The host name is read each time, since early in a boot it may not be set yet.
        return send(client, args.node or socket.gethostname(), jobs)

    if args.once:
        work = beat()
        print(plain(f"sent a beat with {counted(len(work), 'job')} {' '.join(work)}".strip()))
        return 0
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    repeat(beat, every, lambda news: print(f"clues: {plain(news)}", file=sys.stderr))
