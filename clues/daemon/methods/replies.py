"""The forms of reply that several methods share."""

from __future__ import annotations

import json
from typing import Any, Optional

from clues.model.actions import Outcome, Reason

as_json = json.JSONEncoder(separators=(",", ":")).encode


def outcome_struct(outcome: Outcome, disk_error: Optional[str]) -> dict[str, Any]:
    node, done, reason = outcome
    if done and disk_error:
        reason = Reason("not_saved", f"{reason.text}, but this is not yet saved: {disk_error}")
    return {"node": node, "done": done, "code": reason.code, "reason": reason.text}
