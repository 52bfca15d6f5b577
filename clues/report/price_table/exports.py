"""What some well-known exports leave unsaid."""

from __future__ import annotations

import re
from typing import NamedTuple

from clues.report.price_table.sheet import Sheet


class Customs(NamedTuple):
    unit: str = ""
    zone: str = ""
    day_first: bool = False


# Each is known by its headings and titles, joined with semicolons.
_EXPORTS = {
    r"\bMTU \(": Customs(day_first=True),  # ENTSO-E
    r"Delivery Start \(\w+\);.* Price \([A-Z]{3}\)": Customs("per MWh", "", True),  # Nord Pool
    r"Elspot Prices in": Customs("", "Europe/Oslo", True),  # Nord Pool's older files
    r"MWh\] \w* ?([Aa]ufl.sungen|resolutions)": Customs(zone="Europe/Berlin"),  # SMARD
    r"Agile (Import|Export) price": Customs(day_first=True),  # Octopus
    r"value_(inc|exc)_vat": Customs("p/kWh"),  # Octopus's API
    r"start_timestamp;.*marketprice": Customs("EUR/MWh"),  # aWATTar's API
}


def customs_of(sheet: Sheet) -> Customs:
    rows = (sheet.headings, *sheet.remarks[:5])
    text = ";".join(cell for row in rows for cell in row.cells)
    return next((found for mark, found in _EXPORTS.items() if re.search(mark, text)), Customs())
