"""What a host is doing, as far as its draw depends on that."""

from enum import Enum, auto
from typing import NamedTuple, Optional

from clues.model.nodes import State


class Load(Enum):
    OFF = auto()
    IDLE = auto()
    BUSY = auto()


class Activity(NamedTuple):
    state: State
    busy: bool
    powered: bool

    @property
    def load(self) -> Optional[Load]:
        """None while it is changing, or is not in our hands."""
        if not self.powered:
            return Load.OFF
        if self.state is State.ON:
            return Load.BUSY if self.busy else Load.IDLE
        return None

    @property
    def is_running(self) -> bool:
        return self.powered and self.state in (State.ON, State.DRAINING)
