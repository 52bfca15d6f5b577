"""Words that people try in the place of a verb, and what to tell them."""

from __future__ import annotations

import difflib
from collections.abc import Collection

# A verb, perhaps with its options, and the words that mean it.
_MEANT = {
    "init": "setup set-up install configure config bootstrap initialize initialise new create",
    "doctor": "check verify validate test diagnose health lint configtest check-config",
    "serve": "run daemon server launch",
    "status": "list ls show info nodes state ps top queue jobs watch monitor dashboard",
    "why": "explain describe inspect reason",
    "history": "log logs events journal audit",
    "enable": "include release unhold unquarantine clear",
    "disable": "exclude ignore hold keep pin",
    "pause": "freeze suspend",
    "resume": "unpause continue unfreeze",
    "resume --all-on --wait": "uninstall remove all-on allon handback hand-back restore wakeall",
    "reload": "reconfigure reconfig refresh",
    "poweron": "on up boot wake wakeup power-on power_on powerup power-up power_up",
    "poweroff": "off down sleep halt shutdown power-off power_off powerdown power-down power_down",
    "maintain": "patch update reboot maintenance rolling exec",
    "shed": "cap limit throttle curtail powercap",
    "report": "stats savings energy usage cost",
    "simulate": "sim replay whatif what-if estimate",
    "user": "adduser useradd passwd password login",
    "import": "migrate",
    # The actions of `user`.
    "add": "create new",
    "list": "ls show",
    "password": "passwd",
    "delete": "remove rm del",
}
_DRAINS = "is the resource manager's job, as in `scontrol update`"
_ADVICE = {
    "drain": f"to drain a node {_DRAINS}. `clues poweroff` drains one and switches it off, "
    "`clues maintain` patches it, and `clues disable` leaves it alone",
    "undrain": f"to lift an admin's drain {_DRAINS}. `clues poweron` boots a node and lifts ours",
    "repair": "drain the node in the resource manager, then use `clues poweroff` or `poweron`",
    "power": "did you mean poweron or poweroff?",
    "upgrade": "`clues maintain` upgrades nodes. For clues itself, install the new release",
    "help": "did you mean --help?",
    "version": "did you mean --version?",
}


def advice(word: str, known: Collection[str]) -> str:
    """For a word that is none of the `known` verbs or actions. It may be empty."""
    word = word[:80].lower()
    if word in _ADVICE and "status" in known:
        return _ADVICE[word]
    meant = [verb for verb, words in _MEANT.items() if word in words.split()]
    near = [verb for verb in meant if verb.split()[0] in known]
    # At the usual cut-off of 0.6, words that only look alike are matched, such as setup and stop.
    near += difflib.get_close_matches(word, known, n=1, cutoff=0.7)
    return f"did you mean {near[0]}?" if near else ""
