"""The engine: an event and the time go in, actions come out.

Every step runs the same stages, each over only what has changed:

    1. take in the event                                  reading, scripts, switching, admin
    2. let each affected host take its next step          supervision, boot, shutdown
    3. place requests and queued jobs, claiming hosts     demand, placement
    4. choose boots, then shutdowns                       power_on, power_off, floors
    5. take a last look before each power command         boot.confirm, shutdown.confirm
    6. answer waiting callers, and ask for reads          demand, reading
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import Any, Optional

from clues.core import admin, boot, power_off, power_on, reading, scripts, shutdown, switching
from clues.core.adaptive import Adaptive
from clues.core.caps import Budget, Charge
from clues.core.cluster import Cluster
from clues.core.demand import Demand
from clues.core.supervision import supervise
from clues.core.table import Table
from clues.model import events
from clues.model.actions import Action, Code, HostRecord, Reason, Release, Save
from clues.model.jobs import Job
from clues.model.settings import Settings

CHECKPOINT_INTERVAL = 60.0  # between saves of what the adaptive policy has learned


class Engine:
    def __init__(
        self,
        settings: Settings,
        now: float,
        records: Sequence[HostRecord] = (),
        values: Optional[Mapping[str, Any]] = None,
    ) -> None:
        self.cluster = Cluster(settings, now, records, values or {})
        self.demands: dict[str, Demand] = {}
        self._adaptive: Optional[Adaptive] = None
        self._learned = (values or {}).get("adaptive")
        self._job_changes = self._saved_job_changes = 0
        self._checkpoint_at = now + CHECKPOINT_INTERVAL
        self._budget = Budget({}, {})
        self._next_wake = now
        self._set_up(settings)

    def handle(self, event: events.Event, now: float) -> list[Action]:
        cluster = self.cluster
        cluster.now, cluster.wake_at = max(now, cluster.now), inf
        cluster.step += 1
        _HANDLERS[type(event)](self, event)
        tables = cluster.tables.values()
        cluster.in_doubt = bool(cluster.disk_error) or any(t.doubt(cluster.now) for t in tables)
        if cluster.due_by_wall(cluster.calendar.expires):
            cluster.renew_calendar()
        cluster.next_timer()
        supervise(cluster)
        self._decide()
        for demand in self.demands.values():
            if demand.requests.waiting:
                demand.release()
        for table in tables:
            reading.ask(cluster, table)
        cluster.due_by_wall(cluster.calendar.expires)
        save = self._save()
        self._next_wake = min(cluster.next_timer(), cluster.wake_at)
        actions = cluster.outbox.flush()
        return [save, *actions] if save else actions

    def next_wake(self) -> float:
        """When to send a `Tick` if nothing else has happened."""
        return self._next_wake

    def checkpoint(self) -> Save:
        """What the adaptive policy has learned."""
        self._saved_job_changes = self._job_changes
        self._checkpoint_at = self.cluster.now + CHECKPOINT_INTERVAL
        return Save((), {"adaptive": self._adaptive.save()} if self._adaptive else {})

    def _decide(self) -> None:
        cluster = self.cluster
        self._plan()
        setbacks = cluster.setbacks
        self._forecast()
        power_on.choose(cluster, self.demands.values())
        power_off.choose(cluster)
        supervise(cluster)
        for host in list(cluster.preparing):
            boot.confirm(cluster, host)
        for host in list(cluster.draining):
            shutdown.confirm(cluster, host)
        supervise(cluster)
        if cluster.setbacks != setbacks:
            cluster.wake_at = cluster.now  # others may have to take those hosts' places

    def _plan(self) -> None:
        cluster = self.cluster
        stale = False
        for demand in self.demands.values():
            stale |= demand.needs_plan()
        budget = Budget.of(cluster.scopes, Charge.BUSY)
        if stale or budget != self._budget:
            self._budget = budget.copy()
            for demand in self.demands.values():
                demand.plan(budget)  # they share it, since the caps count every manager's hosts
        for demand in self.demands.values():
            demand.place_new()
            demand.publish()
        supervise(cluster)

    def _forecast(self) -> None:
        cluster = self.cluster
        for pool in cluster.pools.values() if self._adaptive else ():
            basis = (self._job_changes, pool.free)
            current = pool.warmth and basis == pool.warmth_basis
            expired = not (current and pool.warmth) or cluster.due_by_wall(pool.warmth.again_at)
            if self._adaptive and pool.size and expired:
                pool.warmth, pool.warmth_basis = self._adaptive.warmth(pool, cluster.wall), basis
                cluster.due_by_wall(pool.warmth.again_at)

    def _save(self) -> Optional[Save]:
        cluster = self.cluster
        if not cluster.settings.live:
            return None
        save = cluster.changes()
        learned = self._adaptive and self._job_changes != self._saved_job_changes
        if learned and cluster.due(self._checkpoint_at):
            save = Save(save.hosts, {**save.values, **self.checkpoint().values})
        return save if save.hosts or save.values else None

    # Taking in events

    def _set_up(self, settings: Settings) -> None:
        cluster = self.cluster
        managers = {manager.name: manager for manager in settings.managers}
        for name in [name for name in cluster.tables if name not in managers]:
            self.demands.pop(name).dismiss()
            for node in list(cluster.tables.pop(name).nodes.values()):
                if node.marked:
                    text = f"{name} is no longer configured, and our drain still stands in it"
                    cluster.outbox.tell(node.host.name, Reason("abandoned", text), warning=True)
                cluster.forget(node)
        for name, manager in managers.items():
            if name not in cluster.tables:
                cluster.tables[name] = Table(manager)
                self.demands[name] = Demand(cluster, cluster.tables[name])
            cluster.tables[name].configure(manager)
            self.demands[name].stale = True
        if self._adaptive:
            self._learned, self._adaptive = self._adaptive.save(), None
        if settings.policy.mode == "adaptive":
            self._adaptive = Adaptive(settings.policy.wait_weight, self._learned)
            for name, demand in self.demands.items():
                for job in demand.queue.jobs.values():
                    self._adaptive.job_changed(name, None, job, cluster.wall)

    def _reconfigured(self, event: events.Reconfigured) -> None:
        cluster, settings = self.cluster, event.settings
        if settings.hosts != cluster.settings.hosts:
            reason = Reason("needs_restart", "a change to [hosts] takes effect at the next start")
            cluster.outbox.tell(None, reason, warning=True)
            settings = replace(settings, hosts=cluster.settings.hosts)
        self._set_up(settings)
        cluster.configure(settings)

    def _reading(self, event: events.Reading) -> None:
        demand = self.demands.get(event.manager)
        if demand is None:
            return
        first = demand.table.read_at is None
        version = demand.table.matcher.version
        reading.apply(self.cluster, demand.table, event)
        demand.stale |= first or version != demand.table.matcher.version
        for job_id in event.ended_jobs:
            self._job_changed(demand, job_id, None, first)
        for job in event.jobs:
            self._job_changed(demand, job.id, job, first)

    def _job_changed(self, demand: Demand, job_id: str, job: Optional[Job], first: bool) -> None:
        old = demand.job(job_id)
        if self._adaptive and (old or job):
            self._adaptive.job_changed(demand.table.name, old, job, self.cluster.wall)
        self._job_changes += 1
        demand.job_changed(job_id, job, first)

    def _read_failed(self, event: events.ReadFailed) -> None:
        if event.manager in self.demands:
            reading.ended(self.cluster, self.cluster.tables[event.manager], event.error or "failed")

    def _switched(self, event: events.Switched) -> None:
        for host in filter(None, map(self.cluster.by_name.get, event.hosts)):
            host.switching = False
            (boot if event.on else shutdown).switched(self.cluster, host, event)
            self.cluster.dirty[host] = None

    def _announce(self, event: events.Announce) -> None:
        if event.manager in self.demands:
            self.demands[event.manager].announce(event)
        else:
            reason = Reason("no_manager", "no such manager is configured")
            self.cluster.outbox.add(Release(event.ticket, Code.NO_MANAGER, reason))

    def _poke(self, event: events.Poke) -> None:
        if event.manager in self.demands:
            self.cluster.tables[event.manager].poked_at = self.cluster.now

    def _clock_set(self, event: events.ClockSet) -> None:
        cluster = self.cluster
        cluster.offset = event.offset
        cluster.renew_calendar()
        cluster.unsaved.update(dict.fromkeys(cluster.hosts.values()))
        for demand in self.demands.values():
            demand.stale = True
        for pool in cluster.pools.values():
            pool.warmth_basis = (-1, -1)

    def _disk_changed(self, event: events.DiskChanged) -> None:
        cluster = self.cluster
        if bool(event.error) != bool(cluster.disk_error):
            reason = Reason("disk_ok", "saving works again")
            if event.error:
                reason = Reason("disk", f"saving fails, so nothing is powered off: {event.error}")
            cluster.outbox.tell(None, reason, warning=bool(event.error))
        cluster.disk_error = event.error


def _on_cluster(rule: Callable[[Cluster, Any], None]) -> Callable[[Engine, Any], None]:
    return lambda engine, event: rule(engine.cluster, event)


_HANDLERS: dict[type, Callable[[Engine, Any], None]] = {
    events.Tick: lambda engine, event: None,
    events.ClockSet: Engine._clock_set,
    events.Reading: Engine._reading,
    events.ReadFailed: Engine._read_failed,
    events.ScriptDone: _on_cluster(scripts.finished),
    events.Switched: Engine._switched,
    events.PowerRead: _on_cluster(switching.power_read),
    events.ReadyRead: _on_cluster(switching.ready_read),
    events.DiskChanged: Engine._disk_changed,
    events.Reconfigured: Engine._reconfigured,
    events.Poke: Engine._poke,
    events.Announce: Engine._announce,
    events.Wake: _on_cluster(admin.wake),
    events.Beat: _on_cluster(admin.beat),
    events.Exclude: _on_cluster(admin.exclude),
    events.Switch: _on_cluster(admin.switch),
    events.SetMode: _on_cluster(admin.set_mode),
}
