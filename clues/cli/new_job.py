"""`new-job`."""

from __future__ import annotations

import argparse
from typing import Any

from clues.base.errors import CluesError, InputError
from clues.cli.common import add_json, connect, print_json

# XML-RPC cannot carry a larger integer.
_LARGEST_INT = 2**31 - 1


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "new-job",
        help="announce a job, and wait for its nodes",
        description="Announce a job before it is submitted. This returns once its nodes are "
        "ready, or at once if booting cannot help, and fails after max_wait_job.",
    )
    parser.add_argument("manager", metavar="MANAGER", help="a resource manager, such as slurm")
    parser.add_argument(
        "count", metavar="COUNT", type=int, help="how many vnodes; 0 only has the queue read"
    )
    parser.add_argument(
        "spec", metavar="SPEC", nargs="?", default="", help="what each needs, such as slots=8"
    )
    parser.add_argument("--whole-cluster", action="store_true", help="boot every node")
    parser.add_argument("--no-wait", action="store_true", help="return at once")
    add_json(parser)
    parser.set_defaults(run=new_job)


def new_job(args: argparse.Namespace) -> int:
    from clues.model.actions import Code
    from clues.model.specs import parse_spec

    if not 0 <= args.count <= _LARGEST_INT:
        raise InputError(f"COUNT must be from 0 to {_LARGEST_INT}")
    # The spec is checked here so that a bad one exits with 2, as wrong usage does.
    parse_spec(args.spec)
    code = connect(args).new_job(
        args.manager, args.count, args.whole_cluster, args.spec, wait=not args.no_wait
    )
    if args.json:
        print_json({"code": code})
    if code == Code.NO_MANAGER:
        raise CluesError(f"the daemon has no working manager {args.manager!r}; see clues status")
    if code != Code.GO:
        raise CluesError("the nodes were not ready within max_wait_job; see clues status")
    return 0
