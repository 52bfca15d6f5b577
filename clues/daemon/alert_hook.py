"""Runs `[hooks] alert`. What it is told, and when, is decided in `clues.core.alerts`."""

from __future__ import annotations

import json
import time

from clues.base.errors import InputError
from clues.base.text import plain
from clues.config import Config
from clues.daemon.hooks import TIME_LIMIT
from clues.model.actions import NoteAlert, SendAlert
from clues.model.alerts import Alert
from clues.process import run_program

TEST_TIME_LIMIT = 25  # seconds for each half of a test, so that its caller is still waiting


def log_line(news: NoteAlert) -> str:
    alert = news.alert
    change = "has ended" if news.ended else "begins"
    return f"alert {alert.id} ({alert.code}) {change}: {alert.reason_with_jobs}"


def send(config: Config, notice: SendAlert, time_limit: float = TIME_LIMIT) -> None:
    """Returns once the hook has taken the notice, or raises a CluesError."""
    hook, alert = config.hooks.get("ALERT"), notice.alert
    if hook is None:
        raise InputError(f"{config.path} names no program for [hooks] alert")
    message = {
        "code": alert.code,
        "reason": plain(alert.reason_with_jobs),
        "nodes": list(alert.nodes),
        "ended": notice.ended,
        "id": alert.id,
        "jobs": list(alert.jobs),
        "since": alert.since,
        "time": notice.time,
    }
    line = f"{json.dumps(message)}\n".encode()
    run_program([hook.path, *hook.arguments], time_limit, max_output=None, stdin=line)


def send_test(config: Config, user: str) -> None:
    """A made-up alert and its end, which no status, metric or record shows."""
    now, by = time.time(), f" by {user}" if user else ""
    reason = f"this is a test of the alert hook{by}, and nothing is wrong"
    alert = Alert(f"{now:.0f}-test", "test", reason, now)
    for ended in (False, True):
        send(config, SendAlert(alert, ended, time.time()), TEST_TIME_LIMIT)
