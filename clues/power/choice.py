"""Builds the driver that a group's power settings describe."""

from __future__ import annotations

from pathlib import Path
from typing import Optional, Union

from clues.power.bmc import BmcLogin
from clues.power.headings import BMC, MAC
from clues.power.ipmi import IpmiDriver
from clues.power.redfish import RedfishDriver
from clues.power.script import ScriptDriver
from clues.power.settings import PowerSettings
from clues.power.tables import Lookup
from clues.power.wol import WolDriver
from clues.power.wrapper import WrappedDriver

Method = Union[ScriptDriver, IpmiDriver, RedfishDriver, WolDriver]


def make_driver(settings: PowerSettings, bin_dir: Path) -> WrappedDriver:
    power_d = None if settings.power == "script" else bin_dir.absolute() / "power.d"
    return WrappedDriver(make_method(settings, bin_dir), power_d, settings.power_timeout)


def make_method(settings: PowerSettings, bin_dir: Path) -> Method:
    def file(name: str) -> Optional[Path]:
        return Path(name) if name else None

    timeout = settings.power_timeout
    if settings.power == "script":
        return ScriptDriver(bin_dir, timeout)
    if settings.power == "wol":
        macs = Lookup(MAC, settings.mac, file(settings.mac_table))
        return WolDriver(
            macs, settings.wol_broadcast, settings.ssh_login, settings.ssh_command, timeout
        )
    bmcs = Lookup(BMC, settings.bmc, file(settings.bmc_table))
    login = BmcLogin(settings.bmc_user, file(settings.bmc_password_file))
    if settings.power == "ipmi":
        return IpmiDriver(bmcs, login, settings.bmc_cipher, timeout)
    ca_file = file(settings.bmc_ca_file)
    return RedfishDriver(bmcs, login, ca_file, settings.bmc_verify, settings.bmc_old_tls, timeout)
