"""What a host keeps over a restart. Times are stored by the system clock."""

from __future__ import annotations

from math import inf
from typing import Any, Optional

from clues.core.hosts import Exclusion, Host, Node, Order
from clues.model.actions import HostRecord, Reason
from clues.model.nodes import State
from clues.model.settings import Group

_PLAIN = (
    "cycles",
    "command_error",
    "forced",
    "firm",
    "by",
    "power_lost",
    "read_off",
    "failures",
    "off_failures",
    "quarantine",
    "cycled",
)
_TIMES = ("since", "off_at", "powered_at", "sent_at", "retry_at", "hold_until")


def _key(node: Node) -> str:
    return f"{node.table.name} {node.name}"


def record(host: Host, offset: float) -> HostRecord:
    memory: dict[str, Any] = {name: value for name in _PLAIN if (value := getattr(host, name))}
    for name in _TIMES:
        time = getattr(host, name)
        if time is not None and time > -inf:
            memory[name] = time + offset
    if host.known:
        memory["reason"] = list(host.reason)
        memory["on"] = host.powered
    if host.beat.heard is not None:
        memory["beat_work"] = host.beat.work
    if host.hold_reason:
        memory["hold"] = list(host.hold_reason)
    if host.order and not host.order.binding:
        memory["order"] = [host.order.on, list(host.order.reason), host.order.user]
    if host.exclusion:
        user, note, until = host.exclusion
        memory["exclusion"] = [user, note, until and until + offset]
    memory["nodes"] = {
        **host.memory,
        **{_key(node): [node.away, node.old_start, node.seen_away] for node in host.nodes},
    }
    powered = not host.saves_power
    return HostRecord(host.name, host.state, host.busy, powered, bool(host.exclusion), memory)


def restore(saved: HostRecord, group: Group, now: float) -> Host:
    memory = saved.memory
    host = Host(saved.name, group, since=now, saved=saved)
    if saved.excluded:
        host.exclusion = Exclusion(*memory.get("exclusion", ("", "", None)))
    if "reason" not in memory:
        return host
    for name in (*_PLAIN, *_TIMES):
        if name in memory:
            setattr(host, name, memory[name])
    host.known, host.state, host.powered = True, State(saved.state), memory["on"]
    host.reason = Reason(*memory["reason"])
    if "beat_work" in memory:
        host.beat.work, host.beat.heard = memory["beat_work"], now
    host.hold_reason = Reason(*memory["hold"]) if "hold" in memory else None
    host.memory = dict(memory["nodes"])
    if "order" in memory:
        on, reason, user = memory["order"]
        host.order = Order(on, Reason(*reason), user)
    # Jobs may have come and gone unseen, and the clock may have been set back.
    host.idle_since = now
    host.since, host.powered_at = min(host.since, now), min(host.powered_at, now)
    if host.sent_at is not None:
        host.sent_at = min(host.sent_at, now)
    return host


def unlisted(host: Host, manager: str) -> list[str]:
    """The host's nodes that this manager had before the restart, and has not listed since."""
    keys = (key.partition(" ") for key in host.memory)
    return [node for owner, _, node in keys if owner == manager]


def recall(node: Node) -> bool:
    """Give a node what was saved of it, if anything was."""
    saved: Optional[list[Any]] = node.host.memory.pop(_key(node), None)
    if saved:
        node.away, node.old_start, node.seen_away = saved
    return bool(saved)
