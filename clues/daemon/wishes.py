"""A list of the admins' standing orders, kept outside the state folder so that their loss shows.

It has a line for each, such as `paused` or `disabled n1`. An order is listed after it is stored and
struck off before its end is stored, so no crash can leave one here that the database lacks.
"""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from clues.base.errors import InputError
from clues.base.nodelist import fold
from clues.daemon.log import Log
from clues.files import read_text, replace_text
from clues.model.actions import Save
from clues.model.settings import Mode

FILE_NAME = "orders"
_DISABLED = "disabled "


class WishList:
    def __init__(self, recovery_dir: str, saved: Save, first_start: bool, log: Log) -> None:
        self._path = Path(recovery_dir, FILE_NAME) if recovery_dir else None
        self._log = log
        self._standing: set[str] = set()
        self._lost: set[str] = set()  # they stay listed until an admin has looked
        self._listed = _read(self._path) if self._path else set()
        self.follow(saved)
        self._lost = self._listed - self._standing
        self.loss = ""
        if self._path and self._lost:
            self.loss = f"the state folder lacks orders that {self._path} lists: {_say(self._lost)}"
        elif self._path and first_start:
            self.loss = _orders_to_another_daemon(self._path)

    def follow(self, save: Save) -> None:
        for record in save.hosts:
            self._note(_DISABLED + record.name, record.excluded)
        if "mode" in save.values:
            for mode in (Mode.PAUSED, Mode.ALL_ON):
                self._note(mode.value, save.values["mode"][0] == mode.value)
        if save.values.get("doubt") == "":
            self._lost = set()

    def before_commit(self) -> None:
        self._write(self._listed & (self._standing | self._lost))

    def after_commit(self) -> None:
        self._write(self._standing | self._lost)

    def _note(self, order: str, stands: bool) -> None:
        (self._standing.add if stands else self._standing.discard)(order)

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


def _read(path: Path) -> set[str]:
    try:
        return {line.strip() for line in read_text(path).split("\n")} - {""}
    except InputError:
        return set()


def _orders_to_another_daemon(own: Path) -> str:
    """A configuration that was copied or renamed may well be for the same cluster."""
    for path in sorted(own.parent.parent.glob(f"*.recovery/{FILE_NAME}")):
        if orders := _read(path):
            return f"{path} lists orders that another clues daemon was given: {_say(orders)}"
    return ""


def _say(orders: Collection[str]) -> str:
    nodes = [order.removeprefix(_DISABLED) for order in orders if order.startswith(_DISABLED)]
    modes = sorted(order for order in orders if not order.startswith(_DISABLED))
    return ", ".join([*modes, _DISABLED + fold(nodes)] if nodes else modes)
