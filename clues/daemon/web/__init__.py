"""The daemon's read-only pages: the dashboard, the metrics and the health check."""

from __future__ import annotations

from clues.daemon.interfaces import PageSource
from clues.daemon.web import dashboard, metrics

STUCK_AFTER = 10  # seconds

_TEXT = "text/plain; charset=utf-8"


def respond(path: str, source: PageSource) -> tuple[int, dict[str, str], bytes]:
    """Answers a GET, on the request's thread, with a status, headers and a body."""
    status, kind, policy = 200, _TEXT, "default-src 'none'"
    if path == "/":
        kind, policy, body = "text/html; charset=utf-8", dashboard.POLICY, dashboard.render(source)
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
