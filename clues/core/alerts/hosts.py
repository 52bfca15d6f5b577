"""What can be wrong with one host. A trouble lasts through our retries, until the host is well."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import Optional

from clues.core.alerts.trouble import Subject, Trouble, Troubles, named
from clues.core.hosts.host import UNDRAIN_TRIES, Hold, HoldCause, Host
from clues.core.hosts.phases import BmcLost, Down, Stopping
from clues.model.alerts import AlertCode
from clues.model.nodes import State

BMC_PATIENCE = 300.0  # or boot_timeout, if that is shorter; a BMC may be restarting
DRAIN_PATIENCE = 3  # times poweroff_timeout, which allows for a few more tries
UNTRIED_TIME = 3600.0  # after a failed shutdown could have been tried again, and was not
MOST_CAUSES = 3  # that one alert spells out

HEADLINES = {
    AlertCode.BOOT_FAILED: "{} failed to boot",
    AlertCode.QUARANTINED: "clues has given up on {}",
    AlertCode.SHUTDOWN_FAILED: "{} failed to shut down",
    AlertCode.DRAIN_FAILED: "{} cannot be drained for a shutdown",
    AlertCode.RESUME_FAILED: "{} cannot be put back in service",
    AlertCode.NODE_HUNG: "{} went down and did not recover",
    AlertCode.NODE_UNKNOWN: "the state of {} is unknown",
    AlertCode.BMC_LOST: "the BMC of {} does not answer",
    AlertCode.CANNOT_BOOT: "{} could not be booted, and will not be powered off",
    AlertCode.MAINTENANCE_FAILED: "the maintenance of {} failed",
}


def troubles_of(host: Host, now: float, dry_run: bool) -> Troubles:
    found: dict[AlertCode, Trouble] = {}
    unsettled: list[AlertCode] = []
    if host.maintenance and host.maintenance.failure:
        found[AlertCode.MAINTENANCE_FAILED] = Trouble(host.maintenance.failure, now)
    # Whoever disables a node, or drains it in its manager, has taken charge of it.
    if not (host.excluded or host.state is State.OFFLINE):
        found.update(_of_switching(host, now, dry_run))
        if not host.maintenance:  # the admin's command may reboot it, and its BMC too
            found.update(_of_silence(host, now))
        unsettled += _not_proved_well(host, now)
    troubles: Troubles = {Subject(code, host.name): None for code in unsettled}
    return troubles | {Subject(code, host.name): each for code, each in found.items()}


def lapses_at(host: Host) -> float:
    """When a failed drain or shutdown stops needing a person, unless it is tried again.

    A spare or a busy host may never be switched off again, so no success would end its alert.
    """
    hold = host.hold
    if not hold or hold.cause not in (HoldCause.DRAIN_FAILED, HoldCause.POWEROFF_FAILED):
        return inf
    return inf if host.quarantine else hold.until + host.group.rules.idle_time + UNTRIED_TIME


def _recent_hold(host: Host, now: float) -> Optional[Hold]:
    return host.hold if now < lapses_at(host) else None


def _of_switching(host: Host, now: float, dry_run: bool) -> Iterator[tuple[AlertCode, Trouble]]:
    hold, phase = _recent_hold(host, now), host.phase
    if host.state is State.FAILED:
        yield AlertCode.BOOT_FAILED, Trouble(host.fault or host.reason.text, now)
    elif host.failures and host.fault:  # it is being tried again already
        yield AlertCode.BOOT_FAILED, Trouble(host.fault, now)
    if host.quarantine:
        yield AlertCode.QUARANTINED, Trouble(host.quarantine, now)
    if isinstance(phase, Stopping) and phase.unconfirmed:
        yield AlertCode.SHUTDOWN_FAILED, Trouble(host.reason.text, now)
    elif hold and hold.cause is HoldCause.POWEROFF_FAILED:
        yield AlertCode.SHUTDOWN_FAILED, Trouble(hold.text, now)
    elif hold and _cannot_be_drained(host, hold):
        due = now + DRAIN_PATIENCE * host.group.rules.poweroff_timeout
        yield AlertCode.DRAIN_FAILED, Trouble(hold.text, due)
    # A dry run is where a site starts, before its power scripts are in place.
    if host.way_back.problem and not dry_run:
        yield AlertCode.CANNOT_BOOT, Trouble(host.way_back.problem, now)
    for node in host.nodes:
        if node.tries > UNDRAIN_TRIES and node.drained_by_us and _should_take_jobs(host):
            cause = node.script_error or "it still shows our drain"
            yield AlertCode.RESUME_FAILED, Trouble(f"{node.manager.name}: {cause}", now)


def _cannot_be_drained(host: Host, hold: Hold) -> bool:
    """A failure that came before its last job says nothing of the next try."""
    idle_ever_since = not host.busy and host.idle_since < hold.until
    return hold.cause is HoldCause.DRAIN_FAILED and idle_ever_since


def _of_silence(host: Host, now: float) -> Iterator[tuple[AlertCode, Trouble]]:
    boot_timeout = host.group.rules.boot_timeout  # someone may be rebooting it
    if isinstance(host.phase, BmcLost):
        a_boot_has_failed = bool(host.fault)
        due = now if a_boot_has_failed else now + min(BMC_PATIENCE, boot_timeout)
        yield AlertCode.BMC_LOST, Trouble(host.bmc.error or host.reason.text, due)
    elif host.state is State.UNKNOWN:
        yield AlertCode.NODE_UNKNOWN, Trouble(host.reason.text, host.since + boot_timeout)
    elif isinstance(host.phase, Down) and not (host.spared or host.failures):
        yield AlertCode.NODE_HUNG, Trouble(host.reason.text, host.since + boot_timeout)


def _not_proved_well(host: Host, now: float) -> Iterator[AlertCode]:
    """The alerts that stay open in this state, although it would not begin them."""
    state, hold = host.state, _recent_hold(host, now)
    is_to_boot = host.order is not None and host.order.on  # as in a power cycle
    if host.failures or state is State.BOOTING:
        yield AlertCode.BOOT_FAILED
    if state is State.BOOTING:
        yield AlertCode.BMC_LOST
    if state is not State.ON and (state is not State.OFF or is_to_boot):
        yield AlertCode.NODE_HUNG
    if state is State.STOPPING:
        yield AlertCode.SHUTDOWN_FAILED
    if hold and hold.cause is HoldCause.DRAIN_FAILED:
        yield AlertCode.DRAIN_FAILED
    if host.way_back.asking:
        yield AlertCode.CANNOT_BOOT
    if state is not State.ON or any(node.drained_by_us for node in host.nodes):
        yield AlertCode.RESUME_FAILED


def _should_take_jobs(host: Host) -> bool:
    return host.state is State.ON and not (host.over_cap or host.spared or host.maintenance)


def sentence(code: AlertCode, troubles: Mapping[str, Trouble]) -> str:
    """For the hosts that have one trouble together, by name."""
    by_cause: dict[str, list[str]] = {}
    for name, trouble in troubles.items():
        by_cause.setdefault(trouble.text, []).append(name)
    causes = list(by_cause)[:MOST_CAUSES]
    if len(by_cause) > 1:
        causes = [f"{named(by_cause[cause])}: {cause}" for cause in causes]
    if len(by_cause) > MOST_CAUSES:
        causes.append("`clues why NODE` explains the others")
    return f"{HEADLINES[code].format(named(troubles))}: {'; '.join(causes)}"
