"""Keeps what planning must remember between steps, and works out the demand from it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from clues.base.bitsets import NodeSet, union
from clues.core.fleet.controls import Controls
from clues.core.fleet.view import FleetView
from clues.core.managers.queue import Queue
from clues.core.managers.state import ManagerState
from clues.core.outbox import Outbox
from clues.core.planning import limits
from clues.core.planning.callers import WaitListener
from clues.core.planning.demand import Claim, Demand, Target
from clues.core.planning.emptying import Emptying, EmptyTimes
from clues.core.planning.job_demand import JobDemand
from clues.core.planning.lead_up import LeadUp
from clues.core.planning.lessons import Lessons
from clues.core.planning.limits import CapUsage
from clues.core.policy.adaptive.policy import Adaptive
from clues.core.policy.fixed import Fixed
from clues.core.policy.interface import PowerPolicy
from clues.model.jobs import JobChanges
from clues.model.settings import Policy

POLICIES: dict[str, Callable[[Policy, Any], PowerPolicy]] = {"fixed": Fixed, "adaptive": Adaptive}


class Planner:
    def __init__(
        self, controls: Controls, outbox: Outbox, saved: Mapping[str, Any], on_wait: WaitListener
    ) -> None:
        self._controls, self._outbox, self._on_wait = controls, outbox, on_wait
        self.jobs: dict[str, JobDemand] = {}  # by manager
        self.demand = Demand()  # as it was last worked out
        self._learned = {mode: saved[mode] for mode in POLICIES if mode in saved}
        self._lessons = {name: Lessons(own) for name, own in saved.get("lessons", {}).items()}
        self._mode = controls.settings.policy.mode
        self._policy = POLICIES[self._mode](controls.settings.policy, saved.get(self._mode))
        self._caps_left: object = None  # when the jobs were last placed
        self._emptying = Emptying()
        self.lead_up = LeadUp(controls, outbox, saved)

    def configure(self, managers: Mapping[str, ManagerState]) -> None:
        policy = self._controls.settings.policy
        self._learned.update(self._save_policy())
        self._mode = policy.mode
        self._policy = POLICIES[policy.mode](policy, self._learned.get(policy.mode))
        for name in [name for name in self.jobs if name not in managers]:
            self.jobs.pop(name).callers.dismiss()
        for name, manager in managers.items():
            if name not in self.jobs:
                lessons = self._lessons.setdefault(name, Lessons(()))
                self.jobs[name] = JobDemand(
                    manager, self._controls, self._outbox, self._on_wait, lessons
                )
            self._policy.take_jobs(name, self.jobs[name].queue.jobs, self._controls.clock.wall)
        self.place_afresh()

    def place_afresh(self) -> None:
        self._caps_left = None
        self.lead_up.review_soon()

    def take_jobs(self, manager: str, changes: JobChanges, first_read: bool) -> None:
        self._policy.take_jobs(manager, changes, self._controls.clock.wall)
        self.jobs[manager].take_jobs(changes, first_read)
        self._emptying.take_jobs(manager, changes)

    def take_unseen_jobs(self, hosts: NodeSet) -> None:
        self._policy.take_unseen_jobs(hosts, self._controls.clock.wall)

    def _queues(self) -> dict[str, Queue]:
        return {name: jobs.queue for name, jobs in self.jobs.items()}

    def empty_times(self, view: FleetView) -> EmptyTimes:
        return self._emptying.times(view, self._queues())

    def prepare_for_sheds(self, view: FleetView) -> None:
        """This may bring a shed's cap into force, which the view then lacks."""
        managers = {name: jobs.manager for name, jobs in self.jobs.items()}
        self.lead_up.review(view, managers, self._queues(), self._emptying)

    def work_out_demand(self, view: FleetView) -> Demand:
        claims, claimed = self._place(view)
        have_slots = view.layout.have_slots
        free = view.hosts.free(claimed) & have_slots
        pools = self._policy.spare_targets(view, free, self._controls.clock.wall)
        # Pools whose spares are counted together each bring the same target.
        distinct = {(each.counted, each.boot, each.keep): each for each in pools if each.keep}
        targets = [
            Target(each.counted & have_slots, each.boot, each.keep, each.why_keep)
            for each in distinct.values()
        ]
        for name, nodes, spares_only, why in self._controls.calendar.floors:
            hosts = next(scope.hosts for scope in view.layout.scopes if scope.name == name)
            if spares_only:
                hosts &= have_slots
            targets.append(Target(hosts, nodes, nodes, why, spares_only))
        guessed_wrong = union(jobs.guessed_wrong for jobs in self.jobs.values())
        self.demand = Demand(
            claims, claimed, pools, targets, guessed_wrong, partial(self.empty_times, view)
        )
        return self.demand

    def _place(self, view: FleetView) -> tuple[list[Claim], NodeSet]:
        budget = limits.budget(view, CapUsage.BUSY)
        stale = [jobs.catch_up(view) for jobs in self.jobs.values()]
        if any(stale) or budget != self._caps_left:
            self._caps_left = budget.copy()
            # They share the budget, as caps count every host. The oldest turn goes first and
            # alone: two would each close the hosts that the other counts on.
            now, turn_taken = self._controls.clock.now, False
            for jobs in sorted(self.jobs.values(), key=lambda each: each.turns.rank(now)):
                jobs.place_all(view, budget, may_take_turn=not turn_taken)
                turn_taken |= jobs.turns.begins_at <= now
        claims, claimed = [], 0
        for jobs in self.jobs.values():
            jobs.place_new_requests()
            claims += jobs.claims
            claimed |= jobs.claimed_hosts
        return claims, claimed

    def next_wake(self) -> float:
        """When the passing of time alone may change the demand."""
        wake = self._controls.calendar.expires
        wake = min(wake, self._controls.sheds.expires, self.lead_up.review_at)
        for target in self.demand.pools:
            wake = min(wake, target.again_at)
        wake = min(self._controls.clock.steady(wake), self.lead_up.reservations.next_wake())
        for jobs in self.jobs.values():
            wake = min(wake, jobs.next_wake())
        return wake

    def save(self) -> dict[str, Any]:
        lessons = {name: self._lessons[name].save() for name in self.jobs}
        return {**self._save_policy(), "lessons": lessons}

    def _save_policy(self) -> dict[str, Any]:
        learned = self._policy.save()
        return {} if learned is None else {self._mode: learned}
