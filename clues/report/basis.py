"""What a figure rests on, in words: readings, or the built-in watts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

LEAST_PERCENT = 0.05  # a smaller share would be shown as 0.0%


def percent(share: float) -> str:
    if LEAST_PERCENT <= share <= 100 - LEAST_PERCENT:
        return f"{share:.1f}%"
    return f"{share:.0f}%"


def built_in(account: Mapping[str, Any]) -> str:
    """What to say beside a figure that rests on the built-in watts; nothing if it does not."""
    share = account["built_in_percent"]
    if share < LEAST_PERCENT:
        return ""
    return "built-in watts" if share > 100 - LEAST_PERCENT else f"{share:.1f}% built-in watts"


def basis(account: Mapping[str, Any]) -> str:
    """For an account or a status, such as `80.0% metered, 5.0% built-in watts`."""
    metered = f"{percent(account['metered_percent'])} metered"
    return ", ".join(filter(None, (metered, built_in(account))))
