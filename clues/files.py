"""Small text files: those that admins write, and those that we replace whole."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Optional

from clues.base.errors import InputError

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
    text = data.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is UTF-16, or not text at all: save it as UTF-8 text or CSV")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def replace_text(path: Path, text: str, mode: Optional[int] = None) -> None:
    """Whole or not at all. A `mode` holds whatever the umask, and is never exceeded."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    try:
        with open(
            os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or 0o666), "wb"
        ) as file:
            if mode:
                os.fchmod(file.fileno(), mode)
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
