"""Grid Engine, OpenPBS, Torque and HTCondor."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from clues.managers.gridengine import messages
from clues.managers.gridengine.hosts import MARK
from clues.managers.pbs import server_log
from clues.managers.pbs.openpbs_server import pbs_home
from clues.managers.pbs.torque_nodes import torque_home
from clues.model.nodes import Seen
from clues.setup.findings import Finding, error, ok, warning
from clues.setup.managers.site import ManagerSite, text_of

_BESIDE_THE_SERVER = "run clues as root on the server's machine"


def check_gridengine(site: ManagerSite) -> Iterator[Finding]:
    is_manager = site.user in site.ask("qconf", "-sm").split()
    yield site.right_to_drain(is_manager, f"as a manager, run qconf -am {site.user}")
    settings = site.ask("qconf", "-sconf")
    if not messages.can_read_log():
        yield _drain_unseen("the qmaster's messages file cannot be read", _BESIDE_THE_SERVER)
    elif not re.search(r"(?m)^loglevel\s+log_info", settings):
        if MARK in site.ask("qconf", "-sc").split():  # the first drain has been, and raised it
            yield _drain_unseen("loglevel is not log_info", "set that with qconf -mconf")
        else:
            yield ok("drain", "clues will set loglevel to log_info when it first disables a host")
    jsv = re.search(r"(?m)^jsv_url\s+(?:script:)?(?:\S+@)?(/\S+)", settings)
    mend = f"with qconf -mconf, set jsv_url to {site.plugin.folder / 'jsv'}"
    yield site.hook(bool(jsv and _calls_us(jsv[1])), mend)
    yield site.cost_of_drains(
        "new advance reservations, `qsub -w p` and `-now y`, so give qrsh and qlogin `-now no`"
    )


def check_openpbs(site: ManagerSite) -> Iterator[Finding]:
    server = site.ask("qmgr", "-c", "list server")
    yield _pbs_rights(site, server)
    yield from _pbs_log(pbs_home())
    if re.search(r"(?im)^\s*power_provisioning = true", server):
        yield from _pbs_power_hook(site)
    else:
        yield site.cost_of_drains(
            "start estimates and new reservations; for the latter, enable the hook PBS_power"
        )
    yield from _pbs_scheduling(server)
    hook = site.ask("qmgr", "-c", "list hook clues", check=False)
    mend = f"as root, run the two commands at the top of {site.plugin.folder / 'submit_hook.py'}"
    yield site.hook(bool(re.search(r"(?i)enabled = true", hook)), mend)


def check_torque(site: ManagerSite) -> Iterator[Finding]:
    server = site.ask("qmgr", "-c", "list server")
    yield _pbs_rights(site, server)
    yield from _pbs_log(torque_home())
    conf = torque_home() / "torque.cfg"
    program = re.search(r"(?m)^SUBMITFILTER\s+(\S+)", text_of(conf))
    mend = f"in {conf}, set SUBMITFILTER {site.plugin.folder / 'submit_filter'}"
    yield site.hook(bool(program and _calls_us(program[1])), mend)


def check_htcondor(site: ManagerSite) -> Iterator[Finding]:
    up = [node.name for node in site.nodes if node.state in (Seen.FREE, Seen.BUSY)]
    if up:
        ping = ("condor_ping", "-type", "startd", "-name", up[0], "-table", "ADMINISTRATOR")
        allowed = re.search(r"\bALLOW\b", site.ask(*ping, check=False))
        mend = "add the daemon's user on this machine to ALLOW_ADMINISTRATOR on the nodes"
        yield site.right_to_drain(bool(allowed), mend)
    else:
        yield warning("drain", "no node is up to try the right to drain on", "boot one first")
    daemons = site.ask("condor_config_val", "DAEMON_LIST", check=False).upper()
    if "ROOSTER" in daemons:
        text = "condor_rooster wakes machines too, so HTCondor's own hibernation seems to be on"
        yield error("manager", text, "remove ROOSTER from DAEMON_LIST, and HIBERNATE on the nodes")
    if "DEFRAG" in daemons:
        text = "condor_defrag drains machines too, and may cancel our drains"
        yield warning("manager", text, "make sure that DEFRAG_CANCEL_REQUIREMENTS spares ours")
    yield ok("hook", "htcondor has no submit hook, and needs none")


def _drain_unseen(cause: str, mend: str) -> Finding:
    text = f"{cause}, so if you close a node that clues has closed already, clues will reopen it"
    return warning("drain", text, f"{mend}, or take such nodes with `clues disable`")


def _pbs_log(home: Path) -> Iterator[Finding]:
    if not server_log.can_read_log(home):
        yield _drain_unseen(f"{home}/server_logs cannot be read", _BESIDE_THE_SERVER)


def _pbs_rights(site: ManagerSite, server: str) -> Finding:
    # qmgr folds long values onto lines that begin with a tab.
    lists = re.findall(r"(?:managers|operators) \+?= (\S+)", re.sub(r",\n\s+", ",", server))
    users = {entry.partition("@")[0] for entries in lists for entry in entries.split(",")}
    mend = f"run qmgr -c 'set server managers += {site.user}@HOST'"
    return site.right_to_drain(site.user in {"root", *users}, mend)


def _pbs_power_hook(site: ManagerSite) -> Iterator[Finding]:
    """As shipped it switches no node, and only lets reservations have those that sleep."""
    export = "export pbshook PBS_power application/x-config default"
    config = site.ask("qmgr", "-c", export, check=False)  # only root may read it
    switches = re.findall(r'(?i)"power_(?:on_off|ramp_rate)_enable"\s*:\s*"?(\w+)', config)
    if {switch.lower() for switch in switches} != {"false"}:
        text = f"OpenPBS's own power management {'is' if switches else 'may be'} on"
        mend = "set power_on_off_enable and power_ramp_rate_enable to false in the hook PBS_power"
        yield warning("manager", text, mend)


def _pbs_scheduling(server: str) -> Iterator[Finding]:
    if re.search(r"(?im)^\s*scheduling = false", server):
        text = "scheduling is paused, so booted nodes would get no jobs"
        yield warning("manager", text, "run qmgr -c 'set server scheduling = true'")


def _calls_us(program: str) -> bool:
    return os.access(program, os.X_OK) and bool(re.search("clues|prologue", text_of(Path(program))))
