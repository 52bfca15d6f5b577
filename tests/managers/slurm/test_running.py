"""Where running jobs run, and when Slurm will end them."""

import pytest

from tests.support.slurm_queue import queue, read

START = 1_700_000_000
RUNNING = {"StateCompact": "R", "NodeList": "n[1-2]", "StartTime": str(START)}


def ending(seconds, **changes):
    return {**RUNNING, "TimeLimit": "1:00:00", "EndTime": str(START + seconds), **changes}


@pytest.mark.parametrize(
    ("job", "walltime"),
    [
        (ending(3600), 3600),
        (ending(5000), 5000),  # it was suspended for a while
        (ending(3600, StateCompact="S"), 0),
        (ending(3600, StateCompact="ST"), 3600),
        (ending(0, EndTime="N/A"), 3600),
        (ending(365 * 86400, TimeLimit="UNLIMITED"), 0),
        (ending(365 * 86400, TimeLimit="365-00:00:00"), 0),  # the same, if backfill started it
    ],
)
def test_start_and_walltime_add_up_to_the_end(replay, job, walltime):
    replay(queue(job))
    found = read()["1"]
    assert (found.time, found.facts.walltime, found.facts.nodes) == (START, walltime, ("n1", "n2"))


@pytest.mark.parametrize(
    ("cluster", "partition", "walltime"),
    [
        ("5 min", "NONE", 3900),
        ("5 min", "0", 3600),
        ("UNLIMITED", "1", 3660),
        ("UNLIMITED", "NONE", 0),
        ("0 min", "UNLIMITED", 0),
    ],
)
def test_over_time_limit_counts(replay, cluster, partition, walltime):
    capture = queue(ending(3600), partition=f"PartitionName=batch OverTimeLimit={partition}\n")
    replay({**capture, "config": f"OverTimeLimit = {cluster}\n{capture['config']}"})
    assert read()["1"].facts.walltime == walltime


def test_a_heterogeneous_job_has_the_nodes_of_every_component(replay):
    replay(queue(ending(60, HetJobID="1"), ending(60, HetJobID="1", NodeList="n7")))
    assert read()["1"].facts.nodes == ("n1", "n2", "n7")


@pytest.mark.parametrize(
    "nodes", [",".join(f"n{2 * n}" for n in range(20_000)), "n1;slots=9"], ids=["wide", "odd"]
)
def test_a_list_that_would_spoil_the_line_is_left_out(replay, nodes):
    replay(queue(ending(60, NodeList=nodes)))
    job = read()["1"]
    assert (job.state.value, job.shape.slots, job.facts.nodes) == ("R", 1, ())


def test_a_job_that_is_ending_has_no_nodes(replay):
    """`waiting_jobs` would otherwise not see that a job has lost the nodes that it waited for."""
    replay(queue(ending(60, StateCompact="CG")))
    assert read()["1"].facts.nodes == ()
