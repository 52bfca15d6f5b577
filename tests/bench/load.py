"""A large pretend cluster with a long queue, which stays as it is described here while it churns.

The crowded kinds run jobs of every size, which leaves scraps of room that queued jobs are placed
on. The queue could also use the `old` nodes that are off, but a cap holds them back. The quiet
kinds have queues of their own, and get only the jobs that a benchmark submits.
"""

import itertools
import random
import time
from collections import deque
from typing import NamedTuple

MANAGER = "batch"
SHAPES = 300
JOBS_PER_NODE = 10
RACK = 40
BLOCK = 10  # nodes that are emptied and filled together, so that the load does not drift


class Kind(NamedTuple):
    name: str
    percent: int
    slots: int
    gib: int
    gpus: int
    keywords: str
    queues: str


CROWDED = (
    Kind("cpu", 35, 64, 256, 0, "intel,avx512,ib", "batch,long"),
    Kind("amd", 20, 128, 512, 0, "amd,ib", "batch,long"),
    Kind("gpu", 10, 48, 384, 4, "amd,a100,ib", "gpu"),
    Kind("fat", 5, 96, 2048, 0, "intel,avx512", "bigmem"),
    Kind("old", 10, 32, 128, 0, "intel", "batch"),  # every other one is off
)
IDLE = Kind("dev", 10, 64, 256, 0, "intel,avx512", "short")
ASLEEP = Kind("lab", 10, 64, 256, 0, "amd", "lab")


class Shape(NamedTuple):
    queue: str
    nodes: int
    slots: int
    mem: int
    gpus: int = 0
    keyword: str = ""
    more: str = ""

    def spec(self):
        clauses = [f"slots={self.slots}", f"need_mem={self.mem}", f"queues={self.queue}"]
        clauses += [self.gpus and f"need_gpus={self.gpus}", self.nodes > 1 and "job_scatter=y"]
        clauses += [self.keyword and f"keywords={self.keyword}", self.more]
        return ";".join(filter(None, clauses))


def random_shape(chance):
    queue = chance.choice(["batch"] * 5 + ["long"] * 2 + ["gpu"] * 2 + ["bigmem"])
    nodes = chance.choice([1] * 12 + [2, 2, 4, 8, 16, 64])
    slots = chance.choice([1, 1, 2, 4, 8, 16, 24, 32] if nodes == 1 else [8, 16, 32, 48])
    per_slot = chance.choice([8000, 16000] if queue == "bigmem" else [1000, 2000, 3000, 4000])
    gpus = chance.choice([1, 1, 2, 4]) if queue == "gpu" else 0
    keywords = {"gpu": ["a100"], "bigmem": ["avx512"]}.get(queue, ["intel", "amd", "ib", "avx512"])
    more = chance.choice([""] * 6 + ["job_exclusive=y", "job_same=rack" * (1 < nodes < 64)])
    keyword = chance.choice(["", chance.choice(keywords)])
    return Shape(queue, nodes, slots, slots * per_slot, gpus, keyword, more)


class Node:
    def __init__(self, kind, number):
        self.kind, self.name = kind, f"{kind.name}{number + 1:05}"
        self.up = self.powered = not (kind is ASLEEP or (kind.name == "old" and number % 2))
        self.drained, self.boots, self.state = not self.up, 0, ""  # `state` overrides the true one
        self.slots, self.mem, self.gpus = kind.slots, kind.gib * 1024, kind.gpus
        self.jobs, self.on_at = [], 0.0
        self.fixed = (
            f"hostname={self.name};rack={kind.name}{number // RACK};keywords={kind.keywords};"
            f"queues={kind.queues};total_slots={kind.slots};total_mem={self.mem}"
        ) + (f";total_gpus={kind.gpus}" if kind.gpus else "")

    def takes(self, shape):
        kind = self.kind
        return (
            self.slots >= shape.slots
            and self.mem >= shape.mem
            and self.gpus >= shape.gpus
            and shape.queue in kind.queues
            and shape.keyword in kind.keywords
            and self.up
            and not (self.drained or self.state)
        )

    def line(self):
        state = self.state or ("down" if not self.up else "free" if self.slots else "busy")
        line = f"{self.name};{state};{self.fixed};free_slots={self.slots};free_mem={self.mem}"
        line += f";free_gpus={self.gpus}" if self.kind.gpus else ""
        return line + f";started={self.boots}" * self.up + ";drained=y" * self.drained + "\n"


class Load:
    """With `unlike`, no two jobs ask for the same memory."""

    def __init__(self, size, unlike=False):
        self.chance, self.unlike = random.Random(1), unlike
        kinds = (*CROWDED, IDLE, ASLEEP)
        nodes = [Node(kind, n) for kind in kinds for n in range(size * kind.percent // 100)]
        self.nodes = {node.name: node for node in nodes}
        self.crowded = [node for node in nodes if node.kind in CROWDED and node.up]
        self.quiet = [node for node in nodes if node.kind not in CROWDED]
        self.queued = {}
        while len(self.queued) < SHAPES:
            self.queued[random_shape(self.chance)] = deque()
        self.shapes = list(self.queued)
        self.job_lines, self.running = {}, {}
        self._ids, self._began = itertools.count(1_000_000), int(time.time()) - 86400
        for _ in range(size * JOBS_PER_NODE):
            self.submit(self.chance.choice(self.shapes))
        self.node_lines = dict.fromkeys(self.nodes)
        self._blocks = [self.crowded[n : n + BLOCK] for n in range(0, len(self.crowded), BLOCK)]
        for block in self._blocks:
            self._fill(block)
        self.show(*nodes)

    def groups(self):
        """The configuration that keeps half of the `old` nodes off."""
        old = [node for node in self.nodes.values() if node.kind.name == "old"]
        return f"[group old]\nnodes = old[00001-{len(old):05}]\nmax_nodes = {len(old) // 2}\n"

    def show(self, *nodes):
        self.node_lines.update((node.name, node.line()) for node in nodes)

    def nodeinfo(self):
        return "".join(self.node_lines.values())

    def jobinfo(self):
        return "".join(self.job_lines.values())

    def submit(self, shape):
        job = next(self._ids)
        asked = shape._replace(mem=shape.mem + job % 10**6 / 10**6) if self.unlike else shape
        user = (shape.mem + shape.nodes + self.chance.randrange(3)) % 200
        facts = f"job_user=user{user};job_walltime={3600 * self.chance.choice([1, 4, 12, 24, 48])}"
        stamp = self._began + job % 10**6 // 20
        self.job_lines[job] = (
            f"{MANAGER};{job};Q;{shape.nodes};False;{stamp};{asked.spec()};{facts}\n"
        )
        self.queued.setdefault(shape, deque()).append(job)

    def start(self, shape, nodes):
        """Start the oldest job of this shape on some of these nodes, if it fits."""
        fitting = list(itertools.islice((node for node in nodes if node.takes(shape)), shape.nodes))
        if len(fitting) < shape.nodes or not self.queued[shape]:
            return None
        job = self.queued[shape].popleft()
        self.job_lines[job] = self.job_lines[job].replace(";Q;", ";R;")
        self.running[job] = shape, fitting
        for node in fitting:
            node.jobs.append(job)
        self._use(shape, fitting, -1)
        return job

    def end(self, job):
        shape, nodes = self.running.pop(job)
        del self.job_lines[job]
        for node in nodes:
            node.jobs.remove(job)
        self._use(shape, nodes, +1)

    def churn(self):
        """End jobs on 1% of the nodes, start others there, and submit as many as started."""
        for block in self.chance.sample(self._blocks, max(1, len(self.nodes) // 100 // BLOCK)):
            for node in block:
                while node.jobs:
                    self.end(node.jobs[0])
            self._fill(block)

    def change_every_line(self):
        """As a plugin would that printed each node's load, and let the times of its jobs drift."""
        self.churn()
        noise = self.chance.randrange(10**6)
        for name, node in self.nodes.items():
            self.node_lines[name] = node.line().replace("\n", f";load={noise}\n")
        for job, line in self.job_lines.items():
            *head, stamp, spec = line.split(";", 6)
            self.job_lines[job] = ";".join((*head, str(int(stamp) + 1), spec))

    def _fill(self, nodes):
        for shape in self.chance.choices(self.shapes, k=8 * len(nodes)):
            self._replace(shape, self.chance.sample(nodes, min(len(nodes), 4 * shape.nodes)))
        for node in nodes:
            while not node.jobs and (node.kind.name == "old" or self.chance.random() < 0.9):
                self._replace(self.chance.choice(self.shapes), [node])

    def _replace(self, shape, nodes):
        if sum(node.takes(shape) for node in nodes) >= shape.nodes:
            self.submit(shape)
            self.start(shape, nodes)

    def _use(self, shape, nodes, sign):
        for node in nodes:
            node.slots += sign * shape.slots
            node.mem += sign * shape.mem
            node.gpus += sign * shape.gpus
        self.show(*nodes)
