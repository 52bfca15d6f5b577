"""Made-up queues of Slurm, and what the plugin reads in them."""

from clues.managers.lines import Reader
from clues.managers.slurm.jobs import jobinfo
from tests.support.slurm_replay import load


def read():
    jobs, _, complaints = Reader("slurm").jobs("\n".join(jobinfo()))
    assert not complaints
    return {job.id: job for job in jobs}


def queue(*changes, **shown):
    """A capture whose jobs are the plain one with these changes, numbered from 1."""
    capture = {key: text for key, text in load("22.05").items() if not key.startswith("job ")}
    names = capture["columns"].split("\t")
    plain = dict(zip(names, next(row for row in capture["rows"] if row[:2] == "2\t").split("\t")))
    numbered = ({"JobID": str(n), "ArrayJobID": str(n), **c} for n, c in enumerate(changes, 1))
    rows = ["\t".join({**plain, **change}.values()) for change in numbered]
    return {**capture, "rows": rows, "excluded": "", **shown}


def spec_of(job):
    return job.shape.parts[0].spec


def states():
    return "".join(job.state.value for job in read().values())


def details(job, nodes="1", memory="CPU", more=""):
    """What `scontrol show job` says of it, for `queue`."""
    lines = f"   NumNodes={nodes} NumCPUs=1\n   MinCPUsNode=1 MinMemory{memory}=1M\n   {more}\n"
    return {f"job {job}": f"JobId={job} JobName=x\n{lines}\n"}
