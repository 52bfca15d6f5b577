"""Takes nodes a batch at a time, and runs the admin's command on each that the daemon has freed.

Whether a node is free, and whether it is ready afterwards, is for the daemon to say. This side
chooses the order, and tells the daemon when a command starts and how it ended.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, Optional, Protocol

from clues.base.errors import CluesError
from clues.base.nodelist import fold
from clues.maintain.command import NodeCommand
from clues.maintain.journal import Journal
from clues.maintain.node_lock import NodeLock

Row = dict[str, Any]

_ON_ITS_WAY_BACK = ("returning", "opening")
_NODES_SORTED_A_SECOND = 200  # a long queue is sorted less often, to spare the daemon


class Teller(Protocol):
    def progress(self, node: str, text: str) -> None: ...

    def output(self, node: str, line: str) -> None: ...


@dataclass
class RolloutResult:
    done: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # the command has run; they stay closed
    skipped: dict[str, str] = field(default_factory=dict)  # it has not


@dataclass
class _Held:
    command: Optional[NodeCommand] = None
    reported: bool = False  # the daemon knows how the command ended


class Rollout:
    def __init__(
        self,
        call: Callable[..., Any],
        command: Sequence[str],
        journal: Journal,
        teller: Teller,
        batch: int,
        settle: Optional[float],
    ) -> None:
        self.result = RolloutResult()
        self.queue: list[str] = []
        self.taking = True  # whether more nodes are begun
        self._call, self._command, self._journal, self._teller = call, command, journal, teller
        self._batch, self._settle = batch, settle
        self._run = secrets.token_hex(8)
        self._held: dict[str, _Held] = {}
        self._put_off: dict[str, str] = {}  # and why; each gets one more try, after the others
        self._would_not_come: set[str] = set()  # taken and given up, since a command last began
        self._sorted_until = -inf

    def _step(self, step: str, nodes: Sequence[str], failure: str = "") -> list[Row]:
        rows: list[Row] = self._call("maintain", self._run, step, nodes, failure, self._settle)
        return rows

    def begin(self, names: Sequence[str]) -> None:
        """Nothing is taken if a name is mistyped. Two names for one machine count as the first."""
        rows = self._step("watch", names)
        if unknown := [row["node"] for row in rows if not row["host"]]:
            raise CluesError(f"no such node: {fold(unknown)}")
        done_before, hosts = self._journal.done(), set()
        for row in rows:
            if row["host"] in hosts:
                continue
            hosts.add(row["host"])
            if row["node"] not in done_before or row["stage"] == "failed":
                self.queue.append(row["node"])
            elif row["stage"] in _ON_ITS_WAY_BACK:
                self._held[row["node"]] = _Held(reported=True)
            else:
                self.result.done.append(row["node"])

    def keep_in_touch(self) -> None:
        """Any thread may call this."""
        self._step("watch", [])

    def skip_what_was_put_off(self) -> None:
        """The run is over, and they have not had their second try."""
        self.result.skipped.update((n, self._put_off[n]) for n in self.queue if n in self._put_off)
        self.queue = [node for node in self.queue if node not in self._put_off]

    @property
    def failures(self) -> int:
        """Any large cluster has a few dead nodes, so those count only if they come in a row."""
        return max(len(self.result.failed), len(self._would_not_come))

    @property
    def running(self) -> dict[str, NodeCommand]:
        commands = ((node, held.command) for node, held in self._held.items())
        return {node: command for node, command in commands if command and command.running}

    @property
    def returning(self) -> list[str]:
        """Their commands have ended well, and the daemon can hand them back by itself."""
        return [node for node, held in self._held.items() if held.reported]

    @property
    def in_hand(self) -> list[str]:
        """The nodes that still need this program."""
        return [node for node, held in self._held.items() if not held.reported]

    def has_begun(self, node: str) -> bool:
        return self._held[node].command is not None

    def show_output(self) -> None:
        for node, held in self._held.items():
            if held.command and not held.reported:
                ended = not held.command.running
                while lines := held.command.new_lines(to_the_end=ended):
                    for line in lines:
                        self._teller.output(node, line)
                    if not ended:
                        break

    def follow(self) -> None:
        """Move each held node on. A call that fails is made again the next time."""
        for row in self._step("watch", list(self._held)):
            node, held = row["node"], self._held[row["node"]]
            if held.reported:
                self._await_return(node, row)
            elif not held.command:
                self._await_turn(node, held, row)
            elif not held.command.running:
                self._report(node, held, held.command)

    def take_more(self) -> None:
        room = self._batch - len(self._held)
        if not (self.taking and self.queue and room > 0):
            return
        if time.monotonic() >= self._sorted_until:
            self.queue = [
                row["node"] for row in sorted(self._step("watch", self.queue), key=self._turn)
            ]
            self._sorted_until = time.monotonic() + len(self.queue) / _NODES_SORTED_A_SECOND
        # A node that was put off waits for all the others, which gives its trouble time to pass.
        chosen = [n for n in self.queue[:room] if n not in self._put_off or not self._held]
        self._held.update((node, _Held()) for node in chosen)
        self.queue = [node for node in self.queue if node not in self._held]
        for row in self._step("take", chosen) if chosen else ():
            if row["code"] == "held":
                self._teller.progress(row["node"], row["reason"])
                self._requeue(row["node"])
            elif not row["done"]:
                self._give_up(row["node"], row["reason"])

    def _turn(self, row: Row) -> tuple[object, ...]:
        """Idle nodes first, then sleeping ones, and then those whose jobs will end soonest."""
        others_have_it = row.get("stage", "") not in ("", "failed")
        last = row["node"] in self._put_off, others_have_it, row.get("state") == "failed"
        return *last, row.get("in_use", True), row.get("empty_at") or inf, row.get("state") != "on"

    def _requeue(self, node: str) -> None:
        del self._held[node]
        self.queue.append(node)

    def _give_up(self, node: str, cause: str) -> None:
        if node in self._put_off:
            del self._held[node]
            self.result.skipped[node] = cause
            self._teller.progress(node, f"skipped: {cause}")
        else:
            self._put_off[node] = cause
            self._requeue(node)

    def _await_turn(self, node: str, held: _Held, row: Row) -> None:
        if not row.get("ours") or row["stage"] == "failed":  # the daemon has lost sight of us
            self._requeue(node)
        elif row["obstacle"]:
            self._step("release", [node])
            self._would_not_come.add(node)
            self._teller.progress(node, row["obstacle"])
            self._give_up(node, row["obstacle"])
        elif not self.taking and row["stage"] == "waiting":
            self._step("release", [node])
            self._requeue(node)
        elif not (row["free"] or row["stage"] == "running"):
            self._teller.progress(node, _with_end_of_jobs(row))
        elif lock := NodeLock.take(self._journal.folder, row["host"]):
            self._start(node, held, lock)
        else:
            self._teller.progress(node, "it waits for the command of an earlier run to end")

    def _start(self, node: str, held: _Held, lock: NodeLock) -> None:
        try:
            if self._step("start", [node])[0]["done"]:
                held.command = NodeCommand(self._command, node, lock)
                self._would_not_come.clear()
                self._teller.progress(node, "running the command")
        finally:
            if not held.command:
                lock.release()

    def _report(self, node: str, held: _Held, command: NodeCommand) -> None:
        self.show_output()
        (row,) = self._step("fail" if command.failure else "finish", [node], command.failure)
        held.reported = True
        command.close()
        if not row["done"]:
            self._end(node, "the daemon let go of it while its command ran, so it may be open")
        elif command.failure:
            self._end(node, command.failure)
        else:
            self._journal.add(node)

    def _await_return(self, node: str, row: Row) -> None:
        if row.get("stage") not in _ON_ITS_WAY_BACK:
            self._end(node, row.get("failure", ""))
        elif row["obstacle"]:
            self._end(node, row["obstacle"])
        else:
            self._teller.progress(node, row["progress"])

    def _end(self, node: str, failure: str) -> None:
        del self._held[node]
        if failure:
            self.result.failed[node] = failure
        else:
            self.result.done.append(node)
        self._teller.progress(node, f"failed: {failure}" if failure else "done, and handed back")


def _with_end_of_jobs(row: Row) -> str:
    if not row["empty_at"]:
        return str(row["progress"])
    ends = time.strftime("%a %H:%M", time.localtime(row["empty_at"]))
    return f"{row['progress']}, by {ends} according to their time limits"
