"""A pretend cluster: machines that take a while to boot, and a first-fit batch queue.

The daemon sees it only as it would see a real one, through a plugin's text and a power driver.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Callable

from clues.base.nodelist import fold
from clues.model.nodes import Power

MANAGER = "batch"
CORES = 8
BOOT_SECONDS = 2.0
HALT_SECONDS = 0.5


@dataclass
class Machine:
    name: str
    gpus: int = 0
    powered: bool = True
    settles_at: float = 0.0  # when its boot or shutdown ends
    boots: int = 1
    drained: bool = False


@dataclass
class BatchJob:
    """Wants `cores` and `gpus` on each of `nodes` machines."""

    nodes: int
    cores: int
    seconds: float
    gpus: int = 0
    id: int = 0
    time: float = 0.0  # submitted, and later started
    machines: list[Machine] = field(default_factory=list)

    def __str__(self) -> str:
        each = f"{self.cores} cores" + (f" and {self.gpus} GPUs" if self.gpus else "")
        return f"{self.nodes} nodes of {each}" if self.nodes > 1 else each


class PretendCluster:
    """Is the plugin and the power driver at once. Any thread may call it."""

    can_drain = True

    def __init__(self, machines: Sequence[Machine], tell: Callable[[str], None]) -> None:
        self.submitted = self.finished = self.killed = 0
        self._machines = {machine.name: machine for machine in machines}
        self._jobs: list[BatchJob] = []
        self._tell = tell
        self._lock = threading.Lock()

    def submit(self, job: BatchJob) -> None:
        with self._lock:
            self.submitted += 1
            job.id, job.time = 100 + self.submitted, time.time()
            self._jobs.append(job)
            self._tell(f"job {job.id} arrives and asks for {job}")

    def schedule(self) -> None:
        with self._lock:
            now = time.time()
            for job in list(self._jobs):
                if job.machines and now >= job.time + job.seconds:
                    self._jobs.remove(job)
                    self.finished += 1
                    self._tell(f"job {job.id} ends")
            for job in self._jobs:
                if not job.machines:
                    self._try_to_start(job, now)

    def run(self, verb: str, nodes: Sequence[str] = ()) -> str:
        with self._lock:
            if verb == "nodeinfo":
                return "".join(map(self._node_line, self._machines.values()))
            if verb == "jobinfo":
                return "".join(map(self._job_line, self._jobs))
            for name in nodes:
                self._machines[name].drained = verb == "drain"
            return ""

    def on(self, node: str) -> None:
        with self._lock:
            machine = self._machines[node]
            if not machine.powered:
                machine.powered, machine.settles_at = True, time.monotonic() + BOOT_SECONDS
                machine.boots += 1

    def off(self, node: str, force: bool = False) -> None:
        with self._lock:
            machine = self._machines[node]
            machine.powered, machine.settles_at = False, time.monotonic() + HALT_SECONDS
            for job in self._jobs_on(machine):
                self._jobs.remove(job)
                self.killed += 1
                self._tell(f"job {job.id} is killed, as {node} lost its power")

    def read(self, node: str) -> Power:
        with self._lock:
            machine = self._machines[node]
            halting = time.monotonic() < machine.settles_at
            return Power.ON if machine.powered or halting else Power.OFF

    def _is_up(self, machine: Machine) -> bool:
        return machine.powered and time.monotonic() >= machine.settles_at

    def _jobs_on(self, machine: Machine) -> list[BatchJob]:
        return [job for job in self._jobs if machine in job.machines]

    def _free(self, machine: Machine) -> tuple[int, int]:
        jobs = self._jobs_on(machine)
        return CORES - sum(job.cores for job in jobs), machine.gpus - sum(job.gpus for job in jobs)

    def _try_to_start(self, job: BatchJob, now: float) -> None:
        roomy = []
        for machine in self._machines.values():
            cores, gpus = self._free(machine)
            fits = cores >= job.cores and gpus >= job.gpus
            if fits and self._is_up(machine) and not machine.drained:
                roomy.append(machine)
        if len(roomy) >= job.nodes:
            job.machines, waited, job.time = roomy[: job.nodes], now - job.time, now
            where = fold(machine.name for machine in job.machines)
            self._tell(f"job {job.id} starts on {where} after {waited:.1f}s")

    def _node_line(self, machine: Machine) -> str:
        cores, gpus = self._free(machine)
        up = self._is_up(machine)
        fields = [machine.name, "down" if not up else "free" if cores else "busy"]
        fields += [f"total_slots={CORES}", f"free_slots={cores}"]
        fields += [f"total_gpus={machine.gpus}", f"free_gpus={gpus}"] if machine.gpus else []
        fields += [f"started={machine.boots}"] if up else []
        fields += ["drained=y"] if machine.drained else []
        return ";".join(fields) + "\n"

    def _job_line(self, job: BatchJob) -> str:
        spec = f"slots={job.cores};job_scatter=y" + (f";need_gpus={job.gpus}" if job.gpus else "")
        state = "R" if job.machines else "Q"
        return f"{MANAGER};{job.id};{state};{job.nodes};False;{int(job.time)};{spec}\n"
