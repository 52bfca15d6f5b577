"""Turns the lines of nodeinfo and jobinfo that changed since the last poll into nodes and jobs."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from functools import lru_cache
from itertools import chain
from sys import intern
from typing import Optional

from clues.base.errors import CluesError, InputError
from clues.base.nodelist import MAX_NAME_LENGTH
from clues.managers.listing import ScriptOutput, lines_of
from clues.managers.plugin_io import FOUND_MARK, NOT_SET_UP, PRIVATE
from clues.model.cache import MIB, Cache
from clues.model.expressions import list_items, read_number
from clues.model.jobs import Job, JobFacts, JobState, Part, Shape, Spec
from clues.model.nodes import SLACK, Amounts, NodeReport, Private, Seen
from clues.model.packed_shapes import PackedShape, Shapes
from clues.model.specs import (
    MAX_AMOUNT,
    MAX_VNODES,
    RESOURCE,
    parse_amount,
    parse_count,
    parse_flag,
    parse_spec,
    shared,
    with_fact,
)

MAX_PARTS = 1000

# Names become arguments of the site's scripts, so none may look like an option.
_NAME = re.compile(rf"(?!-)[^\s\x00-\x1f\x7f-\x9f]{{1,{MAX_NAME_LENGTH}}}")
_PRIVATE_LINE = re.compile(rf"^[\ufeff \t]*{PRIVATE}([^\r\n]*)\r?\n?", re.MULTILINE)
_NODE_STATES = {state.value: state for state in Seen}
_JOB_STATES = {state.value: state for state in JobState}
_FLAGS = (
    *("drained", "off_when_idle", "responding"),
    *("wanted", "hidden", "unoffered", "unlaunched", "preempts"),
)

_STEADY = ("hostname", "keywords", "queues", "hostgroups", "total_")
_SENTENCE_KEYS = ("held_by", "needed_on", "settling", "not_ready", "still_in_use", "forgets_drain")
_SENTENCES = tuple(f"{key}=" for key in _SENTENCE_KEYS)  # they may quote a setting, with its "="
_OWN_CLAUSES = ("job_nodes=", "job_known_as=", "job_held_by=", "job_expected_start=")
_NO_SHAPE = Shape((Part(1, Spec()),))

_JobRequest = tuple[Shape, JobFacts]


def _node_name(line: str) -> str:
    name, separator, _ = line.partition(";")
    name = name.strip()
    return intern(name) if separator and _NAME.fullmatch(name) else ""


def _job_id(line: str) -> str:
    fields = line.split(";", 2)
    job = fields[1].strip() if len(fields) > 1 else ""
    return job if len(job) <= MAX_NAME_LENGTH and job.isprintable() else ""


def marks_found(text: str) -> list[str]:
    """The nodes that drain says had our mark already. Its other output means nothing."""
    lines = map(str.strip, lines_of(text))
    return [line.removeprefix(FOUND_MARK).strip() for line in lines if line.startswith(FOUND_MARK)]


class Reader:
    """Follows one manager. `nodes` and `jobs` each return (changed, gone, complaints)."""

    def __init__(self, manager: str) -> None:
        self._nodes = ScriptOutput(f"{manager}.nodeinfo", _node_name, "NAME;STATE[;KEY=VALUE]...")
        self._jobs = ScriptOutput(f"{manager}.jobinfo", _job_id, _JOB_LINE)
        self._shapes = Shapes()
        self._slots: dict[str, tuple[float, float]] = {}  # total and free, as last given
        self.not_set_up = ""  # as nodeinfo last said
        self.private = frozenset(Private)  # likewise

    def nodes(self, text: str) -> tuple[list[NodeReport], list[str], list[str]]:
        if not any(map(_node_name, lines_of(text))):
            sample = f"; its output begins {text.strip()[:80]!r}" if text.strip() else ""
            raise CluesError(f"nodeinfo listed no node{sample}")
        changed, missing = self._nodes.update(self._take_heading(text))
        for name in missing:
            self._slots.pop(name, None)
        reports = []
        for name, own in changed:
            faults: list[str] = []
            try:
                reports.append(self._node(name, own, faults))
            except InputError as error:
                faults.append(str(error))
                total = self._slots.get(name, (1.0, 1.0))[0]
                reports.append(NodeReport(name, Seen.UNKNOWN, total, 0.0, problem=str(error)))
            self._nodes.note("node", name, faults)
        return reports, missing, self._nodes.complaints()

    def _take_heading(self, text: str) -> str:
        """Notes the lines that are about the manager, and returns the rest."""
        self.not_set_up, self.private = "", frozenset()
        # A line that says what is private must not be missed for standing in the wrong place.
        if PRIVATE in text:
            words = {word for listed in _PRIVATE_LINE.findall(text) for word in list_items(listed)}
            known = frozenset(kind for kind in Private if kind.value in words)
            self.private = known if len(known) == len(words) else frozenset(Private)
            text = _PRIVATE_LINE.sub("", text)
        if text.startswith(NOT_SET_UP):
            line, _, text = text.partition("\n")
            self.not_set_up = line.removeprefix(NOT_SET_UP).strip()[:1000] or "see its manual"
        return text

    def jobs(self, text: str) -> tuple[list[Job], list[str], list[str]]:
        changed, ended = self._jobs.update(text)
        for job in ended:
            self._shapes.forget(job)
        requests: dict[str, _JobRequest] = {}
        jobs = []
        for job, own in changed:
            faults: list[str] = []
            try:
                jobs.append(self._job(job, own, requests, faults))
            except InputError as error:
                faults.append(str(error))
                jobs.append(Job(job, JobState.OTHER, _NO_SHAPE))
            self._jobs.note("job", job, faults)
        return jobs, ended, self._jobs.complaints()

    def _job(
        self, job: str, lines: list[str], requests: dict[str, _JobRequest], faults: list[str]
    ) -> Job:
        if len(lines) > MAX_PARTS:
            raise InputError(f"it has more than {MAX_PARTS} parts")
        parts = []
        for line in lines:
            rest, own = _without_own_clauses(line)
            part = _job_part(job, rest, requests, self._shapes)
            parts.append(_with_own_clauses(part, own, self._slots, faults) if own else part)
        return parts[0] if len(parts) == 1 else _joined(parts)

    def _node(self, name: str, lines: list[str], faults: list[str]) -> NodeReport:
        line, *others = {line.strip() for line in lines}
        if others:
            raise InputError("it is listed more than once, with different lines")
        _, word, *fields = line.split(";")
        state = _NODE_STATES.get(word.strip().lower())
        if state is None:
            raise InputError(f"the state {word[:40]!r} is not free, busy, down or offline")
        attributes = _attributes(fields, faults)
        total_slots, free_slots = self._slots_of(name, state, attributes)
        flags = {key: _flag(key, attributes.pop(key)) for key in _FLAGS if key in attributes}
        started, renewed = attributes.pop("started", ""), attributes.pop("renewed", "")
        last_busy = attributes.pop("last_busy", "")
        held_by, needed_on, settling, not_ready, still_in_use, forgets_drain = (
            shared(text, len(text)) if (text := attributes.pop(key, "")) else ""
            for key in _SENTENCE_KEYS
        )
        shutdown_time = _amount("shutdown_time", attributes.pop("shutdown_time", "0"))
        boot_order = _amount("boot_order", attributes.pop("boot_order", "0"))
        open_at_boot = _amount("open_at_boot", attributes.pop("open_at_boot", "0"))
        drain_every = _amount("drain_every", attributes.pop("drain_every", "0"))
        total, free = _resources(attributes, faults)
        return NodeReport(
            name,
            state,
            total_slots,
            free_slots,
            total,
            free,
            attributes if "hostname" in attributes else _shared_attributes(attributes),
            started=started,
            shutdown_time=shutdown_time,
            held_by=held_by,
            needed_on=needed_on,
            settling=settling,
            not_ready=not_ready,
            still_in_use=still_in_use,
            forgets_drain=forgets_drain,
            renewed=renewed,
            last_busy=last_busy,
            boot_order=boot_order,
            open_at_boot=open_at_boot,
            drain_every=drain_every,
            problem="the plugin does not know its state" if state is Seen.UNKNOWN else "",
            **flags,
        )

    def _slots_of(self, name: str, state: Seen, attributes: dict[str, str]) -> tuple[float, float]:
        """Slots that a line leaves out keep their last value, which starts at 1."""
        total, free = self._slots.get(name, (1.0, 1.0))
        total_text = attributes.pop("total_slots", None)
        free_text = attributes.pop("free_slots", None)
        if total_text is not None:
            total = _amount("total_slots", total_text)
        if free_text is not None:
            free = max(0.0, _amount("free_slots", free_text, -MAX_AMOUNT))
        self._slots[name] = total, free
        if state is Seen.DOWN and free_text is None:
            return total, total
        if state is Seen.FREE and free_text is not None and free > total + SLACK:
            raise InputError("free_slots is above total_slots")
        return total, min(free, total)


def _attributes(fields: Iterable[str], faults: list[str]) -> dict[str, str]:
    attributes = {}
    for field in fields:
        key, *values = field.split("=", 1 if field.lstrip().startswith(_SENTENCES) else 2)
        if values:
            key, value = intern(key.strip()), values[0].strip()
            # Python 3.12 never frees an interned string, so those that keep changing are not.
            attributes[key] = intern(value) if key.startswith(_STEADY) else value
        elif field.strip():
            faults.append(f"skipped the field {field[:40]!r}, which has no '='")
    return attributes


_kinds: Cache[tuple[tuple[str, str], ...], dict[str, str]] = Cache(2 * MIB)


def _shared_attributes(attributes: dict[str, str]) -> dict[str, str]:
    items = tuple(attributes.items())
    known = _kinds.get(items)
    if known is None:
        size = 200 + sum(200 + len(key) + len(value) for key, value in items)
        known = _kinds.keep(items, attributes, size)
    return known


def _amount(key: str, text: str, least: float = 0) -> float:
    try:
        return parse_amount(text, least)
    except InputError as error:
        raise InputError(f"{key[:40]}: {error}") from None


def _flag(key: str, text: str) -> bool:
    try:
        return parse_flag(text)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def _resources(attributes: dict[str, str], faults: list[str]) -> tuple[Amounts, Amounts]:
    """Returns the node's total and free resources.

    The `total_` keys also remain attributes, because older plugins use them in expressions.
    """
    total, free = [], []
    for key in sorted(key for key in attributes if key.startswith("total_")):
        resource = intern(key.removeprefix("total_"))
        if not RESOURCE.fullmatch(resource):
            continue
        try:
            amount = _amount(key, attributes[key])
            left = _amount(f"free_{resource}", attributes.get(f"free_{resource}", "0"), -MAX_AMOUNT)
        except InputError as error:
            faults.append(f"{error}, so the node offers none")
            continue
        given = attributes.pop(f"free_{resource}", None) is not None
        total.append((resource, amount))
        free.append((resource, min(max(0.0, left), amount) if given else amount))
    totals = shared(tuple(total), sum(150 + len(resource) for resource, _ in total))
    return totals, totals if free == total else tuple(free)


_JOB_LINE = "MANAGER;ID;STATE;VNODES;WHOLE_CLUSTER;TIME[;SPEC]"


def _without_own_clauses(line: str) -> tuple[str, list[str]]:
    """The line without the clauses at its end that differ from job to job, and those clauses.

    Jobs repeat a few requests, but each has its own nodes, ids and reason. This way each request
    is still parsed once, and such clauses do not crowd the queued jobs' specs out of the caches.
    """
    own: list[str] = []
    while True:
        rest, _, last = line.rpartition(";")
        # Inside a quoted text the same characters would be no clause.
        if not last.startswith(_OWN_CLAUSES) or '"' in last or rest.count(";") < 5:
            return line, own[::-1]
        line = rest
        own.append(last)


def _with_own_clauses(part: Job, own: list[str], known: Container[str], faults: list[str]) -> Job:
    facts = part.facts
    for clause in own:
        name, _, value = clause.partition("=")
        try:
            if name == "job_nodes" and value in known:
                facts = facts._replace(nodes=(value,))
            else:
                facts = with_fact(facts, clause)
        except InputError as error:
            faults.append(f"skipped {error}")
    # A listed node's name is interned already, so all its jobs can share that one string.
    nodes = tuple(intern(name) if name in known else name for name in facts.nodes)
    facts = facts._replace(nodes=nodes)
    return part._replace(facts=facts if facts.names else shared(facts, facts.footprint))


def _joined(parts: list[Job]) -> Job:
    shape = Shape(
        tuple(part.shape.parts[0] for part in parts),
        any(part.shape.whole_cluster for part in parts),
    )
    if sum(part.vnodes for part in shape.parts) > MAX_VNODES:
        raise InputError(f"it has more than {MAX_VNODES} vnodes")
    facts = JobFacts(*map(max, zip(*(part.facts for part in parts))))
    nodes = chain.from_iterable(part.facts.nodes for part in parts)
    names = chain.from_iterable(part.facts.names for part in parts)
    facts = facts._replace(nodes=tuple(dict.fromkeys(nodes)), names=tuple(dict.fromkeys(names)))
    # The parts of a job start together, so if one is not waiting for nodes, the job is not.
    state = max((part.state for part in parts), key=list(JobState).index)
    return Job(parts[0].id, state, shared(shape, shape.footprint), parts[0].time, facts)


@lru_cache(maxsize=1)  # jobs that were submitted together are listed together, and share it
def _time(stamp: str) -> Optional[float]:
    return read_number(stamp.strip())


def _job_part(job: str, line: str, requests: dict[str, _JobRequest], shapes: Shapes) -> Job:
    fields = line.split(";", 6)
    if len(fields) < 6:
        raise InputError(f"expected {_JOB_LINE}")
    _, _, state, vnodes, whole, stamp, *spec = fields
    asked = ";".join((vnodes, whole, *spec))
    request: Optional[_JobRequest] = requests.get(asked)
    if request is None:
        parsed, facts = parse_spec(spec[0] if spec else "")
        shape = Shape((Part(parse_count(vnodes.strip()), parsed),), whole.strip() == "True")
        request = shapes.keep(job, shape), facts
        if len(requests) < 10_000 and not isinstance(request[0], PackedShape):
            requests[asked] = request
    time = _time(stamp)
    if time is None or not 0 <= time < 1e11:
        raise InputError(f"the time {stamp[:40]!r} is not in epoch seconds")
    return Job(job, _JOB_STATES.get(state.strip(), JobState.OTHER), request[0], time, request[1])
