import random
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from clues.config import ConfigError, parse
from clues.report.tariffs import prices_between

MADRID = ZoneInfo("Europe/Madrid")
NIGHT = "hours = 22:00-06:00; price = 0.1"


def report(**tariffs):
    """Each tariff's keys are separated by semicolons."""
    lines = ["[report]", "price = 9", "co2_per_kwh = 3"]
    for name, keys in tariffs.items():
        zone = [] if "timezone" in keys else ["timezone = Europe/Madrid"]
        lines += [f"[tariff {name}]", *zone, *keys.split("; ")]
    return parse("\n".join(lines)).report


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=MADRID).timestamp()


def rates(tariffs, *times, rate="price"):
    """The order of the sections must make no difference."""
    found = []
    for written in (tariffs, dict(reversed(tariffs.items()))):
        steps = getattr(prices_between(report(**written), at("2026-01-01"), at("2028-01-01")), rate)
        found.append([steps.mean(at(time), at(time) + 1) for time in times])
    assert found[0] == found[1]
    return found[0]


def test_with_no_tariff_the_rates_are_flat():
    price, co2, notes = prices_between(report(), 0, 1e9)
    assert (price.values, co2.values) == ([9], [3])
    assert notes == ["The price of a kWh is a flat 9 EUR.", "The CO2 of a kWh is a flat 3 kg."]


def test_the_narrower_wins_and_what_it_leaves_out_falls_to_the_next():
    tariffs = {"night": "hours = 22-6; price = -0.1", "week": "days = mon-fri; co2_per_kwh = 0"}
    tariffs["all"] = "price = 0.2"
    times = "2027-01-01 12:00", "2027-01-01 23:00", "2027-01-02 05:59"  # from Friday to Saturday
    assert rates(tariffs, *times) == [0.2, -0.1, -0.1]
    assert rates(tariffs, *times, rate="co2") == [0, 0, 3]


def test_a_new_contract_begins_at_midnight_and_leaves_the_past_alone():
    tariffs = {
        "day": "price = 0.2",
        "night": NIGHT,
        "new": "from = 2027-01-01; price = 0.3",
        "new-night": "from = 2027-01-01; hours = 23:00-07:00; price = 0.15",
    }
    before, after = ["2026-12-31 12:00", "2026-12-31 23:59"], ["2027-01-01 00:00"]
    assert rates(tariffs, *before, *after, "2027-01-01 22:30") == [0.2, 0.1, 0.15, 0.3]


def test_until_and_dates_end_at_midnight_too():
    times = "2027-01-14 23:00", "2027-01-15 01:00", "2027-01-15 23:59", "2027-01-16 00:00"
    assert rates({"n": f"{NIGHT}; until = 2027-01-15"}, *times) == [0.1, 0.1, 0.1, 9]
    assert rates({"n": f"{NIGHT}; dates = 2027-01-15"}, *times) == [9, 0.1, 0.1, 9]


def test_special_days_beat_a_season_and_both_beat_a_newer_tariff():
    tariffs = {
        "holiday": "dates = 25 Dec 2027; price = 0.05",
        "winter": "dates = 2027-11-01 to 2028-02-29; hours = 16:00-19:00; price = 0.5",
        "new": "from = 2027-12-01; price = 0.3",
    }
    times = "2027-12-25 17:00", "2027-12-26 17:00", "2027-12-26 12:00"
    assert rates(tariffs, *times) == [0.05, 0.5, 0.3]


@pytest.mark.parametrize(
    ("tariffs", "expected"),
    [
        ({"n": f"{NIGHT}; until = 2026-12-31", "new": "from = 2027-01-01; price = 0.3"}, 0.3),
        ({"n": NIGHT, "new": "from = 2027-01-01; hours = 06:00-22:00; price = 0.3"}, 0.1),
        ({"n": NIGHT, "d": "hours = 6-22; price = 1", "new": "from = 1.1.2027; price = 0.3"}, 0.3),
        ({"n": NIGHT, "new": "from = 2027-01-01; co2_per_kwh = 0.3"}, 0.1),
        ({"n": NIGHT, "weekend": "days = sat,sun; price = 0.1"}, 0.1),
        ({"old": "until = 2027-06-30; price = 0.2", "now": "price = 0.3"}, 0.2),
        (
            {
                "n": NIGHT,
                "weekend": "days = sat,sun; price = 0.2",
                "early": "days = sat,sun; hours = 00:00-06:00; price = 0.05",
                "late": "days = sat,sun; hours = 22:00-24:00; price = 0.05",
            },
            0.05,
        ),
    ],
)
def test_what_only_looks_ambiguous_is_accepted(tariffs, expected):
    assert rates(tariffs, "2027-01-02 23:00") == [expected]


@pytest.mark.parametrize(
    ("tariffs", "message"),
    [
        (
            {"night": NIGHT, "new": "from = 2027-01-01; price = 0.3"},
            r"\[tariff new\] from: .*\[tariff night\].*until = 2026-12-31",
        ),
        (
            {"night": NIGHT, "weekend": "days = sat,sun; price = 0.2"},
            r"\[tariff night\] has another price on Saturdays at 00:00, and neither",
        ),
        ({"a": "co2_per_kwh = 1", "b": "co2_per_kwh = 2"}, "another co2_per_kwh"),
        (
            {"night": NIGHT, "day": "hours = 06:00-22:00; price = 1; timezone = UTC"},
            "at 22:00 .their zones are Europe/Madrid and UTC",
        ),
        (
            {"a": "dates = 1.1.27-9.1.27; price = 1", "b": "dates = 9.1.27-1.2.27; price = 2"},
            "another price on 2027-01-09",
        ),
        ({"a": "days = mon"}, "needs a price, a co2_per_kwh or both"),
        ({"a": "price = 0,25"}, "no comma"),
        ({"a": "co2_per_kwh = -1"}, "0 or more"),
        ({"a": "price = 1; from = 2027-01-02; until = 2027-01-01"}, "until: is before from"),
        ({f"t{n}": "price = 1" for n in range(201)}, "more than 200 tariffs"),
    ],
)
def test_real_ambiguity_and_mistakes_are_refused(tariffs, message):
    with pytest.raises(ConfigError, match=message):
        report(**tariffs)


def test_the_notes_count_each_tariffs_hours_by_the_local_clock():
    prices = prices_between(report(night=NIGHT), at("2026-10-25"), at("2026-10-26"))
    assert prices.notes[0] == (
        "The price of a kWh is 0.1 EUR for 9 h (tariff night) and the flat 9 EUR for 16 h."
    )


def test_a_clock_that_is_wrong_by_ages_still_gives_prices():
    price = prices_between(report(n=f"{NIGHT}; from = 2199-01-01"), -1e12, 1e13).price
    assert price.mean(at("2199-06-01"), at("2199-06-01 01:00")) == 0.1
    assert price.mean(0, 1) == price.mean(1e12, 1e12 + 1) == 9


def test_random_contracts_agree_with_asking_at_each_hour():
    first = date(2026, 10, 15)  # the clocks change ten days later
    for seed in range(30):
        rng = random.Random(seed)
        tariffs, contracts = {}, []
        for day in sorted(rng.sample(range(20), 3)):
            begins, opens, closes = first + timedelta(day), rng.randint(18, 23), rng.randint(4, 8)
            contracts.append((begins, opens, closes, day))
            tariffs[f"all{day}"] = f"from = {begins}; price = {100 + day}"
            tariffs[f"n{day}"] = f"from = {begins}; hours = {opens}-0{closes}; price = {200 + day}"
        start = at(f"{first}")
        price = prices_between(report(**tariffs), start, start + 600 * 3600).price
        for time in range(int(start), int(start) + 600 * 3600, 3600):
            local, expected = datetime.fromtimestamp(time, MADRID), 9
            for begins, opens, closes, day in contracts:
                if local.date() >= begins:
                    expected = day + (100 if closes <= local.hour < opens else 200)
            assert price.mean(time, time + 3600) == expected, seed
