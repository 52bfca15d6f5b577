"""A node's watts by Redfish. The meter is looked for once, and after that a reading is one GET."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any, NamedTuple, Optional

from clues.base.errors import CluesError
from clues.power.bmc import LoginRefused
from clues.power.driver import PowerError
from clues.power.https import BmcHttpError
from clues.power.meters.chassis import housing_of
from clues.power.meters.meter import ZERO_WATTS, Errand, MeterValue, NoMeter, NoReading, amount
from clues.power.meters.visit import ABSENT, Visit, link, objects
from clues.power.redfish import SYSTEMS, RedfishDriver, system_path
from clues.power.tls import load_trust

_METRICS, _POWER = "EnvironmentMetrics", "Power"
_JOULES_IN = {"EnergyJoules": 1, "EnergykWh": 3.6e6}
_SUBSYSTEM = re.compile(r"(?i)cpu|processor|gpu|accelerator|fpga|memory|dimm|fan|storage")


class _Gauge(NamedTuple):
    """Where one chassis shows its draw."""

    kind: str  # of the resource with the watts; empty if there is only a counter
    watts_path: str
    counter: str = ""  # a key of _JOULES_IN
    counter_path: str = ""


class RedfishMeter:
    def __init__(self, driver: RedfishDriver) -> None:
        self._driver = driver
        # By node, with the hash of its address, since a table can change under us.
        self._found: dict[str, tuple[int, Sequence[_Gauge]]] = {}

    def read(self, node: str, errand: Errand) -> MeterValue:
        driver = self._driver
        address = driver.address(node)
        trust = load_trust(driver.ca_file, driver.verify, driver.old_tls)
        with driver.login.for_reading(address) as password:
            deadline = time.monotonic() + driver.timeout
            bmc = Visit(address, driver.login.user, password, trust, deadline, errand)
            try:
                with closing(bmc):
                    return self._read(bmc, node)
            except (LookupError, TypeError, AttributeError, ValueError) as error:
                self._found.pop(node, None)
                raise PowerError(f"BMC {address} does not speak Redfish ({error!r})") from error

    def shared_bmc(self, node: str) -> str:
        with suppress(CluesError):
            address = self._driver.address(node)
            if not SYSTEMS.startswith(address.path):
                return str(address)
        return ""

    def _read(self, bmc: Visit, node: str) -> MeterValue:
        place, gauges = self._found.get(node, (0, ()))
        if gauges and place == hash(bmc.address):
            try:
                return _total(bmc, gauges)
            except (BmcHttpError, NoMeter) as error:
                # New firmware may have moved the meter, so the next reading looks for it again.
                if isinstance(error, NoMeter) or error.status in ABSENT:
                    self._found.pop(node, None)
                raise PowerError(str(error)) from error
        gauges, is_sure = _search(bmc)
        if is_sure:
            self._found[node] = hash(bmc.address), _kept_once(tuple(gauges))
        return _total(bmc, gauges)


@lru_cache(maxsize=64)
def _kept_once(gauges: tuple[_Gauge, ...]) -> Sequence[_Gauge]:
    """BMCs of one model have the same paths, which need not be stored for each of them."""
    return gauges


def _search(bmc: Visit) -> tuple[list[_Gauge], bool]:
    """The gauges to add up, and whether that choice will still be right later."""
    try:
        path = system_path(bmc)
        is_on = bmc.get(path).get("PowerState") == "On"
    except BmcHttpError as error:
        if error.status == 403:  # some BMCs answer so to a wrong password, or a locked account
            raise LoginRefused(bmc.address, bmc.user, "403 Forbidden") from error
        raise
    housing = housing_of(bmc, path)
    if housing.adds_up:
        return [_gauge_of(bmc, chassis) for chassis in housing.chassis], True
    gauges, failures = [], []
    for chassis in housing.chassis:
        try:
            gauges.append(_gauge_of(bmc, chassis))
        except (NoMeter, NoReading) as error:
            failures.append(error)
    silent = [error for error in failures if isinstance(error, NoReading)]
    if not gauges:
        raise (silent or failures)[0]
    # The chassis that feeds the others draws the most, which shows for sure only while it is on.
    most = max(gauges, key=lambda gauge: _total(bmc, [gauge]).watts or 0)
    return [most], is_on and not silent


def _gauge_of(bmc: Visit, chassis: Any) -> _Gauge:
    metrics_path = link(chassis, _METRICS)
    metrics = bmc.find(metrics_path)
    counters = [key for key in _JOULES_IN if objects(metrics.get(key))]
    counting = [key for key in counters if _joules(metrics, key)]
    failure: PowerError = NoMeter(f"BMC {bmc.address} shows no power reading for the chassis")
    for kind in (_METRICS, _POWER):
        path = link(chassis, kind)
        try:
            _watts(bmc, kind, bmc.find(path))
        except NoReading as error:
            failure = error
        except NoMeter:
            continue
        else:
            # A counter that is empty for now is worth watching only if that takes no second GET.
            counter = next(iter(counting or (counters if kind == _METRICS else ())), "")
            return _Gauge(kind, path, counter, metrics_path)
    if not counting:
        raise failure
    if "PowerWatts" in metrics:
        return _Gauge(_METRICS, metrics_path, counting[0], metrics_path)
    if isinstance(failure, NoReading):
        return _Gauge(_POWER, link(chassis, _POWER), counting[0], metrics_path)
    return _Gauge("", "", counting[0], metrics_path)


def _total(bmc: Visit, gauges: Sequence[_Gauge]) -> MeterValue:
    """A sum with a part missing would look like a true reading, so it is not given."""
    watts = joules = None
    if all(gauge.counter for gauge in gauges):
        counts = [_joules(bmc.get(gauge.counter_path), gauge.counter) for gauge in gauges]
        joules = amount(sum(counts)) if all(counts) else None
    try:
        if all(gauge.kind for gauge in gauges):
            watts = amount(sum(_watts(bmc, each.kind, bmc.get(each.watts_path)) for each in gauges))
    except NoReading:
        if joules is None:
            raise
    if watts is None and joules is None:
        raise NoReading(f"BMC {bmc.address} has no reading at present")
    source = " and ".join(sorted({gauge.kind or _METRICS for gauge in gauges}))
    several = f" of {len(gauges)} chassis" if len(gauges) > 1 else ""
    return MeterValue(watts, joules, f"Redfish {source}{several}")


def _joules(metrics: Any, counter: str) -> float:
    """0 if there is no count, which is also what a BMC with no counter may give."""
    return (_number(metrics, counter, "Reading") or 0) * _JOULES_IN[counter]


def _watts(bmc: Visit, kind: str, resource: Any) -> float:
    if kind == _METRICS:
        holder, key = resource.get("PowerWatts"), "Reading"
        limits = ("SetPoint", "AllowableMax")
        ratings = [_number(resource, "PowerLimitWatts", limit) for limit in limits]
    else:
        holder, key = _whole_chassis(resource), "PowerConsumedWatts"
        ratings = _ratings(resource, holder)
    if not (isinstance(holder, dict) and key in holder):
        # While the node is off, some BMCs leave out the value, or the whole entry.
        absent = holder is None and "PowerControl" not in resource
        raise (NoMeter if absent else NoReading)(f"BMC {bmc.address} has no {key} in {kind}")
    watts = amount(holder[key])
    if watts is None:
        raise NoReading(f"BMC {bmc.address} has no reading at present")
    if not watts:
        raise NoReading(f"BMC {bmc.address} {ZERO_WATTS}")
    if watts in ratings:
        raise NoReading(f"BMC {bmc.address} gives a rating or a limit in place of a reading")
    return watts


def _whole_chassis(power: Any) -> Any:
    """Beside the entry for the chassis, some BMCs have others for its processors or memory."""
    for control in objects(power.get("PowerControl")):
        if not _SUBSYSTEM.search(f"{control.get('PhysicalContext')} {control.get('Name')}"):
            return control
    return None


def _ratings(power: Any, control: Any) -> list[Optional[float]]:
    supplies = [_number(each, "PowerCapacityWatts") for each in objects(power.get("PowerSupplies"))]
    return [
        _number(control, "PowerCapacityWatts"),
        _number(control, "PowerLimit", "LimitInWatts"),
        *supplies,
        sum(filter(None, supplies)),
    ]


def _number(value: Any, *keys: str) -> Optional[float]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return amount(value)
