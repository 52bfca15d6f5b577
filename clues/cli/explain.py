"""The engine's answers about single nodes and jobs, as text."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from clues.base.durations import format_duration
from clues.base.nodelist import fold
from clues.base.text import plain
from clues.model.jobs import JobState

View = Mapping[str, Any]

_JOB_STATES = {state.value: state.name.lower() for state in JobState} | {
    JobState.LIMITED.value: "at a limit",
    JobState.BOOTING.value: "waiting for boots",
    JobState.OTHER.value: "not waiting for nodes",
}


def state_label(node: View) -> str:
    """The node's state, with whether it is busy, disabled, quarantined or under maintenance."""
    state = node["state"]
    if state == "on":
        state = "on, busy" if node["busy"] else "on, idle"
    marks = [("disabled", node["excluded"]), ("quarantined", node["quarantined"])]
    marks.append(("maintenance", node["maintenance"]))
    return ", ".join([state, *(word for word, applies in marks if applies)])


def span(seconds: float) -> str:
    return format_duration(max(0, round(seconds)))


def _clock(moment: float, now: float) -> str:
    pattern = "%H:%M:%S" if moment - now < 12 * 3600 else "%Y-%m-%d %H:%M"
    return time.strftime(pattern, time.localtime(moment))


def start_text(job: View, now: float) -> str:
    """When a job or a reservation should start, and what that rests on."""
    at = job["start_at"]
    if at is None:
        return str(job["start"])
    when = f"in about {span(at - now)} ({_clock(at, now)})" if at > now + 1 else "any moment now"
    return f"{when}, {job['start']}"


def why_lines(answers: Sequence[View], now: float) -> Iterator[str]:
    for number, answer in enumerate(answers):
        if number:
            yield ""
        title, facts = _node(answer, now) if answer["kind"] == "node" else _job(answer, now)
        yield plain(title)
        yield from (f"  {label + ':':9}{plain(text)}" for label, text in facts if text)


def _node(node: View, now: float) -> tuple[str, list[tuple[str, str]]]:
    title = f"{node['name']}: {state_label(node)}"
    if node["since"]:
        title += f", for {span(now - node['since'])}"
    coming = node["next"] or ""
    if coming and node["next_at"]:
        coming += f", in {span(node['next_at'] - now)} ({_clock(node['next_at'], now)})"
    facts = [("why", node["reason"]), ("next", coming)]
    source = "by its meter" if node["watts_source"] == "meter" else node["watts_source"]
    draw = f"{node['watts']:g} W ({source}), in group {node['group']}"
    facts.append(("power", f"{node['power']}, {draw}"))
    usual = [(name, node["usual_watts"][name]) for name in ("busy", "idle", "off")]
    if any(each["source"] == "measured" for _, each in usual):
        words = (f"{name} {each['watts']:g} W ({each['source']})" for name, each in usual)
        facts.append(("usual", f"{', '.join(words)}; caps count {node['cap_watts']:g} W"))
    facts.append(("meter", node["meter_problem"]))
    for seen in node["managers"]:
        # To an admin "down" means a fault, which a node that sleeps or boots does not have.
        asleep = node["state"] in ("off", "booting") and seen["state"] == "down"
        state = "as not up" if asleep and not seen["drained"] else seen["state"]
        text = f"{seen['manager']} has {seen['node']} {state}"
        if seen["drained"]:
            text += ", drained by clues"
        elif seen["hidden"]:
            text += ", closed to new jobs by clues"
        facts.append(("seen", f"{text}, {seen['free_slots']:g}/{seen['total_slots']:g} slots free"))
    return title, facts


def _job(job: View, now: float) -> tuple[str, list[tuple[str, str]]]:
    state = _JOB_STATES.get(job["state"], job["state"])
    title = f"{job['kind']} {job['name']} of {job['manager']}"
    return f"{title}: {state}" if job["kind"] == "job" else title, [
        ("why", job["reason"]),
        ("start", "" if job["state"] == JobState.RUNNING.value else start_text(job, now)),
        ("nodes", fold(job["nodes"])),
        ("booting", fold(job["booting"])),
    ]
