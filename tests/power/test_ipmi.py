"""Against a stand-in for ipmitool that prints what version 1.8.19 does."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from clues.model.nodes import Power
from clues.power import PowerError
from tests.support.bmcs import PASSWORD, driver, login
from tests.support.scripts import eventually

IPMITOOL = f"""
fail() {{ printf '%s\\nError: Unable to establish IPMI v2 / RMCP+ session\\n' "$1" >&2; exit 1; }}
echo "Loading IANA PEN Registry..." >&2
case "$*" in
  *"-H hung"*) until [ -e "$0.release" ]; do sleep 0.1; done; fail "Get Auth Capabilities error" ;;
  *"-H old"*"-C 3 "*) echo "Get HPM.x Capabilities request failed, compcode = d4" >&2 ;;
  *"-H new"*"-C 17 "*) ;;
  *) fail "Error in open session response message : invalid authentication algorithm" ;;
esac
[ "$IPMITOOL_PASSWORD" = "{PASSWORD}" ] || fail "> RAKP 2 HMAC is invalid"
case "$*" in
  *status) echo "Chassis Power is on" ;;
  *"-H new"*) echo "Set Chassis Power Control failed: Command not supported in present state" >&2
     exit 1 ;;
esac
"""
ports = itertools.count(1000)


@pytest.fixture
def calls(fake_program):
    log = fake_program("ipmitool", IPMITOOL)
    return lambda: log.read_text().splitlines()


@pytest.fixture
def ipmi(tmp_path, calls):
    usual = {"bmc": f"{{node}}.invalid:{next(ports)}", **login(tmp_path)}
    return lambda **keys: driver(tmp_path, power="ipmi", **{**usual, **keys})


def test_suites_3_and_17_both_work_while_a_third_bmc_hangs(ipmi, calls, tmp_path):
    with ThreadPoolExecutor() as pool:
        hung = pool.submit(ipmi().read, "hung")
        eventually(calls)
        try:
            assert [ipmi().read(node) for node in ("old", "new", "old")] == [Power.ON] * 3
            assert not hung.done()
        finally:
            (tmp_path / "path/ipmitool.release").touch()
        assert hung.exception().unreachable
    suites = [call.split("-C ")[1].split()[0] for call in calls()]
    assert suites == ["17", "17", "3", "17", "3"]  # old's is remembered


def test_a_configured_suite_is_the_only_one_tried(ipmi, calls):
    with pytest.raises(PowerError, match=r"suite 17 .*invalid authentication algorithm"):
        ipmi(bmc_cipher=17).read("old")
    assert len(calls()) == 1


def test_off_is_soft_unless_forced_and_no_secret_is_in_argv(ipmi, calls, monkeypatch):
    monkeypatch.setenv("IPMITOOL_PASSWORD", "the admin's own")
    power = ipmi(bmc_cipher=3)
    power.on("old")
    power.off("old")
    power.off("old", force=True)
    assert [call.split()[-1] for call in calls()] == ["on", "soft", "off"]
    assert not any(PASSWORD in call for call in calls())


def test_a_refusal_counts_only_if_the_power_is_not_as_wanted(ipmi):
    ipmi().on("new")
    with pytest.raises(PowerError, match="refused power soft: Set Chassis Power Control failed"):
        ipmi().off("new")


def test_a_wrong_password_is_tried_once(ipmi, calls, tmp_path):
    for _ in range(3):
        with pytest.raises(PowerError, match="wrong password") as caught:
            ipmi(**login(tmp_path, "other")).read("new")
        assert not caught.value.unreachable
    assert len(calls()) == 1


def test_an_ipmitool_that_overruns_means_unreachable(ipmi):
    began = time.monotonic()
    with pytest.raises(PowerError, match=r"no answer in 0\.3s") as caught:
        ipmi(power_timeout=0.3).on("hung")
    assert caught.value.unreachable
    assert time.monotonic() - began >= 0.3


def test_missing_parts_are_named(ipmi, tmp_path, monkeypatch):
    with pytest.raises(PowerError, match=r"cannot read .*absent"):
        ipmi(bmc_password_file=str(tmp_path / "absent")).read("new")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PowerError, match="cannot run ipmitool"):
        ipmi().read("new")
