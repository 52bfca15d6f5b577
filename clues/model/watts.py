"""What a host draws when there is no reading to go by, and how well that is known."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Optional

from clues.model.nodes import State


@dataclass(frozen=True)
class Watts:
    """As configured. Field names are the configuration's keys."""

    busy_watts: float = 205.4
    idle_watts: float = 130.88
    off_watts: float = 3
    off_is_written: bool = False  # not a key: 3 W may be the site's own figure

    @property
    def busy_is_built_in(self) -> bool:
        return self.busy_watts == Watts.busy_watts


class Measured(NamedTuple):
    """What a host's own meter has shown of it."""

    busy: Optional[float] = None  # on average
    idle: Optional[float] = None
    off: Optional[float] = None
    boot: Optional[float] = None
    peak: Optional[float] = None  # the most that it has kept up for a few readings, lately


class Figure(NamedTuple):
    watts: float
    source: str  # MEASURED, CONFIGURED or BUILT_IN


MEASURED, CONFIGURED, BUILT_IN = "measured", "configured", "built-in"
UNMEASURED = Measured()


class Wattage(NamedTuple):
    """A draw, with and without clues. Each field can be added up over hosts and over time."""

    watts: float = 0
    always_on_watts: float = 0
    metered_watts: float = 0  # the part of `watts` that is a reading
    metered_always_on_watts: float = 0  # that is a reading, or the host's own measured idle draw
    built_in_watts: float = 0  # the parts of both sides that are built-in figures, added together

    def plus(self, other: "Wattage", times: float = 1) -> "Wattage":
        return Wattage(*[mine + times * theirs for mine, theirs in zip(self, other)])


class Profile(NamedTuple):
    """The best figures that there are for one host: measured, or else configured."""

    busy: Figure
    idle: Figure
    off: Figure
    boot: Figure

    def used(self, state: State, busy: bool, powered: bool) -> Figure:
        if not powered:
            return self.off
        if busy:
            return self.busy
        return self.boot if state is State.BOOTING else self.idle

    def assumed(self, state: State, busy: bool, powered: bool) -> Wattage:
        """While there is no reading."""
        used = self.used(state, busy, powered)
        if powered and (busy or state is not State.BOOTING):
            return _wattage(used, used, False)
        return _wattage(used, self.idle, self.idle.source == MEASURED)

    def read(self, watts: float, state: State, busy: bool, powered: bool) -> Wattage:
        """With a reading. A host that would be doing the same without clues saves nothing."""
        if powered and (busy or state not in (State.BOOTING, State.STOPPING)):
            return Wattage(watts, watts, watts, watts)
        idle = _wattage(Figure(watts, MEASURED), self.idle, self.idle.source == MEASURED)
        return idle._replace(metered_watts=watts)


def _wattage(used: Figure, always_on: Figure, always_on_is_metered: bool) -> Wattage:
    built_in = sum(each.watts for each in (used, always_on) if each.source == BUILT_IN)
    metered = always_on.watts if always_on_is_metered else 0
    return Wattage(used.watts, always_on.watts, 0, metered, built_in)


@lru_cache(maxsize=256)  # a status asks for every host, and most are alike or unmeasured
def profile(configured: Watts, measured: Measured = UNMEASURED) -> Profile:
    busy = _figure(measured.busy, configured.busy_watts, configured.busy_is_built_in)
    idle_built_in = configured.idle_watts == Watts.idle_watts
    idle = _figure(measured.idle, configured.idle_watts, idle_built_in)
    # Old configurations have all three built-in figures written out.
    off_is_own = configured.off_is_written and not idle_built_in
    off = _figure(
        measured.off,
        configured.off_watts,
        configured.off_watts == Watts.off_watts and not off_is_own,
    )
    # A figure that fills a gap must not contradict one that was measured.
    if measured.busy is None and measured.idle is not None:
        busy = busy._replace(watts=max(busy.watts, idle.watts))
    elif measured.idle is None and measured.busy is not None:
        idle = idle._replace(watts=min(idle.watts, busy.watts))
    return Profile(
        busy, idle, off, busy if measured.boot is None else Figure(measured.boot, MEASURED)
    )


def _figure(measured: Optional[float], configured: float, built_in: bool) -> Figure:
    if measured is not None:
        return Figure(measured, MEASURED)
    return Figure(configured, BUILT_IN if built_in else CONFIGURED)


def full_load(configured: Watts, measured: Measured) -> float:
    """What it draws at its busiest, for choosing between hosts."""
    return measured.peak or profile(configured, measured).busy.watts


def under_caps(configured: Watts, measured: Measured, pool_peak: float = 0) -> float:
    """What a cap must allow for it. A meter may not have seen it at full load yet.

    Until it has been seen at work, hosts like it and its own idle draw say more than the built-in
    figure does.
    """
    if measured.peak is None and configured.busy_is_built_in:
        return max(configured.busy_watts, pool_peak or 2 * (measured.idle or 0))
    return max(configured.busy_watts, measured.peak or 0)
