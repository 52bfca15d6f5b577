"""Files that `clues init` makes. A manager's own user has to read them, whatever root's umask."""

from __future__ import annotations

from pathlib import Path


def make_folder(path: Path) -> None:
    for folder in (*reversed(path.parents), path):
        if not folder.is_dir():
            folder.mkdir()
            folder.chmod(0o755)


def write(path: Path, text: str, mode: int = 0o644, replace: bool = False) -> None:
    file = path.open("w" if replace else "x", encoding="utf-8")
    try:
        with file:
            file.write(text)
        path.chmod(mode)
    except OSError:
        path.unlink()  # half a file would block the next try
        raise
