"""A power cut leaves a machine's ads in the collector. A socket on loopback plays the machine."""

import socket
import time
from contextlib import ExitStack, suppress

import pytest

from clues.managers import plugin_io
from clues.managers.htcondor import probes
from clues.managers.htcondor.nodes import nodeinfo
from tests.support.captures import nodes_of
from tests.support.htcondor_replay import Pool


class Machines:
    """The mixed pool at one address. node04 is empty and has our drain."""

    def __init__(self, monkeypatch, folder, stack):
        self.pool, self.stack, self.now = Pool(monkeypatch, folder), stack, time.time()
        self.pool.see("02-mixed", reason=plugin_io.MARK)
        monkeypatch.setattr(probes, "CONNECT_TIME", 0.05)
        monkeypatch.setattr(time, "time", lambda: self.now)
        self.port = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=4))
        for ad in self.pool.slots:
            ad["MyAddress"] = f"<127.0.0.1:{self.port.getsockname()[1]}?sock=startd_7_b1a8>"

    def fall_silent(self):
        """Once its backlog is full, Linux drops the packets that ask for a connection."""
        with suppress(socket.timeout):
            while True:
                self.stack.enter_context(socket.create_connection(self.port.getsockname(), 0.05))

    def down_after(self, seconds):
        self.now += seconds
        states = {name: r.state.value for name, r in nodes_of(nodeinfo([])).items()}
        return {name for name, state in states.items() if state == "down"} - {"node06"}


@pytest.fixture
def machines(monkeypatch, tmp_path):
    with ExitStack() as stack:
        yield Machines(monkeypatch, tmp_path, stack)


def test_only_a_machine_with_our_drain_is_down_once_it_has_stopped_answering(machines):
    assert not machines.down_after(0)
    machines.fall_silent()
    assert [machines.down_after(10) for _ in range(4)] == [set(), set(), {"node04"}, {"node04"}]
    for ad in machines.pool.slots:
        ad["LastHeardFrom"] += 40
    assert not machines.down_after(1)


def test_one_answer_ends_a_silence(machines):
    machines.down_after(0)
    machines.fall_silent()
    machines.down_after(10)
    machines.port.accept()[0].close()
    assert not machines.down_after(15)
    machines.fall_silent()
    assert not machines.down_after(15)


def test_a_machine_that_has_never_answered_us_is_left_to_the_collector(machines):
    machines.fall_silent()
    assert not any(machines.down_after(30) for _ in range(3))


def test_a_machine_that_refuses_connections_is_still_shutting_down(machines):
    machines.down_after(0)
    machines.port.close()
    assert not any(machines.down_after(30) for _ in range(3))
