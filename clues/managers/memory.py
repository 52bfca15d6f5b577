"""What a plugin keeps from one run to the next, in its own folder, CLUES_STATE_DIR."""

from __future__ import annotations

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from clues.files import replace_text

ANSWER_LIFE = 60  # seconds
ASKING_TIME = 10  # seconds of one run
_RENEWING_TIME = 2  # of those, for questions that have an older answer


@contextmanager
def remembered(name: str) -> Iterator[dict[str, Any]]:
    """A JSON object that is saved when the block ends. It is locked against other scripts.

    If there is no folder or the disk fails, it starts empty and is not saved, so that the plugin
    can still read and resume nodes.
    """
    folder = os.environ.get("CLUES_STATE_DIR")
    if not folder:
        yield {}
        return
    path = Path(folder, f"{name}.json")
    with ExitStack() as stack:
        text, data = "{}", {}
        with suppress(OSError):
            fcntl.flock(stack.enter_context(path.with_suffix(".lock").open("a")), fcntl.LOCK_EX)
        with suppress(OSError, ValueError):
            text = path.read_text()
            data = json.loads(text)
        try:
            yield data
        finally:
            if (changed := json.dumps(data)) != text:
                with suppress(OSError):
                    replace_text(path, changed)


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
