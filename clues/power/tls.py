"""Opening a TLS connection to a BMC. It is handed over only once the BMC has proved who it is."""

from __future__ import annotations

import base64
import re
import socket
import ssl
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Optional

from clues.base.errors import InputError
from clues.power.bmc import Address, no_answer
from clues.power.driver import PowerError
from clues.power.file_cache import FileCache

_PEM = re.compile("-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----")
_OLD_CIPHERS = "DEFAULT:!aNULL:!eNULL:@SECLEVEL=0"
_LEGACY_SERVER_CONNECT = 0x4  # OpenSSL's option, which Python names only from 3.12
_TOO_WEAK = (66, 67, 68)  # OpenSSL's verify codes for a short key or an old digest

_CA_FILES = FileCache(str)
# Python cannot see a certificate that failed its check, so a pin takes a handshake of its own.
# Remembering who needs one spares them the first.
_pinned_bmcs: set[Address] = set()
# Where one BMC has needed a pin, the next most likely does too, unless it is known not to.
_pins_in_use: set[frozenset[bytes]] = set()
_unpinned_bmcs: set[Address] = set()

# Opens a TCP connection, whose timeout is then the limit for the handshake.
Dial = Callable[[], socket.socket]


class Trust(NamedTuple):
    """Which certificates and ciphers are accepted."""

    checking: Optional[ssl.SSLContext]  # by authority and name; None with bmc_verify = off
    unchecked: ssl.SSLContext
    pins: frozenset[bytes]
    old_tls: bool

    def connect(self, address: Address, dial: Dial) -> ssl.SSLSocket:
        if not self.checking:
            return self._shake_hands(self.unchecked, address, dial)
        is_likely = self.pins in _pins_in_use and address not in _unpinned_bmcs
        if (is_likely or address in _pinned_bmcs) and (
            connection := self._connect_by_pin(address, dial)
        ):
            return connection
        try:
            return self._shake_hands(self.checking, address, dial)
        except ssl.SSLCertVerificationError as error:
            if self.pins and (connection := self._connect_by_pin(address, dial)):
                return connection
            other_way = ", or set bmc_old_tls = on" if error.verify_code in _TOO_WEAK else ""
            raise PowerError(
                f"BMC {address} has a certificate that is not trusted ({error.verify_message}): "
                f"add it, or its authority's, to bmc_ca_file{other_way}"
            ) from error

    def _connect_by_pin(self, address: Address, dial: Dial) -> Optional[ssl.SSLSocket]:
        connection = self._shake_hands(self.unchecked, address, dial)
        if connection.getpeercert(binary_form=True) in self.pins:
            _pinned_bmcs.add(address)
            _pins_in_use.add(self.pins)
            return connection
        _pinned_bmcs.discard(address)
        _unpinned_bmcs.add(address)
        connection.close()
        return None

    def _shake_hands(self, context: ssl.SSLContext, address: Address, dial: Dial) -> ssl.SSLSocket:
        with dial() as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            advice = "" if self.old_tls else "; an old BMC may need bmc_old_tls = on"
            try:
                return context.wrap_socket(plain, server_hostname=address.host)
            except ssl.SSLCertVerificationError:
                raise
            except (ssl.SSLEOFError, ssl.SSLZeroReturnError, ConnectionError) as error:
                # Some BMCs hang up, with no alert, when they share no cipher with us.
                raise no_answer(address, f"it hung up in the TLS handshake{advice}") from error
            except ssl.SSLError as error:
                raise PowerError(f"BMC {address} failed at TLS ({error.reason}){advice}") from error


def load_trust(ca_file: Optional[Path], verify: bool, old_tls: bool) -> Trust:
    certificates = _CA_FILES.get(ca_file) if ca_file and verify else None
    trust = _trust(certificates, verify, old_tls)
    if not trust:
        raise InputError(f"{ca_file} holds no PEM certificate, or a damaged one")
    return trust


@lru_cache(maxsize=16)
def _trust(certificates: Optional[str], verify: bool, old_tls: bool) -> Optional[Trust]:
    """None if the certificates cannot be read, so that this is remembered too."""
    unchecked = _context(old_tls)
    unchecked.check_hostname = False
    unchecked.verify_mode = ssl.CERT_NONE
    if not verify:
        return Trust(None, unchecked, frozenset(), old_tls)
    checking = _context(old_tls)
    if certificates is None:
        checking.load_default_certs()
        return Trust(checking, unchecked, frozenset(), old_tls)
    try:
        pins = frozenset(map(base64.b64decode, _PEM.findall(certificates)))
        checking.load_verify_locations(cadata=certificates.encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError):
        return None
    return Trust(checking, unchecked, pins, old_tls)


def _context(old_tls: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if old_tls:
        context.set_ciphers(_OLD_CIPHERS)
        context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        context.options |= _LEGACY_SERVER_CONNECT
    return context
