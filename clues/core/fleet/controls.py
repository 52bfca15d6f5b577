"""What holds for every host at once: the settings, the admin's mode, and the breakers."""

from collections.abc import Mapping
from math import inf
from typing import Any, NamedTuple, Optional

from clues.core.clock import Clock
from clues.core.fleet.breakers import Breaker, boots_fail, shutdowns_fail
from clues.core.fleet.calendar import Calendar
from clues.core.fleet.sheds import Sheds
from clues.core.outbox import Outbox
from clues.model.actions import Reason
from clues.model.settings import Group, Mode, Settings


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
        # The first release stored only the boot breaker's hosts, under a key of their own.
        first_release = {"failed": saved.get("failed_boots", ())}
        self.boots = Breaker(saved.get("boot_breaker", first_release), clock.now)
        by_group = saved.get("shutdown_breakers", {}).items()
        self._shutdowns = {group: Breaker(each, clock.now) for group, each in by_group}
        self.doubt: str = saved.get("doubt", "")  # why wishes may be lost, until `clues resume`
        self.slips = ""  # names in the settings that look mistyped
        self.disk_error = ""
        # By scope. Under `max_booting = N/min` each boot uses up 1/N of a minute, from now on.
        self.rate_used_until: dict[str, float] = {}
        self._shutdown_times: dict[str, float] = dict(saved.get("shutdown_times", {}))  # by group
        self.sheds = Sheds(saved)
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.settings, self.dry_run = settings, settings.policy.dry_run
        self.calendar = Calendar(settings, self.clock.wall, lead=0)
        self._calendar_basis: object = None
        self.sheds.configure(settings.schedules, self.clock.wall)

    def keep_calendar(self, lead: float, measured: tuple[bool, ...]) -> None:
        """Every boot changes `lead` a little, which could end a schedule's early start again. So
        it is taken up only when a pool is new or first measured."""
        basis = measured, self.clock.offset
        if basis != self._calendar_basis or self.clock.wall >= self.calendar.expires:
            self.calendar = Calendar(self.settings, self.clock.wall, lead)
            self._calendar_basis = basis

    def set_mode(self, mode: Mode, user: str) -> None:
        self.mode, self.mode_by = mode, user
        if mode is Mode.RUNNING:
            self.doubt = ""

    def lose_wishes(self, cause: str, outbox: Outbox) -> None:
        if not self.doubt:
            self.doubt = (
                f"nothing is powered off, since {cause}. Disable again any node that must stay on, "
                "and then run `clues resume`"
            )
            outbox.log(Reason("wishes_lost", self.doubt), warning=True)

    @property
    def wishes_in_doubt(self) -> Optional[Reason]:
        """Why there may be hosts that an admin wants left on, and that we do not know of."""
        if self.doubt:
            return Reason("wishes_lost", self.doubt)
        return Reason("slip", self.slips) if self.slips else None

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

    def shutdowns(self, group: Group) -> Breaker:
        """Each group has its own, as it may have its own driver and its own kind of machine."""
        if group.name not in self._shutdowns:
            self._shutdowns[group.name] = Breaker({}, self.clock.now)
        return self._shutdowns[group.name]

    def note_boots(self, group: Group, count: int) -> None:
        """Boot commands have gone out."""
        for scope, limits in ((group.name, group.limits), ("", self.settings.limits)):
            if limits.max_booting.per_minute:
                begins = max(self.clock.now, self.rate_used_until.get(scope, -inf))
                # The scheduler's calls pass the limit, and must not hold others up for long.
                ends = min(self.clock.now + 60, begins + count * 60 / limits.max_booting.most)
                self.rate_used_until[scope] = ends

    def note_shutdown(self, group: Group, seconds: float) -> None:
        seconds = min(seconds, group.rules.poweroff_timeout)
        average = self._shutdown_times.get(group.name, seconds)
        self._shutdown_times[group.name] = round(average + (seconds - average) * 0.2, 1)

    def shutdown_time(self, group: Group) -> float:
        """What to allow for one, with its drain and the reads around that."""
        if group.name not in self._shutdown_times:
            return group.rules.poweroff_timeout / 3
        return 1.25 * self._shutdown_times[group.name] + min(5, group.rules.poweroff_timeout / 10)

    def breaker_reason(self, group: Group) -> Optional[Reason]:
        """What keeps every host of this group on, but for a trial."""
        if self.dry_run:
            return None
        if self.boots.is_open:
            return boots_fail(self.boots)
        shutdowns = self.shutdowns(group)
        return shutdowns_fail(shutdowns, group) if shutdowns.is_open else None

    def global_block(self, group: Group, at: Optional[float] = None) -> Optional[Block]:
        """What admins want that keeps every host of this group on: now, or at a time to come."""
        if self.mode is Mode.PAUSED:
            return Block(self.pause_reason)
        if self.mode is Mode.ALL_ON:
            text = f"every node is kept on{by(self.mode_by)}, until `clues resume`"
            return Block(Reason("all_on", text))
        if doubt := self.wishes_in_doubt:
            return Block(doubt)
        is_for_later = at is not None and group.rules.power_off_during
        calendar = Calendar(self.settings, at or 0, lead=0) if is_for_later else self.calendar
        opens = calendar.window_opens(group)
        if opens is None:
            return None
        names = ", ".join(group.rules.power_off_during)
        text = f"nodes are powered off only during schedule {names}"
        return Block(Reason("schedule", text), opens - self.clock.offset)

    def save(self) -> dict[str, Any]:
        tried = (each for each in self._shutdowns.items() if each[1].proven or each[1].failed)
        return {
            "mode": [self.mode.value, self.mode_by],
            "doubt": self.doubt,
            "boot_breaker": self.boots.save(),
            "shutdown_breakers": {group: breaker.save() for group, breaker in tried},
            "shutdown_times": dict(self._shutdown_times),
            **self.sheds.save(),
        }
