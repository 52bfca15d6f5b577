"""Has `clues doctor` see what the systemd service sees, which is not what the admin's shell has."""

from __future__ import annotations

import os
import pwd
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Optional

from clues.base.errors import CluesError, InputError
from clues.config import DEFAULT_PATH, find
from clues.files import read_text
from clues.process import run_program
from clues.setup.environment_file import (
    ENVIRONMENT_FILE,
    MANAGER_VARIABLES,
    SYSTEM_PATH,
    parse_environment,
)
from clues.setup.findings import Finding, error, ok, warning
from clues.setup.survey import MANAGER_COMMANDS

_TIMEOUT = 30
_PROPERTIES = "LoadState,User,ExecStart,Environment,EnvironmentFiles"
# These steer the doctor's own output and login, and none of the checks.
_OWN_VARIABLES = ("TERM", "NO_COLOR", "CLUES_URL", "CLUES_AUTH")


class _Unit(NamedTuple):
    installed: bool
    user: str
    command: str
    variables: dict[str, str]
    files: dict[Path, bool]  # each EnvironmentFile, and whether it may be missing


def enter_service_environment(config: Path) -> Iterator[Finding]:
    """If the service reads this configuration, its variables replace this process's for good."""
    unit = _ask_systemd()
    if unit is None:
        return
    variables = dict(unit.variables)
    for file, optional in unit.files.items():
        try:
            variables.update(parse_environment(read_text(file)))
        except InputError as failure:
            if os.path.exists(file):
                yield warning("service", f"{failure}, so its variables are left out", "run as root")
            elif not optional:
                yield error("service", f"it cannot start without {file}", "write that file")
    its_config = _config_of(unit, variables)
    if os.path.realpath(its_config) != os.path.realpath(config):
        yield _other_config(unit, its_config, config)
        return
    shell = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables, **{name: shell[name] for name in _OWN_VARIABLES if name in shell})
    yield ok("service", "the checks run with the systemd service's variables, not this shell's")
    if differences := _differences(shell, variables):
        text = f"unlike this shell, the service {'; '.join(differences)}"
        yield warning("service", text, _how_to_add(unit, config.with_name(ENVIRONMENT_FILE)))
    yield from _check_start(unit)


def service_config() -> Path:
    """The configuration that the systemd service reads, or else the usual one."""
    unit = _ask_systemd()
    return _config_of(unit, unit.variables) if unit else DEFAULT_PATH


def start_command(config: Path) -> str:
    """A daemon that is started by hand would be in the way of an installed service."""
    unit = _ask_systemd()
    its_config = _config_of(unit, unit.variables) if unit and unit.installed else None
    if its_config and os.path.realpath(its_config) == os.path.realpath(config):
        return "systemctl enable --now clues"
    return "clues serve" if config == find(None) else f"clues serve -c {shlex.quote(str(config))}"


def _ask_systemd() -> Optional[_Unit]:
    """The unit as installed, or else as shipped. None on a machine that systemd does not run."""
    try:
        common = run_program(["systemctl", "show-environment"], _TIMEOUT).stdout
        shown = run_program(["systemctl", "show", "-p", _PROPERTIES, "clues.service"], _TIMEOUT)
    except CluesError:
        return None
    variables = {"PATH": ":".join(SYSTEM_PATH), **parse_environment(common)}
    values = dict(re.findall(r"(?m)^(\w+)=(.*)", shown.stdout))
    if values.get("LoadState") != "loaded":
        return _Unit(False, "", "", variables, {DEFAULT_PATH.with_name(ENVIRONMENT_FILE): True})
    if user := values.get("User", ""):
        variables.update(USER=user, LOGNAME=user, HOME=os.path.expanduser(f"~{user}"))
    with suppress(ValueError):
        for word in shlex.split(values.get("Environment", "")):
            name, _, value = word.partition("=")
            variables[name] = value
    command = re.search(r"argv\[\]=(.*?) ;", values.get("ExecStart", ""))
    listed = re.findall(r"(?m)^EnvironmentFiles?=(.*) \(ignore_errors=(\w+)\)", shown.stdout)
    files = {Path(name): ignored == "yes" for name, ignored in listed}
    return _Unit(True, user or "root", command[1] if command else "", variables, files)


def _config_of(unit: _Unit, variables: Mapping[str, str]) -> Path:
    option = re.search(r" (?:-c ?|--config[ =])(/.*?)(?: serve)?$", unit.command)
    return Path(option[1] if option else variables.get("CLUES_CONFIG") or DEFAULT_PATH)


def _other_config(unit: _Unit, its_config: Path, config: Path) -> Finding:
    if unit.installed and not os.path.exists(its_config):
        mend = (
            f"with `systemctl edit clues`, add Environment=CLUES_CONFIG={config} and "
            f"EnvironmentFile=-{config.with_name(ENVIRONMENT_FILE)} under [Service]"
        )
        return error("service", f"it reads {its_config}, which does not exist", mend)
    text = f"the systemd service reads {its_config}, so the checks run with this shell's variables"
    return ok("service", text)


def _differences(shell: Mapping[str, str], service: Mapping[str, str]) -> list[str]:
    found = [
        f"has {name}={service[name]}" if service.get(name) else f"lacks {name}"
        for name in MANAGER_VARIABLES
        if shell.get(name) and shell[name] != service.get(name)
    ]
    for command in dict.fromkeys([*MANAGER_COMMANDS.values(), "ipmitool", "ssh"]):
        ours, its = (shutil.which(command, path=each.get("PATH")) for each in (shell, service))
        if ours and not its:
            found.append(f"does not have {ours} in its PATH")
        elif ours and its and not os.path.samefile(ours, its):
            found.append(f"runs {its}")
    return found


def _how_to_add(unit: _Unit, file: Path) -> str:
    mend = f"correct {file}" if os.path.exists(file) else f"run `clues init`, which writes {file}"
    if file not in unit.files:
        mend += f", and add EnvironmentFile=-{file} under [Service] with `systemctl edit clues`"
    return f"{mend}; then restart the service"


def _check_start(unit: _Unit) -> Iterator[Finding]:
    if unit.command.startswith("/usr/bin/env clues ") and not shutil.which("clues"):
        mend = "install the unit that `clues files clues.service` prints, which has the full path"
        yield error("service", "it cannot start, since `clues` is not in its PATH", mend)
    with suppress(KeyError):
        we = (str(os.geteuid()), pwd.getpwuid(os.geteuid()).pw_name)
        if unit.installed and unit.user not in we:
            text = f"it runs as {unit.user}, whose rights these checks do not show"
            yield warning("service", text, f"run `clues doctor` as {unit.user}")
