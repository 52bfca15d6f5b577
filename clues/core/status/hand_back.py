"""How far `clues resume --all-on` has come: which hosts are not yet back in service, and why."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Optional

from clues.base.nodelist import fold
from clues.core.fleet.caps import Cap, caps_of
from clues.core.hosts import blocks
from clues.core.hosts.host import Host, Node, Stage
from clues.core.hosts.phases import BmcLost, Down, Offline, On, Unclear
from clues.core.planning import limits
from clues.core.status.hosts import outlook
from clues.core.status.snapshot import Snapshot
from clues.model.actions import Reason
from clues.model.nodes import SWITCHING, Power, State

_NEEDS_A_REBOOT = "it is on, but its scheduler takes it back only after a reboot"


class Obstacle(NamedTuple):
    """With a `remedy`, it needs a person. Without one, waiting may be enough."""

    code: str
    reason: str
    remedy: str = ""


def hand_back(snapshot: Snapshot) -> dict[str, Any]:
    """The cluster is back once `waiting` and `left` are both empty.

    `drained` has the hosts that are out of service by someone else's doing alone.
    """
    table, controls = snapshot.table, snapshot.view.controls
    hosts = [host for host in table.hosts.values() if host.nodes]
    held = [host for host in hosts if not _is_in_service(host)]
    caps = _caps_in_the_way(snapshot)
    names: dict[Obstacle, list[str]] = {each: [] for each in _beside_hosts(snapshot)}
    for host in held:
        names.setdefault(_obstacle(snapshot, host, caps), []).append(host.name)
    rows = [{"nodes": fold(nodes), **each._asdict()} for each, nodes in names.items()]
    return {
        "mode": controls.mode.value,
        "dry_run": controls.dry_run,
        "total": len(hosts),
        "in_service": len(hosts) - len(held),
        "asleep": fold(host.name for host in held if _is_ours(host)),
        "waiting": [row for row in rows if not row["remedy"]],
        "left": [row for row in rows if row["remedy"] and row["code"] != "offline"],
        "drained": [row for row in rows if row["code"] == "offline"],
        "patience": _patience(snapshot),
        "doubt": _cause_of(controls.doubt),
    }


def _cause_of(doubt: str) -> str:
    """The advice around it is for a daemon that is to go on switching nodes."""
    return doubt.removeprefix("nothing is powered off, since ").partition(". Disable again")[0]


def _is_closed(node: Node) -> bool:
    return node.drained_by_us or node.report.drained or node.report.hidden


def _is_in_service(host: Host) -> bool:
    if not isinstance(host.phase, On) or host.order or host.over_cap or host.maintenance:
        return False
    return all(
        node.surely_up and node.report_is_fresh and not (_is_closed(node) or node.suspended)
        for node in host.nodes
    )


def _is_ours(host: Host) -> bool:
    """Whether we have switched it off or closed it. A plugin may have no drain to show for that."""
    return any(map(_is_closed, host.nodes)) or (not host.powered and host.off_at > host.powered_at)


def _beside_hosts(snapshot: Snapshot) -> Iterator[Obstacle]:
    table, reservations = snapshot.table, snapshot.planner.lead_up.reservations
    if not table.managers:
        remedy = "put its section, such as [manager slurm], back, and run `clues reload`"
        yield Obstacle("no_manager", "the configuration names no manager", remedy)
    for manager in table.managers.values():
        why = manager.why_stale(table.clock.now)
        if manager.nodes_unreadable(table.clock.now):
            yield Obstacle("stale", f"{why}: {manager.error}" if manager.error else why)
        elif manager.read_at is None:
            yield Obstacle("unread", why)
    for name in reservations.standing:
        text = f"{name[0]} still has our reservation for {name[1]}"
        error = reservations.errors.get(name)
        yield Obstacle("reserved", f"{text}: {error}" if error else text)


def _caps_in_the_way(snapshot: Snapshot) -> dict[str, Obstacle]:
    """For each rating of which no further host may be switched on."""
    view, found = snapshot.view, {}
    for rating in view.layout.ratings:
        caps = (cap for cap in view.layout.caps if cap.covers(rating))
        for cap, limit in zip(caps, limits.caps_on_boots(view, rating)):
            if limit.room < 1:
                found[rating.name] = _capped(snapshot, cap)
    return found


def _capped(snapshot: Snapshot, cap: Cap) -> Obstacle:
    sheds = snapshot.view.controls.sheds.in_force
    if any(cap in caps_of(cut) for cut in sheds if not cut.schedule):
        return Obstacle("shed", cap.reason.text, "wait until the shed is over, or add --force")
    remedy = "take that limit out of the configuration, and run `clues reload` if the daemon is up"
    return Obstacle("cap", cap.reason.text, remedy)


def _obstacle(snapshot: Snapshot, host: Host, caps: dict[str, Obstacle]) -> Obstacle:
    if snapshot.view.controls.dry_run and not isinstance(host.phase, Offline):
        if _is_ours(host):
            return Obstacle("dry_run", "a dry run boots nothing")
        reason = f"it is {host.state.value}, which is not clues' doing"
        return Obstacle("dry_run", reason, "bring it up yourself: a dry run leaves it alone")
    if host.state in SWITCHING:
        return Obstacle(host.state.value, _under_way(snapshot, host))
    if host.order:
        return Obstacle(*host.order.reason)
    if held := blocks.maintenance_block(host):
        # The engine lets go of the host, or fails it, a minute after `clues maintain` has gone.
        failed = host.maintenance and host.maintenance.stage is Stage.FAILED
        return Obstacle(*held, "repair it, and add --force, which opens it" if failed else "")
    if final := _needs_a_person(snapshot, host):
        return final
    rating = snapshot.view.layout.rating_of(host.number).name
    if rating in caps and not (host.powered or snapshot.view.hosts.needed_on >> host.number & 1):
        return caps[rating]
    return Obstacle(*_awaited(snapshot, host))


def _under_way(snapshot: Snapshot, host: Host) -> str:
    if host.state is not State.BOOTING:
        return "it has to finish shutting down first"
    reason = outlook(snapshot, host, None).reason
    return reason.text if host.not_ready or host.ready.error else "booting"


def _needs_a_person(snapshot: Snapshot, host: Host) -> Optional[Obstacle]:
    phase, now = host.phase, snapshot.table.clock.now
    if isinstance(phase, Offline):
        return _drained_by_another(host)
    if isinstance(phase, On) and not host.spared:
        if now < host.since + host.group.rules.boot_timeout:
            return None
        down = next((node.manager.name for node in host.nodes if node.down), "")
        remedy = f"start its {down} service"
        return Obstacle("down", f"it is on, but down in {down}", remedy) if down else None
    if block := blocks.admins_block(host):
        if host.in_excluded_file:
            remedy = "take it out of that file, and run `clues reload` if the daemon is up"
            return Obstacle("excluded_in_file", block.text, remedy)
        remedy = "add --force, which enables and boots it"
        return Obstacle(*block, remedy if host.excluded else f"repair it, and {remedy}")
    if unfinished := _kept_from_rebooting(snapshot, host):
        return unfinished
    # Such a host gets as long as a boot may take, since someone may be rebooting it.
    overdue = now >= host.since + host.group.rules.boot_timeout
    if overdue and isinstance(phase, Unclear) and host.nodes[0].manager.read_at is not None:
        return Obstacle("unknown", host.reason.text, "see what its manager shows for it")
    if overdue and isinstance(phase, (Down, BmcLost)) and host.bmc.power is not None:
        return Obstacle(host.state.value, host.reason.text, "look at the machine and its BMC")
    return None


def _drained_by_another(host: Host) -> Obstacle:
    """That drain is not ours to lift, so the host holds us up only for what we have done to it."""
    reason, resume = host.reason.text, "resume it in its manager once it is fit for jobs"
    if any(node.report.drained or node.report.hidden for node in host.nodes):
        text = f"{reason}, and a drain of clues stands too"
        return Obstacle("drained_twice", text, resume)
    if host.powered:
        return Obstacle("offline", reason, resume)
    if host.off_at > host.powered_at:
        remedy = f"{resume}, or add --force, which leaves it drained and off"
        return Obstacle("drained_asleep", f"{reason}, and clues has switched it off", remedy)
    return Obstacle("offline", f"{reason}, and it is off", f"switch it on, and {resume}")


def _kept_from_rebooting(snapshot: Snapshot, host: Host) -> Optional[Obstacle]:
    """Its scheduler has it asleep, but it is still on, and an admin may want it left alone."""
    controls = snapshot.view.controls
    still_on = host.powered and host.bmc.power in (Power.ON, Power.UNREADABLE)
    if not (still_on and isinstance(host.phase, (On, Down)) and controls.wishes_in_doubt):
        return None
    if not any(node.suspended and not node.report.wanted for node in host.nodes):
        return None
    if controls.doubt:
        reason = f"{_NEEDS_A_REBOOT}, and a `clues disable` for it may have been lost"
        return Obstacle("wishes_lost", reason, "add --force, which reboots it")
    return Obstacle("slip", _NEEDS_A_REBOOT, controls.slips)


def _awaited(snapshot: Snapshot, host: Host) -> Reason:
    if not isinstance(host.phase, On):
        return outlook(snapshot, host, None).reason
    if any(node.foreign_since is not None for node in host.nodes):
        return outlook(snapshot, host, None).reason
    if host.spared:
        return Reason("suspended", _NEEDS_A_REBOOT)
    error = next(filter(None, (node.script_error for node in host.nodes)), "")
    text = "it is up, and is being opened to jobs"
    return Reason("opening", f"{text}: {error}" if error else text)


def _patience(snapshot: Snapshot) -> float:
    """Seconds in which some host comes back, unless something is wrong.

    The worst that one may need is to be watched under a drain that we have no record of, or to
    finish a shutdown, and then to rest, fail a boot and make another.
    """
    settings = snapshot.view.controls.settings
    reading = max((m.poll_interval + m.command_timeout for m in settings.managers), default=0)
    if not snapshot.table.all_listed:
        return 2 * reading
    rules = (group.rules for group in settings.all_groups)
    return reading + max(
        4 * r.poweroff_timeout + r.min_off_time + 2 * r.boot_timeout for r in rules
    )
