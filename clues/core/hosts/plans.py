"""Carries a plan out on the real hosts, with a last look before each power command."""

from clues.core.fleet.plan import Cause, Plan
from clues.core.hosts import booting, drains, recovery, stopping
from clues.core.hosts.advance import advance
from clues.core.hosts.host import Host
from clues.core.hosts.phases import Draining, Failed, PreparingBoot
from clues.core.hosts.table import HostTable
from clues.model.actions import Reason
from clues.model.events import Switched


def carry_out(table: HostTable, plan: Plan) -> None:
    for hosts, cause, reason in plan.boots:
        for host in table.select(hosts):
            if cause is Cause.PROBE:
                table.controls.boots.note_probes(host.group.rules, table.clock.now)
            if isinstance(host.phase, Draining):
                stopping.cancel(table, host, reason)
            elif isinstance(host.phase, Failed) and recovery.boot_hangs(table, host):
                _cycle(table, host, recovery.HUNG_BOOT)
            else:
                admin = host.order.user if host.order else ""
                table.update(host, requested_by=admin or plan.caller_of(host.number))
                booting.begin(table, host, cause, reason)
                table.update(host, requested_by=admin)  # only an admin's boot earns a hold
    for hosts, cause, reason in plan.stops:
        for host in table.select(hosts):
            if isinstance(host.phase, PreparingBoot):
                booting.call_off(table, host, f": {reason.text}")
            elif cause is Cause.HUNG:
                _cycle(table, host, reason)
            else:
                table.update(host, requested_by=host.order.user if host.order else "")
                stopping.begin(table, host, cause, reason)
    for host in table.select(plan.over_cap ^ table.index.sets().over_cap):
        table.update(host, over_cap=not host.over_cap)
        drains.begin_opposite_script(table, host)
        table.unplanned_moves += 1  # what queued jobs claim depends on whether any is hidden
        table.look_at(host)
    for host in [*table.in_phase[PreparingBoot], *table.in_phase[Draining]]:
        if host.nodes and isinstance(host.phase, PreparingBoot):
            booting.last_look(table, host, host.phase, bool(plan.claimed >> host.number & 1))
        elif host.nodes and isinstance(host.phase, Draining):
            stopping.last_look(table, host, host.phase, bool(plan.claimed >> host.number & 1))
    advance(table)


def _cycle(table: HostTable, host: Host, reason: Reason) -> None:
    table.update(host, order=recovery.BOOT_AGAIN, requested_by="")
    table.unplanned_moves += 1  # jobs can now count on it again
    stopping.begin(table, host, Cause.HUNG, reason)


def call_everything_off(table: HostTable) -> None:
    """For a dry run: call off whatever has not yet reached its power command."""
    for host in [*table.in_phase[PreparingBoot], *table.in_phase[Draining]]:
        if host.nodes and isinstance(host.phase, Draining):
            stopping.cancel(table, host, Reason("dry_run", "a dry run has begun"))
        elif host.nodes:
            booting.call_off(table, host)
    for order, hosts in table.view().orders.items():
        for host in table.select(hosts):
            if order.cause is not Cause.HUNG and not any(n.report.wanted for n in host.nodes):
                table.update(host, order=None)
    advance(table)


def command_ended(table: HostTable, event: Switched) -> None:
    for host in filter(None, map(table.named.get, event.hosts)):
        table.update(host, bmc=host.bmc._replace(command_running=False))
        (booting if event.on else stopping).command_ended(table, host, event)
        table.look_at(host)
