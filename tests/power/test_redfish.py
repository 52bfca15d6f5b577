import contextlib
import dataclasses
import random

import pytest

from clues.model.nodes import Power
from clues.power import PowerError
from tests.support.bmcs import (
    SYSTEMS,
    Redfish,
    address_of,
    bound_socket,
    driver,
    login,
)
from tests.support.tls import certificate


@pytest.fixture
def bmc(bmc_certificate):
    with Redfish(*bmc_certificate) as mock:
        yield mock


@pytest.fixture
def redfish(bmc, bmc_certificate, tmp_path):
    usual = {"bmc": bmc.address, "bmc_ca_file": str(bmc_certificate[0]), **login(tmp_path)}
    return lambda **keys: driver(tmp_path, power="redfish", **{**usual, **keys})


def failure(call, *arguments):
    with pytest.raises(PowerError) as caught:
        call("n1", *arguments)
    return caught.value


def test_on_soft_off_and_forced_off(bmc, redfish):
    power = redfish()
    for force in (False, True):
        power.on("n1")
        power.on("n1")
        assert power.read("n1") is Power.ON
        power.off("n1", force)
        power.off("n1", force)
        assert power.read("n1") is Power.OFF
    assert bmc.resets == ["On", "GracefulShutdown", "On", "ForceOff"]


@pytest.mark.parametrize("state", ["PoweringOn", "PoweringOff", "Paused"])
def test_only_off_reads_as_off(bmc, redfish, state):
    bmc.state = state
    assert redfish().read("n1") is Power.ON


@pytest.mark.parametrize("state", [None, "Unknown", 0, {}])
def test_a_strange_state_is_not_off(bmc, redfish, state):
    bmc.state = state
    assert "PowerState" in str(failure(redfish().read))
    failure(redfish().on)
    assert bmc.resets == []


def test_a_thousand_polls_some_failing_leak_no_session(bmc, redfish):
    chance = random.Random(3)
    faults = [(500, {}), ("hang up", b""), (200, b"<html>")]
    bmc.intercept = lambda *_: chance.choice(faults) if chance.random() < 0.1 else None
    power, answers = redfish(bmc=f"{bmc.address}{SYSTEMS}/1"), []
    for _ in range(1000):
        with contextlib.suppress(PowerError):
            answers.append(power.read("n1"))
    assert 850 < len(answers) < 950
    assert set(answers) == {Power.OFF}
    assert bmc.sessions == 0


def test_a_lagging_state_gets_one_command_and_no_failure(bmc, redfish):
    bmc.apply = lambda kind: None
    redfish().on("n1")
    assert redfish().read("n1") is Power.OFF
    assert bmc.resets == ["On"]


def test_409_for_20_seconds_is_waited_out_with_the_state_reread(bmc, redfish):
    pauses = []
    bmc.intercept = lambda method, _: (409, {}) if method == "POST" and sum(pauses) < 20 else None
    dataclasses.replace(redfish().method, sleep=pauses.append).on("n1")
    assert (bmc.state, sum(pauses)) == ("On", 20)
    methods = [method for method, path in bmc.requests if path != SYSTEMS]
    assert methods == ["GET", "POST"] * len(bmc.resets)


def test_409_from_a_system_that_came_on_anyway_is_not_retried(bmc, redfish):
    bmc.intercept = lambda method, _: (409, {}) if method == "POST" else None
    dataclasses.replace(redfish().method, sleep=lambda _: bmc.apply("On")).on("n1")
    assert bmc.resets == ["On"]


def test_409_without_end_fails_with_the_bmcs_words(bmc, redfish):
    said = {"error": {"@Message.ExtendedInfo": [{"Message": "The server is busy."}]}}
    bmc.intercept = lambda method, _: (409, said) if method == "POST" else None
    assert "The server is busy." in str(failure(redfish(power_timeout=4).on))


def test_a_system_that_is_powering_off_is_switched_on_afterwards(bmc, redfish):
    bmc.state = "PoweringOff"
    dataclasses.replace(redfish().method, sleep=lambda _: bmc.apply("ForceOff")).on("n1")
    assert (bmc.state, bmc.resets) == ("On", ["On"])


def test_only_listed_reset_types_are_sent(bmc, redfish):
    bmc.allow("On", "ForceOff", "PushPowerButton")
    for _ in range(2):
        redfish().on("n1")
        redfish().off("n1")
        redfish().off("n1")
    assert (bmc.state, bmc.resets) == ("Off", ["On", "PushPowerButton"] * 2)


def test_a_soft_off_never_becomes_a_forced_one(bmc, redfish):
    bmc.state = "On"
    bmc.allow("On", "ForceOff")
    assert "allows only On, ForceOff" in str(failure(redfish().off))
    assert bmc.resets == []


@pytest.mark.parametrize("reply", [(204, b""), ("hang up", b""), (503, {})])
def test_the_button_is_not_pressed_again_while_a_press_may_stand(bmc, redfish, reply):
    bmc.state = "On"
    bmc.allow("On", "ForceOff", "PushPowerButton")
    bmc.intercept = lambda method, _: reply if method == "POST" else None
    power = dataclasses.replace(redfish().method, sleep=lambda _: None)
    with contextlib.suppress(PowerError):
        power.off("n1")
    assert "last press" in str(failure(power.off))
    assert bmc.resets == ["PushPowerButton"]


def test_reset_types_may_be_listed_in_an_action_info(bmc, redfish):
    bmc.reset_types = {"@Redfish.ActionInfo": "/info"}
    info = {"Parameters": [{"Name": "ResetType", "AllowableValues": ["ForceOn", "ForceOff"]}]}
    bmc.intercept = lambda _, path: (200, info) if path == "/info" else None
    redfish().on("n1")
    assert bmc.resets == ["ForceOn"]


def test_of_two_systems_one_must_be_named(bmc, redfish):
    bmc.systems = ["HGX_Baseboard_0", "DGX"]
    assert f"{SYSTEMS}/HGX_Baseboard_0, {SYSTEMS}/DGX" in str(failure(redfish().on))
    assert bmc.resets == []
    redfish(bmc=f"https://{bmc.address}{SYSTEMS}/DGX/").on("n1")
    assert bmc.requests[-1] == ("POST", f"{SYSTEMS}/DGX/Actions/ComputerSystem.Reset")


def test_a_wrong_password_is_named_and_not_tried_until_the_account_locks(bmc, redfish, tmp_path):
    power = redfish(**login(tmp_path, "wrong-one"))
    for _ in range(10):
        error = failure(power.read)
        assert "refused the login" in str(error)
        assert "wrong-one" not in str(error)
        assert not error.unreachable
    assert bmc.refused_logins == 1
    login(tmp_path)
    assert power.read("n1") is Power.OFF


@pytest.mark.parametrize("listening", [False, True])
def test_a_closed_or_silent_port_is_unreachable(redfish, listening):
    with bound_socket() as dead:
        if listening:
            dead.listen()
        error = failure(redfish(bmc=address_of(dead), power_timeout=0.3).read)
    assert error.unreachable
    assert "is unreachable" in str(error)


def test_a_reply_that_trickles_is_cut_off(bmc, redfish):
    bmc.intercept = lambda *_: ("trickle", b"")
    assert failure(redfish(power_timeout=1).read).unreachable


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"{}", b'{"Members": [1]}', b'{"Members": []}', b"[" * 9999, b" " * 2**21],
    ids=len,
)
def test_a_bad_reply_is_our_own_error(bmc, redfish, body):
    bmc.intercept = lambda *_: (200, body)
    assert bmc.address in str(failure(redfish().on))


def test_the_certificate_is_checked_before_the_password_is_sent(bmc, redfish, tmp_path):
    for authorities in ("", str(certificate(tmp_path)[0])):
        assert "not trusted" in str(failure(redfish(bmc_ca_file=authorities).read))
    assert "no PEM" in str(failure(redfish(bmc_ca_file=str(tmp_path / "password")).read))
    assert "in the clear" in str(failure(redfish(bmc=f"http://{bmc.address}").read))
    assert bmc.requests == []
    assert redfish(bmc_ca_file="", bmc_verify=False).read("n1") is Power.OFF


def test_the_password_follows_no_redirect_or_proxy(bmc, redfish, bmc_certificate, monkeypatch):
    with Redfish(*bmc_certificate) as other:
        monkeypatch.setenv("https_proxy", f"http://{other.address}")
        assert redfish().read("n1") is Power.OFF
        bmc.intercept = lambda *_: (307, b"", {"Location": f"https://{other.address}{SYSTEMS}"})
        assert "points elsewhere" in str(failure(redfish().read))
        assert other.requests == []
