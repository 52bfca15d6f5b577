"""One manager's demand: its requests and queued jobs, placed in order, and what each claims."""

from __future__ import annotations

from functools import partial
from math import inf
from typing import NamedTuple, Optional, Union

from clues.core import masks
from clues.core.actions import Code, Release, Waited
from clues.core.caps import Budget, Charge
from clues.core.cluster import Cluster
from clues.core.durations import format_duration
from clues.core.events import Announce
from clues.core.jobs import Line, Queue
from clues.core.masks import Mask
from clues.core.matching import CACHE_LIMIT
from clues.core.model import Job, JobState, Mode, Reason, Shape
from clues.core.placement import Placed, Room
from clues.core.requests import Request, Requests
from clues.core.table import Table

ANNOUNCED = Reason("request", "an announced job needs it")
READY = Reason("ready", "its room is ready")
NO_HELP = Reason("no_help", "booting cannot help it")


class Claim(NamedTuple):
    nodes: Mask
    line: Optional[Line]  # none for requests
    placed: Placed

    @property
    def reason(self) -> Reason:
        if self.line is None:
            return ANNOUNCED
        others = min(self.placed.jobs, len(self.line.trusted) + len(self.line.doubted)) - 1
        kind = "reservation" if self.line.reservation else "job"
        if others > 0:
            return Reason("job", f"{kind} {self.line.first.id} and {others} like it need it")
        return Reason("job", f"{kind} {self.line.first.id} needs it")


class Demand:
    def __init__(self, cluster: Cluster, table: Table) -> None:
        self.cluster = cluster
        self.table = table
        self.queue = Queue()
        self.requests = Requests(cluster.now)
        self.claims: list[Claim] = []  # in order of service
        self.claimed: Mask = 0
        self.room = Room({}, Budget({}, {}))  # what the claims leave
        self.stale = True
        self.look_at = inf  # when a line's begin time, stall or back-off next matters
        self._new: list[Request] = []
        self._possible: dict[Shape, bool] = {}
        self._empty_cluster = self.room
        self._basis: tuple[object, ...] = ()

    def __bool__(self) -> bool:
        """Whether there is anything to place."""
        if self.requests:
            return True
        lines = self.queue.lines.values()
        return any(map(self._claims_at_all, lines)) if self.table.schedulable else bool(lines)

    def _claims_at_all(self, line: Line) -> bool:
        """A scheduler that sees sleeping nodes asks for them itself, but not ahead of time."""
        if not self.table.schedulable or line.reservation:
            return True
        return line.not_before > self.cluster.wall

    def job(self, job_id: str) -> Optional[Job]:
        stand_in = self.requests.standing_in.get(job_id)
        return stand_in.job if stand_in else self.queue.jobs.get(job_id)

    # What comes in

    def job_changed(self, job_id: str, job: Optional[Job], first_read: bool) -> None:
        cluster, requests = self.cluster, self.requests
        stand_in = requests.standing_in.get(job_id)
        if stand_in:  # its job has started or changed, so the queue speaks for it from now on
            self._end(stand_in, Code.GO, READY)
        is_new = job_id not in self.queue.jobs and not first_read
        if job and is_new and requests and job.state is not JobState.OTHER:
            self.stale = True
            if requests.hand_over(job, partial(self._runs_on, job.shape)):
                return
        waited = self.queue.update(job_id, job, cluster.now, cluster.settings.policy.stall_time)
        if waited:
            cluster.outbox.add(Waited(self.table.name, job_id, waited))

    def _runs_on(self, shape: Shape, nodes: Mask) -> bool:
        room = Room(self.table.whole_lots, Budget({}, {}))
        return room.place(shape, 1, self.table.matcher.choices(shape), nodes).jobs > 0

    def announce(self, event: Announce) -> None:
        request = Request(event.ticket, event.shape, event.caller, self.cluster.now)
        if not event.wait:
            self._answer(request, Code.GO, Reason("noted", "noted; nodes boot if it needs them"))
        self.stale |= not self
        self.requests.waiting[request] = None
        self._new.append(request)

    # Placing

    def needs_plan(self) -> bool:
        """Let time take its effect, and say whether the claims are out of date."""
        cluster, table, requests = self.cluster, self.table, self.requests
        if cluster.due(requests.sweep_at):
            requests.sweep(cluster.now, cluster.settings.policy.booking_time)
            self.stale = True
        if requests and requests.review(cluster.now, table.worked):
            table.worked = sum(1 << node.position for node in table.by_position if node.host.busy)
            self.stale = True
        if cluster.due(self.look_at):
            self.stale = True
        return self.stale or self.queue.changed

    def plan(self, budget: Budget) -> None:
        """Place everything afresh: ready bookings, then the rest by age."""
        cluster = self.cluster
        self.stale = self.queue.changed = False
        self.claims, self.claimed, self.look_at, self._new = [], 0, inf, []
        if not self:
            return
        self.room = Room(self.table.lots, budget)
        self.judge_afresh()
        for (shape, caller), ends in self.requests.bookings.items():
            self._claim(shape, len(ends), None, self.requests.open_to(caller))
        lead = cluster.boot_lead()
        waiting: list[tuple[float, Union[Line, Request]]] = [
            (line.first.time, line)
            for line in self.queue.lines.values()
            if self._in_turn(line, lead)
        ]
        waiting += [(each.made_at + cluster.offset, each) for each in self.requests.waiting]
        for _, each in sorted(waiting, key=lambda pair: pair[0]):
            if isinstance(each, Request):
                self._place_request(each)
            else:
                self._place_line(each)
        cluster.due(self.look_at)

    def place_new(self) -> None:
        """New requests come last, so they need only what the others have left."""
        for request in self._new:
            self._place_request(request)
        self._new.clear()

    def judge_afresh(self) -> None:
        budget = Budget.of(self.cluster.scopes, Charge.PINNED)
        basis = (self.table.whole_version, self.table.matcher.version, budget)
        if basis != self._basis or len(self._possible) > CACHE_LIMIT:
            self._basis, self._possible = basis, {}
            self._empty_cluster = Room(self.table.whole_lots, budget)

    def possible(self, shape: Shape) -> bool:
        """Whether such a job could run on an empty cluster."""
        found = self._possible.get(shape)
        if found is None:
            choices = self.table.matcher.choices(shape)
            found = (
                shape.whole_cluster or self._empty_cluster.copy().place(shape, 1, choices).jobs > 0
            )
            self._possible[shape] = found
        return found

    def _claim(self, shape: Shape, copies: int, line: Optional[Line], within: Mask) -> Placed:
        if not self.room.lots:
            return Placed()
        if shape.whole_cluster:
            placed = self.room.take_all(within)
        else:
            choices = self.table.matcher.choices(shape)
            placed = self.room.place(shape, copies, choices, within)
            if placed.jobs < copies and self.room.could_hold(shape) and self.possible(shape):
                # The scheduler cannot save up nodes that it does not see, so we do.
                held = self.room.hold(shape, choices, within)
                placed = placed._replace(nodes=placed.nodes | held)
        if placed.nodes & ~self.claimed or (placed.nodes and line):
            self.claims.append(Claim(placed.nodes, line, placed))
            self.claimed |= placed.nodes
        return placed

    def _place_request(self, request: Request) -> None:
        request.nodes = self._claim(
            request.shape, 1, None, self.requests.open_to(request.caller)
        ).nodes
        self.requests.note_claim(request.caller, request.nodes)

    def _look(self, time: float) -> bool:
        """Whether the time has come. If not, everything is placed afresh then."""
        if time > self.cluster.now:
            self.look_at = min(self.look_at, time)
        return time <= self.cluster.now

    def _in_turn(self, line: Line, lead: float) -> bool:
        cluster = self.cluster
        stall_time = cluster.settings.policy.stall_time
        if line.not_before:
            begins = line.not_before - cluster.offset
            self._look(begins + 1e-3)
            if not self._look(begins - lead):
                return False
        if line.ready_since is not None and self._look(line.ready_since + stall_time):
            self.queue.doubt(line, cluster.now, stall_time)
            text = (
                f"job {line.first.id} and any like it left ready nodes unused for "
                f"{format_duration(stall_time)}, so something else blocks them; they claim "
                f"nothing for {format_duration(line.retry_at - cluster.now)}"
            )
            cluster.outbox.tell(None, Reason("claim_lapsed", text))
            self.queue.changed = False
        if line.doubted and not line.allowance and self._look(line.retry_at):
            line.allowance = 1
        if line.claiming and self._claims_at_all(line):
            return True
        self.queue.waits_for_boots(line, 0, 0, cluster.now)
        return False

    def _place_line(self, line: Line) -> None:
        cluster = self.cluster
        # Room beside other jobs has failed doubted ones before, so they get whole nodes.
        within = -1 if line.trusted else self.room.empty_nodes()
        placed = self._claim(line.shape, line.claiming, line, within)
        begun = not line.reservation and line.not_before <= cluster.wall
        if not (placed.ready and begun):
            line.ready_since = None
        elif line.ready_since is None:
            line.ready_since, line.to_start = cluster.now, placed.ready
        if line.ready_since is not None:
            self._look(line.ready_since + cluster.settings.policy.stall_time)
        if cluster.settings.live and (line.booting or (placed.jobs > placed.ready and begun)):
            self.queue.waits_for_boots(line, placed.ready, placed.jobs, cluster.now)

    def publish(self) -> None:
        """Tell the hosts whose claims have changed."""
        table = self.table
        if self.claimed != table.claimed:
            for node in table.select(self.claimed ^ table.claimed):
                node.claimed = not node.claimed
                node.host.claims += 1 if node.claimed else -1
                if node.host.pretend and not node.host.powered and not node.host.claims:
                    node.host.pretend = None
                self.cluster.dirty[node.host] = None
            table.claimed = self.claimed

    # What goes out

    def release(self) -> None:
        """Answer the callers whose room is ready, or who have waited long enough."""
        cluster, table = self.cluster, self.table
        policy = cluster.settings.policy
        no_boots = cluster.dry_run or cluster.mode is Mode.PAUSED
        unready = ~table.ready
        for request in list(self.requests.waiting):
            if table.read_at is None:
                if table.failing(cluster.now):
                    reason = Reason("no_manager", table.doubt(cluster.now))
                    self._end(request, Code.NO_MANAGER, reason)
            elif not request.nodes & unready:
                self._end(request, Code.GO, READY if request.nodes else NO_HELP)
            elif no_boots:
                self._end(request, Code.GO, Reason("paused", "nothing is being booted"))
            elif cluster.due(request.made_at + policy.max_wait_job):
                count = masks.size(request.nodes & unready)
                reason = Reason("timed_out", f"{count} of its nodes are not up yet")
                self._answer(request, Code.TIMED_OUT, reason)
                # It goes on holding its room, but not for ever if the boots never end.
                longest = max(group.rules.boot_timeout for group in cluster.settings.all_groups)
                if request.job or cluster.due(request.made_at + policy.max_wait_job + longest):
                    self._end(request, Code.TIMED_OUT, reason)
            else:
                request.delayed = True

    def _answer(self, request: Request, code: Code, reason: Reason) -> None:
        if request.ticket is not None:
            cluster = self.cluster
            cluster.outbox.add(Release(request.ticket, code, reason))
            if request.delayed:
                cluster.outbox.add(Waited(self.table.name, "", cluster.now - request.made_at))
            request.ticket = None

    def _end(self, request: Request, code: Code, reason: Reason) -> None:
        cluster, policy = self.cluster, self.cluster.settings.policy
        self._answer(request, code, reason)
        del self.requests.waiting[request]
        if request.job:
            del self.requests.standing_in[request.job.id]
            self.queue.update(request.job.id, request.job, cluster.now, policy.stall_time)
            cluster.wake_at = cluster.now
        elif request.nodes or code is Code.NO_MANAGER:
            self.requests.book(request, cluster.now + policy.booking_time)
            cluster.due(self.requests.sweep_at)

    def dismiss(self) -> None:
        """The manager has left the configuration."""
        for request in self.requests.waiting:
            self._answer(request, Code.NO_MANAGER, Reason("no_manager", "its manager is gone"))
        self.claimed = 0
        self.publish()
