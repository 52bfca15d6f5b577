"""`clues shed`, against a real daemon."""

import time
from datetime import datetime, timedelta

import pytest

from tests.support.cluster import Cluster
from tests.support.raw_http import exchange
from tests.support.scripts import eventually
from tests.support.verbs import verb_runner


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("shed"), up=["n1", "n2", "n3", "n4"]) as running:
        yield running


@pytest.fixture
def clues(cluster, capsys, monkeypatch):
    monkeypatch.delenv("CLUES_URL", raising=False)
    run = verb_runner(cluster.config, capsys)
    yield run
    run("shed", "--end")


def page(cluster, path):
    return exchange(cluster, f"GET {path} HTTP/1.0\r\n\r\n".encode())[1].decode()


def test_a_shed_shows_everywhere_and_ends(cluster, clues):
    assert "No shed" in clues("shed")
    answer = clues("shed", "0.45", "kW", "--for", "2h")
    assert "shed to 450 W for 2h" in answer and "Shed to 450 W until" in answer
    assert "expected by" in answer or "is met" in answer
    eventually(lambda: clues("status", "--json")["counts"]["off"] == 2)
    assert "the target is met" in clues("status") and "Shed to 450 W" in page(cluster, "/")
    metrics = page(cluster, "/metrics")
    assert 'clues_shed_target_watts{group=""} 450\n' in metrics
    assert "clues_shed_active 1\n" in metrics and "clues_shed_over_target 0\n" in metrics

    assert "called off: the shed to 450 W" in clues("shed", "--end")
    assert "clues_shed_active 0\n" in page(cluster, "/metrics")
    (shed,) = eventually(lambda: [s for s in clues("report", "--json")["sheds"] if s["met_at"]])
    assert shed["max_watts"] == 450 and shed["peak_watts"] == pytest.approx(4 * 130.88)
    assert "450 W" in clues("report")


def test_the_ways_to_say_when(clues):
    soon = (datetime.now() + timedelta(hours=3)).replace(second=0, microsecond=0)
    spellings = [f"{soon:%H:%M}", f"{soon:%I:%M %p}", f"{soon:%Y-%m-%d %H:%M}", f"{soon:%s}"]
    spellings.append(soon.astimezone().isoformat())
    for when in spellings:
        (shed,) = clues("shed", "9kW", "--at", when, "--for", "1h", "--json")["sheds"]
        assert (shed["start"], shed["end"]) == (soon.timestamp(), soon.timestamp() + 3600)
    clues("shed", "--end")
    for when in ("+30m", "in 30 minutes", "30m"):
        shed = clues("shed", "9kW", "--at", when, "--json")["sheds"][-1]
        assert shed["start"] == pytest.approx(time.time() + 1800, abs=60) and not shed["active"]


def test_a_time_that_has_just_passed_is_not_tomorrows(clues):
    past = (datetime.now() - timedelta(minutes=5)).replace(second=0, microsecond=0)
    (shed,) = clues("shed", "9kW", "--at", f"{past:%H:%M}", "--for", "1h", "--json")["sheds"]
    assert shed["active"] and shed["end"] == past.timestamp() + 3600
    assert "over already" in clues("shed", "9kW", "--at", f"{past:%H:%M}", "--for", "1m", status=1)


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("40", "write 40W or 40kW"),
        ("lots", "not a number of watts"),
        ("40kW --at 17", "expected a local time"),
        ("40kW --at 25:00", "expected a local time"),
        ("40kW --for 0", "more than 0"),
        ("40kW --end", "takes no target"),
        ("--for 2h", "name the target"),
    ],
)
def test_a_slip_orders_nothing(clues, argv, message):
    assert message in clues("shed", *argv.split(), status=2)
    assert clues("shed", "--json")["sheds"] == []
