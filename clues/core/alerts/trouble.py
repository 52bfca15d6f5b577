"""What the checks find, before it has lasted long enough to be an alert."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Optional

from clues.base.nodelist import fold
from clues.base.text import counted
from clues.model.alerts import AlertCode

LONGEST_LIST = 200  # characters of node names in a sentence


class Subject(NamedTuple):
    """One thing that can be wrong with one host, manager or group."""

    kind: AlertCode
    name: str = ""


class Trouble(NamedTuple):
    text: str
    due: float  # from when it needs a person, if it lasts until then
    nodes: Sequence[str] = ()
    jobs: Sequence[str] = ()
    manager: str = ""
    quiet_time: float = 0  # for which it must be absent to count as over, beyond the usual


# None says that we cannot tell at the moment. That keeps an alert open, but never begins one.
Troubles = dict[Subject, Optional[Trouble]]


def named(nodes: Iterable[str]) -> str:
    names = list(nodes)
    folded = fold(names)
    return folded if len(folded) <= LONGEST_LIST else counted(len(names), "node")
