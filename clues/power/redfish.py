"""Redfish: read a system's PowerState and post to its Reset action."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from clues.model.nodes import Power
from clues.power.bmc import Address, BmcLogin, parse_address
from clues.power.driver import PowerError, problem_of
from clues.power.https import BmcClient, BmcHttpError
from clues.power.tables import Lookup
from clues.power.tls import load_trust

SYSTEMS = "/redfish/v1/Systems"
_POWERED = ("On", "PoweringOn", "PoweringOff", "Paused")
_BUSY = (409, 429, 503)
_BUSY_ILO = "InvalidOperationForSystemState"  # which comes with 400, where others give 409
_RETRY_PAUSE = 2

_BUTTON = "PushPowerButton"
# PowerState may lag this long, and a second press meanwhile would undo the first.
_BUTTON_PAUSE = 120
_presses: dict[Address, tuple[float, Power]] = {}  # when, and the power before it


@dataclass(frozen=True)
class RedfishDriver:
    bmcs: Lookup
    login: BmcLogin
    ca_file: Optional[Path]
    verify: bool
    old_tls: bool
    timeout: float
    sleep: Callable[[float], None] = time.sleep

    def address(self, node: str) -> Address:
        return parse_address(self.bmcs.of(node), 443)

    def on(self, node: str) -> None:
        self._switch(node, ("On", "ForceOn", _BUTTON), done=("On", "PoweringOn"))

    def off(self, node: str, force: bool = False) -> None:
        if force:
            self._switch(node, ("ForceOff",), done=("Off",))
        else:
            self._switch(node, ("GracefulShutdown", _BUTTON), done=("Off", "PoweringOff"))

    def read(self, node: str) -> Power:
        with self._talk_to(node) as bmc:
            return _power(_system(bmc))

    def boot_problem(self, node: str) -> str:
        return problem_of(
            self.login.password,
            lambda: load_trust(self.ca_file, self.verify, self.old_tls),
            lambda: self.address(node),
        )

    @contextmanager
    def _talk_to(self, node: str) -> Iterator[BmcClient]:
        address, trust = self.address(node), load_trust(self.ca_file, self.verify, self.old_tls)
        with self.login.at(address) as password:
            deadline = time.monotonic() + self.timeout
            try:
                yield BmcClient(address, self.login.user, password, trust, deadline)
            except (LookupError, TypeError, AttributeError, ValueError) as error:
                raise PowerError(f"BMC {address} does not speak Redfish ({error!r})") from error

    def _switch(self, node: str, choices: Sequence[str], done: Sequence[str]) -> None:
        with self._talk_to(node) as bmc:
            while True:
                system = None
                try:
                    system = _system(bmc)
                    if system["PowerState"] in done:
                        return
                    if system["PowerState"] == "PoweringOff" and "On" in done:
                        # The BMC would accept the power-on as already done, and the node would then
                        # go off.
                        raise BmcHttpError(f"BMC {bmc.address} is still powering off", 409)
                    return _reset(bmc, system, choices)
                except BmcHttpError as refusal:
                    busy = refusal.status in _BUSY or _BUSY_ILO in str(refusal)
                    if not busy or time.monotonic() + 2 * _RETRY_PAUSE > bmc.deadline:
                        if system and _has_reached(bmc, done):
                            return
                        raise
                self.sleep(_RETRY_PAUSE)


def system_path(bmc: BmcClient) -> str:
    """The system that the address names, or the only one there is."""
    path = bmc.address.path
    if SYSTEMS.startswith(path):
        paths = [member["@odata.id"] for member in bmc.get(SYSTEMS)["Members"]]
        if not paths:
            raise PowerError(f"BMC {bmc.address} lists no system")
        if len(paths) > 1:
            raise PowerError(
                f"BMC {bmc.address} lists {len(paths)} systems ({', '.join(paths[:16])}): "
                "add the path of the node's own to its address, in bmc or bmc_table"
            )
        path = paths[0]
    return path


def _system(bmc: BmcClient) -> Any:
    path = system_path(bmc)
    system = bmc.get(path)
    state = system.get("PowerState")
    if state != "Off" and state not in _POWERED:
        raise PowerError(f"BMC {bmc.address} gives {state!r:.80} as the PowerState of {path}")
    if _presses.get(bmc.address, (0, None))[1] is not _power(system):
        _presses.pop(bmc.address, None)
    return system


def _has_reached(bmc: BmcClient, states: Sequence[str]) -> bool:
    """Some BMCs refuse a command because the state has just changed, or obey and still refuse."""
    with suppress(PowerError):  # the refusal says more than this failure would
        return _system(bmc)["PowerState"] in states
    return False


def _power(system: Any) -> Power:
    return Power.OFF if system["PowerState"] == "Off" else Power.ON


def _reset(bmc: BmcClient, system: Any, choices: Sequence[str]) -> None:
    action = system["Actions"]["#ComputerSystem.Reset"]
    allowed = _allowed_resets(bmc, action) or choices[:1]
    kind = next((choice for choice in choices if choice in allowed), None)
    if not kind:
        raise PowerError(
            f"BMC {bmc.address} allows only {', '.join(allowed)}, not {' or '.join(choices)}"
        )
    if kind == _BUTTON:
        last = _presses.get(bmc.address)
        if last and time.monotonic() < last[0] + _BUTTON_PAUSE:
            raise PowerError(
                f"BMC {bmc.address} has yet to show the last press of the power button, "
                "and another could undo it"
            )
        _presses[bmc.address] = (time.monotonic(), _power(system))
    try:
        bmc.post(action["target"], {"ResetType": kind})
    except BmcHttpError as refusal:
        if refusal.status < 500:  # only then is it sure that nothing was done
            _presses.pop(bmc.address, None)
        raise


def _allowed_resets(bmc: BmcClient, action: Any) -> Sequence[str]:
    allowed: Sequence[str] = action.get("ResetType@Redfish.AllowableValues", ())
    if not allowed and "@Redfish.ActionInfo" in action:
        for parameter in bmc.get(action["@Redfish.ActionInfo"])["Parameters"]:
            if parameter["Name"] == "ResetType":
                allowed = parameter.get("AllowableValues", ())
    return allowed
