"""Prices files as people download and save them. The layouts are real, the figures made up."""

import os
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from clues.base.errors import InputError
from clues.config import parse
from clues.report.price_table.sheet import MAX_LINES
from clues.report.prices_file import describe_prices, parse_prices
from clues.report.tariffs import prices_between
from tests.support.history import local_zone


@pytest.fixture(autouse=True)
def machine_in_new_york():
    """Far from the files' zones, so that a zone that is overlooked shows."""
    with local_zone("America/New_York"):
        yield


def utc(text):
    return datetime.fromisoformat(f"{text}+00:00").timestamp()


def read(text, rate="price", **options):
    """The first time in UTC, then each row's minutes and value. A gap's value is None."""
    rates = parse_prices(text, **options).rates[rate]
    changes = []
    for start, end in rates.covered:
        changes += [(time, round(value, 9)) for time, value in rates.changes(start, end)]
        changes.append((end, None))
    rows = [((end - time) / 60, value) for (time, value), (end, _) in zip(changes, changes[1:])]
    return f"{datetime.fromtimestamp(changes[0][0], ZoneInfo('UTC')):%Y-%m-%d %H:%M}", rows


TWO_HOURS = ("2026-01-14 23:00", [(60, 0.0855), (60, -0.0025)])
EXPORTS = {
    "ENTSO-E, older": """\
"MTU (CET/CEST)","Day-ahead Price [EUR/MWh]","Currency","BZN|ES"
"15.01.2026 00:00 - 15.01.2026 01:00","85.50","EUR"
"15.01.2026 01:00 - 15.01.2026 02:00","-2.50","EUR"
"15.01.2026 02:00 - 15.01.2026 03:00","n/e",""
""",
    "ENTSO-E, saved again with each line as one cell": '''\
"MTU (CET/CEST),""Day-ahead Price [EUR/MWh]"",""Currency"",""BZN|ES"""
"15.01.2026 00:00 - 15.01.2026 01:00,""85.50"",""EUR"""
"15.01.2026 01:00 - 15.01.2026 02:00,""-2.50"",""EUR"""
''',
    "ENTSO-E, newer": """\
"MTU (UTC)","Area","Sequence","Day-ahead Price (EUR/MWh)","Intraday Period (UTC)",\
"Intraday Price (EUR/MWh)"
"14/01/2026 23:00:00 - 15/01/2026 00:00:00","BZN|ES","Without Sequence","85.50","",""
"15/01/2026 00:00:00 - 15/01/2026 01:00:00","BZN|ES","Without Sequence","-2.50","",""
""",
    "SMARD": """\
Datum von;Datum bis;Deutschland/Luxemburg [€/MWh] Originalauflösungen;DE/AT/LU [€/MWh] Original
15.01.2026 00:00;15.01.2026 01:00;85,50;-
15.01.2026 01:00;15.01.2026 02:00;-2,50;-
""",
    "SMARD, older": """\
Datum;Anfang;Ende;Deutschland/Luxemburg [€/MWh] Berechnete Auflösungen
15.01.2026;00:00;01:00;85,50
15.01.2026;01:00;02:00;-2,50
""",
    "SMARD, English": """\
Start date;End date;Germany/Luxembourg [€/MWh] Calculated resolutions
Jan 15, 2026 12:00 AM;Jan 15, 2026 1:00 AM;85.50
Jan 15, 2026 1:00 AM;Jan 15, 2026 2:00 AM;-2.50
""",
    "Nord Pool": """\
Delivery Start (CET);Delivery End (CET);FI Price (EUR)
15.01.2026 00:00:00;15.01.2026 01:00:00;85.50
15.01.2026 01:00:00;15.01.2026 02:00:00;-2.50
""",
    "Nord Pool, older": """\
Elspot Prices in EUR/MWh;;
Data was last updated 31-12-2026;;
;Hours;FI
15-01-2026;00\xa0-\xa001;85,50
15-01-2026;01\xa0-\xa002;-2,50
""",
    "Energy-Charts": """\
Datum (MEZ),Last,Day Ahead Auktion (DE-LU)
,Leistung (MW),"Preis (EUR/MWh, EUR/tCO2)"
2026-01-15T00:00+01:00,51000.5,85.5
2026-01-15T01:00+01:00,50000.1,-2.5
""",
    "Ember": """\
Country,ISO3 Code,Datetime (UTC),Datetime (Local),Price (EUR/MWhe)
Spain,ESP,2026-01-14 23:00:00,2026-01-15 00:00:00,85.5
Spain,ESP,2026-01-15 00:00:00,2026-01-15 01:00:00,-2.5
""",
    "aWATTar": """\
start_timestamp,end_timestamp,marketprice,unit
1768431600000,1768435200000,85.5,Eur/MWh
1768435200000,1768438800000,-2.5,Eur/MWh
""",
    "no headings": "2026-01-14T23:00Z,0.0855\n2026-01-15T00:00Z,-0.0025",
    "this machine's zone": "time,price\n2026-01-14 18:00,.0855\n2026-01-14 19:00,-.0025",
    "offsets": "t,price\n2026-01-14 18:00-05:00,.0855\n2026-01-14 19:00-05:00,-.0025",
    "ranges": "t,price\n2026-01-14 18:00-19:00,.0855\n2026-01-14 19:00-20:00,-.0025",
    "titles and footers": """\
sep=;
Our prices;;
Exported;2026-02-01 10:30 UTC;

Day;From (Europe/Madrid);"Price
(ct/kWh)"
15 Jan 2026;00:00;8,55
;01:00;\u22120,25
;;
Average;;4,15
1) Without taxes
""",
    "zone and unit in a title": "In EUR/MWh, UTC+01:00\nt;x\n15.1.26 0:00;85,5\n15.1.26 1:00;-2,5",
    "money cells": "t (CET);price\n15.01.2026 00:00;0,0855 €\n15.01.2026 01:00;(0,0025 €)",
    "row numbers": ",t,price_eur_mwh\n0,2026-01-14T23:00Z,85.5\n1,2026-01-15T00:00Z,-2.5",
    "spaces": "time price (EUR/MWh)\n2026-01-14 18:00 85.5\n2026-01-14 19:00 -2.5",
    "only ends": "Hour ending (CET),EUR/MWh\n2026-01-15 01:00,85.5\n2026-01-15 02:00,-2.5",
    "to :59": "date,from,to,price\n2026-01-14,18:00,18:59,.0855\n2026-01-14,19:00,19:59,-.0025",
    "a heading with to": "Time set to CET,EUR/MWh\n2026-01-15 00:00,85.5\n2026-01-15 01:00,-2.5",
    "no unit": "Prices for 500 MWh\nt,price\n2026-01-14 18:00,.0855\n2026-01-14 19:00,-.0025",
    "units in rows": "t,NO1,Unit\n2026-01-14 18:00,85.5,MWh\n2026-01-14 19:00,-2.5,MWh",
    "hours from 0": "date,hour (CET),EUR/MWh\n2026-01-15,0,85.5\n2026-01-15,1,-2.5",
    "a column of zones": "t,tz,EUR/MWh\n2026-01-15 00:00,CET,85.5\n2026-01-15 01:00,CET,-2.5",
    "joined downloads": "t,price\n2026-01-14T23:00Z,0.0855\n"
    "t,price\n2026-01-14T23:00Z,0.0855\n2026-01-15T00:00Z,-0.0025",
}


@pytest.mark.parametrize("name", EXPORTS)
def test_each_layout_gives_the_same_two_hours(name):
    assert read(EXPORTS[name]) == TWO_HOURS


def test_octopus_in_pence():
    download = """\
Period from,Period to,Agile Import price (p/kWh),Agile Export price (p/kWh)
01/11/2026 00:00,01/11/2026 00:30,22.5,10
"""
    api = """\
value_exc_vat,value_inc_vat,valid_from,valid_to,payment_method
20,22.5,2026-11-01T00:00:00Z,2026-11-01T00:30:00Z,
"""
    expected = ("2026-11-01 00:00", [(30, 0.225)])
    assert read(download, currency="£", zone=ZoneInfo("Europe/London")) == expected
    assert read(api, currency="GBP", series=["inc_vat"]) == expected


def test_electricity_maps_has_two_kinds_of_co2_and_no_price():
    text = """\
Datetime (UTC),Country,Zone id,Carbon intensity gCO₂eq/kWh (direct),\
Carbon intensity gCO₂eq/kWh (Life cycle),Carbon-free energy percentage (CFE%),Data estimated
2026-01-01 00:00:00,Spain,ES,80,120.5,77.1,false
"""
    assert read(text, "co2_per_kwh", series=["life cycle"]) == ("2026-01-01 00:00", [(60, 0.1205)])
    assert list(parse_prices(text, series=["direct"]).rates) == ["co2_per_kwh"]
    with pytest.raises(InputError, match=r"line 1: several columns .*direct.*prices_series"):
        parse_prices(text)


def test_prices_series_chooses_among_columns_and_among_rows():
    wide = "t;SE3 (EUR/MWh);SE3 (SEK/MWh);SE4 (EUR/MWh)\n2026-01-01T00:00Z;10;110;20"
    assert read(wide, series=["se4"])[1] == [(60, 0.02)]
    assert read(wide, series=["SE3"])[1] == [(60, 0.01)]
    assert read(wide, series=["SE3"], currency="kr")[1] == [(60, 0.11)]
    long = "t,Sequence,price\n" + "".join(
        f"2026-01-01T00:00Z,Sequence Sequence {n},0.{n}\n" for n in (1, 2)
    )
    assert read(long, series=["Sequence 2"])[1] == [(60, 0.2)]
    with pytest.raises(InputError, match=r"line 3: line 2 .*Sequence 2.*prices_series"):
        parse_prices(long)
    with pytest.raises(InputError, match="no heading and no row has 'SE'"):
        parse_prices(wide, series=["SE"])


@pytest.mark.parametrize(
    ("heading", "currency", "rate", "value"),
    [
        ("price", "EUR", "price", 2),
        ("Price (EUR)", "€", "price", 2),
        ("Price per MWh", "EUR", "price", 0.002),
        ("Price in euros per megawatt hour", "EUR", "price", 0.002),
        ("Price (€/M Wh)", "EUR", "price", 0.002),
        ("EURperMWh", "EUR", "price", 0.002),
        ("c€/kWh", "EUR", "price", 0.02),
        ("Preis in Cent pro kWh", "EUR", "price", 0.02),
        ("price (p)", "GBP", "price", 0.02),
        ("Region C (GBP/kWh)", "GBP", "price", 2),
        ("LMP $/MWh", "CAD", "price", 0.002),
        ("öre/kWh", "SEK", "price", 0.02),
        ("Cena (TRY/MWh)", "TRY", "price", 0.002),
        ("co2", "EUR", "co2_per_kwh", 2),
        ("co2_per_kwh", "EUR", "co2_per_kwh", 2),
        ("gCO2eq/kWh", "EUR", "co2_per_kwh", 0.002),
        ("gCO?eq/kWh", "EUR", "co2_per_kwh", 0.002),
        ("CO2 (g)", "EUR", "co2_per_kwh", 0.002),
        ("co2_g_kwh", "EUR", "co2_per_kwh", 0.002),
        ("Emissions kg/MWh", "EUR", "co2_per_kwh", 0.002),
        ("t CO2e/MWh", "EUR", "co2_per_kwh", 2),
        ("lbs/MWh", "EUR", "co2_per_kwh", 0.000907185),
    ],
)
def test_units(heading, currency, rate, value):
    assert read(f"t;{heading}\n2026-01-01 00:00;2", rate, currency=currency)[1] == [(60, value)]


def hourly(*cells, separator=";"):
    rows = [f"2026-01-01 {hour:02}:00{separator}{cell}" for hour, cell in enumerate(cells)]
    return "\n".join([f"time{separator}price", *rows])


@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (["1.234", "0,5"], ";", [1234, 0.5]),
        (["1.234", "0.5"], ";", [1.234, 0.5]),
        (["1.234"], ",", [1.234]),
        (["0,125"], ";", [0.125]),
        (["1.234,5", "1\u202f234,5", "1'234.5", "1,234.5"], ";", [1234.5] * 4),
        (["1,5E-02", "5-", "-€5", "+5", "'-5"], ";", [0.015, -5, -5, 5, -5]),
        (["1", "-", "N/A", "", "#N/A", "2"], ";", [1, None, 2]),
    ],
)
def test_numbers(cells, separator, values):
    assert [value for _, value in read(hourly(*cells, separator=separator))[1]] == values


AUTUMN = ("2026-10-24 23:00", [(60, 1), (60, 2), (60, 3), (60, 4)])


@pytest.mark.parametrize(
    "times",
    [
        ["01:00", "02:00", "02:00", "03:00"],
        ["01:00-02:00", "02:00-03:00", "02:00-03:00", "03:00-04:00"],
        ["01:00 - 02:00", "02:00 - 02:00", "02:00 - 03:00", "03:00 - 04:00"],
        ["01:00", "02:00 (CEST)", "02:00 (CET)", "03:00"],
        ["01:00+02:00", "02:00+02:00", "02:00+01:00", "03:00+01:00"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("direction", [1, -1])
def test_the_hour_that_the_clocks_repeat(times, direction):
    rows = [f"25.10.2026 {time};{n}" for n, time in enumerate(times, 1)]
    assert read("\n".join(["Time (CET);price", *rows[::direction]])) == AUTUMN


def test_a_repeated_hour_that_has_lost_a_row_keeps_the_others_in_place():
    rows = [f"25.10.2026 02:{minute};{n}" for n, minute in enumerate(["30", "00", "30"], 1)]
    assert read("\n".join(["t (CET);price", "25.10.2026 01:30;0", *rows]))[1] == [
        (30, 0),
        (30, None),
        (30, 1),
        (30, 2),
        (30, 3),
    ]


@pytest.mark.parametrize(
    "rows",
    [
        "29.03.2026 01:00;1\n29.03.2026 03:00;2",
        "29.03.2026 01:00 - 29.03.2026 02:00;1\n29.03.2026 02:00 - 29.03.2026 03:00;\n"
        "29.03.2026 03:00 - 29.03.2026 04:00;2",
        "29/03/2026 01:00:00 (CET) - 29/03/2026 03:00:00 (CEST);1\n"
        "29/03/2026 03:00:00 (CEST) - 29/03/2026 04:00:00;2",
    ],
)
def test_the_hour_that_the_clocks_skip(rows):
    assert read(f"MTU (CET/CEST);price\n{rows}") == ("2026-03-29 00:00", [(60, 1), (60, 2)])


def test_hours_counted_from_1_on_a_day_of_25():
    rows = "".join(f"25/10/2026;{hour};{hour}\n" for hour in range(1, 26))
    assert read(f"Fecha (CET);Hora;Precio\n{rows}") == (
        "2026-10-24 22:00",
        [(60, hour) for hour in range(1, 26)],
    )


DAY = 1440


@pytest.mark.parametrize(
    ("times", "minutes"),
    [
        ("00:30", [60]),
        ("00:00 01:00 03:00", [60, 60, "60", 60]),
        ("00:00 00:15 01:15 01:30", [15, 15, "45", 15, 15]),
        ("00:00 00:15 00:45 01:15 01:30", [15, 15, "15", 15, "15", 15, 15]),
        ("00:00 01:00 02:00 03:00 03:15 03:30", [60, 60, 60, 15, 15, 15]),
        ("00:00 06:00 12:00 18:00", [360] * 4),
        ("2026-03-28 2026-03-29 2026-03-31", [DAY, DAY - 60, str(DAY), DAY]),
        ("2026-03-28T23:00Z 2026-03-29T22:00Z", [DAY - 60, DAY]),
        ("2026-01-01 2026-02-01 2026-04-01", [31 * DAY, 28 * DAY, str(31 * DAY - 60), 30 * DAY]),
        ("2026-01-01/2026-01-03 2026-01-03/2026-01-04", [2 * DAY, DAY]),
        ("2026-01-01/2026-01-02 2026-01-03/2026-01-04", [2 * DAY, 2 * DAY]),
    ],
)
def test_a_row_does_not_stretch_over_a_gap(times, minutes):
    """The minutes of a gap are in quotes."""
    cells = [time if "-" in time else f"2026-01-01 {time}" for time in times.split()]
    _, rows = read("t (CET),price\n" + "".join(f"{cell},1\n" for cell in cells))
    assert [length if value else f"{length:.0f}" for length, value in rows] == minutes


@pytest.mark.parametrize("spelling", ["{:02}/02/2026", "02/{:02}/2026"])
def test_days_that_run_on_show_whether_the_month_comes_first(spelling):
    rows = [f"{spelling.format(day)} {hour}:00,1" for day in (3, 4) for hour in range(24)]
    assert read("\n".join(["t (UTC),price", *rows])) == ("2026-02-03 00:00", [(60, 1)] * 48)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: the file is empty"),
        ("<html>\n<p>Please log in", "line 1: expected rows with a time and a price"),
        ("time,price\n08:00,1", "line 2: expected rows"),
        ("time,price\n46023.5,1", "line 2: .*must show the dates"),
        (hourly("1.234", "5"), "line 2: '1.234' could be 1.234 or 1234"),
        (hourly("1.234", "0.5", "0,5"), "line 2: '1.234' could be"),
        (hourly('"1,234"', separator=","), "line 2: '1,234' could be 1234 or 1.234"),
        (hourly("1", "12. Mai"), "line 3: '12. Mai' is not a number"),
        (hourly("1", "1e99"), "line 3: '1e99' is too large"),
        (hourly("0,25", separator=","), "line 2: there are more cells than headings"),
        (hourly("1", '"2', "3"), "line 3: a quotation mark is not closed"),
        (hourly("£1"), "line 2: the prices are in GBP, but .* currency = EUR"),
        (hourly("1") + "\n2026-01-32 00:00;2", "line 3: there is no such date"),
        (hourly("1") + "\n2026-01-01 25:00;2", "line 3: '2026-01-01 25:00' is not a time"),
        (hourly("1") + "\n2026-01-01 01:00 XYZ;2", "line 3: .* is not a time"),
        (hourly("1") + "\n2026-01-01 24:00;2", "line 3: no row can begin at 24:00"),
        (hourly("1") + "\n2026-01-01 00:00;2", "line 3: line 2 has another value"),
        (hourly("1") + "\n2026-01-01 06:00;2", "line 2: .*add a column headed End"),
        (hourly("1") + "\ntime;EUR/MWh\n2026-01-01 01:00;2", "line 3: .*not the same heading"),
        ("t;price\n2026-01-01 0O:00;1\n2026-01-01 01:00;2", "line 2: .* is not a date and time"),
        ("t;price\n03/04/2026 00:00;1", "line 2: the date could be 2026-04-03 or 2026-03-04"),
        ("t;price\n01/01/2026;1\n01/02/2026;1\n01/03/2026;1", "line 3: the date could be"),
        ("t;price\n13/04/2026;1\n04/14/2026;1", "line 3: the month comes first, but on line 2"),
        ("t (CET);price\n2026-03-29 02:00;1", "line 2: the clocks skip 2026-03-29 02:00"),
        ("t (EST);price\n2026-01-01 00:00;1", "line 1: .*prices_timezone"),
        ("t;p/kWh\n2026-01-01;1", "line 1: the prices are in GBP"),
        ("t;Price (mills/kWh)\n2026-01-01;1", "line 1: the prices are in MILLS"),
        ("t;EUR/MWh;Currency\n2026-01-01;1;EUR\n2026-01-02;1;PLN", "line 3: the prices are in PLN"),
        ("t;x;unit\n2026-01-01;1;EUR/MWh\n2026-01-02;1;ct/kWh", "the unit is not the same"),
        ("t;co2\n2026-01-01;250", "line 2: 250 in kg per kWh is no likely amount of CO2"),
        ("t;Load [MW];Used (kWh);EUR/tCO2\n2026-01-01;1;2;3", "line 1: no column has prices"),
        ("t;price\n2026-01-01;-\n2026-01-02;-", "line 1: no column has prices"),
        ("t;EUR/100 kWh\n2026-01-01;1", "line 1: no column has prices"),
        ("t,price,remark\n2026-01-01,0,25", "line 2: .*split at a decimal comma"),
        (hourly("1") + "\nx2026-01-01 01:00;2", "line 3: .* is not a time"),
        (hourly("$1"), "line 2: the prices are in '.', but"),
        ("2026-01-01;1;2", "line 1: .*no headings"),
        ("t;FR;ES\n2026-01-01;1;2", "line 1: several columns could have the prices: 'FR', 'ES'"),
        ("day;hour;price\n2026-01-01;1;1\n2026-01-01;2;1", "line 2: .*from 0 or from 1"),
        ("from;to;price\n2026-01-02 00:00;2026-01-01 00:00;1", "line 2: the end is not after"),
        ("t  price  co2\n2026-01-01  1  1\n2026-01-02     1", "line 3: a cell is missing"),
        pytest.param("\n" * (MAX_LINES + 1), "the limit is 400,000 lines", id="many lines"),
        pytest.param("a" * 5000, "line 1: this has over 4096 characters", id="a long line"),
    ],
)
def test_what_is_unclear_is_refused_with_its_line_and_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_prices(text)


@pytest.fixture
def site(tmp_path):
    text = (
        "[report]\nprices_file = p.csv\nprice = 0.5\n[tariff t]\nhours = 02:00-03:00\nprice = 0.3"
    )
    return parse(f"{text}\ntimezone = UTC", tmp_path / "clues.conf").report


START = utc("2026-01-01 00:00")
FILE = "Zeit (UTC);Börse [€/MWh];CO2 [g/kWh]\n2026-01-01 00:00;100,0;\n2026-01-01 01:00;200,0;400\n"


def by_hour(steps, hours):
    return [round(steps.mean(START + n * 3600, START + (n + 1) * 3600), 9) for n in range(hours)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_gaps_fall_back_on_the_tariffs_and_the_notes_say_so(site, tmp_path, encoding):
    (tmp_path / "p.csv").write_bytes(FILE.replace("\n", "\r\n").encode(encoding))
    price, co2, notes = prices_between(site, START, START + 4 * 3600)
    assert by_hour(price, 4) == [0.1, 0.2, 0.3, 0.5]
    assert by_hour(co2, 4) == [0.25, 0.4, 0.25, 0.25]
    assert notes[0].endswith(
        "read per MWh). The file lacks 2 h of the period's 4 h, where it is "
        "0.3 EUR for 1 h (tariff t) and the flat 0.5 EUR for 1 h."
    )
    assert "lacks 3 h" in notes[1]


def test_a_period_within_a_row_has_that_rows_price(site, tmp_path):
    (tmp_path / "p.csv").write_text(FILE, encoding="utf-8")
    price, _, notes = prices_between(site, START + 4000, START + 4000)
    assert price.values == [0.2]
    assert "lacks" not in notes[0]


def test_a_corrected_file_is_read_again(site, tmp_path):
    for cell, price in (("100", 0.1), ("300", 0.3)):
        (tmp_path / "p.csv").write_text(FILE.replace("100", cell), encoding="utf-8")
        assert by_hour(prices_between(site, START, START + 3600).price, 1) == [price]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text(FILE, encoding="utf-16"), "UTF-16.*save it as"),
        (lambda path: path.write_bytes(b"1" * (2**23 + 1)), "larger than 8 MiB"),
        (lambda path: path.write_text("nothing"), "line 1: expected rows"),
        (os.mkfifo, "is a pipe"),
    ],
    ids=["missing", "UTF-16", "large", "bad", "pipe"],
)
def test_a_file_that_cannot_be_used_loads_but_gives_no_money(tmp_path, make, cause):
    make(tmp_path / "p.csv")
    report = parse("[report]\nprices_file = p.csv", tmp_path / "clues.conf").report
    with pytest.raises(InputError, match=rf"prices_file: .*p\.csv.*{cause}"):
        prices_between(report, START, START + 1)


def test_the_summary_for_doctor(site, tmp_path):
    (tmp_path / "p.csv").write_text(hourly("80", "", "90"))
    sentences, warnings = describe_prices(site, now=START + 86400)
    assert sentences == [
        "Prices ('price', read per kWh) run from 2026-01-01 00:00 to 2026-01-01 03:00, "
        "but for 1 h, and lie between 80 and 90 EUR for a kWh.",
        "The file names no time zone, so its times are read as this machine's.",
    ]
    assert "85 EUR for a kWh, which is unlikely" in warnings[0]
    assert "end at 2026-01-01 03:00" in warnings[1]
    assert len(describe_prices(site, now=START).warnings) == 1
    assert warnings[0] in prices_between(site, START, START + 1).notes
