import random

import pytest

from clues.base import bitsets
from clues.core.placement.budget import Budget
from clues.core.placement.capacity import FreeCapacity
from clues.core.placement.classes import NodeClass, Resources, Tier
from clues.core.placement.parts import Choices
from clues.model.jobs import Part, Shape
from clues.model.specs import parse_spec

SMALL, BIG = Resources(4, (("mem", 8),)), Resources(8, (("mem", 64),))
GPU = Resources(8, (("gpus", 2), ("mem", 32)))
CLUSTER = [SMALL] * 4 + [BIG] * 2 + [GPU] * 2


def room(spaces, tiers=None):
    classes = {}
    for position, space in enumerate(spaces):
        kind = NodeClass(tiers[position] if tiers else Tier.OFF, space, True, "", 200)
        classes[kind] = classes.get(kind, 0) | 1 << position
    return FreeCapacity(classes, Budget())


def place(scratch, *parts, copies=1, zones=(-1,)):
    shape = Shape(tuple(Part(vnodes, parse_spec(spec)[0]) for vnodes, spec in parts))
    placed = scratch.place(shape, copies, Choices([-1] * len(parts), zones))
    return placed.jobs, list(bitsets.members(placed.nodes))


@pytest.mark.parametrize(
    ("parts", "nodes"),
    [
        ([(1, "")], [0]),
        ([(8, "")], [4]),
        ([(12, "")], [0, 4]),
        ([(1, "need_mem=10")], [4]),
        ([(4, "need_mem=30")], [4, 5]),
        ([(3, "need_gpus=1")], [6, 7]),
        ([(3, "job_scatter=y")], [0, 1, 2]),
        ([(4, "job_min_nodes=3")], [0, 1, 2]),
        ([(12, "job_min_nodes=2;job_max_nodes=2")], [0, 4]),
        ([(10, "node_need_gpus=2")], [6, 7]),
        ([(1, "slots=2;job_pack=y"), (1, "slots=3")], [4]),
        ([(1, "job_scatter=y"), (1, "need_gpus=1")], [0, 6]),
    ],
)
def test_a_job_gets_the_fewest_and_plainest_nodes(parts, nodes):
    assert place(room(CLUSTER), *parts) == (1, nodes)


@pytest.mark.parametrize(
    "part", [(9, "job_max_nodes=1"), (5, "need_gpus=1"), (9, "job_scatter=y"), (1, "need_fpga=1")]
)
def test_a_job_that_does_not_fit_uses_nothing_up(part):
    scratch = room(CLUSTER)
    assert place(scratch, part) == (0, [])
    assert scratch.classes == room(CLUSTER).classes


def test_exclusive_jobs_share_with_nothing():
    scratch = room([BIG] * 4)
    assert place(scratch, (1, "")) == (1, [0])
    assert place(scratch, (2, "job_exclusive=y"), copies=2) == (2, [1, 2])
    assert place(scratch, (8, "")) == (1, [0, 3])


def test_a_limit_on_nodes_passes_over_small_ready_ones():
    scratch = room(CLUSTER, [Tier.READY] * 4 + [Tier.OFF] * 4)
    assert place(scratch, (12, "job_max_nodes=2")) == (1, [0, 4])


def test_a_job_stays_in_the_zone_that_costs_least():
    scratch = room([BIG] * 4, [Tier.READY, Tier.OFF, Tier.READY, Tier.READY])
    assert place(scratch, (2, "slots=8"), zones=(0b0011, 0b1100)) == (1, [2, 3])


def test_jobs_in_zones_use_ready_nodes_first_and_use_them_up():
    scratch = room([BIG] * 4, [Tier.OFF, Tier.READY, Tier.OFF, Tier.READY])
    assert place(scratch, (2, "slots=4"), copies=2, zones=(0b0011, 0b1100)) == (2, [1, 3])
    assert place(scratch, (2, "slots=4"), copies=5, zones=(0b0011, 0b1100)) == (2, [0, 2])
    assert not scratch.classes


def test_among_many_gaps_the_one_that_is_large_enough_is_found():
    spaces = [Resources(1, (("mem", mem),)) for mem in range(1, 60)] + [BIG]
    classes = {NodeClass(Tier.READY, space, False): 1 << n for n, space in enumerate(spaces)}
    assert place(FreeCapacity(classes, Budget()), (9, "job_max_nodes=2")) == (1, [0, 59])
    assert place(FreeCapacity(classes, Budget()), (1, ""), copies=99)[0] == 59 + 8


@pytest.mark.parametrize("seed", range(300))
def test_jobs_placed_together_fit_as_many_as_arithmetic_allows(seed):
    chance = random.Random(seed)
    spaces = [
        Resources(chance.choice((2, 4, 16)), (("mem", chance.choice((4, 32))),)) for _ in range(9)
    ]
    slots, mem, vnodes = chance.randint(1, 4), chance.randint(1, 6), chance.randint(1, 5)
    copies, layout = chance.randint(1, 40), chance.choice(("", "scatter", "both"))
    each = [min(space.slots // slots, space.amounts[0][1] // mem) for space in spaces]
    most = {
        "": lambda jobs: sum(each),
        "scatter": lambda jobs: sum(min(jobs, n) for n in each),
        "both": lambda jobs: sum(min(1, n) for n in each),
    }[layout]
    flags = {"": "", "scatter": ";job_scatter=y", "both": ";job_scatter=y;job_exclusive=y"}[layout]
    scratch = room(spaces, [chance.choice(list(Tier)) for _ in spaces])
    jobs, _ = place(scratch, (vnodes, f"slots={slots};need_mem={mem}{flags}"), copies=copies)
    assert jobs == max(n for n in range(copies + 1) if most(n) >= n * vnodes)
    assert all(kind.resources.slots > 0 <= kind.resources.amounts[0][1] for kind in scratch.classes)


@pytest.mark.parametrize("seed", range(50))
def test_a_room_that_remembers_misfits_places_as_a_fresh_one_does(seed):
    chance = random.Random(seed)
    scratch = room(CLUSTER * 2, [chance.choice(list(Tier)) for _ in range(16)])
    for _ in range(40):
        clauses = [f"slots={chance.randint(1, 9)}", f"need_mem={chance.randint(0, 40)}"]
        clauses += chance.sample(["need_gpus=1", "job_exclusive=y", "node_need_mem=3", "", ""], 2)
        job = (chance.choice((1, 1, 3)), ";".join(clauses))
        where = {"copies": chance.randint(1, 3), "zones": (chance.choice((-1, 0xFF, 0xF0F0)),)}
        assert place(scratch.copy(), job, **where) == place(scratch, job, **where)


@pytest.mark.parametrize("seed", range(50))
def test_masks_behave_as_sorted_sets(seed):
    chance = random.Random(seed)
    members = sorted(chance.sample(range(300), chance.randint(1, 40)))
    mask, count = sum(1 << each for each in members), chance.randint(1, len(members))
    assert bitsets.of(members) == mask
    assert bitsets.size(mask) == len(members)
    assert list(bitsets.members(bitsets.first(mask, count))) == members[:count]


def test_jobs_that_must_be_apart_take_a_node_or_a_zone_each():
    racks = [0b00000011, 0b00111100, 0b11000000]
    scratch = room(CLUSTER)

    def apart(name, copies, zones=None):
        shape = Shape((Part(1, parse_spec("")[0]),))
        placed = scratch.place(shape, copies, Choices([-1], apart=[(name, zones)]))
        return placed.jobs, list(bitsets.members(placed.nodes))

    assert apart("a", 2) == (2, [0, 1])
    assert apart("a", 1) == (1, [2])
    assert apart("b", 2) == (2, [0, 1])
    assert apart("c", 5, racks) == (3, [0, 2, 6])
