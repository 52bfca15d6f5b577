"""What every kind of meter offers."""

from __future__ import annotations

import math
import socket
import threading
from contextlib import suppress
from typing import NamedTuple, Optional, Protocol

from clues.power.driver import PowerError

ZERO_WATTS = "gives 0 W, though the BMC itself draws power"
# A program that is killed may leave a session open at a BMC, so none is given less than this.
_LEAST_PROGRAM_TIME = 15


class MeterValue(NamedTuple):
    """At least one of the two numbers is there. Both are finite, and neither is negative."""

    watts: Optional[float]
    joules: Optional[float] = None  # of a counter
    source: str = ""  # for people


class NoMeter(PowerError):
    """The node has no meter, and asking again will hardly change that."""


class NoReading(PowerError):
    """The meter answered with nothing usable, as many do while the node is off."""


class Errand:
    """One try at a meter. Another thread can call it off, to free the BMC for a command."""

    def __init__(self, patience: float = 30, connect_time: float = 3) -> None:
        self.patience = patience  # seconds for each answer
        self.connect_time = connect_time
        self.called_off = False
        self._lock = threading.Lock()
        self._held: Optional[socket.socket] = None

    def program_time(self, most: float) -> float:
        return min(most, max(_LEAST_PROGRAM_TIME, self.patience))

    def call_off(self) -> None:
        with self._lock, suppress(OSError):
            self.called_off = True
            if self._held:
                self._held.shutdown(socket.SHUT_RDWR)

    def hold(self, connection: socket.socket) -> None:
        """Keeps a copy of the descriptor, since TLS takes the socket over."""
        self.release()
        with self._lock:
            if self.called_off:
                raise ConnectionAbortedError("the reading gave way to a command")
            self._held = connection.dup()

    def release(self) -> None:
        with self._lock:
            if self._held:
                self._held.close()
            self._held = None


class PowerMeter(Protocol):
    """Calls block, end within a time limit, and may come from any thread."""

    def read(self, node: str, errand: Errand) -> MeterValue:
        """Raises a CluesError if there is no value."""

    def shared_bmc(self, node: str) -> str:
        """The node's BMC, if other nodes may have the same one, or else "". It asks no BMC."""


def amount(value: object) -> Optional[float]:
    """The value as a finite number that is not negative. Some BMCs put numbers in quotes."""
    if isinstance(value, (int, float, str)) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            if 0 <= (number := float(value)) < math.inf:
                return number
    return None
