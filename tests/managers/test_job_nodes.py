"""`job_nodes`, from a plugin's list of names to the job that the daemon holds."""

import pytest

from clues.managers.job_nodes import node_list
from clues.managers.lines import Reader
from clues.model.jobs import JobState
from tests.support.allocations import allocations
from tests.support.captures import jobs_of


def running(job, spec):
    return f"m;{job};R;1;False;1700000000;{spec}"


def test_a_wide_job_is_read_back_whole():
    names = {f"r{rack}n{node:03}.example.org" for rack in range(100) for node in range(100)}
    job = jobs_of([running(1, f"job_nodes={node_list(names)}")])["1"]
    assert set(job.facts.nodes) == names


@pytest.mark.parametrize("odd", ["", "a b", "a,b", "a;b", "a[0]", 'a"', "a\n", "a" * 256])
def test_an_odd_name_costs_the_list(odd):
    assert node_list(["n1", odd]) is None


def test_so_does_a_list_that_is_empty_or_too_long():
    assert node_list([]) is None
    assert node_list([f"n{2 * number}" for number in range(10_000)]) is None
    assert node_list([f"n{number}" for number in range(100_001)]) is None


def test_a_job_has_the_nodes_of_all_its_parts():
    lines = [running(1, spec) for spec in ("job_nodes=n[1-2]", "", "job_nodes=n2,a;slots=2")]
    assert jobs_of(lines)["1"].facts.nodes == ("n1", "n2", "a")


@pytest.mark.parametrize(
    "listed", ["n[1-", "n[1-200000]", "n," * 40_000], ids=["bad", "wide", "long"]
)
def test_a_bad_list_costs_only_itself(listed):
    (job,), _, (complaint,) = Reader("m").jobs(running(1, f"slots=2;job_nodes={listed}"))
    assert (job.state, job.shape.slots, job.facts.nodes) == (JobState.RUNNING, 2, ())
    assert "skipped job_nodes" in complaint


def test_the_same_characters_in_a_text_are_no_clause():
    job = jobs_of([running(1, 'arch="x;job_nodes=n1"')])["1"]
    assert (job.facts.nodes, len(job.shape.parts[0].spec.tests)) == ((), 1)


def test_the_nodes_of_running_jobs_take_little_memory():
    def held(spec):
        reader = Reader("m")
        reader.nodes("".join(f"node{number};busy\n" for number in range(10_000)))
        text = "\n".join(running(number, spec(number % 9996)) for number in range(30_000))
        with allocations() as kept:
            jobs = reader.jobs(text)[0]
        assert len(jobs) == 30_000
        return kept.peak

    with_nodes = held(lambda first: f"job_user=ann;job_nodes=node[{first}-{first + 3}]")
    assert with_nodes - held(lambda _: "job_user=ann") < 30_000 * 250
