"""Notices that a machine which we drained has lost its power.

A startd that shuts down withdraws its ads. After a power cut they stay, and with the stock timers
it takes eleven minutes to miss two updates. So we try to connect to the machine itself.
"""

from __future__ import annotations

import errno
import re
import selectors
import socket
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, Optional

from clues.managers.htcondor.machines import CondorMachine

CONNECT_TIME = 2.0  # seconds; it allows for one lost packet
SILENCE = 20  # seconds without an answer, after which a machine is taken to be off
_AT_ONCE = 500  # well within the usual limit of open files
# Only a running system refuses a connection, so that is an answer too.
_ANSWERS = (0, errno.ECONNREFUSED)

Endpoint = tuple[str, int]


def probe(machines: Iterable[CondorMachine], inventory: Mapping[str, dict[str, Any]]) -> None:
    """Tries those that are empty and have our drain, and notes the results in their records."""
    due = {}
    for machine in machines:
        record = inventory.get(machine.name, {})
        if machine.holder != "us" or machine.occupied or machine.asleep:
            record.pop("probe", None)
        elif not is_cut_off(machine, record) and (endpoint := _endpoint(machine)):
            due[machine.name] = machine, endpoint
    answered = _answering({endpoint for _, endpoint in due.values()})
    now = time.time()
    for name, (machine, endpoint) in due.items():
        record, heard = inventory.get(name, {}), machine.latest("lastheardfrom")
        if endpoint in answered:
            record["probe"] = {"endpoint": list(endpoint)}
        # A machine behind a firewall or CCB has never answered, so its silence means nothing.
        elif (last := record.get("probe")) and last["endpoint"] == list(endpoint):
            if last.get("heard") != heard:
                last.update(heard=heard, silent_since=now, cut_off=False)
            last["cut_off"] = now - last["silent_since"] >= SILENCE


def is_cut_off(machine: CondorMachine, record: Mapping[str, Any]) -> bool:
    """Whether it has stopped answering us, and has sent the collector nothing since."""
    last = record.get("probe", {})
    return bool(last.get("cut_off") and last["heard"] == machine.latest("lastheardfrom"))


def _endpoint(machine: CondorMachine) -> Optional[Endpoint]:
    address = str(machine.parents[0].get("myaddress"))
    found = re.match(r"<\[?([0-9A-Fa-f.:]+)\]?:(\d{1,5})[?>]", address)
    return (found[1], int(found[2])) if found else None


def _answering(endpoints: set[Endpoint]) -> set[Endpoint]:
    ordered = sorted(endpoints)
    batches = (ordered[first : first + _AT_ONCE] for first in range(0, len(ordered), _AT_ONCE))
    return {endpoint for batch in batches for endpoint in _connect(batch)}


def _connect(endpoints: Iterable[Endpoint]) -> set[Endpoint]:
    """Those that answer in time. Nothing is sent to them."""
    answered = set()
    with ExitStack() as stack:
        pending = stack.enter_context(selectors.DefaultSelector())
        for endpoint in endpoints:
            family = socket.AF_INET6 if ":" in endpoint[0] else socket.AF_INET
            with suppress(OSError, OverflowError):
                link = stack.enter_context(socket.socket(family))
                link.setblocking(False)
                if (result := link.connect_ex(endpoint)) == errno.EINPROGRESS:
                    pending.register(link, selectors.EVENT_WRITE, (link, endpoint))
                elif result in _ANSWERS:
                    answered.add(endpoint)
        deadline = time.monotonic() + CONNECT_TIME
        while pending.get_map() and (ready := pending.select(deadline - time.monotonic())):
            for key, _ in ready:
                link, endpoint = key.data
                pending.unregister(link)
                if link.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) in _ANSWERS:
                    answered.add(endpoint)
    return answered
