"""The benchmarks measure what they say they do. Nothing here depends on speed."""

import subprocess
import sys

import pytest

from clues.managers.lines import Reader
from clues.model.jobs import JobState
from clues.model.nodes import Seen
from tests.bench import kubernetes_load, kubernetes_poll, soak
from tests.bench.load import SHAPES, Load
from tests.support.cluster import ROOT
from tests.support.kubernetes import find_programs


def test_the_load_stays_as_described_while_it_churns():
    load, reader = Load(1000), Reader("batch")
    reader.nodes(load.nodeinfo())
    running = len(load.running)
    for _ in range(100):
        load.churn()
        changed, _, complaints = reader.nodes(load.nodeinfo())
        assert 5 <= len(changed) <= 10 and not complaints
    nodes = Reader("batch").nodes(load.nodeinfo())[0]
    queued = [job for job in reader.jobs(load.jobinfo())[0] if job.state is JobState.QUEUED]
    assert (len(queued), len({job.shape for job in queued})) == (10_000, SHAPES)
    assert 0.9 < len(load.running) / running < 1.1
    assert sum(node.state is Seen.DOWN for node in nodes) == 150
    assert sum(node.free_slots < node.total_slots for node in nodes) > 650


@pytest.mark.full
def test_the_kubernetes_poll_reads_the_whole_load_and_counts_kubectl(require, tmp_path):
    require(find_programs(), "Kubernetes, from .ci/install.d/kubernetes.sh")
    load = kubernetes_load.Load(20, "realistic")
    first, second = kubernetes_poll.measure(load, tmp_path, find_programs()["kubectl"], 2)
    assert (len(first.nodes), len(load.lists["Pod"])) == (20, 600)
    assert {node.name for node in first.nodes if node.state is Seen.DOWN} == load.asleep
    states = [job.state for job in first.jobs]
    assert (states.count(JobState.QUEUED), states.count(JobState.RUNNING)) == (60, 460)
    assert sum(job.state is JobState.RUNNING for job in second.jobs) == 4
    assert first.kubectl > 0 and first.python > 0 and first.mib > 0


def test_the_soak_notices_growth_and_old_detail():
    def failures(**growth):
        steady = soak.Sample(100, 10, 10, 1, 15, 5, 100)._asdict()
        samples = [{k: v + n * growth.get(k, 0) for k, v in steady.items()} for n in range(90)]
        return soak.judge([soak.Sample(**each) for each in samples])

    assert failures() == []
    assert failures(resident_mib=0.3, threads=1) == ["resident_mib grew", "threads grew"]
    assert failures(lasting_mib=0.05) == ["lasting_mib grew"]
    assert failures(database_mib=0.4) == ["database_mib grew"]
    assert failures(oldest_detail_s=2) == ["the database kept detail past its retention"]


@pytest.mark.full
def test_the_soak():
    subprocess.run([sys.executable, "-m", "tests.bench.soak"], cwd=ROOT, check=True)
