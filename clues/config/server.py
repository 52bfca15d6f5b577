"""The [server] section. Field names are the configuration's keys."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass

from clues.base.errors import InputError
from clues.model.settings import Seconds


def is_loopback(host: str) -> bool:
    """Whether a name or address can only mean this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 8000  # 0 takes any free port
    auth: bool = True
    state_dir: str = "/var/lib/clues"
    recovery_dir: str = ""  # outlives state_dir; the loader adds the configuration's name
    plugin_dir: str = "/etc/clues/plugins"
    bin_dir: str = "/etc/clues/bin"
    # Machines in these networks may announce jobs. Loopback always may.
    allowed_networks: tuple[str, ...] = ()
    server_names: tuple[str, ...] = ()  # names under which pages are served, besides its own
    tls_cert: str = ""
    tls_key: str = ""  # if not inside tls_cert
    tls_ca: str = ""  # what clients trust; otherwise tls_cert and the system's authorities
    token_life: Seconds = 600  # of an unused login token
    new_job_waits: bool = True  # off: new_job always answers 0 at once

    def __post_init__(self) -> None:
        if not self.host:
            raise InputError("host is empty; 0.0.0.0 listens on every address")
        if not 0 <= self.port <= 65535:
            raise InputError(f"port must be from 0 to 65535, not {self.port}")
        if not self.auth and not is_loopback(self.host):
            raise InputError(f"auth = off is refused beyond loopback, and host is {self.host}")
        if self.tls_key and not self.tls_cert:
            raise InputError("tls_key needs tls_cert")
        if self.token_life <= 0:
            raise InputError("token_life must be more than 0")
        for network in self.allowed_networks:
            try:
                ipaddress.ip_network(network, strict=False)
            except ValueError:
                raise InputError(
                    f"allowed_networks: {network!r} is not a network such as 10.0.0.0/24"
                ) from None
