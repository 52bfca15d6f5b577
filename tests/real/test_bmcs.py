"""The drivers against programs that others wrote: ipmi_sim, sushy-tools and the kernel."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys

import pytest

from clues.model.nodes import Power
from clues.power import PowerError
from clues.power.bmc import LoginPaused, LoginRefused
from clues.power.meters.meter import Errand, NoMeter, NoReading
from tests.support import slurm
from tests.support.bmcs import (
    PASSWORD,
    SYSTEMS,
    address_of,
    bound_socket,
    driver,
    ipmi_sim,
    login,
    meter,
)
from tests.support.cluster import ROOT
from tests.support.meters import DcmiProxy
from tests.support.network import Network, can_isolate
from tests.support.scripts import eventually, write_script
from tests.support.tls import certificate

pytestmark = pytest.mark.real


@pytest.fixture
def has_ipmi(require):
    require(all(map(shutil.which, ("ipmitool", "ipmi_sim", "ss"))), "ipmitool and ipmi_sim")


def test_ipmi_against_the_simulator(tmp_path, has_ipmi):
    state, log = tmp_path / "state", tmp_path / "log"
    state.write_text("0")
    chassis = write_script(
        tmp_path / "chassis",
        f'case "$*" in "get power") echo power:$(cat {state}); exit;;\n'
        f'"set power 1") echo 1 >{state};; *) echo 0 >{state};; esac; echo "$*" >>{log}',
    )
    with bound_socket(socket.SOCK_DGRAM) as free:
        address, port = address_of(free), free.getsockname()[1]

    def ipmi(*secret, bmc=address, **keys):
        return driver(tmp_path, power="ipmi", bmc=bmc, **login(tmp_path, *secret), **keys)

    with ipmi_sim(tmp_path / "sim", port, chassis):
        for user, force in (("admin", False), ("oper", True)):
            power = ipmi(PASSWORD, user)
            power.on("n1")
            assert power.read("n1") is Power.ON
            power.off("n1", force)
            assert power.read("n1") is Power.OFF
        assert log.read_text() == "set power 1\nset shutdown 1\nset power 1\nset power 0\n"
        for secret, cause in (
            (["wrong"], "wrong password"),
            ([PASSWORD, "nobody"], "unknown user"),
            (["x" * 21], "20 bytes"),
        ):
            with pytest.raises(PowerError, match=f"refused the login .*{cause}") as caught:
                ipmi(*secret).on("n1")
            assert not caught.value.unreachable
        with pytest.raises(PowerError, match="no session with cipher suite 17"):
            ipmi(bmc_cipher=17).read("n1")
    with bound_socket(socket.SOCK_DGRAM) as silent:
        with pytest.raises(PowerError, match="no answer to IPMI") as caught:
            ipmi(bmc=address_of(silent)).read("n1")
        assert caught.value.unreachable


def test_ipmitool_reads_a_meter(tmp_path, has_ipmi):
    chassis = write_script(tmp_path / "chassis", "echo power:1")
    with bound_socket(socket.SOCK_DGRAM) as free:
        address, port = address_of(free), free.getsockname()[1]

    def read(*secret, **keys):
        keys = {"bmc": bmc.address, "bmc_cipher": 1, **login(tmp_path, *secret), **keys}
        return meter(tmp_path, power="ipmi", **keys).read("n1", Errand())

    with ipmi_sim(tmp_path / "sim", port, chassis), DcmiProxy(port) as bmc:
        assert read()[:2] == (197, None)
        bmc.watts, bmc.is_active = 1234, False  # OpenBMC says "deactivated" beside a true reading
        assert read(PASSWORD, "oper").watts == 1234
        for bmc.code, bmc.watts, kind, message in (
            (0, 0, NoReading, "0 W"),
            (0, 0xFFFF, NoReading, "no reading"),
            (0xD5, 197, NoReading, "not supported in present state"),
            (0xC0, 197, PowerError, "Node busy"),
            (0xC1, 197, NoMeter, "Invalid command"),
        ):
            with pytest.raises(PowerError, match=message) as caught:
                read()
            assert type(caught.value) is kind
        with pytest.raises(NoMeter):
            read(bmc=address, bmc_cipher=0)
        with pytest.raises(LoginRefused, match="wrong password"):
            read("wrong")
        with pytest.raises(LoginPaused):
            read("wrong")
        bmc.code = 0
        assert read().watts == 197


def test_ipmi_switches_a_real_slurms_nodes_off_and_on_for_a_job(has_ipmi, require):
    require(slurm.AVAILABLE, slurm.NEEDS)
    nodes = ["n1", "n2", "n7"]
    with slurm.Rig(nodes=nodes) as rig, contextlib.ExitStack() as stack:
        scripts = (rig.dir / "bin").rename(rig.dir / "chassis")  # out of the daemon's reach
        chassis = write_script(
            scripts / "control",
            f'case "$2 $3 $4" in\n"get power ") [ $({scripts}/powerstatus $1) = on ] '
            "&& echo power:1 || echo power:0;;\n"
            f'"set power 1") {scripts}/bootnode $1;;\n'
            f'"set shutdown 1") {scripts}/poweroff $1 >/dev/null 2>&1 & ;;\nesac',
        )
        for node in slurm.NODES:
            port = f"962{node[1:]}"
            stack.enter_context(ipmi_sim(rig.dir / node, port, f"{chassis} {node}", rig.command))
        keys = {"power": "ipmi", "bmc": "127.0.0.1:962{number}", **login(rig.dir)}
        rig.serve(policy="idle_time = 1s\n" + "\n".join(f"{k} = {v}" for k, v in keys.items()))
        rig.wait(lambda: not rig.powered())
        assert sorted(rig.switched("off")) == nodes
        rig.wait_done(rig.sbatch("-p", "big", "--gres=gpu:1"))
        assert rig.switched("on") in (["n7"], ["n8"])
        rig.wait(lambda: not rig.powered())
        assert rig.run(sys.executable, ROOT / "bin/powerstatus", "n7") == "off\n"
        assert PASSWORD not in rig.log()


SUSHY = """
import bcrypt
SUSHY_EMULATOR_STATE_DIR = {folder!r}
SUSHY_EMULATOR_AUTH_FILE = {folder!r} + "/users"
with open(SUSHY_EMULATOR_AUTH_FILE, "wb") as users:
    users.write(b"admin:" + bcrypt.hashpw({password!r}.encode(), bcrypt.gensalt(4)))
SUSHY_EMULATOR_FAKE_SYSTEMS = [
    dict(uuid="00000000-0000-0000-0000-00000000000" + n, name="n" + n, power_state=state, nics=[])
    for n, state in (("1", "Off"), ("2", "On"), ("3", "On"))
]
"""


@pytest.fixture
def sushy(tmp_path, require):
    require(shutil.which("sushy-emulator"), "sushy-tools")
    cert, key = certificate(tmp_path)
    (tmp_path / "sushy.conf").write_text(SUSHY.format(folder=str(tmp_path), password=PASSWORD))
    with bound_socket() as free:
        host, port = free.getsockname()
    command = ["sushy-emulator", "--fake", "-i", host, "-p", str(port)]
    command += ["--config", tmp_path / "sushy.conf", "--ssl-certificate", cert, "--ssl-key", key]

    def listens():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex((host, port)) == 0

    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(tmp_path)}) as server:
        try:
            eventually(listens)
            yield f"{host}:{port}", str(cert)
        finally:
            server.kill()


def test_redfish_against_sushy_tools_over_tls(sushy, tmp_path):
    address, cert = sushy
    by_name = f"{address}{SYSTEMS}/{{node}}"  # answered with a redirect

    def redfish(password=PASSWORD, bmc=by_name, ca=cert):
        keys = login(tmp_path, password)
        return driver(tmp_path, power="redfish", bmc=bmc, bmc_ca_file=ca, **keys)

    def states():
        return [power.read(node) for node in ("n1", "n2", "n3")]

    power = redfish()
    assert states() == [Power.OFF, Power.ON, Power.ON]
    # It has a chassis for all its systems, and no meter.
    with pytest.raises(NoMeter):
        keys = {"bmc": by_name, "bmc_ca_file": cert, **login(tmp_path)}
        meter(tmp_path, power="redfish", **keys).read("n2", Errand())
    power.on("n1")
    power.off("n2")
    power.off("n3", force=True)
    eventually(lambda: states() == [Power.ON, Power.OFF, Power.OFF])
    for keys, node, message in (
        ({"password": "wrong"}, "n1", "refused the login"),
        ({"ca": ""}, "n1", "not trusted"),
        ({"bmc": address}, "n1", "lists 3 systems"),
        ({}, "n9", "404 .* n9 was not found"),
    ):
        with pytest.raises(PowerError, match=message):
            redfish(**keys).read(node)


LISTENER = """
import socket
listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
listener.bind(("", 9))
listener.settimeout(60)
print("listening", flush=True)
print(listener.recv(999).hex())
"""


def test_a_wake_on_lan_broadcast_crosses_a_veth_pair(tmp_path, require):
    require(can_isolate(), "root and network namespaces")
    (tmp_path / "macs.txt").write_text("n1 02:00:5e:10:00:01\n")
    config = tmp_path / "clues.conf"
    policy = "[server]\nbin_dir = bin\n[policy]\npower = wol\nmac_table = macs.txt\n"
    with Network(["n1"]) as net:
        boot = [*net.visit, sys.executable, ROOT / "bin/bootnode", "-c", config, "n1"]
        listen = [*net.visit, "nsenter", "--net=/run/netns/n1", sys.executable, "-c", LISTENER]
        config.write_text(policy)  # with no default route, the default address leads nowhere
        assert b"set wol_broadcast" in subprocess.run(boot, capture_output=True).stderr
        config.write_text(f"{policy}wol_broadcast = 10.77.0.255\n")
        with subprocess.Popen(listen, stdout=subprocess.PIPE, text=True) as node:
            assert node.stdout.readline() == "listening\n"
            net.run(*boot)
            assert node.stdout.read() == "ff" * 6 + "02005e100001" * 16 + "\n"
