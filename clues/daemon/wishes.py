"""A list of the admins' standing orders, kept outside the state folder so that they outlast it.

It has a line for each, such as `paused` or `disabled n1`. An order is listed after it is stored and
struck off before its end is stored, so no crash can leave one here that the database lacks. If the
list cannot be written, the database notes which of its lines are out of date.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Optional

from clues.base.errors import InputError
from clues.base.nodelist import fold
from clues.daemon.log import Log
from clues.files import read_text, replace_text
from clues.model.actions import Save
from clues.model.settings import Mode

FILE_NAME = "orders"
_SHED = re.compile(r"shed (\d+)W from (-?\d+)(?: until (-?\d+))?")
_ORDER = re.compile(rf"paused|all-on|disabled \S+( until -?\d+)?|closed \S+|{_SHED.pattern}")
_OUTDATED = "outdated_orders"  # among the stored values


class WishList:
    """`loss` says which orders the stored state lacks, and `lost_nodes` whom they disabled.

    `lost_closed` has the hosts that were closed since a maintenance command had run on them.
    `lost_sheds` has the sheds, in the form in which they are stored.
    """

    def __init__(self, recovery_dir: str, stored: Save, first_start: bool, log: Log) -> None:
        self._path = Path(recovery_dir, FILE_NAME) if recovery_dir else None
        self._log = log
        self._hosts: dict[str, str] = {}  # the order for each that has one
        self._closed: set[str] = set()
        self._unlisted: set[str] = set()  # the orders for names that no manager lists
        self._mode: set[str] = set()
        self._sheds: set[str] = set()
        self._lost: set[str] = set()  # listed until they are given again, or an admin has looked
        self._outdated = set(stored.values.get(_OUTDATED, ()))
        self._listed = _read(self._path) if self._path else set()  # None if it is damaged
        self.follow(stored)
        # Earlier releases listed a shed without its end.
        endless = {shed.partition(" until ")[0] for shed in self._sheds}
        self._lost = (self._listed or set()) - self._standing - self._outdated - endless
        self.lost_sheds = [
            [float(shed[2]), float(shed[3]) if shed[3] else None, float(shed[1]), ""]
            for shed in filter(None, map(_SHED.fullmatch, sorted(self._lost)))
        ]
        self.lost_nodes = _nodes(self._lost)
        self.lost_closed = sorted(o.split()[1] for o in self._lost if o.startswith("closed "))
        self.loss = ""
        if self._lost:
            again = "; those nodes are disabled again" if self.lost_nodes else ""
            again += "; those sheds were put back" if self.lost_sheds else ""
            self.loss = (
                f"the state lacked orders that {self._path} lists ({_say(self._lost)}{again})"
            )
        elif first_start and self._listed is None:
            self.loss = f"there is no state, and the list of orders in {self._path} is damaged"
        elif first_start and self._path:
            self.loss = _orders_to_another_daemon(self._path)

    @property
    def _standing(self) -> set[str]:
        return {*self._hosts.values(), *self._closed, *self._unlisted, *self._mode, *self._sheds}

    def follow(self, save: Save) -> None:
        for record in save.hosts:
            if record.excluded:
                self._hosts[record.name] = _disabled(record.name, record.memory.get("exclusion"))
            else:
                self._hosts.pop(record.name, None)
            if _is_closed_by_a_command(record.memory.get("maintenance")):
                self._closed.add(f"closed {record.name}")
            else:
                self._closed.discard(f"closed {record.name}")
        if "unlisted" in save.values:
            self._unlisted = {_disabled(*each) for each in save.values["unlisted"].items()}
        if "mode" in save.values:
            self._mode = {save.values["mode"][0]} & {Mode.PAUSED.value, Mode.ALL_ON.value}
        if "shed_orders" in save.values:
            orders = save.values["shed_orders"]
            self._sheds = {_shed(start, end, watts) for start, end, watts, _ in orders}
            # The engine was given the lost ones, so one that it no longer has was ended.
            self._lost = {each for each in self._lost if not _SHED.fullmatch(each)}
        if save.values.get("doubt") == "":
            self._lost = set()
        elif self._lost:
            restored = set(_nodes(self._standing))
            self._lost = {each for each in self._lost if restored.isdisjoint(_nodes([each]))}
            self._lost -= self._closed

    def before_commit(self) -> Optional[Save]:
        """Returns what must be stored with that commit."""
        if self._listed is None:
            return None
        wanted = self._standing | self._lost
        self._write(self._listed & wanted)
        before, self._outdated = self._outdated, self._listed - wanted
        return None if before == self._outdated else Save((), {_OUTDATED: sorted(self._outdated)})

    def after_commit(self) -> None:
        self._write(self._standing | self._lost)

    def _write(self, orders: set[str]) -> None:
        if not self._path or orders == self._listed:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            replace_text(self._path, "".join(f"{order}\n" for order in sorted(orders)))
            self._listed = orders
        except OSError as error:
            text = f"cannot write {self._path}: {error.strerror}. Set recovery_dir to a folder"
            self._log.warning(f"{text} that this user can write to", "recovery_dir")


def _disabled(name: str, exclusion: Optional[Sequence[Any]]) -> str:
    """The time is given so that a backup with a shorter order does not pass for whole."""
    until = exclusion[2] if exclusion else None
    return f"disabled {name} until {until:.0f}" if until else f"disabled {name}"


def _shed(start: float, end: Optional[float], watts: float) -> str:
    until = "" if end is None else f" until {end:.0f}"
    return f"shed {watts:.0f}W from {start:.0f}{until}"


def _is_closed_by_a_command(held: Optional[Mapping[str, Any]]) -> bool:
    return held is not None and bool(held["failure"] or held["stage"] in ("running", "returning"))


def _read(path: Path) -> Optional[set[str]]:
    if not os.path.exists(path):
        return set()
    try:
        orders = {line.strip() for line in read_text(path).split("\n")} - {""}
    except InputError:
        return None
    return orders if all(map(_ORDER.fullmatch, orders)) else None


def _orders_to_another_daemon(own: Path) -> str:
    """A configuration that was copied or renamed may well be for the same cluster."""
    for path in sorted(own.parent.parent.glob(f"*/{FILE_NAME}")):
        if orders := _read(path):
            return f"{path} lists orders that another clues daemon was given ({_say(orders)})"
    return ""


def _nodes(orders: Collection[str]) -> list[str]:
    return sorted(order.split()[1] for order in orders if order.startswith("disabled "))


def _say(orders: Collection[str]) -> str:
    rest = sorted(order for order in orders if not order.startswith("disabled "))
    return ", ".join([*rest, f"disabled {fold(nodes)}"] if (nodes := _nodes(orders)) else rest)
