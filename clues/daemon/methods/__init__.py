"""The methods that the command line, hooks and heartbeats call: see docs/reference/rpc.md."""

from __future__ import annotations

import threading
from collections.abc import Callable

from clues.daemon.auth import parse_credential
from clues.daemon.caller import Caller
from clues.daemon.calls import number, text, texts
from clues.daemon.interfaces import RunningDaemon
from clues.daemon.methods.announcing import AnnouncingMethods
from clues.daemon.methods.orders import OrderMethods
from clues.daemon.methods.reading import ReadingMethods
from clues.daemon.methods.roles import READERS, allow
from clues.model.events import Beat
from clues.store import Role


class Methods:
    def __init__(self, daemon: RunningDaemon) -> None:
        self.daemon = daemon
        self.heavy = threading.Semaphore(2)  # bounds the memory of large answers being made
        self._groups = (
            ReadingMethods(daemon, self.heavy),
            OrderMethods(daemon),
            AnnouncingMethods(daemon),
        )

    def public(self) -> list[Callable[..., object]]:
        grouped = [method for group in self._groups for method in group.public()]
        return [self.init_session, self.heartbeat, *grouped]

    def init_session(self, caller: Caller, credential: object) -> tuple[bool, str]:
        login = self.daemon.auth.check(credential, caller.name(), session=True)
        if login and login.role in READERS:
            return True, login.token
        parsed = parse_credential(credential)
        return False, f"token:{parsed.user if parsed else None}:"

    def heartbeat(
        self,
        caller: Caller,
        credential: object,
        node: object,
        sent: object,
        boot_id: object,
        jobs: object,
    ) -> bool:
        allow(self.daemon, caller, credential, (Role.ADMIN, Role.NODE))
        name, boot = text("node", node), text("boot_id", boot_id)
        beat = Beat(name, number("sent", sent), boot, texts("jobs", jobs))
        self.daemon.post(beat)
        return self.daemon.view(lambda snapshot: snapshot.table.find(name) is not None)
