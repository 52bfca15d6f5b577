"""One manager's demand: its requests and queued jobs, placed in order, and what each claims."""

from __future__ import annotations

from functools import partial, reduce
from itertools import islice
from math import inf
from operator import itemgetter, or_
from typing import NamedTuple, Optional, Union

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.base.durations import format_duration
from clues.core import lots
from clues.core.caps import Budget, Charge
from clues.core.cluster import Cluster
from clues.core.jobs import Line, Queue
from clues.core.matching import CACHE_LIMIT
from clues.core.placement import Placed, Room, Tier
from clues.core.requests import Request, Requests
from clues.core.table import Table
from clues.model.actions import Code, Reason, Release, Waited
from clues.model.events import Announce
from clues.model.jobs import Job, JobState, Shape
from clues.model.settings import Mode

# Where a queue has more shapes than this, the later ones are placed only if they could use an
# empty node. The others change no decision to switch, and only take gaps on busy nodes.
DEPTH = 500
# The shapes after so many claims wait for their turn until some of those jobs have started.
MOST_CLAIMS = 2000
# Between reads, a large queue is placed again no sooner than a second for so many comparisons
# of a shape with a lot. That is about ten times what they take.
PACE = 250_000
LONGEST_PAUSE = 5.0

ANNOUNCED = Reason("request", "an announced job needs it")
READY = Reason("ready", "its room is ready")
NO_HELP = Reason("no_help", "booting cannot help it")


class Claim(NamedTuple):
    nodes: NodeSet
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
        self.claimed: NodeSet = 0
        self.room = Room({}, Budget({}, {}))  # what the claims leave
        self.stale = True
        self.look_at = inf  # when a line's begin time, stall or back-off next matters
        self._empty_room: Optional[Room] = None  # of `room`, until the next claim
        self._outdated = False  # like `stale`, but in a way that can wait until `_rested_at`
        self._rested_at = -inf
        # Delayed requests are looked at again only at this time, or when the basis changes.
        self._release_at = -inf
        self._release_basis = (0, False)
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
        known = job or self.queue.jobs.get(job_id)
        waited = self.queue.update(job_id, job, cluster.now, cluster.settings.policy.stall_time)
        if waited and known and cluster.settings.live:
            self._report_wait(job_id, known.shape, waited)
            self.table.poked_at = cluster.now  # its nodes may have been read before it started

    def _report_wait(self, job_id: str, shape: Shape, seconds: float) -> None:
        table = self.table
        suitable = reduce(or_, table.matcher.choices(shape).parts, 0)
        latest = (node.host for node in table.booted if suitable >> node.position & 1)
        hosts = list(islice(latest, max(1, sum(part.vnodes for part in shape.parts))))
        recent = (host.name for host in hosts if host.since >= hosts[0].since - seconds)
        self.cluster.outbox.add(Waited(table.name, job_id, seconds, list(dict.fromkeys(recent))))

    def _runs_on(self, shape: Shape, nodes: NodeSet) -> bool:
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
            cluster.due(requests.sweep_at)
            self._outdated = True
        if requests and requests.review(cluster.now, table.worked):
            table.worked = bitsets.of(
                node.position for node in table.nodes.values() if node.host.busy
            )
            self.stale = True
        if self and lots.refresh(cluster, table):
            self._outdated = True
            self.stale |= table.read_at == cluster.now
        for request in self._new if self._outdated else ():  # a node may have come for it
            self.stale |= not self.room.suits(request.shape, table.matcher.choices(request.shape))
        if cluster.due(self.look_at) or (self._outdated and cluster.due(self._rested_at)):
            self.stale = True
        return self.stale or self.queue.changed

    def plan(self, budget: Budget) -> None:
        """Place everything afresh: ready bookings, then the rest by age."""
        cluster = self.cluster
        self.stale = self._outdated = self.queue.changed = False
        self.claims, self.claimed, self.look_at, self._new = [], 0, inf, []
        self._release_at = -inf
        if not self:
            return
        self.room, self._empty_room = Room(self.table.lots, budget), None
        self.judge_afresh()
        # A booking boots nothing: if its room has gone, its own job has most likely taken it.
        up = sum(nodes for lot, nodes in self.table.lots.items() if lot.tier <= Tier.RETURNING)
        for (shape, caller), booking in self.requests.bookings.items():
            self._claim(shape, len(booking.ends), None, up & self.requests.open_to(caller))
        lead = cluster.boot_lead()
        waiting: list[tuple[float, Union[Line, Request]]] = [
            (line.first.time, line)
            for line in self.queue.lines.values()
            if self._in_turn(line, lead)
        ]
        waiting += [(each.made_at + cluster.offset, each) for each in self.requests.waiting]
        waiting.sort(key=itemgetter(0))
        for depth, (_, each) in enumerate(waiting):
            if isinstance(each, Request):
                self._place_request(each)
            elif depth < DEPTH or self._matters(each.shape):
                self._place_line(each)
            elif each.booting or each.ready_since is not None:
                each.ready_since = None
                self.queue.waits_for_boots(each, 0, 0, cluster.now)
        cluster.due(self.look_at)
        self._rest(len(waiting) + len(self.requests.bookings))

    def _rest(self, shapes: int) -> None:
        """Each boot and shutdown changes a lot, and must not cost a whole plan."""
        cluster = self.cluster
        pause = min(LONGEST_PAUSE, shapes * (len(self.table.lots) + 200) / PACE)
        self._rested_at = cluster.now + pause if cluster.settings.live and pause > 0.05 else -inf

    @property
    def overfull(self) -> bool:
        return len(self.claims) >= MOST_CLAIMS

    def _matters(self, shape: Shape) -> bool:
        if shape.whole_cluster or self.overfull:
            return shape.whole_cluster
        return self._suits_an_empty_node(shape)

    def _suits_an_empty_node(self, shape: Shape) -> bool:
        if self._empty_room is None:
            self._empty_room = self.room.empty_part()
        return self._empty_room.suits(shape, self.table.matcher.choices(shape))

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

    def _claim(self, shape: Shape, copies: int, line: Optional[Line], within: NodeSet) -> Placed:
        if not self.room.lots:
            return Placed()
        if shape.whole_cluster:
            placed = self.room.take_all(within)
        else:
            choices = self.table.matcher.choices(shape)
            placed = self.room.place(shape, copies, choices, within)
            several = len(shape.parts) > 1 or shape.parts[0].vnodes > 1
            if (
                placed.jobs < copies
                and several
                and self._suits_an_empty_node(shape)
                and self.possible(shape)
            ):
                # The scheduler cannot save up nodes that it does not see, so we do.
                held = self.room.hold(shape, choices, within)
                placed = placed._replace(nodes=placed.nodes | held)
        if placed.nodes & ~self.claimed or (placed.nodes and line):
            self.claims.append(Claim(placed.nodes, line, placed))
            self.claimed |= placed.nodes
            self._empty_room = None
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
        if self._has_stalled(line):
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

    def _has_stalled(self, line: Line) -> bool:
        """Only a read can show that the jobs are still waiting."""
        cluster, table = self.cluster, self.table
        if table.failing(cluster.now):
            line.ready_since = None
        if line.ready_since is None:
            return False
        limit = line.ready_since + cluster.settings.policy.stall_time
        if self._look(limit) and cluster.settings.live and (table.read_at or 0) < limit:
            return self._look(cluster.now + table.manager.poll_interval)
        return limit <= cluster.now

    def _place_line(self, line: Line) -> None:
        cluster = self.cluster
        # Room beside other jobs has failed doubted ones before, so they get whole nodes.
        within = -1 if line.trusted else self.room.empty_nodes()
        placed = self._claim(line.shape, line.claiming, line, within)
        if line.shape.whole_cluster and placed.nodes and not placed.nodes & ~self.table.ready:
            busy = any(tally.charges[Charge.BUSY] for tally in cluster.whole.tallies)
            placed = placed._replace(ready=int(not busy))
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
        unready, basis = ~table.ready, (table.ready, no_boots)
        afresh = basis != self._release_basis or cluster.due(self._release_at)
        if afresh:
            self._release_basis, self._release_at = basis, inf
        for request in [each for each in self.requests.waiting if afresh or not each.delayed]:
            if table.read_at is None:
                if table.failing(cluster.now):
                    reason = Reason("no_manager", table.doubt(cluster.now))
                    self._end(request, Code.NO_MANAGER, reason)
            elif not request.nodes & unready:
                self._end(request, Code.GO, READY if request.nodes else NO_HELP)
            elif no_boots:
                self._end(request, Code.GO, Reason("paused", "nothing is being booted"))
            elif self._overdue(request, policy.max_wait_job):
                count = bitsets.size(request.nodes & unready)
                reason = Reason("timed_out", f"{count} of its nodes are not up yet")
                self._answer(request, Code.TIMED_OUT, reason)
                # It goes on holding its room, but not for ever if the boots never end.
                longest = max(group.rules.boot_timeout for group in cluster.settings.all_groups)
                if request.job or self._overdue(request, policy.max_wait_job + longest):
                    self._end(request, Code.TIMED_OUT, reason)
            else:
                request.delayed = True

    def _overdue(self, request: Request, seconds: float) -> bool:
        due = self.cluster.due(request.made_at + seconds)
        if not due:
            self._release_at = min(self._release_at, request.made_at + seconds)
        return due

    def _answer(self, request: Request, code: Code, reason: Reason) -> None:
        if request.ticket is not None:
            cluster = self.cluster
            cluster.outbox.add(Release(request.ticket, code, reason))
            if request.delayed:
                self._report_wait("", request.shape, cluster.now - request.made_at)
            request.ticket = None

    def _end(self, request: Request, code: Code, reason: Reason) -> None:
        cluster, policy = self.cluster, self.cluster.settings.policy
        self._answer(request, code, reason)
        del self.requests.waiting[request]
        if request.job:
            del self.requests.standing_in[request.job.id]
            self.queue.update(request.job.id, request.job, cluster.now, policy.stall_time)
            cluster.wake_at = cluster.now
        elif request.nodes:
            self.requests.book(request, cluster.now + policy.booking_time)
            cluster.due(self.requests.sweep_at)

    def dismiss(self) -> None:
        """The manager has left the configuration."""
        for request in self.requests.waiting:
            self._answer(request, Code.NO_MANAGER, Reason("no_manager", "its manager is gone"))
        self.claimed = 0
        self.publish()
