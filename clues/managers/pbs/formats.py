"""Parsers for the output formats that OpenPBS and Torque share."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Optional

from clues.managers.plugin_io import CommandError, run

PbsRecord = dict[str, str]

_SIZE = re.compile(r"(\d+(?:\.\d+)?)(?:([kmgtp]?)([bw])|([kmgtp]))", re.IGNORECASE)
_WORD_BYTES = 8


def query(heading: str, *command: str, indented: bool = True) -> dict[str, PbsRecord]:
    """A listing's records by name: a line that begins with `heading`, then `  key = value`."""
    records: dict[str, PbsRecord] = {}
    record: PbsRecord = {}
    text = run(*command)
    # Only a newline ends a line, whatever else a user's variables hold. A tab continues one.
    for line in text.replace("\n\t", "").split("\n"):
        if line.startswith(" ") or not (indented or line.startswith(heading)):
            key, _, value = line.partition(" = ")
            record.setdefault(key.strip(), value.strip())
        elif line.strip() and line.startswith(heading):
            record = records.setdefault(line.removeprefix(heading).strip(), {})
    if text.strip() and not any(records.values()):
        raise unreadable(command, text)
    return records


def unreadable(command: tuple[str, ...], text: str) -> CommandError:
    return CommandError(f"cannot read the output of {' '.join(command)}: {text.strip()[:100]!r}")


def text_of(path: Path) -> str:
    """A manager's own file, or nothing if it is on another machine or closed to us."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def section(record: PbsRecord, name: str) -> PbsRecord:
    """The values whose keys are `name.KEY`."""
    prefix = f"{name}."
    return {key[len(prefix) :]: value for key, value in record.items() if key.startswith(prefix)}


def amount(text: str) -> Optional[float]:
    """A plain number, or a size such as `32gb` in MiB. None for anything else."""
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    size = _SIZE.fullmatch(text)
    if not size:
        return None
    power = " kmgtp".index((size[2] or size[4] or " ").lower())
    return float(size[1]) * (_WORD_BYTES if size[3] in ("w", "W") else 1) * 1024.0 ** (power - 2)


def mebibytes(text: str) -> float:
    """A size that may lack its unit, which is then bytes."""
    size = amount(f"{text}b" if text.isdecimal() else text)
    if size is None:
        raise ValueError(f"{text!r} is not a size")
    return size


def walltime(job: PbsRecord) -> Optional[float]:
    """Seconds, from `[[[DD:]HH:]MM:]SS`."""
    text = job.get("Resource_List.walltime", "")
    if not re.fullmatch(r"(\d{1,9}:){0,3}\d{1,9}(\.\d+)?", text):
        return None
    terms = zip(reversed(text.split(":")), (1, 60, 3600, 86400))
    return min(sum(float(count) * seconds for count, seconds in terms), 1e9)


def true(text: Optional[str]) -> bool:
    return (text or "").lower() in ("true", "t", "y", "yes", "1")


def word(text: str) -> str:
    """Replaces characters that are unsafe in a spec. Nodes' values get this too, so they match."""
    return re.sub(r"[^A-Za-z0-9_.:@/+-]", "_", text[:100])


def short(host: str) -> str:
    """The host name in lower case without its domain, since both managers accept any form."""
    return host if re.fullmatch(r"[\d.]+", host) else host.partition(".")[0].lower()


def exec_hosts(job: PbsRecord) -> list[tuple[str, str]]:
    """The hosts of a job that has started, each with its slots: `n1/0-1+n2/2`."""
    places = (place.partition("/") for place in job.get("exec_host", "").split("+") if place)
    return [(short(host), slots) for host, _, slots in places]
