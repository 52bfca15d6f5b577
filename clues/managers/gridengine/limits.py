"""The limits that no boot can raise: licences, quotas, and caps on users, arrays and PEs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from clues.managers.allowance import Allowance
from clues.managers.gridengine.layouts import Layout, LayoutPlanner
from clues.managers.gridengine.queue import QstatEntry
from clues.managers.gridengine.quotas import QuotaCounter
from clues.managers.gridengine.site import GridEngineSite


class ClusterLimits:
    def __init__(
        self, site: GridEngineSite, planner: LayoutPlanner, running: Sequence[QstatEntry]
    ) -> None:
        self._site, self._planner = site, planner
        self._left = Allowance()
        for name, value in site.cluster.values.items():
            if name in site.complexes and site.complexes[name].counted:
                self._left[name] = site.complexes[name].amount(value.text)
        self._in_use: Counter[str] = Counter()
        for job in running:
            self._in_use.update(_shares(job, job.environment, job.slots))
        self._quota_left: dict[QuotaCounter, float] = {}
        self._counters: dict[int, list[list[QuotaCounter]]] = {}

    def grant(self, job: QstatEntry, layout: Layout, copies: int, throttle: int, keep: bool) -> int:
        """How many copies could start. With `keep`, later jobs cannot have what they take."""
        shares = _shares(job, layout.environment.get("pe_name", ""), layout.slots)
        per_user = int(self._site.scheduler.get("maxujobs", 0))
        for name, limit in zip(shares, (per_user, throttle, layout.environment.get("slots", 0))):
            if limit:
                self._left.setdefault(name, float(limit) - self._in_use[name])
        costs = self._costs(job, layout)
        quotas = [counters for counters in self._quotas(layout) if costs.get(counters[0].resource)]
        for counters in quotas:
            left = sum(self._quota_left[counter] for counter in counters)
            copies = min(copies, int(left / costs[counters[0].resource] + 1e-9))
        copies = (self._left if keep else Allowance(self._left)).grant({**costs, **shares}, copies)
        for counters in quotas if keep else ():
            due = costs[counters[0].resource] * copies
            for counter in counters:
                taken = min(due, self._quota_left[counter])
                self._quota_left[counter] -= taken
                due -= taken
        return copies

    def _costs(self, job: QstatEntry, layout: Layout) -> dict[str, float]:
        """A consumable that is used once on each host is counted for the fewest hosts, one."""
        costs = {kind.name: amount for kind, amount in self._planner.consumption(job, master=True)}
        for kind, amount in self._planner.consumption(job, master=False):
            if kind.consumable == "YES":
                costs[kind.name] = costs.get(kind.name, 0) + amount * (layout.slots - 1)
        return costs | {"slots": layout.slots}

    def _quotas(self, layout: Layout) -> list[list[QuotaCounter]]:
        """For each set and resource that binds the job wherever it runs, its counters.

        Those that are kept for each host are part of the hosts' room instead.
        """
        quotas = self._site.quotas
        if id(layout) not in self._counters and quotas.sets:
            scope, example = layout.groups[0].request.scope, self._planner.rooms.example
            instances = {
                (queue, example[host])
                for group in layout.groups
                for host, option in group.options.items()
                for queue in option.queues
            }
            places = [scope._replace(queues=queue, hosts=host) for queue, host in instances]
            found: dict[tuple[str, str], list[QuotaCounter]] = {}
            for place in sorted(places):
                for counter, limit in quotas.limits(place).items():
                    if not counter.scope.hosts:
                        left = max(0, limit - quotas.used.get(counter, 0))
                        self._quota_left.setdefault(counter, left)
                        key = counter.rule.partition("/")[0], counter.resource
                        found.setdefault(key, []).append(counter)
            binding = (one for one in found.values() if len(one) == len(places))
            self._counters[id(layout)] = [list(dict.fromkeys(one)) for one in binding]
        return self._counters.get(id(layout), [])


def _shares(job: QstatEntry, environment: str, slots: int) -> dict[str, int]:
    """What one task counts against the limits for its user, its job and its environment.

    The keys contain a space, so they cannot clash with the name of a complex.
    """
    return {f"user {job.user}": 1, f"job {job.number}": 1, f"pe {environment}": slots}
