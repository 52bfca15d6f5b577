import time

import pytest

from clues.base.errors import CluesError
from clues.managers.slurm.jobs import array_size
from clues.managers.slurm.reasons import pending_state
from clues.model.jobs import JobState
from clues.model.specs import describe
from tests.support.scripts import write_script
from tests.support.slurm_queue import queue, read, spec_of
from tests.support.slurm_replay import load

ONE = "slots=1;need_cores=1;need_mem=100"

# What each submission in the captures means: its state and copies, then vnodes and spec by part.
MEANINGS = {
    "-n1": f"Q 1: 1 {ONE};queues=batch",
    "-N1 -n4": "Q 1: 4 slots=1;need_mem=100;queues=batch;job_max_nodes=1",
    "-n10 -c2": "Q 1: 10 slots=2;need_mem=200;queues=batch",
    "-N2-4": "Q 1: 2 slots=1;need_mem=100;queues=batch;job_scatter=y",
    "-N3 -n10 -c2": "Q 1: 10 slots=2;need_mem=200;queues=batch;job_min_nodes=3;job_max_nodes=3",
    "-n8 --ntasks-per-node=2": "Q 1: 4 slots=2;need_mem=200;queues=batch;job_scatter=y",
    "--mem=10G": "Q 1: 1 slots=1;need_cores=1;node_need_mem=10240;queues=batch",
    "-n2 --mem-per-cpu=3G": "Q 1: 2 slots=1;need_mem=3072;queues=batch",
    "--mem=0": "Q 1: 1 slots=1;need_cores=1;queues=batch;job_exclusive=y",
    "--exclusive": f"Q 1: 1 {ONE};queues=batch;total_mem>=100*cpus;job_exclusive=y",
    "-p big -N2 --gres=gpu:a100:1": "Q 1: 2 slots=1;node_need_gpus=1;node_need_gpus.a100=1;"
    "need_mem=100;queues=big;job_scatter=y",
    "-p big --gpus=3": "Q 1: 3 slots=0.333333;need_gpus=1;need_cores=0.333333;"
    "need_mem=33.333333;queues=big",
    "-p big -n2 --gpus-per-task=1 --mem-per-gpu=1G --cpus-per-gpu=2": "Q 1: 2 slots=2;"
    "need_gpus=1;need_mem=1024;queues=big",
    "-C (intel&rack1)|bigmem": f'Q 1: 1 {ONE};(has("intel") & has("rack1")) | has("bigmem");'
    "queues=batch",
    "-N2 -C [rack1|rack2]": 'Q 1: 2 slots=1;need_mem=100;(has("rack1") | has("rack2"));'
    "queues=batch;job_scatter=y;job_same_keyword=rack1,rack2",
    "-N3 -C [intel*2&amd*1]": 'Q 1: 2 slots=1;need_mem=100;has("intel");queues=batch;'
    'job_scatter=y;job_min_nodes=2 + 1 slots=1;need_mem=100;has("amd");queues=batch;'
    "job_scatter=y;job_min_nodes=1",
    "-w n[2-3]": "Q 1: 2 slots=1;need_mem=100;queues=batch;hostname=n[2-3];job_scatter=y",
    "-x n[1-4]": f"Q 1: 1 {ONE};queues=batch;job_avoid=n[1-4]",
    "-p batch,big -t 120": f"Q 1: 1 {ONE};queues=big",
    "--array=0-99%3": f"Q 3: 1 {ONE};queues=batch",
    "-L lic:1 --array=0-5": f"Q 2: 1 {ONE};queues=batch",
    "-L lic": f"H 1: 1 {ONE};queues=batch",
    "-H": "H 1: 1 slots=1;need_cores=1;node_need_mem=100;queues=batch",
    "-n1 : -n2 -p big --gres=gpu:1": f"Q 1: 1 {ONE};queues=batch;job_scatter=y + 1 slots=2;"
    "need_mem=200;node_need_gpus=1;queues=big;job_scatter=y",
    "-n8 --hint=nomultithread": "Q 1: 8 slots=1;need_mem=100;queues=batch",
    "--exclusive --mem-per-cpu=3000": "Q 1: 1 slots=1;need_cores=1;need_mem=3000;queues=batch;"
    "total_mem>=3000*cpus;job_exclusive=y",
    "-p big -n8 --ntasks-per-gpu=2": "Q 1: 4 slots=2;need_gpus=1;need_mem=200;queues=big",
    "-p big -n6 --gpus=4": "Q 1: 12 slots=0.5;need_gpus=0.333333;need_mem=50;queues=big;"
    "job_max_nodes=4",
    "-n2 --mincpus=8": "Q 1: 1 slots=8;need_mem=800;queues=batch",
    "-n4 --ntasks-per-socket=1": "Q 1: 4 slots=1;need_mem=100;need_sockets=1;queues=batch",
    "-p big --sockets-per-node=2 --gpus-per-socket=1": f"Q 1: 1 {ONE};node_need_gpus=2;"
    "queues=big;total_sockets>=2",
    "-t 120 --time-min=5": f"Q 1: 1 {ONE};queues=batch",
}


def reservation(name, nodes, start, flags="SPEC_NODES"):
    times = f"StartTime={start} EndTime={start + 600}"
    return f"ReservationName={name} {times} Nodes={nodes} Flags={flags} State=INACTIVE\n"


@pytest.mark.parametrize("release", ["22.05", "24.11", "26.05"])
def test_every_release_gives_each_submission_its_meaning(replay, release):
    capture = load(release)
    replay(capture)
    read()  # one poll does not look up all of them
    jobs, found = read(), {}
    for name, options in capture["options"].items():
        job = jobs[name]
        texts = (f"{vnodes} {describe(spec)}" for vnodes, spec in job.shape.parts)
        found[options] = f"{job.state.value} {job.facts.copies}: {' + '.join(texts)}"
    assert {o: sorted(text.split(";")) for o, text in found.items()} == {
        o: sorted(text.split(";")) for o, text in MEANINGS.items()
    }
    assert (jobs["1"].state, jobs["1"].facts.user) == (JobState.RUNNING, "root")
    assert jobs["2"].facts.walltime == 3600


@pytest.mark.parametrize(
    ("state", "reasons"),
    [
        ("Q", "None Resources Priority BeginTime NodeDown SchedDefer"),
        ("Q", "ReqNodeNotAvail,_UnavailableNodes:n[1-6] ReqNodeNotAvail,_Reserved_for_maintenance"),
        ("Q", "Nodes_required_for_job_are_DOWN,_DRAINED_or_reserved_for_jobs"),
        (
            "L",
            "QOSMaxCpuPerJobLimit QOSGrpCpuLimit AssocGrpGRES MaxCpuPerAccount QOSMaxGRESPerUser",
        ),
        ("H", "QOSMaxJobsPerUserLimit AssocMaxJobsLimit QOSMaxWallDurationPerJobLimit QOSJobLimit"),
        ("H", "Dependency DependencyNeverSatisfied JobHeldUser JobHeldAdmin JobArrayTaskLimit"),
        ("H", "PartitionTimeLimit PartitionNodeLimit PartitionConfig PartitionDown"),
        ("H", "BadConstraints QOSNotAllowed launch_failed_requeued_held MaxMemPerLimit"),
        ("H", "job_requeued_in_held_state Reservation_a_was_deleted InvalidAccount"),
        ("H", "Job's_account_not_permitted_to_use_this_partition_(a_allows_b_not_c)"),
        ("L", "MaxCpuRunMinsPerUser Job_is_at_or_exceeds_QOS_a's_max_TRES(cpu)_minutes_of_5"),
        ("Q", "Licenses Reservation Constraints BurstBufferStageIn Cleaning NeverSeenBefore"),
        ("Q", "No_suitable_topology_unit_found Required_nodes_lack_available_resources"),
    ],
)
def test_pending_reasons(state, reasons):
    assert {pending_state(reason.replace("_", " ")) for reason in reasons.split()} == {state}


@pytest.mark.parametrize(
    ("tasks", "size"),
    [("N/A", (1, 0)), ("7", (1, 0)), ("0-99%3", (100, 3)), ("1-199:3,500%2", (68, 2))],
)
def test_array_sizes(tasks, size):
    assert array_size(tasks) == size


def test_running_tasks_count_against_a_throttle(replay):
    running = {"StateCompact": "R", "ArrayTaskID": "0", "NodeList": "n1"}
    replay(
        queue(
            {"ArrayTaskID": "1-9%3"},
            {**running, "ArrayJobID": "1"},
            {"ArrayTaskID": "1-9%1"},
            {**running, "ArrayJobID": "3"},
        )
    )
    jobs = read()
    assert (jobs["1"].state, jobs["1"].facts.copies) == (JobState.QUEUED, 2)
    assert jobs["3"].state is JobState.OTHER


def test_licences_go_to_the_first_jobs_that_could_start(replay):
    begin = int(time.time()) + 9000
    later = {"Reason": "BeginTime", "EligibleTime": str(begin), "Licenses": "a:2"}
    wanted = ["a:2,b", "a*2", "a|c@db", "c@db:1", "a"]
    shown = "LicenseName=a Free=2\nLicenseName=b Free=0\nLicenseName=c@db Free=1\n"
    replay(queue(later, *({"Licenses": text} for text in wanted), licenses=shown))
    jobs = read()
    assert "".join(job.state.value for job in jobs.values()) == "QHQQHH"
    assert spec_of(jobs["1"]).not_before == begin


@pytest.mark.parametrize("reason", ["None", "Resources", "ReqNodeNotAvail, UnavailableNodes:n1"])
def test_what_blocks_a_new_job_counts_before_its_reason_shows_it(replay, reason):
    now = int(time.time())
    begin = now + 7200
    after = {"Dependency": "afterok:9(unfulfilled)", "EligibleTime": "N/A"}
    changes = [
        {},
        {"EligibleTime": str(begin), "StartTime": str(begin)},
        after,
        {**after, "Partition": "batch,big"},
        {"TimeLimit": "2:00:00"},
        {"Partition": "closed"},
        {"Partition": "closed,batch"},
        {"Partition": "closed", "StateCompact": "R", "NodeList": "n1"},
    ]
    shown = load("22.05")["partition"] + "PartitionName=closed State=DOWN\n"
    new = {"Reason": reason, "SubmitTime": str(now)}
    replay(queue(*({**new, **change} for change in changes), partition=shown))
    jobs = read()
    assert "".join(job.state.value for job in jobs.values()) == "QQHHHHQR"
    assert [spec_of(jobs[name]).not_before for name in "12"] == [0, begin]


@pytest.mark.parametrize("partitions", ["batch", "batch,short"])
def test_later_slurm_alone_says_whether_a_job_may_exceed_its_partitions(replay, partitions):
    long = {"TimeLimit": "2:00:00", "Partition": partitions, "SubmitTime": "1"}
    shown = load("22.05")["partition"] + "PartitionName=short State=UP MaxTime=00:30:00\n"
    replay(queue(long, {**long, "Reason": "PartitionTimeLimit"}, partition=shown))
    assert "".join(job.state.value for job in read().values()) == "QH"


def test_no_job_gets_the_nodes_of_a_closed_partition(replay):
    long = {"TimeLimit": "2:00:00", "SubmitTime": "1"}
    shown = load("22.05")["partition"] + "PartitionName=a State=DOWN\nPartitionName=b State=DOWN\n"
    replay(queue({**long, "Partition": "a,b"}, {**long, "Partition": "a,batch"}, partition=shown))
    jobs = read()
    assert "".join(job.state.value for job in jobs.values()) == "HQ"
    assert "queues=batch" in describe(spec_of(jobs["2"])).split(";")


def test_a_controller_whose_clock_is_ahead_defers_no_job(replay):
    ahead = str(int(time.time()) + 7200)
    replay(queue({"SubmitTime": ahead, "EligibleTime": ahead}))
    assert not spec_of(read()["1"]).not_before


def test_states_of_started_jobs(replay):
    states = ["R", "CF", "S", "CG", "XX"]
    replay(queue(*({"StateCompact": state, "StartTime": "77"} for state in states)))
    jobs = read()
    assert "".join(job.state.value for job in jobs.values()) == "RBRHH"
    assert jobs["1"].time == 77


def test_reserved_nodes_are_wanted_on_time_and_offered_only_to_their_own_jobs(replay):
    now = int(time.time())
    shown = (
        reservation("now", "n[1-2]", now - 10)
        + reservation("soon", "n3", now + 1800)
        + reservation("repair", "n4", now - 10, "MAINT,SPEC_NODES")
    )
    replay(queue({}, {"TimeLimit": "5:00"}, {"Reservation": "now"}, reservation=shown))
    jobs = read()
    assert spec_of(jobs["1"]).avoided == {"n1", "n2", "n3", "n4"}
    assert spec_of(jobs["2"]).avoided == {"n1", "n2", "n4"}
    assert spec_of(jobs["3"]).hostnames == {"n1", "n2"}
    assert not spec_of(jobs["3"]).avoided & {"n1", "n2"}
    soon = spec_of(jobs["reservation:soon"])
    assert (soon.reservation, soon.not_before, soon.hostnames) == (True, now + 1800, {"n3"})
    assert jobs["reservation:now"].facts.copies == 2
    assert jobs["reservation:repair"].state is JobState.OTHER  # so it boots nothing


def test_a_job_exclusive_to_its_user_avoids_the_nodes_of_others(replay):
    running = {"StateCompact": "R", "NodeList": "n1"}
    theirs = {**running, "NodeList": "n[2-3]", "UserName": "other"}
    replay(queue({"OverSubscribe": "USER"}, running, theirs))
    assert spec_of(read()["1"]).avoided == {"n2", "n3"}


def test_memory_that_slurm_does_not_share_out_is_only_a_least_size(replay):
    config = "SelectType = select/cons_tres\nSelectTypeParameters = CR_CPU\n"
    replay(queue({"MinMemory": "0"}, {"MinMemory": "10G"}, config=config))
    assert [describe(spec_of(job)) for job in read().values()] == [
        "slots=1;queues=batch",
        "slots=1;queues=batch;total_mem>=10240",
    ]


def test_a_name_that_imitates_the_node_range_is_not_believed(replay):
    job = {"NumTasks": "4", "NumCPUs": "4", "NumNodes": "2"}
    shown = "JobId=1 JobName=x\n   NumNodes=1-9 NumCPUs=4\n   NumNodes=2 NumCPUs=4\n"
    replay(queue(job, **{"job 1": shown}))
    assert spec_of(read()["1"]).max_nodes == 2


@pytest.mark.parametrize(
    "odd",
    [
        {"Feature": 'a");slots=9;has("b'},
        {"Feature": "(" * 2000},
        {"ReqNodes": "n[1-99999999]"},
        {"MinMemory": "lots"},
        {"Licenses": "x\x1fy"},
        {"Reason": "caf\udce9\n999\x1fN/A\x1f999"},
        {"SCT": "many"},
    ],
)
def test_one_odd_job_hides_no_other(replay, odd):
    replay(queue(odd, {}))
    assert {name: job.state.value for name, job in read().items()} == {"1": "H", "2": "Q"}


@pytest.mark.parametrize("body", ["echo refused >&2; exit 1", "echo JOBID PARTITION"])
def test_a_failed_or_unreadable_query_is_not_an_empty_queue(replay, tmp_path, body):
    replay(queue({}))
    write_script(tmp_path / "squeue", body)
    with pytest.raises(CluesError, match="squeue"):
        read()
