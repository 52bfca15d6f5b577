"""A seeded Grid Engine site, and requests that its users might make.

No job can suspend or crowd another on these sites, so all their hosts must go to sleep.
"""

import random

NODES = [f"n{n}" for n in range(1, 7)]
GROUPS = {"@left": NODES[:3], "@right": NODES[3:], "@odd": NODES[::2]}
QUOTAS = [
    ["users {*} to slots=10"],
    ["users {*} hosts {*} to slots=2"],
    ["hosts {@left} to slots=2", "hosts {*} to slots=4"],
    ["users @staff to slots=20", "users * to slots=1"],
    ["users !@staff to slots=1"],
    ["hosts @left to slots=3"],
    ["hosts {*} to slots=$num_proc*2"],
    ["queues all.q to slots=6"],
    ["projects {*} to slots=4", "projects !* hosts @right to slots=0"],
    ["pes {*} hosts {*} to slots=4"],
    ["users {*} to h_vmem=12G"],
]
QUEUE_SETTINGS = [
    {"h_rt": "0:30:0"},
    {"user_lists": "staff"},
    {"user_lists": "guests"},
    {"xuser_lists": "by_group"},
    {"projects": "alpha"},
    {"xprojects": "alpha"},
    {"complex_values": "urgent=true"},
    {"complex_values": "tokens=2"},
    {"complex_values": "tokens=1,[@odd=tokens=3]"},
    {"qtype": "NONE"},
    {"pe_list": "NONE"},
    {"pe_list": "mpi"},
]
SHAPES = [
    *["", "", "-pe smp 2", "-pe smp 4", "-pe smp 8", "-pe mpi 6", "-pe mpi 12", "-pe mpi_rr 5"],
    *["-pe mpi4 8", "-pe mpi* 8", "-pe mpi 9 -masterq all.q@@right", "-t 1-5", "-t 1-12"],
    *["-t 1-20 -tc 6", "-t 1-3 -pe smp 3"],
]
WISHES = [
    *["-l gpu=1", "-l h_vmem=6G", "-l h_vmem=12G", "-l scratch=60G", "-l excl=true", "-l matlab=1"],
    *["-l cpu_type=epyc", "-l cpu_type=sky*", "-l h_rt=3600", "-l h_rt=600", "-l tokens=1"],
    *["-l urgent=true", "-P alpha", "-q extra.q", "-q *@@odd", "-q extra.q,other.q"],
    *["-l h=!n1&!n4", "-l mem_free=100M", "-l arch=lx*", "-soft -l cpu_type=epyc -hard"],
]


class SeededSite:
    def __init__(self, seed):
        self._random = pick = random.Random(seed)
        self.sizes = {node: pick.choice([4, 8, 8]) for node in NODES}
        # Queues overlap, so either the hosts or a quota must limit their sum.
        self.limit_by_quota = pick.random() < 0.25
        self.hosts = {node: self._host(node) for node in NODES}
        self.queues = {"all.q": {"hostlist": " ".join(NODES), **self._queue(0.3)}}
        self.queues["all.q"]["slots"] = "8" + "".join(f",[{n}={s}]" for n, s in self.sizes.items())
        for name in ["extra.q", "other.q"]:
            where = {"hostlist": pick.choice(list(GROUPS)), "slots": pick.choice([1, 2, 4])}
            self.queues[name] = where | self._queue(0.8)
        self.quotas = pick.sample(QUOTAS, pick.choice([0, 1, 1, 2]))
        if self.limit_by_quota:
            self.quotas.append([f"hosts {{{n}}} to slots={s}" for n, s in self.sizes.items()])
        self.closed_host = pick.choice([{}, {}, {"user_lists": "guests"}, {"projects": "alpha"}])
        self.scheduler = {
            "queue_sort_method": pick.choice(["load", "seqno"]),
            "maxujobs": pick.choice([0, 0, 0, 7]),
        }

    def _host(self, node):
        pick = self._random
        values = [f"h_vmem={pick.choice([16, 32, 64])}G", "exclusive=true"]
        values.append(f"cpu_type={pick.choice(['skylake', 'epyc'])}")
        values += [one for one in ("gpu=2", "scratch=100G") if pick.random() < 0.4]
        if not self.limit_by_quota:
            values.append(f"slots={self.sizes[node]}")
        return ",".join(values)

    def _queue(self, chance):
        pick = self._random
        settings = {"seq_no": f"{pick.randrange(3)},[@right={pick.randrange(3)}]"}
        return settings | (pick.choice(QUEUE_SETTINGS) if pick.random() < chance else {})

    def configure(self, grid):
        grid.add_complexes(
            "urgent urgent BOOL == FORCED NO 0 0", "tokens tokens INT <= YES YES 0 0"
        )
        grid.add_project("alpha")
        for entry, name in [("nobody", "staff"), ("somebody", "guests"), ("@nogroup", "by_group")]:
            grid("qconf", "-au", entry, name)
        for name, nodes in GROUPS.items():
            grid.load("-Ahgrp", f"group_name {name}\nhostlist {' '.join(nodes)}\n")
        for name, settings in self.queues.items():
            if name != "all.q":
                grid.add_queue(name, NODES)
            grid.change_queue(name, **settings)
        for number, rules in enumerate(self.quotas):
            grid.add_quota(f"quota{number}", *rules)
        grid.change_host("n1", **self.closed_host)
        grid.change_scheduler(**self.scheduler)

    def requests(self):
        """A job that is already running, if any, and one that comes after it.

        The first is tied to one queue instance, so that the second always finds the same cluster.
        """
        pick = self._random
        first = f"-q all.q@{pick.choice(NODES)} {pick.choice(['', '-pe smp 2', '-pe smp 3'])}"
        wishes = pick.sample(WISHES, pick.choice([0, 1, 1, 2]))
        second = " ".join([pick.choice(SHAPES), *wishes])
        return [first, second] if pick.random() < 0.35 else [second]

    def __str__(self):
        parts = [*self.hosts.items(), *self.queues.items(), ("n1", self.closed_host)]
        parts += [("quotas", self.quotas), ("scheduler", self.scheduler)]
        return "\n".join(f"{name}: {value}" for name, value in parts)
