"""Turns the output of nodeinfo and jobinfo into what changed since the last poll.

Most lines are the same from poll to poll. Only their hashes are kept and compared, and only the
other lines are parsed.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from sys import intern
from time import sleep
from typing import Optional

from clues.base.errors import CluesError, InputError
from clues.base.nodelist import MAX_NAME_LENGTH
from clues.managers.plugin_io import NOT_SET_UP
from clues.model.expressions import read_number
from clues.model.jobs import Job, JobFacts, JobState, Part, Shape, Spec
from clues.model.nodes import SLACK, Amounts, NodeReport, Seen
from clues.model.specs import (
    MAX_AMOUNT,
    MAX_VNODES,
    RESOURCE,
    parse_amount,
    parse_count,
    parse_flag,
    parse_spec,
    shared,
)

MAX_COMPLAINTS = 20  # for each poll
MAX_PARTS = 1000
_PAGE = 2**16  # characters

# Names become arguments of the site's scripts, so none may look like an option.
_NAME = re.compile(rf"(?!-)[^\s\x00-\x1f\x7f-\x9f]{{1,{MAX_NAME_LENGTH}}}")
_NODE_STATES = {state.value: state for state in Seen}
_JOB_STATES = {state.value: state for state in JobState}
_FLAGS = ("drained", "off_when_idle", "wanted", "hidden", "unoffered", "unlaunched", "preempts")

_STEADY = ("hostname", "keywords", "queues", "hostgroups", "total_")
_SENTENCES = ("held_by=", "needed_on=")  # they may quote a setting, with its own "="
_NO_SHAPE = Shape((Part(1, Spec()),))

_JobRequest = tuple[Shape, JobFacts]


def _lines(text: str) -> Iterator[str]:
    """The non-empty lines. The text is split a page at a time, to save memory."""

    def pages() -> Iterator[list[str]]:
        start = 1 if text.startswith("\ufeff") else 0  # skips a byte-order mark
        while (end := text.find("\n", start + _PAGE)) >= 0:
            # Not splitlines(), which also breaks at characters that an attribute may hold.
            yield text[start:end].split("\n")
            start = end
            # Let other threads run. An RPC would otherwise wait 5 ms for each turn at the GIL.
            sleep(0)
        yield text[start:].split("\n")

    return filter(None, chain.from_iterable(pages()))


class _Listing:
    """The lines of one script at the last poll, by the node or job that they are about."""

    def __init__(self, title: str, key_of: Callable[[str], str], expected: str) -> None:
        self._title = title
        self._key_of = key_of
        self._expected = expected
        self._keys: dict[int, str] = {}  # by the line's hash; empty where it names no subject
        self._faults: dict[str, list[str]] = {}
        self._complaints: list[str] = []

    def update(self, text: str) -> tuple[dict[str, list[str]], list[str]]:
        """All lines of each subject that changed, in the order listed, and the subjects gone."""
        keys = self._keys
        added, gone = self._compare(text)
        for each in gone:
            del keys[each]
        subjects = list(map(self._key_of, added.values()))
        for (each, line), key in zip(added.items(), subjects):
            if not key and line.strip() and each == hash(line):
                self._complaints.append(f"skipped {line[:80]!r}: expected {self._expected}")
        touched = {*subjects, *gone.values()}
        touched.discard("")
        # A job of several parts may have lines that did not change.
        lines = added.values() if touched.isdisjoint(keys.values()) else _lines(text)
        keys.update(zip(added, subjects))
        changed: dict[str, list[str]] = {}
        for line in lines:
            if (key := keys[hash(line)]) in touched:
                changed.setdefault(key, []).append(line)
        ended = sorted(touched.difference(changed))
        for key in ended:
            self._faults.pop(key, None)
        return changed, ended

    def _compare(self, text: str) -> tuple[dict[int, str], dict[int, str]]:
        """The new lines, and the subjects of the lines that have gone, each by its hash."""
        added: dict[int, str] = {}
        gone = self._keys.copy()
        repeats: Counter[int] = Counter()
        for line in [line for line in _lines(text) if gone.pop(hash(line), None) is None]:
            each = hash(line)
            # A job may have identical lines, one for each part, so each repeat gets its own key.
            if each in added or each in self._keys:
                repeats[each] += 1
                each += repeats[each]
            if gone.pop(each, None) is None:
                added[each] = line
        # `gone` is copied because a dictionary does not free memory when keys are removed.
        return added, dict(gone.items())

    def note(self, kind: str, key: str, faults: list[str]) -> None:
        """Records the faults of a node or job, and complains only of those that are new."""
        known = self._faults.pop(key, ())
        if faults:
            self._faults[key] = faults[:MAX_COMPLAINTS]
            new = (fault for fault in self._faults[key] if fault not in known)
            self._complaints += (f"{kind} {key}: {fault}" for fault in new)

    def complaints(self) -> list[str]:
        said, self._complaints = self._complaints, []
        if len(said) > MAX_COMPLAINTS:
            said[MAX_COMPLAINTS:] = [f"and {len(said) - MAX_COMPLAINTS} more faults"]
        return [f"{self._title}: {complaint}" for complaint in said]


def _node_name(line: str) -> str:
    name, separator, _ = line.partition(";")
    name = name.strip()
    return intern(name) if separator and _NAME.fullmatch(name) else ""


def _job_id(line: str) -> str:
    fields = line.split(";", 2)
    job = fields[1].strip() if len(fields) > 1 else ""
    return job if len(job) <= MAX_NAME_LENGTH and job.isprintable() else ""


class Reader:
    """Follows one manager. `nodes` and `jobs` each return (changed, gone, complaints)."""

    def __init__(self, manager: str) -> None:
        self._nodes = _Listing(f"{manager}.nodeinfo", _node_name, "NAME;STATE[;KEY=VALUE]...")
        self._jobs = _Listing(f"{manager}.jobinfo", _job_id, _JOB_LINE)
        self._slots: dict[str, tuple[float, float]] = {}  # total and free, as last given
        self.not_set_up = ""  # as nodeinfo last said

    def nodes(self, text: str) -> tuple[list[NodeReport], list[str], list[str]]:
        if not any(map(_node_name, _lines(text))):
            sample = f"; its output begins {text.strip()[:80]!r}" if text.strip() else ""
            raise CluesError(f"nodeinfo listed no node{sample}")
        self.not_set_up = ""
        if text.startswith(NOT_SET_UP):
            line, _, text = text.partition("\n")
            self.not_set_up = line.removeprefix(NOT_SET_UP).strip()[:1000] or "see its manual"
        changed, missing = self._nodes.update(text)
        for name in missing:
            self._slots.pop(name, None)
        reports = []
        for name, own in changed.items():
            faults: list[str] = []
            try:
                reports.append(self._node(name, own, faults))
            except InputError as error:
                faults.append(str(error))
                total = self._slots.get(name, (1.0, 1.0))[0]
                reports.append(NodeReport(name, Seen.UNKNOWN, total, 0.0, problem=str(error)))
            self._nodes.note("node", name, faults)
        return reports, missing, self._nodes.complaints()

    def jobs(self, text: str) -> tuple[list[Job], list[str], list[str]]:
        changed, ended = self._jobs.update(text)
        requests: dict[str, _JobRequest] = {}
        jobs = []
        for job, own in changed.items():
            faults = []
            try:
                jobs.append(_job(job, own, requests))
            except InputError as error:
                faults.append(str(error))
                jobs.append(Job(job, JobState.OTHER, _NO_SHAPE))
            self._jobs.note("job", job, faults)
        return jobs, ended, self._jobs.complaints()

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
        started, held_by = attributes.pop("started", ""), attributes.pop("held_by", "")
        shutdown_time = _amount("shutdown_time", attributes.pop("shutdown_time", "0"))
        needed_on = attributes.pop("needed_on", "")
        boot_order = _amount("boot_order", attributes.pop("boot_order", "0"))
        open_at_boot = _amount("open_at_boot", attributes.pop("open_at_boot", "0"))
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
            held_by=intern(held_by),
            needed_on=intern(needed_on),
            boot_order=boot_order,
            open_at_boot=open_at_boot,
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


_kinds: dict[tuple[tuple[str, str], ...], dict[str, str]] = {}


def _shared_attributes(attributes: dict[str, str]) -> dict[str, str]:
    if len(_kinds) > 1000:
        _kinds.clear()
    return _kinds.setdefault(tuple(attributes.items()), attributes)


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
    totals = shared(tuple(total))
    return totals, totals if free == total else tuple(free)


_JOB_LINE = "MANAGER;ID;STATE;VNODES;WHOLE_CLUSTER;TIME[;SPEC]"


def _job(job: str, lines: list[str], requests: dict[str, _JobRequest]) -> Job:
    if len(lines) == 1:
        return _job_part(job, lines[0], requests)
    if len(lines) > MAX_PARTS:
        raise InputError(f"it has more than {MAX_PARTS} parts")
    parts = [_job_part(job, line, requests) for line in lines]
    shape = Shape(
        tuple(part.shape.parts[0] for part in parts),
        any(part.shape.whole_cluster for part in parts),
    )
    if sum(part.vnodes for part in shape.parts) > MAX_VNODES:
        raise InputError(f"it has more than {MAX_VNODES} vnodes")
    facts = JobFacts(*map(max, zip(*(part.facts for part in parts))))
    # The parts of a job start together, so if one is not waiting for nodes, the job is not.
    state = max((part.state for part in parts), key=list(JobState).index)
    return Job(job, state, shared(shape), parts[0].time, facts)


def _job_part(job: str, line: str, requests: dict[str, _JobRequest]) -> Job:
    fields = line.split(";", 6)
    if len(fields) < 6:
        raise InputError(f"expected {_JOB_LINE}")
    _, _, state, vnodes, whole, stamp, *spec = fields
    asked = ";".join((vnodes, whole, *spec))
    request: Optional[_JobRequest] = requests.get(asked)
    if request is None:
        parsed, facts = parse_spec(spec[0] if spec else "")
        shape = Shape((Part(parse_count(vnodes.strip()), parsed),), whole.strip() == "True")
        request = shared(shape), facts
        if len(requests) < 20_000:
            requests[asked] = request
    time = read_number(stamp.strip())
    if time is None or not 0 <= time < 1e11:
        raise InputError(f"the time {stamp[:40]!r} is not in epoch seconds")
    return Job(job, _JOB_STATES.get(state.strip(), JobState.OTHER), request[0], time, request[1])
