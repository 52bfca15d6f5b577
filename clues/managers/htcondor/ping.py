"""ping: the collector keeps the ads of a machine for 15 minutes after it has died."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from clues.managers import plugin_io
from clues.managers.each import for_each
from clues.managers.htcondor import admins_drains
from clues.managers.htcondor.machines import CondorMachine, read_machines, startd_name
from clues.managers.memory import remembered

_PATIENCE = "10"  # seconds
_AT_ONCE = 64


def ping(names: Sequence[str]) -> None:
    """Fails unless each startd answers. A machine that an admin has drained is about to boot."""
    with remembered("machines") as inventory:
        drained = {name for name in names if inventory.get(name, {}).get("holder") == "other"}
        for name in drained:
            admins_drains.expect_boot(inventory[name])
    machines = read_machines()
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        listed = (name for name in names if name in machines and name not in drained)
        answers = {name: threads.submit(_ask, machines[name]) for name in listed}
        for_each(answers, lambda name: answers[name].result())


def _ask(machine: CondorMachine) -> None:
    for slot in machine.startds:
        query = ("condor_status", "-direct", startd_name(slot), "-af", "Name")
        try:
            slots = plugin_io.run("timeout", _PATIENCE, *query).split()
        except plugin_io.CommandError as error:
            raise plugin_io.CommandError(f"its startd does not answer: {error}") from None
        if not slots:
            raise plugin_io.CommandError("its startd lists no slot")
