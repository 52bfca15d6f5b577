"""IPMI 2.0 over the LAN, through ipmitool."""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass

from clues.model.nodes import Power
from clues.power.bmc import Address, BmcLogin, LoginRefused, no_answer, parse_address
from clues.power.driver import PowerError, problem_of
from clues.power.tables import Lookup
from clues.process import Finished, ProgramTimeout, run_program

# Naming a suite skips ipmitool's discovery, which stalls on some BMCs and misleads on others.
_CIPHERS = (17, 3)
_working_cipher: dict[Address, int] = {}

# Every failure to connect ends with the same line. Only what -v adds tells the causes apart.
_NO_SESSION = re.compile("Unable to establish")
_SILENCE = {
    "Get Auth Capabilities error": "no answer to IPMI",
    "Address lookup for": "no such host name",
}
_BAD_LOGIN = {
    "RAKP 2 HMAC is invalid": "wrong password",
    "unauthorized name": "unknown user",
    "unauthorized role": "the user is not an operator",
    "password is longer": "IPMI takes 20 bytes of password at most",
}
_CHATTER = re.compile("Loading IANA|HPM|PICMG|VSO|IPMB|Error response 0x|Invalid completion code")


@dataclass(frozen=True)
class IpmiDriver:
    bmcs: Lookup
    login: BmcLogin
    cipher: int
    timeout: float

    def address(self, node: str) -> Address:
        return parse_address(self.bmcs.of(node), 623)

    def on(self, node: str) -> None:
        self._switch(node, "on", Power.ON)

    def off(self, node: str, force: bool = False) -> None:
        self._switch(node, "off" if force else "soft", Power.OFF)

    def read(self, node: str) -> Power:
        return self._status(self.address(node), time.monotonic() + self.timeout)

    def boot_problem(self, node: str) -> str:
        if not shutil.which("ipmitool"):
            return "ipmitool is not installed, or not in PATH"
        return problem_of(self.login.password, lambda: self.address(node))

    def _status(self, address: Address, deadline: float) -> Power:
        done = self._send(address, "status", deadline)
        found = re.search(r"^Chassis Power is (on|off)\s*$", done.stdout, re.MULTILINE)
        if not found:
            raise PowerError(f"BMC {address} gave no power state: {complaint(done)}")
        return Power(found[1])

    def _switch(self, node: str, verb: str, wanted: Power) -> None:
        address, deadline = self.address(node), time.monotonic() + self.timeout
        done = self._send(address, verb, deadline)
        # Some BMCs refuse a command that would change nothing.
        if done.status and self._status(address, deadline) is not wanted:
            raise PowerError(f"BMC {address} refused power {verb}: {complaint(done)}")

    def _send(self, address: Address, verb: str, deadline: float) -> Finished:
        with self.login.at(address) as password:
            return self.run(address, password, ("chassis", "power", verb), deadline)

    def run(
        self, address: Address, password: str, command: Sequence[str], deadline: float
    ) -> Finished:
        """Runs a command, trying each cipher suite. Raises if no session can be opened."""
        known = _working_cipher.get(address)
        ciphers = [self.cipher] if self.cipher else sorted(_CIPHERS, key=lambda c: c != known)
        for cipher in ciphers:
            done = self._ipmitool(address, cipher, password, command, deadline)
            if done.status:
                self._raise_if_hopeless(address, done.stderr)
            if not (done.status and _NO_SESSION.search(done.stderr)):
                _working_cipher[address] = cipher
                return done
        raise PowerError(
            f"BMC {address} opened no session with cipher suite {' or '.join(map(str, ciphers))} "
            f"(see bmc_cipher): {complaint(done)}"
        )

    def _raise_if_hopeless(self, address: Address, said: str) -> None:
        for sign, cause in _SILENCE.items():
            if sign in said:
                raise no_answer(address, cause)
        for sign, cause in _BAD_LOGIN.items():
            if sign in said:
                raise LoginRefused(address, self.login.user, cause)

    def _ipmitool(
        self, address: Address, cipher: int, password: str, command: Sequence[str], deadline: float
    ) -> Finished:
        argv = ["ipmitool", "-I", "lanplus", "-H", address.host, "-p", str(address.port)]
        if self.login.user:
            argv += ["-U", self.login.user]
        argv += ["-E", "-L", "OPERATOR", "-C", str(cipher), "-N", "2", "-R", "2", "-v"]
        try:
            return run_program(
                [*argv, *command],
                deadline - time.monotonic(),
                {"IPMITOOL_PASSWORD": password, "IPMI_PASSWORD": password},
                check=False,
                max_output=None,
            )
        except ProgramTimeout:
            raise no_answer(address, f"no answer in {self.timeout:g}s") from None


def complaint(done: Finished) -> str:
    lines = [line for line in done.stderr.splitlines() if not _CHATTER.search(line)]
    return done._replace(stderr="\n".join(lines)).output_tail
