"""Text as it is shown. What users, jobs and nodes wrote must not act on whatever shows it."""

import re
from typing import Optional

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def plain(text: str) -> str:
    """The text on one line, with control and invisible characters spelled out, as in `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def spreadsheet_cell(text: str) -> str:
    """The text as a CSV field that no spreadsheet takes for a formula."""
    text = plain(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def attributed(reason: str, user: Optional[str]) -> str:
    """The reason, and at whose request unless it says so itself."""
    return f"{reason} (by {user})" if user and not reason.endswith(f"by {user}") else reason


def watts_text(watts: float) -> str:
    """A target, as it was given."""
    return f"{watts / 1000:,.10g} kW" if watts >= 1000 else f"{watts:.10g} W"
