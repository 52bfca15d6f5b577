"""What IPMI and Redfish share: parsing a BMC's address, and logging in without being locked out."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Optional

from clues.base.errors import InputError
from clues.power.driver import PowerError
from clues.power.file_cache import FileCache
from clues.power.shared_account import SharedAccount

# BMCs lock an account or block an address after a few refusals in a minute.
LOGIN_PAUSE = 60
# Readings never end, so they wait far longer: this long after each further refusal.
READING_PAUSES = (3600, 4 * 3600, 24 * 3600)

_PASSWORD_FILES = FileCache(str)
_ADDRESS = re.compile(
    r"(?:(?P<name>(?!-)[\w-]{1,63}(?:\.[\w-]{1,63})*\.?)|\[(?P<ipv6>[\da-f:.]+)\])"
    r"(?::(?P<port>\d{1,5}))?(?P<path>/[!-~]*)?"
    r"|(?P<bare>[\da-f]*:[\da-f]*:[\da-f:.]+)",
    re.ASCII | re.IGNORECASE,
)


class Address(NamedTuple):
    host: str
    port: int
    path: str = ""

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str, default_port: int) -> Address:
    """`HOST[:PORT][/PATH]`, with or without `https://`."""
    if text.lower().startswith("http://"):
        raise InputError(f"{text} would send the password in the clear: use https://")
    found = _ADDRESS.fullmatch(re.sub("(?i)^https://", "", text))
    if not found or not 0 < (port := int(found["port"] or default_port)) < 2**16:
        # What stands before an @ may be a password.
        raise InputError(f"{text.rpartition('@')[2]!r} is not of the form HOST or HOST:PORT")
    host = (found["name"] or found["ipv6"] or found["bare"]).lower()
    if re.fullmatch(r"[\d.]+", host):
        # A resolver reads 010 as octal and 10.1 as 10.0.0.1, and would reach another machine.
        parts = host.split(".")
        if len(parts) != 4 or not all(0 < len(part) < 4 and int(part) < 256 for part in parts):
            raise InputError(f"{text!r} is not an IP address")
        host = ".".join(str(int(part)) for part in parts)
    return Address(host, port, (found["path"] or "").rstrip("/"))


class LoginRefused(PowerError):
    def __init__(self, address: Address, user: str, detail: str) -> None:
        super().__init__(
            f"BMC {address} refused the login of {user!r} ({detail}): "
            "check bmc_user and bmc_password_file"
        )


def no_answer(address: Address, detail: object) -> PowerError:
    return PowerError(f"BMC {address} is unreachable ({detail})", unreachable=True)


def read_password(path: Path) -> str:
    """The file's one line. Spaces may be part of a password, so they are kept."""
    lines = [line for line in _PASSWORD_FILES.get(path).split("\n") if line.strip()]
    if len(lines) != 1:
        raise InputError(f"{path} must hold one line, the password, but has {len(lines)}")
    return lines[0]


class _Shunned(NamedTuple):
    """A password that readings do not offer to a BMC for now."""

    password: str
    refusals: int
    until: float
    message: str


class LoginPaused(PowerError):
    """A reading was not tried, since the BMC has refused its login."""


_refusals: dict[tuple[Address, str, str], tuple[float, str]] = {}
_shunned: dict[tuple[str, int, str], _Shunned] = {}  # with no path, since blades share an account
_accounts: defaultdict[tuple[BmcLogin, str], SharedAccount] = defaultdict(SharedAccount)


class BmcLogin(NamedTuple):
    user: str
    password_file: Optional[Path]

    def password(self) -> str:
        return read_password(self.password_file) if self.password_file else ""

    @contextmanager
    def at(self, address: Address) -> Iterator[str]:
        """Gives the password, unless this BMC has just refused the very same one."""
        password = self.password()
        key = (address, self.user, password)
        until, message = _refusals.get(key, (0, ""))
        if time.monotonic() < until:
            raise PowerError(message)
        try:
            yield password
        except LoginRefused as error:
            _refusals[key] = (time.monotonic() + LOGIN_PAUSE, str(error))
            self._shun(address, password, error)
            raise
        self._note_accepted(address, password)

    @contextmanager
    def for_reading(self, address: Address) -> Iterator[str]:
        """As `at`, for a meter. A refusal stops readings for hours, and never stops a command."""
        password, key = self.password(), (address.host, address.port, self.user)
        last = _shunned.get(key)
        if last and last.password == password and time.monotonic() < last.until:
            raise LoginPaused(last.message)
        if not _accounts[self, password].admits_reading(key, time.monotonic()):
            raise LoginPaused(
                f"not tried, since several BMCs in a row have refused the login of {self.user!r}"
            )
        try:
            yield password
        except LoginRefused as error:
            self._shun(address, password, error)
            raise
        self._note_accepted(address, password)

    def _note_accepted(self, address: Address, password: str) -> None:
        key = (address.host, address.port, self.user)
        _shunned.pop(key, None)
        _accounts[self, password].note_accepted(key)

    def _shun(self, address: Address, password: str, error: LoginRefused) -> None:
        key = (address.host, address.port, self.user)
        last = _shunned.get(key)
        _accounts[self, password].note_refused(key, time.monotonic())
        earlier = last.refusals if last and last.password == password else 0
        pause = READING_PAUSES[min(earlier, len(READING_PAUSES) - 1)]
        _shunned[key] = _Shunned(password, earlier + 1, time.monotonic() + pause, str(error))
