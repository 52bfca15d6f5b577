"""What can be wrong with the daemon, with a manager, or with the cluster as a whole."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import Optional

from clues.base.text import counted
from clues.core.alerts.trouble import Subject, Trouble, Troubles
from clues.core.fleet.breakers import boots_fail, shutdowns_fail
from clues.core.hosts.meters import Meters
from clues.core.hosts.table import HostTable
from clues.model.alerts import AlertCode
from clues.model.settings import Mode

STALE_POLLS = 3  # one failed read is common, and needs nobody
LONGEST_DRY_RUN = 7 * 86400.0
LONGEST_PAUSE = 86400.0

_Found = Iterator[tuple[Subject, Optional[Trouble]]]


class ClusterChecks:
    """Each is a look at a few fields, so they are made in every step."""

    def __init__(self, table: HostTable, meters: Meters, saved: Mapping[str, float]) -> None:
        self._table, self._meters = table, meters
        self._controls, self._clock = table.controls, table.clock
        # When the dry run and the pause began, by the code of their alerts.
        self._since = {AlertCode(code): table.downtime.past(time) for code, time in saved.items()}

    def troubles(self) -> Troubles:
        checks = self._daemon, self._managers, self._breakers, self._sheds, self._left_on
        return {subject: trouble for check in checks for subject, trouble in check()}

    def save(self) -> dict[str, float]:
        return {code.value: time + self._clock.offset for code, time in self._since.items()}

    def _daemon(self) -> _Found:
        controls, now = self._controls, self._clock.now
        if controls.disk_error:
            text = f"saving fails, so nothing is powered off: {controls.disk_error}"
            yield Subject(AlertCode.DISK_FAILING), Trouble(text, now)
        if controls.doubt:
            yield Subject(AlertCode.STATE_LOST), Trouble(controls.doubt, now)
        if controls.slips:
            yield Subject(AlertCode.MISTYPED_NAME), Trouble(controls.slips, now)
        elif not self._table.all_listed:
            yield Subject(AlertCode.MISTYPED_NAME), None

    def _managers(self) -> _Found:
        now = self._clock.now
        for name, manager in self._table.managers.items():
            if manager.read_at is None:
                yield Subject(AlertCode.STALE_DATA, name), None
                yield Subject(AlertCode.NOT_SET_UP, name), None
            if manager.failing(now):
                cause = manager.error or "it does not answer"
                text = f"{name} cannot be read, so its data is stale and its nodes stay on: {cause}"
                patience = STALE_POLLS * manager.poll_interval
                trouble = Trouble(text, now + patience, quiet_time=patience)
                yield Subject(AlertCode.STALE_DATA, name), trouble
            if manager.keeps_all_on:
                yield Subject(AlertCode.NOT_SET_UP, name), Trouble(manager.set_up_warning.text, now)

    def _breakers(self) -> _Found:
        controls, now = self._controls, self._clock.now
        if controls.dry_run:
            return
        if (boots := controls.boots).is_open:
            trouble = Trouble(boots_fail(boots).text, now, sorted(boots.failed))
            yield Subject(AlertCode.BREAKER_OPEN), trouble
        for group in controls.settings.all_groups:
            if (shutdowns := controls.shutdowns(group)).is_open:
                text = shutdowns_fail(shutdowns, group).text
                trouble = Trouble(text, now, sorted(shutdowns.failed))
                yield Subject(AlertCode.BREAKER_OPEN, group.name), trouble

    def _sheds(self) -> _Found:
        controls, clock = self._controls, self._clock
        for cut in controls.sheds.in_force:
            subject = Subject(AlertCode.SHED_MISSED, cut.key)
            if cut.start > clock.wall or controls.dry_run:
                continue
            if not self._table.all_listed:
                yield subject, None
            elif not (usage := self._meters.usage(cut.group)).is_within(cut):
                text = (
                    f"the shed to {cut.target} ({cut.name}) is missed, with {usage.watts:,.0f} W "
                    f"drawn and {counted(usage.nodes, 'node')} on; `clues shed` says why"
                )
                time_to_stop = controls.settings.default_group.rules.poweroff_timeout
                yield subject, Trouble(text, clock.now + time_to_stop)

    def _left_on(self) -> _Found:
        controls = self._controls
        due = self._keep_time(AlertCode.DRY_RUN, controls.dry_run) + LONGEST_DRY_RUN
        if due < inf:
            text = "the dry run has been on for over a week, and saves nothing"
            text += "; to go live, set dry_run = off and run `clues reload`"
            yield Subject(AlertCode.DRY_RUN), Trouble(text, due)
        due = self._keep_time(AlertCode.PAUSED, controls.mode is not Mode.RUNNING) + LONGEST_PAUSE
        if due < inf:
            what = "been paused" if controls.mode is Mode.PAUSED else "kept every node on"
            text = f"clues has {what} for over a day; `clues resume` ends this"
            yield Subject(AlertCode.PAUSED), Trouble(text, due)

    def _keep_time(self, code: AlertCode, holds: bool) -> float:
        """Since when it has held without a break."""
        if not holds:
            self._since.pop(code, None)
            return inf
        return self._since.setdefault(code, self._clock.now)
