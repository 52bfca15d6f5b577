"""What `history` and `report` share: reading a past time, and reaching the records."""

from __future__ import annotations

import argparse
import os
import re
import time
from typing import TYPE_CHECKING, Any

from clues.base.errors import InputError

if TYPE_CHECKING:
    from clues.config import Config
    from clues.store import Database

WHEN = "a local date or time such as 2026-11-01 or '2026-11-01 08:00', or an age such as 7d"


def open_history(args: argparse.Namespace) -> tuple[Config, Database | None]:
    """Opens the database if this user may read it. With None, the daemon must be asked."""
    from clues import config
    from clues.store.database import FILE_NAME, Database

    for_client = config.load_for_client(args.config)
    folder = for_client.server.state_dir
    # CLUES_URL names a daemon, whose history need not be the one in this state folder.
    if "CLUES_URL" in os.environ or not os.access(os.path.join(folder, FILE_NAME), os.R_OK):
        return for_client, None
    return config.load(args.config), Database(folder)


def ask_daemon(config: Config, method: str, *arguments: object) -> Any:
    from clues import client
    from clues.base.errors import CluesError

    try:
        return client.connect(config).call(method, *arguments)
    except CluesError as error:
        if "CLUES_URL" in os.environ:
            raise
        folder = config.server.state_dir
        raise CluesError(
            f"{error}\nnor is there a database that you may read in {folder}"
        ) from None


def parse_time(flag: str, text: str | None) -> float:
    """Epoch seconds, or 0 for no text."""
    from datetime import datetime

    from clues.base.durations import parse_duration

    if text is None:
        return 0.0
    tidied = text.strip().upper()
    try:
        if re.match(r"\d{4}-", tidied):
            if len(tidied) == len("2026-11"):
                tidied += "-01"
            seconds = datetime.fromisoformat(tidied.replace("Z", "+00:00")).timestamp()
        elif tidied.isdigit():
            raise ValueError("a year, or seconds?")
        else:
            seconds = time.time() - parse_duration(tidied)
    except (ValueError, OverflowError):
        raise InputError(f"{flag} {text[:40]!r}: expected {WHEN}") from None
    # The result is at least 1, because callers take 0 to mean that no time was given.
    return min(max(1.0, seconds), 2.0**32)
