"""One manager's queued and announced jobs: placed in order, and the nodes that each claims."""

from functools import partial
from math import inf
from operator import itemgetter
from typing import Optional, Union

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.fleet.controls import Controls
from clues.core.fleet.view import FleetView, NodeView
from clues.core.managers.queue import JobGroup, Queue
from clues.core.managers.state import ManagerState
from clues.core.outbox import Outbox
from clues.core.placement.budget import Budget
from clues.core.placement.capacity import FreeCapacity, Placed
from clues.core.placement.classes import Tier
from clues.core.placement.empty_cluster import EmptyCluster
from clues.core.placement.matching import Matcher
from clues.core.planning import limits
from clues.core.planning.callers import READY, Callers, WaitListener
from clues.core.planning.demand import Claim
from clues.core.planning.guesses import Guesser
from clues.core.planning.habits import Habits
from clues.core.planning.kinds import NodeKinds
from clues.core.planning.lessons import Lessons
from clues.core.planning.limits import CapUsage
from clues.core.planning.requests import Request, Requests
from clues.core.planning.stalls import Stalls
from clues.core.planning.turns import Turn, Turns, place_turn
from clues.core.planning.widening import Widening
from clues.model.actions import Code, Reason
from clues.model.events import Announce
from clues.model.jobs import Job, JobChanges, JobState, Shape

# Where a queue has more shapes than this, the later ones are placed only if they could use an
# empty node. The others change no decision to switch, and only take gaps on busy nodes.
DEPTH = 500
# The shapes after so many claims wait for their turn until some of those jobs have started.
MOST_CLAIMS = 2000
# Between reads, placing a large queue is followed by a rest: a second for so many comparisons of
# a shape with a node class. Placing then takes about a tenth of the engine's time at most.
COMPARISONS_A_SECOND = 250_000
LONGEST_PAUSE = 5.0
TURN_DEPTH = 50  # only the oldest shapes can take a turn under a cap


class JobDemand:
    def __init__(
        self,
        manager: ManagerState,
        controls: Controls,
        outbox: Outbox,
        on_wait: WaitListener,
        lessons: Lessons,
    ) -> None:
        self.manager, self._controls, self._clock = manager, controls, controls.clock
        self._on_wait, self.lessons = on_wait, lessons
        self.queue = Queue()
        self.requests = Requests()
        self._habits = Habits(self._clock.now)
        self.callers = Callers(manager, controls, outbox, self.requests, self.queue, on_wait)
        self.stalls = Stalls(manager, controls, outbox, self.queue, lessons, self._place_again)
        kinds = NodeKinds(manager.name)
        self._guesser = Guesser(manager.name, self.stalls, lessons, kinds)
        self.turns = Turns(manager, self.queue, kinds)
        self.claims: list[Claim] = []  # in order of service
        self.claimed_hosts: NodeSet = 0
        self.guessed_wrong: NodeSet = 0  # as in `Demand`
        self._claimed: NodeSet = 0  # nodes
        self._nodes = NodeView(Matcher(), {}, {}, 0)  # as they were last shown
        self._matcher_version = 0
        self.sees_all = False  # its scheduler calls for nodes, and no cap hides any from it
        self._left = FreeCapacity({}, Budget())  # by the claims
        self._empty_left: Optional[FreeCapacity] = None  # its empty nodes, until the next claim
        self._new: list[Request] = []
        self._worked: NodeSet = 0  # hosts, since the callers' habits were last reviewed
        self._stale = True  # the claims must be worked out afresh
        self._stale_after_rest = False  # or that can wait until `_rested_at`
        self._rested_at = -inf
        self._place_at = inf  # when a begin time, a stall or a back-off next matters
        self._empty_cluster = self._nodes.when_empty(Budget())

    def job(self, job_id: str) -> Optional[Job]:
        stand_in = self.requests.standing_in.get(job_id)
        return stand_in.job if stand_in else self.queue.jobs.get(job_id)

    def next_wake(self) -> float:
        if self.queue.changed:
            return self._clock.now
        wake = min(self._place_at, self.requests.sweep_at)
        if self._stale_after_rest:
            wake = min(wake, self._rested_at)
        return min(wake, self.callers.answer_at) if self.requests.waiting else wake

    def _anything_to_place(self) -> bool:
        return bool(self.requests) or any(map(self._claims_at_all, self.queue.groups.values()))

    def _claims_at_all(self, group: JobGroup) -> bool:
        return self._boots_for(group) or not (self.sees_all or group.reservation)

    def _boots_for(self, group: JobGroup) -> bool:
        """A scheduler that sees sleeping nodes calls for them itself, but not ahead of time."""
        return not self.manager.sleeping.picks_nodes or self._clock.wall < self._boots_until(group)

    def _boots_until(self, group: JobGroup) -> float:
        """A reservation's nodes are up for its start, and sleep again if they are not used."""
        settings = self._controls.settings
        unused_for = max(settings.default_group.rules.idle_time, settings.policy.booking_time)
        return group.not_before + (unused_for if group.reservation else 0)

    # What comes in

    def take_jobs(self, changes: JobChanges, first_read: bool) -> None:
        queue, requests, now = self.queue, self.requests, self._clock.now
        stall_time = self._controls.settings.policy.stall_time
        waits: dict[str, tuple[Shape, float, NodeSet]] = {}
        for job_id, job in changes.items():
            if job_id in requests.standing_in:  # from now on the queue speaks for that request
                self.callers.end(requests.standing_in[job_id], Code.GO, READY)
            old = queue.jobs.get(job_id)
            if job and not (old or first_read) and requests and job.state is not JobState.OTHER:
                self._stale = True
                if requests.hand_over(job, partial(self._runs_on, job.shape)):
                    continue
            group = queue.group_of(job_id)
            if old:
                self.stalls.starts.note(group, old, job, now)
            if job and job.state is JobState.RUNNING and not (old and old.state is job.state):
                self.turns.note_start(job, (old or job).time, now)
            waited = queue.update(job_id, job, now, stall_time)
            if waited and (known := job or old):
                waits[job_id] = known.shape, waited, group.claimed if group else 0
        for widened, waited in self.stalls.take_starts():
            waits[widened.id] = widened.shape, waited + waits.get(widened.id, (None, 0))[1], 0
        for job_id, (shape, waited, planned) in waits.items():
            self._on_wait(self.manager.name, job_id, shape, waited, planned)

    def _runs_on(self, shape: Shape, nodes: NodeSet) -> bool:
        capacity = FreeCapacity(self._nodes.classes_when_empty, Budget())
        return capacity.place(shape, 1, self._nodes.matcher.choices(shape), nodes).jobs > 0

    def announce(self, event: Announce) -> None:
        request = Request(event.ticket, event.shape, event.caller, self._clock.now)
        if not event.wait:
            noted = Reason("noted", "noted; nodes boot if it needs them")
            self.callers.release(request, Code.GO, noted)
        if not self._anything_to_place():
            self._stale = True
        self.requests.waiting[request] = None
        self._new.append(request)

    def hang_up(self, ticket: int) -> None:
        if self.callers.hang_up(ticket):
            self._stale_after_rest = True  # thousands may hang up together

    # Placing

    def catch_up(self, view: FleetView) -> bool:
        """Take in the view and the passing of time. Returns whether the claims are out of date."""
        now, requests = self._clock.now, self.requests
        old, self._nodes = self._nodes, view.nodes[self.manager.name]
        nodes, stale = self._nodes, self._stale or self.queue.changed or now >= self._place_at
        stale |= self._follow_habits(view.hosts.busy)
        stale |= self.stalls.weigh_evidence(nodes, view.hosts.busy)
        hidden = (
            view.hosts.over_cap and nodes.nodes_on(view.hosts.over_cap) & nodes.matcher.listed()
        )
        sees_all = self.manager.sleeping.picks_nodes and not hidden
        if sees_all != self.sees_all:
            self.sees_all, stale = sees_all, True
        if now >= requests.sweep_at:
            requests.sweep(now, self._controls.settings.policy.booking_time)
            self._stale_after_rest = True
        if nodes.matcher.version != self._matcher_version:
            self._matcher_version, stale = nodes.matcher.version, True
        if nodes is not old and not stale and self._anything_to_place() and nodes != old:
            self._stale_after_rest, stale = True, self.manager.read_at == now
        if self._stale_after_rest and not stale:
            # A new request that finds no room cuts the rest short: a node may have come up.
            fits = (self._left.suits(r.shape, nodes.matcher.choices(r.shape)) for r in self._new)
            return now >= self._rested_at or not all(fits)
        return stale

    def _follow_habits(self, busy: NodeSet) -> bool:
        """Returns whether a period has ended, which may change the nodes that callers can have."""
        if newly_busy := busy & ~self._worked:
            self._worked |= newly_busy
            self._habits.note_work(self._nodes.nodes_on(newly_busy))
        if not self.requests or self._clock.now < self._habits.review_at:
            return False
        worked, self._worked = self._nodes.nodes_on(self._worked), busy
        for caller, nodes in self._habits.review(self._clock.now, worked).items():
            self.callers.report_held_back(caller, nodes)
        return True

    def place_all(self, view: FleetView, budget: Budget, may_take_turn: bool) -> None:
        """Place everything afresh: ready bookings, then the rest by age."""
        self._stale = self._stale_after_rest = self.queue.changed = False
        self.claims, self._claimed, self.claimed_hosts, self._new = [], 0, 0, []
        self._place_at, self.callers.answer_at, self.guessed_wrong = inf, -inf, 0
        self.turns.begins_at = inf
        if not self._anything_to_place():
            return
        classes, requests = self._nodes.classes, self.requests
        self._left, self._empty_left = FreeCapacity(classes, budget), None
        self._empty_cluster = self.empty_cluster(view)
        # A booking boots nothing: if its room has gone, its own job has most likely taken it.
        up = sum(nodes for kind, nodes in classes.items() if kind.tier <= Tier.RETURNING)
        for (shape, caller), booking in requests.bookings.items():
            self._claim(caller, shape, len(booking.ends), up)
        self._guesser.begin(view)
        self.stalls.begin_review()
        waiting: list[tuple[float, Union[JobGroup, Request]]] = [
            (group.first.time, group)
            for group in self.queue.groups.values()
            if self._may_claim(group, view.layout.boot_lead)
        ]
        waiting += [(each.made_at + self._clock.offset, each) for each in requests.waiting]
        waiting.sort(key=itemgetter(0))
        oldest = (each for _, each in waiting[:TURN_DEPTH] if isinstance(each, JobGroup))
        begun = [group for group in oldest if group.not_before <= self._clock.wall]
        turn = self.turns.review(view, begun, self._empty_cluster)
        self._place_again(self.turns.begins_at)
        turn = turn if may_take_turn else None
        if turn:
            self._take_turn(turn, view)
        for depth, (_, each) in enumerate(waiting):
            if isinstance(each, Request):
                self._place_request(each)
            elif turn and each is turn.group:
                continue
            elif depth < DEPTH or self._matters(each.shape):
                self._place_group(each, bool(view.hosts.busy & view.hosts.on & ~view.hosts.pinned))
            else:
                self.stalls.pause(each)
                self.queue.waits_for_boots(each, 0, 0, self._clock.now)
        # Each boot and shutdown changes a node class, and must not cost all this again.
        shapes = len(waiting) + len(requests.bookings)
        pause = min(LONGEST_PAUSE, shapes * (len(classes) + 200) / COMPARISONS_A_SECOND)
        self._rested_at = self._clock.now + pause if pause > 0.05 else -inf

    def place_new_requests(self) -> None:
        """They come last, so they need only what the others have left."""
        for request in self._new:
            self._place_request(request)
        self._new.clear()

    def _matters(self, shape: Shape) -> bool:
        if shape.whole_cluster:
            return True
        return len(self.claims) < MOST_CLAIMS and self._suits_an_empty_node(shape)

    def _suits_an_empty_node(self, shape: Shape) -> bool:
        if self._empty_left is None:
            self._empty_left = self._left.empty_part()
        return self._empty_left.suits(shape, self._nodes.matcher.choices(shape))

    def empty_cluster(self, view: FleetView) -> EmptyCluster:
        budget = limits.budget(view, CapUsage.PINNED)
        current = view.nodes[self.manager.name].when_empty(budget)
        return self._empty_cluster if current == self._empty_cluster else current

    def _claim(self, caller: str, shape: Shape, copies: int, within: NodeSet) -> NodeSet:
        """For announced jobs."""
        placed = self._place(shape, copies, within & self._habits.open_to(caller, shape))
        if placed.nodes & ~self._claimed:
            self._add_claim(placed, None, caller=caller)
        return placed.nodes

    def _claim_for(self, group: JobGroup) -> Placed:
        placed = self._guesser.place_taught(group, self._left, self._claimed)
        if placed.jobs < group.claiming:
            # Room beside other jobs has failed stalled jobs before, so they get empty nodes.
            within = bitsets.ALL if group.active else self._guesser.empty_nodes()
            placed = placed.plus(self._place(group.shape, group.claiming - placed.jobs, within))
        if placed.nodes:
            self._add_claim(placed, group)
        return placed

    def _widen(self, group: JobGroup, widening: Widening) -> None:
        held = self._guesser.widen(group, widening, self._left, self._claimed)
        if held:
            self._add_claim(Placed(held, 1), group, widens=True)
        elif self.stalls.widening_of(group) and not group.claiming:
            # It waits for busy nodes, as any other job would.
            placed = self._place(group.shape, 1, self._guesser.empty_nodes())
            if placed.nodes:
                self._add_claim(placed, group)

    def _place(self, shape: Shape, copies: int, within: NodeSet) -> Placed:
        if not self._left.classes:
            return Placed()
        if shape.whole_cluster:
            return self._left.take_all(within)
        choices = self._nodes.matcher.choices(shape)
        placed = self._left.place(shape, copies, choices, within)
        several = len(shape.parts) > 1 or shape.parts[0].vnodes > 1
        may_hold = placed.jobs < copies and several and self._suits_an_empty_node(shape)
        if may_hold and self._empty_cluster.could_run(shape):
            # The scheduler cannot save up nodes that it does not see, so we do.
            return placed._replace(nodes=placed.nodes | self._left.hold(shape, choices, within))
        return placed

    def _add_claim(
        self,
        placed: Placed,
        group: Optional[JobGroup],
        times_closed: int = 0,
        widens: bool = False,
        caller: str = "",
    ) -> None:
        boots, hosts = group is None or self._boots_for(group), self._nodes.hosts_of(placed.nodes)
        self.claims.append(Claim(hosts, placed, group, boots, times_closed, widens, caller))
        self._claimed |= placed.nodes
        self.claimed_hosts |= self.claims[-1].hosts
        self._empty_left = None

    def _take_turn(self, turn: Turn, view: FleetView) -> None:
        """Place it before all others, and past busy hosts if that is not enough."""
        group, choices = turn.group, self._nodes.matcher.choices(turn.group.shape)
        if not turn.other_kind and self._left.copy().place(group.shape, 1, choices).jobs:
            self._place_group(group, any_host_busy=False)
            return
        placed = place_turn(view, self.manager.name, group.shape, turn.other_kind or bitsets.ALL)
        self.stalls.pause(group)
        self._add_claim(placed, group, turn.times_closed)
        self._place_again(self._clock.now + self._controls.settings.policy.stall_time)
        for rating in view.layout.ratings:
            to_power = self.claims[-1].hosts & rating.hosts & ~view.hosts.busy
            self._left.budget.spend(rating.name, bitsets.size(to_power))

    def _place_request(self, request: Request) -> None:
        request.nodes = self._claim(request.caller, request.shape, 1, bitsets.ALL)
        self._habits.note_claim(request.caller, request.shape, request.nodes)

    def _place_again(self, time: float) -> None:
        if self._clock.now < time < self._place_at:
            self._place_at = time

    def _may_claim(self, group: JobGroup, boot_lead: float) -> bool:
        now = self._clock.now
        if group.not_before:
            begins = group.not_before - self._clock.offset
            self._place_again(begins + 1e-3)
            self._place_again(begins - boot_lead)
            self._place_again(self._boots_until(group) - self._clock.offset + 1e-3)
            # The first measured boot shortens the lead, and must not send its node back to sleep.
            group.is_near = group.is_near or now >= begins - boot_lead
            if not group.is_near:
                return False
        self.stalls.review(group, self._nodes, we_choose=self._boots_for(group))
        if (group.claiming or self.stalls.widening_of(group)) and self._claims_at_all(group):
            return True
        if self._claims_at_all(group) and not self._boots_for(group):
            suitable = bitsets.union(self._nodes.matcher.choices(group.shape).parts)
            self.guessed_wrong |= self._nodes.hosts_of(suitable)
        self.queue.waits_for_boots(group, 0, 0, now)
        return False

    def _place_group(self, group: JobGroup, any_host_busy: bool) -> None:
        now = self._clock.now
        nodes, jobs, ready = self._claim_for(group)
        group.claimed = nodes
        if widening := self.stalls.widening_of(group):
            self._widen(group, widening)
        if group.shape.whole_cluster and nodes and not nodes & ~self._nodes.ready:
            ready = 0 if any_host_busy else 1
        if not nodes & ~(self._nodes.ready | self._nodes.visible_asleep):
            ready = ready if self._boots_for(group) else jobs  # the scheduler has all that it needs
        begun = not group.reservation and group.not_before <= self._clock.wall
        if group.ready_since is None:
            group.expect_starts(ready)
        self.stalls.watch(group, is_ready=bool(ready and begun))
        if group.booting or (jobs > ready and begun):
            self.queue.waits_for_boots(group, ready, jobs, now)

    def answer_callers(self) -> None:
        self.callers.answer(self._nodes.ready)
