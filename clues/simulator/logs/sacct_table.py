"""Splits sacct's lines into cells: at any delimiter, or by aligned columns.

sacct quotes nothing, so a cell may hold the delimiter, and a job's name may hold a line break.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, islice
from typing import Optional, Union

from clues.base.errors import InputError
from clues.simulator.logs.records import Lines

# Each fact, and the columns that can give it, best first.
FACTS = {
    "id": ("jobid", "jobidraw"),
    "name": ("jobname",),
    "user": ("user", "uid", "account"),
    "submit": ("submit",),
    "eligible": ("eligible",),
    "start": ("start",),
    "end": ("end",),
    "elapsed": ("elapsedraw", "elapsed"),
    "limit": ("timelimitraw", "timelimit"),
    "nodes": ("nnodes", "allocnodes", "reqnodes"),
    "cpus": ("ncpus", "alloccpus", "reqcpus"),
    "tres": ("alloctres", "reqtres"),
    "memory": ("reqmem",),
    "gres": ("allocgres", "reqgres"),
    "partition": ("partition",),
    "constraints": ("constraints",),
    "node_list": ("nodelist",),
}
# Causes for which a line is no row.
HEADING = "a heading"
CUT_SHORT = "a cut last line"
_BROKEN = "part of a row with a line break"
_IN_DOUBT = "the delimiter is in its text"

_FREE_TEXT = {"jobname", "submitline", "workdir", "extra", "comment", "admincomment"}
_FREE_TEXT |= {"systemcomment"}
_LISTS = {"nodelist", "alloctres", "reqtres", "allocgres", "reqgres", "partition", "constraints"}
_TIME = r"unknown|none|n/a||\d{9,}|[^=]{0,20}\d[-:/ ][^=]{1,30}"
_AMOUNT = r"|\d[-\d:.]*[KM]?|unlimited|partition\S*|invalid"
# Enough of what a cell looks like to tell whether a row was split in the right places.
_LOOKS = {
    fact: re.compile(pattern, re.IGNORECASE)
    for facts, pattern in (
        ("id", r"|\d\S*"),
        ("submit eligible start end", _TIME),
        ("elapsed limit nodes cpus", _AMOUNT),
        ("tres", r"|[^=,|]+=[^=,|]+(,[^=,|]+=[^=,|]+)*"),
        ("partition", r"[^=\[\]|]*"),
        ("node_list", r"|[a-z](?:[^=\[\]|]|\[[-\d,]+\])*"),
        ("constraints", r"[^\s=]*"),
    )
    for fact in facts.split()
}
_RULE = re.compile(r"-+( +-+)*\s*")
_MAX_SPLITS = 500
_MAX_ROW = 65_536


class SacctTable:
    def __init__(self, line: int, heading: str) -> None:
        marks = Counter(re.findall(r'[^\w\s"]+', heading)).most_common(1)
        self._delimiter = "\t" if "\t" in heading else marks[0][0] if marks else ""
        self._heading = heading.split()
        self._spans: list[slice] = []
        self.titles = self._split(line, heading)
        self.names = [title.lower() for title in self.titles]
        self.columns = {
            fact: self.names.index(found[0])
            for fact, names in FACTS.items()
            if (found := [name for name in names if name in self.names])
        }
        self._texts = [at for at, name in enumerate(self.names) if name in _FREE_TEXT]
        loose = _FREE_TEXT | (_LISTS if self._delimiter == "," else {"constraints"})
        self._loose = [at for at, name in enumerate(self.names) if name in loose]

    def rows(self, lines: Lines) -> Iterator[tuple[int, Union[list[str], str]]]:
        """Each row's line and its cells, or the cause for which it has none."""
        part, part_line = "", 0  # what there is so far of a row with line breaks
        for line, text in lines:
            if text[0] == "-" and _RULE.fullmatch(text) and not self._delimiter:
                # The dashes under the heading show where columns lie, even empty ones.
                self._spans = [slice(*dashes.span()) for dashes in re.finditer("-+", text)]
                continue
            if self._heading[0] in text and text.lstrip("\ufeff").split() == self._heading:
                yield line, HEADING
                continue
            cells = self._split(line, text)
            if not any(cells) or (text[0] == "-" and not text.strip(f"-+ {self._delimiter}")):
                continue
            row = self._mended(cells)
            if row is None and not self._texts:
                if len(cells) > len(self.names) or next(lines, None):
                    raise InputError(
                        f"line {line}: {len(cells)} fields, but the heading has {len(self.names)}"
                    )
                row = CUT_SHORT
            elif row is None:
                part, part_line = (f"{part} {text}", part_line) if part else (text, line)
                row = self._mended(self._split(line, part)) if part_line != line else None
                if row is None and len(part) < _MAX_ROW:
                    continue
                part = ""
            elif part:
                yield part_line, _BROKEN
                part = ""
            yield line, row or _BROKEN
        if part:
            yield part_line, CUT_SHORT

    def _split(self, line: int, text: str) -> list[str]:
        if self._spans:
            cells = [text[span].strip() for span in self._spans[: len(self.names)]]
            if self._texts and any(text[at.stop : at.stop + 1].strip() for at in self._spans[:-1]):
                return [text]  # what follows a line break is out of line with the columns
            for at in self._texts:
                if at < len(cells) - 1 and len(text) < self._spans[at].stop:
                    return cells[: at + 1]
            return cells
        if '"' not in text:
            return list(map(str.strip, text.split(self._delimiter or None)))
        if self._delimiter in (",", ";", "\t"):  # from a spreadsheet
            try:
                cells = next(csv.reader([text], delimiter=self._delimiter, skipinitialspace=True))
            except csv.Error as error:
                raise InputError(f"line {line}: {error}") from None
        else:
            cells = text.split(self._delimiter or None)
        return [cell.strip().strip('"') for cell in cells]

    def _mended(self, cells: list[str]) -> Union[list[str], str, None]:
        """Joins what the delimiter has cut up. None if these cells are no whole row."""
        surplus = len(cells) - len(self.names)
        if surplus < 0:
            return None
        if surplus and len(self._loose) > 1:
            return self._likeliest(cells, surplus)
        if surplus and self._loose:
            cells = self._joined(cells, self._loose * surplus)
        elif any(cells[len(self.names) :]):
            return None
        if self._texts and not _LOOKS["submit"].fullmatch(cells[self.columns["submit"]]):
            return None
        return cells[: len(self.names)] if surplus else cells

    def _joined(self, cells: list[str], cut_columns: Sequence[int]) -> list[str]:
        """A column is listed, in order, once for each delimiter that it holds."""
        cells = cells.copy()
        for at, cuts in Counter(cut_columns).items():
            cells[at : at + cuts + 1] = [self._delimiter.join(cells[at : at + cuts + 1])]
        return cells

    def _likeliest(self, cells: list[str], surplus: int) -> Union[list[str], str, None]:
        """Tries each way to share the surplus among the columns that may hold the delimiter."""
        ways = list(islice(combinations_with_replacement(self._loose, surplus), _MAX_SPLITS))
        if len(ways) == _MAX_SPLITS:
            return _IN_DOUBT
        rows = [row for way in ways if self._looks_right(row := self._joined(cells, way))]
        if not rows:
            return None if self._texts else _IN_DOUBT
        sure = [at for fact, at in self.columns.items() if fact not in ("name", "constraints")]
        if len({tuple(row[at] for at in sure) for row in rows}) > 1:
            return _IN_DOUBT
        # A bar is far more common in a constraint than in a name beside it.
        constraints: Optional[int] = self.columns.get("constraints")
        return rows[0] if constraints is None else max(rows, key=lambda row: len(row[constraints]))

    def _looks_right(self, cells: list[str]) -> bool:
        return all(
            _LOOKS[fact].fullmatch(cells[at]) for fact, at in self.columns.items() if fact in _LOOKS
        )
