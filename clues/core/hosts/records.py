"""What a host keeps over a restart. Times are stored by the system clock."""

from collections.abc import Mapping
from dataclasses import fields
from math import inf
from typing import Any

from clues.core.fleet.plan import Cause, Order
from clues.core.hosts import phases
from clues.core.hosts.host import Exclusion, Heartbeat, Hold, HoldCause, Host, Node
from clues.model.actions import HostRecord, Reason
from clues.model.nodes import State
from clues.model.settings import Group

_PLAIN = ("cycles", "read_off", "failures", "off_failures", "quarantine", "cycled", "fault")
_TIMES = ("since", "off_at", "powered_at", "retry_at")
_PHASE_FIELDS = ("cause", "cancellable", "forced", "command_error", "unconfirmed")
_CAUSES_BY_CODE = {"job": Cause.JOB, "request": Cause.JOB, "unfinished": Cause.UNFINISHED}


def node_key(manager: str, name: str) -> str:
    return f"{manager} {name}"


def unlisted_nodes(host: Host, manager: str) -> list[str]:
    """The host's nodes that this manager had before the restart, and has not listed since."""
    keys = (key.partition(" ") for key in host.unlisted)
    return [name for owner, _, name in keys if owner == manager]


def record(host: Host, offset: float) -> HostRecord:
    values = vars(host)
    memory: dict[str, Any] = {name: values[name] for name in _PLAIN if values[name]}
    memory.update((name, values[name] + offset) for name in _TIMES if values[name] > -inf)
    memory.update((name, each) for name, each in vars(host.phase).items() if name in _PHASE_FIELDS)
    if host.sent_at is not None:
        memory["sent_at"] = host.sent_at + offset
    if isinstance(host.phase, phases.BmcLost):
        memory["power_lost"] = True
    if host.requested_by:
        memory["by"] = host.requested_by
    if not host.never_seen:
        memory["reason"], memory["on"] = list(host.reason), host.powered
    if host.beat.heard is not None:
        memory["beat_work"] = host.beat.work
    if host.hold:
        memory["hold"] = [host.hold.cause.value, host.hold.text]
        memory["hold_until"] = host.hold.until + offset
    if host.order and not host.called:  # the scheduler goes on showing its call
        memory["order"] = [host.order.on, list(host.order.reason), host.order.user]
    if host.exclusion:
        user, note, until = host.exclusion
        memory["exclusion"] = [user, note, until and until + offset]
    memory["nodes"] = dict(host.unlisted)
    for node in host.nodes:
        memory["nodes"][node_key(node.manager.name, node.report.name)] = _restart_of(node)
    powered = not host.saves_power
    return HostRecord(host.name, host.state, host.busy, powered, bool(host.exclusion), memory)


def _restart_of(node: Node) -> list[Any]:
    restart = node.awaiting_restart
    return [True, restart.old_start, restart.seen_down] if restart else [False, "", False]


def restore(saved: HostRecord, group: Group, now: float) -> Host:
    memory = saved.memory
    exclusion = Exclusion(*memory.get("exclusion", ("", "", None))) if saved.excluded else None
    if "reason" not in memory:
        return Host(saved.name, group, now, exclusion=exclusion)
    values = {name: memory[name] for name in (*_PLAIN, *_TIMES) if name in memory}
    # The clock may have been set back, and jobs may have come and gone unseen.
    values["since"] = min(now, values.get("since", now))
    values["powered_at"] = min(now, values.get("powered_at", -inf))
    values["idle_since"] = now
    if "beat_work" in memory:
        values["beat"] = Heartbeat(heard=now, work=memory["beat_work"])
    if "hold" in memory:
        cause, text = memory["hold"]
        values["hold"] = Hold(HoldCause(cause), text, memory["hold_until"])
    if "order" in memory:
        on, reason, user = memory["order"]
        values["order"] = Order(on, Cause.ADMIN, Reason(*reason), user)
    values.update(powered=memory["on"], requested_by=memory.get("by", ""), exclusion=exclusion)
    values.update(reason=Reason(*memory["reason"]), unlisted=dict(memory["nodes"]))
    return Host(saved.name, group, phase=_phase(saved.state, memory, now), **values)


def _phase(state: State, memory: Mapping[str, Any], now: float) -> phases.Phase:
    kind: type[phases.Phase] = {
        State.OFF: phases.Off,
        State.BOOTING: phases.Booting if "sent_at" in memory else phases.PreparingBoot,
        State.ON: phases.On,
        State.DRAINING: phases.Draining,
        State.STOPPING: phases.Stopping,
        State.FAILED: phases.Failed,
        State.DOWN: phases.Down,
        State.OFFLINE: phases.Offline,
        State.UNKNOWN: phases.BmcLost if "power_lost" in memory else phases.Unclear,
    }[state]
    # The first release stored three of these fields only through `firm` and the reason's code.
    code = memory["reason"][0]
    values = {"cancellable": "firm" not in memory, "unconfirmed": code == "poweroff_unconfirmed"}
    values.update(memory, cause=Cause(memory.get("cause", _CAUSES_BY_CODE.get(code, Cause.IDLE))))
    if "sent_at" in memory:
        values["sent_at"] = min(now, memory["sent_at"])
    return kind(**{each.name: values[each.name] for each in fields(kind) if each.name in values})
