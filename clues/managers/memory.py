"""What a plugin keeps from one run to the next, in its own folder, CLUES_STATE_DIR."""

from __future__ import annotations

import fcntl
import json
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Optional

from clues.base.errors import CluesError
from clues.files import replace_text

ANSWER_LIFE = 60  # seconds
ASKING_TIME = 10  # seconds of one run
_RENEWING_TIME = 2  # of those, for questions that have an older answer


@contextmanager
def remembered(name: str) -> Iterator[dict[str, Any]]:
    """A JSON object that is saved when the block ends. It is locked against other scripts.

    It is kept twice: in NAME.json, and with a checksum in NAME.copy. Either restores the other.
    If both are damaged, one run fails to say so, and the next starts empty.

    If there is no folder or the disk fails, it starts empty and is not saved, so that the plugin
    can still read and resume nodes.
    """
    folder = os.environ.get("CLUES_STATE_DIR")
    if not folder:
        yield {}
        return
    path = Path(folder, f"{name}.json")
    with ExitStack() as stack:
        with suppress(OSError):
            fcntl.flock(stack.enter_context(path.with_suffix(".lock").open("a")), fcntl.LOCK_EX)
        data, stored = _load(path)
        try:
            yield data
        finally:
            if (text := json.dumps(data)) != stored:
                _save(path, text)


def _load(path: Path) -> tuple[dict[str, Any], Optional[str]]:
    """The object, and its text if the files need no mending."""
    copy_path = path.with_suffix(".copy")
    text, signed = _read(path), _read(copy_path)
    if text is None and signed is None:
        return {}, "{}"
    checksum, _, copy_text = (signed or "").partition("\n")
    data = _parse(text)
    if checksum == _checksum(copy_text):
        if data is not None and text == copy_text:
            return data, text
        copy = json.loads(copy_text)
        # An admin retires a node by deleting its entry. Any other difference is damage.
        if data is not None and all(key in copy and copy[key] == data[key] for key in data):
            return data, None
        _set_aside(path)
        _warn(f"{path} was damaged or missing, and is restored from {copy_path.name}")
        return copy, None
    if data is not None:
        if signed is not None:
            _warn(f"{copy_path} was damaged, and is restored from {path.name}")
        return data, None
    loss = f"{path} is damaged and has no good copy, so what it held is forgotten"
    if all([_set_aside(path), _set_aside(copy_path)]):
        raise CluesError(f"{loss}; the remains are in {path.stem}.*.damaged")
    _warn(loss)  # on a disk that cannot be written, every run would fail
    return {}, None


def _save(path: Path, text: str) -> None:
    try:
        # The copy comes first, since it is the one that counts if the two differ.
        replace_text(path.with_suffix(".copy"), f"{_checksum(text)}\n{text}")
        replace_text(path, text)
    except OSError as error:
        _warn(f"cannot save {path}: {error.strerror}")


def _read(path: Path) -> Optional[str]:
    """None if there is no such file. One that cannot be read counts as empty, and so as damaged."""
    try:
        return path.read_bytes().decode()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError):
        return ""


def _parse(text: Optional[str]) -> Optional[dict[str, Any]]:
    try:
        data = json.loads(text or "")
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None


def _checksum(text: str) -> str:
    return f"crc32 {zlib.crc32(text.encode()):08x}"


def _set_aside(path: Path) -> bool:
    """Keeps a damaged file for the admin to look at. Returns whether it is out of the way."""
    with suppress(OSError):
        path.replace(f"{path}.damaged")
    return not os.path.lexists(path)


def _warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)


def answers(
    questions: Iterable[tuple[str, str]],
    ask: Callable[[str], Any],
    clock: Callable[[], float] = time.time,
) -> dict[str, Any]:
    """Answers each (user, question) pair from a cache, or by `ask`, which runs a slow command.

    Questions that do not fit in this run's time are left for the next run. Users take turns, so
    that one with thousands of different jobs cannot starve the others. If `ask` returns None,
    nothing is cached.
    """
    turns: dict[str, int] = {}
    counts: dict[str, int] = {}
    for user, question in dict.fromkeys(questions):
        counts[user] = counts.get(user, 0) + 1
        turns.setdefault(question, counts[user])
    with remembered("answers") as known:
        for question in known.keys() - turns:
            del known[question]
        began = clock()
        asked = {question: known.get(question, [-ANSWER_LIFE])[0] for question in turns}
        for question in sorted(turns, key=lambda question: (asked[question], turns[question])):
            due = not 0 <= began - asked[question] < ANSWER_LIFE
            limit = _RENEWING_TIME if question in known else ASKING_TIME
            if due and clock() < began + limit and (answer := ask(question)) is not None:
                known[question] = [began, answer]
        return {question: answer for question, (_, answer) in known.items()}
