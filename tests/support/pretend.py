"""A pretend batch system and its power switches, kept in one file that scripts and tests share.

Time passes, and jobs start and end, whenever someone looks.
"""

import fcntl
import marshal
import os
import sys
import time


class World:
    """`with World(folder) as world:` locks, brings up to date, and saves afterwards."""

    def __init__(self, folder):
        self.path = os.path.join(folder, "world")
        self.nodes, self.jobs, self.calls = {}, {}, []

    def __enter__(self):
        self.lock = os.open(f"{self.path}.lock", os.O_CREAT | os.O_RDWR)
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        if os.path.exists(self.path):
            with open(self.path, "rb") as file:
                self.nodes, self.jobs, self.calls = marshal.loads(file.read())
        self.advance()
        return self

    def __exit__(self, *_):
        self.advance()
        with open(f"{self.path}.new", "wb") as file:
            file.write(marshal.dumps((self.nodes, self.jobs, self.calls)))
        os.replace(f"{self.path}.new", self.path)
        os.close(self.lock)

    def add_node(self, name, up=True, slots=8, fields="", boot_time=0.0, managers=("batch",)):
        self.nodes[name] = {
            "powered": up,
            "up_at": 0.0,
            "boot_time": boot_time,
            "boots": 0,
            "drained": [],  # by clues, in these managers
            "offline": False,  # drained by someone else
            "slots": slots,
            "fields": fields,
            "managers": list(managers),
        }

    def is_up(self, name):
        return self.nodes[name]["powered"] and time.time() >= self.nodes[name]["up_at"]

    def running(self, name):
        return [job for job in self.jobs.values() if job["state"] == "R" and name in job["on"]]

    def free_slots(self, name, manager):
        used = sum(job["slots"] for job in self.running(name) if job["manager"] == manager)
        return self.nodes[name]["slots"] - used

    def advance(self):
        for job in self.jobs.values():
            if job["state"] == "R" and time.time() >= job["time"] + job["seconds"]:
                job["state"] = "done"
        for job in self.jobs.values():
            if job["state"] == "Q":
                fits = [name for name in self.nodes if self.takes(name, job)][: job["nodes"]]
                if len(fits) == job["nodes"]:
                    job.update(state="R", on=fits, time=time.time())

    def takes(self, name, job):
        node, manager = self.nodes[name], job["manager"]
        closed = node["offline"] or manager in node["drained"] or manager not in node["managers"]
        return self.is_up(name) and not closed and self.free_slots(name, manager) >= job["slots"]

    def nodeinfo(self, manager):
        for name, node in self.nodes.items():
            if manager not in node["managers"]:
                continue
            free = self.free_slots(name, manager)
            state = "down" if not self.is_up(name) else "free" if free else "busy"
            fields = [name, "offline" if node["offline"] else state, f"hostname={name}"]
            fields += [f"total_slots={node['slots']}", f"free_slots={free}", node["fields"]]
            fields.append(f"started=boot{node['boots']}" if self.is_up(name) else "")
            fields.append("drained=y" if manager in node["drained"] else "")
            print(";".join(filter(None, fields)))

    def jobinfo(self, manager):
        for name, job in self.jobs.items():
            if job["manager"] == manager and job["state"] in "QRH":
                spec = f"slots={job['slots']};job_scatter=y;{job['spec']}".rstrip(";")
                size = f"{job['nodes']};False;{int(job['time'])}"
                print(f"{manager};{name};{job['state']};{size};{spec}")

    def drain(self, manager, *names):
        for node in map(self.nodes.get, names):
            if not node["offline"]:
                node["drained"] = sorted({*node["drained"], manager})

    def resume(self, manager, *names):
        for node in map(self.nodes.get, names):
            node["drained"] = sorted(set(node["drained"]) - {manager})

    def bootnode(self, name):
        node = self.nodes[name]
        if not node["powered"]:
            node.update(powered=True, up_at=time.time() + node["boot_time"])
            node["boots"] += 1

    def poweroff(self, name):
        for job in self.running(name):
            job["state"] = "lost"
        self.nodes[name]["powered"] = False

    def powerstatus(self, name):
        print("on" if self.nodes[name]["powered"] else "off")


def main(folder, verb, *arguments):
    with World(folder) as world:
        if verb not in ("nodeinfo", "jobinfo", "powerstatus"):
            world.calls.append((verb, *arguments))
        getattr(world, verb)(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
