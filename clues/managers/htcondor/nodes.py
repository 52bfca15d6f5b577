"""The lines of nodeinfo, and drain and resume.

A machine that is off has no ads, and a drain ends with its startd. So the memory `machines` keeps
each one's size, and whose drain stood when it was last seen.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Optional

from clues.managers import plugin_io
from clues.managers.each import for_each
from clues.managers.htcondor import admins_drains, drains, matching, probes, recovery
from clues.managers.htcondor.machines import (
    CondorMachine,
    read_machines,
    resource,
    resources,
    withheld_for,
)
from clues.managers.htcondor.policy import PoolPolicy, read_policy, slot_policy
from clues.managers.memory import remembered

MachineRecord = dict[str, Any]

_COLLECTOR_TIMEOUT = 15  # seconds
_NO_STARTD = "its startd has been stopped, as by condor_off"


def nodeinfo(_: Sequence[str]) -> Iterator[str]:
    with remembered("machines") as inventory:
        inventory.update({} if inventory else recovery.read())
        machines = _survey(inventory)
        for name in machines.keys() & inventory.keys():
            admins_drains.put_back(machines[name], inventory[name])
            drains.complete(machines[name])
        recovery.keep(inventory)
        gone = inventory.keys() - machines.keys()
        masters = (
            plugin_io.run("condor_status", "-master", "-af", "Machine").split() if gone else []
        )
    policy = read_policy(inventory.values())
    for name in sorted(inventory.keys() | machines.keys()):
        record, machine = inventory.get(name), machines.get(name)
        if record is None or (machine and not machine.understood):
            yield plugin_io.node_line(name, "unknown", {})
        elif machine:
            yield _live_line(machine, record, policy)
        else:
            # A master with no startd is the work of condor_off, unless we have just booted it.
            stopped = name in masters and not record["holder"] and not record.get("silent")
            state = "offline" if stopped or record["holder"] == "other" else "down"
            fields = {
                "free_slots": record["size"]["total_slots"],
                "forgets_drain": policy.why_open_at_restart(),
                "drained": record["holder"] == "us",
                "needed_on": policy.why_needed_on(record) if state == "down" else None,
            }
            if state == "offline":
                fields["held_by"] = _NO_STARTD if stopped else "it was drained when it went away"
                responding = name in masters and not admins_drains.is_owed(record)
                fields.update(plugin_io.offline_fields(responding))
            yield plugin_io.node_line(name, state, {**record["size"], **fields})


def _survey(inventory: dict[str, MachineRecord]) -> dict[str, CondorMachine]:
    """The machines that are up. It brings the inventory up to date."""
    machines = read_machines()
    oldest = _oldest_live_ad(machines)
    probes.probe((one for one in machines.values() if one.understood), inventory)
    up = {}
    for name, machine in machines.items():
        silent = machine.asleep or machine.latest("lastheardfrom") < oldest
        silent = silent or probes.is_cut_off(machine, inventory.get(name, {}))
        # A machine that stops reporting while it has a job counts as up until the collector drops
        # it.
        if not silent or machine.occupied:
            up[name] = machine
        if machine.understood:
            record = inventory.setdefault(name, {"holder": machine.holder})
            record.update(
                size=_size(machine), silent=silent, resources=sorted(resources(machine.ads))
            )
            record.update(slot_policy(machine))
            if name in up:
                admins_drains.note(machine, record)
    matching.save_ads([one for one in machines.values() if one.understood], inventory)
    return up


def _oldest_live_ad(machines: Mapping[str, CondorMachine]) -> float:
    """The time before which an ad is taken to be from a machine that is off.

    The collector keeps an ad for 15 minutes after a power cut, so we go by two missed updates.
    """
    cutoff = time.time() - 60
    if all(machine.latest("lastheardfrom") > cutoff for machine in machines.values()):
        return cutoff
    interval = plugin_io.run("condor_config_val", "UPDATE_INTERVAL").strip()
    return cutoff - 2 * int(interval) if interval.isdecimal() else 0


def _size(machine: CondorMachine) -> dict[str, object]:
    first = machine.parents[0]
    return {
        "total_slots": machine.total("cpus"),
        **{
            f"total_{resource(n)}": machine.total(n) or None for n in sorted(resources(machine.ads))
        },
        "total_claims": _claims(machine.parents),
        "arch": first.get("arch"),
        "opsys": first.get("opsys"),
    }


def _claims(slots: Sequence[Mapping[str, Any]]) -> int:
    """How many jobs they hold: a static slot takes one, however large it is."""
    return sum(
        int(ad.get("totalslotcpus", 1)) if ad.get("partitionableslot") else 1 for ad in slots
    )


def _live_line(machine: CondorMachine, record: MachineRecord, policy: PoolPolicy) -> str:
    fields = dict(record["size"])
    free = machine.free("cpus")
    if machine.occupied:
        free = max(0, min(free, fields["total_slots"] - 1))
        for name in record["resources"]:
            if machine.total(name):
                fields[f"free_{resource(name)}"] = machine.free(name)
        fields["free_claims"] = max(0, fields["total_claims"] - len(machine.occupied))
    else:
        fields["last_busy"] = machine.latest("jobstarts") or None
    fields["free_slots"] = free
    fields["started"] = machine.latest("daemonstarttime") or None
    not_drained = [ad for ad in machine.parents if not ad.get("draining")]
    fields["drained"] = machine.holder == "us" and all(map(withheld_for, not_drained))
    if fields["drained"] and not_drained:
        fields["settling"] = "a schedd may still have a claim on it"
    if admins_drains.is_owed(record) and not machine.holder:
        # Its boot does not count as done before the drain is back.
        fields["held_by"] = "its drain ended with the boot, and is being put back"
        fields.update(plugin_io.offline_fields(False, "its slots are not drained"))
        return plugin_io.node_line(machine.name, "offline", fields)
    if machine.holder == "other" or (machine.closed and not machine.holder):
        fields["held_by"] = (
            plugin_io.sentence(machine.admins_reason) or "its startd refuses every job"
        )
        in_part = "some of its slots are not drained" if not_drained and not machine.closed else ""
        fields.update(plugin_io.offline_fields(True, in_part))
        return plugin_io.node_line(machine.name, "offline", fields)
    fields["needed_on"] = policy.why_needed_on(record)
    fields["forgets_drain"] = policy.why_open_at_restart()
    if not policy.negotiators:
        fields.update(off_when_idle="n", held_by="no negotiator has said yet whether jobs preempt")
    elif machine.gathered:
        fields.update(off_when_idle="n", held_by="the dedicated scheduler has claimed it")
    return plugin_io.node_line(machine.name, "free" if free else "busy", fields)


def drain(names: Sequence[str]) -> list[str]:
    refused = []

    def drain_one(machine: Optional[CondorMachine], record: MachineRecord) -> None:
        if not _drain(machine, record) and machine:
            refused.append(machine.name)

    _for_each(names, drain_one, renew_ads=True)
    # The collector shows a drain late, so it is asked again whose drain was in our way.
    now = read_machines() if refused else {}
    return plugin_io.found_marks(n for n in refused if n in now and now[n].holder == "us")


def resume(names: Sequence[str]) -> None:
    _for_each(names, _resume)


def _for_each(
    names: Sequence[str],
    change: Callable[[Optional[CondorMachine], MachineRecord], None],
    renew_ads: bool = False,
) -> None:
    with remembered("machines") as inventory:
        machines = _survey(inventory)
        if renew_ads:  # by now they have what benchmarks and cron jobs added after the boot
            leaving = [machines[name] for name in names if name in machines]
            matching.save_ads([one for one in leaving if one.understood], inventory, renew=True)

        def one(name: str) -> None:
            if name not in inventory:
                raise plugin_io.CommandError("this machine has never been seen")
            if inventory[name]["holder"] != "other":
                change(machines.get(name), inventory[name])

        for_each(names, one)
        _await_collector({name: inventory[name]["holder"] for name in machines.keys() & names})


def _await_collector(holders: Mapping[str, str]) -> None:
    """Waits until the collector shows the drain or resume, so that the next read will too."""
    deadline = time.monotonic() + _COLLECTOR_TIMEOUT
    while holders and time.monotonic() < deadline:
        time.sleep(0.3)
        now = read_machines()
        holders = {n: want for n, want in holders.items() if n in now and now[n].holder != want}


def _drain(machine: Optional[CondorMachine], record: MachineRecord) -> bool:
    """Returns whether this has closed a startd. A machine that is off has none."""
    if machine and machine.closed and not machine.holder:
        return False
    if machine and not drains.close(machine, plugin_io.MARK):
        return False
    record["holder"] = "us"
    return machine is not None


def _resume(machine: Optional[CondorMachine], record: MachineRecord) -> None:
    if machine:
        drains.reopen(machine)
    record["holder"] = ""
