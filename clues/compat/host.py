"""`clues_host.py`, over the five methods of 0.89 and with its exit statuses."""

from __future__ import annotations

import argparse
import getpass
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from clues import config
from clues.base.errors import CluesError, InputError
from clues.base.text import plain
from clues.client import ADMIN_TOKEN, Client, connect, keep_login, password_digest, read_credential
from clues.model.settings import Manager, Settings

_ACTIONS = {
    "enable": ("exclude_node", False),
    "disable": ("exclude_node", True),
    "poweron": ("user_power", True),
    "poweroff": ("user_power", False),
}
_ROW = "{:15.15} {:20} {:>5} {:>5} {:>10}"


def main(parser: argparse.ArgumentParser) -> int:
    parser.add_argument("-u", "--user", help="log in as this user")
    parser.add_argument("-d", "--daemon-xmlrpc-url", dest="url", help="the daemon's address")
    parser.add_argument("-s", "--state", default="", help="show the states that hold this text")
    parser.add_argument("-v", "--verbose", action="store_true", help="print the daemon's replies")
    parser.add_argument("verb", choices=["status", *_ACTIONS])
    parser.add_argument("nodes", metavar="NODE", nargs="*", help="or _all_, _enabled_, _disabled_")
    args = parser.parse_intermixed_args()
    needs_nodes = args.verb != "status"
    if bool(args.nodes) != needs_nodes:
        parser.error("status takes no node, and the other verbs take at least one")
    own = config.load_for_client(None)
    client = connect(own)
    client.url = args.url or client.url
    # An address typed here may be another machine's, which must not see this daemon's token.
    admin_token = None if args.url else Path(own.server.state_dir, ADMIN_TOKEN)
    try:
        credential = _log_in(client, args.user, admin_token)
        if args.verb == "status":
            accepted, managers = client.send("node_info", credential)
            if not accepted:
                raise CluesError("not authorized")
            for manager, nodes in managers:
                print(*_table(manager, nodes, args.state), sep="\n")
    except CluesError as error:
        print(f"{parser.prog}: {plain(str(error))}", file=sys.stderr)
        return 0 if args.verb == "status" else 1
    for node in args.nodes:
        method, flag = _ACTIONS[args.verb]
        done, reply = client.send(method, credential, node, flag)
        if args.verbose or not done:
            for line in reply.splitlines():
                print(plain(line), file=sys.stdout if done else sys.stderr)
    return 0


def _log_in(client: Client, named: str | None, admin_token: Path | None) -> str:
    user = named or getpass.getuser()
    token_file = Path(os.path.expanduser("~/.clues/clues_token"))
    auth_file = os.environ.get("CLUES_AUTH") or token_file.with_name("clues_auth")
    credentials = []
    for kind, file in (("token", token_file), ("plain", auth_file)):
        with suppress(InputError):
            credentials.append(f"{kind}:{user}:{read_credential(file).rpartition(':')[2]}")
    if admin_token and not named:
        with suppress(InputError):
            credentials.append(read_credential(admin_token, "token"))
    for credential in [*credentials, ""]:
        if client.send("init_session", credential)[0]:
            return credential
    refusal = CluesError(f"the daemon at {client.url} does not accept the login of {user}")
    try:
        digest = password_digest(getpass.getpass(f"Password for {user}: "))
    except EOFError:
        raise refusal from None
    accepted, token = client.send("init_session", f"plain:{user}:{digest}")
    if not accepted:
        raise refusal
    with suppress(OSError):  # then the password is asked for again next time
        keep_login(token_file, token)
    return str(token)


def _table(manager: str, nodes: list[Any], wanted_state: str) -> Iterator[str]:
    try:
        settings = config.load(None).settings
    except config.ConfigError:  # a submit host need not have the daemon's file
        settings = Settings()
    poll = next((m for m in settings.managers if m.name == manager), Manager(manager)).poll_interval
    header = _ROW.format("Node", "State", "Free", "Total", "Idle")
    yield from (f"Info about LRMS {plain(manager)}", header, "-" * len(header))
    for name, state, free, total, clock, _ in nodes:
        if wanted_state not in state:
            continue
        age = time.time() - clock
        seconds = int(age) if age > poll else 0
        idle, mark = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}", ""
        if "off" in state or "disabled" in state:
            idle = "-"
        elif settings.group_of(name).rules.idle_time - seconds < 60:
            mark = "*"
        yield _ROW.format(plain(name), plain(state), f"{free:g}", f"{total:g}", idle) + mark
