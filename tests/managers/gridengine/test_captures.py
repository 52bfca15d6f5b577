"""Recorded output for the eight hosts that are listed in `test_each_host_of_a_mixed_cluster`."""

import re
import time
from datetime import datetime

import pytest

from clues.base.errors import CluesError
from clues.managers.gridengine import config, queue
from clues.managers.gridengine.jobs import PATIENCE, jobinfo
from clues.managers.gridengine.nodes import nodeinfo
from tests.support.captures import booted_for, hosts_of, jobs_of, nodes_of
from tests.support.gridengine_replay import QHOST, QSTAT, capture, edit, set_states

LONG = "a_very_long_queue_name_for_short_jobs.q"


def summary(node):
    return node.state.value, node.free_slots, node.total_slots, node.drained


def test_an_idle_cluster(cluster):
    cluster.outputs[QHOST] = capture("01-idle.qhost-q-j-F.xml")
    nodes = {name: summary(node) for name, node in nodes_of(nodeinfo([])).items()}
    assert nodes.pop("node07") == ("down", 4, 4, False)
    assert len(nodes) == 7 and set(nodes.values()) == {("free", 8, 8, False)}


def test_each_host_of_a_mixed_cluster(cluster):
    nodes = nodes_of(nodeinfo([]))
    assert {name: summary(node) for name, node in nodes.items()} == {
        "node01": ("free", 8, 8, False),  # its two queues overlap
        "node02": ("free", 6, 8, False),
        "node03": ("busy", 0, 8, False),  # although its second queue is empty
        "node04": ("offline", 4, 8, False),  # disabled by an admin, with slave tasks
        "node05": ("down", 8, 8, True),  # disabled by us, and off
        "node06": ("down", 8, 8, False),  # its execd was killed
        "node07": ("down", 4, 4, False),  # never started
        "node08": ("free", 8, 8, False),  # an admin disabled one of its queues
    }
    assert nodes["node01"].attributes["queues"] == f"{LONG},all.q"
    assert nodes["node08"].attributes["queues"] == "all.q"
    assert dict(nodes["node02"].free)["h_vmem"] == (32 - 2 * 4) * 1024
    assert dict(nodes["node06"].total)["gpu"] == 2 and "gpu" not in dict(nodes["node01"].total)
    assert "matlab" not in dict(nodes["node01"].total)


@pytest.mark.parametrize(
    ("letters", "state"),
    [("E", "offline"), ("D", "offline"), ("su", "offline"), ("au", "down"), ("X", "unknown")],
)
def test_other_queue_states(cluster, letters, state):
    set_states(cluster, "node02", letters)
    assert nodes_of(nodeinfo([]))["node02"].state.value == state


def test_a_host_in_load_alarm_has_no_room(cluster):
    set_states(cluster, "node02", "a")
    assert summary(nodes_of(nodeinfo([]))["node02"]) == ("busy", 0, 8, False)


def test_a_mark_that_an_admin_overrode_does_not_claim_their_later_drain(cluster):
    for letters, expected in (
        ("du", ("down", True)),
        ("", ("free", False)),
        ("d", ("offline", False)),
    ):
        set_states(cluster, "node05", letters)
        node = nodes_of(nodeinfo([]))["node05"]
        assert (node.state.value, node.drained) == expected


def test_a_silent_execd_means_down_only_if_it_once_answered(cluster):
    set_states(cluster, "node05", "d")
    answer = "start time:               12/25/2026 20:53:47 (1798232027)\n"
    seen = []
    for cluster.outputs["timeout 5 qping"] in (None, answer, None):
        node = nodes_of(nodeinfo([]))["node05"]
        seen.append((node.state.value, node.started))
    assert seen == [("free", ""), ("free", "1798232027"), ("down", "")]
    set_states(cluster, "node05", "")  # an admin has booted and enabled it
    for cluster.outputs["timeout 5 qping"] in (answer.replace("2027)", "9999)"), None):
        assert nodes_of(nodeinfo([]))["node05"].started == "1798239999"


def test_the_return_of_a_host_that_an_admin_has_disabled_shows(cluster):
    answer = "start time:               12/25/2026 20:53:47 (1798232027)\n"
    seen = []
    for cluster.outputs["timeout 5 qping"] in (answer, None, answer.replace("2027)", "9999)")):
        node = nodes_of(nodeinfo([]))["node04"]
        assert node.state.value == "offline"
        seen.append((node.responding, node.started))
    assert seen == [(True, "1798232027"), (False, ""), (True, "1798239999")]


def test_the_state_of_each_job(cluster):
    jobs = jobs_of(jobinfo([]))
    by_state = {s: {name for name, job in jobs.items() if job.state.value == s} for s in "RQH"}
    assert by_state["R"] == {"1", "2", "3.1", "3.2", "3.3", "3.4"}
    assert by_state["H"] == {"9", "10", "18", "13", "15"}  # holds, the licence and an error
    assert by_state["Q"] == {"3", "4", "5", "6", "7", "8", "11", "12", "14", "16", "17", "19", "20"}
    assert jobs["1"].time == datetime(2026, 12, 25, 17, 8, 20).timestamp()
    assert jobs["6"].facts[:2] == ("alice", 3600)


@pytest.mark.parametrize(
    ("name", "copies", "vnodes", "slots", "needs", "hosts"),
    [
        ("3", 6, 1, 1, {}, {"node03"}),
        ("4", 1, 1, 1, {"gpu": 1, "h_vmem": 16384}, {"node06"}),
        ("5", 1, 1, 8, {"h_vmem": 16384, "scratch": 10240}, {"node05"}),  # per slot, and per job
        ("6", 1, 40, 1, {"h_vmem": 1024}, set()),  # the default request
        ("7", 1, 36, 1, {}, set()),
        ("8", 3, 1, 1, {"slots.gpu.q": 1}, {"node06"}),  # ten tasks, throttled
        ("12", 1, 1, 1, {}, {"node06"}),
        ("14", 1, 1, 1, {"h_vmem": 4096000}, {"node07"}),  # which sets no limit
        ("16", 1, 1, 1, {"gpu": 2}, {"node06"}),
        ("17", 3, 1, 1, {}, {"node06"}),  # three more tasks are held
        ("20", 1, 1, 1, {"gpu": 1}, {"node06"}),
    ],
)
def test_what_a_waiting_job_needs(cluster, name, copies, vnodes, slots, needs, hosts):
    job = jobs_of(jobinfo([]))[name]
    (part,) = job.shape.parts
    assert (job.facts.copies, part.vnodes, part.spec.slots) == (copies, vnodes, slots)
    assert needs.items() <= dict(part.spec.needs).items()
    assert hosts_of(job) == hosts
    assert part.spec.exclusive == (name == "12")


def test_running_jobs_name_all_their_hosts(cluster):
    jobs = jobs_of(jobinfo([]))
    assert [jobs[name].facts.nodes for name in ("1", "2", "3.1", "6")] == [
        ("node02",),
        ("node03", "node04"),
        ("node03",),
        (),
    ]


def test_only_a_parallel_job_costs_a_second_listing(cluster):
    edit(cluster, QSTAT, "granted_pe", "other")
    edit(cluster, QSTAT, "requested_pe", "other")
    assert jobs_of(jobinfo([]))["1"].facts.nodes == ("node02",)
    assert not any(command.startswith("qstat -xml -f") for command in cluster.commands)


def test_the_hosts_that_each_job_alone_would_boot(cluster):
    nodes = nodes_of(nodeinfo([]))
    boots = {name: booted_for(job, nodes) for name, job in jobs_of(jobinfo([])).items()}
    assert {name: hosts for name, hosts in boots.items() if hosts} == {
        **{name: {"node06"} for name in ("4", "8", "12", "16", "17", "20")},
        "5": {"node05"},
        "6": {"node05", "node06", "node07"},
        "7": {"node05", "node06"},
        "14": {"node07"},
    }


def test_a_host_that_is_off_but_still_shown_as_up_is_not_preferred(cluster):
    quota = "{\n name few\n enabled TRUE\n limit pes * hosts node05 to slots=3\n}"
    cluster.outputs |= {"qconf -srqs": quota, "qquota": "<qquota_result/>"}
    shapes = []
    for letters in ("du", "d"):
        set_states(cluster, "node05", letters)
        shapes.append(jobs_of(jobinfo([]))["7"].shape)
    assert len(shapes[0].parts) > 1 and shapes[0] == shapes[1]


def test_a_future_start_and_a_request_that_no_queue_meets(cluster):
    jobs = jobs_of(jobinfo([]))
    assert jobs["11"].shape.parts[0].spec.not_before == 1893456000
    assert [t.text for t in jobs["19"].shape.parts[0].spec.tests] == ["keywords=unmet.combination"]


def test_a_free_licence_lets_its_job_wait_for_hosts(cluster):
    edit(cluster, QHOST, "dominance='gc'>0.0", "dominance='gc'>1.0")
    assert jobs_of(jobinfo([]))["13"].state.value == "Q"


def test_the_limit_on_a_users_jobs_counts_those_that_run(cluster):
    cluster.outputs["qconf -ssconf"] = "maxujobs 7\n"
    jobs = jobs_of(jobinfo([]))
    # Bob runs four, and job 12 is ahead of his array.
    assert jobs["3"].facts.copies == 2
    # That array waits for a busy host, so the scheduler passes on to his next, and to no more.
    assert jobs["8"].facts.copies == 2
    assert [jobs[name].state.value for name in ("12", "8", "17", "4")] == ["Q", "Q", "H", "Q"]


def test_a_job_that_does_not_take_its_licence_stops_keeping_it_from_others(cluster, monkeypatch):
    edit(cluster, QHOST, "dominance='gc'>0.0", "dominance='gc'>1.0")
    entry = re.search(
        r"<job_list[^>]*>\s*<JB_job_number>13<.*?</job_list>", cluster.outputs[QSTAT], re.S
    )[0]
    edit(cluster, QSTAT, entry, entry + entry.replace(">13<", ">99<"))
    began, states = time.time(), []
    for later in (0, PATIENCE - 1, PATIENCE + 1):
        monkeypatch.setattr(time, "time", lambda later=later: began + later)
        jobs = jobs_of(jobinfo([]))
        states.append(jobs["13"].state.value + jobs["99"].state.value)
    assert states == ["QH", "QH", "QQ"]


def test_a_job_that_one_environment_does_not_start_tries_the_others(cluster, monkeypatch):
    edit(cluster, QSTAT, ">36-48<", ">20-48<")
    began, sizes = time.time(), set()
    for turn in range(4):
        monkeypatch.setattr(time, "time", lambda turn=turn: began + turn * (PATIENCE + 1))
        sizes.add(jobs_of(jobinfo([]))["7"].shape.parts[0].spec.slots)
    assert sizes == {1, 4}


def test_bytes_that_are_not_xml_hide_no_job(cluster):
    cluster.outputs[QSTAT] = capture("05-odd.qstat-r.xml")
    cluster.outputs["qstat -xml -j"] = capture("05-odd.qstat-j.xml")
    listed = re.findall(r"<JB_job_number>(\d+)", cluster.outputs[QSTAT])
    assert {name: job.state.value for name, job in jobs_of(jobinfo([])).items()} == dict.fromkeys(
        listed, "H"
    )
    assert list(queue.details(["1"]).values()) == [queue.Details(0, 0, 0)]


@pytest.mark.parametrize(
    ("old", "new"), [(">16G<", ">lots<"), (">wait_gpu<", ">&<"), ("<JB_job_number>4<", "<x>4<")]
)
def test_one_unreadable_job_hides_no_other(cluster, old, new):
    before = jobs_of(jobinfo([]))
    cluster.outputs["qselect -l gpu=1 -l h_vmem=lots"] = "all.q@node06"
    edit(cluster, QSTAT, old, new)
    after = jobs_of(jobinfo([]))
    assert after.pop("4", None) != before.pop("4")
    assert after == before


def test_an_advance_reservation_calls_for_its_hosts(cluster):
    cluster.outputs["qrstat -xml -u"] = capture("06-ar.qrstat.xml")
    cluster.outputs["qrstat -xml -ar 1,2,3"] = capture("06-ar.qrstat-ar.xml")
    job = jobs_of(jobinfo([]))["ar.3"]
    spec = job.shape.parts[0].spec
    assert (hosts_of(job), spec.slots, spec.reservation) == ({"node01"}, 1, True)
    assert (spec.not_before, job.facts.walltime) == (datetime(2030, 1, 1).timestamp(), 600)


@pytest.mark.parametrize("command", [QHOST, QSTAT, "qstat -xml -s ha", "qrstat", "qconf -sc"])
@pytest.mark.parametrize("fault", ["fails", "is silent", "is cut short"])
def test_a_bad_query_is_a_failure_and_not_an_empty_queue(cluster, command, fault):
    whole = cluster.outputs[command]
    cluster.outputs[command] = {"fails": None, "is silent": ""}.get(fault, whole[: len(whole) // 2])
    with pytest.raises(CluesError):
        list(jobinfo([]))


def test_a_qmaster_that_stops_during_the_matching_is_a_failure(cluster):
    cluster.outputs.update({key: None for key in cluster.outputs if key.startswith("qselect")})
    with pytest.raises(CluesError):
        list(jobinfo([]))


def test_a_second_poll_asks_qselect_nothing(cluster):
    first = list(jobinfo([]))
    cluster.commands.clear()
    assert list(jobinfo([])) == first
    assert not any(command.startswith("qselect") for command in cluster.commands)


def test_units():
    texts = ("1500m", "1.5G", "2k", "0x10", "6.000000", "1:30:", "TRUE")
    assert list(map(config.number, texts)) == [1.5e9, 1.5 * 2**30, 2000, 16, 6, 5400, 1]


def test_held_jobs_and_disabled_hosts_have_reasons(cluster):
    told = {name: job.facts.held_by for name, job in jobs_of(jobinfo([])).items()}
    assert told["9"] == "Grid Engine shows the state hqw, so it is held"
    assert told["10"] == "Grid Engine shows the state hqw, and it depends on 1"
    assert "Eqw" in told["15"]
    assert nodes_of(nodeinfo([]))["node04"].held_by.endswith("all.q (d)")
