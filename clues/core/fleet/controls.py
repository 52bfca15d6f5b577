"""What holds for every host at once: the settings, the admin's mode, and the record of boots."""

from collections.abc import Mapping
from math import inf
from typing import Any, NamedTuple, Optional

from clues.core.clock import Clock
from clues.core.fleet.calendar import Calendar
from clues.core.outbox import Outbox
from clues.model.actions import Reason
from clues.model.settings import Group, Mode, Settings

TRIPS_AT = 10  # failed boots in a row, on different hosts
PROBE_INTERVAL = 300.0  # or boot_timeout, if that is shorter

BREAKER_OPEN = Reason(
    "breaker_open",
    f"boots failed on {TRIPS_AT} nodes in a row, so nothing is powered off "
    "and one boot is tried now and then; a good boot or `clues resume` ends this",
)


class Block(NamedTuple):
    """Why a host may not be switched off automatically."""

    reason: Reason
    until: float = inf


def by(user: str) -> str:
    return f" by {user}" if user else ""


class Controls:
    def __init__(self, settings: Settings, clock: Clock, saved: Mapping[str, Any]) -> None:
        self.clock = clock
        mode, self.mode_by = saved.get("mode", (Mode.RUNNING, ""))
        self.mode = Mode(mode)
        # When boot after boot fails, the cause is a boot server or the like, and not the nodes.
        self.failed_boots: list[str] = list(saved.get("failed_boots", ()))
        self.probe_at = -inf
        self.disk_error = ""
        # By scope. Under `max_booting = N/min` each boot uses up 1/N of a minute, from now on.
        self.rate_used_until: dict[str, float] = {}
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.settings, self.dry_run = settings, settings.policy.dry_run
        self.calendar = Calendar(settings, self.clock.wall, lead=0)
        self._calendar_basis: object = None

    def keep_calendar(self, lead: float, measured: tuple[bool, ...]) -> None:
        """Every boot changes `lead` a little, which could end a schedule's early start again. So
        it is taken up only when a pool is new or first measured."""
        basis = measured, self.clock.offset
        if basis != self._calendar_basis or self.clock.wall >= self.calendar.expires:
            self.calendar = Calendar(self.settings, self.clock.wall, lead)
            self._calendar_basis = basis

    def set_mode(self, mode: Mode, user: str) -> None:
        self.mode, self.mode_by = mode, user

    def note_disk(self, error: str, outbox: Outbox) -> None:
        if error and not self.disk_error:
            text = f"saving fails, so nothing is powered off: {error}"
            outbox.log(Reason("disk", text), warning=True)
        elif self.disk_error and not error:
            outbox.log(Reason("disk_ok", "saving works again"))
        self.disk_error = error

    @property
    def pause_reason(self) -> Reason:
        return Reason("paused", f"clues is paused{by(self.mode_by)}")

    @property
    def breaker_open(self) -> bool:
        return len(self.failed_boots) >= TRIPS_AT

    def note_boots(self, group: Group, count: int) -> None:
        """Boot commands have gone out."""
        for scope, limits in ((group.name, group.limits), ("", self.settings.limits)):
            if limits.max_booting.per_minute:
                begins = max(self.clock.now, self.rate_used_until.get(scope, -inf))
                # The scheduler's calls pass the limit, and must not hold others up for long.
                ends = min(self.clock.now + 60, begins + count * 60 / limits.max_booting.most)
                self.rate_used_until[scope] = ends

    def note_failed_boot(self, host: str, boot_timeout: float) -> None:
        if host not in self.failed_boots and not self.breaker_open:
            self.failed_boots.append(host)
        self.probe_at = self.clock.now + min(PROBE_INTERVAL, boot_timeout)

    def close_breaker(self) -> None:
        self.failed_boots = []

    def global_block(self, group: Group) -> Optional[Block]:
        """What keeps every host of this group on."""
        if self.mode is Mode.PAUSED:
            return Block(self.pause_reason)
        if self.mode is Mode.ALL_ON:
            text = f"every node is kept on{by(self.mode_by)}, until `clues resume`"
            return Block(Reason("all_on", text))
        if self.breaker_open:
            return Block(BREAKER_OPEN)
        opens = self.calendar.window_opens(group)
        if opens is None:
            return None
        names = ", ".join(group.rules.power_off_during)
        text = f"nodes are powered off only during schedule {names}"
        return Block(Reason("schedule", text), opens - self.clock.offset)

    def save(self) -> dict[str, Any]:
        return {"mode": [self.mode.value, self.mode_by], "failed_boots": list(self.failed_boots)}
