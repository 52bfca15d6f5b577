"""The figures that are added up over hosts and time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from clues.model.actions import HostRecord
from clues.model.nodes import State
from clues.model.settings import Group
from clues.model.watts import Wattage, profile

HOUR = 3600
JOULES_PER_KWH = 3_600_000

# The lifecycle's states, with `on` split in two.
ACTIVITIES = (
    *("busy", "idle", "booting", "draining", "stopping"),
    *("off", "failed", "down", "offline", "unknown"),
)
WATTS = Wattage._fields
# Each of WATTS, added up over time.
ENERGIES = (
    *("joules", "always_on_joules"),
    *("metered_joules", "metered_always_on_joules", "built_in_joules"),
)
FIGURES = (
    *ACTIVITIES,  # in node-seconds
    *ENERGIES,
    *("power_cycles", "boots", "failed_boots", "timed_boots", "boot_seconds"),
)
COLUMNS = ", ".join(FIGURES)
PLACEHOLDERS = ", ".join("?" * len(FIGURES))
ADD_ON_CONFLICT = ", ".join(f"{name} = {name} + excluded.{name}" for name in FIGURES)
SPAN_COLUMNS = ", ".join(
    ("host", "start", "finish", "group_name", "activity", *WATTS, "ending", "boot_seconds")
)

# The figure that each of these moves adds one to.
ENDINGS = {
    (State.STOPPING, State.OFF): "power_cycles",
    (State.BOOTING, State.ON): "boots",
    (State.BOOTING, State.FAILED): "failed_boots",
    (State.BOOTING, State.UNKNOWN): "failed_boots",  # the BMC did not answer
}


class Draw(NamedTuple):
    """What a host is doing, and then the fields of its `Wattage`."""

    group: str
    activity: str
    watts: float
    always_on_watts: float
    metered_watts: float = 0
    metered_always_on_watts: float = 0
    built_in_watts: float = 0


def draw_of(record: HostRecord, group: Group) -> Draw:
    watts = profile(group.watts, record.measured).assumed(record.state, record.busy, record.powered)
    return Draw(group.name, activity_of(record.state.value, record.busy), *watts)


def activity_of(state: str, busy: bool) -> str:
    if state != State.ON:
        return state
    return "busy" if busy else "idle"


class UsageTotals:
    """FIGURES by name, the longest boot, and `seconds` where it is a step of the series."""

    def __init__(self) -> None:
        self.figures: defaultdict[str, float] = defaultdict(float)
        self.longest_boot = 0.0

    def __getitem__(self, name: str) -> float:
        return self.figures.get(name, 0.0)

    def add_time(self, draw: Draw, seconds: float) -> None:
        if draw.activity:  # an amendment has none
            self.figures[draw.activity] += seconds
        for name, watts in zip(ENERGIES, draw[2:]):
            self.figures[name] += watts * seconds

    def add_ending(self, ending: str, boot_seconds: float | None) -> None:
        self.figures[ending] += 1
        if boot_seconds is not None:
            self.add({"timed_boots": 1, "boot_seconds": boot_seconds}, longest_boot=boot_seconds)

    def add(self, figures: Mapping[str, float], share: float = 1, longest_boot: float = 0) -> None:
        for name, amount in figures.items():
            self.figures[name] += amount * share
        self.longest_boot = max(self.longest_boot, longest_boot)

    def row(self) -> list[float]:
        return [self[name] for name in FIGURES]
