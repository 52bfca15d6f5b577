"""When the power of a host that hangs may be cut.

`force_off = on` and `cycle_hung = on` each allow it for any such host. Where neither is written,
it is done only to a host that our own boot or shutdown left hanging, and only once.
"""

from typing import Optional

from clues.core.fleet.plan import Cause, Order
from clues.core.hosts import blocks
from clues.core.hosts.host import QUARANTINE_AT, Host
from clues.core.hosts.table import HostTable
from clues.model.actions import Reason
from clues.model.nodes import Power
from clues.model.settings import Mode

BOOT_AGAIN = Order(True, Cause.HUNG, Reason("cycle", "the second half of a power cycle"))
HUNG_BOOT = Reason("hung", "its boot hangs, and it has no job: cycling it")


def why_left_alone(table: HostTable, host: Host) -> Optional[Reason]:
    """Why someone may be at work on the host, or may want it left as it is."""
    controls = table.controls
    if controls.mode is Mode.PAUSED:
        return controls.pause_reason
    return blocks.host_block(host) or controls.wishes_in_doubt


def _is_down_and_empty(host: Host) -> bool:
    # A job for which the scheduler has called the node has not started.
    empty = all(node.down and (node.report.wanted or not node.has_work) for node in host.nodes)
    return empty and not host.beat.work


def _may_be_cut(table: HostTable, host: Host) -> bool:
    if host.cycled or not _is_down_and_empty(host):
        return False
    return not (table.controls.dry_run or why_left_alone(table, host) or table.unsafe_reason(host))


def _recovered_by_default(host: Host) -> bool:
    rules = host.group.rules
    return host.in_our_hands and rules.force_off is not False and rules.cycle_hung is not False


def is_beating(host: Host, since: float) -> bool:
    return host.beat.heard is not None and host.beat.heard > since


def is_closed(host: Host) -> bool:
    """Without our drain a job could land on it at any moment."""
    closed = all(n.report.wanted or (n.report.drained and not n.has_work) for n in host.nodes)
    return closed and not host.beat.work


def may_force(table: HostTable, host: Host, sent_at: float) -> bool:
    """For a host whose shutdown is overdue."""
    rules, controls = host.group.rules, table.controls
    if host.bmc.power is not Power.ON or not is_closed(host):
        return False
    if rules.force_off:
        return not (controls.dry_run or controls.mode is Mode.PAUSED or table.unsafe_reason(host))
    beating = is_beating(host, sent_at + rules.poweroff_timeout / 2)
    return _recovered_by_default(host) and not beating and _may_be_cut(table, host)


def may_cycle(table: HostTable, host: Host) -> bool:
    """For a host that is down, and has had its grace."""
    rules, power = host.group.rules, host.bmc.power
    if rules.cycle_hung:
        return power is not Power.UNKNOWN and _may_be_cut(table, host)
    silent = not is_beating(host, table.clock.now - blocks.SILENCE)
    hangs = power is Power.ON and silent
    return hangs and _recovered_by_default(host) and _may_be_cut(table, host)


def is_owed_a_cycle(table: HostTable, host: Host) -> bool:
    """For a host whose boot has failed: whether it seems to hang, and may yet be power-cycled."""
    power = host.bmc.power
    powered = power is Power.ON or (power is Power.UNREADABLE and host.powered)
    silent = not is_beating(host, table.clock.now - blocks.SILENCE)
    allowed = host.group.rules.cycle_hung or _recovered_by_default(host)
    return powered and silent and allowed and _is_down_and_empty(host) and not host.cycled


def boot_hangs(table: HostTable, host: Host) -> bool:
    """For a failed host that is to be booted again: whether it is power-cycled first.

    A boot may be slow for a good cause, such as a check of its disks, so it gets twice its time.
    """
    rules, now, breaker = host.group.rules, table.clock.now, table.controls.boots
    long_enough = now >= host.powered_at + 2 * rules.boot_timeout
    if not (host.failures >= QUARANTINE_AT - 1 or (host.failures and long_enough)):
        return False
    # Without read-back the hang is a guess, which waits while every boot is failing.
    if host.bmc.power is Power.UNREADABLE and breaker.is_open and now < breaker.trial_at(rules):
        return False
    return is_owed_a_cycle(table, host) and _may_be_cut(table, host)
