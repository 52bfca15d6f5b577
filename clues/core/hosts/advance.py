"""Looks at each host whose facts or timers have changed, and takes the step that its phase has."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Any

from clues.core.fleet.plan import Cause
from clues.core.hosts import (
    blocks,
    booting,
    calls,
    commands,
    drains,
    fitness,
    hiding,
    maintenance,
    marks,
    orders,
    phases,
    probes,
    records,
    recovery,
    repairs,
    roster,
    stopping,
)
from clues.core.hosts.host import NOTICE, HoldCause, Host, Node, Restart
from clues.core.hosts.phases import (
    BmcLost,
    Booting,
    Down,
    Draining,
    Failed,
    Offline,
    Phase,
    Unclear,
)
from clues.core.hosts.table import HostTable
from clues.model.actions import Reason
from clues.model.nodes import Power, Seen, State

UNFINISHED = Reason("unfinished", "it is empty and has our drain, so its shutdown is finished")


def advance(table: HostTable) -> None:
    for host in table.due_hosts():
        _take_stock(table, host)
        if foreign := host.node_seen_as(Seen.OFFLINE):
            left_alone = _leave_to_its_admin(table, host, foreign)
        else:
            left_alone = _leave_while_unclear(table, host)
        if not left_alone:
            STEPS[type(host.phase)](table, host, host.phase)
        if host.maintenance:
            maintenance.follow(table, host, host.maintenance)
        if host.order:
            orders.drop_if_moot(table, host, host.order)
        hiding.follow(table, host)
        commands.check_way_back(table, host)


def _take_stock(table: HostTable, host: Host) -> None:
    """Bring the host's facts up to date with its nodes' reports."""
    busy, now = host.beat.work, table.clock.now
    for node in host.nodes:
        report = node.report
        believed = node.report_is_fresh and not report.problem
        if believed:
            marks.follow(table, host, node)
        if node.awaiting_restart:
            _follow_restart(table, node, node.awaiting_restart, believed)
        if node.up:
            busy = busy or node.has_work
        elif node.down:
            # Some plugins give every down node no free slots, so only known work counts.
            busy = busy or (host.busy and node.has_work and not report.wanted)
            if node.called_for:
                calls.obey(table, host)
    if busy != host.busy:
        table.update(host, busy=busy, idle_since=now)
    if host.exclusion and host.exclusion.until:
        table.look_again(host, host.exclusion.until)
        if now >= host.exclusion.until:
            table.update(host, exclusion=None)
            table.outbox.log(Reason("enabled", "its time as disabled has run out"), host.name)


def _follow_restart(table: HostTable, node: Node, restart: Restart, believed: bool) -> None:
    host = node.host
    going_or_gone = host.state is State.STOPPING or not host.powered
    if restart.start_unsure and believed and not host.bmc.command_running:
        booted_since = node.up and node.taken_back
        old_start = restart.old_start if booted_since else node.report.started or restart.old_start
        probes.update_restart(table, node, old_start=old_start, start_unsure=False)
    elif going_or_gone and node.up and not (restart.old_start or restart.seen_down):
        # The read before the power-off may have lacked a start that the node had all along.
        probes.update_restart(table, node, old_start=node.report.started)
    if believed and host.read_off and not (host.powered and restart.old_renewal):
        probes.update_restart(table, node, old_renewal=node.report.renewed)
    if node.silent and not restart.seen_down:
        probes.update_restart(table, node, seen_down=True)
    if node.up and not node.surely_up:
        up_since = table.clock.now if restart.up_since is None else restart.up_since
        probes.update_restart(table, node, up_since=up_since)
        table.look_again(host, up_since + NOTICE)
        if not going_or_gone and booting.up_for_long(table, node):
            table.update(node, awaiting_restart=None)
    elif restart.up_since is not None:
        probes.update_restart(table, node, up_since=None)


# We touch only what is ours, and only what we understand.


def _leave_to_its_admin(table: HostTable, host: Host, foreign: Node) -> bool:
    if host.state is State.STOPPING:
        return False
    if repairs.is_ordered(host) and isinstance(host.phase, Booting):
        repairs.await_boot(table, host, host.phase)
    if repairs.is_ordered(host) and host.state in (State.BOOTING, State.DRAINING):
        return True
    if host.state is not State.OFFLINE:
        _let_go(table, host, Offline, repairs.drained_by_another(foreign))
    # Its admin may switch it at any time, and it is a saving only for as long as it is off.
    probes.follow_power(table, host)
    for node in host.nodes:  # the other managers get their node back
        ours_to_lift = node.drained_by_us and not (host.never_seen or host.closed_for_maintenance)
        if ours_to_lift and node.surely_up:
            drains.undrain(table, node)
    return True


def _leave_while_unclear(table: HostTable, host: Host) -> bool:
    node = host.node_seen_as(Seen.UNKNOWN)
    if not node or host.state in (State.BOOTING, State.STOPPING, State.FAILED):
        return False
    reason = Reason("unclear", f"left alone: {node.manager.name}: {node.report.problem}")
    if host.state is State.UNKNOWN:
        table.update(host, phase=Unclear(host.sent_at, host.never_seen))
        table.note(host, reason, warning=True)
    else:
        _let_go(table, host, Unclear, reason)
    roster.drop_if_gone(table, host)
    return True


def _let_go(table: HostTable, host: Host, kind: type[Unclear], reason: Reason) -> None:
    # A shutdown that was begun on our drain alone tells nothing of whether the host is up.
    guessed = isinstance(host.phase, Draining) and host.phase.cause is Cause.UNFINISHED
    # An order to boot may have been given while it was being switched off under that drain.
    order = host.order if kind is Offline and repairs.is_ordered(host) else None
    table.update(host, order=order, in_our_hands=host.in_our_hands and kind is not Offline)
    table.move(host, kind(host.sent_at, host.never_seen or guessed), reason, kind is Unclear)


# The steps


def _on(table: HostTable, host: Host, phase: Phase) -> None:
    alive = host.spared and any(node.suspended for node in host.nodes)
    for node in host.nodes:
        on_its_way = node.awaiting_restart and node.report.wanted
        if node.suspended and node.report_is_fresh and not on_its_way:
            alive = True
            if host.busy:
                continue
            if host.spared and stopping.wish_to_spare(table, host):
                probes.watch_power(table, host)
                continue
            hold = host.hold
            if hold and hold.cause is HoldCause.POWEROFF_FAILED and table.clock.now < hold.until:
                table.look_again(host, hold.until)
            else:
                reason = Reason("suspended", f"{node.manager.name} has put it to sleep")
                _finish_shutdown(table, host, Cause.SUSPENDED, reason)
            return
        if node.surely_up and not (host.spared and node.suspended):
            alive = True
            if node.awaiting_restart:
                table.update(node, awaiting_restart=None)
            to_close = host.to_be_closed and node.manager.closes_by_drain
            if to_close and not node.drained_by_us:
                drains.keep_trying(table, node, drain=True)
            elif node.drained_by_us and not to_close:
                drains.undrain(table, node)
            elif node.tries and node.report_is_fresh:
                table.update(node, tries=0, retry_at=-inf)
    if alive and host.in_our_hands:  # its shutdown was called off after the hook
        table.look_again(host, host.since + NOTICE)
        table.update(host, in_our_hands=table.clock.now < host.since + NOTICE)
    if not alive:
        table.update(host, bmc=host.bmc._replace(power=None), order=None)
        foreign = all(node.foreign_since is not None for node in host.nodes)
        text = "it was switched off, but not by us" if foreign else "it went down by itself"
        if host.being_worked_on:
            table.move(host, Down(), Reason("maintenance", "it went down during its maintenance"))
        else:
            table.move(host, Down(expected=foreign), Reason("down", text), warning=True)


def _finish_shutdown(table: HostTable, host: Host, cause: Cause, reason: Reason) -> bool:
    """Its manager has let go of it, so there is nothing to plan. Returns whether it was begun."""
    if table.controls.dry_run or any(node.manager.keeps_all_on for node in host.nodes):
        return False
    if host.way_back.problem or host.being_worked_on:
        return False
    stopping.begin(table, host, cause, reason)
    return True


def _off(table: HostTable, host: Host, phase: Phase) -> None:
    if booting.take_back_if_up(table, host):
        return
    if host.ready.error and any(node.surely_up for node in host.nodes):
        stopping.not_ready(table, host)
    elif host.bmc.power is Power.UNKNOWN:
        booting.lose_bmc(table, host, host.bmc.error)
    elif host.bmc.power is Power.ON:
        table.update(host, powered=True)
        table.move(host, Down(), Reason("down", "its power is on, but it is not up"))
    else:
        # While a manager still shows it up, only its power can tell the truth.
        if host.bmc.power is None or any(node.up and not node.surely_up for node in host.nodes):
            probes.watch_power(table, host)
        for node in host.nodes:
            if _must_be_put_to_sleep(host, node):
                drains.keep_trying(table, node, drain=True)


def _must_be_put_to_sleep(host: Host, node: Node) -> bool:
    """Its scheduler takes it for dead, and would never call for it."""
    if not node.manager.sleeping.overlooks(node.report, node.drained_by_us):
        return False
    if node.surely_up or node.report.hidden or fitness.is_to_be_hidden(host, node):
        return False
    return host.bootable and not host.order and node.manager.can_drain and node.report_is_fresh


def _failed(table: HostTable, host: Host, phase: Phase) -> None:
    """Planning tries it again. If it was not at fault, or has been enabled, it is just off."""
    if not booting.take_back_if_up(table, host):
        probes.follow_power(table, host)
        table.look_again(host, host.retry_at)
        if not host.failures and table.clock.now >= host.retry_at:
            _down_or_off(table, host, Reason("cleared", "it may be tried again"))


def _down(table: HostTable, host: Host, phase: Down) -> None:
    """It gets as long as a boot may take, since someone may be rebooting it."""
    if booting.take_back_if_up(table, host):
        return
    if host.ready.error and any(node.surely_up for node in host.nodes):
        stopping.not_ready(table, host)
        booting.note_failing_check(table, host)
    if phase.to_cycle:
        table.update(host, phase=replace(phase, to_cycle=False))
    probes.follow_power(table, host)
    unfinished = _suspended_yet_on(host) and not stopping.wish_to_spare(table, host)
    if unfinished and _finish_shutdown(table, host, Cause.UNFINISHED, UNFINISHED):
        return
    power = host.bmc.power
    grace_ends = host.since + (
        stopping.SETTLING if phase.expected else host.group.rules.boot_timeout
    )
    if host.being_worked_on:
        return  # an update of its firmware may take far longer than a boot
    if table.clock.now < grace_ends or power is None:
        table.look_again(host, grace_ends)
    elif power is Power.OFF:
        stopping.enter_off(table, host, Reason("off", "it went down by itself, and is off"))
    elif host.busy or booting.wait_for_managers(table, host) or any(n.up for n in host.nodes):
        return  # it may be alive
    elif recovery.may_cycle(table, host):
        table.update(host, phase=replace(phase, to_cycle=True))
    elif power is Power.UNREADABLE and not host.spared:
        stopping.enter_off(table, host, Reason("off", "it went down by itself, and stayed down"))
    elif power is Power.ON and not host.spared:
        table.note(host, Reason("hung", "it is down with the power on"), warning=True)


def _suspended_yet_on(host: Host) -> bool:
    """Its scheduler has it asleep, but we let go of it, or lost our records, before the command."""
    power = host.bmc.power
    if host.spared:  # its scheduler may since have called for it in vain
        asleep = power in (Power.ON, Power.UNREADABLE) and all(node.down for node in host.nodes)
    else:
        no_record = not (host.cycles or host.read_off) and host.sent_at is None
        asleep = all(node.suspended and node.drained_by_us and node.down for node in host.nodes)
        asleep = asleep and no_record and power is Power.ON
    return asleep and not blocks.host_block(host)


def _find_again(table: HostTable, host: Host, phase: Unclear) -> None:
    """It is new, or was offline or unclear and no longer is."""
    if isinstance(phase, Offline) and any(records.unlisted_nodes(host, m) for m in table.managers):
        return  # the manager in which it was drained may be one that has not been read yet
    ours = phase.never_seen and any(n.suspended and n.drained_by_us and n.up for n in host.nodes)
    # Its scheduler has it asleep, and takes it back only after a reboot.
    unfinished = ours and not (host.busy or blocks.host_block(host))
    if ours and stopping.wish_to_spare(table, host):
        table.update(host, spared=True)
    elif unfinished and _finish_shutdown(table, host, Cause.UNFINISHED, UNFINISHED):
        return
    if booting.take_back_if_up(table, host):
        return
    if phase.never_seen:
        ask_at = table.clock.now + host.number / 50  # this spares the BMCs a flood
        table.update(host, bmc=host.bmc._replace(ask_at=ask_at))
        stopping.enter_off(table, host, Reason("off", "it was down when first seen"))
    elif host.powered and phase.sent_at == host.powered_at:
        reason = Reason("boot", "its boot is still awaited")
        table.move(host, Booting(host.powered_at), reason)
    else:
        _down_or_off(table, host, Reason("down", "it is not up"))


def _bmc_lost(table: HostTable, host: Host, phase: Phase) -> None:
    if booting.take_back_if_up(table, host):
        return
    if host.bmc.power in (Power.UNKNOWN, None):
        probes.watch_power(table, host)
        table.look_again(host, host.retry_at)
        # It may be only the reading that fails, so after each back-off a job may try the boot.
        if table.clock.now >= host.retry_at and not any(node.has_work for node in host.nodes):
            table.update(host, fault="")
    else:
        _down_or_off(table, host, Reason("power_read", "its BMC answers again"))


def _down_or_off(table: HostTable, host: Host, reason: Reason) -> None:
    power = host.bmc.power
    may_be_on = host.powered and not isinstance(host.phase, (Failed, BmcLost))
    if power is Power.ON or (may_be_on and power is not Power.OFF):
        table.move(host, Down(host.sent_at), reason)
    else:
        stopping.enter_off(table, host, reason)


# PreparingBoot and Draining go on in `plans.carry_out`, once it is known what jobs need.
STEPS: dict[type[Phase], Callable[[HostTable, Host, Any], object]] = {
    phases.Off: _off,
    phases.PreparingBoot: lambda table, host, phase: booting.take_back_if_up(table, host),
    Booting: booting.await_boot,
    phases.On: _on,
    phases.Draining: lambda table, host, phase: None,
    phases.Stopping: stopping.await_off,
    phases.Failed: _failed,
    phases.Down: _down,
    phases.Unclear: _find_again,
    phases.Offline: _find_again,
    phases.BmcLost: _bmc_lost,
}
