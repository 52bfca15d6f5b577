"""Every move that a host can make. The diagram in the docs is drawn from this table.

The usual round is off -> booting -> on -> draining -> stopping -> off. The other four states
are for what we did not intend:

    failed    a boot that we started did not end
    down      it went away by itself, or hangs with the power on
    offline   someone else has drained it
    unknown   its manager or its BMC gives no usable answer

Exclusion, quarantine and pause are not states. They are wishes, kept apart from what is seen.
"""

from __future__ import annotations

from enum import Enum

from clues.model.nodes import State


class Trigger(str, Enum):
    BOOT = "boot"
    BOOT_FAILED = "boot failed"
    BOOT_DROPPED = "not needed"
    SEEN_UP = "seen up"
    SHUT_DOWN = "shut down"
    CANCELLED = "cancelled"
    CONFIRMED = "drained and empty"
    STILL_ALIVE = "still alive"
    SEEN_OFF = "seen off"
    SEEN_DOWN = "seen down"
    TAKEN = "another's drain"
    LOST = "no answer"

    __hash__ = str.__hash__


_LEFT_ALONE = {Trigger.TAKEN: State.OFFLINE, Trigger.LOST: State.UNKNOWN}
_FOUND_AGAIN = {
    Trigger.SEEN_UP: State.ON,
    Trigger.SEEN_OFF: State.OFF,
    Trigger.SEEN_DOWN: State.DOWN,
    Trigger.BOOT: State.BOOTING,
}

TRANSITIONS: dict[State, dict[Trigger, State]] = {
    State.OFF: {
        Trigger.BOOT: State.BOOTING,
        Trigger.SEEN_UP: State.ON,
        Trigger.SEEN_DOWN: State.DOWN,
        **_LEFT_ALONE,
    },
    State.BOOTING: {
        Trigger.SEEN_UP: State.ON,
        Trigger.BOOT_FAILED: State.FAILED,
        Trigger.BOOT_DROPPED: State.OFF,
        **_LEFT_ALONE,
    },
    State.ON: {Trigger.SHUT_DOWN: State.DRAINING, Trigger.SEEN_DOWN: State.DOWN, **_LEFT_ALONE},
    State.DRAINING: {
        Trigger.CONFIRMED: State.STOPPING,
        Trigger.CANCELLED: State.ON,
        Trigger.SEEN_DOWN: State.DOWN,
        **_LEFT_ALONE,
    },
    State.STOPPING: {
        Trigger.SEEN_OFF: State.OFF,
        Trigger.STILL_ALIVE: State.ON,
        Trigger.SEEN_DOWN: State.DOWN,
        **_LEFT_ALONE,
    },
    State.FAILED: {**_FOUND_AGAIN, Trigger.TAKEN: State.OFFLINE},
    State.DOWN: {
        Trigger.SEEN_UP: State.ON,
        Trigger.SEEN_OFF: State.OFF,
        Trigger.BOOT: State.BOOTING,
        Trigger.SHUT_DOWN: State.DRAINING,
        **_LEFT_ALONE,
    },
    State.OFFLINE: {**_FOUND_AGAIN, Trigger.SHUT_DOWN: State.DRAINING, Trigger.LOST: State.UNKNOWN},
    State.UNKNOWN: {
        **_FOUND_AGAIN,
        Trigger.SHUT_DOWN: State.DRAINING,
        Trigger.TAKEN: State.OFFLINE,
    },
}


def diagram() -> str:
    """The table in Mermaid's notation."""
    arrows = (
        f"    {before.value} --> {after.value}: {trigger.value}"
        for before, moves in TRANSITIONS.items()
        for trigger, after in moves.items()
    )
    return "\n".join(("stateDiagram-v2", *arrows))
