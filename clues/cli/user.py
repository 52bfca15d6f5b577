"""`user`. It works on the database, so it needs no daemon, and a running one follows at once."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from clues.base.errors import CluesError, InputError
from clues.cli.common import add_json, print_json

if TYPE_CHECKING:
    from clues.store import Users

_NAME = re.compile(r"[a-z0-9_][a-z0-9_.@-]{0,63}")
_LONGEST_PASSWORD = 1024


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "user",
        help="manage who may log in",
        description="Manage who may log in. Whoever can read the state folder's admin token "
        "needs no user. Changes take effect in a running daemon.",
    )
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    for name, run, summary in (
        ("add", add, "add a user"),
        ("list", list_users, "list the users"),
        ("password", change_password, "change a password, and end that user's session"),
        ("delete", delete, "delete a user"),
    ):
        action = actions.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        action.set_defaults(run=run)
        if run is list_users:
            add_json(action)
        else:
            action.add_argument("name", metavar="NAME", type=str.lower, help="the user's name")
        if run in (add, change_password):
            action.add_argument(
                "--password-stdin", action="store_true", help="read the password from the input"
            )
        if run is add:
            action.add_argument("--read-only", action="store_true", help="may look but not act")


def add(args: argparse.Namespace) -> int:
    from clues.store import Role

    if not _NAME.fullmatch(args.name):
        raise InputError(f"{args.name[:80]!r} is not a user's name: use letters, digits, _ . @ -")
    role = Role.READ_ONLY if args.read_only else Role.ADMIN
    with _users(args) as users:
        if users.get(args.name) or not users.add(args.name, role, _new_password(args)):
            raise CluesError(f"the user {args.name} exists already; see clues user password")
    print(f"added {args.name} ({role.value})")
    return 0


def list_users(args: argparse.Namespace) -> int:
    from clues.base.text import plain

    with _users(args) as users:
        rows = [{"name": user.name, "role": user.role.value} for user in users.all()]
    if args.json:
        print_json(rows)
    else:
        for row in rows:
            print(f"{plain(row['name']):20} {row['role']}")
    return 0


def change_password(args: argparse.Namespace) -> int:
    with _users(args) as users:
        if not users.get(args.name):
            raise CluesError(f"there is no user {args.name!r}")
        users.set_password(args.name, _new_password(args))
    print("the password is changed")
    return 0


def delete(args: argparse.Namespace) -> int:
    with _users(args) as users:
        users.delete(args.name)
    print("the user is deleted")
    return 0


@contextmanager
def _users(args: argparse.Namespace) -> Iterator[Users]:
    from clues.config import load_for_client
    from clues.store import Database, Users

    with Database(load_for_client(args.config).server.state_dir, create=True) as database:
        yield Users(database)


def _new_password(args: argparse.Namespace) -> str:
    """Asks for a new password, and returns the hash that is to be stored."""
    from getpass import getpass

    from clues.client import password_digest
    from clues.daemon.passwords import hash_digest

    if args.password_stdin:
        line = sys.stdin.buffer.readline(_LONGEST_PASSWORD * 5)
        password = line.decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    elif not sys.stdin.isatty():
        raise InputError("there is no terminal to ask for the password; use --password-stdin")
    elif (password := getpass("Password: ")) != getpass("Again: "):
        raise CluesError("the passwords differ")
    if not 0 < len(password) <= _LONGEST_PASSWORD:
        raise InputError(f"the password must have from 1 to {_LONGEST_PASSWORD} characters")
    return hash_digest(password_digest(password))
