"""What boots cost jobs: how many jobs start, and to which hosts each wait is charged."""

from collections.abc import Iterator, Sequence
from itertools import islice

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.hosts.host import Host
from clues.core.hosts.table import HostTable
from clues.core.managers.queue import Queue
from clues.core.planning.planner import Planner
from clues.model.actions import JobsStarted, Waited
from clues.model.jobs import Job, JobChanges, JobState, Shape

_WAITING = (JobState.QUEUED, JobState.BOOTING)


class WaitCounter:
    def __init__(self, table: HostTable) -> None:
        self._table = table
        self._lists_running: set[str] = set()  # the managers whose plugins have shown a running job
        self._boot_used: dict[str, float] = {}  # by host: its last boot after which a job began
        self._split: set[tuple[str, str]] = set()  # arrays whose wait has gone to their tasks
        # These two hold only while a read is taken in.
        self._nodes_of: dict[str, Sequence[str]] = {}  # by job
        self._started: set[str] = set()

    def take_jobs(self, planner: Planner, manager: str, changes: JobChanges, first: bool) -> None:
        """Hand a read's jobs to the planner, which calls `charge` for each that has waited."""
        known, vanished = planner.jobs[manager].job, []
        for job_id, job in changes.items():
            old = known(job_id)
            if job and job.state is JobState.RUNNING:
                self._lists_running.add(manager)
                if not (first or (old and old.state is JobState.RUNNING)):
                    self._started.add(job_id)
                    self._nodes_of[job_id] = job.facts.nodes
            elif old and not job and old.state in _WAITING:
                vanished.append(job_id)
                self._nodes_of[job_id] = old.facts.nodes
        if manager not in self._lists_running:  # then leaving the queue is all that a start shows
            self._started.update(vanished)
        self._charge_tasks(manager, planner.jobs[manager].queue, changes)
        planner.take_jobs(manager, changes, first)
        self._split -= {each for each in self._split if not planner.jobs[each[0]].job(each[1])}
        if self._started:
            self._table.outbox.add(JobsStarted(len(self._started)))
        self._nodes_of, self._started = {}, set()

    def _charge_tasks(self, manager: str, queue: Queue, changes: JobChanges) -> None:
        """An array waits as one entry, and its tasks are first listed when they run.

        Those that waited for a boot are the first to run on a host that came up meanwhile.
        """
        arrays = {old.facts.user: old for old in self._shrunk_arrays(manager, queue, changes)}
        started = (job for job in changes.values() if job and job.id in self._started)
        used: dict[str, float] = {}
        for job in started:
            hosts, array = self._hosts_of(manager, job.facts.nodes), arrays.get(job.facts.user)
            used.update((host.name, host.powered_at) for host in hosts)
            # The last task may take over the array's id.
            if not array or (job.id in queue.jobs and job.id != array.id):
                continue
            seconds = self._wait_so_far(queue, array.id)
            if seconds and any(self._is_newly_up(host, array) for host in hosts):
                names = [host.name for host in hosts]
                self._table.outbox.add(Waited(manager, job.id, seconds, names))
                self._split.add((manager, array.id))
        self._boot_used.update(used)

    def _shrunk_arrays(self, manager: str, queue: Queue, changes: JobChanges) -> Iterator[Job]:
        for job_id, job in changes.items():
            old = queue.jobs.get(job_id)
            if not old or old.state is not JobState.QUEUED:
                continue
            is_array = old.facts.copies > 1 or (manager, job_id) in self._split
            left = job.facts.copies if job and job.state is JobState.QUEUED else 0
            if is_array and left < old.facts.copies:
                yield old

    def _wait_so_far(self, queue: Queue, job_id: str) -> float:
        now, group = self._table.clock.now, queue.group_of(job_id)
        since = group.booting.get(job_id, now) if group else now
        return queue.boot_wait.get(job_id, 0) + now - since

    def _is_newly_up(self, host: Host, array: Job) -> bool:
        came_up_since = host.since + self._table.clock.offset >= array.time
        return came_up_since and self._boot_used.get(host.name) != host.powered_at

    def _hosts_of(self, manager: str, names: Sequence[str]) -> list[Host]:
        nodes = filter(None, map(self._table.nodes[manager].get, names))
        return list({node.host.name: node.host for node in nodes}.values())

    def charge(
        self, manager: str, job_id: str, shape: Shape, seconds: float, planned: NodeSet
    ) -> None:
        """A wait goes to the hosts that the job ran on. `job_id` is empty for a request."""
        if (manager, job_id) in self._split:
            return
        table = self._table
        hosts = [host.name for host in self._hosts_of(manager, self._nodes_of.get(job_id, ()))]
        hosts = hosts or self._guess(manager, shape, seconds, planned)
        table.outbox.add(Waited(manager, job_id, seconds, hosts))
        if job_id:
            self._started.add(job_id)  # even if it was over before a read could show it running
            table.managers[manager].poke(table.clock.now)  # its nodes may have been read before

    def _guess(self, manager: str, shape: Shape, seconds: float, planned: NodeSet) -> list[str]:
        """Of the nodes that were planned for it, or else of all that suit it, those booted last."""
        nodes = self._table.node_view(manager)
        among = nodes.hosts_of(planned or bitsets.union(nodes.matcher.choices(shape).parts))
        booted = (host for host in self._table.last_booted if host.nodes)
        latest = (host for host in booted if among >> host.number & 1)
        hosts = list(islice(latest, max(1, sum(part.vnodes for part in shape.parts))))
        return [host.name for host in hosts if host.since >= hosts[0].since - seconds]
