"""Closes a machine to new jobs without ever evicting one, and opens it again.

condor_drain evicts jobs unless the site gives them retirement time, so only an empty startd is
drained. A busy one is *withheld* instead: its ads tell the negotiator to match nothing to it. That
does not stop a schedd from reusing a claim, so it is changed into a drain once the startd is empty.
"""

from __future__ import annotations

from contextlib import suppress
from tempfile import NamedTemporaryFile

from clues.managers import plugin_io
from clues.managers.htcondor.machines import Ad, CondorMachine, startd_name, withheld_for

# The startd checks this and drains in one step, so no job can be evicted.
_NO_CLAIM = 'State == "Unclaimed"'
_CLAIMED, _DRAINING = "check expression is false", "already in progress"
# The negotiator matches by NegotiatorRequirements, and keeps the slot's own under this name. An
# attribute cannot be taken out of an ad again, so this value stands for none.
_AS_USUAL = "SavedRequirements"
_PATIENCE = "15"  # seconds; nodeinfo must not hang on a machine that has just died


def close(machine: CondorMachine, reason: str) -> bool:
    """Returns False if it had a drain already, whether ours or not."""
    undrained = [slot for slot in machine.startds if not slot.get("draining")]
    changed = False
    for slot in undrained:
        refusal = _drain(slot, reason)
        if refusal == _DRAINING:
            return False
        if refusal == _CLAIMED and not withheld_for(slot):
            _withhold(slot, reason)
        changed = changed or not withheld_for(slot)
    return changed


def reopen(machine: CondorMachine) -> None:
    for slot in machine.startds:
        if withheld_for(slot):
            _offer(slot)
        if slot.get("draining"):
            # Cancel by id, so that if an admin has just replaced our drain with theirs, it stays.
            request = str(slot.get("drainingrequestid"))
            plugin_io.run("condor_drain", "-cancel", "-request-id", request, slot["name"])


def complete(machine: CondorMachine) -> None:
    """Drains a withheld machine that has emptied. A drain, whoever set it, ends the withholding."""
    for slot in filter(withheld_for, machine.startds):
        with suppress(plugin_io.CommandError):  # the next read tries again
            if slot.get("draining"):
                _offer(slot)
            elif not machine.occupied:
                _drain(slot, withheld_for(slot))


def _drain(slot: Ad, reason: str) -> str:
    """Returns the startd's refusal, if any."""
    try:
        _ask("condor_drain", "-check", _NO_CLAIM, "-reason", reason, slot["name"])
    except plugin_io.CommandError as error:
        for refusal in (_CLAIMED, _DRAINING):
            if refusal in str(error):
                return refusal
        raise
    if withheld_for(slot):
        _offer(slot)
    return ""


def _withhold(slot: Ad, reason: str) -> None:
    if slot.get("negotiatorrequirements") not in (None, f"/Expr({_AS_USUAL})/"):
        raise plugin_io.CommandError("it is busy, and has NegotiatorRequirements of its own")
    _advertise(slot, "false", plugin_io.sentence(reason).replace("\\", "/"))


def _offer(slot: Ad) -> None:
    _advertise(slot, _AS_USUAL, "")


def _advertise(slot: Ad, requirements: str, reason: str) -> None:
    with NamedTemporaryFile("w", encoding="utf-8", prefix="clues-") as ad:
        ad.write(f'NegotiatorRequirements = {requirements}\nCluesClosedFor = "{reason}"\n')
        ad.flush()
        _ask("condor_update_machine_ad", "-name", startd_name(slot), ad.name)


def _ask(*command: str) -> None:
    plugin_io.run("timeout", _PATIENCE, *command)
