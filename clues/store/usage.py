"""The figures that are added up over hosts and time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from clues.model.actions import HostRecord
from clues.model.dry_run import WouldBe
from clues.model.nodes import State
from clues.model.settings import Group
from clues.model.watts import Profile, Wattage, profile

HOUR = 3600
JOULES_PER_KWH = 3_600_000

# The lifecycle's states, with `on` split in two.
ACTIVITIES = (
    *("busy", "idle", "booting", "draining", "stopping"),
    *("off", "failed", "down", "offline", "unknown"),
)
WATTS = (*Wattage._fields, "dry_run_watts", "would_save_watts")
# Each of WATTS, added up over time.
ENERGIES = (
    *("joules", "always_on_joules"),
    *("metered_joules", "metered_always_on_joules", "built_in_joules"),
    *("dry_run_joules", "would_save_joules"),
)
FIGURES = (
    *ACTIVITIES,  # in node-seconds
    *ENERGIES,
    *("power_cycles", "boots", "failed_boots", "timed_boots", "boot_seconds", "would_boots"),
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
    """What a host is doing, then the fields of its `Wattage`, and then those of a dry run."""

    group: str
    activity: str
    watts: float
    always_on_watts: float
    metered_watts: float = 0
    metered_always_on_watts: float = 0
    built_in_watts: float = 0
    dry_run_watts: float = 0  # `always_on_watts` again, while a dry run is on
    would_save_watts: float = 0  # how much less it would draw than it does, if clues were live


def draw_of(record: HostRecord, group: Group, dry_run: bool = False) -> Draw:
    figures = profile(group.watts, record.measured)
    watts = figures.assumed(record.state, record.busy, record.powered)
    draw = Draw(group.name, activity_of(record.state.value, record.busy), *watts)
    if not dry_run:
        return draw
    would_save = _would_save(record, figures)
    return draw._replace(dry_run_watts=watts.always_on_watts, would_save_watts=would_save)


def would_be(record: HostRecord) -> str:
    """Only of a host that is plainly on or off can a dry run say what it would be doing."""
    is_plain = record.state in (State.ON, State.OFF)
    return str(record.memory.get("would_be", "")) if is_plain else ""


def _would_save(record: HostRecord, figures: Profile) -> float:
    """A host's work is the same either way, so this compares what it draws beside that work."""
    state = would_be(record)
    if not state or (record.busy and state != WouldBe.BOOTING):
        return 0
    really = figures.idle if record.powered else figures.off
    if state == WouldBe.OFF:
        return really.watts - figures.off.watts
    return really.watts - (figures.boot if state == WouldBe.BOOTING else figures.idle).watts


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
