"""Checks of the power drivers. Every BMC and every meter is read, and nothing is switched."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from clues.base.errors import CluesError
from clues.config import Config
from clues.model.nodes import NodeReport, Power, Seen
from clues.power import PowerError
from clues.power.headings import BMC, MAC
from clues.power.ipmi import IpmiDriver
from clues.power.redfish import RedfishDriver
from clues.power.script import ScriptDriver
from clues.power.settings import PowerSettings
from clues.power.tables import Lookup
from clues.power.wol import WolDriver
from clues.process import kill_all
from clues.setup.findings import Finding, error, for_any_node, ok, warning
from clues.setup.meter_checks import Answer, ask_meter, judge_meters

_AT_ONCE = 64
_TOOLS = {"ipmi": "ipmitool", "wol": "ssh"}
_MENDS = {
    "bmc_old_tls": "update the BMC's firmware, or set bmc_old_tls = on for its group",
    "ManualDNSEntry": "run that on the BMC, or give its own IP address in bmc or bmc_table",
    "unreachable": "check bmc or bmc_table, and this machine's route to the BMCs",
    "refused the login": "the user needs the operator's role; the file holds the password alone",
    "certificate": "to pin it: openssl s_client -connect BMC:443 </dev/null | openssl x509 >>FILE",
    "cannot tell": "correct the table",
    "gives no": "add them to the table, or list them in excluded_nodes_file",
    "ssh exited": "give the daemon's user a key for the nodes, and their host keys",
}


def check_power(config: Config, nodes: Sequence[NodeReport]) -> Iterator[Finding]:
    excluded = set(map(config.settings.host_key, config.settings.excluded))
    managed = [node for node in nodes if config.settings.host_key(node.name) not in excluded]
    by_settings: dict[PowerSettings, list[NodeReport]] = {}
    for node in managed:
        group = config.settings.group_of(node.name)
        by_settings.setdefault(config.power[group.name], []).append(node)
    readable = []
    faults: dict[Finding, list[str]] = {}
    for settings, members in by_settings.items():
        found = list(_check_settings(settings, Path(config.server.bin_dir)))
        for finding in found:
            faults.setdefault(finding, []).extend(node.name for node in members)
        if all(finding.level != "error" for finding in found):
            readable += members
            yield from _check_table(settings, [node.name for node in members])
    answers: dict[str, Answer] = {}

    def read(node: NodeReport) -> Finding:
        finding = _read(config, node)
        # Only a login that has just worked is used again, and a dead BMC is waited for only once.
        if finding.level != "error":
            answers[node.name] = ask_meter(config, node.name)
        return finding

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        try:
            for node, finding in zip(readable, pool.map(read, readable)):
                faults.setdefault(finding, []).append(node.name)
        except KeyboardInterrupt:
            pool.shutdown(wait=False, cancel_futures=True)
            kill_all()
            raise
    yield from (finding._replace(nodes=tuple(names)) for finding, names in faults.items())
    yield from _check_sharing(config, nodes)
    in_order = {node.name: answers[node.name] for node in managed if node.name in answers}
    yield from judge_meters(in_order, {node.name for node in managed if _is_in_service(node)})
    if unasked := [node.name for node in managed if node.name not in answers]:
        yield ok("meter", "not asked, because of the errors above", unasked)


def _is_in_service(node: NodeReport) -> bool:
    return node.state in (Seen.FREE, Seen.BUSY) and not node.drained


def _check_settings(settings: PowerSettings, bin_dir: Path) -> Iterator[Finding]:
    if settings.power == "script":
        yield from _check_scripts(bin_dir)
        return
    if (tool := _TOOLS.get(settings.power)) and not shutil.which(tool):
        yield error("power", f"power = {settings.power} needs {tool}", f"install {tool}")
    if settings.power == "wol":
        return
    secret = settings.bmc_password_file
    if not secret:
        yield warning("power", "no BMC password is set", "set bmc_user and bmc_password_file")
    elif os.path.exists(secret) and os.stat(secret).st_mode & 0o004:
        yield warning("power", f"every user can read {secret}", f"chmod 600 {secret}")
    if settings.power == "redfish" and not settings.bmc_verify:
        text = "bmc_verify = off gives the password to whatever answers at a BMC's address"
        yield warning("power", text, "pin the BMCs' certificates in bmc_ca_file instead")


def _check_table(settings: PowerSettings, nodes: Sequence[str]) -> Iterator[Finding]:
    """With a template to fall back on, a table that a failed export left empty would not show."""
    if settings.power == "wol":
        column, template, table = MAC, settings.mac, settings.mac_table
    else:
        column, template, table = BMC, settings.bmc, settings.bmc_table
    if settings.power != "script" and template and table:
        with suppress(CluesError):  # reported by the read
            if not any(map(Lookup(column, template, Path(table)).is_listed, nodes)):
                text = f"{table} lists none of them, so all get their address from {template}"
                yield warning("power", text, "correct the table, or remove its key", nodes)


def _check_scripts(bin_dir: Path) -> Iterator[Finding]:
    other_way = "or set power = ipmi, redfish or wol"
    for name in ("bootnode", "poweroff"):
        if problem := ScriptDriver(bin_dir, 0).script_problem(name):
            mend = f"put an executable script there that takes a node's name, {other_way}"
            yield error("power", problem, mend)


def _read(config: Config, node: NodeReport) -> Finding:
    """Reads one node's power. The text omits its name and address, so equal findings can merge."""
    driver = config.driver_for(node.name)
    in_service = _is_in_service(node)
    try:
        if isinstance(driver.method, WolDriver):
            return _try_wol(driver.method, node.name, in_service)
        power = driver.read(node.name)
    except CluesError as failure:
        text = for_any_node(str(failure), node.name)
        mends = (mend for sign, mend in _MENDS.items() if sign in text)
        return error("power", text, next(mends, "correct it, and try `bin/powerstatus NODE`"))
    if power is Power.UNREADABLE:
        text = "the scripts are in place, but without read-back a failed power-off shows late"
        mend = f"write {config.server.bin_dir}/powerstatus, which prints on or off for a node"
        return warning("power", text, mend)
    if power is Power.OFF and in_service:
        text = "the power reads off, but the manager has the node up"
        return error("power", text, "unless it has just died, its address is another machine's")
    return ok("power", f"the power reads {power.value}")


def _try_wol(driver: WolDriver, node: str, is_up: bool) -> Finding:
    if problem := driver.boot_problem(node):
        raise PowerError(problem)
    if not is_up:
        return ok("power", "the MAC is known")
    done = driver.ssh(node, "true")
    if done.status:
        raise PowerError(f"ssh exited with {done.status}: {done.output_tail}")
    return ok("power", "the MAC is known, and ssh logs in")


def _check_sharing(config: Config, nodes: Sequence[NodeReport]) -> Iterator[Finding]:
    users: dict[object, list[str]] = {}
    for node in nodes:
        method = config.driver_for(node.name).method
        if isinstance(method, (IpmiDriver, RedfishDriver, WolDriver)):
            try:
                users.setdefault(method.address(node.name), []).append(node.name)
            except CluesError:
                continue  # reported by the read
    for address, names in users.items():
        if len(names) > 1:
            text = f"all have the address {address}, so switching one would switch another"
            mend = "correct the table or template; if they are one machine, say so in [hosts]"
            yield error("power", text, mend, names)
