import socket

import pytest

from clues.model.nodes import Power
from clues.power import PowerError
from tests.support.bmcs import address_of, bound_socket, driver


@pytest.fixture
def listener():
    with bound_socket(socket.SOCK_DGRAM) as held:
        held.settimeout(30)
        yield held


@pytest.fixture
def wol(tmp_path, listener, fake_program):
    fake_program("ssh")
    usual = {"mac": "02:00:00:00:00:{number:02x}", "wol_broadcast": address_of(listener)}
    return lambda **keys: driver(tmp_path, power="wol", **{**usual, **keys})


@pytest.mark.parametrize(
    "mac", ["02:00:5e:10:00:0a", "02-00-5E-10-00-0A", "0200.5e10.000a", "2:0:5e:10:0:a"]
)
def test_the_magic_packet(wol, listener, tmp_path, mac):
    (tmp_path / "macs.txt").write_text(f"node10 02:00:00:00:00:10\nnode1 {mac}\n")
    power = wol(mac_table=str(tmp_path / "macs.txt"))
    power.on("node1")
    assert listener.recv(999) == b"\xff" * 6 + b"\x02\x00\x5e\x10\x00\x0a" * 16
    assert power.read("node1") is Power.UNREADABLE


def test_a_bad_mac_is_quoted(wol):
    with pytest.raises(PowerError, match="'02:00:00:00:00:100' as its MAC"):
        wol().on("n256")


def test_off_runs_the_command_over_ssh_without_a_prompt(wol, fake_program):
    log = fake_program("ssh")
    wol(ssh_login="-i /k ops@{node}.invalid", ssh_command="sudo halt -p").off("n1")
    assert log.read_text().startswith("-o BatchMode=yes ")
    assert log.read_text().endswith(" -i /k ops@n1.invalid sudo halt -p\n")
    with pytest.raises(PowerError, match="no way to force"):
        wol().off("n1", force=True)


@pytest.mark.parametrize(
    "said", ["Connection to n1 closed by remote host.", "client_loop: send disconnect: Broken pipe"]
)
def test_a_node_that_hangs_up_as_it_goes_down_has_obeyed(wol, fake_program, said):
    log = fake_program("ssh", f"echo '{said}' >&2; exit 255")
    wol().off("n1")
    assert log.read_text().endswith(" n1 poweroff\n")


@pytest.mark.parametrize(
    "said",
    [
        "root@n1: Permission denied (publickey).",
        "kex_exchange_identification: Connection closed by remote host",
    ],
)
def test_other_failures_of_ssh_are_reported(wol, fake_program, said):
    fake_program("ssh", f"echo '{said}' >&2; exit 255")
    with pytest.raises(PowerError) as caught:
        wol().off("n1")
    assert said in str(caught.value)
