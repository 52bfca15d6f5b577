"""A node's watts by IPMI: `dcmi power reading`."""

from __future__ import annotations

import re
import time
from dataclasses import replace

from clues.power.driver import PowerError
from clues.power.ipmi import IpmiDriver, complaint
from clues.power.meters.meter import ZERO_WATTS, Errand, MeterValue, NoMeter, NoReading

# The average can span days, and OpenBMC says "deactivated" beside a true reading. Both are ignored.
_WATTS = re.compile(r"^\s*Instantaneous power reading:\s*(\d{1,5}) Watts", re.MULTILINE)
_NOT_AVAILABLE = 0xFFFF
_FAILURE = re.compile(r"DCMI request failed because: (.{0,100}\(([0-9a-f]{1,2})\))")
_NOT_DCMI = "A valid DCMI command was not returned"
# The completion codes for an unknown command or field, too low a privilege, and a disabled command.
_LASTING = ("c1", "c2", "cc", "d4", "d6")
# Those for a missing sensor, and for "not supported in present state".
_NOT_NOW = ("cb", "d5")


class IpmiMeter:
    def __init__(self, driver: IpmiDriver) -> None:
        self._driver = driver

    def read(self, node: str, errand: Errand) -> MeterValue:
        driver = replace(self._driver, timeout=errand.program_time(self._driver.timeout))
        address, deadline = driver.address(node), time.monotonic() + driver.timeout
        with driver.login.for_reading(address) as password:
            done = driver.run(address, password, ("dcmi", "power", "reading"), deadline)
        if found := _WATTS.search(done.stdout):
            watts = int(found[1])
            if watts == _NOT_AVAILABLE:
                raise NoReading(f"BMC {address} has no reading at present")
            if not watts:
                raise NoReading(f"BMC {address} {ZERO_WATTS}")
            return MeterValue(float(watts), source="IPMI (DCMI)")
        failure = _FAILURE.search(done.stderr + done.stdout)
        cause, code = failure.groups() if failure else (complaint(done), "")
        if code in _LASTING or _NOT_DCMI in done.stdout:
            raise NoMeter(f"BMC {address} does not offer DCMI power readings: {cause}")
        kind = NoReading if code in _NOT_NOW else PowerError
        raise kind(f"BMC {address} gave no power reading: {cause}")

    def shared_bmc(self, node: str) -> str:
        return ""
