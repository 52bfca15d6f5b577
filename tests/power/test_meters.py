"""The meters by themselves: Redfish against a mock over TLS, and the site's script."""

import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from clues.model.nodes import Power
from clues.power import PowerError, bmc
from clues.power.bmc import LoginPaused, LoginRefused
from clues.power.meters.meter import Errand, NoMeter, NoReading
from clues.power.meters.script import parse_watts
from tests.support.bmcs import PASSWORD, SYSTEMS, driver, login, meter
from tests.support.meters import CHASSIS, MeteredRedfish, chassis, metrics, power, server, system
from tests.support.scripts import eventually, write_script
from tests.support.tls import certificate


@pytest.fixture
def mock(bmc_certificate):
    with MeteredRedfish(*bmc_certificate, server(EnvironmentMetrics=metrics(374))) as running:
        yield running


@pytest.fixture
def keys(mock, bmc_certificate, tmp_path):
    trust = {"bmc_ca_file": str(bmc_certificate[0])}
    return {"power": "redfish", "bmc": mock.address, **trust, **login(tmp_path)}


@pytest.fixture
def read(keys, tmp_path):
    redfish = meter(tmp_path, **keys)
    return lambda errand=None: redfish.read("n1", errand or Errand())[:2]


def drawing(watts):
    return {"EnvironmentMetrics": metrics(watts)}


def controls(entries):
    return server(Power={"PowerControl": entries})


TRAY = chassis("tray", "Zone", EnvironmentMetrics=metrics(2000))
BLADES = system("1", "box", "b1") | system("2", "box", "b2")
ONE = {"PowerConsumedWatts": 344}

SITES = {
    "the new resource first": (server(Power=power(344), **drawing(374)), (374, None)),
    "the old one": (server(Power=power(344)), (344, None)),
    "the old one behind a null": (server(Power=power(344), **drawing(None)), (344, None)),
    "the old one behind a dead link": (server(Power=power(344), EnvironmentMetrics=0), (344, None)),
    "kWh": (server(EnvironmentMetrics=metrics(374, EnergykWh=2.5)), (374, 9e6)),
    "joules": (server(EnvironmentMetrics=metrics(374, EnergykWh=2, EnergyJoules=77)), (374, 77)),
    "a counter alone": (server(EnvironmentMetrics={"EnergyJoules": {"Reading": 7}}), (None, 7)),
    "a counter beside 0 W": (server(EnvironmentMetrics=metrics(0, EnergyJoules=7)), (None, 7)),
    "a counter beside the old one": (
        server(Power=power(344), EnvironmentMetrics={"EnergyJoules": {"Reading": 7}}),
        (344, 7),
    ),
    "a counter at 0": (server(EnvironmentMetrics=metrics(374, EnergykWh=0)), (374, None)),
    "an object for a list, a number in quotes": (controls({"PowerConsumedWatts": "9"}), (9, None)),
    "processors first": (
        controls([None, {"PhysicalContext": "CPU", "PowerConsumedWatts": 90}, ONE]),
        (344, None),
    ),
    "a link only from the chassis": (system("1") | chassis("1U", **drawing(374)), (374, None)),
    "a tray that names its chassis": (
        system("1", "tray", "4U")
        | chassis("tray", inside="4U", Power=power(2000, "B"))
        | chassis("4U", Power=power(2600)),
        (2600, None),
    ),
    "a chassis that names its tray": (
        system("1", "tray", "4U")
        | chassis("tray", Power=power(2000, "B"))
        | chassis("4U", contains=["tray"], Power=power(2600)),
        (2600, None),
    ),
    "a tray with no link": (
        system("1", "tray", "4U") | TRAY | chassis("4U", **drawing(2600)),
        (2600, None),
    ),
    "a tray that passes for a server": (
        system("1", "tray", "4U")
        | chassis("tray", **drawing(2000))
        | chassis("4U", **drawing(2600)),
        (2600, None),
    ),
    "the same supplies twice": (
        system("1", "a", "b") | chassis("a", Power=power(344)) | chassis("b", Power=power(344)),
        (344, None),
    ),
    "a GPU box with its own supplies": (
        system("1", "1U", "box")
        | chassis("1U", Power=power(344))
        | chassis("box", "Expansion", Power=power(2000, "B")),
        (2344, None),
    ),
    "a system of two blades": (
        system("1", "a", "b")
        | chassis("a", "Blade", **drawing(200))
        | chassis("b", "Blade", **drawing(210)),
        (410, None),
    ),
    "a blade's own meter": (
        BLADES
        | chassis("box", "Enclosure", systems="12", Power=power(4000))
        | chassis("b1", "Blade", inside="box", **drawing(210)),
        (210, None),
    ),
    "a DPU is no neighbour": (
        system("1", "1U") | system("2", kind="DPU") | chassis("1U", systems="12", **drawing(374)),
        (374, None),
    ),
    "an enclosure for a blade with no meter": (
        BLADES
        | chassis("box", "Enclosure", systems=(), Power=power(4000))
        | chassis("b1", "Blade"),
        NoMeter,
    ),
    "an enclosure that holds blades": (
        system("1", "box")
        | chassis("box", "Enclosure", contains=["b2"], Power=power(4000))
        | chassis("b2", "Blade", systems=()),
        NoMeter,
    ),
    "a chassis that names two systems": (
        BLADES | chassis("box", systems="12", Power=power(4000)),
        NoMeter,
    ),
    "a chassis that two systems name": (
        BLADES | chassis("box", systems=(), Power=power(4000)),
        NoMeter,
    ),
    "a tray in a shared chassis": (
        system("1", "box", "tray") | chassis("box", systems="12") | TRAY,
        NoMeter,
    ),
    "a rack": (system("1", "r") | chassis("r", "Rack", Power=power(9000)), NoMeter),
    "a meter only on the tray": (system("1", "tray", "4U") | TRAY | chassis("4U"), NoMeter),
    "a PowerSubsystem": (server(PowerSubsystem={"CapacityWatts": 800}), NoMeter),
    "temperatures alone": (server(EnvironmentMetrics={"TemperatureCelsius": {}}), NoMeter),
    "no chassis": (system("1"), NoMeter),
    "an empty PowerControl": (server(Power=power(344) | {"PowerControl": []}), NoReading),
    "one of two blades silent": (
        system("1", "a", "b")
        | chassis("a", "Blade", **drawing(200))
        | chassis("b", "Blade", **drawing(None)),
        NoReading,
    ),
}


@pytest.mark.parametrize("name", SITES)
def test_the_draw_of_the_node_and_nothing_else_is_read(mock, keys, tmp_path, name):
    resources, expected = SITES[name]
    mock.serve(resources)
    redfish = meter(tmp_path, **{**keys, "bmc": f"{mock.address}{SYSTEMS}/1"})
    for _ in range(2):  # by a search, and then by what that found
        if isinstance(expected, tuple):
            assert redfish.read("n1", Errand())[:2] == expected
        else:
            with pytest.raises(expected):
                redfish.read("n1", Errand())


def test_no_rating_and_no_impossible_number_is_passed_on(mock, read):
    odd = [0, None, -5, float("nan"), float("inf"), 10**400, True, "n/a", [], 500]
    for part, make, ratings in (
        ("EnvironmentMetrics", metrics, [1000]),
        ("Power", power, [800, 750, 1500]),
    ):
        for value in (*odd, *ratings):
            mock.serve(server(**{part: make(value)}))
            with pytest.raises(NoReading):
                read()
    mock.serve(server(Power=power(60_000)))  # this one is for the engine to judge
    assert read() == (60_000, None)


def test_a_search_takes_one_connection_and_a_reading_one_get(mock, read):
    read()
    assert (mock.connections, len(mock.requests)) == (1, 4)
    mock.serve(server(EnvironmentMetrics=metrics(0)))
    with pytest.raises(NoReading, match="0 W"):
        read()
    mock.serve(server(EnvironmentMetrics=metrics(120)))
    assert read() == (120, None)
    assert mock.requests[4:] == [("GET", f"{CHASSIS}/1U/EnvironmentMetrics")] * 2
    assert mock.sessions == 0


@pytest.mark.parametrize("announced", [True, False])
def test_a_bmc_may_hang_up_after_each_answer(mock, read, announced):
    mock.keeps_alive = not announced
    if not announced:
        mock.intercept = lambda *_: None if len(mock.requests) % 2 else ("hang up", b"")
    assert read() == (374, None)
    assert mock.connections == 4


def test_a_meter_that_new_firmware_has_moved_is_found_again(mock, read):
    read()
    mock.serve(server(Power=power(344)))
    with pytest.raises(PowerError, match="404"):
        read()
    assert read() == (344, None)


def test_a_busy_bmc_is_not_taken_for_one_with_no_meter(mock, read):
    mock.intercept = lambda _, path: (503, {}) if path.endswith("Metrics") else None
    with pytest.raises(PowerError) as caught:
        read()
    assert not isinstance(caught.value, NoMeter)


def test_rival_chassis_are_not_settled_while_the_node_is_off(mock, read):
    both = system("1", "a", "b")
    mock.state = "Off"
    mock.serve(both | chassis("a", **drawing(30)) | chassis("b", **drawing(20)))
    assert read() == (30, None)
    mock.state = "On"
    mock.serve(both | chassis("a", **drawing(2000)) | chassis("b", **drawing(2600)))
    assert read() == (2600, None)


def test_a_reading_sends_no_password_to_a_stranger(mock, read, tmp_path):
    read()
    mock.requests.clear()
    mock.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    mock.tls.load_cert_chain(*certificate(tmp_path))
    with pytest.raises(PowerError, match="not trusted"):
        read()
    assert mock.requests == []


def test_a_wrong_password_is_offered_once_in_hours(mock, read, tmp_path, monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(bmc, "time", clock := Clock())
    login(tmp_path, "wrong")
    offered = []
    for clock.now in range(0, 48 * 3600, 600):
        with pytest.raises((LoginRefused, LoginPaused), match="refused the login"):
            read()
        offered += [clock.now / 3600] * (mock.refused_logins - len(offered))
    assert offered == [0, 1, 5, 29]
    login(tmp_path, PASSWORD)
    assert read() == (374, None)


def test_a_password_that_a_command_found_wrong_is_not_offered(mock, keys, read, tmp_path):
    login(tmp_path, "wrong")
    with pytest.raises(LoginRefused):
        driver(tmp_path, **keys).read("n1")
    with pytest.raises(LoginPaused):
        read()
    assert mock.refused_logins == 1


@pytest.mark.parametrize("status", [401, 403])
def test_a_refused_reading_stops_no_command_and_a_command_ends_the_pause(
    mock, keys, read, tmp_path, status
):
    mock.intercept = lambda *_: (status, {})
    with pytest.raises(LoginRefused):
        read()
    mock.intercept = lambda *_: None
    with pytest.raises(LoginPaused):
        read()
    assert driver(tmp_path, **keys).read("n1") is Power.ON
    assert read() == (374, None)


def test_a_reading_that_is_called_off_hangs_up_and_asks_no_more(mock, read):
    gate, errand = threading.Event(), Errand(patience=600)
    mock.intercept = lambda _, path: gate.wait(60) and None if path != SYSTEMS else None
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read, errand)
        eventually(lambda: len(mock.requests) == 2)
        errand.call_off()
        try:
            assert isinstance(reading.exception(30), PowerError)
        finally:
            gate.set()
    assert (mock.connections, len(mock.requests)) == (1, 2)


def test_an_answer_that_trickles_gets_only_the_errands_patience(mock, read):
    mock.intercept = lambda *_: ("trickle", b"")
    with pytest.raises(PowerError, match="timed out") as caught:
        read(Errand(patience=0.2))
    assert caught.value.unreachable


def test_watts_are_taken_as_people_print_them():
    ways = {
        197: ["197", " 197\r\n", "197W", "197 Watts", "+197.", "1.97e+02", "197000 mW"],
        197.5: ["197.5 W", "197,5", "197,50 w", "\ufeff197.5"],
        200: ["0.2 kW", "0,200 kW", ".2KW", "0.2 kilowatts"],
        1234.5: ["1,234.5", "1.234,5 W", "1\u202f234,5", "1'234.5"],
        1.234: ["1.234"],
        0: ["0", "0.0 W"],
    }
    for watts, texts in ways.items():
        assert [parse_watts(text) for text in texts] == [pytest.approx(watts)] * len(texts)


@pytest.mark.parametrize(
    "text", ["-5", "nan", "inf", "1e999", "2 kWh", "3 MW", "197 198", "1\n2", "n1: 5", ".", "1,234"]
)
def test_anything_else_is_refused_with_what_was_printed(text):
    with pytest.raises(PowerError, match="powerwatts printed") as caught:
        parse_watts(text)
    assert repr(text) in str(caught.value)


@pytest.mark.parametrize("way", [{}, {"power": "wol", "mac": "02:00:5e:10:00:01"}])
def test_the_script_gets_the_nodes_name(tmp_path, way):
    script = meter(tmp_path, **way)
    with pytest.raises(NoMeter, match=r"there is no .*powerwatts"):
        script.read("n0", Errand())
    write_script(tmp_path / "bin/powerwatts", '[ $1 != n9 ] && echo "${1#n} W"')
    assert [script.read(node, Errand()).watts for node in ("n0", "n7")] == [0, 7]
    for node, message in (("n9", "exited with 1"), ("-n", "not a node's name")):
        with pytest.raises(PowerError, match=message):
            script.read(node, Errand())
