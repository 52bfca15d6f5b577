"""Makes up the files of a Slurm site whose jobs share nodes of three kinds, at any size."""

import math
import random
import time

MONDAY = 1767571200  # 5 January 2026, 00:00 UTC
HOUR, DAY = 3600, 86400
HEADING = "JobID|User|Partition|Submit|Start|End|ElapsedRaw|TimelimitRaw|NNodes|NCPUS|AllocTRES"
LIMITS = (30, 120, 480, 1440, 4320)  # minutes

# A name, a share of the nodes, CPUs, GiB, GPUs, and idle and busy watts.
KINDS = (
    ("old", 0.45, 32, 128, 0, 190, 480),
    ("new", 0.45, 64, 256, 0, 210, 620),
    ("gpu", 0.1, 32, 384, 4, 420, 1900),
)
# A share of the submissions, the partition, nodes, CPUs and GPUs of each, and a typical run time.
SHAPES = (
    (0.55, "cpu", (1,), (1, 1, 2, 4), (0,), HOUR),
    (0.25, "cpu", (1,), (6, 8, 12, 16, 24), (0,), 1.5 * HOUR),
    (0.1, "cpu", (1, 1, 2, 2, 4, 8), (32, 32, 64), (0,), 1.5 * HOUR),
    (0.1, "gpu", (1,), (4, 8), (1, 1, 1, 2, 4), HOUR),
)


def write_site(folder, jobs, nodes, busy=0.75, seed=1):
    """Writes jobs.txt, slurm.conf and clues.conf. Afternoons bring more work than fits."""
    counts = {name: max(8, round(share * nodes)) for name, share, *_ in KINDS}
    lines, groups = ["SelectType=select/cons_tres", "SelectTypeParameters=CR_Core_Memory"], []
    for name, _, cpus, memory, gpus, idle, full in KINDS:
        listed, gres = f"{name}[1-{counts[name]}]", f"Gres=gpu:{gpus}" * bool(gpus)
        lines.append(f"NodeName={listed} CPUs={cpus} RealMemory={memory * 1024} {gres}")
        groups.append(f"[group {name}]\nnodes = {listed}\nidle_watts = {idle}\nbusy_watts = {full}")
    lines.append(f"PartitionName=cpu Nodes=old[1-{counts['old']}],new[1-{counts['new']}]")
    lines.append(f"PartitionName=gpu Nodes=gpu[1-{counts['gpu']}]")
    (folder / "slurm.conf").write_text("\n".join([*lines, ""]))
    (folder / "clues.conf").write_text("\n".join(["[manager slurm]", *groups, ""]))

    sample = list(_submissions(random.Random(0), 20_000))
    work = sum(count * width * cpus * run for count, _, width, cpus, _, run in sample) / len(sample)
    pause = work / (busy * sum(counts[name] * cpus for name, _, cpus, *_ in KINDS))
    chance, now, number = random.Random(seed), MONDAY, 0
    with open(folder / "jobs.txt", "w") as log:
        print(HEADING, file=log)
        for count, partition, width, cpus, gpus, typical in _submissions(chance, jobs):
            now += chance.expovariate((1 - 0.7 * math.cos(now % DAY / DAY * math.tau)) / pause)
            limit = next((each for each in LIMITS if each * 60 > 2 * typical), LIMITS[-1])
            memory = width * cpus * chance.choice((1000, 2000, 3800, chance.randint(500, 4000)))
            tres = f"cpu={width * cpus},mem={memory}M,node={width}" + f",gres/gpu={gpus}" * bool(
                gpus
            )
            user = f"user{int(200 * chance.random() ** 3)}"
            for _ in range(min(count, jobs - number)):
                run, number = max(1, round(typical * chance.uniform(0.5, 1.5))), number + 1
                times = map(_stamp, (now, now, now + run))
                row = number, user, partition, *times, run, limit, width, width * cpus, tres
                print(*row, sep="|", file=log)
            if number == jobs:
                return


def _submissions(chance, count):
    """Each is so many like jobs, their partition, nodes, CPUs, GPUs and typical run time."""
    for _, partition, *choices, typical in chance.choices(SHAPES, [s[0] for s in SHAPES], k=count):
        width, cpus, gpus = map(chance.choice, choices)
        copies = chance.choice((5, 20, 60)) if width == 1 and chance.random() < 0.05 else 1
        yield copies, partition, width, cpus, gpus, typical * math.exp(chance.gauss(0, 1.1))


def _stamp(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
