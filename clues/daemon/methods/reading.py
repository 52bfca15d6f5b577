"""The methods that only look: at the cluster as it is, and at its history."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from clues.core.status import views
from clues.core.status.privacy import TRUSTED, Viewer
from clues.daemon import access
from clues.daemon.caller import Caller
from clues.daemon.calls import number, text, texts
from clues.daemon.interfaces import RunningDaemon
from clues.daemon.methods.replies import as_json
from clues.daemon.methods.roles import READERS, allow
from clues.store import Database
from clues.store.decisions import history

_TURN_TIME = 10  # seconds


class ReadingMethods:
    def __init__(self, daemon: RunningDaemon, heavy: threading.Semaphore) -> None:
        self._daemon = daemon
        self._heavy = heavy

    def public(self) -> list[Callable[..., object]]:
        return [self.status, self.why, self.history, self.report]

    def status(self, caller: Caller, credential: object, names: object = None) -> str:
        viewer = self._viewer(caller, credential)
        asked = None if names is None else texts("names", names)
        with self._turn(caller, viewer):
            return as_json(
                self._daemon.view(lambda snapshot: views.status(snapshot, asked, viewer))
            )

    def why(self, caller: Caller, credential: object, subject: object) -> str:
        viewer = self._viewer(caller, credential)
        asked = text("subject", subject)
        with self._turn(caller, viewer):
            return as_json(self._daemon.view(lambda snapshot: views.why(snapshot, asked, viewer)))

    def history(
        self, caller: Caller, credential: object, names: object, since: object, limit: object
    ) -> str:
        allow(self._daemon, caller, credential, READERS)
        asked = None if names is None else texts("names", names)
        config, start, most = self._daemon.config, number("since", since), number("limit", limit)
        with self._heavy, Database(config.server.state_dir) as database:
            return as_json(history(database, config.settings, asked, start, int(most)))

    def report(self, caller: Caller, credential: object, start: object, end: object) -> str:
        allow(self._daemon, caller, credential, READERS)
        from clues.report.accounts import report

        config, period = self._daemon.config, (number("start", start), number("end", end))
        with self._heavy, Database(config.server.state_dir) as database:
            return as_json(report(database, config.settings, config.report, *period))

    def _viewer(self, caller: Caller, credential: object) -> Viewer:
        """A user of this machine may look with an empty credential.

        A wrong one is still refused, so that a client knows to try the next that it has.
        """
        if credential == "" and (viewer := access.viewer_of(caller, self._daemon.config.server)):
            return viewer
        allow(self._daemon, caller, credential, READERS)
        return TRUSTED

    def _turn(self, caller: Caller, viewer: Viewer) -> AbstractContextManager[None]:
        """Views are made on the engine's thread, and users with no login must not hold it up."""
        return nullcontext() if viewer.trusted else self._daemon.ration.turn(caller.key, _TURN_TIME)
