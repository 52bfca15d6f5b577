"""Which hosts stay on. n1 to n3 have all.q, and n1 and n2 also high.q; all have 8 cores."""

import pytest

from clues.managers.gridengine.nodes import nodeinfo
from tests.support.captures import nodes_of
from tests.support.gridengine_replay import QHOST

HOSTS = {"n1": ["all.q", "high.q"], "n2": ["all.q", "high.q"], "n3": ["all.q"]}
ALL, SHARING = set(HOSTS), {"n1", "n2"}
FORCED = "complex_values urgent=true"
QUOTA = "{{\n name cores\n enabled {}\n limit {} to slots=$num_proc\n}}\n"


def read(cluster, high="", low="", limit="slots=8", slots=8, order="load", quota="", states=""):
    def queue(name):
        facts = {"slots": slots, "slots_used": 0, "state_string": states * (name == "high.q")}
        values = "".join(f"<queuevalue name='{k}'>{v}</queuevalue>" for k, v in facts.items())
        return f"<queue name='{name}'>{values}</queue>"

    cores = "<resourcevalue name='num_proc' dominance='hl'>8</resourcevalue>"
    hosts = (f"<host name='{n}'>{cores}{''.join(map(queue, q))}</host>" for n, q in HOSTS.items())
    cluster.outputs[QHOST] = f"<qhost><host name='global'/>{''.join(hosts)}</qhost>"
    cluster.outputs["qconf -sc"] += "urgent urgent BOOL == FORCED NO 0 0\n"
    cluster.outputs |= {
        "qconf -se n1": "".join(f"hostname {n}\ncomplex_values {limit}\n" for n in HOSTS),
        "qconf -sq": f"qname all.q\n{low}\nqname high.q\n{high}\n".replace("\n\n", "\n"),
        "qconf -ssconf": f"queue_sort_method {order}\n",
        "qconf -shgrp_resolved @last": "n3\n",
        "qconf -srqs": quota,
    }
    return nodes_of(nodeinfo([]))


def needed(nodes):
    return {name for name, node in nodes.items() if node.needed_on}


@pytest.mark.parametrize(
    ("site", "hosts", "cause"),
    [
        ({"high": "subordinate_list all.q=1"}, ALL, "a job in high.q can suspend others on n[1-2]"),
        ({"high": "subordinate_list NONE,[n2=all.q=4]"}, ALL, "suspend others on n2 "),
        ({"high": "subordinate_list all.q", "limit": "slots=16"}, ALL, "subordinate_list"),
        ({"high": "subordinate_list slots=8(all.q:1:sr)", "limit": "slots=16"}, ALL, "suspend"),
        # No job that could have gone to n3 goes to high.q for want of it.
        ({"high": f"subordinate_list all.q=1\n{FORCED}"}, SHARING, "suspend"),
        (
            {"high": "subordinate_list all.q=1", "low": "seq_no 5", "order": "seqno"},
            SHARING,
            "high",
        ),
        ({"low": "suspend_thresholds np_load_avg=0.9"}, ALL, "suspend_thresholds"),
        ({"low": "suspend_thresholds mem_free=1G"}, ALL, "suspend_thresholds"),
        ({"limit": "NONE"}, ALL, "all.q and high.q together can oversubscribe n[1-2]"),
        ({"limit": "NONE", "quota": QUOTA.format("FALSE", "hosts {*}")}, ALL, "oversubscribe"),
        ({"limit": "NONE", "quota": QUOTA.format("TRUE", "users {*} hosts {*}")}, ALL, "oversub"),
        (
            {"limit": "NONE", "quota": QUOTA.format("TRUE", "queues all.q hosts {*}")},
            ALL,
            "oversub",
        ),
    ],
)
def test_hosts_stay_on_where_their_absence_would_harm_a_job(cluster, site, hosts, cause):
    nodes = read(cluster, **site)
    assert needed(nodes) == hosts
    assert all(cause in nodes[name].needed_on for name in hosts)


@pytest.mark.parametrize(
    "site",
    [
        {},
        {"high": "subordinate_list all.q"},  # when it is full, so is the host
        {"high": "subordinate_list slots=8(all.q:1:sr)"},
        {"high": "subordinate_list elsewhere.q=1"},
        {"high": "subordinate_list all.q=1", "states": "d"},
        {"high": "subordinate_list all.q=1", "low": "subordinate_list high.q=1", "limit": "NONE"},
        {"low": "suspend_thresholds np_load_avg=1.75"},
        {"low": "suspend_thresholds keyboard_idle=60"},
        {"low": "suspend_thresholds scratch=9G", "limit": "slots=8,scratch=99G"},
        {"limit": "NONE", "slots": 4},
        {"limit": "NONE", "quota": QUOTA.format("TRUE", "hosts {*}")},
    ],
)
def test_hosts_may_sleep_where_it_would_not(cluster, site):
    nodes = read(cluster, **site)
    assert not needed(nodes) and nodes["n1"].total_slots == 8


@pytest.mark.parametrize(("order", "expected"), [("seqno", [7, 7, 2]), ("load", [0, 0, 0])])
def test_hosts_boot_in_the_order_that_the_scheduler_prefers(cluster, order, expected):
    nodes = read(cluster, low="seq_no 7,[@last=2]", high="seq_no 9", order=order)
    assert [node.boot_order for node in nodes.values()] == expected
