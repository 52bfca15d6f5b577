"""Logs of a cluster of two nodes with 8 CPUs each, whose figures can be worked out by hand."""

from datetime import datetime, timedelta, timezone

DAY = 86400
FIFTH_OF_A_YEAR = 73 * DAY
MONDAY = datetime(2026, 1, 5, tzinfo=timezone.utc)

# The node of each job that lasts the whole period on 4 CPUs.
ONE_JOB, PACKED, SPREAD = ["n1"], ["n1", "n1"], ["n1", "n2"]
OLD_AND_NEW = (
    "[group old]\nnodes = n1\nidle_watts = 200\nbusy_watts = 400\noff_watts = 0\n"
    "[group new]\nnodes = n2\nidle_watts = 100\nbusy_watts = 200\noff_watts = 0\n"
)


def write_site(folder, placed, settings="", period=FIFTH_OF_A_YEAR, last_wait=150):
    """Returns the log and slurm.conf. Two brief jobs mark the period; the last has to wait."""

    def row(number, submit, start, run, node):
        times = (MONDAY + timedelta(seconds=at) for at in (submit, start, start + run))
        stamps = "|".join(time.isoformat() for time in times)
        return f"{number}|ann|{stamps}|1|4|cpu=4,node=1|{node}\n"

    rows = [
        row(1, 0, 0, 1, "n1"),
        *(row(number, 1, 1, period - 1, node) for number, node in enumerate(placed, 2)),
        row(9, period, period + last_wait, 60, "n1"),
    ]
    log, nodes = folder / "jobs.txt", folder / "slurm.conf"
    log.write_text("JobID|User|Submit|Start|End|NNodes|NCPUS|AllocTRES|NodeList\n" + "".join(rows))
    nodes.write_text(
        f"SelectType=select/cons_tres\n{settings}\n"
        "NodeName=n[1-2] CPUs=8\nPartitionName=all Nodes=ALL Default=YES\n"
    )
    return log, nodes
