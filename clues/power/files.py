"""The small files that drivers read each time, so that an edit needs no reload."""

from __future__ import annotations

from pathlib import Path

from clues.core.errors import InputError

MAX_BYTES = 8 * 2**20


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 2**20} MiB")
    if "\0" in text:
        raise InputError(f"{path} is UTF-16 or not text: save it as UTF-8 text or CSV")
    return text


def read_password(path: Path) -> str:
    """The file's one line. Spaces may be part of a password, so they are kept."""
    lines = [line for line in read_text(path).split("\n") if line.strip()]
    if len(lines) != 1:
        raise InputError(f"{path} must hold one line, the password, but has {len(lines)}")
    return lines[0]
