"""Builds the meter that a group's power settings describe."""

from __future__ import annotations

from pathlib import Path

from clues.power.choice import make_method
from clues.power.ipmi import IpmiDriver
from clues.power.meters.ipmi import IpmiMeter
from clues.power.meters.meter import PowerMeter
from clues.power.meters.redfish import RedfishMeter
from clues.power.meters.script import ScriptMeter
from clues.power.redfish import RedfishDriver
from clues.power.settings import PowerSettings


def make_meter(settings: PowerSettings, bin_dir: Path) -> PowerMeter:
    method = make_method(settings, bin_dir)
    if isinstance(method, IpmiDriver):
        return IpmiMeter(method)
    if isinstance(method, RedfishDriver):
        return RedfishMeter(method)
    return ScriptMeter(bin_dir, settings.power_timeout)
