"""Real BMCs' habits, over real TLS: old ciphers, factory certificates and their error replies."""

import dataclasses
import ssl
import subprocess

import pytest

from clues.model.nodes import Power
from clues.power import PowerError
from tests.support.bmcs import SYSTEMS, Redfish, driver, login


def openssl(folder, words):
    subprocess.run(["openssl", *words.split()], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def factory(tmp_path_factory, bmc_certificate):
    """Certificates as on an iLO: signed by a maker's authority, for no name that is in use."""
    folder = tmp_path_factory.mktemp("factory")
    curve = "ec -pkeyopt ec_paramgen_curve:P-256"
    openssl(folder, f"req -x509 -newkey {curve} -nodes -subj /CN=Maker -out ca.pem -keyout ca.key")
    kinds = {"ilo": "rsa:2048", "twin": curve, "short": "rsa:1024", "localhost": curve}
    for name, key in kinds.items():
        subject = "localhost" if name == "localhost" else "ILOCZ1234ABCD"
        openssl(folder, f"req -newkey {key} -nodes -subj /CN={subject} -out csr -keyout {name}.key")
        sign = "x509 -req -in csr -CA ca.pem -CAkey ca.key -CAcreateserial"
        openssl(folder, f"{sign} -out {name}.pem")
    return lambda name: (folder / f"{name}.pem", folder / f"{name}.key")


@pytest.fixture
def bmc(factory):
    with Redfish(*factory("ilo")) as mock:
        yield mock


@pytest.fixture
def redfish(bmc, factory, tmp_path):
    usual = {"bmc": bmc.address, "bmc_ca_file": str(factory("ilo")[0]), **login(tmp_path)}
    return lambda **keys: driver(tmp_path, power="redfish", **{**usual, **keys})


def failure(call):
    with pytest.raises(PowerError) as caught:
        call("n1")
    return str(caught.value)


def present(bmc, certificate, ciphers="DEFAULT", newest=ssl.TLSVersion.MAXIMUM_SUPPORTED):
    bmc.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    bmc.tls.set_ciphers(f"{ciphers}:@SECLEVEL=0")
    bmc.tls.minimum_version, bmc.tls.maximum_version = ssl.TLSVersion.MINIMUM_SUPPORTED, newest
    bmc.tls.load_cert_chain(*certificate)


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
@pytest.mark.parametrize("newest", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1])
def test_a_bmc_with_only_rsa_key_exchange_works_by_the_setting_that_is_named(
    bmc, redfish, factory, newest
):
    present(bmc, factory("ilo"), "AES128-SHA:AES256-GCM-SHA384", newest)
    redfish(bmc_old_tls=True).on("n1")
    assert bmc.state == "On"
    assert "not trusted" in failure(redfish(bmc_old_tls=True, bmc_ca_file="").read)
    if "AES128-SHA" in [c["name"] for c in ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).get_ciphers()]:
        return  # Python 3.9 offers RSA key exchange by itself
    assert "bmc_old_tls = on" in failure(redfish().read)


def test_a_bmc_that_hangs_up_at_our_ciphers_gets_the_same_advice(bmc, redfish):
    bmc.finish_request = lambda request, _: request.recv(4096)
    assert "bmc_old_tls = on" in failure(redfish().read)
    assert "bmc_old_tls" not in failure(redfish(bmc_old_tls=True).read)


def test_old_tls_never_means_no_certificate_or_no_encryption(bmc, redfish, factory):
    present(bmc, factory("ilo"), "aNULL:eNULL", ssl.TLSVersion.TLSv1_2)
    assert "TLS" in failure(redfish(bmc_old_tls=True, bmc_verify=False).read)
    assert bmc.requests == []


@pytest.mark.parametrize("name", ["ilo", "short"])
def test_a_factory_certificate_is_pinned_among_others(bmc, redfish, factory, tmp_path, name):
    present(bmc, factory(name))
    texts = [factory(each)[0].read_text() for each in ("twin", name, "localhost")]
    (tmp_path / "pins").write_text("# Köln, rack 3\n".join(texts).replace("\n", "\r\n"))
    power = redfish(bmc_ca_file=str(tmp_path / "pins"))
    power.on("n1")
    assert power.read("n1") is Power.ON
    assert bmc.connections == len(bmc.requests) + 1


def test_beside_pinned_bmcs_only_a_signed_one_costs_a_second_handshake_and_only_once(
    redfish, factory, tmp_path
):
    texts = [factory(each)[0].read_text() for each in ("ca", "twin", "ilo")]
    (tmp_path / "both").write_text("".join(texts))
    extra = []
    for name in ("ilo", "twin", "localhost"):
        with Redfish(*factory(name)) as other:
            power = redfish(bmc=by_name(other), bmc_ca_file=str(tmp_path / "both"))
            assert [power.read("n1"), power.read("n1")] == [Power.OFF] * 2
            extra.append(other.connections - len(other.requests))
    assert extra == [1, 0, 1]


def test_another_certificate_of_the_same_name_and_maker_gets_no_password(bmc, redfish, factory):
    assert redfish().read("n1") is Power.OFF
    bmc.requests.clear()
    present(bmc, factory("twin"))
    for file in ("ilo", "ilo", "ca"):
        said = failure(redfish(bmc_ca_file=str(factory(file)[0])).on)
        assert "not trusted" in said and "bmc_ca_file" in said
    assert bmc.requests == []


def test_the_pin_is_checked_on_every_connection(bmc, redfish, factory):
    bmc.intercept = lambda _, path: present(bmc, factory("twin")) if path != SYSTEMS else None
    assert "not trusted" in failure(redfish().on)
    assert [method for method, _ in bmc.requests] == ["GET", "GET"]


def test_a_pinned_bmc_may_move_to_the_sites_authority(bmc, redfish, factory, tmp_path):
    (tmp_path / "both").write_text(factory("ilo")[0].read_text() + factory("ca")[0].read_text())
    power = redfish(bmc=by_name(bmc), bmc_ca_file=str(tmp_path / "both"))
    assert power.read("n1") is Power.OFF
    present(bmc, factory("localhost"))
    assert power.read("n1") is Power.OFF


def extended(info):
    general = "See @Message.ExtendedInfo for more information."
    return {"error": {"code": "Base.1.0.Error", "message": general, "@Message.ExtendedInfo": info}}


@pytest.mark.parametrize(
    "body, cause",
    [
        (extended([{"MessageId": "iLO.2.14.ResetRequired"}]), "iLO.2.14.ResetRequired"),
        (extended([{"MessageID": "iLO.0.10.Bad", "MessageArgs": ["On", 1]}]), "Bad (On, 1)"),
        (extended({"Message": "The server is\nlocked."}), "The server is locked."),
        (extended([{"Message": "One."}, None, {"Message": "Two."}]), "One.; Two."),
        ({"@Message.ExtendedInfo": [{"Message": "No licence."}]}, "No licence."),
        ({"error": {"code": "Base.1.0.InternalError"}}, "Base.1.0.InternalError"),
        ([], "Bad Request"),
    ],
)
def test_a_refusal_shows_its_cause(bmc, redfish, body, cause):
    bmc.intercept = lambda method, _: (400, body) if method == "POST" else None
    assert failure(redfish().on).endswith(cause)
    assert bmc.resets == ["On"]


@pytest.mark.parametrize("status", [400, 500])
def test_a_refusal_is_no_failure_if_the_node_came_on(bmc, redfish, status):
    bmc.intercept = lambda method, _: bmc.apply("On") or (status, {}) if method == "POST" else None
    redfish().on("n1")
    assert (bmc.state, bmc.resets) == ("On", ["On"])


def test_the_cause_survives_a_failure_of_the_second_read(bmc, redfish):
    replies = {"POST": (400, extended({"Message": "Locked."})), "GET": ("hang up", b"")}
    bmc.intercept = lambda method, _: replies[method] if bmc.resets else None
    assert failure(redfish().on).endswith("Locked.")


def test_ilos_400_for_the_wrong_state_is_waited_out_like_a_409(bmc, redfish):
    pauses = []
    info = {"MessageId": "iLO.2.14.InvalidOperationForSystemState", "MessageArgs": ["Power is on"]}
    refusal = (400, extended([info]))
    bmc.intercept = lambda method, _: refusal if method == "POST" and len(pauses) < 2 else None
    dataclasses.replace(redfish().method, sleep=pauses.append).on("n1")
    assert (bmc.state, bmc.resets) == ("On", ["On"] * 3)


def by_name(bmc):
    return bmc.address.replace("127.0.0.1", "localhost")


def test_an_idrac_that_does_not_know_its_name_is_called_by_its_ip_address(bmc, redfish):
    hosts = []
    bmc.knows_host = lambda host: hosts.append(host) or host == bmc.address
    moved = (308, b"", {"Location": f"https://{bmc.address}{SYSTEMS}/1"})
    bmc.intercept = lambda _, path: moved if path == "/moved" else None
    power = redfish(bmc=f"{by_name(bmc)}/moved")
    power.on("n1")
    assert (power.read("n1"), bmc.resets, hosts.count(by_name(bmc))) == (Power.ON, ["On"], 1)
    bmc.knows_host = lambda host: host == by_name(bmc)
    power.off("n1")
    assert bmc.state == "Off"


def test_an_idrac_that_knows_neither_address_gets_advice(bmc, redfish):
    bmc.knows_host = lambda host: False
    for address in (bmc.address, by_name(bmc)):
        assert "racadm set idrac.webserver.ManualDNSEntry" in failure(redfish(bmc=address).read)
