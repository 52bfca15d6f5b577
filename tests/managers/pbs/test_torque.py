import pytest

from clues.managers.lines import marks_found
from clues.managers.pbs.torque_nodes import UNKNOWN_MEMORY
from clues.managers.plugin_io import MARK
from clues.model.jobs import JobFacts
from tests.support.pbs import shape, states, summary
from tests.support.pbs_commands import as_text
from tests.support.torque import made_up_jobs, made_up_nodes, replay, sample


def test_the_nodes_of_version_6_1(tmp_path):
    nodes = replay(tmp_path, sample("6.1-pbsnodes-x.xml")).nodes()
    assert summary(nodes) == {
        "ip-10-0-0-196": "offline 1000/1000",
        "ip-10-0-1-242": "free 4/4",
        "ip-10-0-1-237": "busy 0/4",
    }
    assert nodes["ip-10-0-1-242"].total == (("mem", 7631),)


def test_the_nodes_of_a_grid_site(tmp_path):
    nodes = replay(tmp_path, sample("site-2012-pbsnodes-a.txt")).nodes()
    assert {name[:6]: text for name, text in summary(nodes).items()} == {
        "wn0835": "busy 0/8",
        "wn0787": "free 8/8",
        "wn1552": "free 2/20",
        "wn1367": "offline 12/12",
        "wn1307": "down 8/8",
        "wn1062": "offline 8/8",
    }


def test_the_jobs_of_version_6_1(tmp_path):
    jobs = replay(tmp_path, jobs=sample("6.1-qstat-t-x.xml")).jobs()
    assert states(jobs) == "RRRQQQQ"
    assert shape(jobs["152"]) == "1x slots=2;job_scatter=y + 2x slots=3;job_scatter=y"
    assert {shape(jobs[f"166[{n}]"]) for n in (1, 2, 3)} == {"1x slots=4 + 8x slots=1"}
    assert jobs["150"].time == 1562156357
    assert jobs["150"].facts == JobFacts(user="centos", walltime=3600, copies=1)


def test_the_jobs_of_a_university_site(tmp_path):
    jobs = replay(tmp_path, jobs=sample("site-qstat-x.xml")).jobs()
    assert (list(jobs), states(jobs)) == (["665199", "667999"], "RQ")
    assert shape(jobs["667999"]) == "1x slots=1;need_mem=32768"


def test_the_empty_queue_and_the_error_of_version_6_1(tmp_path):
    pbs = replay(tmp_path, jobs=sample("6.1-qstat-x-empty.xml"))
    assert pbs.jobs() == {}
    with pbs.state() as state:
        state["outputs"]["pbsnodes -x"] = sample("6.1-pbsnodes-unknown-node.txt")
    assert "Unknown node" in pbs.script("nodeinfo").stderr


def test_requests(tmp_path):
    requests = [
        ({}, "1x slots=1"),
        ({"nodes": "1", "ncpus": 6}, "1x slots=6"),
        (
            {"nodes": "2:ppn=4:ib", "mem": "8gb"},
            "2x slots=4;need_mem=4096;keywords=ib;job_scatter=y",
        ),
        ({"nodes": "1:ppn=2", "pmem": "500MB"}, "1x slots=2;need_mem=1000"),
        ({"nodes": "1:gpus=2:exclusive_process#excl"}, "1x slots=1;need_gpus=2;job_exclusive=y"),
        ({"nodes": "N1.lab:ppn=2+n1"}, "1x slots=2;hostname=n1 + 1x slots=1;hostname=n1"),
        ({"nodes": "fast"}, "1x slots=1;keywords=fast"),
        ({"nodes": "2:fast"}, "2x slots=1;keywords=fast"),
        ({"nodes": "16"}, "16x slots=1"),
        ({"nodes": "1+1"}, "1x slots=1;job_scatter=y + 1x slots=1;job_scatter=y"),
        ({"procs": 3, "mem": 3 << 20, "feature": "ib"}, "3x slots=1;need_mem=1;keywords=ib"),
    ]
    jobs = replay(tmp_path, jobs=made_up_jobs(*(asked for asked, _ in requests))).jobs()
    assert [shape(job) for job in jobs.values()] == [text for _, text in requests]


@pytest.mark.parametrize(
    ("queue", "expected"),
    [
        ({"started": "False"}, "HHH"),
        ({"queue_type": "Route"}, "HHH"),
        ({"max_running": 2}, "QQH"),
        ({"max_user_run": 1}, "QHH"),
        ({"max_running": 0}, "QQQ"),
    ],
)
def test_the_queue_must_let_a_job_start(tmp_path, queue, expected):
    assert states(replay(tmp_path, jobs=made_up_jobs({}, {}, {}), **queue).jobs()) == expected


def test_a_queue_bound_to_a_property(tmp_path):
    pbs = replay(tmp_path, jobs=made_up_jobs({}), **{"resources_default.neednodes": "fast"})
    assert shape(pbs.jobs()["0"]) == "1x slots=1;keywords=fast"


def test_an_odd_job_hides_no_other(tmp_path):
    odd = {"nodes": "1:ppn=x"}, {"mem": "lots"}, {"nodes": "0"}
    text = made_up_jobs(*odd, {}, Variable_List="A=\udce9 & \x1b <b>,F=() {\n}")
    assert states(replay(tmp_path, jobs=text).jobs()) == "HHHQ"


@pytest.mark.parametrize("text", [made_up_jobs({}, {})[:-30], "qstat: End of File\n"])
def test_a_broken_listing_is_not_an_empty_queue(tmp_path, text):
    done = replay(tmp_path, jobs=text).script("jobinfo")
    assert (done.returncode, done.stdout) == (1, "") and "cannot read" in done.stderr


def test_running_jobs_name_their_nodes_as_nodeinfo_does(tmp_path):
    placed = {"exec_host": "N1.example.org/0,3-4+g1/0+g1/1", "start_time": 1700000500}
    (job,) = replay(tmp_path, jobs=made_up_jobs({}, job_state="R", **placed)).jobs().values()
    assert (job.time, job.facts.nodes) == (1700000500, ("g1", "n1"))


def test_a_completed_job_shows_that_its_nodes_were_used(tmp_path):
    done = made_up_jobs({}, job_state="C", exec_host="N1.example.org/0", comp_time=1700000500)
    found = replay(tmp_path, made_up_nodes(n1={}, g1={}), done).nodes()
    assert (found["n1"].last_busy, found["g1"].last_busy) == ("1700000500", "")
    assert found["n1"].free_slots == found["n1"].total_slots


def test_what_running_jobs_use(tmp_path):
    nodes = made_up_nodes(
        n1={"jobs": "1/7.head,0,3-4/0.head"}, g1={"state": "free", "status": "physmem=8gb"}
    )
    placed = {"exec_host": "n1/0,3-4+g1/0", "exec_gpus": "g1-gpu/1"}
    found = replay(tmp_path, nodes, made_up_jobs({"mem": "4gb"}, job_state="S", **placed)).nodes()
    assert (found["n1"].free_slots, dict(found["n1"].free)) == (4, {"mem": 13312})
    assert (found["g1"].free_slots, dict(found["g1"].free)) == (3, {"gpus": 1, "mem": 7168})


@pytest.mark.parametrize(
    ("change", "meaning"),
    [
        ({"state": "reserve"}, "busy"),
        ({"state": "down,job-exclusive"}, "down"),
        ({"state": "state-unknown"}, "unknown"),
        ({"state": "down,new-word"}, "unknown"),
        ({"np": "many"}, "unknown"),
        ({"state": "down", "power_state": "Hibernate"}, "offline"),
        ({"state": "offline", "note": f"{MARK},bad fan"}, "offline"),
    ],
)
def test_states(tmp_path, change, meaning):
    nodes = replay(tmp_path, made_up_nodes(n1=change)).nodes()
    assert (nodes["n1"].state.value, nodes["n2"].state.value) == (meaning, "free")


def test_the_memory_of_a_node_that_is_down(tmp_path):
    replay(tmp_path, made_up_nodes(n1={"status": "physmem=1048576kb"})).nodes()
    nodes = replay(tmp_path, made_up_nodes(n1={"state": "down", "status": "-"})).nodes()
    memory = {name: dict(node.total)["mem"] for name, node in nodes.items()}
    assert memory == {"n1": 1024, "n2": 16384, "n3": 16384, "g1": UNKNOWN_MEMORY}


def test_only_our_own_drain_is_made_and_lifted(tmp_path):
    pbs = replay(tmp_path, made_up_nodes(n1={"note": "rack 4"}, n2={"state": "offline"}))
    before = summary(pbs.nodes())
    for found in ([], ["n1", "n3", "g1"]):
        assert marks_found(pbs.output("drain", "n1", "n2", "n3", "g1", "nosuch")) == found
    assert [name for name, node in pbs.nodes().items() if node.drained] == ["n1", "n3", "g1"]
    pbs.command("pbsnodes", "-o", "-N", "bad disk", "g1")
    for _ in range(2):
        pbs.output("resume", "n1", "n2", "n3", "g1", "nosuch")
    assert summary(pbs.nodes()) == {**before, "g1": "offline 4/4"}
    assert [pbs.node(name).get("note") for name in before] == ["rack 4", None, None, "bad disk"]


def test_our_leftover_note_does_not_claim_an_admins_next_drain(tmp_path):
    pbs = replay(tmp_path)
    pbs.output("drain", "n1")
    pbs.command("pbsnodes", "-c", "n1")
    assert not pbs.nodes()["n1"].drained
    pbs.command("pbsnodes", "-o", "n1")
    assert summary(pbs.nodes())["n1"] == "offline 8/8"


def test_a_plain_offline_takes_over_our_drain(tmp_path):
    pbs = replay(tmp_path, made_up_nodes(n1={"note": "rack 4"}))
    pbs.output("drain", "n1", "n2", "n3")
    pbs.nodes()
    pbs.command("pbsnodes", "-o", "n1")
    with pbs.state() as state:
        state["day"] = "20270102"
    pbs.command("pbsnodes", "-o", "n3")
    pbs.output("resume", "n1", "n2")
    found = summary(pbs.nodes())
    assert [found[name] for name in ("n1", "n2", "n3")] == [
        "offline 8/8",
        "free 8/8",
        "offline 8/8",
    ]
    assert (pbs.node("n1")["note"], pbs.node("n3").get("note")) == ("rack 4", None)
    pbs.command("pbsnodes", "-c", "n1")
    pbs.output("drain", "n1")
    for memory in (tmp_path / "memory").iterdir():
        memory.unlink()  # so the day's log is read again
    assert pbs.nodes()["n1"].drained


@pytest.mark.parametrize(("scheduling", "cycles"), [("True", 1), ("False", 0)])
def test_schedule_starts_a_cycle_unless_paused(tmp_path, scheduling, cycles):
    pbs = replay(tmp_path)
    pbs.answer("qstat -B -f", as_text({"head": {"scheduling": scheduling}}, "Server: ", "    "))
    pbs.output("schedule")
    assert pbs.calls("qmgr -c") == ["set server scheduling=true"] * cycles


def test_nodes_stay_on_where_jobs_would_be_crowded_or_preempted(tmp_path):
    pbs = replay(tmp_path, made_up_nodes(n2={"ntype": "time-shared"}))
    config = "QOSCFG[low] QFLAGS=PREEMPTEE\n#QOSCFG[high] QFLAGS=PREEMPTOR\n"
    (tmp_path / "maui.cfg").write_text(config)
    assert [name for name, node in pbs.nodes().items() if node.needed_on] == ["n2"]
    (tmp_path / "maui.cfg").write_text(config.replace("#", ""))
    assert "maui.cfg" in pbs.nodes()["n1"].needed_on


def test_jobs_are_private_unless_the_server_says_otherwise(tmp_path):
    pbs = replay(tmp_path)
    assert pbs.output("nodeinfo").startswith("-private;jobs\n")
    pbs.answer("qstat -B -f", as_text({"head": {"query_other_jobs": "True"}}, "Server: ", "    "))
    assert "-private" not in pbs.output("nodeinfo")
