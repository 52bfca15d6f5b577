"""The clause `job_nodes`. A job can do without it, so it is left out rather than spoil a line."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Optional

from clues.base.nodelist import MAX_NAME_LENGTH, MAX_NAMES, fold

LONGEST_LIST = 20_000  # characters, of the 65,536 that a spec may have

_PLAIN_NAME = re.compile(rf"[\w.:@/+-]{{1,{MAX_NAME_LENGTH}}}")
_PLAIN_LIST = re.compile(rf"[\w.,\[\]-]{{1,{LONGEST_LIST}}}")


def node_list(names: Collection[str]) -> Optional[str]:
    """The names, folded. None unless the daemon would read back just these."""
    if len(names) > MAX_NAMES or not all(map(_PLAIN_NAME.fullmatch, names)):
        return None
    folded = fold(names)
    return folded if 0 < len(folded) <= LONGEST_LIST else None


def is_plain_list(folded: str) -> bool:
    """For a list that the manager has folded itself."""
    return bool(_PLAIN_LIST.fullmatch(folded))
