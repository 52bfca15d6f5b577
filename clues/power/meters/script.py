"""A node's watts from the site's own `powerwatts` script."""

from __future__ import annotations

import os
import re
from pathlib import Path

from clues.power.driver import PowerError
from clues.power.meters.meter import Errand, MeterValue, NoMeter, amount
from clues.power.script import ScriptDriver, run_script
from clues.power.settings import METER_SCRIPT
from clues.power.wrapper import check_name
from clues.process import ProgramError, ProgramTimeout

# A plain space does not group thousands here, since it could as well part two numbers.
_PRINTED = re.compile(
    r"\+?(?P<digits>[0-9.,][0-9.,'\xa0\u202f]{0,30}?)(?P<exponent>[eE][-+]?[0-9]{1,3})?"
    r"\s*(?:(?P<prefix>(?i:k|kilo|milli)|m)?(?i:w|watts?))?"
)
_FACTORS = {"": 1, "k": 1000, "kilo": 1000, "m": 0.001, "milli": 0.001}
_PLAIN = re.compile(r"[0-9]+[.,]?[0-9]*|[.,][0-9]+")
_GROUPED = re.compile(r"([1-9][0-9]{0,2}(\D)[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?")
_EITHER_WAY = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")


class ScriptMeter:
    def __init__(self, bin_dir: Path, timeout: float) -> None:
        self._path = bin_dir.absolute() / METER_SCRIPT
        self._timeout = timeout

    def read(self, node: str, errand: Errand) -> MeterValue:
        if not os.path.lexists(self._path):
            raise NoMeter(f"there is no {self._path}")
        check_name(node)
        script = ScriptDriver(self._path.parent, self._timeout).program(METER_SCRIPT)
        try:
            printed = run_script(script, node, errand.program_time(self._timeout))
        except ProgramError as error:
            raise PowerError(str(error), unreachable=isinstance(error, ProgramTimeout)) from None
        if not printed.strip():
            raise PowerError(f"{METER_SCRIPT} printed nothing")
        return MeterValue(parse_watts(printed), source=METER_SCRIPT)

    def shared_bmc(self, node: str) -> str:
        return ""


def parse_watts(printed: str) -> float:
    """A number as people print it, such as `197`, `197,5 W` or `0.2 kW`."""
    text = printed.strip().removeprefix("\ufeff")
    said = f"{METER_SCRIPT} printed {text[:80]!r}"
    if found := _PRINTED.fullmatch(text):
        if _EITHER_WAY.fullmatch(found["digits"]):
            raise PowerError(f"{said}, whose comma could mark decimals or thousands")
        number = amount(_with_point(found["digits"]) + (found["exponent"] or ""))
        factor = _FACTORS[(found["prefix"] or "").lower()]
        if number is not None and (watts := amount(number * factor)) is not None:
            return watts
    raise PowerError(f"{said}, and not one number of watts, such as 197, 197.5 W or 0.2 kW")


def _with_point(digits: str) -> str:
    """The number as Python writes it, or "" if it is none."""
    if _PLAIN.fullmatch(digits):
        return digits.replace(",", ".")
    if found := _GROUPED.fullmatch(digits):
        return f"{found[1].replace(found[2], '')}.{found[3] or ''}"
    return ""
