"""The values in sacct's cells: times, durations, counts, memory and GPUs."""

from __future__ import annotations

import re
from datetime import datetime
from functools import lru_cache
from math import nan

from clues.simulator.logs.records import LARGEST, Allocation

_NO_TIME = {"", "unknown", "none", "n/a"}
_NO_LIMIT = {*_NO_TIME, "unlimited", "invalid"}
_DURATION = re.compile(r"(?:(\d{1,5})-)?(?:(\d{1,6}):)?(\d{1,2}):(\d{1,2}(?:\.\d+)?)", re.ASCII)
_RAW = re.compile(r"-?\d{1,10}(?:\.\d+)?", re.ASCII)
_COUNT = re.compile(r"(\d{1,9}(?:\.\d+)?)([KM]?)(?:-\d+[KM]?)?", re.ASCII | re.IGNORECASE)
_MEMORY = re.compile(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)([NC]?)\??", re.ASCII | re.IGNORECASE)
_GRES = re.compile(r"(?:gres[:/])?gpu(?::(?!\d+(?:\(|$))([^:(]+))?(?::(\d{1,6}))?(?:\(.*)?")
_MIB = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3}


class BadCellError(Exception):
    def __init__(self, fact: str, expected: str) -> None:
        self.fact, self.expected = fact, expected


def moment(fact: str, text: str) -> float:
    """Epoch seconds, or NaN for none. sacct prints local times, and tariffs go by those too."""
    try:
        if text.lower() in _NO_TIME:
            return nan
        if text.isdigit() and len(text) != len("20240131"):
            seconds = float(text)
        else:
            spelled = text.upper().replace("Z", "+00:00").replace("/", "-")
            seconds = datetime.fromisoformat(spelled).timestamp()
    except (ValueError, OverflowError, OSError):
        seconds = -1
    if not 0 <= seconds < LARGEST:
        raise BadCellError(fact, "a time such as 2024-01-31T09:30:00 (unset SLURM_TIME_FORMAT)")
    return seconds


@lru_cache(maxsize=32_768)
def duration(fact: str, text: str, raw_unit: int) -> float:
    """Seconds, or 0 for none. `raw_unit` is 0 unless the column holds plain numbers."""
    if text.lower() in _NO_LIMIT or text.lower().startswith("partition"):
        return 0
    if raw_unit:
        if not _RAW.fullmatch(text):
            raise BadCellError(fact, "a number")
        return max(0, float(text)) * raw_unit
    if not (parts := _DURATION.fullmatch(text)):
        raise BadCellError(fact, "a duration such as 1-02:30:00")
    days, hours, minutes, seconds = map(float, parts.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


@lru_cache(maxsize=32_768)
def allocation(cells: tuple[str, ...], listed_nodes: int) -> Allocation:
    """From the cells of nodes, CPUs, TRES, memory, GRES, partition and constraints."""
    nodes_cell, cpus_cell, tres_cell, memory_cell, gres_cell, partition, constraints = cells
    items = tres_cell.lower().split(",")
    if tres_cell.endswith("+") and (nodes_cell or cpus_cell or listed_nodes):
        items.pop()  # an aligned column has cut it short
    elif tres_cell.endswith("+"):
        raise BadCellError("tres", "a whole list")
    tres = dict(item.partition("=")[::2] for item in items)
    nodes = _count("nodes", nodes_cell) or _count("tres", tres.get("node", "")) or listed_nodes
    cpus = _count("cpus", cpus_cell) or _count("tres", tres.get("cpu", ""))
    if "mem" in tres:
        memory = _memory("tres", tres["mem"], nodes, cpus)
    else:
        memory = _memory("memory", memory_cell, nodes, cpus)
    gpus, gpu_type = _total(_tres_gpus(tres))
    if not gpus:
        gpus, gpu_type = _total(_gres_gpus(gres_cell))
        gpus *= nodes or 1
    if constraints.endswith("+") or constraints == "(null)":
        constraints = ""
    return Allocation(nodes, cpus, memory, gpus, gpu_type, partition, constraints)


def _count(fact: str, text: str) -> int:
    if not text:
        return 0
    if not (parts := _COUNT.fullmatch(text)) or ("." in parts[1].rstrip(".0") and not parts[2]):
        raise BadCellError(fact, "a count")
    return round(float(parts[1]) * {"": 1, "K": 1024, "M": 1024**2}[parts[2].upper()])


def _memory(fact: str, text: str, nodes: int, cpus: int) -> int:
    """Before Slurm 21.08, ReqMem ends in n for each node or c for each CPU."""
    if not text:
        return 0
    if not (parts := _MEMORY.fullmatch(text)):
        raise BadCellError(fact, "an amount of memory such as 4G")
    times = {"": 1, "n": nodes or 1, "c": cpus or 1}[parts[3].lower()]
    return round(float(parts[1]) * _MIB[parts[2].upper()] * times)


def _tres_gpus(tres: dict[str, str]) -> dict[str, int]:
    """By type. The count without a type includes all the others."""
    return {
        name.partition(":")[2]: _count("tres", count)
        for name, count in tres.items()
        if name.partition(":")[0] == "gres/gpu"
    }


def _gres_gpus(text: str) -> dict[str, int]:
    """By type, on each node, from such as `gpu:a100:2`."""
    found = (_GRES.fullmatch(item) for item in text.lower().split(","))
    return {each[1] or "": int(each[2] or 1) for each in found if each}


def _total(by_type: dict[str, int]) -> tuple[int, str]:
    """The GPUs, and their type if all have the same."""
    total = by_type.get("") or sum(by_type.values())
    types = [name for name, count in by_type.items() if name and count == total]
    return total, types[0] if total and types else ""
