"""Requests on sites that the captures do not cover. Judged by the nodes that they would boot."""

import time

import pytest

from clues.base.nodelist import fold
from clues.core.placement.budget import Budget
from clues.core.placement.capacity import FreeCapacity
from clues.core.placement.classes import NodeClass, Resources, Tier
from clues.core.placement.matching import Matcher
from clues.managers.slurm import licences
from clues.managers.slurm.details import MOST_LOOKUPS
from tests.support import slurm_records
from tests.support.slurm_queue import details, queue, read, spec_of, states
from tests.support.slurm_replay import load

CONFIG = load("22.05")["config"]
PLAIN = "CPUTot=4 Sockets=1 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=8000"
ISLANDS = "SwitchName=a Level=0 Nodes=n[1-2]\nSwitchName=b Level=0 Nodes=n[3-5]\n"
TREE = ISLANDS + "SwitchName=top Level=1 Nodes=n[1-5] Switches=a,b\n"
WITH_SWITCHES = CONFIG + "TopologyPlugin = topology/tree\n"


def nodes(*fields):
    """The keys given for a node take the place of the plain one's."""
    texts = (f"{each} {PLAIN} Partitions=batch" for each in fields)
    return "".join(slurm_records.record(f"n{n}", "IDLE", more=t) for n, t in enumerate(texts, 1))


def partitions(**rules):
    return "".join(f"PartitionName={n} {text} State=UP TotalCPUs=99\n" for n, text in rules.items())


def tasks(count, least_nodes=1, **more):
    totals = f"cpu={count},mem={count * 100}M,node={least_nodes}"
    cells = {"NumTasks": count, "NumCPUs": count, "NumNodes": least_nodes, "tres-alloc": totals}
    return {name: str(value) for name, value in {**cells, **more}.items()}


def chosen(job="1"):
    """The nodes on which the daemon would place the job."""
    shape, matcher, classes = read()[job].shape, Matcher(), {}
    for position, node in enumerate(slurm_records.read().values()):
        matcher.put(position, node)
        kind = NodeClass(Tier.OFF, Resources(node.free_slots, node.free), empty=True, watts=100)
        classes[kind] = classes.get(kind, 0) | 1 << position
    placed = FreeCapacity(classes, Budget()).place(shape, 1, matcher.choices(shape))
    return fold(matcher.names(placed.nodes))


@pytest.mark.parametrize(
    ("rule", "admitted"),
    [
        ("AllowGroups=root", False),
        ("AllowGroups=root,nogroup", True),
        ("RootOnly=YES", False),
        ("ReqResv=YES", False),
        ("AllocNodes=login[1-2]", False),
        ("AllocNodes=localhost,login1", True),
        ("AllowAccounts=other", False),
        ("AllowAccounts=other,Lab", True),
        ("AllowAccounts=school", True),
        ("DenyAccounts=school", False),
        ("AllowAccounts=ALL DenyAccounts=other", True),
        ("AllowQos=gold", False),
        ("AllowQos=ALL DenyQos=normal", False),
        ("DenyQos=gold", True),
    ],
)
def test_a_partition_that_bars_the_job_is_left_out(replay, rule, admitted):
    job = {"Partition": "batch,owner", "UserName": "nobody", "Account": "lab", "QOS": "normal"}
    shown = {
        "partition": partitions(batch="", owner=rule),
        "node": nodes("", "Partitions=owner"),
        "config": load("24.11")["config"],
        "assoc_mgr flags=assoc accounts=lab": "Account=lab Lineage=/school/lab/ DefAssoc=No",
    }
    replay(queue(job, **shown))
    queues = {test.text for test in spec_of(read()["1"]).tests}
    assert queues == {"queues=batch,owner" if admitted else "queues=batch"}
    # The account's parents are not looked up again at each poll.
    replay(queue(job, **{**shown, "assoc_mgr flags=assoc accounts=lab": ""}))
    assert {test.text for test in spec_of(read()["1"]).tests} == queues


def test_a_limit_of_one_partitions_qos_holds_no_job_that_has_another(replay):
    limited = {"Reason": "QOSMaxJobsPerUserLimit"}
    shown = partitions(batch="QoS=N/A", big="QoS=N/A", owner="QoS=few")
    asked = ("batch,owner", "batch,big", "owner")
    replay(queue(*({**limited, "Partition": names} for names in asked), partition=shown))
    assert states() == "QHH"


def test_a_qos_may_let_a_job_into_one_of_several_partitions(replay):
    job = {"Reason": "PartitionTimeLimit", "TimeLimit": "2:00:00", "SubmitTime": "1"}
    shown = {
        "partition": partitions(batch="MaxTime=01:00:00", big="MaxTime=01:00:00"),
        "config": CONFIG + "AccountingStorageType = accounting_storage/slurmdbd\n",
    }
    replay(queue({**job, "Partition": "batch,big"}, job, **shown))
    assert states() == "QH"


def test_only_a_reservation_that_is_yet_to_start_holds_its_job(replay):
    now = int(time.time())
    starts = {"begun": now - 9, "later": now + 9000}
    shown = "".join(
        f"ReservationName={name} StartTime={start} EndTime={start + 600} Nodes=n1 Flags=\n"
        for name, start in starts.items()
    )
    replay(queue(*({"Reason": "Reservation", "Reservation": n} for n in starts), reservation=shown))
    assert states()[:2] == "QH"  # the rest are the reservations themselves


def test_a_job_that_does_not_start_stops_keeping_a_licence_from_the_next(replay, monkeypatch):
    wide, small = tasks(4, Licenses="a", Reason="Licenses"), {"Licenses": "a"}
    replay(queue(wide, wide, small, small, licenses="LicenseName=a Free=1\n"))
    assert states() == "QHHH"
    later = time.time() + licences.TURN + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert states() == "QHQH"


def test_every_job_is_looked_up_in_the_end_and_only_once(replay):
    count, shown = MOST_LOOKUPS + 2, {}
    for job in range(1, count + 1):
        shown |= details(job, "1-1" if job == count else "1")
    replay(queue(*[tasks(4)] * count, **shown))
    assert [spec_of(read()[str(count)]).max_nodes for _ in range(2)] == [0, 1]
    replay(queue(*[tasks(4)] * count, **details(1, "1-2")))
    assert [spec_of(job).max_nodes for job in read().values()] == [0] * (count - 1) + [1]


def test_a_job_that_names_more_nodes_than_it_may_have_takes_any_of_them(replay):
    replay(queue({"ReqNodes": "n[2-4]"}, node=nodes(*[""] * 4), **details(1, "1-1")))
    assert chosen() == "n2"


@pytest.mark.parametrize(
    ("switches", "config", "more", "expected"),
    [
        (ISLANDS, "", "", "n[3-5]"),
        (ISLANDS, "TopologyParam = TopoOptional\n", "", "n[1-3]"),
        (TREE, "", "", "n[1-3]"),
        (TREE, "", "Switches=1@00:05:00", "n[3-5]"),
        (TREE, "", "Switches=1@00:00:30", "n[1-3]"),
    ],
)
def test_switches(replay, switches, config, more, expected):
    job = tasks(3, 3, EligibleTime=int(time.time()) - 60)
    shown = {"topology": switches, "config": WITH_SWITCHES + config, "node": nodes(*[""] * 5)}
    replay(queue(job, **shown, **details(1, "3-3", more=more)))
    assert chosen() == expected
    assert "switch:b" in slurm_records.read()["n3"].attributes["keywords"].split(",")


def test_a_job_that_slurm_took_boots_nodes_although_our_reading_of_it_fits_none(replay):
    """Its CPUs are on one node and its GPUs on the other, where we expect even shares."""
    job = tasks(10, NumNodes=2, **{"tres-per-job": "gres:gpu:5"})
    shown = nodes("CPUTot=8 Gres=gpu:1", "CPUTot=2 Gres=gpu:4", "")
    replay(queue(job, {**job, "Reason": "PartitionConfig"}, node=shown, **details(1)))
    assert (chosen("1"), states()) == ("n[1-2]", "QH")


@pytest.mark.parametrize(("count", "expected"), [(1, "n1"), (2, "n2"), (3, "n2"), (4, "n3")])
def test_the_gpus_that_follow_from_tasks_per_gpu_are_rounded_down(replay, count, expected):
    shown = nodes("", "Gres=gpu:1", "Gres=gpu:2")
    replay(queue(tasks(count), node=shown, **details(1, "1-1", more="NtasksPerTRES=2")))
    assert chosen() == expected


def test_a_job_that_is_too_large_boots_nothing_before_slurm_says_so(replay):
    replay(queue(tasks(100, NumNodes=2), node=nodes("", ""), **details(1)))
    assert chosen() == ""


def test_max_cpus_per_node(replay):
    shown = {"node": nodes("", "", ""), "partition": partitions(batch="MaxCPUsPerNode=2")}
    replay(queue(tasks(4), **shown, **details(1)))
    assert chosen() == "n[1-2]"


def test_no_consume_is_found_in_slurm_conf_where_nodes_do_not_show_it(replay, tmp_path):
    (tmp_path / "slurm.conf").write_text("Include nodes.conf\n# Gres=gpu:no_consume:1\n")
    (tmp_path / "nodes.conf").write_text("NodeName=n1 Gres=gpu:2,gpumem:no_consume:4K\n")
    shown = {"config": f"{CONFIG}SLURM_CONF = {tmp_path}/slurm.conf\n"}
    job = {"tres-per-node": "gres:gpu:1,gres:gpumem:3K"}
    replay(queue(job, node=nodes("Gres=gpu:2,gpumem:2K", "Gres=gpu:2,gpumem:4K"), **shown))
    assert chosen() == "n2"
    assert dict(spec_of(read()["1"]).node_needs).keys() == {"gpus", "mem"}


@pytest.mark.parametrize(
    ("used", "gpus", "shards"),
    [
        ("gpu:a:0(IDX:N/A),shard:a:0(0/4,0/4)", 2, 8),
        ("gpu:a:0(IDX:N/A),shard:a:3(2/4,1/4)", 0, 5),
        ("gpu:a:0(IDX:N/A),shard:a:1(IDX:0)", 1, 7),
        ("gpu:a:1(IDX:1),shard:a:0(IDX:N/A)", 1, 4),
    ],
)
def test_a_gpu_goes_to_jobs_whole_or_in_shards(replay, used, gpus, shards):
    replay(queue(node=nodes(f"Gres=gpu:a:2,shard:a:8 GresUsed={used}")))
    free = dict(slurm_records.read()["n1"].free)
    assert (free["gpus"], free["gpus.a"], free["gres.shard"]) == (gpus, gpus, shards)


def test_shards_in_use_are_counted_from_the_queue_where_nodes_do_not_show_them(replay):
    running = {"StateCompact": "R", "NodeList": "n1", "tres-per-node": "gres:shard:3"}
    shown = nodes("Gres=gpu:a:2,shard:a:8 GresUsed=gpu:a:0(IDX:N/A),shard:a:2(IDX:0-1)")
    replay(queue(running, running, node=shown))
    read()
    assert dict(slurm_records.read()["n1"].free)["gres.shard"] == 2
