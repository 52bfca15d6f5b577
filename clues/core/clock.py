"""The time of the present step."""

from dataclasses import dataclass


@dataclass
class Clock:
    """Timers run on a steady clock. Schedules, jobs and stored times go by the system's."""

    now: float
    offset: float = 0.0  # how far the system clock is ahead

    @property
    def wall(self) -> float:
        return self.now + self.offset

    def steady(self, wall: float) -> float:
        """When the system clock will have reached that time, whatever the rounding."""
        return wall - self.offset + 1e-3 if self.offset else wall
