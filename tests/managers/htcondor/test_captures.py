"""Output of HTCondor 23.9.6. Matching needs HTCondor itself, and is tested in tests/real."""

import re
import time
from pathlib import Path

import pytest

from clues.base.errors import CluesError
from clues.managers import memory, plugin_io
from clues.managers.htcondor.jobs import jobinfo, schedule
from clues.managers.htcondor.nodes import drain, nodeinfo, resume
from tests.support.captures import booted_for, hosts_of, jobs_of, nodes_of
from tests.support.htcondor_replay import NODE04, NODE06, ONLY_NODE06_MATCHES, Pool


@pytest.fixture
def pool(monkeypatch, tmp_path):
    pool = Pool(monkeypatch, tmp_path)
    pool.idle = pool.see("01-idle")
    return pool


def test_an_idle_pool(pool):
    assert pool.idle.pop("node03") == ("free", 2, False)
    assert len(pool.idle) == 5 and set(pool.idle.values()) == {("free", 8, False)}
    assert dict(pool.nodes["node06"].total) == {"claims": 8, "gpus": 2, "mem": 131072}
    assert dict(pool.nodes["node03"].total) == {"claims": 2, "mem": 4096}
    assert pool.nodes["node01"].started == "1798219065"


def test_each_machine_of_a_mixed_pool(pool):
    assert pool.see("02-mixed", reason=plugin_io.MARK) == {
        "node01": ("free", 8, False),
        "node02": ("free", 6, False),  # its partitionable slot still says Unclaimed and Idle
        "node03": ("busy", 0, False),
        "node04": ("free", 8, True),
        "node05": ("free", 6, False),
        "node06": ("down", 8, False),  # not listed at all
    }
    assert dict(pool.nodes["node02"].free)["mem"] == 28672
    assert dict(pool.nodes["node06"].total)["gpus"] == 2


@pytest.mark.parametrize(
    ("reason", "expected"), [(plugin_io.MARK, ("down", True)), ("fan", ("offline", False))]
)
def test_a_machine_that_vanishes_keeps_the_drain_that_it_had(pool, reason, expected):
    pool.see("02-mixed", reason)
    assert pool.see("02-mixed", without=[NODE04])["node04"][::2] == expected
    for change in (resume, drain):
        change([NODE04])
    assert pool.see("02-mixed", without=[NODE04])["node04"][::2] == expected
    assert pool.see("01-idle")["node04"] == ("free", 8, False)


@pytest.mark.parametrize(("other", "free"), [("Drained", 2), ("Claimed", 1)])
def test_a_drained_static_slot_that_waits_for_another_has_no_job(pool, other, free):
    first, second = (ad for ad in pool.slots if ad["Machine"].startswith("node03"))
    for ad, state in ((first, "Drained"), (second, other)):
        ad.update(State=state, Activity="Retiring", Draining=True, DrainReason=plugin_io.MARK)
    assert nodes_of(nodeinfo([]))["node03"].free_slots == free


def test_a_machine_that_is_off_can_be_marked_and_unmarked(pool):
    pool.see("02-mixed")
    drain([NODE06])
    pool.outputs["condor_status -master"] = NODE06  # it is booting
    assert pool.see("02-mixed")["node06"] == ("down", 8, True)
    resume([NODE06])
    assert pool.see("02-mixed")["node06"] == ("offline", 8, False)  # as after condor_off -startd


def test_retiring_jobs_still_show(pool):
    assert pool.see("04-peaceful")["node05"] == ("offline", 6, False)
    assert pool.see("04-retiring")["node02"] == ("offline", 6, False)
    assert pool.see("04-retiring", reason=plugin_io.MARK)["node02"] == ("free", 6, True)


def test_an_offline_ad_is_a_machine_that_is_off(monkeypatch, tmp_path):
    assert Pool(monkeypatch, tmp_path).see("05-offline") == {"node06": ("down", 8, False)}


def test_an_empty_machine_that_missed_two_updates_is_down(pool):
    assert pool.see("02-mixed", age=400)["node01"][0] == "free"
    pool.outputs["condor_status -master"] = "node01.cluster.test"
    silent = pool.see("02-mixed", age=700)
    assert (silent["node01"][0], silent["node02"][:2]) == ("down", ("free", 6))


def test_a_state_never_seen_before_leaves_that_machine_alone(pool):
    pool.slots[0]["State"] = "Dreaming"
    assert [line.split(";")[1] for line in nodeinfo([])] == ["unknown", *["free"] * 5]


def test_each_job_of_a_mixed_queue(pool):
    jobs = jobs_of(jobinfo([]))
    assert {name for name, job in jobs.items() if job.state.value != "Q"} == {
        *("1.0", "2.0", "2.1", "4.0"),  # running
        *("8.0", "15.0"),  # held
    }
    assert jobs["1.0"].state.value == "R" and "12.0" not in jobs  # the local universe
    specs = {name: job.shape.parts[0].spec for name, job in jobs.items()}
    assert (specs["5.0"].slots, hosts_of(jobs["5.0"])) == (4, {"node06"})
    assert dict(specs["5.0"].needs) == {"claims": 1, "gpus": 1, "mem": 16384}
    memory = [dict(specs[name].needs)["mem"] for name in ("7.2", "13.1", "14.0")]
    assert memory == [65536, 102400, 70000]
    assert specs["9.0"].not_before == 1893456000 - 300
    assert specs["10.0"].slots == 512
    # No machine here is set up for the dedicated scheduler.
    assert jobs["11"].shape.parts[0].vnodes == 2
    assert [test.text for test in specs["11"].tests] == ["keywords=unmet.Requirements"]


@pytest.mark.parametrize(("limit", "copies"), [(2**31 - 1, 49), (10, 9)])
def test_jobs_that_are_not_materialised_yet_count(pool, limit, copies):
    for name in ("13.0", "13.1"):
        pool.jobs[name].update(JobMaterializeNextProcId=2, JobMaterializeLimit=limit)
    jobs = jobs_of(jobinfo([]))
    assert [jobs[name].facts.copies for name in ("13.0", "13.1")] == [1, copies]


def test_running_jobs_name_their_machines(pool):
    pool.see("02-mixed")
    pool.jobs["2.1"]["AllRemoteHosts"] = f"slot2@node03.cluster.test,slot1_3@second@{NODE04}"
    pool.jobs["4.0"]["RemoteHost"] = "slot1@elsewhere;slots=9"
    jobs = jobs_of(jobinfo([]))
    assert [jobs[name].facts.nodes for name in ("1.0", "2.1", "4.0", "5.0")] == [
        ("node02.cluster.test",),
        ("node03.cluster.test", NODE04),
        (),
        (),
    ]


def test_the_jobs_that_would_boot_the_machine_that_matches(pool):
    pool.see("02-mixed")
    jobs = jobs_of(jobinfo([]))
    for name in ("5.0", "6.0", "7.0", "13.0", "14.0"):
        assert booted_for(jobs[name], pool.nodes) == {"node06"}
    for name in ("8.0", "9.0", "10.0", "11", "15.0"):
        assert booted_for(jobs[name], pool.nodes) == set()


def test_concurrency_limits_count_running_and_waiting_jobs(pool):
    pool.jobs["1.0"]["ConcurrencyLimits"] = "other,matlab:2"
    for name in ("7.0", "7.1"):
        pool.jobs[name]["ConcurrencyLimits"] = "MatLab"
    jobs = jobs_of(jobinfo([]))
    assert [jobs[name].state.value for name in ("7.0", "7.1", "7.2")] == ["Q", "H", "Q"]


def test_an_empty_queue_is_no_output(pool):
    pool.jobs.clear()
    assert list(jobinfo([])) == []


@pytest.mark.parametrize(
    ("script", "command", "output"),
    [
        (nodeinfo, "condor_status -json", None),
        (nodeinfo, "condor_status -json", '[{"Name": '),
        (jobinfo, "condor_status -schedd", ""),
        (jobinfo, "condor_q -allusers -name", None),
        (jobinfo, "condor_q -allusers -name", "-- Failed to fetch ads\n"),
    ],
)
def test_a_bad_query_is_a_failure(pool, script, command, output):
    pool.outputs[command] = output
    with pytest.raises(CluesError):
        list(script([]))


@pytest.mark.parametrize("damage", [lambda text: text[: len(text) // 2], lambda _: ""])
def test_a_damaged_inventory_forgets_no_machine_and_no_drain(pool, tmp_path, damage):
    pool.see("02-mixed", "fan")
    for name in ("machines.json", "ads.json"):
        (tmp_path / name).write_text(damage((tmp_path / name).read_text()))
    seen = pool.see("02-mixed", without=[NODE04])
    assert (seen["node04"], seen["node06"]) == (("offline", 8, False), ("down", 8, False))
    assert booted_for(jobs_of(jobinfo([]))["5.0"], pool.nodes) == {"node06"}


def test_off_machines_outlast_the_state_folder_unless_they_were_retired(
    pool, tmp_path, monkeypatch
):
    def after_a_loss():
        for file in tmp_path.glob("*.*"):
            file.unlink()
        return pool.see("02-mixed")

    monkeypatch.setenv("CLUES_RECOVERY_DIR", str(tmp_path / "elsewhere"))
    assert pool.see("02-mixed")["node06"] == after_a_loss()["node06"] == ("down", 8, False)
    with memory.remembered("machines") as inventory:
        del inventory[NODE06]
    assert "node06" not in pool.see("02-mixed").keys() | after_a_loss().keys()


def test_a_drain_tells_of_our_mark_and_of_no_other(pool):
    pool.see("04-retiring")
    assert drain(["node02.cluster.test"]) == []
    pool.see("04-retiring", reason=plugin_io.MARK)
    assert drain(["node02.cluster.test"]) == ["-found_mark;node02.cluster.test"]


def test_machines_whose_ads_are_lost_are_tried_and_then_copied_again(pool, tmp_path):
    for path in tmp_path.glob("ads.*"):
        path.unlink()
    assert hosts_of(jobs_of(jobinfo([]))["5.0"]) == set(pool.nodes)
    pool.see("01-idle")
    pool.jobs["5.0"]["AutoClusterId"] = 99  # so that it is judged anew
    assert hosts_of(jobs_of(jobinfo([]))["5.0"]) == {"node06"}


@pytest.mark.parametrize("output", [None, "no table\n"])
def test_a_job_that_cannot_be_judged_is_tried_on_what_it_fits(pool, output):
    pool.see("02-mixed")
    pool.outputs["condor_q -allusers -jobads"] = output
    assert booted_for(jobs_of(jobinfo([]))["5.0"], pool.nodes) == {"node06"}


def test_a_job_that_there_was_no_time_to_judge_is_tried_too(pool, monkeypatch):
    pool.see("02-mixed")
    monkeypatch.setattr(memory, "ASKING_TIME", -1)
    assert booted_for(jobs_of(jobinfo([]))["5.0"], pool.nodes) == {"node06"}


@pytest.mark.parametrize(("waited", "hosts"), [(10, {"node06"}), (400, {"node01", "node06"})])
def test_doubtful_machines_are_tried_once_a_job_has_waited_long(pool, waited, hosts):
    def analyze(command):
        doubtful = "LoadAvg" in Path(command[3]).read_text().partition("requirements = ")[2]
        return ONLY_NODE06_MATCHES if doubtful else ONLY_NODE06_MATCHES.replace(" 0.00", "100.00")

    pool.outputs["condor_q -allusers -jobads"] = analyze
    pool.outputs["condor_q -allusers -name head.cluster.test -long"] = "Requirements = LoadAvg < 1"
    pool.jobs["5.0"]["EnteredCurrentStatus"] = int(time.time()) - waited
    assert hosts_of(jobs_of(jobinfo([]))["5.0"]) == hosts


def test_a_machine_that_keeps_office_hours_is_judged_by_its_clock_of_now(pool):
    saved_at = int(time.time()) - 2 * 3600
    for ad in pool.slots:
        ad.update(ClockDay=6, ClockMin=23 * 60, MyCurrentTime=saved_at, DaemonStartTime=2**31)
    list(nodeinfo([]))
    seen = []
    pool.outputs["condor_q -allusers -jobads"] = lambda command: (
        seen.append(Path(command[5]).read_text()) or ONLY_NODE06_MATCHES
    )
    list(jobinfo([]))
    assert re.search(r"clockday = 0\nclockmin = 6\d\n", seen[0])


def test_a_deferred_job_has_its_machine_in_time_and_none_once_it_is_too_late(pool):
    pool.jobs["9.0"]["DeferralPrepTime"] = 0
    assert jobs_of(jobinfo([]))["9.0"].shape.parts[0].spec.not_before == 1893456000 - 300
    for window, state in ((3600, "Q"), (0, "H")):
        pool.jobs["9.0"].update(DeferralTime=int(time.time()) - 60, DeferralWindow=window)
        assert jobs_of(jobinfo([]))["9.0"].state.value == state


def test_a_machine_that_the_dedicated_scheduler_gathers_is_room_but_stays_on(pool):
    pool.slots[0].update(State="Claimed", RemoteUser="DedicatedScheduler@head.cluster.test")
    report = nodes_of(nodeinfo([]))["node01"]
    assert (report.free_slots, report.off_when_idle) == (8, False)


def test_schedule_asks_every_schedd_even_if_one_fails(pool):
    pool.outputs["condor_status -schedd"] = "a\nb\n"
    pool.outputs.update({"condor_reschedule -name a": None, "condor_reschedule -name b": ""})
    with pytest.raises(CluesError, match=r"^a: "):
        schedule([])
    assert pool.commands[-1] == "condor_reschedule -name b"


def test_held_jobs_and_drained_machines_have_htcondors_reasons(pool):
    pool.see("02-mixed", "fan; see ticket=42")
    assert pool.nodes["node04"].held_by == "fan, see ticket=42"
    pool.jobs["8.0"]["HoldReason"] = 'by "ana";slots=9'
    jobs = jobs_of(jobinfo([]))
    assert jobs["8.0"].facts.held_by == "HTCondor holds it: by 'ana',slots=9"
    assert jobs["15.0"].facts.held_by == "HTCondor holds it: submitted on hold at user's request"
