"""A replay of Torque: of public samples where they are at hand, or of records made up here."""

import pytest

from tests.support.cluster import ROOT
from tests.support.pbs import Replay
from tests.support.pbs_commands import as_text, as_xml

# Output from other projects' repositories, which is not ours to ship.
SAMPLES = ROOT.parent / "shared" / "samples" / "torque"


def sample(name):
    if not (SAMPLES / name).exists():
        pytest.skip(f"the public Torque sample {name} is not beside the checkout")
    return (SAMPLES / name).read_text()


def made_up_nodes(**changes):
    status = "opsys=linux,physmem=16777216kb,state=free,jobs="
    nodes = {
        "n1": {"state": "free", "np": 8, "properties": "ib", "status": status},
        "n2": {"state": "free", "np": 8, "properties": "ib", "status": status},
        "n3": {"state": "down", "np": 8, "properties": "ib"},
        "g1": {"state": "down", "np": 4, "properties": "fast,ib", "gpus": 2},
    }
    return as_xml({name: {**node, **changes.get(name, {})} for name, node in nodes.items()})


def made_up_jobs(*requests, **common):
    common = {"job_state": "Q", "queue": "batch", "qtime": 1700000000, "euser": "ann", **common}
    jobs = {f"{n}.head": {**common, "Resource_List": asked} for n, asked in enumerate(requests)}
    return as_xml(jobs, "Job", "Job_Id")


def replay(folder, nodes=None, jobs="", **queue):
    settings = {"queue_type": "Execution", "started": "True", **queue}
    queues = as_text({"batch": settings}, "Queue: ", "    ")
    outputs = {"qstat -t -x": jobs, "qstat -Q -f": queues}
    return Replay(folder, "torque", nodes or made_up_nodes(), outputs)
