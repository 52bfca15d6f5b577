"""Access checks that need no login: the network, the local user, the Host header and TLS."""

from __future__ import annotations

import ipaddress
import os
import socket
from functools import lru_cache
from typing import TYPE_CHECKING, Optional

from clues.config import Config, ConfigError
from clues.config.server import ServerSettings, is_loopback
from clues.core.status.privacy import TRUSTED, Viewer
from clues.daemon.caller import Caller

if TYPE_CHECKING:
    import ssl


@lru_cache(maxsize=1024)
def may_announce(address: str, networks: tuple[str, ...]) -> bool:
    peer = ipaddress.ip_address(address)
    return peer.is_loopback or any(peer in ipaddress.ip_network(n, strict=False) for n in networks)


def viewer_of(caller: Caller, server: ServerSettings) -> Optional[Viewer]:
    """Who looks without a login. None for a caller on another machine, who needs one."""
    if not server.auth or caller.uid in (0, os.geteuid()):
        return TRUSTED
    if caller.uid is not None:
        return Viewer(caller.name())
    return Viewer() if caller.local or is_loopback(caller.address) else None


@lru_cache(maxsize=64)
def is_our_name(host_header: str, server: ServerSettings) -> bool:
    """Whether a Host header names this machine.

    This stops DNS rebinding: a foreign site that points its name at this machine still makes the
    browser send that name.
    """
    host = host_header.strip().lower()
    host = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    own = socket.gethostname()
    names = (server.host, own, own.partition(".")[0], *server.server_names)
    if is_loopback(host) or host.rstrip(".") in map(str.lower, names):
        return True
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def server_context(config: Config) -> Optional[ssl.SSLContext]:
    server = config.server
    if not server.tls_cert:
        return None
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    # Send no session tickets. A submit hook closes its socket without reading, and unread data
    # would reset the connection before its call is handled.
    context.num_tickets = 0
    try:
        # The empty password keeps OpenSSL from prompting for one.
        context.load_cert_chain(server.tls_cert, server.tls_key or None, password="")
    except OSError as error:
        files = " and ".join(filter(None, (server.tls_cert, server.tls_key)))
        wrong = "not a PEM certificate with its own unencrypted key"
        cause = wrong if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigError(f"{config.path}: [server] tls_cert: {files}: {cause}") from None
    return context
