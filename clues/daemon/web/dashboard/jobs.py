"""The dashboard's list of waiting jobs, and its answer about one job."""

from __future__ import annotations

from collections.abc import Sequence

from clues.base.text import counted
from clues.daemon.web.dashboard.panels import ROWS, listing, short_list
from clues.report import figures
from clues.report.accounts import JsonObject
from clues.report.page import Markup, join, note, tag

_IDS = 6  # named in a row
_HIDDEN = "Jobs that the scheduler hides are shown only after a login."


def count_waiting(status: JsonObject) -> int:
    return sum(each["waiting_jobs"] for each in status["managers"])


def hides_jobs(status: JsonObject) -> bool:
    return bool({"jobs", "own_jobs"} & set(status["hidden"]))


def hidden_note(status: JsonObject) -> str:
    return _HIDDEN if hides_jobs(status) else ""


def waiting(status: JsonObject) -> Markup:
    """The rows of jobs and the line under them add up to the tile."""
    shown = status["demand"][:ROWS]
    parts = [listing([_row(need) for need in shown])] if shown else []
    listed = sum(need["jobs"] for need in shown if need["kind"] != "reservation")
    if (rest := count_waiting(status) - listed) > 0:
        parts.append(note(f"Not listed here: {counted(rest, 'job')}."))
    if parts:
        parts.append(note("To find any job, type its id in the search box above."))
    else:
        which = "No job that you may see" if hides_jobs(status) else "No job"
        parts.append(tag("p", f"{which} is waiting for nodes."))
    if hidden := hidden_note(status):
        parts.append(note(hidden))
    return join([*parts, *map(_manager, status["managers"])])


def found(answers: Sequence[JsonObject]) -> Markup:
    """An id may be known to several managers, and an array's id stands for all its tasks."""
    parts = [_answer(each) for each in answers[:ROWS]]
    if answers[ROWS:]:
        parts.append(note(f"And {len(answers) - ROWS:,} more: see clues why."))
    return join(parts)


def _answer(job: JsonObject) -> Markup:
    name = tag("b", f"{job['kind'].capitalize()} {job['name']}")
    nodes = f" Its nodes: {short_list(job['nodes'])}." if job["nodes"] else ""
    said = f" ({job['manager']}): {job['reason']}.{nodes} {_start(job)}"
    return tag("p", name, said, class_="alert")


def _row(need: JsonObject) -> tuple[str, str, str]:
    label = counted(need["jobs"], "job")
    if need["kind"] == "request":
        names = f"announced by {need['announced_by']}"
    elif need["kind"] == "reservation":
        label, names = "reservation", need["name"]
    else:
        ids = need["ids"]
        more = " and others" if len(ids) > _IDS else ""
        names = ", ".join(ids[:_IDS]) + more
    start = "" if need["start_at"] is None else f". {_start(need)}"
    return label, f"{need['manager']} {names}", need["reason"] + start


def _start(job: JsonObject) -> str:
    if job["start_at"] is None:
        return f"Start: {job['start']}."
    return f"Start: about {figures.moment(job['start_at'])}, {job['start']}."


def _manager(manager: JsonObject) -> Markup:
    age = manager["read_age"]
    read = "never read" if age is None else f"read {figures.duration(age)} ago"
    counts = f"{manager['queued_jobs']:,} queued, {manager['waiting_requests']:,} announced"
    if manager["booting_jobs"]:
        counts += f", {manager['booting_jobs']:,} waiting for boots"
    return note(f"{manager['name']}: {counts}; {read}.")
