"""The engine: an event and the time go in, and actions come out. Every step runs one way.

1. Observe: take in the event.                                 managers, hosts
2. Advance each host whose facts or timers have changed.       hosts.advance
3. Take the view of the fleet, and work out the demand on it.  planning.planner
4. Decide which hosts to boot and which to stop.               planning.decide
5. Carry that out, or in a dry run hand it to an ideal fleet.  hosts.plans, hosts.rehearsal
6. Answer waiting callers, ask for reads, raise alerts, and save.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import Any, Optional

from clues.core.alerts.watch import AlertWatch
from clues.core.clock import Clock
from clues.core.fleet.controls import Controls
from clues.core.fleet.shed_watch import ShedWatch
from clues.core.fleet.view import FleetView
from clues.core.hosts import (
    calls,
    commands,
    drains,
    maintenance,
    orders,
    plans,
    probes,
    reports,
    roster,
    waiting_jobs,
)
from clues.core.hosts.advance import advance
from clues.core.hosts.host import Host
from clues.core.hosts.meters import Meters
from clues.core.hosts.peaks import PoolPeaks
from clues.core.hosts.readiness import PrologBriefing
from clues.core.hosts.rehearsal import Rehearsal, rehearsal_for
from clues.core.hosts.table import HostTable
from clues.core.managers.state import ManagerState
from clues.core.outbox import Outbox
from clues.core.planning import limits
from clues.core.planning.decide import decide
from clues.core.planning.planner import Planner
from clues.core.status.snapshot import Snapshot
from clues.core.waits import WaitCounter
from clues.model import events
from clues.model.actions import (
    Action,
    Code,
    HostRecord,
    Read,
    Reason,
    Release,
    Save,
)
from clues.model.settings import Settings

CHECKPOINT_INTERVAL = 60.0  # between saves of what the policy has learned

_HOST_EVENTS: dict[type, Callable[[HostTable, Any], None]] = {
    events.ScriptDone: drains.script_done,
    events.WayBackRead: commands.way_back_read,
    events.HooksDone: commands.hooks_done,
    events.Switched: plans.command_ended,
    events.PowerRead: probes.power_read,
    events.ReadyRead: probes.ready_read,
    events.Beat: reports.take_heartbeat,
    events.Wake: calls.wake,
    events.Exclude: orders.exclude,
    events.Maintain: maintenance.take_step,
    events.SetMode: orders.set_mode,
    events.Shed: orders.shed,
}


class Engine:
    def __init__(
        self,
        settings: Settings,
        now: float,
        records: Sequence[HostRecord] = (),
        values: Optional[Mapping[str, Any]] = None,
    ) -> None:
        values = values or {}
        self._clock, self._outbox = Clock(now), Outbox()
        self._controls = Controls(settings, self._clock, values)
        self._managers: dict[str, ManagerState] = {}
        self._hosts = HostTable(self._controls, self._managers, self._outbox, records, values)
        self._waits = WaitCounter(self._hosts)
        self._planner = Planner(self._controls, self._outbox, values, self._waits.charge)
        self._meters, self._pool_peaks = Meters(self._hosts), PoolPeaks(self._hosts)
        self._shed_watch = ShedWatch(self._controls, self._outbox, values)
        self._dry_run: Optional[Rehearsal] = None
        self._prolog = PrologBriefing()
        self._alerts = AlertWatch(self._hosts, self._planner, self._meters, values)
        self._configure(settings)
        # What restoring has put right is saved in the first step, like any other change.
        restored = self._values()
        self._saved_values = {key: values.get(key, value) for key, value in restored.items()}
        if "lost_exclusions" in values:  # those of names that no manager lists are yet to be saved
            self._saved_values["unlisted"] = values.get("unlisted", {})
        if "state_lost" in values:
            self._controls.lose_wishes(values["state_lost"], self._outbox)
        self._jobs_have_changed = False  # since the last checkpoint
        self._checkpoint_at = now + CHECKPOINT_INTERVAL
        self._next_wake = now

    def handle(self, event: events.Event, now: float) -> list[Action]:
        hosts, planner = self._hosts, self._planner
        now = self._clock.now = max(now, self._clock.now)
        self._observe(event)
        roster.review(hosts)
        advance(hosts)
        self._pool_peaks.share()
        view = self._take_view()
        plan = decide(view, planner.work_out_demand(view), now)
        unplanned_moves = hosts.unplanned_moves
        if self._dry_run:
            self._dry_run.carry_out(plan, view)
        else:
            plans.carry_out(hosts, plan)
        hosts.reindex()
        self._prolog.bring_up_to_date(hosts)
        for jobs in planner.jobs.values():
            if jobs.requests.waiting:
                jobs.answer_callers()
        next_read = min(map(self._poll, self._managers.values()), default=inf)
        self._meters.end_step()
        if hosts.all_listed:
            self._shed_watch.look(self._meters.usage)
        next_alert = self._alerts.look()
        save = self._save(clock_was_set=isinstance(event, events.ClockSet))
        wakes = [next_read, next_alert, plan.again_at, hosts.next_timer(), planner.next_wake()]
        if hosts.all_listed:
            wakes.append(self._shed_watch.note_at)
        if self._jobs_have_changed:
            wakes.append(self._checkpoint_at)
        if self._dry_run:
            wakes.append(self._dry_run.next_wake())
        rehearsed = self._dry_run and (plan.boots or plan.stops)
        if hosts.unplanned_moves != unplanned_moves or rehearsed:
            wakes.append(now)  # other hosts may have to take those ones' places
        self._next_wake = min(wakes)
        actions = self._outbox.flush()
        return [save, *actions] if save.hosts or save.values else actions

    def next_wake(self) -> float:
        """When to send a `Tick` if nothing else has happened."""
        return self._next_wake

    def snapshot(self, now: float = -inf) -> Snapshot:
        """For `status`. It holds until the next event.

        Nothing falls due before the next wake, so the clock can move up to then without a step.
        """
        self._clock.now = max(self._clock.now, min(now, self._next_wake))
        view = self._hosts.view()
        shown = self._dry_run.view(view) if self._dry_run else view
        alerts = self._alerts.open_alerts()
        return Snapshot(shown, self._hosts, self._planner, self._meters, alerts)

    def checkpoint(self) -> Save:
        """What the policy has learned."""
        self._jobs_have_changed = False
        self._checkpoint_at = self._clock.now + CHECKPOINT_INTERVAL
        return Save((), self._planner.save())

    def _take_view(self) -> FleetView:
        sheds = self._controls.sheds
        sheds.keep_time(self._clock.wall)
        view, in_force = self._hosts.view(), sheds.in_force
        self._planner.prepare_for_sheds(view)
        if sheds.in_force != in_force:
            view = self._hosts.view()
        measured = tuple(pool.measured for pool in view.layout.pools)
        self._controls.keep_calendar(view.layout.boot_lead, measured)
        return self._dry_run.follow(view) if self._dry_run else view

    def _poll(self, manager: ManagerState) -> float:
        """Start a read if one is due. Returns when the manager next needs attention."""
        now, hosts = self._clock.now, self._hosts
        due = manager.next_read(
            bool(hosts.awaiting_read[manager.name]), bool(hosts.about_to_change)
        )
        if due <= now:
            manager.begin_read(now)
            reports.read_begun(hosts, manager)
            self._outbox.add(Read(manager.name))
        return min((time for time in (due, manager.late_at) if time > now), default=inf)

    def _values(self) -> dict[str, Any]:
        sheds = self._shed_watch.save() | self._planner.lead_up.reservations.save()
        return self._controls.save() | self._hosts.save() | sheds | self._alerts.save()

    def _save(self, clock_was_set: bool) -> Save:
        before, self._saved_values = self._saved_values, self._values()
        values = {key: value for key, value in self._saved_values.items() if value != before[key]}
        if self._jobs_have_changed and self._clock.now >= self._checkpoint_at:
            values.update(self.checkpoint().values)
        return Save(self._hosts.changed_records(check_all=clock_was_set), values)

    # Observing

    def _observe(self, event: events.Event) -> None:
        if type(event) in _HOST_EVENTS:
            _HOST_EVENTS[type(event)](self._hosts, event)
        elif isinstance(event, (events.Reading, events.ReadFailed, events.Poke)):
            if event.manager in self._managers:
                self._hear_from(self._managers[event.manager], event)
        elif isinstance(event, events.Announce):
            if event.manager in self._managers:
                self._planner.jobs[event.manager].announce(event)
            else:
                reason = Reason("no_manager", "no such manager is configured")
                self._outbox.add(Release(event.ticket, Code.NO_MANAGER, reason))
        elif isinstance(event, events.HungUp):
            if event.manager in self._managers:
                self._planner.jobs[event.manager].hang_up(event.ticket)
        elif isinstance(event, events.Switch):
            orders.switch(self._hosts, event, self._cap_on_boot)
        elif isinstance(event, events.Metered):
            self._meters.take(event)
        elif isinstance(event, events.Reserved):
            self._planner.lead_up.reservations.script_done(event)
            if event.error:
                self._planner.lead_up.review_soon()
        elif isinstance(event, events.Reconfigured):
            self._configure(event.settings)
        elif isinstance(event, events.ClockSet):
            self._clock.offset = event.offset
            self._planner.place_afresh()
        elif isinstance(event, events.AlertSent):
            self._alerts.delivery.hook_ended(event)
        elif isinstance(event, events.DiskChanged):
            self._controls.note_disk(event.error, self._outbox)

    def _hear_from(self, manager: ManagerState, event: events.Event) -> None:
        now, first = self._clock.now, manager.read_at is None
        if isinstance(event, events.Poke):
            manager.poke(now)
        elif isinstance(event, events.ReadFailed):
            manager.end_read(now, event.error or "failed", self._outbox, listed_nodes=False)
            reports.read_ended(self._hosts, manager)
            calls.answer_wakes(self._hosts, manager)
        elif isinstance(event, events.Reading):
            manager.end_read(now, event.jobs_error, self._outbox, listed_nodes=True)
            reports.read_ended(self._hosts, manager)
            reports.take_reading(self._hosts, manager, event, first)
            calls.answer_wakes(self._hosts, manager)
            changes = dict.fromkeys(event.ended_jobs) | {job.id: job for job in event.jobs}
            if manager.sleeping.picks_nodes:
                queue = self._planner.jobs[manager.name].queue
                waiting_jobs.follow(self._hosts, manager.name, queue, changes)
            self._waits.take_jobs(self._planner, manager.name, changes, first)
            if changes:
                self._jobs_have_changed = True

    def _cap_on_boot(self, host: Host) -> Optional[Reason]:
        claimed, view = self._planner.demand.claimed, self._hosts.view()
        if not view.layout.caps or host.powered or claimed >> host.number & 1:
            return None
        rating = view.layout.rating_of(host.number)
        caps = limits.caps(view, claimed, rating, limits.CapUsage.CLAIMED)
        return next((cap.reason for cap in caps if cap.room < 1), None)

    def _configure(self, settings: Settings) -> None:
        if settings.hosts != self._controls.settings.hosts:
            reason = Reason("needs_restart", "a change to [hosts] takes effect at the next start")
            self._outbox.log(reason, warning=True)
            settings = replace(settings, hosts=self._controls.settings.hosts)
        self._controls.configure(settings)
        for name in sorted(self._managers.keys() - {each.name for each in settings.managers}):
            reports.drop_manager(self._hosts, self._managers.pop(name).name)
        for each in settings.managers:
            self._managers.setdefault(each.name, ManagerState(each))
            self._managers[each.name].configure(each, settings.policy.dry_run)
        self._hosts.configure()
        self._meters.configure()
        self._pool_peaks.configure()
        self._planner.configure(self._managers)
        self._alerts.configure()
        self._dry_run = rehearsal_for(self._hosts, self._dry_run, self._planner.take_unseen_jobs)
