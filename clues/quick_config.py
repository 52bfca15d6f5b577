"""What the programs that run for every job need of the configuration.

Its real parser takes several times as long to load as the interpreter does to start. This one
imports nothing, checks nothing, and finds no keys in a file that it cannot read.
"""

from __future__ import annotations

import os

PROLOG_FILE = "not-in-service"  # in the state folder: `daemon.prolog_file` writes it
PROLOG_FILE_LIFE = 15.0  # seconds; the daemon renews it more often than this


def sections(path: str = "") -> dict[str, dict[str, str]]:
    """The keys of each section, by its header. [server] is always there, with whole paths."""
    path = path or os.environ.get("CLUES_CONFIG") or "/etc/clues/clues.conf"
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            text = file.read()
    except OSError:
        text = ""
    found: dict[str, dict[str, str]] = {"server": {}}
    keys: dict[str, str] = {}
    for line in text.lstrip("\ufeff").replace("\t", " ").splitlines():
        line = line.partition(" ;")[0].partition(" #")[0].strip()
        if line.startswith("["):
            keys = found.setdefault(line.strip("[] ").lower(), {})
        else:
            key, _, value = line.partition("=" if "=" in line else ":")
            keys[key.strip().lower()] = value.strip().strip("\"'")
    server = found["server"]
    server.setdefault("state_dir", "/var/lib/clues")
    for key in ("state_dir", "tls_cert", "tls_ca"):
        if server.get(key):
            server[key] = os.path.join(os.path.dirname(path), os.path.expanduser(server[key]))
    return found
