"""`clues init`: finds the cluster and writes a configuration that touches nothing yet."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Optional

from clues.base.durations import format_duration
from clues.base.errors import CluesError
from clues.base.nodelist import fold
from clues.base.text import counted
from clues.config import DEFAULT_PATH, Config, ConfigError, find, load, parse
from clues.config.server import ServerSettings
from clues.managers.plugin import find_plugin
from clues.managers.slurm.power_saving import APPLY, LINES_FILE
from clues.managers.slurm.site import SlurmSite
from clues.model.nodes import NodeReport
from clues.model.settings import HostRules, Manager, Settings
from clues.model.watts import Watts
from clues.setup.environment_file import ENVIRONMENT_FILE, compose_environment
from clues.setup.new_files import make_folder, write
from clues.setup.service_checks import start_command
from clues.setup.slurm_lines import write_lines
from clues.setup.slurm_takeover import Takeover, find_takeover, write_scripts
from clues.setup.survey import MANAGER_COMMANDS, survey, this_machine

_MOST_GROUPS = 8
_EXCLUDED = "excluded-nodes"

_HEAD = """\
; Written by `clues init`. `clues files clues.conf` prints a longer example.

[server]
state_dir = {state_dir}
plugin_dir = plugins       ; relative names start from this file's folder
bin_dir = bin
"""
_POLICY = f"""
[policy]
dry_run = on               ; log each decision and touch nothing; off goes live
mode = {{mode:19}} ; adaptive learns which nodes to keep warm; fixed goes by idle_time
idle_time = {{idle_time:14}} ; with fixed, a node that is empty this long goes off
spare_nodes = 0            ; idle nodes kept on, so that small jobs start at once
; Watts are read from each node's meter: its BMC, or `powerwatts NODE` in bin_dir.
; Nodes with no meter get these built-in figures, unless you put in your own.
;busy_watts = {Watts.busy_watts:g}
;idle_watts = {Watts.idle_watts:g}
;off_watts = {Watts.off_watts:g}
; script runs your `bootnode NODE` and `poweroff NODE` from bin_dir.
; For BMCs, choose ipmi or redfish and fill in the next three lines. wol needs a mac_table.
power = script
;bmc = {{{{node}}}}-bmc
;bmc_user = admin
;bmc_password_file = bmc-password
"""

Found = Mapping[str, Sequence[NodeReport]]


def initialise(path: Path, named: Sequence[str]) -> Iterator[str]:
    """Writes the first configuration, and yields the lines to print.

    If `named` lists managers, those are used and no others are looked for.
    """
    if os.path.lexists(path):
        yield from _complete(path)
        return
    found, failures = _find_managers(path.parent / "plugins", named)
    for name, nodes in found.items():
        yield f"Found {name} with {counted(len(nodes), 'node')}: {_listed(nodes)}"
    for name, cause in failures.items():
        if found and not named:  # many sites have the commands of a manager that they do not run
            yield f"Left out {name}, which does not answer. If you use it, add [manager {name}]."
        else:
            yield f"{name} does not answer: {cause}"
    if not (found or named):
        commands = ", ".join(dict.fromkeys(MANAGER_COMMANDS.values()))
        raise CluesError(
            f"found no resource manager that answers. Run this where one of {commands} works, "
            "or name the manager with --manager"
        )
    found = {**dict.fromkeys(named, ()), **found}
    our_slurm = "slurm" in found and find_plugin("slurm", path.parent / "plugins").shipped
    slurm = _ask_slurm() if our_slurm else None
    takeover = find_takeover(slurm, [node.name for node in found["slurm"]]) if slurm else None
    own = this_machine(Settings(), (node.name for nodes in found.values() for node in nodes))[:1]
    excluded = [*own, *(takeover.never_suspended if takeover else ())]
    text = _compose(path, found, takeover)
    if excluded:
        text = text.replace("[policy]\n", f"[policy]\nexcluded_nodes_file = {_EXCLUDED}\n")
    with _writing(path):
        make_folder(path.parent / "bin")
        if excluded and not os.path.lexists(path.parent / _EXCLUDED):
            write(path.parent / _EXCLUDED, f"# Never switched by clues.\n{fold(excluded)}\n")
            if own:
                yield f"{own[0]} is this machine, so it is listed in {path.parent / _EXCLUDED}"
        config = parse(text, path)
        write(path, text)
        yield f"Wrote {path}, with dry_run = on."
        yield from _write_environment(path)
        if takeover:
            yield "It takes over from Slurm's own power saving, whose exclusions go on holding."
            if _mode(takeover) == "adaptive":
                yield "It learns which nodes to keep on. To go by SuspendTime, set mode = fixed."
            yield from write_scripts(takeover, path.parent / "bin")
        if _lacks_slurm_lines(config):
            yield from write_lines(config, slurm)
    yield from _next_steps(path, our_slurm, knows_power=bool(takeover))


def _complete(path: Path) -> Iterator[str]:
    """A configuration that exists is left as it is. Only files beside it may still be missing."""
    try:
        config = load(path)
    except ConfigError:
        config = None
    has_environment = os.path.lexists(path.with_name(ENVIRONMENT_FILE))
    if not config or (has_environment and not _lacks_slurm_lines(config)):
        raise CluesError(f"{path} exists and is left as it is. Check it with `clues doctor`")
    yield f"{path} exists and is left as it is."
    with _writing(path.parent):
        yield from _write_environment(path)
        if _lacks_slurm_lines(config):
            yield from write_lines(config, _ask_slurm())
            yield f"Put them there, {APPLY}."


def _write_environment(config: Path) -> Iterator[str]:
    file = config.with_name(ENVIRONMENT_FILE)
    if not os.path.lexists(file):
        write(file, compose_environment(os.environ))
        yield f"Wrote {file}, with this shell's PATH and manager variables, for the service."


def _lacks_slurm_lines(config: Config) -> bool:
    modes = {manager.name: manager.sleeping for manager in config.settings.managers}
    written = os.path.lexists(config.path.parent / LINES_FILE)
    return modes.get("slurm") == "schedulable" and not written


def _ask_slurm() -> Optional[SlurmSite]:
    site = SlurmSite()
    with suppress(CluesError):
        if site.settings and site.partitions is not None:
            return site
    return None


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CluesError(
            f"cannot write {error.filename or path}: {error.strerror}. "
            "Run as root, or choose a place with -c FILE"
        ) from None
    except ConfigError as error:
        raise CluesError(f"nothing was written: {error}") from None


def _next_steps(path: Path, slurm: bool, knows_power: bool) -> Iterator[str]:
    option = f" -c {shlex.quote(str(path))}" if path != find(None) else ""
    yield ""
    yield "Next:" if knows_power else "Next, say under [policy] how nodes are switched, and then:"
    yield f"  clues doctor{option}    # checks the set-up"
    yield f"  {start_command(path)}     # logs what it would do"
    if slurm:
        yield (
            f"To go live, put the lines of {LINES_FILE} into slurm.conf, {APPLY}. "
            "Then set dry_run = off."
        )


def _find_managers(plugin_dir: Path, named: Sequence[str]) -> tuple[Found, dict[str, str]]:
    for name in named:
        find_plugin(name, plugin_dir)
    site = [script.stem for script in sorted(plugin_dir.glob("*/*.nodeinfo"))]
    installed = [name for name, command in MANAGER_COMMANDS.items() if shutil.which(command)]
    # OpenPBS and Torque both have pbsnodes, but only OpenPBS has pbs_rstat.
    wrong_pbs = "torque" if shutil.which("pbs_rstat") else "openpbs"
    names = named or [*(name for name in installed if name != wrong_pbs), *site]
    found, failures = {}, {}
    for name in dict.fromkeys(names):
        try:
            found[name] = survey(Manager(name), ServerSettings(plugin_dir=str(plugin_dir))).nodes
        except CluesError as error:
            failures[name] = str(error)
    return found, failures


def _listed(nodes: Sequence[NodeReport]) -> str:
    names = fold(node.name for node in nodes)
    return names if len(names) < 200 else f"{names[:200]}..."


def _compose(path: Path, found: Found, takeover: Optional[Takeover]) -> str:
    text = _HEAD.format(
        state_dir=ServerSettings.state_dir if path == DEFAULT_PATH else "clues-state"
    )
    for name, nodes in found.items():
        if nodes:
            text += f"\n; {counted(len(nodes), 'node')}: {_listed(nodes)}"
        text += f"\n[manager {name}]\n"
    idle_time = takeover.idle_time if takeover else HostRules.idle_time
    text += _POLICY.format(mode=_mode(takeover), idle_time=_exactly(idle_time))
    if takeover and takeover.timeouts:
        text += "; From Slurm's ResumeTimeout and SuspendTimeout.\n"
        text += "".join(f"{key} = {_exactly(time)}\n" for key, time in takeover.timeouts.items())
    groups = _groups(next(iter(found.values())), takeover.other_idle_times if takeover else {})
    if groups:
        text += "\n; A group for each kind of node. Each may have its own watts, times and power.\n"
    return text + "\n".join(groups)


def _mode(takeover: Optional[Takeover]) -> str:
    """A site that gave its partitions different times meant something by that."""
    return "fixed" if takeover and takeover.other_idle_times else "adaptive"


def _exactly(seconds: float) -> str:
    """`format_duration` drops the seconds of a time of over an hour."""
    return format_duration(seconds) if seconds < 3600 or not seconds % 3600 else f"{seconds:.0f}s"


def _groups(nodes: Sequence[NodeReport], idle_times: Mapping[str, int]) -> list[str]:
    kinds = _kinds(nodes)
    if not 1 < len(kinds) <= _MOST_GROUPS:
        kinds = {
            "nodes": [name for names in kinds.values() for name in names if name in idle_times]
        }
    sections = []
    for kind, names in kinds.items():
        for time in dict.fromkeys(map(idle_times.get, names)):
            members = f"nodes = {fold(name for name in names if idle_times.get(name) == time)}\n"
            if time is None:
                sections.append(f"[group {kind}]\n{members}")
            else:
                sections.append(f"[group {kind}-{time}s]\n{members}idle_time = {_exactly(time)}\n")
    return sections


def _kinds(nodes: Sequence[NodeReport]) -> dict[str, list[str]]:
    kinds: dict[str, list[str]] = {}
    for node in {Settings().host_key(node.name): node for node in nodes}.values():
        total = dict(node.total)
        sizes = {"cpu": node.total_slots, "gb": total.get("mem", 0) / 1024}
        sizes["gpu"] = total.get("gpus", 0)
        kind = "-".join(f"{size:.0f}{unit}" for unit, size in sizes.items() if size) or "other"
        # A name with one of these characters cannot be written in a node list, so it gets no group.
        if not set(node.name) & set("[],;#\"'"):
            kinds.setdefault(kind, []).append(node.name)
    return kinds
