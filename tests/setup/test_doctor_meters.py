"""What `doctor` says of meters."""

from contextlib import ExitStack

import pytest

from clues.cli.main import main
from tests.support.bmcs import login
from tests.support.cluster import Cluster
from tests.support.meters import MeteredRedfish, metrics, power, server
from tests.support.scripts import write_script
from tests.support.tls import certificate


@pytest.fixture
def doctor(capsys):
    def run(cluster, *options):
        status = main(["doctor", "-c", str(cluster.config), *options])
        lines = capsys.readouterr().out.splitlines()
        return status, "\n".join(" ".join(line.split()) for line in lines)

    return run


def test_bmcs_fold_by_their_kind_of_meter_and_a_wrong_password_is_tried_once(tmp_path, doctor):
    tls = certificate(tmp_path)
    sites = {
        "n1": server(EnvironmentMetrics=metrics(374, EnergykWh=3)),
        "n2": server(EnvironmentMetrics=metrics(120, EnergykWh=5)),
        "n3": server(Power=power(344)),
        "n4": server(),
        "n5": server(Power=power(800)),
        "n6": server(Power=power(0)),
        "n7": server(Power=power(344)),
        "n8": server(Power=power(344)),
    }
    with ExitStack() as stack:
        bmcs = {n: stack.enter_context(MeteredRedfish(*tls, site)) for n, site in sites.items()}
        bmcs["n6"].state = "Off"
        bmcs["n7"].intercept = lambda *_: (401, {})
        (tmp_path / "bmcs").write_text("".join(f"{n} {bmc.address}\n" for n, bmc in bmcs.items()))
        policy = {"power": "redfish", "bmc_table": "bmcs", "bmc_ca_file": tls[0], **login(tmp_path)}
        up, extra = [n for n in sites if n != "n6"], "[group g]\nnodes = n8\nmeter_interval = 0"
        said = doctor(Cluster(tmp_path, up=up, down=["n6"], policy=policy, extra=extra))[1]
    for line in (
        "n[1-2]: metered by Redfish EnvironmentMetrics, with an energy counter: 120 to 374 W",
        "ok meter n3: metered by Redfish Power: 344 W",
        "ok meter n4: no meter, since the BMC shows no power reading",
        "warning meter n5: no reading, since the BMC gives a rating",
        "ok meter n6: no reading while down",
        "ok meter n7: not asked",
        "ok meter n8: not read, since meter_interval = 0",
    ):
        assert line in said, said
    assert (len(bmcs["n7"].requests), bmcs["n8"].asked_for("Power")) == (1, 0)


def test_a_script_that_is_absent_or_wrong_is_no_error(tmp_path, doctor):
    cluster = Cluster(tmp_path, up=["n1", "n2", "n3", "n4"])
    (tmp_path / "bin/powerstatus").unlink()
    assert f"n[1-4]: no meter, since there is no {tmp_path}/bin/powerwatts" in doctor(cluster)[1]
    body = "case $1 in n1) echo 0.2 kW;; n2) echo 0;; *) echo $1 is fine;; esac"
    write_script(tmp_path / "bin/powerwatts", body)
    status, said = doctor(cluster)
    assert status == 0
    assert "ok meter n1: metered by powerwatts: 200 W" in said
    assert "warning meter n2: the reading cannot be true, and is not used: 0 W" in said
    assert "warning meter n[3-4]: the meter cannot be read: powerwatts printed 'NODE is" in said


@pytest.mark.parametrize(
    "watts, expected",
    [
        ((120, 8.5, 260), "ok cycle n1: idle 120 W, boot 260 W, off 8.5 W\n"),
        ((120, 120, 120), "off 120 W: the meter hardly fell with the power off"),
    ],
)
def test_a_cycle_prints_the_watts(tmp_path, doctor, watts, expected):
    """The meter still shows the idle draw for one reading after the power-off."""
    idle, off, boot = watts
    cluster = Cluster(tmp_path, up=["n1"], policy={"meter_interval": "1s"}, boot_time=1.5)
    shown = tmp_path / "shown"
    shown.write_text(f"{idle}\n")
    cluster.script("poweroff", before=f"echo {off} >{shown}.next")
    cluster.script("bootnode", before=f"echo {boot} >{shown}")
    write_script(tmp_path / "bin/powerwatts", f"cat {shown}; mv {shown}.next {shown}; true")
    status, said = doctor(cluster, "--cycle", "n1")
    assert (status, expected in said) == (0, True), said
    assert ("To mend: set meter_interval = 0" in said) == (idle == off)
