"""How a log's jobs meet a cluster: described, worked out from NodeList, or only counted."""

import io
import subprocess
import sys
from collections import Counter

import pytest

from clues.base.bitsets import ALL
from clues.base.errors import InputError
from clues.simulator.cluster import Cluster, ClusterNode, Origin, Partition
from clues.simulator.logs import loading
from clues.simulator.logs.loading import LogOptions
from clues.simulator.workload import Ask
from tests.support.cluster import ROOT

T0, HOUR, DAY = 1_767_600_000, 3600, 86400
TRACES = ROOT.parent / "shared/traces"
CLUSTER = Cluster(
    [
        ClusterNode("a1", 4, 8000, features=frozenset(["intel"])),
        ClusterNode("a2", 4, 8000, features=frozenset(["intel"])),
        ClusterNode("b1", 16, 64000, features=frozenset(["amd"])),
        ClusterNode("g1", 16, 64000, 4, frozenset(["amd", "gpu:A100"])),
        ClusterNode("g2", 16, 64000, 4, frozenset(["amd", "gpu:v100"])),
    ],
    Origin.DESCRIBED,
    {
        "batch": Partition(0b00111, is_default=True),
        "mpi": Partition(0b00011, whole_nodes=True),
        "gpu": Partition(0b11000),
    },
)


def job(start=0, run=100, cpus=1, nodes=1, on="", tres="", **cells):
    return {
        "Partition": "",
        "Submit": T0 + start,
        "Start": T0 + start,
        "End": T0 + start + run,
        "ElapsedRaw": run,
        "TimelimitRaw": "UNLIMITED",
        "NNodes": nodes,
        "NCPUS": cpus,
        "AllocTRES": tres,
        "NodeList": on,
        "Constraints": "",
        **cells,
    }


def export(jobs, without=()):
    titles = [title for title in jobs[0] if title not in without]
    rows = [["JobID", *titles]]
    rows += [[str(n), *(str(each[title]) for title in titles)] for n, each in enumerate(jobs)]
    return "".join("|".join(row) + "\n" for row in rows)


def load(jobs, without=(), **options):
    text = jobs if isinstance(jobs, str) else export(jobs, without)
    return loading.read(io.BytesIO(text.encode()), LogOptions(**options))


def says(workload, words):
    return any(words in note for note in workload.notes)


def sizes(workload):
    return {node.name: node.cpus for node in workload.cluster.nodes}


# A described cluster

EVERYWHERE = [job(run=9000, Partition="batch"), job(run=9000, Partition="gpu")]


@pytest.mark.parametrize(
    ("row", "ask"),
    [
        (job(Partition="batch", Constraints="amd"), Ask(1, 1, 0, 0, 0b00100, "batch")),
        (job(Partition="gpu,batch"), Ask(1, 1, 0, 0, ALL, "gpu")),
        (job(cpus=8, nodes=2, Partition="mpi"), Ask(2, 0, 0, 0, 0b00011, "mpi")),
        (job(tres="gres/gpu:a100=2", Partition="gpu"), Ask(1, 1, 0, 2, 0b01000, "gpu")),
        (job(tres="mem=62.52G", Partition="gpu"), Ask(1, 1, 63379, 0, 0b11000, "gpu")),
        # It had all of a small node and all of a large one.
        (job(0, 9, 20, 2, tres="mem=72000M", Partition="batch"), Ask(2, 4, 8000, 0, 7, "batch")),
        (job(cpus=30, nodes=""), Ask(2, 15, 0, 0, ALL, "batch")),
    ],
)
def test_what_a_job_asks_of_a_described_cluster(row, ask):
    assert load([*EVERYWHERE, row], cluster=CLUSTER).jobs.asks[-1] == ask


@pytest.mark.parametrize(
    ("row", "eligible", "note"),
    [
        (job(Partition="old"), ALL, "a partition that the cluster lacks, in 1 job: old"),
        (job(Partition="old", on="b1"), 0b00100, "a partition"),
        (job(Constraints="intel&\x1bold"), 0b00011, r"in 1 job: intel&\x1bold"),
        (job(tres="gres/gpu:k80=1"), ALL, "a type of GPU"),
    ],
)
def test_a_name_that_the_cluster_lacks_does_not_lose_the_job(row, eligible, note):
    found = load([*EVERYWHERE, row], cluster=CLUSTER)
    assert (found.jobs.asks[-1].eligible, says(found, note)) == (eligible, True)


def test_memory_is_not_asked_for_where_it_is_not_handed_out():
    cluster = CLUSTER._replace(nodes=[node._replace(memory=0) for node in CLUSTER.nodes])
    assert load([job(tres="mem=1T")], cluster=cluster).jobs.asks[0].memory == 0


@pytest.mark.parametrize(
    "amount", [{"cpus": 17}, {"nodes": 6, "cpus": 6}, {"tres": "mem=1T"}, {"tres": "gres/gpu=5"}]
)
def test_a_job_that_fits_nowhere_is_skipped_unless_it_is_much_of_the_work(amount):
    found = load([*EVERYWHERE, job(**amount)], cluster=CLUSTER)
    assert (len(found.jobs), found.skipped) == (2, {"too large for the cluster": 1})
    with pytest.raises(InputError, match=r"fit nowhere on 5 nodes .* line 4 .* another cluster"):
        load([*EVERYWHERE, job(run=9000, **amount)], cluster=CLUSTER)


def test_partitions_that_the_export_lacks_are_left_out():
    found = load([job(Partition="gpu", Constraints="amd", tres="gres/gpu=1")], cluster=CLUSTER)
    assert (list(sizes(found)), found.cluster.partitions) == (["g1", "g2"], {"gpu": Partition(3)})
    assert says(found, "3 nodes in no partition that has a job in the log: a[1-2],b1")


CPU_JOBS = [job(10 * n, Partition="batch", tres="mem=1G") for n in range(100)]


def test_a_gpu_partition_is_left_out_if_gpus_are_not_on_record():
    on_gpus = [job(10 * n, Partition="gpu", tres="mem=1G") for n in range(100)]
    found = load([*CPU_JOBS, *on_gpus], cluster=CLUSTER)
    assert (list(sizes(found)), found.doubts) == (["a1", "a2", "b1"], [])
    assert found.skipped == {"its GPUs are not on record": 100}
    with pytest.raises(InputError, match=r"shows no GPU.* gres/gpu"):
        load(on_gpus, cluster=CLUSTER)
    mixed = CLUSTER._replace(partitions={"batch": Partition(0b11111)})
    assert "shows no GPU" in load(CPU_JOBS, cluster=mixed).doubts[0]


@pytest.mark.parametrize(("column", "word"), [("AllocTRES", "memory"), ("Partition", "partitions")])
def test_a_log_that_lacks_what_the_scheduler_goes_by_needs_a_node_list(column, word):
    cluster = CLUSTER._replace(nodes=CLUSTER.nodes[:3], knows_scheduler=True)
    cluster = cluster._replace(partitions={"batch": Partition(0b111), "small": Partition(0b11)})
    assert not load(CPU_JOBS, cluster=cluster).doubts
    with pytest.raises(InputError, match=f"{word}.* Export with"):
        load(CPU_JOBS, [column], cluster=cluster)
    placed = [{**each, "NodeList": "b1"} for each in CPU_JOBS]
    assert f"has no {word}" in load(placed, [column], cluster=cluster).doubts[0]


@pytest.mark.parametrize(
    ("traits", "cause"),
    [
        ([{"tres": "mem=30G"}], "30.0 GiB for each CPU"),
        ([{"tres": "gres/gpu=1"}, {"cpus": 4}], "only some of its jobs use GPUs"),
        ([{"cpus": 8, "Submit": T0 - 1}], "80 CPUs at once, not 32.* with threads"),
        ([{"cpus": 2, "on": "n1"}], "had 20 CPUs in use, not 8.* with threads"),
    ],
)
def test_nodes_and_cores_are_not_enough_where_the_log_belies_them(traits, cause):
    jobs = [job(10 * n, **traits[n % len(traits)]) for n in range(100)]
    with pytest.raises(InputError, match=cause):
        load(jobs, nodes=4, cores=8)


def test_without_a_node_list_a_node_that_is_down_today_may_have_worked():
    nodes = [node._replace(out_of_service=node.name == "a2") for node in CLUSTER.nodes]
    found = load([job(Partition="batch")], cluster=CLUSTER._replace(nodes=nodes))
    assert "a2" in sizes(found)
    assert "a2 spent out of service counts as a saving" in found.doubts[0]


def test_a_node_that_is_out_of_service_counts_only_if_it_ran_a_job():
    nodes = [node._replace(out_of_service=node.cpus == 4) for node in CLUSTER.nodes]
    found = load([job(on="a2")], cluster=CLUSTER._replace(nodes=nodes))
    assert list(sizes(found)) == ["a2", "b1", "g1", "g2"]
    assert found.cluster.partitions["gpu"].nodes == 0b1100
    assert says(found, "1 node out of service")


def test_a_node_list_that_contradicts_the_cluster_is_noted():
    found = load([job(cpus=16, on="a1")], cluster=CLUSTER)
    assert (found.use[0].loaded, says(found, "contradicts")) == (100, True)
    found = load([job(on="x1")], cluster=CLUSTER)
    assert (found.use, says(found, "100% of the log's work ran on nodes")) == (None, True)


def test_more_work_than_the_cluster_can_have_done_is_noted():
    assert says(load([job(cpus=4)] * 28, cluster=CLUSTER), "2.0 times the CPU time")


# A cluster that is worked out


def filled(name, cpus, times=6):
    return [job(200 * n, 200, cpus // 2, on=name) for n in range(times) for _ in range(2)]


def test_a_node_is_as_large_as_the_most_that_ran_on_it_at_once():
    tres = "gres/gpu:a100=1,gres/gpu=1,mem=1G"
    found = load(
        [job(start, 100, 3, on="n10", tres=tres) for start in (0, 50, 100)]
        + [job(on="m9"), job(on="m10")]
    )
    assert [node[:5] for node in found.cluster.nodes] == [
        ("m9", 1, 0, 0, set()),
        ("m10", 1, 0, 0, set()),
        ("n10", 6, 2048, 2, {"gpu:a100"}),
    ]
    assert found.cluster.origin == Origin.NODE_LIST and says(found, "unseen")


def test_overlaps_that_are_brief_or_of_a_suspended_job_do_not_count():
    suspended = job(0, 1000, 8, on="n1", End=T0 + 3000)
    jobs = [suspended, job(500, 1000, 8, on="n1"), job(1495, 1000, 8, on="n1")]
    assert sizes(load(jobs)) == {"n1": 8}


def test_a_node_that_was_never_full_takes_the_size_of_its_neighbours():
    full = [("n1", 8), ("n2", 8), ("n4", 32), ("n5", 32)]
    jobs = [row for name, cpus in full for row in filled(name, cpus)]
    found = load(jobs + [job(on=name) for name in ("n0", "n6", "other")])
    assert sizes(found) == {**dict(full), "n0": 8, "n6": 32, "other": 1}


@pytest.mark.parametrize("cpus", [39, 40])
def test_a_job_that_was_spread_unevenly_does_not_enlarge_the_small_node(cpus):
    jobs = [*filled("a1", 8), *filled("b1", 32), job(2000, 100, cpus, 2, on="a1,b1")]
    found = load(jobs)
    assert (sizes(found), found.jobs.asks[-1]) == ({"a1": 8, "b1": 32}, Ask(2, 8))


def test_nodes_that_only_ran_parts_of_wide_jobs():
    assert sizes(load([job(0, 100, 8, 2, on="n[1-2]")] * 3)) == {"n1": 12, "n2": 12}


def test_jobs_may_run_where_their_like_did():
    found = load(
        [
            job(on="n1", Partition="a"),
            job(on="n2", Partition="a", Constraints="x|y"),
            job(on="n3", Partition="b"),
        ]
    )
    assert [ask.eligible for ask in found.jobs.asks] == [0b011, 0b010, 0b100]


def test_options_add_nodes_and_set_their_cpus():
    jobs = [job(cpus=8, on="fat"), job(on="n1", Partition="a"), job(on="n2", Partition="a")]
    found = load(jobs, nodes=4)
    assert list(sizes(found).values()) == [8, 1, 1, 1]
    assert (found.cluster.partitions["a"].nodes, list(found.use[3].gaps)) == (0b1110, [100])
    assert set(sizes(load(jobs, cores=16)).values()) == {16}


# Nodes that are only counted


def test_jobs_share_the_cpus_of_like_nodes():
    found = load([job(cpus=3), job(cpus=16, nodes=2), job(cpus=20, nodes="")], nodes=4, cores=8)
    assert found.jobs.asks == [Ask(1, 3), Ask(2), Ask(3, 7)]
    assert list(sizes(found).values()) == [8] * 4


def test_like_nodes_have_gpus_if_most_of_the_work_does():
    found = load([job(tres="gres/gpu=4"), job(tres="gres/gpu=1")], nodes=2, cores=8)
    assert [each.gpus for each in (*found.cluster.nodes, *found.jobs.asks)] == [4, 4, 4, 1]


@pytest.mark.parametrize("without", [(), ("NCPUS",)])
def test_a_count_of_nodes_is_enough_where_jobs_take_them_whole(without):
    found = load([job(0, 100, 8), job(0, 100, 16, 2), job(100, 100, 24, 3)], without, nodes=3)
    assert found.jobs.asks == [Ask(1), Ask(2), Ask(3)]


@pytest.mark.parametrize(
    ("jobs", "without", "options", "message"),
    [
        ([job(cpus=8)], (), {}, "how many nodes"),
        ([job(cpus=8)], ("NNodes",), {"nodes": 9}, "CPUs but not nodes"),
        ([job(cpus=8), job(cpus=2)], (), {"nodes": 9}, "different numbers of CPUs"),
        ([job(cpus=8)] * 3, (), {"nodes": 2}, "would need 3, not 2"),
        ([job()] * 3, ("NCPUS",), {"nodes": 2, "cores": 8}, "would need 3, not 2"),
        ([job(cpus=8)], ("Start", "End"), {"nodes": 2}, "without Start"),
        ([job(tres="gres/gpu=1")], (), {"nodes": 2}, "use GPUs"),
        ([job(on="n1"), job(on="None assigned")], (), {}, "NodeList is missing"),
    ],
)
def test_an_unknown_cluster_is_asked_for(jobs, without, options, message):
    with pytest.raises(InputError, match=f"{message}.* --cluster FILE.* export with NodeList"):
        load(jobs, without, **options)


@pytest.mark.parametrize("options", [{}, {"cluster": CLUSTER}])
def test_jobs_that_share_nodes_need_a_count_of_cpus(options):
    with pytest.raises(InputError, match="no column NCPUS"):
        load([job(on="a1")] * 6, ("NCPUS",), **options)


def swf(header, wait, processors, count):
    return header + f"1 0 {wait} 100 {processors} -1 -1 -1 -1 -1 1 3 -1 -1 -1 -1 -1 -1\n" * count


@pytest.mark.parametrize("wait", [5, -1])
def test_swf_jobs_share_nodes_if_they_must_have(wait):
    header = "; MaxNodes: 2\n; MaxProcs: 16\n"
    assert load(swf(header, wait, 2, 2)).jobs.asks == [Ask(1)]
    found = load(swf(header, wait, 2, 8))
    assert (found.jobs.asks, list(sizes(found).values())) == ([Ask(1, 2)], [8, 8])


def test_swf_that_overflows_nodes_of_unknown_size_asks_for_it():
    with pytest.raises(InputError, match="give --cores"):
        load(swf("; MaxNodes: 2\n", 5, 1, 8))


def test_swf_processors_are_packed_on_a_described_cluster():
    found = load(swf("", 5, 40, 1), cluster=CLUSTER)
    assert (found.jobs.asks, list(found.jobs.start)) == ([Ask(3, 13, partition="batch")], [5])


# The period, and the real use of nodes


def steady(first_day, days):
    return [job(first_day * DAY + hour * HOUR, 600, on="n1") for hour in range(24 * days)]


def period(workload):
    return round((workload.start - T0) / DAY, 1), round((workload.end - T0) / DAY, 1)


def test_the_time_before_the_export_began_is_not_counted():
    jobs = [job(-20 * DAY, 21 * DAY, on="n2"), *steady(0, 10)]
    found = load(jobs)
    assert (found.start, len(found.jobs), says(found, "counted from")) == (T0 + 600, 241, True)
    assert load(jobs, since=T0 - DAY).start == T0 - DAY
    assert load(jobs[1:]).start == T0
    with pytest.raises(InputError, match="less than an hour"):
        load(jobs, most_jobs=2)


@pytest.mark.parametrize("day", [-19_000, -400, -5, 15, 9000])
def test_a_stray_row_does_not_stretch_the_period(day):
    found = load([*steady(0, 10), job(day * DAY, on="old")])
    assert (period(found), list(sizes(found))) == ((0, 10), ["n1"])
    assert found.skipped == {"beyond a gap in the log": 1}


@pytest.mark.parametrize("column", ["Submit", "Start"])
def test_a_time_of_zero_is_no_time(column):
    found = load([job(on="n1", **{column: "1970-01-01T01:00:00"}), *steady(0, 2)])
    assert (len(found.jobs), period(found)) == (48, (0, 2))


def test_an_export_of_one_users_jobs_is_noted():
    jobs = [{**row, "User": "ann"} for row in steady(0, 5)]
    assert says(load(jobs), "sacct -a")
    assert not says(load([*jobs, job(on="n1", User="bo")]), "sacct -a")


def test_of_exports_with_a_gap_between_them_the_fullest_is_replayed():
    assert period(load(export(steady(0, 5)) + export(steady(9, 6)))) == (9, 15)
    assert period(load(export(steady(0, 5)) + export(steady(5, 6)))) == (0, 11)
    assert period(load(steady(0, 6) + steady(60, 5))) == (0, 6)


def test_a_quiet_time_in_one_export_is_counted():
    assert period(load(steady(0, 5) + steady(9, 6))) == (0, 15)
    assert period(load(steady(0, 6) + steady(60, 5), since=T0)) == (0, 65)


def test_real_use_counts_every_row_that_held_a_node():
    jobs = [
        job(0, 300, 2, on="a1", TimelimitRaw=1),
        job(100, 100, 2, on="a1"),
        job(500, 100, 8, 2, on="a[1-2]", End=T0 + 700),  # suspended for half of that
        job(800, 10, 1, on="a2", tres="mem=1T"),  # not replayed
        job(900, 400, 8, on="g1", tres="gres/gpu=4"),
        job(1000, 50, 1, on="a1"),
        job(2000, 50, 1, on="b1"),
    ]
    found = load(jobs, cluster=CLUSTER, most_jobs=5)
    assert (found.jobs.run[0], found.end - found.start) == (60, 1000)
    assert [(list(use.gaps), use.loaded) for use in found.use] == [
        ([200, 300], 300),
        ([500, 100, 190], 102.5),
        ([1000], 0),
        ([900], pytest.approx(90)),
        ([1000], 0),
    ]


# Real logs

real_logs = pytest.mark.skipif(not TRACES.is_dir(), reason="needs the archived logs")


@real_logs
def test_the_nodes_of_cerit_are_worked_out(tmp_path):
    script, log = TRACES / "modern/as_slurm.py", TRACES / "modern/cerit2013.csv.gz"
    subprocess.run([sys.executable, script, log, tmp_path], check=True)
    found = loading.load(tmp_path / "jobs.txt", LogOptions(most_jobs=10_000))
    assert Counter(sizes(found).values()) == {80: 18, 12: 26}
    assert (found.start, len(found.jobs)) == (found.jobs.submit[0], 10_000)


@real_logs
def test_only_the_three_days_of_the_buffalo_export_are_counted():
    found = loading.load(TRACES / "modern/ubccr2016.sacct.gz")
    assert (round((found.end - found.start) / DAY), len(found.use)) == (3, 105)
    assert found.skipped.keys() == {"no run time"}
