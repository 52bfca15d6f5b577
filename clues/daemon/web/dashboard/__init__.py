"""The dashboard. Its script draws the grid, and refreshes each part that is marked `data-live`."""

from __future__ import annotations

from pathlib import Path

from clues.core.status import views
from clues.core.status.privacy import Sight, Viewer
from clues.daemon.interfaces import PageSource
from clues.daemon.web.dashboard import grid, jobs, notices, panels
from clues.daemon.web.dashboard.headlines import headlines
from clues.daemon.web.dashboard.past import read_past
from clues.report import figures
from clues.report.accounts import natural_order
from clues.report.document import power_chart
from clues.report.page import card, columns, join, note, page, policy, style_sheet, tag, tiles

LOGIN_PATH = "/login"  # the same page, which asks for a login on loopback too


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


_STYLE = style_sheet(_read("style.css"))
_SCRIPT = '"use strict";\n' + "".join(
    _read(f"{name}.js") for name in ("patch", "grid", "search", "refresh")
)
POLICY = policy(_STYLE, _SCRIPT)

_FOOTER = "This page changes nothing."
_WITHOUT_LOGIN = "Admins' notes and the details of faults are shown only after a login."


def render(source: PageSource, viewer: Viewer) -> str:
    status, sight = source.view(
        lambda snapshot: (views.status(snapshot, None, viewer), Sight(snapshot, viewer))
    )
    now = status["time"]
    past = read_past(source.config, now, sight)
    nodes = sorted(status["nodes"], key=lambda node: (node["group"], natural_order(node["name"])))
    no_nodes = "No node has been read yet."
    if not sight.sees_nodes:
        no_nodes = "The scheduler hides its nodes from users. Log in to see them."
    log_in = "" if viewer.trusted else tag("a", "Log in", href=LOGIN_PATH, id="login")
    return page(
        "Cluster power",
        join([f"As of {figures.moment(now)}", log_in]),
        notices.about_freshness(status),
        notices.about_the_cluster(status, past),
        tiles(headlines(status, past, source.config.report), id="headlines", data_live=""),
        grid.section(nodes, now, no_nodes, jobs.hidden_note(status)),
        grid.DETAIL,
        columns(
            card("Waiting jobs", jobs.waiting(status), id="waiting"),
            card("Why nodes are as they are", panels.reasons(nodes, no_nodes), id="reasons"),
            card("Power", power_chart(past.steps)),
            card("Recent decisions", panels.decisions(past.decisions, now), id="decisions"),
            id="panels",
            data_live="",
        ),
        note(_FOOTER if viewer.trusted else f"{_FOOTER} {_WITHOUT_LOGIN}"),
        style=_STYLE,
        script=_SCRIPT,
    )


def render_job(source: PageSource, job_id: str, viewer: Viewer) -> str:
    """What the search box shows for a job's id. It is empty if there is no such job."""
    answers = source.view(lambda snapshot: views.why(snapshot, job_id, viewer))
    return jobs.found([answer for answer in answers if answer["kind"] != "node"])
