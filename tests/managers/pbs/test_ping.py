import socket

import pytest

from tests.support import openpbs, torque


@pytest.fixture
def mom():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def on_openpbs(folder, port):
    site = openpbs.replay(folder)
    site.change("node01", Mom="127.0.0.1", Port=port)
    return site, "node01"


def on_torque(folder, port):
    nodes = torque.made_up_nodes(n1={"mom_service_port": port})
    return torque.replay(folder, nodes.replace(">n1<", ">127.0.0.1<")), "127.0.0.1"


@pytest.mark.parametrize("make", [on_openpbs, on_torque])
def test_a_node_that_shows_as_up_must_have_a_mom_that_answers(tmp_path, mom, make):
    site, name = make(tmp_path, str(mom.getsockname()[1]))
    site.output("drain", name)
    site.output("ping", name)
    mom.close()
    done = site.script("ping", name)
    assert done.returncode and f"{name}: its MoM does not answer" in done.stderr
    site.change(name, state="down,offline")
    site.output("ping", name)
