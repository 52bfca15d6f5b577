"""A copy of the inventory outside the state folder, as nothing else knows of off machines."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Optional

from clues.files import replace_text

# These change with every drain, and a machine can be booted without them.
_PASSING = ("silent", "probe", "saved")


def _path() -> Optional[Path]:
    folder = os.environ.get("CLUES_RECOVERY_DIR")
    return Path(folder, "machines.json") if folder else None


def read() -> dict[str, Any]:
    if path := _path():
        with suppress(OSError, ValueError):
            return dict(json.loads(path.read_bytes()))
    return {}


def keep(inventory: dict[str, Any]) -> None:
    lasting = {name: _lasting(record) for name, record in inventory.items()}
    if (path := _path()) and lasting != read():
        with suppress(OSError):  # `clues doctor` says so if the folder cannot be written
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_text(path, json.dumps(lasting))


def _lasting(record: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in record.items() if key not in _PASSING}
    return {**kept, "holder": "other" if record["holder"] == "other" else ""}
