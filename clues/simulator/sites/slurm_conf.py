"""Reads slurm.conf, with the files that it includes."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from clues.base.errors import InputError
from clues.base.nodelist import expand
from clues.base.text import plain
from clues.files import read_text
from clues.simulator.sites.description import (
    DescribedNode,
    DescribedPartition,
    Description,
    Fields,
    check_size,
    node_of,
    some_nodes,
    whole_number,
)

MAX_INCLUDES = 1000
MAX_DEPTH = 20

_COMMENT = re.compile(r"(?<!\\)#.*")
_INCLUDE = re.compile(r"include\s+([^=\s].*)", re.IGNORECASE)
# A value may stand apart from its `=`, unless it is the next pair.
_PAIR = re.compile(r'\s*([\w.]+)\s*\+?=(?:\s*"([^"]*)"|(?:\s+(?![\w.]+=))?([^\s"]*))(?!\S)')
_RECORD = re.compile(r"(nodename|partitionname|nodeset|downnodes)\b", re.IGNORECASE)
_SYNONYMS = {"procs": "cpus", "feature": "features", "shared": "oversubscribe"}
_OUT_OF_SERVICE = {"DOWN", "DRAIN", "DRAINED", "FAIL", "FAILING"}
_WAY_OUT = "or give the output of `scontrol show nodes` instead"


def read_slurm_conf(path: Path, text: str) -> Description:
    conf = _ConfReader(path)
    conf.read(text, [path])
    return conf.description()


class _ConfReader:
    def __init__(self, path: Path) -> None:
        self._folder = path.parent  # Slurm looks here for what any of the files includes
        self._includes = 0
        self._settings: dict[str, str] = {}
        self._defaults: dict[str, dict[str, str]] = {"nodename": {}, "partitionname": {}}
        self._nodes: dict[str, DescribedNode] = {}
        # These may name nodes that a later line defines. Each is kept with its place in the files.
        self._naming: dict[str, list[tuple[str, Fields]]] = {
            kind: [] for kind in ("nodeset", "partitionname", "downnodes")
        }

    def read(self, text: str, chain: Sequence[Path]) -> None:
        """`chain` leads from slurm.conf to the file that has this text."""
        for number, line in _lines(text):
            place = f"{chain[-1]}, line {number}"
            with _at(place):
                include = _INCLUDE.fullmatch(line)
                included = self._included(include[1], chain) if include else []
                if not include:
                    self._take(line, place)
            for path, its_text in included:
                self.read(its_text, [*chain, path])

    def _included(self, name: str, chain: Sequence[Path]) -> list[tuple[Path, str]]:
        if "%c" in name and "clustername" not in self._settings:
            raise InputError("Include has %c, but no ClusterName comes before it")
        name = name.strip('"').replace("%c", self._settings.get("clustername", "").lower())
        matches = glob.glob(os.path.join(glob.escape(str(self._folder)), name))
        paths = sorted(map(Path, matches)) or [self._folder / name]
        self._includes += len(paths)
        if {*map(os.path.realpath, paths)} & {*map(os.path.realpath, chain)}:
            raise InputError(f"Include {name} leads back to a file that is being read")
        if self._includes > MAX_INCLUDES or len(chain) > MAX_DEPTH:
            raise InputError(f"more than {MAX_INCLUDES:,} files, or {MAX_DEPTH} levels, of Include")
        try:
            return [(path, read_text(path)) for path in paths]
        except InputError as error:
            raise InputError(
                f"{error}. It may define nodes: supply it, remove the Include line, {_WAY_OUT}"
            ) from None

    def _take(self, line: str, place: str) -> None:
        fields, rest = _pairs(line)
        record = _RECORD.match(line)
        if not record:
            self._settings.update(fields)
            return
        kind = record[1].lower()
        if rest:
            raise InputError(f"expected Key=Value, not {rest[:40]!r}")
        if not fields.get(kind):
            raise InputError(f"{record[1]} has no value")
        if kind in self._defaults and fields[kind].upper() == "DEFAULT":
            self._defaults[kind].update(fields)
        elif kind == "nodename":
            self._add_nodes({**self._defaults[kind], **fields})
        else:
            self._naming[kind].append((place, {**self._defaults.get(kind, {}), **fields}))

    def _add_nodes(self, fields: Fields) -> None:
        names = expand(fields["nodename"])
        check_size(len(self._nodes) + len(names))
        if again := self._nodes.keys() & names:
            raise InputError(f"an earlier line has defined {some_nodes(again)}")
        state = fields.get("state", "").upper()
        node = node_of("", fields, _cpus(fields), fields.get("features", ""))
        node = node._replace(out_of_service=state in _OUT_OF_SERVICE)
        self._nodes.update({n: DescribedNode(node._replace(name=n), (state,)) for n in names})

    def description(self) -> Description:
        sets: dict[str, set[str]] = {}
        for place, fields in self._naming["nodeset"]:
            with _at(place):
                sets[fields["nodeset"]] = self._named(fields.get("nodes", ""), sets) | {
                    node.name
                    for node, _ in self._nodes.values()
                    if fields.get("features") in node.features
                }
        partitions: dict[str, DescribedPartition] = {}
        for place, fields in self._naming["partitionname"]:
            with _at(place):
                partition = DescribedPartition(self._named(fields.get("nodes", ""), sets), fields)
            partitions.setdefault(fields["partitionname"], partition)
        for _, fields in self._naming["downnodes"]:
            self._mark_down(fields)
        nodes = [self._nodes[name] for name in sorted(self._nodes, key=_slurms_order)]
        return Description(nodes, partitions, self._settings, list(self._assumptions()))

    def _named(self, listed: str, sets: dict[str, set[str]]) -> set[str]:
        if listed.upper() == "ALL":
            return set(self._nodes)
        names = {name for item in expand(listed) for name in sets.get(item, (item,))}
        if unknown := names - self._nodes.keys():
            raise InputError(
                f"no NodeName line defines {some_nodes(unknown)}. Add those lines, {_WAY_OUT}"
            )
        return names

    def _mark_down(self, fields: Fields) -> None:
        state = fields.get("state", "DOWN").upper()
        for name in self._nodes.keys() & expand(fields["downnodes"]):
            node, states = self._nodes[name]
            node = node._replace(out_of_service=node.out_of_service or state in _OUT_OF_SERVICE)
            self._nodes[name] = DescribedNode(node, (*states, state))

    def _assumptions(self) -> Iterator[str]:
        is_whole_file = self._settings.keys() & {"slurmctldhost", "controlmachine"}
        if is_whole_file and "selecttype" not in self._settings:
            yield (
                "slurm.conf has no SelectType, so jobs are taken to share nodes, as they do from "
                "Slurm 23.11. For an older release, add SelectType=select/linear."
            )


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(plain(f"{place}: {error}")) from None


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, and joined where they end in a backslash. Each has its first number."""
    pieces: list[str] = []
    for number, line in enumerate(f"{text}\n".split("\n"), 1):
        line = _COMMENT.sub("", line).replace("\\#", "#").rstrip()
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(pieces).strip():
                yield number - len(pieces) + 1, whole
            pieces = []


def _pairs(line: str) -> tuple[dict[str, str], str]:
    """The pairs with which the line begins, and the rest of it."""
    fields, end = {}, 0
    while pair := _PAIR.match(line, end):
        key, end = pair[1].lower(), pair.end()
        fields[_SYNONYMS.get(key, key)] = (pair[2] or pair[3] or "").strip()
    return fields, line[end:].strip()


def _cpus(fields: Fields) -> int:
    """Those that jobs can have. CPUs= may count a node's sockets, its cores or its threads."""
    boards, cores, threads = (
        whole_number(fields, key) or 1 for key in ("Boards", "CoresPerSocket", "ThreadsPerCore")
    )
    cpus = whole_number(fields, "CPUs")
    # Whatever its manual says, Slurm takes Sockets for those of all boards together.
    sockets = boards * whole_number(fields, "SocketsPerBoard") or whole_number(fields, "Sockets")
    sockets = sockets or cpus // (cores * threads) or boards
    if cpus not in (sockets, sockets * cores):
        cpus = sockets * cores * threads
    per_core = threads if cpus == sockets * cores * threads else 1
    listed = fields.get("cpuspeclist", "")
    if not re.fullmatch("[0-9, -]*", listed):
        raise InputError(f"CpuSpecList must be a list such as 0,8-9, not {listed[:40]!r}")
    reserved = {int(cpu) // per_core for cpu in expand(f"[{listed}]")} if listed else ()
    return cpus - per_core * (whole_number(fields, "CoreSpecCount") or len(reserved))


def _slurms_order(name: str) -> str:
    """Slurm sorts nodes by name, with numbers by their size unless they begin with a zero."""
    return re.sub("(?<![0-9])[1-9][0-9]*", lambda digits: f"1{len(digits[0]):03}{digits[0]}", name)
