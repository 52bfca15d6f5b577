"""How a group's nodes are switched. Field names are keys of [policy] and [group]."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass
from typing import Literal

from clues.base.errors import InputError
from clues.model.settings import Seconds
from clues.power.templates import fill

METER_SCRIPT = "powerwatts"


@dataclass(frozen=True)
class PowerSettings:
    power: Literal["script", "ipmi", "redfish", "wol"] = "script"
    power_timeout: Seconds = 60  # for one script, or one command to a BMC with its retries
    meter_interval: Seconds = 60  # between readings of a node's watts; 0 is off
    bmc: str = ""  # a template, for the nodes that bmc_table does not list
    bmc_table: str = ""
    bmc_user: str = ""
    bmc_password_file: str = ""
    bmc_cipher: int = 0  # IPMI's cipher suite; 0 tries 17, then 3
    bmc_ca_file: str = ""  # Redfish: authorities and pinned certificates; else the system's
    bmc_verify: bool = True  # Redfish: whether the certificate is checked
    bmc_old_tls: bool = False  # Redfish: whether outdated ciphers and TLS versions will do
    mac: str = ""  # a template, for the nodes that mac_table does not list
    mac_table: str = ""
    wol_broadcast: str = "255.255.255.255"  # ADDRESS[:PORT]
    ssh_login: str = "{node}"  # ssh's options and destination
    ssh_command: str = "poweroff"

    def __post_init__(self) -> None:
        for key in ("bmc", "mac", "ssh_login"):
            try:
                shlex.split(fill(getattr(self, key), "node1"))
            except ValueError as error:
                raise InputError(f"{key}: {error}") from error
        if self.power_timeout <= 0:
            raise InputError("power_timeout: must be more than 0")
        if self.power in ("ipmi", "redfish") and not (self.bmc or self.bmc_table):
            raise InputError(f"bmc: power = {self.power} needs bmc = {{node}}-bmc, or a bmc_table")
        if self.power == "wol" and not (self.mac or self.mac_table):
            raise InputError("mac_table: power = wol needs a mac_table, or a mac template")
        if self.power == "wol" and not (self.ssh_login.strip() and self.ssh_command.strip()):
            raise InputError("ssh_login: power = wol needs both ssh_login and ssh_command")

    def may_have_meter(self, bin_dir: str) -> bool:
        return self.power in ("ipmi", "redfish") or os.path.lexists(f"{bin_dir}/{METER_SCRIPT}")
