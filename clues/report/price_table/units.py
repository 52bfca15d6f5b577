"""What a heading says of its column: a price or CO2, in which unit and currency."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple, Optional

PRICE, CO2 = "price", "co2_per_kwh"

_DOLLARS = "USD CAD AUD NZD SGD"
_CROWNS = "SEK NOK DKK ISK"
_CODES = f"EUR GBP CHF PLN CZK HUF RON BGN RSD UAH JPY CNY KRW INR BRL MXN ZAR {_DOLLARS} {_CROWNS}"
# Each word for money, with the currencies that it may mean.
_WHOLE = {
    **{code.lower(): code for code in _CODES.split()},
    **dict.fromkeys(("€", "euro", "euros"), "EUR"),
    **dict.fromkeys(("£", "pound", "pounds"), "GBP"),
    **dict.fromkeys(("$", "dollar", "dollars"), _DOLLARS),
    "kr": _CROWNS,
    "zł": "PLN",
    "kč": "CZK",
    "¥": "JPY CNY",
    "\ufffd": "EUR GBP JPY",  # what is left of a sign that was saved as Windows-1252
}
_HUNDREDTHS = {
    **dict.fromkeys(("c", "ct", "cts", "cent", "cents", "¢", "snt"), f"EUR ZAR {_DOLLARS}"),
    **dict.fromkeys(("eurocent", "eurocents", "ceur", "eurct"), "EUR"),
    **dict.fromkeys(("p", "pence", "gbx"), "GBP"),
    **dict.fromkeys(("öre", "øre", "ore"), _CROWNS),
    **dict.fromkeys(("rp", "rappen"), "CHF"),
}
_KWH = {"kwh": 1, "mwh": 1e3, "gwh": 1e6}
_KG = {
    **dict.fromkeys(("g", "gram", "grams"), 1e-3),
    "kg": 1,
    **dict.fromkeys(("t", "tonne", "tonnes"), 1e3),
    **dict.fromkeys(("lb", "lbs"), 0.45359237),
}
_RESPELLINGS = (
    (r"\ufffdre", "öre"),
    (r"â\u201a¬", "€"),
    (r"(?:(k)ilo|(m)ega)watt[- ]?hours?", r"\1\2wh"),
    (r"(?<![a-z])([kmg])[-_ ]?w[-_ .\u00b7]?h(?![a-z])", r"\1wh"),
    (r"co[2?\ufffd](?:[- ]?eq?(?![a-z]))?", " co2 "),
    (r"([kmg]wh)e?(?![a-z])", r" \1 "),
    (r"(?<=eur|gbp|usd)per\b", " per"),
    (r"(?<![a-z])(per|pro|je|por|par)(?![a-z])", "/"),
)
_WORD = re.compile(r"co2|[^\W\d_]+|[€£$¥¢\ufffd%/(\[]")
_PRICE_WORD = re.compile(r"pri[cjsx]|preis|pre[cçz]|hinta|cena|cost|tarif|\brates?\b")
_CO2_WORD = re.compile(r"co2|carbon|emission|intensity")
_OTHER_WORD = re.compile(r"%|percent|\b([kmg]w|year|month|day|week|hour|id|index|nr)$")


class Unit(NamedTuple):
    rate: str = ""  # PRICE or CO2, if the text shows which
    amount: Optional[float] = None  # in whole money or in kg, if the text names it
    kwh: Optional[float] = None  # the energy that it is for, if the text names it
    money: str = ""  # the word for the currency
    is_other: bool = False  # a load, a share or the like

    @property
    def factor(self) -> float:
        return (self.amount or 1) / (self.kwh or 1)

    def over(self, other: Unit) -> Unit:
        """Fills in what this leaves open."""
        return Unit(
            self.rate or other.rate,
            self.amount or other.amount,
            self.kwh or other.kwh,
            self.money or other.money,
        )

    def __str__(self) -> str:
        energy = {1e3: "MWh", 1e6: "GWh"}.get(self.kwh or 1, "kWh")
        if self.rate == CO2:
            mass = next(word for word, kg in _KG.items() if kg == (self.amount or 1))
            return f"in {mass} per {energy}"
        return f"in hundredths per {energy}" if self.amount == 0.01 else f"per {energy}"


def unit_in(text: str) -> Unit:
    if re.search(r"/ ?[0-9]+ ?[kmg]wh", text, re.IGNORECASE):  # such as EUR/100 kWh
        return Unit(is_other=True)
    words = _words(text)
    energy = next((i for i, word in enumerate(words) if word in _KWH), None)
    kwh = None if energy is None else _KWH[words[energy]]
    before = [word for word in words[: energy or 0] if word not in ("/", "co2", "of")]
    # A single letter is a unit only next to the energy, or alone in brackets.
    near = before[-2:] if before[-1:] and before[-1] in _WHOLE else before[-1:]
    near += [word for last, word in zip(words, words[1:]) if last in "([" and len(word) == 1]
    named = near + [word for word in words if len(word) > 1 or not word.isalpha()]
    masses = [word for word in named if word in _KG]
    whole = [word for word in named if word in _WHOLE and (word != "\ufffd" or word in near)]
    hundredths = [word for word in named if word in _HUNDREDTHS]
    sentence = " ".join(words)
    says_price, says_co2 = _PRICE_WORD.search(sentence), _CO2_WORD.search(sentence)
    is_ratio = energy is not None and "/" in words[:energy]
    if masses and kwh and before[-1:] == masses[:1]:
        return Unit(CO2, _KG[masses[0]], kwh)
    if whole or hundredths:
        if not kwh and (says_co2 or "/" in words[-2:-1]):  # such as EUR/t or EUR/MW
            return Unit(is_other=True)
        return Unit(PRICE, 0.01 if hundredths else 1, kwh, (whole or hundredths)[0])
    if "%" in words or "percent" in sentence:
        return Unit(is_other=True)
    unknown = before[-1] if is_ratio and before[-2:-1] in (["("], ["["]) else ""
    if says_co2 and not says_price:
        if unknown and not masses:
            return Unit(is_other=True)
        return Unit(CO2, _KG[masses[0]] if masses else None, kwh)
    if says_price or is_ratio:
        return Unit(PRICE, None, kwh, "" if _PRICE_WORD.search(unknown) else unknown)
    return Unit(is_other=bool(kwh or _OTHER_WORD.search(sentence)))


def names_a_ratio(text: str) -> bool:
    """`Prices in EUR/MWh` does, and `Prices for our 500 MWh` does not."""
    words = _words(text)
    return any(last == "/" and word in _KWH for last, word in zip(words, words[1:]))


def is_in(money: str, currency: str) -> bool:
    """Whether a file's word for money may mean the report's currency."""
    money = money.lower().rstrip(".")
    if money in ("", "currency", currency.lower()):
        return True
    ours = _WHOLE.get(currency.lower().rstrip("."), currency.upper())
    return bool(set(currencies(money)) & set(ours.split()))


def currencies(money: str) -> list[str]:
    word = money.lower().rstrip(".")
    return (_WHOLE.get(word) or _HUNDREDTHS.get(word) or money.upper()).split()


def _words(text: str) -> list[str]:
    text = re.sub(r"(?<=[a-z]{3})(?=[A-Z])", " ", text[:300])  # SpotPriceEUR
    text = unicodedata.normalize("NFKC", text).lower()
    for pattern, spelling in _RESPELLINGS:
        text = re.sub(pattern, spelling, text)
    return _WORD.findall(text)
