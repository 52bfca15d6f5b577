"""What becomes of jobs that leave their ready nodes unused.

Their scheduler is asked for a pass. After `stall_time` all jobs of that shape stall, and more nodes
are tried for one of them, in a lap of `widening`. If that starts it, we learn from it. If not,
something other than nodes blocks the jobs: they back off, and then try another lap.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple, Optional, Union

from clues.base.bitsets import NodeSet, size, union
from clues.base.durations import format_duration
from clues.base.nodelist import fold
from clues.core.fleet.controls import Controls
from clues.core.fleet.view import NodeView
from clues.core.managers.queue import BACK_OFF, JobGroup, Queue
from clues.core.managers.state import ManagerState
from clues.core.outbox import Outbox
from clues.core.placement.budget import Budget
from clues.core.placement.capacity import FreeCapacity
from clues.core.planning.lessons import NAMES_KEPT, Lesson, Lessons
from clues.core.planning.starts import Start, Starts
from clues.core.planning.widening import MOST_SETS, STEPS, Widening
from clues.model.actions import AskForPass, Reason
from clues.model.jobs import Job, Shape

PASS_AFTER = 1 / 6  # of `stall_time`
# Choosing nodes for a step takes a while, so a queue that stalls all at once is taken in portions.
STEPS_AT_ONCE = 10


@dataclass
class Search:
    """The laps made for one group, for as long as it has stalled jobs."""

    widening: Optional[Widening] = None
    laps: int = 0
    tried: NodeSet = 0
    last_tried: str = ""  # the names of the nodes of the last lap that failed
    ended_at: float = -inf  # of the last lap, unless that was a success
    users: set[str] = field(default_factory=set)  # those whose jobs have been through a lap


class _Evidence(NamedTuple):
    """A job has started. A read of the nodes may show only later which of them took it."""

    start: Start
    copies: int  # of this user's jobs of that shape, that started with no stall
    offered: NodeSet
    widening: Optional[Widening]  # without one, the nodes were chosen by a lesson
    starts: int  # of all jobs at that time
    read: int


class Stalls:
    def __init__(
        self,
        manager: ManagerState,
        controls: Controls,
        outbox: Outbox,
        queue: Queue,
        lessons: Lessons,
        wake_at: Callable[[float], None],
    ) -> None:
        self._manager, self._controls, self._clock = manager, controls, controls.clock
        self._outbox, self._queue, self._lessons, self._wake_at = outbox, queue, lessons, wake_at
        self.searches: dict[JobGroup, Search] = {}
        self.starts = Starts()
        self._evidence: list[_Evidence] = []
        self._asked_at = -inf  # for a pass
        self._steps_left = STEPS_AT_ONCE

    @property
    def _stall_time(self) -> float:
        return self._controls.settings.policy.stall_time

    def widening_of(self, group: JobGroup) -> Optional[Widening]:
        search = self.searches.get(group)
        return search.widening if search else None

    # Jobs that do not start

    def begin_review(self) -> None:
        self._steps_left = STEPS_AT_ONCE

    def review(self, group: JobGroup, nodes: NodeView, we_choose: bool) -> None:
        """Move the group on, if its time has come. `we_choose`: no scheduler calls for nodes."""
        now, widening = self._clock.now, self.widening_of(group)
        if widening and not we_choose:
            self.give_up(group, nodes)
        elif widening and self._is_overdue(widening) and self._may_take_step():
            if widening.step < STEPS:
                widening.advance()
            else:
                self.give_up(group, nodes)
        if self._is_overdue(group) and self._may_take_step():
            self._stall(group, nodes, we_choose)
        if group.stalled and not (group.allowance or self.widening_of(group)):
            self._wake_at(group.retry_at)
            if now >= group.retry_at and not (we_choose and _can_widen(group.shape)):
                group.allowance = 1
            elif now >= group.retry_at and self._may_take_step():
                self._begin_lap(group, nodes)

    def watch(self, trial: Union[JobGroup, Widening], is_ready: bool) -> None:
        """Keep the time for which the nodes of a first guess, or of a step, have been ready."""
        if not is_ready:
            trial.ready_since = None
        elif trial.ready_since is None:
            trial.ready_since = self._clock.now
        if trial.ready_since is not None:
            self._wake_at(trial.ready_since + self._stall_time * PASS_AFTER)
            self._wake_at(trial.ready_since + self._stall_time)

    def pause(self, group: JobGroup) -> None:
        """The group has not been placed, so it has no ready nodes."""
        group.ready_since = None
        if widening := self.widening_of(group):
            widening.pause()

    def _is_overdue(self, trial: Union[JobGroup, Widening]) -> bool:
        """Only a read made after the time was up can show that the jobs still wait."""
        now, manager = self._clock.now, self._manager
        if trial.ready_since is None or manager.failing(now):
            trial.ready_since = None
            return False
        pass_due = now >= trial.ready_since + self._stall_time * PASS_AFTER
        if pass_due and self._asked_at < trial.ready_since and not self._controls.dry_run:
            self._asked_at = now
            self._outbox.add(AskForPass(manager.name))
        time_up = trial.ready_since + self._stall_time
        if now >= time_up > (manager.read_at or 0):
            self._wake_at(now + manager.poll_interval)
            return False
        return now >= time_up

    def _may_take_step(self) -> bool:
        self._steps_left -= 1
        if self._steps_left < 0:
            self._wake_at(self._clock.now + 1)
        return self._steps_left >= 0

    def _stall(self, group: JobGroup, nodes: NodeView, we_choose: bool) -> None:
        now, backing_off = self._clock.now, group.stalled and self._clock.now < group.retry_at
        group.stall()
        search = self.searches.setdefault(group, Search())
        users = {job.facts.user for job in group.stalled.values()}
        known_users, search.users = users <= search.users, search.users | users
        if not (we_choose and _can_widen(group.shape)):
            self._back_off(group)
        elif search.widening:
            pass  # the nodes that it tries would start the newcomers too
        elif known_users and now < (next_lap := search.ended_at + BACK_OFF * self._stall_time):
            # A stream of new jobs must neither keep the laps going nor put off the next one. What
            # blocks one user says little of another, whose job gets its lap at once.
            group.retry_at = min(group.retry_at, next_lap) if backing_off else next_lap
        else:
            widening = self._begin_lap(group, nodes, refused=group.claimed & nodes.ready)
            empty = sum(members for kind, members in nodes.classes.items() if kind.empty)
            widening.beside_others = bool(widening.refused & ~empty)
            widening.began_at = now - self._stall_time
            widening.advance()

    def _begin_lap(self, group: JobGroup, nodes: NodeView, refused: NodeSet = 0) -> Widening:
        search = self.searches.setdefault(group, Search())
        lessons = self._lessons.by_user(group.shape, self._clock.wall).values()
        remembered = union(nodes.matcher.having("hostname", each.hostnames) for each in lessons)
        search.widening = Widening(group.shape, search.laps, search.tried, remembered, refused)
        return search.widening

    def give_up(self, group: JobGroup, nodes: NodeView) -> None:
        """End the lap: it has taken every step, or there is nothing more to add."""
        search = self.searches[group]
        search.last_tried = fold(nodes.matcher.names(self._end_lap(search)))
        if not union(nodes.matcher.choices(group.shape).parts) & ~search.tried:
            search.tried = 0
        self._back_off(group, search.last_tried or "ready nodes")

    def _end_lap(self, search: Search) -> NodeSet:
        widening, search.widening, search.ended_at = search.widening, None, self._clock.now
        tried = widening.refused | widening.held if widening else 0
        search.laps, search.tried = search.laps + 1, search.tried | tried
        return tried

    def _back_off(self, group: JobGroup, where: str = "ready nodes") -> None:
        self._queue.back_off(group, self._clock.now, self._stall_time)
        wait = format_duration(group.retry_at - self._clock.now)
        text = (
            f"job {group.first_stalled.id} and any like it did not start on {where}, so something "
            f"else blocks them; they claim nothing for {wait}"
        )
        self._outbox.log(Reason("claim_lapsed", text))
        self._wake_at(group.retry_at)

    def log_step(self, group: JobGroup, widening: Widening, nodes: NodeView) -> None:
        names = fold(nodes.matcher.names(widening.held & ~widening.refused))
        text = (
            f"job {group.first_stalled.id} left ready nodes unused for "
            f"{format_duration(self._stall_time)}, so it is offered {names} as well "
            f"(widening {widening.step} of {STEPS})"
        )
        self._outbox.log(Reason("widened", text))

    # Jobs that start

    def take_starts(self) -> list[tuple[Job, float]]:
        """After a read. Returns the jobs that a widening has started, and how long that took."""
        now, waits = self._clock.now, []
        news, count = self.starts.take(since=now - self._stall_time)
        widenings = {start.group: self.widening_of(start.group) for start in news}
        copies = Counter[tuple[JobGroup, str]]()
        for start in news:
            copies[start.group, start.job.facts.user] += 0 if start.was_stalled else start.copies
        read = self._manager.last_good_read
        for start in news:
            alike = copies[start.group, start.job.facts.user]
            group, widening = start.group, widenings[start.group]
            if start.was_stalled:
                group.allow(start.copies)
            if widening and start.was_stalled:
                if widening.began_at is not None:
                    waits.append((start.job, now - widening.began_at))
                if self.widening_of(group):
                    self._end_lap(self.searches[group])
                    self._evidence.append(
                        _Evidence(start, alike, widening.held, widening, count, read)
                    )
            elif taught := group.taught.pop(start.job.facts.user, 0):
                self._evidence.append(_Evidence(start, alike, taught, None, count, read))
        for group in [group for group in self.searches if not group.stalled]:
            del self.searches[group]
        return waits

    def weigh_evidence(self, nodes: NodeView, busy_hosts: NodeSet) -> bool:
        """Returns whether a lesson may have changed."""
        pending, self._evidence = self._evidence, []
        for each in pending:
            used, job = each.offered & nodes.nodes_on(busy_hosts), each.start.job
            if not used and self._manager.last_good_read == each.read:
                self._evidence.append(each)
            elif each.widening is None:
                self._lessons.note_use(job.shape, job.facts.user, bool(used), each.copies)
            elif each.widening.step and used & ~each.widening.refused:
                self._learn(each, each.widening, used, nodes)
        return len(self._evidence) < len(pending)

    def _learn(self, seen: _Evidence, widening: Widening, used: NodeSet, nodes: NodeView) -> None:
        """The job started on nodes that the last step had added, so they are what it lacked."""
        group, job = seen.start.group, seen.start.job
        capacity = FreeCapacity(nodes.classes_when_empty, Budget())
        reckoned = size(capacity.place(job.shape, 1, nodes.matcher.choices(job.shape), used).nodes)
        # Other jobs that started at the same time have taken some of them.
        extra = max(0, min(size(used) // seen.starts, MOST_SETS * reckoned) - reckoned)
        if not extra and size(used & ~widening.refused) >= reckoned:
            used &= ~widening.refused
        hostnames = tuple(nodes.matcher.hostnames(used)[:NAMES_KEPT])
        whole_nodes = widening.beside_others or extra > 0
        lesson = Lesson(job.id, hostnames, whole_nodes, extra, self._clock.wall)
        self._lessons.learn(job.shape, job.facts.user, lesson)
        self._outbox.log(
            Reason("learned", f"{lesson.text}; the next like it gets such nodes first")
        )
        if group in self.searches:
            self.searches[group].ended_at = -inf


def _can_widen(shape: Shape) -> bool:
    return not shape.whole_cluster
