"""Which logins may call a method."""

from __future__ import annotations

from collections.abc import Sequence

from clues.client import FORBIDDEN, NOT_AUTHORIZED, Refused
from clues.daemon.caller import Caller
from clues.daemon.interfaces import RunningDaemon
from clues.store import Role

READERS = (Role.ADMIN, Role.READ_ONLY)
ADMINS = (Role.ADMIN,)


def allow(daemon: RunningDaemon, caller: Caller, credential: object, roles: Sequence[Role]) -> str:
    """Returns the user's name, or raises Refused unless they have one of these roles."""
    login = daemon.auth.check(credential, caller.name())
    if login is None:
        raise Refused(NOT_AUTHORIZED, "not authorized")
    if login.role not in roles:
        raise Refused(FORBIDDEN, f"not authorized: {login.user} is a {login.role.value} user")
    return login.user
