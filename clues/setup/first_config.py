"""`clues init`: finds the cluster and writes a configuration that touches nothing yet."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from clues.base.errors import CluesError
from clues.base.nodelist import fold
from clues.base.text import counted
from clues.config import DEFAULT_PATH, ConfigError, find, parse
from clues.config.server import ServerSettings
from clues.managers.plugin import find_plugin
from clues.model.nodes import NodeReport
from clues.model.settings import Manager, Settings, Watts
from clues.setup.survey import survey, this_machine

# A manager is asked only where its own command is installed.
_COMMANDS = {
    "slurm": "scontrol",
    "gridengine": "qhost",
    "openpbs": "pbsnodes",
    "torque": "pbsnodes",
    "htcondor": "condor_status",
}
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
idle_time = 15m            ; a node that is empty this long goes off
spare_nodes = 0            ; idle nodes kept on, so that small jobs start at once
; What a node draws. These are typical figures: reports are right only with your own.
busy_watts = {Watts.busy_watts:g}
idle_watts = {Watts.idle_watts:g}
off_watts = {Watts.off_watts:g}
; script runs your `bootnode NODE` and `poweroff NODE` from bin_dir.
; For BMCs, choose ipmi or redfish and fill in the next three lines. wol needs a mac_table.
power = script
;bmc = {{node}}-bmc
;bmc_user = admin
;bmc_password_file = bmc-password
"""

Found = Mapping[str, Sequence[NodeReport]]


def initialise(path: Path, named: Sequence[str]) -> Iterator[str]:
    """Writes the first configuration, and yields the lines to print.

    If `named` lists managers, those are used and no others are looked for.
    """
    if os.path.lexists(path):
        raise CluesError(f"{path} exists and is left as it is. Check it with `clues doctor`")
    found, failures = _find_managers(path.parent / "plugins", named)
    yield from (f"{name} does not answer: {cause}" for name, cause in failures.items())
    for name, nodes in found.items():
        yield f"Found {name} with {counted(len(nodes), 'node')}: {_listed(nodes)}"
    if not (found or named):
        commands = ", ".join(dict.fromkeys(_COMMANDS.values()))
        raise CluesError(
            f"found no resource manager that answers. Run this where one of {commands} works, "
            "or name the manager with --manager"
        )
    found = {**dict.fromkeys(named, ()), **found}
    own = this_machine(Settings(), (node.name for nodes in found.values() for node in nodes))
    text = _compose(path, found)
    if own:
        text = text.replace("[policy]\n", f"[policy]\nexcluded_nodes_file = {_EXCLUDED}\n")
    try:
        (path.parent / "bin").mkdir(parents=True, exist_ok=True)
        if own and not os.path.lexists(path.parent / _EXCLUDED):
            _create(path.parent / _EXCLUDED, f"# Never switched by clues.\n{own[0]}\n")
            yield f"{own[0]} is this machine, so it is listed in {path.parent / _EXCLUDED}"
        parse(text, path)
        _create(path, text)
    except OSError as error:
        raise CluesError(
            f"cannot write {path}: {error.strerror}. Run as root, or choose a place with -c FILE"
        ) from None
    except ConfigError as error:
        raise CluesError(f"nothing was written: {error}") from None
    option = f" -c {shlex.quote(str(path))}" if path != find(None) else ""
    yield f"Wrote {path}, with dry_run = on."
    yield ""
    yield "Next, say under [policy] how nodes are switched, and then:"
    yield f"  clues doctor{option}    # checks the set-up"
    yield f"  clues serve{option}     # logs what it would do"


def _create(path: Path, text: str) -> None:
    file = path.open("x", encoding="utf-8")
    try:
        with file:
            file.write(text)
    except OSError:
        path.unlink()  # half a file would block the next try
        raise


def _find_managers(plugin_dir: Path, named: Sequence[str]) -> tuple[Found, dict[str, str]]:
    for name in named:
        find_plugin(name, plugin_dir)
    site = [script.stem for script in sorted(plugin_dir.glob("*/*.nodeinfo"))]
    installed = [name for name, command in _COMMANDS.items() if shutil.which(command)]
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


def _compose(path: Path, found: Found) -> str:
    text = _HEAD.format(
        state_dir=ServerSettings.state_dir if path == DEFAULT_PATH else "clues-state"
    )
    for name, nodes in found.items():
        if nodes:
            text += f"\n; {counted(len(nodes), 'node')}: {_listed(nodes)}"
        text += f"\n[manager {name}]\n"
    text += _POLICY
    kinds = _kinds(next(iter(found.values())))
    if 1 < len(kinds) <= _MOST_GROUPS:
        text += "\n; A group for each kind of node. Each may have its own watts, times and power.\n"
        text += "\n".join(f"[group {kind}]\nnodes = {fold(kinds[kind])}\n" for kind in kinds)
    return text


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
