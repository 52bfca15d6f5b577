"""Seeded random Slurm sites for the rig, and random requests to make of them.

    site = Site(seed=7)
    with Rig(*site.settings, files=site.files()) as rig:
        rig.sbatch(*site.rounds[0][0][0].split())

A seed gives the same site and requests on every release of Slurm and of Python. Many requests are
impossible on their site. Nothing here tries to tell which: that is for Slurm to say.
"""

import random
from dataclasses import dataclass, replace

NODE_COUNT = 8
PLAINEST = "-n1 -t 10"
REQUESTS_PER_TURN = 8
BRISK = [
    "SchedulerParameters=batch_sched_delay=0,sched_interval=2,bf_interval=2",
    "SlurmctldParameters=power_save_interval=1",
    "KillWait=2",  # a job that needs a second victim waits this long, and MessageTimeout more
]

# The rig writes its own nodes, partitions and gres.conf, and then runs this hook.
_INSTALL = """#!/bin/sh
set -e
cd {dir}
sed -i '/^NodeName=/d; /^PartitionName=/d' slurm.conf
cat site.conf >>slurm.conf
cp site-gres.conf gres.conf
mkfifo card0 card1 card2 card3
"""


def site_files(nodes_and_partitions, gres=(), switches=()):
    """For `Rig(files=...)`: these lines take the place of the rig's own."""
    files = {"site.conf": nodes_and_partitions, "site-gres.conf": gres, "topology.conf": switches}
    texts = {name: "\n".join(lines) + "\n" for name, lines in files.items()}
    return {**texts, "pre-ctld": _INSTALL}


@dataclass(frozen=True)
class Kind:
    """The identical nodes n<first> to n<last>."""

    feature: str
    first: int
    last: int
    sockets: int
    cores: int
    threads: int
    cpus: int
    memory: int
    weight: int
    gpus: int
    gpu_type: str
    shards: int
    gpu_memory: int = 0  # GiB, as a resource that jobs do not use up

    @property
    def names(self):
        return _names(self.first, self.last)

    def node_line(self):
        # With no NodeHostname, as a Slurm built for one slurmd per host refuses to share one.
        line = (
            f"NodeName={self.names} NodeAddr=127.0.0.1"
            f" Port=[{17000 + self.first}-{17000 + self.last}] CPUs={self.cpus}"
            f" Sockets={self.sockets} CoresPerSocket={self.cores} ThreadsPerCore={self.threads}"
            f" RealMemory={self.memory} Weight={self.weight} Features={self.feature}"
        )
        if self.gpus:
            line += f" Gres=gpu:{self.gpu_type}:{self.gpus}"
        if self.shards:
            line += f",shard:{self.shards}"
        if self.gpu_memory:
            line += f",gpumem:no_consume:{self.gpu_memory}G"
        return line

    def gres_lines(self):
        if self.gpus:
            cards = ",".join(f"{{dir}}/card{number}" for number in range(self.gpus))
            yield f"NodeName={self.names} Name=gpu Type={self.gpu_type} File={cards}"
        if self.shards:
            yield f"NodeName={self.names} Name=shard Count={self.shards}"
        if self.gpu_memory:
            yield f"NodeName={self.names} Name=gpumem Count={self.gpu_memory}G Flags=CountOnly"


class Site:
    """Each of `rounds` is a list of turns, and a turn is a list of options for sbatch.

    A turn's requests are to be tried in order until one starts. That job is still running when
    the next turn of its round comes.
    """

    def __init__(self, seed, weights=True):
        self._chance, self._weights = random.Random(seed), weights
        self.stock_timers = seed % 10 == 0  # they make a seed twice as slow
        self.preemption = self._pick(None, None, "CANCEL", "REQUEUE", "SUSPEND,GANG")
        self.kinds = self._kinds()
        self.partitions = self._partitions()
        self.switches = self._switches()
        self.settings = self._settings()
        self.rounds = [[self._ordinary_turn()], self._overlapping_turns()]

    def files(self):
        """For `Rig(files=...)`."""
        gres = [line for kind in self.kinds for line in kind.gres_lines()]
        return site_files(self._node_and_partition_lines(), gres, self.switches)

    def __str__(self):
        return "\n".join([*self.settings, *self._node_and_partition_lines(), *self.switches])

    def _node_and_partition_lines(self):
        nodes = [kind.node_line() for kind in self.kinds]
        return nodes + [f"PartitionName={name} {rules}" for name, rules in self.partitions.items()]

    def _pick(self, *choices):
        return self._chance.choice(choices)

    def _sometimes(self, share):
        return self._chance.random() < share

    def _spans(self, count):
        """The nodes, cut into so many runs of neighbours: [(first, last)]."""
        cuts = sorted(self._chance.sample(range(1, NODE_COUNT), count - 1))
        return [(before + 1, last) for before, last in zip([0, *cuts], [*cuts, NODE_COUNT])]

    # The site

    def _kinds(self):
        weighted = self._sometimes(0.5)
        kinds = []
        for feature, (first, last) in zip(("red", "green", "blue"), self._spans(self._pick(2, 3))):
            sockets, cores, threads = self._pick(1, 2), self._pick(2, 4), self._pick(1, 2)
            gpus = self._pick(0, 0, 1, 2, 4)
            kind = Kind(
                feature=feature,
                first=first,
                last=last,
                sockets=sockets,
                cores=cores,
                threads=threads,
                # Some sites count a core as one CPU, however many threads it has.
                cpus=sockets * cores * self._pick(threads, threads, 1),
                memory=self._pick(8000, 32000, 64000),
                weight=self._pick(1, 10, 100) if weighted and self._weights else 1,
                gpus=gpus,
                gpu_type=self._pick("a100", "v100"),
                shards=gpus * self._pick(0, 4),
            )
            kinds.append(kind)
        return kinds

    def _partitions(self):
        """The default partition has no limits, so that every site can start something."""
        sharing = ["OverSubscribe=EXCLUSIVE", "LLN=YES"]
        if self.preemption != "SUSPEND,GANG":  # there, jobs that share a core suspend each other
            sharing += ["OverSubscribe=FORCE:2", "OverSubscribe=YES:4"]
        limits = [
            *("MaxNodes=2", "MinNodes=2", "MaxTime=30", "MaxCPUsPerNode=4", "MaxMemPerCPU=2000"),
            *("MaxMemPerNode=16000", "DefMemPerCPU=1500", "DefCpuPerGPU=2", "DefMemPerGPU=6000"),
        ]
        access = ["AllowGroups=root", "AllowGroups=root", "RootOnly=YES", "State=DOWN"]
        main_nodes = _names(1, self._pick(4, 6, 8, 8))
        partitions = {
            "main": f"Nodes={main_nodes} Default=YES {self._pick('', '', '', *sharing)}",
            "wide": f"Nodes=ALL {self._pick(*limits)} {self._pick('', '', *sharing)}",
            "narrow": f"Nodes={self._pick(*self.kinds).names} {self._pick('', *limits)}",
            "owner": f"Nodes={self._pick(*self.kinds).names} {self._pick(*access)}",
        }
        if self.preemption:
            partitions["urgent"] = f"Nodes={self._pick(main_nodes, 'ALL')} PriorityTier=10"
        return partitions

    def _switches(self):
        """No topology, a tree, or islands that no job can span."""
        shape = self._pick("flat", "flat", "tree", "islands")
        if shape == "flat":
            return []
        spans = self._spans(self._pick(2, 3))
        lines = [f"SwitchName=s{n} Nodes={_names(*span)}" for n, span in enumerate(spans, 1)]
        if shape == "tree":
            lines.append(f"SwitchName=top Switches=s[1-{len(spans)}]")
        return lines

    def _settings(self):
        unit = self._pick("CR_Core_Memory", "CR_Core_Memory", "CR_CPU_Memory", "CR_Socket_Memory")
        extra = self._pick("", "", "", ",CR_Pack_Nodes", ",CR_LLN", ",CR_ONE_TASK_PER_CORE")
        if unit == "CR_CPU_Memory" and extra == ",CR_ONE_TASK_PER_CORE":
            extra = ""  # newer releases refuse to start with both
        settings = [
            "GresTypes=gpu,shard",
            f"SelectTypeParameters={unit}{extra}",
            f"EnforcePartLimits={self._pick('NO', 'NO', 'ANY', 'ALL')}",
            f"ReturnToService={self._pick(0, 1, 2)}",
        ]
        if not self.stock_timers:
            settings += BRISK
        if self.switches:
            settings.append("TopologyPlugin=topology/tree")
        if self.preemption:
            settings += ["PreemptType=preempt/partition_prio", f"PreemptMode={self.preemption}"]
        return settings

    # The requests

    def _overlapping_turns(self):
        """Where there is preemption, a job fills part or all of the site before an urgent one."""
        if self.preemption:
            filler = f"--exclusive -N{self._pick('1', '1-2', '1-4', '1-8', '1-8')} -t 10"
            urgent = [self._request("-p urgent") for _ in range(REQUESTS_PER_TURN)]
            turns = [[filler], urgent]
        else:
            turns = [[*self._ordinary_turn(), PLAINEST], self._ordinary_turn()]
        if self._sometimes(0.3):
            turns.insert(1, self._ordinary_turn())
        return turns

    def _ordinary_turn(self):
        return [self._request(self._ordinary_partition()) for _ in range(REQUESTS_PER_TURN)]

    def _ordinary_partition(self):
        names = ("wide", "wide", "narrow", "owner", "owner,wide", "narrow,owner", "narrow,main")
        return "" if self._sometimes(0.3) else f"-p {self._pick(*names)}"

    def _request(self, partition):
        has_gpus = any(kind.gpus for kind in self.kinds)
        parts = [partition, self._size()]
        for share, part in (
            (0.3, self._layout),
            (0.3, self._memory),
            (0.4 if has_gpus else 0.02, self._gpus),
            (0.3, self._place),
        ):
            if self._sometimes(share):
                parts.append(part())
        parts.append(f"-t {self._pick(10, 10, 10, 60)}")
        return " ".join(filter(None, parts))

    def _size(self):
        nodes, tasks = self._pick(1, 2, 2, 3, 4), self._pick(2, 3, 4, 8, 12)
        return self._pick(
            "-n1",
            f"-c{self._pick(2, 4, 8)}",
            f"-n{tasks}",
            f"-n{tasks}",
            f"-n{tasks} -c2",
            f"-n{tasks} --ntasks-per-node={self._pick(2, 4)}",
            f"-N{nodes}",
            f"-N{nodes}-{nodes + 2}",
            f"-N{nodes} -n{nodes * 3}",
        )

    def _layout(self):
        return self._pick(
            *("--exclusive", "--exclusive", "--oversubscribe", "--hint=nomultithread"),
            *("--threads-per-core=1", "--ntasks-per-core=1", "--ntasks-per-socket=1"),
            *("--sockets-per-node=2", "--cores-per-socket=4", "--mincpus=8", "--spread-job"),
        )

    def _memory(self):
        return self._pick("--mem=0", "--mem=6G", "--mem=20G", "--mem-per-cpu=3000")

    def _gpus(self):
        options = [
            *("--gres=gpu:1", "--gres=gpu:2", "--gpus=1", "--gpus=3", "--gpus-per-task=1"),
            *("--ntasks-per-gpu=2", "--gpus-per-socket=1 --sockets-per-node=1"),
            *("--gpus-per-node=1 --cpus-per-gpu=2", "--gpus=2"),
            f"--gres=gpu:{self._pick(*self.kinds).gpu_type}:1",
        ]
        if any(kind.shards for kind in self.kinds):
            options += ["--gres=shard:1", "--gres=shard:3", "--gres=shard:4"] * 2
        return self._pick(*options)

    def _place(self):
        one, other = (kind.feature for kind in self._chance.sample(self.kinds, 2))
        node = self._chance.randint(1, NODE_COUNT - 1)
        return self._pick(
            f"-C {one}",
            f"-C {one}|{other}",
            f"-C [{one}|{other}]",
            f"-C [{one}*1&{other}*1]",
            f"--prefer={one}",
            f"-w n{node}",
            f"-w {_names(node, node + 1)}",
            f"-x {_names(1, node)}",
            "--contiguous",
            "--switches=1",
        )


class DrainedSite(Site):
    """With more of what clues must read rightly where it chooses the nodes.

    Only on one site in three can a job displace another or be stacked on it, since few of the
    nodes there may sleep.
    """

    def __init__(self, seed):
        self.crowding = seed % 3 == 0
        super().__init__(seed)
        self.rounds += [[self._ordinary_turn()], [self._ordinary_turn()]]

    def _kinds(self):
        if not self.crowding:
            self.preemption = None
        kinds = super()._kinds()
        return [replace(k, gpu_memory=self._pick(0, 16, 40)) if k.gpus else k for k in kinds]

    def _partitions(self):
        partitions = super()._partitions()
        if self._sometimes(0.3):
            rule = self._pick("ReqResv=YES", "AllocNodes=elsewhere", "AllowGroups=nogroup")
            partitions["owner"] = f"Nodes={self._pick(*self.kinds).names} {rule}"
        if self.crowding:
            return partitions
        return {
            name: text.replace("OverSubscribe=FORCE:2", "") for name, text in partitions.items()
        }

    def _settings(self):
        settings = [line for line in super()._settings() if not line.startswith("GresTypes")]
        defaults = ["DefMemPerGPU=15000"] if self._sometimes(0.15) else []
        return [*settings, *defaults, "GresTypes=gpu,shard,gpumem", "Licenses=lic:2"]

    def _request(self, partition):
        if not self._sometimes(0.25):
            return super()._request(partition)
        node = self._chance.randint(1, NODE_COUNT - 3)
        options = self._pick(
            f"-n{self._pick(4, 8, 12)} --hint=nomultithread",
            f"--exclusive --mem-per-cpu={self._pick(1500, 3000)}",
            f"-n{self._pick(2, 4, 8)} --ntasks-per-gpu=2",
            f"-N{self._pick(1, 2)} -w {_names(node, node + 3)}",
            f"--gres=gpu:1,gpumem:{self._pick(10, 30)}G",
            f"-N{self._pick(2, 3)} -L lic",
        )
        return f"{partition} {options} -t 10".strip()


def _names(first, last):
    return f"n[{first}-{last}]"
