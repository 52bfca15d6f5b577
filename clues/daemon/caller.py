"""Who is at the other end of a connection."""

from __future__ import annotations

import socket

from clues.daemon.socket_owner import far_end
from clues.daemon.user_names import UserNames


class Caller:
    """A user of this machine or, where the kernel cannot name one, an address.

    Limits, history and what `status` shows go by the user. The right to change anything never
    does: it goes by the address and the credential.
    """

    def __init__(self, connection: socket.socket, address: str, names: UserNames) -> None:
        self.connection = connection
        self.address = address.removeprefix("::ffff:")
        # It is this machine, by whichever of its addresses.
        self.local = address == connection.getsockname()[0]
        self._names = names
        end = far_end(connection)
        self.uid = end.uid if end else None
        if self.uid is not None:
            self.key = f"uid {self.uid}"
        elif self.address.startswith("127."):
            self.key = "127.0.0.1"  # anyone can call from any of the 16 million
        else:
            self.key = self.address

    def name(self, wait: bool = True) -> str:
        """As the log and the history show it. Never wait on the thread that accepts connections."""
        return self.key if self.uid is None else self._names.name_of(self.uid, wait)
