"""The daemon's read-only pages: the dashboard, the metrics and the health check."""

from __future__ import annotations

from urllib.parse import parse_qsl

from clues.core.status.privacy import Viewer
from clues.daemon.interfaces import PageSource
from clues.daemon.web import dashboard, metrics

STUCK_AFTER = 10  # seconds

_STRANGER = Viewer()
_TEXT = "text/plain; charset=utf-8"


def respond(
    target: str, source: PageSource, viewer: Viewer = _STRANGER
) -> tuple[int, dict[str, str], bytes]:
    """Answers a GET, on the request's thread, with a status, headers and a body."""
    status, kind, policy = 200, _TEXT, "default-src 'none'"
    path, _, query = target.partition("?")
    if path in ("/", dashboard.LOGIN_PATH):
        kind, policy = "text/html; charset=utf-8", dashboard.POLICY
        if job := dict(parse_qsl(query)).get("job"):
            body = dashboard.render_job(source, job, viewer)
        else:
            body = dashboard.render(source, viewer)
    elif path == "/metrics":
        kind, body = "text/plain; version=0.0.4; charset=utf-8", metrics.render(source)
    elif path != "/healthz":
        status, body = 404, "There is no such page. Try /, /metrics or /healthz.\n"
    elif (lag := source.lag()) > STUCK_AFTER:
        status, body = 503, f"the engine has not answered for {lag:.0f} s\n"
    else:
        body = "ok\n"
    headers = {
        "Content-Type": kind,
        "Content-Security-Policy": f"{policy}; frame-ancestors 'none'",
        "Cache-Control": "no-store",
    }
    return status, headers, body.encode()
