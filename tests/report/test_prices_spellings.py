"""Random prices, written in random spellings, are read back as they were."""

import csv
import io
import random
from datetime import datetime, timezone
from zoneinfo import ZoneInfo

import pytest

from clues.config import parse
from clues.report.tariffs import prices_between
from tests.support.history import local_zone

MACHINE = "America/New_York"
ZONES = {
    "": MACHINE,
    " (UTC)": "UTC",
    " (CET/CEST)": "Europe/Madrid",
    " [Europe/London]": "Europe/London",
    " (UTC+05:30)": "Asia/Kolkata",
}
# The eves of the clock changes in Europe and in New York, and of a new year.
EVES = ["2026-03-28", "2026-10-24", "2026-03-07", "2026-10-31", "2026-12-31"]
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y", "%d %b %Y", "%B %d, %Y", "%a %d-%b-%y"]
SLASHED_DATES = ["%d/%m/%Y", "%m/%d/%Y"]
CLOCKS = ["%H:%M", "%H:%M:%S", "%I:%M %p"]
PRICE_UNITS = {"Price": 1, "Price (EUR/MWh)": 1000, "Preis [€/MWh]": 1000, "ct/kWh": 100}
CO2_UNITS = {"CO2": 1, "gCO2eq/kWh": 1000, "Carbon (kg/MWh)": 1000, "t/MWh": 1}
FLAT_PRICE, FLAT_CO2 = 9, 4


class Spelling:
    def __init__(self, rng, eve):
        self.rng = rng
        self.label = rng.choice(list(ZONES))
        self.zone = ZoneInfo(ZONES[self.label])
        self.day = rng.choice(DATES + (SLASHED_DATES if int(eve[-2:]) > 12 else []))
        self.clock = rng.choice(CLOCKS)
        self.layout = rng.choice(["one", "two", "range", "ends", "clock ends", "iso", "epoch"])
        self.price, self.co2 = rng.choice(list(PRICE_UNITS)), rng.choice(list(CO2_UNITS))
        self.marks = rng.choice([".", ".,", ",", ",.", ",\xa0", ".'"])
        self.encoding = rng.choice(["utf-8", "utf-8-sig", "cp1252"])
        if self.encoding == "cp1252":
            self.marks = self.marks.replace("\xa0", " ")
        self.minus = rng.choice("-" if self.encoding == "cp1252" else "-\u2212")

    def headings(self):
        times = {
            "two": [f"Date{self.label}", "Time"],
            "ends": [f"Start{self.label}", f"End{self.label}"],
            "clock ends": ["Day", f"From{self.label}", "To"],
        }
        return [*times.get(self.layout, [f"Time{self.label}"]), self.price, self.co2]

    def times(self, start, end):
        first, last = (datetime.fromtimestamp(time, self.zone) for time in (start, end))
        whole = f"{self.day} {self.clock}"
        return {
            "one": [f"{first:{whole}}"],
            "two": [f"{first:{self.day}}", f"{first:{self.clock}}"],
            "range": [f"{first:{whole}} - {last:{whole}}"],
            "ends": [f"{first:{whole}}", f"{last:{whole}}"],
            "clock ends": [f"{first:{self.day}}", f"{first:{self.clock}}", f"{last:{self.clock}}"],
            "iso": [first.isoformat()],
            "epoch": [f"{start:.0f}"],
        }[self.layout]

    def number(self, value, factor):
        if value is None:
            return self.rng.choice(["", "-", "n/e", "N/A"])
        marks = {ord("."): self.marks[0], ord(","): self.marks[1:], ord("-"): self.minus}
        return f"{value * factor:,.{2 if factor == 1000 else 5}f}".translate(marks)

    def saved(self, rows):
        rng, text = self.rng, io.StringIO()
        writer = csv.writer(
            text,
            delimiter=rng.choice(",;\t|"),
            quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
            lineterminator=rng.choice(["\n", "\r\n"]),
        )
        titles = rng.choice([[], [["Day-ahead auction"], []], [["Exported", "2027-01-02"]]])
        footers = rng.choice([[], [[], ["Source: the market, 2027"]]])
        rows = rows[:: rng.choice([1, -1])]
        rows.insert(rng.randrange(len(rows)), [""] * rng.randrange(5))
        writer.writerows([*titles, self.headings(), *rows, *footers])
        return text.getvalue().encode(self.encoding)


def test_random_prices_in_random_spellings(tmp_path, full):
    text = f"[report]\nprices_file = p.csv\nprice = {FLAT_PRICE}\nco2_per_kwh = {FLAT_CO2}"
    report = parse(text, tmp_path / "clues.conf").report
    with local_zone(MACHINE):
        for seed in range(5000 if full else 100):
            rng = random.Random(seed)
            eve, step = rng.choice(EVES), rng.choice([900, 1800, 3600])
            spelling = Spelling(rng, eve)
            start = datetime.fromisoformat(f"{eve} 18:00").replace(tzinfo=timezone.utc).timestamp()
            times = [start + offset for offset in range(0, 16 * 3600, step)]
            rows, expected = [], []
            for index, time in enumerate(times):
                price = rng.randint(-50_000, 200_000) / 1e5 if rng.random() < 0.9 else None
                co2 = rng.randint(0, 90_000) / 1e5 if rng.random() < 0.9 else None
                # Rows go missing only where the clocks are sure not to change.
                if index == 2 and rng.random() < 0.5:
                    price = co2 = None
                else:
                    price_cell = spelling.number(price, PRICE_UNITS[spelling.price])
                    co2_cell = spelling.number(co2, CO2_UNITS[spelling.co2])
                    rows.append([*spelling.times(time, time + step), price_cell, co2_cell])
                expected += [FLAT_PRICE if price is None else price]
                expected += [FLAT_CO2 if co2 is None else co2]
            (tmp_path / "p.csv").unlink(missing_ok=True)
            (tmp_path / "p.csv").write_bytes(spelling.saved(rows))
            prices = prices_between(report, start - step, times[-1] + 2 * step)
            around = [start - step, *times, times[-1] + step]
            found = [steps.mean(time, time + step) for time in around for steps in prices[:2]]
            flat = [FLAT_PRICE, FLAT_CO2]
            assert found == pytest.approx(flat + expected + flat, abs=1e-9), seed
