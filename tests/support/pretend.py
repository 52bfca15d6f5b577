"""The pretend cluster on the real clock, kept in one file that scripts and tests share.

Time passes, and jobs start and end, whenever someone looks.
"""

import fcntl
import os
import pickle
import sys
import time
from contextlib import contextmanager

if __name__ == "__main__":
    # A pickle names the module of each class, so scripts must use the same name as tests.
    sys.path.insert(0, os.path.join(os.path.dirname(__file__), "../.."))
    from tests.support.pretend import main

    sys.exit(main(*sys.argv[1:]))

from clues.demo.cluster import Listing, Machine, PretendCluster, Task


class Keyed:
    """Tests read and write attributes as keys."""

    __getitem__, __setitem__ = object.__getattribute__, object.__setattr__

    def update(self, **changes):
        vars(self).update(changes)


class Job(Keyed, Task):
    """A test writes it as a dict, which `catch_up` replaces."""


class Node(Keyed, Machine):
    boots = 0
    offline = False  # A test sets this to drain the node as an admin,
    up_at = None  # and this to 0 to end its boot at once.

    @property
    def powered(self):
        return self.power

    @property
    def drained(self):
        return [manager for manager, listing in self.listings.items() if listing.drain == "ours"]


class SharedCluster(PretendCluster):
    def __init__(self):
        super().__init__(time.time())
        self.nodes, self.jobs, self.calls = self.machines, {}, []

    def add_node(self, name, up=True, slots=8, fields="", boot_time=0.0, managers=("batch",)):
        listings = {manager: Listing(up, "first" if up else "") for manager in managers}
        extra = f"hostname={name};{fields}".rstrip(";")
        self.nodes[name] = Node(name, listings, up, up, slots, extra=extra, boot_time=boot_time)

    def catch_up(self):
        """Take in what a test has written, and let the time pass."""
        for node in self.nodes.values():
            if node.up_at == 0 and node.power and not node.alive:
                self.come_up(node)
            node.up_at = None
            for listing in node.listings.values():
                if node.offline or listing.drain == "admin":
                    listing.drain = "admin" if node.offline else None
        for name, job in self.jobs.items():
            if isinstance(job, dict):
                size = job["nodes"], job["slots"], job["seconds"]
                self.jobs[name] = Job(*size, job["spec"], state=job["state"])
                self.enqueue(self.jobs[name], name, job["manager"])
        self.schedule()
        self.advance(time.time())

    def ended(self, task, lost_on):
        task.state = "lost" if lost_on else "done"

    def is_up(self, name):
        return self.nodes[name].alive

    def drain(self, manager, *names):
        self.set_drain(manager, names, True)

    def resume(self, manager, *names):
        self.set_drain(manager, names, False)

    def bootnode(self, name):
        if not self.nodes[name].power:
            self.nodes[name].boots += 1
            self.power_up(self.nodes[name])

    def poweroff(self, name):
        self.power_off(self.nodes[name], force=True)
        self.advance(self.now)

    def powerstatus(self, name):
        return "on" if self.nodes[name].power else "off"


@contextmanager
def World(folder):
    """`with World(folder) as world:` locks, brings up to date, and saves afterwards."""
    path, cluster = os.path.join(folder, "world"), SharedCluster()
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if os.path.exists(path):
            with open(path, "rb") as file:
                cluster = pickle.load(file)
        cluster.advance(time.time())
        yield cluster
        cluster.catch_up()
        with open(f"{path}.new", "wb") as file:
            pickle.dump(cluster, file)
        os.replace(f"{path}.new", path)


def main(folder, verb, *arguments):
    with World(folder) as world:
        output = getattr(world, verb)(*arguments)
        if output is None:
            world.calls.append((verb, *arguments))
        elif output:
            print(output)
