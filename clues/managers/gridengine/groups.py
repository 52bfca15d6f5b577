"""Host groups and access lists, each read when it is first needed."""

from __future__ import annotations

import grp
import pwd
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Optional

from clues.managers import plugin_io
from clues.managers.gridengine import config


class Memberships:
    def __init__(self) -> None:
        self._hosts: dict[str, frozenset[str]] = {}
        self._entries: dict[str, Optional[list[str]]] = {}

    def hosts(self, group: str) -> frozenset[str]:
        if group not in self._hosts:
            self._hosts[group] = frozenset(plugin_io.run("qconf", "-shgrp_resolved", group).split())
        return self._hosts[group]

    def on_list(self, user: str, name: str) -> Optional[bool]:
        """Whether the user's jobs are on an access list, or None if that cannot be told."""
        if name not in self._entries:
            self._entries[name] = None
            with suppress(plugin_io.CommandError):
                for found in config.show("-su", [name]):
                    self._entries[name] = config.listed(found.get("entries", ""))
        entries = self._entries[name]
        if entries is None:
            return None
        groups = (_in_unix_group(user, entry[1:]) for entry in entries if entry[0] == "@")
        return user in entries or any_known(groups)

    def shut_out(self, user: str, settings: Mapping[str, str]) -> bool:
        """Whether the lists of a queue, a host or a parallel environment surely bar the user."""
        allowed, barred = (
            [self.on_list(user, name) for name in config.listed(settings.get(key, ""))]
            for key in ("user_lists", "xuser_lists")
        )
        return any(barred) or (bool(allowed) and any_known(allowed) is False)


def any_known(answers: Iterable[Optional[bool]]) -> Optional[bool]:
    """As `any`, where None is an answer that is not known."""
    given = set(answers)
    if True in given:
        return True
    return None if None in given else False


def _in_unix_group(user: str, name: str) -> Optional[bool]:
    """A job has the group that its user had at submission, which can be any of theirs."""
    try:
        group, account = grp.getgrnam(name), pwd.getpwnam(user)
    except (KeyError, ValueError):
        return None
    if account.pw_gid == group.gr_gid:
        return True
    return None if user in group.gr_mem else False
