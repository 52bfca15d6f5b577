"""Which of the site's hooks a decision calls for. Each runs once for each thing that happens."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Optional

from clues.model.actions import Decision, HostRecord
from clues.model.nodes import State

_BY_CODE = {"excluded": "DISABLED", "enabled": "ENABLED"}
_BY_MOVE = {
    (State.BOOTING, State.ON): "POWEREDON",
    (State.BOOTING, State.FAILED): "FAIL",
    (State.STOPPING, State.OFF): "POWEREDOFF",
    (State.OFF, State.ON): "POWEREDON_UNEXPECTED",
    (State.FAILED, State.ON): "POWEREDON_UNEXPECTED",
    (State.DOWN, State.ON): "POWEREDON_UNEXPECTED",
    (State.ON, State.DOWN): "POWEREDOFF_UNEXPECTED",
    (State.DRAINING, State.DOWN): "POWEREDOFF_UNEXPECTED",
}


class HookChoice:
    def __init__(self, records: Iterable[HostRecord] = ()) -> None:
        self._failed: set[str] = set()  # a retry that fails is the same failure
        # A hung host passes through `draining` for its power cycle, and may come back to `down`.
        self._not_up: set[str] = set()
        for record in records:
            if record.state is State.FAILED or record.memory.get("failures"):
                self._failed.add(record.name)
            if record.state not in (State.ON, State.DRAINING):
                self._not_up.add(record.name)

    def follow(self, decision: Decision) -> tuple[Optional[str], list[str]]:
        """The hook, and the hosts to run it for. Give it every decision, in order."""
        name = _hook_for(decision)
        hosts = list(dict.fromkeys(decision.hosts))  # an order may name two nodes of one host
        if name == "FAIL":
            hosts = [host for host in hosts if host not in self._failed]
            self._failed.update(hosts)
        elif name == "POWEREDOFF_UNEXPECTED":
            hosts = [host for host in hosts if host not in self._not_up]
        if name == "ENABLED" or decision.after in (State.ON, State.OFFLINE):
            self._failed.difference_update(decision.hosts)
        if decision.after is State.ON:
            self._not_up.difference_update(decision.hosts)
        elif decision.after not in (None, State.DRAINING):
            self._not_up.update(decision.hosts)
        return name, hosts


def _hook_for(decision: Decision) -> Optional[str]:
    before, after, code = decision.before, decision.after, decision.reason.code
    if after is None:
        # Only the order itself counts. A move that follows from it gives the same code.
        return _BY_CODE.get(code)
    if code == "maintenance" and State.DOWN in (before, after):  # the admin's command reboots it
        return None
    if before is State.BOOTING and code == "power_unknown":  # its BMC did not take the command
        return "FAIL"
    return _BY_MOVE.get((before, after)) if before else None
