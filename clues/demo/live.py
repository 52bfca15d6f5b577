"""The pretend cluster on the real clock, as the daemon's plugin and power driver."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from clues.base.nodelist import fold
from clues.demo.cluster import Listing, Machine, PretendCluster, Task
from clues.model.nodes import Power

MANAGER = "batch"
CORES = 8
BOOT_SECONDS = 2.0
HALT_SECONDS = 0.5


class LiveCluster(PretendCluster):
    """It tells what becomes of each job. Any thread may call the methods that take the lock."""

    can_drain, can_hide, can_reserve = True, False, False

    def __init__(self, gpus: dict[str, int], tell: Callable[[str], None]) -> None:
        super().__init__(time.time())
        self.submitted = self.finished = self.killed = 0
        self._tell, self._lock = tell, threading.Lock()
        self._clock_offset = self.now - time.monotonic()
        for name, count in gpus.items():
            machine = Machine(name, {MANAGER: Listing()}, slots=CORES, gpus=count)
            machine.boot_time, machine.stop_time = BOOT_SECONDS, HALT_SECONDS
            self.machines[name] = machine

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        with self._lock:
            self.advance(time.monotonic() + self._clock_offset)
            yield

    def submit(self, task: Task) -> None:
        each = f"{task.slots} cores" + (f" and {task.gpus} GPUs" if task.gpus else "")
        size = f"{task.vnodes} nodes of {each}" if task.vnodes > 1 else each
        with self._up_to_date():
            self.submitted += 1
            job = str(100 + self.submitted)
            self._tell(f"job {job} arrives and asks for {size}")
            self.enqueue(task, job, MANAGER)

    def tick(self) -> None:
        with self._up_to_date():
            self.schedule()

    def run(self, verb: str, nodes: Sequence[str] = ()) -> str:
        with self._up_to_date():
            if verb == "nodeinfo":
                return self.nodeinfo(MANAGER)
            if verb == "jobinfo":
                return self.jobinfo(MANAGER)
            if verb in ("drain", "resume"):
                self.set_drain(MANAGER, nodes, verb == "drain")
            return ""

    def on(self, node: str) -> None:
        with self._up_to_date():
            self.power_up(self.machines[node])

    def off(self, node: str, force: bool = False) -> None:
        with self._up_to_date():
            self.power_off(self.machines[node], force)

    def read(self, node: str) -> Power:
        with self._up_to_date():
            return Power.ON if self.machines[node].power else Power.OFF

    def boot_problem(self, node: str) -> str:
        return ""

    def start(self, task: Task, machines: list[Machine]) -> None:
        where = fold(machine.name for machine in machines)
        self._tell(f"job {task.id} starts on {where} after {self.now - task.time:.1f}s")
        super().start(task, machines)

    def ended(self, task: Task, lost_on: str) -> None:
        if lost_on:
            self.killed += 1
            self._tell(f"job {task.id} is killed, as {lost_on} lost its power")
        else:
            self.finished += 1
            self._tell(f"job {task.id} ends")
