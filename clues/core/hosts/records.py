"""What a host keeps over a restart.

Times are stored by the system clock, which may have been wrong then, or may be wrong now.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from math import inf
from typing import Any, NamedTuple, Optional

from clues.core.fleet.plan import Cause, Order
from clues.core.hosts import phases
from clues.core.hosts.host import (
    Exclusion,
    Heartbeat,
    Hold,
    HoldCause,
    Host,
    Maintenance,
    Node,
    Restart,
    Stage,
)
from clues.model.actions import HostRecord, Reason
from clues.model.nodes import State
from clues.model.settings import Group
from clues.model.watts import UNMEASURED

_PLAIN = (
    *("cycles", "read_off", "failures", "off_failures", "quarantine", "cycled", "fault"),
    *("in_our_hands", "spared", "over_cap", "stuck_at", "would_be"),
)
_TIMES = ("since", "off_at", "powered_at", "retry_at")
_PHASE_FIELDS = ("cause", "cancellable", "forced", "failed", "command_error", "unconfirmed")
_OF_MAINTENANCE = ("run", "user", "failure", "unreported", "settle")
_CAUSES_BY_CODE = {"job": Cause.JOB, "request": Cause.JOB, "unfinished": Cause.UNFINISHED}

LONGEST_RESTART = 300.0  # a longer gap may be a step of the clock
LONGEST_OUTAGE = 30 * 86400.0  # and one longer than this is taken for one
LONGEST_WAIT = 3600.0  # of a back-off or a hold, beside idle_time


class Downtime(NamedTuple):
    """From the end of the last run to the start of this one, if the system clock is right."""

    now: float
    seconds: float = 0

    def past(self, time: float) -> float:
        """When something happened."""
        believed = 0 <= self.seconds <= LONGEST_OUTAGE
        return min(self.now, time if believed else time + self.seconds)

    def timer(self, time: float) -> float:
        """The start or end of a wait, which must not be cut short by a step of the clock."""
        return time if 0 <= self.seconds <= LONGEST_RESTART else time + self.seconds


def stored_exclusion(exclusion: Exclusion, offset: float) -> list[Any]:
    return [exclusion.user, exclusion.note, exclusion.until and exclusion.until + offset]


def restore_exclusion(stored: Sequence[Any], downtime: Downtime) -> Exclusion:
    user, note, until = stored
    return Exclusion(user, note, until and downtime.timer(until))


def other_exclusions(
    values: Mapping[str, Any], downtime: Downtime
) -> Iterator[tuple[str, Exclusion]]:
    """Those of names that no manager listed, and those that were lost with an earlier state."""
    for name, stored in values.get("unlisted", {}).items():
        yield name, restore_exclusion(stored, downtime)
    for name in values.get("lost_exclusions", ()):
        yield name, Exclusion("", "restored after the state was lost", None)


def lost_maintenance(now: float) -> Maintenance:
    text = "the daemon's state was lost while it was under way"
    return Maintenance(Stage.FAILED, "", "", now, text, unreported=True)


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
    if host.bmc.command_running or getattr(host.phase, "lost", False):
        memory["lost"] = True  # if this record is the last
    if isinstance(host.phase, phases.BmcLost):
        memory["power_lost"] = True
    if host.measured != UNMEASURED:
        memory["watts"] = list(host.measured)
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
        if host.order.despite_drain:
            memory["despite_drain"] = True
    if held := host.maintenance:
        kept = {name: getattr(held, name) for name in _OF_MAINTENANCE}
        memory["maintenance"] = {**kept, "stage": held.stage.value}
    if host.exclusion:
        memory["exclusion"] = stored_exclusion(host.exclusion, offset)
    memory["nodes"] = dict(host.unlisted)
    for node in host.nodes:
        memory["nodes"][node_key(node.manager.name, node.report.name)] = _stored_node(node)
    powered = not host.saves_power
    made = HostRecord(host.name, host.state, host.busy, powered, bool(host.exclusion), memory)
    return made._replace(untimed=True) if host.boot_untimed and host.state is State.ON else made


def gone(name: str) -> HostRecord:
    return HostRecord(name, State.UNKNOWN, False, True, False, {}, gone=True)


def _stored_node(node: Node) -> list[Any]:
    restart = node.awaiting_restart
    awaited = [True, restart.old_start, restart.seen_down] if restart else [False, "", False]
    unsure, foreign = bool(restart and restart.start_unsure), node.foreign_since is not None
    return [*awaited, node.drained_by_us, unsure, foreign]


def restore_node(stored: Sequence[Any]) -> tuple[Optional[Restart], bool, bool]:
    """The restart that was awaited, whether our mark may stand, and whether it was foreign."""
    awaited, old_start, seen_down = stored[:3]
    # The first release did not store these.
    drained, unsure, foreign = all(stored[3:4]), all(stored[4:5]), any(stored[5:])
    return Restart(old_start, seen_down, unsure) if awaited else None, drained, foreign


def restore(saved: HostRecord, group: Group, downtime: Downtime) -> Host:
    memory, now = dict(saved.memory), downtime.now
    stored = memory.get("exclusion", ("", "", None))
    exclusion = restore_exclusion(stored, downtime) if saved.excluded else None
    held = None
    if kept := memory.get("maintenance"):
        held = Maintenance(**{**kept, "stage": Stage(kept["stage"])}, since=now)
    if "reason" not in memory:
        return Host(saved.name, group, now, exclusion=exclusion, maintenance=held)
    values = {name: memory[name] for name in _PLAIN if name in memory}
    values["maintenance"] = held
    values.update(
        (name, downtime.past(memory.get(name, -inf))) for name in ("off_at", "powered_at")
    )
    values["since"] = downtime.past(memory["since"]) if "since" in memory else now
    values["retry_at"] = min(now + LONGEST_WAIT, downtime.timer(memory.get("retry_at", -inf)))
    if abs(downtime.seconds) > LONGEST_WAIT:  # anyone may have been at it
        values["in_our_hands"] = False
    values["measured"] = saved.measured
    values["idle_since"] = now  # jobs may have come and gone unseen
    if "sent_at" in memory:
        is_boot = memory["sent_at"] == memory.get("powered_at")
        memory["sent_at"] = min(now, downtime.timer(memory["sent_at"]))
        if is_boot:
            values["powered_at"] = memory["sent_at"]
    if "beat_work" in memory:
        values["beat"] = Heartbeat(heard=now, work=memory["beat_work"])
    if "hold" in memory:
        cause, text = memory["hold"]
        latest = now + max(LONGEST_WAIT, group.rules.idle_time)
        until = min(latest, downtime.timer(memory["hold_until"]))
        values["hold"] = Hold(HoldCause(cause), text, until)
    if "order" in memory:
        on, reason, user = memory["order"]
        values["order"] = Order(on, Cause.ADMIN, Reason(*reason), user, "despite_drain" in memory)
    values.update(powered=memory["on"], requested_by=memory.get("by", ""), exclusion=exclusion)
    values.update(reason=Reason(*memory["reason"]), unlisted=dict(memory["nodes"]))
    return Host(saved.name, group, phase=_phase(saved.state, memory), **values)


def _phase(state: State, memory: Mapping[str, Any]) -> phases.Phase:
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
    return kind(**{each.name: values[each.name] for each in fields(kind) if each.name in values})
