"""Which pending jobs the free licences could serve."""

from __future__ import annotations

import re
from functools import cached_property

from clues.managers.allowance import Allowance
from clues.managers.memory import remembered
from clues.managers.slurm.commands import integer, show

# A request that has had licences set aside for so many seconds, and has not started, may lack
# working nodes. It is still tried, but no longer keeps the licences from the jobs behind it.
TURN = 300

_LICENCE = re.compile(r"([^:*=]+)(?:[:*=](\d+))?")
_NOTES = "licences"


class FreeLicences:
    def __init__(self, now: float) -> None:
        self._now = now
        self._served: dict[str, float] = {}  # each request that gets any, and since when it has
        self._own_counts: dict[str, Allowance] = {}

    def take(self, request: str, wanted: str, copies: int) -> int:
        """Set licences aside for as many copies of a job as can have them.

        Jobs that could take each other's place have the same `request`.
        """
        since = self._served_before.get(request, self._now)
        left = self._left
        if self._now - since > TURN:
            left = self._own_counts.setdefault(request, Allowance(left))
        for choice in wanted.split("|"):
            items = filter(None, map(_LICENCE.fullmatch, re.split("[,;]", choice)))
            if served := left.grant({i[1]: int(i[2] or 1) for i in items}, copies):
                self._served[request] = since
                return served
        return 0

    def save(self) -> None:
        with remembered(_NOTES) as notes:
            notes.clear()
            notes.update(self._served)

    @cached_property
    def _served_before(self) -> dict[str, float]:
        with remembered(_NOTES) as notes:
            return notes

    @cached_property
    def _left(self) -> Allowance:
        records = show("licenses")
        return Allowance({r.get("LicenseName", ""): integer(r.get("Free", "")) for r in records})
