"""`clues.env`: what the systemd service needs of the admin's shell, as an EnvironmentFile."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

ENVIRONMENT_FILE = "clues.env"
SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
# How the managers' commands find their cluster. They are named one by one, since others with the
# same prefixes hold secrets or describe a job.
MANAGER_VARIABLES = (
    *("SLURM_CONF", "SLURM_CONF_SERVER"),
    *("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT"),
    *("PBS_CONF_FILE", "PBS_HOME", "PBS_EXEC", "PBS_SERVER", "PBS_DEFAULT", "PBS_SERVER_HOME"),
    *("MAUIHOMEDIR", "MOABHOMEDIR", "CONDOR_CONFIG", "KUBECONFIG"),
)

_HEAD = """\
# Written by `clues init`, from its shell. The systemd service starts with these variables.
# This is not a script: `export` and $NAME do not work. Restart the service after a change.
"""
_ASSIGNMENT = re.compile(
    r"""^[ \t]*([A-Za-z_]\w*)[ \t]*=[ \t]*((?:(?:'[^']*'|"(?:\\.|[^"\\])*")[ \t]*)*)"""
    r"((?:\\.|[^\\\n])*)",
    re.ASCII | re.MULTILINE | re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)\"""", re.DOTALL)


def compose_environment(shell: Mapping[str, str]) -> str:
    values = {"PATH": ":".join(dict.fromkeys([*_safe_folders(shell.get("PATH")), *SYSTEM_PATH]))}
    values["LD_LIBRARY_PATH"] = ":".join(_safe_folders(shell.get("LD_LIBRARY_PATH")))
    values.update((name, shell.get(name, "")) for name in MANAGER_VARIABLES)
    values["KUBECONFIG"] = kubeconfig(shell)
    escaped = {name: re.sub(r'(["\\`$])', r"\\\1", value) for name, value in values.items()}
    lines = (f'{name}="{value}"\n' for name, value in escaped.items() if value)
    return _HEAD + "".join(lines)


def kubeconfig(shell: Mapping[str, str]) -> str:
    """The files that kubectl reads in this shell. A service has neither its home nor its folder."""
    if named := shell.get("KUBECONFIG"):
        return ":".join(os.path.abspath(path) for path in named.split(":") if path)
    usual = os.path.join(shell.get("HOME", ""), ".kube", "config")
    return usual if os.path.isabs(usual) and os.path.isfile(usual) else ""


def _safe_folders(path: str | None) -> list[str]:
    """A service that runs as root must not take programs from where every user can put them."""
    return [
        folder
        for folder in (path or "").split(":")
        if os.path.isabs(folder) and folder.isprintable() and os.path.isdir(folder)
        if not os.stat(folder).st_mode & 0o002
    ]


def parse_environment(text: str) -> dict[str, str]:
    """As systemd.exec(5) has it: shell-like quotes, no expansion, and other lines ignored."""
    values = {}
    for name, quoted, bare in _ASSIGNMENT.findall(text):
        parts = (
            single or re.sub(r'\\(?:\n|(["\\`$]))', r"\1", double)
            for single, double in _QUOTED.findall(quoted)
        )
        values[name] = "".join(parts) + re.sub(r"\\(?:\n|(.))", r"\1", bare.rstrip())
    return values
