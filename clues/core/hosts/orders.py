"""What admins ask of hosts. A refusal changes nothing."""

from collections.abc import Callable
from math import inf
from typing import Optional

from clues.base.durations import format_duration
from clues.core.fleet.controls import by
from clues.core.fleet.plan import Cause, Order
from clues.core.fleet.sheds import Cut
from clues.core.hosts import blocks, breaking, drains, maintenance, repairs, stopping
from clues.core.hosts.answers import Verdict, answer_each, why_unknown
from clues.core.hosts.host import Exclusion, HoldCause, Host, Stage
from clues.core.hosts.phases import Down, Draining, Offline, On, Unclear
from clues.core.hosts.table import HostTable
from clues.model.actions import Outcome, Reason, Reply
from clues.model.events import Exclude, SetMode, Shed, Switch
from clues.model.nodes import Power, State
from clues.model.settings import Mode

IN_FILE = Reason("excluded_in_file", "it is in the excluded-nodes file")
MODES = {
    Mode.RUNNING: Reason("resumed", "resumed: nodes are switched on and off as needed"),
    Mode.PAUSED: Reason("paused", "paused: clues switches nothing of its own accord"),
    Mode.ALL_ON: Reason("all_on", "every node will be booted, and stays on until `clues resume`"),
}

LONGEST_AGO = 7200.0  # an open-ended shed that begins earlier has a mistyped date


def exclude(table: HostTable, event: Exclude) -> None:
    wish, reason, settings = None, Reason("enabled", "enabled"), table.controls.settings
    if event.excluded:
        until = table.clock.now + event.seconds if event.seconds else None
        text = f"disabled for {format_duration(event.seconds)}" if until else "disabled"
        wish = Exclusion(event.user, event.note, until)
        reason = Reason("excluded", f"{text}: {event.note}" if event.note else text)
    outcomes = []
    for name in event.nodes:
        key = settings.host_key(name)
        host = table.hosts.get(key)
        lifts = not wish and (host.exclusion if host else key in table.exclusions)
        reopened = bool(host and not wish and maintenance.forgive(table, host))
        if key in settings.excluded_keys and reopened:
            outcomes.append(Outcome(name, True, Reason("enabled", "open to jobs again")))
        elif key in settings.excluded_keys:
            outcomes.append(Outcome(name, event.excluded, IN_FILE))
        elif event.listed_only and not (table.find(name) or lifts):
            outcomes.append(Outcome(name, False, why_unknown(table)))
        else:
            _set_exclusion(table, key, wish)
            table.outbox.log(reason, host.name if host else name, event.user)
            outcomes.append(Outcome(name, True, reason))
    table.outbox.add(Reply(event.ticket, outcomes))


def _set_exclusion(table: HostTable, key: str, wish: Optional[Exclusion]) -> None:
    if host := table.hosts.get(key):
        table.update(host, exclusion=wish)
        table.look_at(host)
        if not wish:
            _forgive(table, host)
    elif wish:
        table.exclusions[key] = wish
    else:
        table.exclusions.pop(key, None)


def _forgive(table: HostTable, host: Host) -> None:
    """`clues enable` says that whatever was wrong with the host has been seen to."""
    for node in host.nodes:
        if node.missing:
            table.remove_node(node)
    table.update(host, failures=0, off_failures=0, back_offs=0, retry_at=-inf, quarantine="")
    table.update(host, cycled=False)
    table.update(host, fault="", hold=None, beat=host.beat._replace(heard=None, work=False))
    if host.state in (State.FAILED, State.DOWN) and host.bmc.power is Power.ON:
        stopping.believe_up(table, host)  # its BMC may have lied about a shutdown


def switch(table: HostTable, event: Switch, cap_on: Callable[[Host], Optional[Reason]]) -> None:
    """`cap_on` gives the cap that a boot of the host would break."""
    word = "on" if event.on else "off"
    reason = Reason("admin", f"`clues power{word}`{by(event.user)}")

    def order(host: Host) -> Verdict:
        if not event.on:
            _doubt_that_it_is_off(table, host)
        if host.maintenance and host.maintenance.stage is not Stage.FAILED:
            refusal = blocks.maintenance_block(host)
        elif event.on:
            refusal = _wrong_state(host) if _is_awake(host) else cap_on(host)
        else:
            refusal = _refuse_off(table, host)
        if refusal:
            return False, refusal
        if table.controls.dry_run:
            would = Reason("dry_run", f"dry run: would power {word}: {reason.text}")
            table.outbox.log(would, host.name, event.user)
            return False, would
        table.update(host, order=Order(event.on, Cause.ADMIN, reason, event.user, True))
        for node in host.nodes:  # its admin may have drained it a moment ago
            drains.read_again(table, node)
        if not event.on:
            table.update(host, ordered_off_at=table.clock.now)
        return True, Reason("accepted", f"powering {word}")

    answer_each(table, event.ticket, event.nodes, order)


def _doubt_that_it_is_off(table: HostTable, host: Host) -> None:
    """Whoever waits for this power-off may open the machine next, so no old news may answer."""
    if host.state not in (State.DRAINING, State.STOPPING):
        table.update(host, ordered_off_at=inf)
    if host.state in (State.OFF, State.OFFLINE) and not host.powered:
        table.update(host, bmc=host.bmc._replace(power=None, ask_at=-inf))


def _is_awake(host: Host) -> bool:
    """Or may be, for all we know."""
    if isinstance(host.phase, Offline):
        return any(node.has_work and not node.silent for node in host.nodes)
    return host.state in (State.ON, State.BOOTING) or isinstance(host.phase, Unclear)


def _wrong_state(host: Host) -> Reason:
    if isinstance(host.phase, Offline):
        return Reason("wrong_state", "it is offline, and at work")
    return Reason("wrong_state", f"it is {host.state.value}")


def _refuse_off(table: HostTable, host: Host) -> Optional[Reason]:
    if isinstance(host.phase, Offline):
        if refusal := repairs.why_not_off(host):
            return refusal
    elif not isinstance(host.phase, On):
        return _wrong_state(host)
    if host.busy:
        return Reason("has_work", "it has a job")
    unsafe = table.unsafe_reason(host)
    return Reason("cannot_power_off", unsafe.text) if unsafe else None


def drop_if_moot(table: HostTable, host: Host, order: Order) -> None:
    if order.despite_drain and all(n.report_is_fresh and not n.offline for n in host.nodes):
        order = order._replace(despite_drain=False)  # a drain that comes now overrules it
        table.update(host, order=order)
    if isinstance(host.phase, Offline) and order.despite_drain:
        if not (order.on or host.powered or host.bmc.power is None):
            table.update(host, order=None)  # a new reading shows it off already
        return
    if order.on:
        if isinstance(host.phase, (On, Offline)):
            table.update(host, order=None)
    elif not isinstance(host.phase, Draining) and (host.busy or not isinstance(host.phase, On)):
        table.update(host, order=None)
        table.outbox.log(Reason("dropped", "not powered off: no longer idle"), host.name)


def _what_it_means(table: HostTable, mode: Mode) -> Reason:
    reason = MODES[mode]
    callers = [name for name, manager in table.managers.items() if manager.sleeping.picks_nodes]
    if mode is Mode.PAUSED and callers:
        text = f"{reason.text}, but {' and '.join(callers)} can still have nodes booted for jobs"
        return Reason(reason.code, text)
    return reason


def set_mode(table: HostTable, event: SetMode) -> None:
    table.controls.set_mode(event.mode, event.user)
    reason = _what_it_means(table, event.mode)
    table.outbox.log(reason, user=event.user)
    if event.mode is not Mode.PAUSED:
        breaking.close_all(table)
    for host in (*table.in_phase[On], *table.in_phase[Down]):
        if host.spared or isinstance(host.phase, Down):
            table.look_at(host)
    outcomes = [Outcome("", True, reason)]
    if event.mode is Mode.ALL_ON:
        left_off = ((host, _stays_off(host)) for host in table.hosts.values() if host.nodes)
        outcomes += [Outcome(host.name, False, reason) for host, reason in left_off if reason]
    table.outbox.add(Reply(event.ticket, outcomes))


def shed(table: HostTable, event: Shed) -> None:
    sheds, time = table.controls.sheds, table.clock.wall
    if event.watts is None:
        ended = sheds.end_orders(time)
        text = f"called off: the shed to {', and that to '.join(cut.target for cut in ended)}"
        reason = Reason("shed_off", text if ended else "no shed was ordered")
    else:
        start = max(time, event.start)
        end = (event.start or time) + (event.seconds or inf)
        if end <= start or (end == inf and 0 < event.start < time - LONGEST_AGO):
            over = Reason("past", "that shed would be over already, or have begun long ago")
            table.outbox.add(Reply(event.ticket, [Outcome("", False, over)]))
            return
        for host in table.in_phase[On]:  # this order is the later one
            if (
                host.hold
                and host.hold.cause is HoldCause.STARTED_BY_HAND
                and host.hold.until > start - table.clock.offset
            ):
                table.update(host, hold=host.hold._replace(until=start - table.clock.offset))
        cut = Cut(start, end, event.watts, user=event.user)
        replaced = "".join(
            f", in the place of that to {old.target}" for old in sheds.order(cut, time)
        )
        ahead = f" in {format_duration(start - time)}" if start > time else ""
        lasting = f" for {format_duration(end - start)}" if end < inf else ", until it is ended"
        reason = Reason("shed", f"shed to {cut.target}{ahead}{lasting}{replaced}")
    table.outbox.log(reason, user=event.user)
    table.outbox.add(Reply(event.ticket, [Outcome("", True, reason)]))


def _stays_off(host: Host) -> Optional[Reason]:
    if host.maintenance:
        return blocks.maintenance_block(host)
    if host.state in (State.ON, State.BOOTING, State.DRAINING):
        return None
    if host.excluded or host.quarantine:
        return blocks.host_block(host)
    return host.reason if host.state in (State.OFFLINE, State.DOWN, State.UNKNOWN) else None
