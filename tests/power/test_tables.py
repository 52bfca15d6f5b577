import contextlib
import random

import pytest

from clues.base.errors import InputError
from clues.power.bmc import parse_address, read_password
from clues.power.settings import PowerSettings
from clues.power.tables import BMC, MAC, Lookup
from clues.power.templates import fill


@pytest.fixture
def table(tmp_path):
    def make(text, column=BMC, template=""):
        (tmp_path / "table").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Lookup(column, template, tmp_path / "table").of

    return make


@pytest.mark.parametrize(
    "text",
    [
        "# BMC node\n{b} node10\n\n{a} node1  # rack 3\n",
        "node10 {b}\nnode1 {a}",
        "\ufeffNODE10\t\t{b} \r\n  Node1\t{a}\t\r\n",
        "node10.example.org,{b}\rnode1.example.org, {a}\r",
        "Node BMC table\n\n{b} node10\n{a} node1\n",
        'Rack,BMC address,Node\n"Row 1, left",{b},node10\n"Row 1, left","{a}","node1"\n,,\n',
        "sep=;\nInventory;;\nHostname;IP;iDRAC IP\nnode10;10.9.9.10;{b}\nnode1;10.9.9.1;{a}\n",
        "Name\tNote\tIPMI\nnode10\t\t{b}\nnode1\tnew disk\t{a}\n",
        "| Node | BMC |\n|---|---|\n| node10 | {b} |\n| node1 | {a} |\n",
        "bmc node\n{b} node10\n{a} node1\n{a} node1\n",
    ],
)
@pytest.mark.parametrize("a, b", [("10.0.0.1", "10.0.0.10"), ("node1-bmc", "node10-bmc")])
def test_every_way_of_saving_a_table_gives_the_same(table, text, a, b):
    of = table(text.format(a=a, b=b))
    assert (of("node1"), of("node10")) == (a, b)
    with pytest.raises(InputError, match="gives no BMC for node"):
        of("node")


def test_a_bmc_in_another_domain_is_not_taken_for_the_node(table):
    of = table("n1.ipmi n1\nn2.a 10.0.0.2\nn2.b 10.0.0.3\n")
    assert [of(name) for name in ("n1", "n1.example.org")] == ["n1.ipmi"] * 2
    assert of("n2.b") == "10.0.0.3"
    with pytest.raises(InputError, match="no BMC"):
        of("n2.c")


def test_one_sheet_serves_for_bmcs_and_macs(table):
    sheet = "Node,BMC MAC,MAC address,BMC\nn1,02:00:00:00:01:01,02-00-00-00-00-01,b1\nn2,,,\n"
    assert table(sheet, MAC)("n1") == "02-00-00-00-00-01"
    assert [table(sheet, BMC, "{node}-ilo")(n) for n in ("n1", "n2")] == ["b1", "n2-ilo"]


@pytest.mark.parametrize(
    "text, message",
    [
        ("n1 10.0.0.1\nn2 10.0.0.2\nn1 10.0.0.3\n", r"'10.0.0.1' \(line 1\) .* \(line 3\)"),
        ("n2 10.0.0.2\nn1,10.9.9.1,10.0.0.1\n", "line 2: cannot tell .* a header"),
        ("n2 10.0.0.2\nNode,Rack\nn1,r3\n", "line 3: cannot tell .* a header"),
        ("n2 10.0.0.2\nn1,rack3,n1-ilo\n", "line 2: cannot tell .* a header"),
    ],
)
def test_an_unclear_line_is_refused_and_costs_only_its_node(table, text, message):
    of = table(text, template="{node}-bmc")
    assert of("n2") == "10.0.0.2"
    with pytest.raises(InputError, match=message):
        of("n1")


def test_a_spreadsheets_unicode_text_is_refused_by_name(table):
    with pytest.raises(InputError, match="UTF-16"):
        table("n1\t10.0.0.1\r\n".encode("utf-16"), template="{node}-bmc")("n1")


def test_an_edit_takes_effect_at_once(table):
    of = table("10.0.0.1 n1 old-rack")
    assert of("n1") == "10.0.0.1"
    table("10.0.0.2 n1 old-rack")
    assert of("n1") == "10.0.0.2"


def test_random_tables_give_an_address_or_our_error(table):
    chance = random.Random(1)
    pieces = [*',;|\t \n\r"#.:[]/', "n1", "node", "bmc", "10.0.0.1", "\udcff", "https://"]
    found = 0
    for _ in range(2000):
        text = "".join(chance.choices(pieces, k=chance.randrange(12)))
        with contextlib.suppress(InputError):
            found += bool(parse_address(table(text.encode(errors="surrogateescape"))("n1"), 1))
    assert found


@pytest.mark.parametrize(
    "template, result",
    [
        ("{node}-bmc", "r2n012.x9-bmc"),
        ("{short}.ipmi", "r2n012.ipmi"),
        ("10.1.0.{number}", "10.1.0.12"),
        ("b{number:04d}-{number:02x}", "b0012-0c"),
    ],
)
def test_templates(template, result):
    assert fill(template, "r2n012.x9") == result


@pytest.mark.parametrize("node", ["-oX=y", "a@b", "a/b", "a b", "login"])
def test_a_name_that_does_not_fit_fills_nothing(node):
    with pytest.raises(InputError):
        fill("{node}{number}", node)


@pytest.mark.parametrize(
    "keys, key",
    [
        ({"bmc": "{name}-bmc"}, "bmc"),
        ({"mac": "{node.__class__}"}, "mac"),
        ({"ssh_login": "'root@{node}"}, "ssh_login"),
        ({"power": "redfish"}, "bmc"),
        ({"power": "wol"}, "mac_table"),
        ({"power_timeout": 0}, "power_timeout"),
    ],
)
def test_bad_settings_name_their_key(keys, key):
    with pytest.raises(InputError, match=f"^{key}"):
        PowerSettings(**keys)


def test_addresses():
    assert parse_address("010.001.000.008", 623) == ("10.1.0.8", 623, "")
    assert parse_address("HTTPS://[FD00::1]:8443/a/", 443) == ("fd00::1", 8443, "/a")
    assert parse_address("fd00::1", 623) == ("fd00::1", 623, "")
    for bad in ("10.1", "10.1.0.256", "b:0", "b:65536", "-H", "a..b", "https://u:hidden@b"):
        with pytest.raises(InputError) as caught:
            parse_address(bad, 623)
        assert "hidden" not in str(caught.value)


def test_a_password_keeps_its_spaces_but_not_an_editors_additions(tmp_path):
    file = tmp_path / "password"
    file.write_bytes(b"\xef\xbb\xbf a #b \r\n\r\n")
    assert read_password(file) == " a #b "
    file.write_text("admin\nhidden\n")
    with pytest.raises(InputError, match="one line"):
        read_password(file)
