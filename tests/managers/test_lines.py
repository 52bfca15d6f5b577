import random

import pytest

from clues.base.errors import CluesError
from clues.managers.lines import Reader
from clues.model.jobs import JobFacts, JobState
from clues.model.nodes import NodeReport, Seen
from tests.support.fuzz import survive, texts

NODES = (
    "n2;free;total_slots=8;free_slots=6;keywords=ib,gpu;total_mem=64;free_mem=32;total_gpus=2\n"
    "n1;down;total_slots=4;drained=y;started=17;off_when_idle=N;wanted=y\n"
)
JOBS = "pbs;7;Q;2;False;1700000000;slots=4;job_user=ann\npbs;3;R;1;True;1700000009\n"


@pytest.fixture
def reader():
    return Reader("pbs")


def test_node_lines(reader):
    two, one = reader.nodes(NODES)[0]
    assert two == NodeReport(
        "n2",
        Seen.FREE,
        8,
        6,
        (("gpus", 2), ("mem", 64)),
        (("gpus", 2), ("mem", 32)),
        {"keywords": "ib,gpu", "total_mem": "64", "total_gpus": "2"},
    )
    assert one == NodeReport(
        "n1", Seen.DOWN, 4, 4, drained=True, started="17", off_when_idle=False, wanted=True
    )


def test_job_lines(reader):
    seven, three = reader.jobs(JOBS)[0]
    assert (seven.id, seven.state, seven.time) == ("7", JobState.QUEUED, 1700000000)
    assert (seven.shape.slots, seven.facts) == (8, JobFacts(user="ann"))
    assert (three.state, three.shape.whole_cluster) == (JobState.RUNNING, True)
    assert reader.jobs("pbs;9;W;1;true;0")[0][0][1:3] == (JobState.OTHER, (three.shape[0], False))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r\n\r\n \n"),
        lambda text: text.replace(";", " ; ").replace("\n", ";\n"),
        lambda text: text.replace(";free;", ";FREE;").rstrip(),
    ],
)
def test_untidy_output_reads_the_same(reader, saved):
    clean = Reader("pbs")
    assert reader.nodes(saved(NODES)) == clean.nodes(NODES)
    assert reader.jobs(saved(JOBS)) == clean.jobs(JOBS)


def test_only_changes_are_given_and_in_the_order_listed(reader):
    reader.nodes("a;free\nb;free\nc;free\nd;free")
    assert reader.nodes("d;free\nc;free\nb;free\na;free") == ([], [], [])
    changed, missing, _ = reader.nodes("z;free\nc;busy\nb;free\na;down")
    assert ([node.name for node in changed], missing) == (["z", "c", "a"], ["d"])


def test_slots_start_at_one_and_keep_their_last_value(reader):
    lines = ["", ";total_slots=8;free_slots=2", "", ";free_slots=-3"]
    slots = [reader.nodes(f"n;free{line}")[0][0][2:4] for line in lines]
    assert slots == [(1, 1), (8, 2), (8, 2), (8, 0)]


def test_odd_fields_cost_only_themselves(reader):
    (node,), _, said = reader.nodes("n;free;oops;a=b=c;total_disk=big;free_swap=3")
    assert (node.state, node.total) == (Seen.FREE, ())
    assert node.attributes == {"a": "b", "total_disk": "big", "free_swap": "3"}
    assert "'oops'" in said[0] and "total_disk" in said[1]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("n;sleepy", "'sleepy' is not free"),
        ("n;", "is not free"),
        ("n;free;free_slots=nan", "free_slots: 'nan'"),
        ("n;free;total_slots=-1", "total_slots"),
        ("n;free;total_slots=inf", "total_slots"),
        ("n;free;total_slots=2;free_slots=3", "above total_slots"),
        ("n;free;off_when_idle=never", "neither y nor n"),
        ("n;free\nn;busy", "more than once"),
    ],
)
def test_a_bad_node_line_leaves_that_node_unknown(reader, line, problem):
    (bad, good), _, (said,) = reader.nodes(f"{line}\nm;free")
    assert (bad.state, good.state) == (Seen.UNKNOWN, Seen.FREE)
    assert problem in bad.problem and said == f"pbs.nodeinfo: node n: {bad.problem}"
    assert reader.nodes("n;busy\nm;free")[0][0].state is Seen.BUSY


@pytest.mark.parametrize("line", ["warning", "-rf;free", "two words;free", ";free", "\r\x1b;free"])
def test_a_line_without_a_usable_name_is_skipped(reader, line):
    (node,), _, (said,) = reader.nodes(f"{line}\nn;free")
    assert node.name == "n" and "skipped" in said


@pytest.mark.parametrize("text", ["", "\r\n", "cannot connect\n"])
def test_no_nodes_is_a_failed_read_that_changes_nothing(reader, text):
    reader.nodes(NODES)
    with pytest.raises(CluesError, match="no node"):
        reader.nodes(text)
    assert reader.nodes(NODES) == ([], [], [])


@pytest.mark.parametrize(
    "rest",
    ["Q", "Q;x;False;0", "Q;-1;False;0", "Q;1e9;False;0", "Q;1;False;now", "Q;1;F;0;9**9**9"],
)
def test_a_bad_job_line_costs_only_that_job(reader, rest):
    jobs, _, (said,) = reader.jobs(f"pbs;1;{rest}\n{JOBS}")
    assert [job.state.value for job in jobs] == ["H", "Q", "R"]
    assert said.startswith("pbs.jobinfo: job 1: ")


def test_a_complaint_is_made_once_while_the_fault_lasts(reader):
    polls = ["n;odd;load=1", "n;odd;load=1", "n;odd;load=2", "n;free", "n;odd"]
    assert [len(reader.nodes(f"junk\n{poll}")[2]) for poll in polls] == [2, 0, 0, 0, 1]


def test_a_flood_of_faults_is_summed_up(reader):
    said = reader.jobs("".join(f"pbs;{n};Q\n" for n in range(500)))[2]
    assert said[20:] == ["pbs.jobinfo: and 480 more faults"]


def test_parts_are_put_together_again_when_any_changes(reader):
    def sizes(*vnodes):
        (job,), ended, _ = reader.jobs("".join(f"pbs;1;Q;{n};False;5\n" for n in vnodes))
        assert not ended
        return tuple(part.vnodes for part in job.shape.parts)

    for vnodes in [(2, 1), (3, 1), (3, 1, 3), (3, 3, 1, 3), (3,), (3, 3)]:
        assert sizes(*vnodes) == vnodes
    assert reader.jobs("") == ([], ["1"], [])


def test_one_held_part_holds_the_job(reader):
    (job,) = reader.jobs("pbs;1;Q;1;False;5\npbs;1;H;1;False;5;job_user=ann")[0]
    assert (job.state, job.facts.user) == (JobState.OTHER, "ann")


def test_equal_things_are_stored_once(reader):
    (first,) = reader.jobs("pbs;1;Q;2;False;5;slots=3;job_user=ann")[0]
    (second,) = reader.jobs("pbs;2;Q;2;False;6;slots=3;job_user=bob")[0]
    a, b = reader.nodes("a;free;rack=1\nb;busy;rack=1")[0]
    assert first.shape is second.shape and a.attributes is b.attributes


def test_the_changes_add_up_to_a_fresh_read(reader, full):
    def meaning(job):
        return job.state, sorted(part.vnodes for part in job.shape.parts)

    rng = random.Random(6)
    lines, known = [], {}
    for _ in range(20_000 if full else 1000):
        lines = [line for line in lines if rng.random() < 0.85]
        for _ in range(rng.randrange(5)):
            lines.append(f"pbs;{rng.randrange(8)};{rng.choice('QQR')};{rng.choice('1112x')};F;0")
        changed, ended, _ = reader.jobs("\n".join(lines))
        known.update({job.id: meaning(job) for job in changed})
        for job in ended:
            del known[job]
        assert known == {job.id: meaning(job) for job in Reader("pbs").jobs("\n".join(lines))[0]}


def test_any_output_gives_changes_or_our_error(reader, full):
    def read(text):
        return reader.jobs(text)[0], reader.nodes(text)[0]

    words = [";", "=", "\n", "free", "total_x=", "free_x=", "free_slots=", "Q"]
    for jobs, nodes in survive(read, texts(7, 100_000 if full else 3000, words, [NODES, JOBS])):
        assert all(0 <= node.free_slots <= node.total_slots < 1e19 for node in nodes)
        assert all(0 <= job.shape.slots < float("inf") for job in jobs)


@pytest.mark.parametrize(
    ("text", "private"),
    [
        ("n1;free", set()),
        ("-private;jobs, nodes\r\nn1;free", {"jobs", "nodes"}),
        ("-private;jobs\n-not_set_up;why\nn1;free", {"jobs"}),
        ("n1;free\n-private;jobs", {"jobs"}),
        ("-private;job\nn1;free", {"jobs", "own_jobs", "reservations", "nodes"}),
    ],
)
def test_what_is_private_is_never_missed(text, private):
    reader = Reader("m")
    nodes, _, complaints = reader.nodes(text)
    assert ({kind.value for kind in reader.private}, len(nodes), complaints) == (private, 1, [])


@pytest.mark.parametrize("spec", ["job_held_by=a=b;slots=2", "slots=2;job_held_by=a=b"])
def test_a_managers_reason_may_hold_an_equals_sign(spec):
    (job,), _, complaints = Reader("m").jobs(f"m;1;H;1;False;0;{spec}")
    assert (job.facts.held_by, job.shape.slots, complaints) == ("a=b", 2, [])
