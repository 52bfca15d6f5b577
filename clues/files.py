"""Reads the small text files that admins write."""

from __future__ import annotations

import json
from pathlib import Path

from clues.core.errors import InputError

MAX_BYTES = 8 * 2**20


def read_text(path: Path) -> str:
    """With `\\n` at the end of each line, and no byte-order mark."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 2**20} MiB")
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not text: save it as plain text or CSV")
    return text.replace("\r\n", "\n").replace("\r", "\n")
