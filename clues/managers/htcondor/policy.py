"""The pool's settings under which a job fares worse while machines are off.

The negotiator prefers an idle slot to preemption, but it sees no slot of a machine that is off.
It also works out group quotas from the slots that it sees, and fills a startd that has restarted.
"""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any, Optional

from clues.managers import plugin_io
from clues.managers.htcondor.expressions import terms
from clues.managers.htcondor.machines import Ad, CondorMachine
from clues.managers.memory import ANSWER_LIFE, remembered

DaemonSettings = Mapping[str, str]  # with names and values in lower case

_PATTERN = "PREEMPTION|^GROUP_|QUOTA|SLOT_CONSTRAINT"
_PATIENCE = "4"  # seconds; a negotiator answers nobody during its cycle
_YEAR = 365 * 86400  # a retirement time that no job outlasts
_NO_PREEMPTION = "set NEGOTIATOR_CONSIDER_PREEMPTION = False"
_BY_RANK = (
    "a job that their RANK prefers would preempt another instead of waiting for a boot. "
    f"To save power, unset RANK there, or {_NO_PREEMPTION}"
)
_REFUGE = (
    "jobs would otherwise all go to the machines on which RANK may preempt them. "
    f"To save power, unset RANK there, or {_NO_PREEMPTION}"
)
_OPEN_AT_RESTART = (
    "a drain ends when the startd restarts, and a job could start before clues drains it again. "
    "On the central manager, set NEGOTIATOR_SLOT_CONSTRAINT = time() - DaemonStartTime > 60, "
    "run condor_reconfig, and try again in a minute"
)


def slot_policy(machine: CondorMachine) -> dict[str, object]:
    """What decides whether jobs there can be preempted, for the machine's record."""
    slots = machine.parents
    schedulers = {str(ad.get("dedicatedscheduler", "")).partition("@")[2] for ad in slots}
    return {
        # A constant arrives as a number, and anything else as the text of the expression.
        "ranks": any(isinstance(ad.get("rank"), str) for ad in slots),
        "retires": all(_retirement_time(ad) >= _YEAR for ad in slots),
        "dedicated_to": sorted(schedulers - {""}),
    }


def _retirement_time(ad: Ad) -> float:
    """The time if it is a number or a product of numbers, which holds for every job. Else 0."""
    text = re.sub(r"^/Expr|/$|[() ]", "", str(ad.get("maxjobretirementtime")))
    try:
        return prod(map(float, text.split("*")))
    except ValueError:
        return 0


@dataclass
class PoolPolicy:
    negotiators: list[DaemonSettings]  # empty until one has answered
    schedds: Mapping[str, DaemonSettings]
    held_back: str  # a group whose quota grows with the pool, and that has a job waiting
    ranking: list[Mapping[str, Any]]  # a machine of each sort that has a RANK

    def why_needed_on(self, record: Mapping[str, Any]) -> Optional[str]:
        """Why this machine must be on, and the way out."""
        for settings in self.negotiators:
            if cause := _preemption(settings, record):
                return cause
            if any(_preemption(settings, other) == _BY_RANK for other in self.ranking):
                return _REFUGE
        for name in record.get("dedicated_to", ()):
            settings = self.schedds.get(name, {})
            rule = settings.get("schedd_preemption_requirements")
            if rule and settings.get("schedd_preemption_rank") and not _never(rule):
                return (
                    "a parallel job would preempt another instead of waiting for a boot. "
                    f"To save power, unset SCHEDD_PREEMPTION_REQUIREMENTS on {name}"
                )
        if self.held_back:
            return (
                f"a job of {self.held_back} waits, and its quota shrinks while machines are off. "
                "To save power, set GROUP_ACCEPT_SURPLUS = True, or use static quotas with "
                "NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION = True"
            )
        return None

    def why_open_at_restart(self) -> Optional[str]:
        """None if every negotiator passes over a startd that has only just started."""
        rules = [each.get("negotiator_slot_constraint", "") for each in self.negotiators]
        guarded = rules and all("daemonstarttime" in rule for rule in rules)
        return None if guarded else _OPEN_AT_RESTART


def _preemption(settings: DaemonSettings, record: Mapping[str, Any]) -> Optional[str]:
    if _never(settings.get("negotiator_consider_preemption", "")):
        return None
    # With early preemption the new job is tied to the slot, and waits out the old one.
    if record.get("retires") and _never(settings.get("negotiator_consider_early_preemption", "")):
        return None
    if not _never(settings.get("preemption_requirements", "")):  # unset, it allows all
        return (
            "a job would preempt another user's instead of waiting for a boot. "
            f"To save power, set PREEMPTION_REQUIREMENTS = False, or {_NO_PREEMPTION}"
        )
    if record.get("ranks"):
        return _BY_RANK
    return None


def _never(expression: str) -> bool:
    return any(term in ("false", "0") for term in terms(expression))


def _shrinking_groups(settings: DaemonSettings) -> Iterable[str]:
    """The groups that cannot go beyond a quota which depends on the size of the pool."""
    scaled = _never(settings.get("negotiator_allow_quota_oversubscription", ""))
    for group in settings.get("group_names", "").replace(",", " ").split():
        ways_beyond = (
            settings.get(f"{name}_{group}") or settings.get(name) or "false"
            for name in ("group_accept_surplus", "group_autoregroup")
        )
        static, dynamic = (settings.get(f"group_quota_{kind}{group}") for kind in ("", "dynamic_"))
        if (scaled if static else dynamic) and all(map(_never, ways_beyond)):
            yield group


def note_waiting_groups(accounts: Iterable[str]) -> None:
    """jobinfo tells nodeinfo which groups wait for a quota, from their jobs' AccountingGroup."""
    with remembered("policy") as known:
        negotiators = known.get("negotiator", {}).values()
        groups = {group for _, settings in negotiators for group in _shrinking_groups(settings)}
        names = {f"{account.lower()}." for account in accounts}
        known["waiting"] = sorted(g for g in groups if any(n.startswith(f"{g}.") for n in names))


def read_policy(records: Collection[Mapping[str, Any]]) -> PoolPolicy:
    dedicated = {name for record in records for name in record.get("dedicated_to", ())}
    with remembered("policy") as known:
        negotiators, schedds = (known.setdefault(kind, {}) for kind in ("negotiator", "schedd"))
        # While the collector lists none, as after its restart, the last answers hold.
        listed = plugin_io.run("condor_status", "-negotiator", "-af", "Name").split()
        _renew(negotiators, "-negotiator", listed or list(negotiators))
        _renew(schedds, "-schedd", sorted(dedicated))
        return PoolPolicy(
            [settings for _, settings in negotiators.values()],
            {name: settings for name, (_, settings) in schedds.items()},
            next(iter(known.get("waiting", ())), ""),
            list({bool(one.get("retires")): one for one in records if one.get("ranks")}.values()),
        )


def _renew(known: dict[str, Any], kind: str, names: list[str]) -> None:
    """Asks each daemon once a minute. One that does not answer keeps its last settings."""
    for name in known.keys() - names:
        del known[name]
    now = time.time()
    for name in names:
        if name in known:
            if 0 <= now - known[name][0] < ANSWER_LIFE:
                continue
            known[name][0] = now
        query = ("condor_config_val", "-name", name, kind, "-expand", "-dump", _PATTERN)
        with suppress(plugin_io.CommandError):
            dump = plugin_io.run("timeout", _PATIENCE, *query).lower()
            if settings := dict(re.findall(r"^([\w.]+) = ?(.*)$", dump, re.MULTILINE)):
                known[name] = [now, settings]
