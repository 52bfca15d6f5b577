"""What the pages, the RPC methods and the HTTP server may use of the daemon that owns them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Optional, Protocol, TypeVar

from clues.config import Config
from clues.core.status.snapshot import Snapshot
from clues.daemon.auth import Auth
from clues.daemon.listener import Listener
from clues.daemon.log import Log
from clues.daemon.loop import Loop
from clues.daemon.managers import Managers
from clues.daemon.ration import Ration
from clues.model.events import Event

if TYPE_CHECKING:
    import ssl

T = TypeVar("T")


class PageSource(Protocol):
    @property
    def config(self) -> Config: ...

    @property
    def queue_lag(self) -> float:
        """How long the last event waited for the engine."""

    def lag(self) -> float:
        """How long the engine has been behind by now. Never blocks."""

    def view(self, look: Callable[[Snapshot], T], /) -> T:
        """Runs `look` on the engine's thread."""


class RunningDaemon(PageSource, Protocol):
    auth: Auth
    listener: Listener
    log: Log
    loop: Loop
    managers: Managers
    ration: Ration
    tls: Optional[ssl.SSLContext]

    def post(self, event: Event) -> None:
        """Queues an event for the engine."""

    def reload(self, user: str = "") -> list[str]:
        """Reads the configuration again, and returns warnings."""
