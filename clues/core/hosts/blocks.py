"""What keeps one host from being switched off."""

from collections.abc import Iterable
from math import inf
from typing import Optional

from clues.base.durations import format_duration
from clues.core.fleet.controls import Block, Controls, by
from clues.core.hosts.host import Host, Stage
from clues.core.managers.state import ManagerState
from clues.model.actions import Reason

# A host that has sent heartbeats and then none for this long may be working unseen.
SILENCE = 300.0


def unsafe_reason(
    controls: Controls, managers: Iterable[ManagerState], own: Iterable[ManagerState]
) -> Optional[Reason]:
    """Why it is unsafe, whoever asks, to power off a host that the `own` managers list."""
    if controls.disk_error:
        return Reason("disk", f"nothing is powered off while saving fails: {controls.disk_error}")
    for manager in managers:
        why = manager.why_stale(controls.clock.now)
        if why and (manager.read_at is None or manager in own):
            return Reason("stale", f"not powered off while {why}")
        if manager.keeps_all_on and manager in own:
            return manager.set_up_warning
    return None


def admins_block(host: Host) -> Optional[Reason]:
    """Why this host is left as it is until an admin says otherwise."""
    if host.in_excluded_file:
        return Reason("excluded", "disabled by the excluded-nodes file")
    if host.exclusion:
        user, note, _ = host.exclusion
        return Reason("excluded", f"disabled{by(user)}: {note}" if note else f"disabled{by(user)}")
    return Reason("quarantined", host.quarantine) if host.quarantine else None


def maintenance_block(host: Host) -> Optional[Reason]:
    held = host.maintenance
    if held and held.stage is Stage.FAILED:
        text = f"closed until `clues enable`, since its maintenance failed: {held.failure}"
        return Reason("maintenance_failed", text)
    return held and Reason("maintenance", f"held for maintenance{by(held.user)}")


def host_block(host: Host) -> Optional[Reason]:
    """Why this host is never switched off automatically."""
    if reason := maintenance_block(host) or admins_block(host):
        return reason
    for node in host.nodes:
        if node.report.needed_on:
            return Reason("needed_on", f"it stays on, since {node.report.needed_on}")
        if not node.report.off_when_idle:
            cause = node.report.held_by or "off_when_idle=n"
            return Reason("keep_on", f"its manager wants it kept on ({cause})")
    if not any(node.report.total_slots for node in host.nodes):
        return Reason("keep_on", "it offers no slots, so it is taken to serve another purpose")
    return None


def idle_block(host: Host, now: float) -> Optional[Block]:
    """What keeps this idle host on, whatever its idle time."""
    if reason := host_block(host):
        return Block(reason, (host.exclusion and host.exclusion.until) or inf)
    if host.hold and now < host.hold.until:
        return Block(Reason(host.hold.cause.value, host.hold.text), host.hold.until)
    least = host.group.rules.min_on_time
    if now < host.powered_at + least:
        text = f"it stays on for min_on_time = {format_duration(least)}"
        return Block(Reason("min_on_time", text), host.powered_at + least)
    if now >= silent_from(host):
        return Block(Reason("silent", "its heartbeats have stopped, and silence is not idle"))
    for node in host.nodes:
        if not node.surely_up:
            state = "down" if node.down else "not back"
            return Block(Reason("partly_down", f"it is {state} in {node.manager.name}"))
    return None


def silent_from(host: Host) -> float:
    return inf if host.beat.heard is None else host.beat.heard + SILENCE
