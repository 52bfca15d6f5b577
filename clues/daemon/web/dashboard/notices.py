"""The banners at the top of the dashboard."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from clues.daemon.web.dashboard.panels import ROWS
from clues.daemon.web.dashboard.past import Past
from clues.model.alerts import ALREADY_WARNED_OF, AlertCode
from clues.model.settings import Mode
from clues.report.accounts import JsonObject
from clues.report.page import Markup, tag
from clues.report.shed_text import shed_sentence

_MODES = {
    Mode.PAUSED: "Paused: clues switches nothing of its own accord until clues resume.",
    Mode.ALL_ON: "All on: every node is kept on until clues resume.",
}


def about_freshness(status: JsonObject) -> Markup:
    """These stay in view as the page scrolls. The script fills in the first."""
    stale = (
        _banner("trouble", f"Stale data from {manager['name']}: {manager['error']}")
        for manager in status["managers"]
        if not manager["ok"]
    )
    lost = tag("p", id="lost", class_="alert trouble", role="alert")
    return tag("div", lost, tag("div", *stale, id="stale", data_live=""), id="warnings")


def about_the_cluster(status: JsonObject, past: Past) -> Markup:
    return tag("div", *_banners(status, past), id="alerts", data_live="")


def _banners(status: JsonObject, past: Past) -> Iterator[Markup]:
    alerts = [each for each in status["alerts"] if each["code"] not in ALREADY_WARNED_OF]
    # Stale data has a banner of its own, which stays in view.
    reasons = (each["reason"] for each in alerts if each["code"] != AlertCode.STALE_DATA)
    yield from _first_few("trouble", "Alert", list(reasons))
    if past.error:
        yield _banner("trouble", f"No history: {past.error}")
    if past.prices_error:
        yield _banner("trouble", f"No prices: {past.prices_error}")
    if status["dry_run"]:
        yield _banner("change", "Dry run: decisions are logged, and no node is touched.")
    if status["mode"] in _MODES:
        yield _banner("change", _MODES[status["mode"]])
    for shed in status["sheds"][:ROWS]:
        yield _banner("change", f"{shed_sentence(shed, status['time']).replace('`', '')}.")
    told = {each["reason"] for each in alerts}
    yield from _first_few("change", "Warning", [w for w in status["warnings"] if w not in told])


def _first_few(tone: str, kind: str, texts: Sequence[str]) -> Iterator[Markup]:
    for text in texts[:ROWS]:
        yield _banner(tone, f"{kind}: {text}")
    if texts[ROWS:]:
        yield _banner(tone, f"And {len(texts) - ROWS:,} more: see clues status.")


def _banner(tone: str, text: str) -> Markup:
    return tag("p", text, class_=f"alert {tone}")
