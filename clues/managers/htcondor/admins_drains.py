"""A startd forgets its drain when it exits.

So an admin's drain is noted in the machine's record. After a boot that clues has made on an admin's
order, it is put back at the first read that shows the new startd.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from clues.managers import plugin_io
from clues.managers.htcondor import drains
from clues.managers.htcondor.machines import CondorMachine

_NO_REASON = "drained by an admin"


def expect_boot(record: dict[str, Any]) -> None:
    record["put_back"] = True


def is_owed(record: dict[str, Any]) -> bool:
    return bool(record.get("put_back"))


def note(machine: CondorMachine, record: dict[str, Any]) -> None:
    """Notes who has drained a machine that is up. A drain that is still to be put back counts."""
    started = machine.latest("daemonstarttime")
    restarted = started != record.get("drained_start")
    if machine.holder == "other":
        record.update(drain_reason=machine.admins_reason, drained_start=started)
        if restarted:
            record.pop("put_back", None)
    elif restarted and is_owed(record):
        return
    else:
        for key in ("drain_reason", "drained_start", "put_back"):
            record.pop(key, None)
    record["holder"] = machine.holder


def put_back(machine: CondorMachine, record: dict[str, Any]) -> None:
    if is_owed(record) and not machine.holder:
        with suppress(plugin_io.CommandError):  # the next read tries again
            drains.close(machine, record.get("drain_reason") or _NO_REASON)
