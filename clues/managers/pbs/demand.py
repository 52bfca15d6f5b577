"""From a PBS queue to jobinfo lines: which jobs wait for nodes, and how many may start."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, Optional

from clues.managers.allowance import Allowance
from clues.managers.job_nodes import node_list
from clues.managers.pbs.formats import PbsRecord, amount, section, true, walltime, word
from clues.managers.plugin_io import clauses, job_line, sentence

# Each part is a number of vnodes and the clauses of its spec.
PbsParts = tuple[tuple[int, tuple[str, ...]], ...]

SERVER = ""  # the name under which the server's settings stand beside the queues'

# The comments of a scheduler that surely mean that no node would help. Any other is a doubt.
_BLOCKED = re.compile(
    r"Can Never Run|Not Running: (Queue not |Queue is configured to be ignored|Dedicated time"
    r"|Job will run in (non)?primetime only|Job has zero shares|Job is under job_sort_formula)"
)
# The same, but OpenPBS looks at these only once it has found enough free nodes.
_LIMITED = re.compile(
    r"Not Running: ((Server|Queue)( \S+)? (job|per-\w+) limit|(User|Group|Project) has reached"
    r"|would exceed .*limit|Insufficient amount of (server|queue) resource|Max token usage"
    r"|Job would cross dedicated time|Job will cross into)"
)
_STATES = {
    "W": "it waits for its start time",
    "E": "it is ending",
    "T": "it is being moved",
    "S": "it is suspended",
    "U": "it is suspended",
}


class PbsJob(NamedTuple):
    """One job or array, as its manager's own reader understands it."""

    parts: PbsParts = ((1, ()),)
    time: int = 0
    waiting: int = 0  # copies that wait in state Q
    running: int = 0
    nodes: Collection[str] = ()  # on which it runs, by their names in nodeinfo
    expected_start: Optional[int] = None


def job_lines(
    manager: str,
    jobs: Mapping[str, PbsRecord],
    scopes: Mapping[str, PbsRecord],
    read: Callable[[PbsRecord], PbsJob],
) -> Iterator[str]:
    entries = {}
    for name, job in jobs.items():
        try:
            entries[name] = read(job)
        except (ValueError, ArithmeticError):
            entries[name] = PbsJob()  # one odd job must not hide the others
    limits = _Limits(scopes)
    for name, entry in entries.items():
        limits.count_running(jobs[name], entry.running)
    for name, entry in entries.items():
        job, copies = jobs[name], 0
        limited = entry.waiting and _LIMITED.match(job.get("comment", ""))
        if entry.waiting and not limited and _may_start(job, scopes):
            copies = limits.grant(job, entry)
        if copies:
            state = "Q"
        elif entry.running:
            state = "R"
        else:
            state = "L" if limited else "H"
        facts = {
            "job_user": _user(job),
            "job_walltime": walltime(job),
            "job_count": copies if copies > 1 else None,
            "job_nodes": node_list(entry.nodes) if state == "R" else None,
            "job_held_by": sentence(_why_held(job, scopes)) if state in "HL" else None,
            "job_expected_start": entry.expected_start if state != "R" else None,
        }
        for vnodes, spec in entry.parts:
            yield job_line(manager, name, state, vnodes, entry.time, [*spec, *clauses(facts)])
            facts["job_nodes"] = None  # once is enough


def _user(job: PbsRecord) -> str:
    return word(job.get("euser") or job.get("Job_Owner", "").partition("@")[0])


def _why_held(job: PbsRecord, scopes: Mapping[str, PbsRecord]) -> str:
    state, comment = job.get("job_state", ""), job.get("comment", "")
    if state in _STATES:
        return _STATES[state]
    if state == "H" and "after" in job.get("depend", ""):
        return f"it is held, and depends on {job['depend']}"
    if state == "H":
        held = f"it is held (Hold_Types {job.get('Hold_Types', 'unknown')})"
        return f"{held}, and its comment is: {comment}" if "held" in comment else held
    if _BLOCKED.match(comment) or _LIMITED.match(comment):
        return f"its comment is: {comment}"
    if state not in ("Q", "B"):
        return f"its state is {state}"
    if not _may_start(job, scopes):
        return f"its queue, {job.get('queue', '')}, is not starting jobs"
    return "a run limit or a shared resource of its queue, its array or the server is used up"


def private(server: PbsRecord) -> list[str]:
    """What the server hides from its users. Unless query_other_jobs is set, it is false."""
    return [] if true(server.get("query_other_jobs")) else ["jobs"]


def _may_start(job: PbsRecord, scopes: Mapping[str, PbsRecord]) -> bool:
    queue = scopes.get(job.get("queue", ""), {})
    return (
        queue.get("queue_type", "").lower().startswith("e")
        and true(queue.get("started"))
        and not _BLOCKED.match(job.get("comment", ""))
    )


class _Limits:
    """Run limits and licences, which the scheduler names only once they have been reached.

    Only jobs that ask for the same thing are counted against each other. Otherwise a job that
    no node can take would use up a limit, and the jobs behind it would never get a node.
    """

    def __init__(self, scopes: Mapping[str, PbsRecord]) -> None:
        self._scopes = scopes
        self._running: Counter[str] = Counter()
        self._limits: dict[tuple[str, str], dict[str, float]] = {}
        self._left: dict[tuple[str, PbsParts], Allowance] = {}

    def count_running(self, job: PbsRecord, copies: int) -> None:
        if not copies:
            return
        for scope in (SERVER, job.get("queue", "")):
            self._running.update({f"{scope} jobs": copies, f"{scope} user {_user(job)}": copies})

    def grant(self, job: PbsRecord, entry: PbsJob) -> int:
        queue, user = job["queue"], _user(job)
        if (queue, user) not in self._limits:
            self._limits[queue, user] = {**self._room(SERVER, user), **self._room(queue, user)}
        left = self._left.setdefault((queue, entry.parts), Allowance())
        costs = {}
        for name, room in self._limits[queue, user].items():
            left.setdefault(name, room)
            resource = name.partition(" resource ")[2]
            asked = job.get(f"Resource_List.{resource}", "") if resource else "1"
            costs[name] = amount(asked) or 0.0
        return left.grant(costs, entry.waiting)

    def _room(self, scope: str, user: str) -> dict[str, float]:
        settings = self._scopes.get(scope, {})
        rules = dict(re.findall(r"\[\s*([^=\]\s]+)\s*=\s*(\d+)", settings.get("max_run", "")))
        own = rules.get(f"u:{user}", rules.get("u:PBS_GENERIC", settings.get("max_user_run", "")))
        most = {
            f"{scope} jobs": rules.get("o:PBS_ALL", settings.get("max_running", "")),
            f"{scope} user {user}": own,
        }
        # Torque takes 0 for no limit.
        room = {name: limit - self._running[name] for name in most if (limit := amount(most[name]))}
        for resource, text in section(settings, "resources_available").items():
            if (total := amount(text)) is not None:
                used = amount(settings.get(f"resources_assigned.{resource}", "")) or 0
                room[f"{scope} resource {resource}"] = total - used
        return room
