from datetime import datetime

import pytest

from tests.support.openpbs import capture, mixed_jobs, replay, scheduler, server
from tests.support.pbs import shape, states
from tests.support.pbs_commands import as_text


def queue(*jobs):
    common = {"job_state": "Q", "queue": "workq", "euser": "ann", "schedselect": "1:ncpus=1"}
    records = {f"{number}.head": {**common, **job} for number, job in enumerate(jobs)}
    return as_text(records, "Job Id: ", "    ")


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return replay(tmp_path_factory.mktemp("pbs"), jobs=mixed_jobs()).jobs()


def test_what_waits_for_nodes_in_the_mixed_capture(mixed):
    assert {name: shape(job) for name, job in mixed.items() if job.state.value == "Q"} == {
        "3[]": "1x slots=2;queues=workq;hostname=node02",
        "5": "1x slots=4;need_gpus=1;need_mem=16384;queues=gpuq",
        "7": "2x slots=8;queues=workq;job_exclusive=y;job_scatter=y",
        "8": "2x slots=8;queues=workq;job_scatter=y;job_same=switch",
        "9": "3x slots=4;need_mem=4096;queues=workq;job_scatter=y",
        "10": "1x slots=8;need_mem=65536;queues=gpuq;job_pack=y",
        "11[]": "1x slots=1;need_gpus=1;queues=gpuq",
        "15": "1x slots=1;need_scratch=10240;keywords=cpu_type:skylake,fastio,qlist:fastq;"
        "queues=fastq",
        "21": "1x slots=1;queues=workq;hostname=node07",
        "22": "2x slots=2;need_mem=1500;queues=gpuq;job_exclusive=y;job_pack=y",
    }
    assert len(mixed) == 24


def test_the_other_facts_of_the_mixed_capture(mixed):
    assert [name for name, job in mixed.items() if job.state.value == "R"] == ["0", "1", "2", "4"]
    assert (mixed["3[]"].facts.copies, mixed["11[]"].facts.copies) == (3, 3)
    assert (mixed["0"].facts.user, mixed["7"].facts.walltime) == ("alice", 3600)
    assert mixed["0"].time == datetime(2026, 12, 25, 17, 6, 37).timestamp()
    assert "hostname=node08" in shape(mixed["2"])
    assert shape(mixed["6"]) == (
        "2x slots=4;need_mem=8192;mem>=8192;queues=workq"
        " + 1x slots=1;need_gpus=1;gpus>=1;queues=workq"
    )


def test_running_jobs_name_their_hosts(tmp_path, mixed):
    assert {name: job.facts.nodes for name, job in mixed.items() if job.facts.nodes} == {
        "0": ("node02",),
        "1": ("node03", "node04"),
        "2": ("node08",),  # its vnode is node08[0]
        "4": ("node04",),
    }
    placed = {"exec_vnode": "(node08[0]:ncpus=1+node08[1]:mem=1kb)+(gone:ncpus=1)+(node01:ncpus=1)"}
    jobs = replay(tmp_path, jobs=queue({**placed, "job_state": "R"}, placed)).jobs()
    assert [job.facts.nodes for job in jobs.values()] == [("node01", "node08"), ()]


def test_wrapped_output_reads_the_same(tmp_path, mixed):
    assert replay(tmp_path, jobs=capture("02-mixed.qstat-f.txt")).jobs() == mixed


@pytest.mark.parametrize("name", ["05-odd.qstat-f-w.txt", "05-odd.qstat-f-w.release-client.txt"])
def test_odd_names_and_variables_hide_no_job(tmp_path, name):
    jobs = replay(tmp_path, jobs=capture(name) + mixed_jobs("5")).jobs()
    assert states(jobs) == "H" * 10 + "Q"


def test_an_unreadable_request_costs_only_its_job(tmp_path):
    odd = [{"schedselect": text} for text in ("1:ncpus=many", "1:what", "", '1:arch="a;b>1"')]
    jobs = replay(tmp_path, jobs=queue(*odd, {})).jobs()
    assert states(jobs) == "HHQQQ"
    assert shape(jobs["3"]) == "1x slots=1;keywords=arch:a_b_1;queues=workq"


def test_an_empty_queue_differs_from_one_that_cannot_be_read(tmp_path):
    assert replay(tmp_path).jobs() == {}
    assert replay(tmp_path, jobs="<Data></Data>\n").script("jobinfo").returncode == 1


def test_custom_resources(tmp_path):
    selects = ["fastio=False", "switch=sw2,sw3", "rack=7", "rack=5", "ncpus=0:mem=2gw"]
    pbs = replay(tmp_path, jobs=queue(*({"schedselect": f"1:{text}"} for text in selects)))
    pbs.change("node03", **{"resources_available.rack": "7"})
    pbs.change("node04", **{"resources_available.rack": "9"})
    nodes, specs = pbs.nodes(), [job.shape.parts[0].spec for job in pbs.jobs().values()]
    passing = [
        "".join(n[-1] for n in nodes if all(t.passes(nodes[n].attributes) for t in spec.tests))
        for spec in specs
    ]
    assert passing == ["123478", "345", "3", "34", "1234578"]
    assert (specs[4].slots, specs[4].needs) == (0.01, (("mem", 16384),))


def test_arrays(tmp_path):
    def array(remaining, running, **more):
        counts = {"array_state_count": f"Queued:1 Running:{running} Exiting:0"}
        return {"job_state": "B", "array": "True", "array_indices_remaining": remaining} | (
            counts | more
        )

    arrays = array("1,4-9:2,20-47", 0), array("5-99", 2, max_run_subjobs=8), array("-", 1)
    jobs = replay(tmp_path, jobs=queue(*arrays, array("5-9", 4, max_run_subjobs=4))).jobs()
    assert [job.facts.copies for job in jobs.values()][:2] == [32, 6]
    assert states(jobs) == "QQRR"


def test_a_paused_scheduler_wants_no_nodes(tmp_path):
    pbs = replay(tmp_path, jobs=queue({}, {"job_state": "R"}))
    pbs.answer("qmgr -c list sched", scheduler(tmp_path, scheduling="False"))
    assert states(pbs.jobs()) == "HR"


def test_a_new_scheduler_with_no_partition_pauses_nothing(tmp_path):
    pbs = replay(tmp_path, jobs=queue({}))
    spare = as_text({"spare": {"scheduling": "False"}}, "Sched ", "    ")
    pbs.answer("qmgr -c list sched", scheduler(tmp_path) + spare)
    assert states(pbs.jobs()) == "Q"


def test_a_reservation_asks_for_its_host_while_that_is_down(tmp_path):
    pbs = replay(tmp_path, "06-resv.pbsnodes-av.txt")
    assert pbs.jobs() == {}
    pbs.change("node01", state="down")
    spec = pbs.jobs()["R38"].shape.parts[0].spec
    assert (spec.hostnames, spec.not_before) == (
        {"node01"},
        datetime(2026, 12, 25, 17, 21).timestamp(),
    )


def test_reasons(tmp_path):
    reasons = {
        "Server job limit has been reached.": "L",
        "would exceed user ann's limit on resource ncpus in complex": "L",
        "Insufficient amount of queue resource: ncpus (R: 1 A: 0 T: 8)": "L",
        "Job will run in nonprimetime only": "H",
        "Node has reached job run limit": "Q",
        "Insufficient amount of resource: limit": "Q",
        "Job would interfere with a top job": "Q",
        "A limit or threshold of a later version": "Q",
        "Some text of a later version": "Q",
    }
    jobs = queue(*({"comment": f"Not Running: {reason}"} for reason in reasons))
    assert states(replay(tmp_path, jobs=jobs).jobs()) == "".join(reasons.values())


LICENSED, RUNNING = {"Resource_List.matlab": "1"}, {"job_state": "R"}


@pytest.mark.parametrize(
    ("settings", "jobs", "expected"),
    [
        ({"max_run": "[o:PBS_ALL=2]"}, [{}] * 4, "QQHH"),
        ({"max_running": "2"}, [{}, {}, RUNNING], "QHR"),
        ({"max_run": "[u:PBS_GENERIC=1], [u:bo=2]"}, [{}, {}, *[{"euser": "bo"}] * 3], "QHQQH"),
        ({"max_running": "1"}, [{"schedselect": "99:ncpus=8"}, {}], "QQ"),
        ({}, [LICENSED, {}], "HQ"),
        ({"resources_available.matlab": "3"}, [LICENSED] * 3, "QQH"),
    ],
)
def test_limits_are_counted_before_the_scheduler_names_them(tmp_path, settings, jobs, expected):
    pbs = replay(tmp_path, jobs=queue(*jobs))
    with pbs.state() as state:
        state["outputs"]["qstat -Bf"] = server(**settings)
    assert states(pbs.jobs()) == expected


@pytest.mark.parametrize(("scheduling", "state"), [("True", "Q"), ("False", "H")])
def test_with_no_record_of_a_scheduler_the_servers_setting_counts(tmp_path, scheduling, state):
    pbs = replay(tmp_path, jobs=queue({}))
    pbs.answer("qmgr -c list sched", "Sched head\n    sched_host = head\n")
    pbs.answer("qstat -Bf", server(scheduling=scheduling))
    assert pbs.jobs()["0"].state.value == state


def test_a_job_that_does_not_wait_for_nodes_has_the_servers_reason(mixed):
    told = {name: job.facts.held_by for name, job in mixed.items() if job.state.value in "HL"}
    assert all(told.values())
    assert told["12"] == "it is held (Hold_Types u)"
    assert told["13"] == "it is held, and depends on afterok:0.head@head"
    assert told["17"].endswith("User has reached queue limitq running job limit.")


def test_the_server_says_what_is_private_and_why_a_host_is_offline(tmp_path):
    pbs = replay(tmp_path)
    assert "-private" not in pbs.output("nodeinfo")
    pbs.answer("qstat -Bf", server(query_other_jobs="False"))
    lines = pbs.output("nodeinfo")
    assert lines.startswith("-private;jobs\n") and ";held_by=admin: replace 'DIMM A1'" in lines
