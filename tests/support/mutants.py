"""The engine with one rule taken out: python3 -m tests.support.mutants RULE

It plays bad days until one fails, and prints that seed. Each mutant starts at a seed that was last
seen to do so, which only saves time. The edits are made as the modules load; no file is changed.
"""

import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NamedTuple

SEEDS = 1500


class Mutant(NamedTuple):
    finding: str  # part of what the simulation must say
    first_seed: int
    edits: tuple  # of a path under clues/core, some of its text, and what replaces that
    great_fault: str  # days without it are skipped


def without(finding, first_seed, *edit, on_a_day_with=""):
    edits = tuple(zip(edit[::3], edit[1::3], edit[2::3]))
    return Mutant(finding, first_seed, edits, on_a_day_with)


MUTANTS = {
    "boot-breaker": without(
        "",
        99,
        *("hosts/breaking.py", "in_doubt = breaker.is_open or ", "in_doubt = "),
        on_a_day_with="no_boot_works",
    ),
    "probe-other-hosts": without(
        "",
        306,
        *("planning/probing.py", "allowed & _untried(view) & ~chosen", "0"),
        *("planning/probing.py", ", hosts.off)", ",)"),
        on_a_day_with="dead_rack",
    ),
    "trial-shutdowns": without(
        "",
        121,
        *("planning/probing.py", "    if hosts.draining:", "    if True:"),
        on_a_day_with="no_shutdown_works",
    ),
    "shutdown-breaker": without(
        "shutdowns go on",
        31,
        *("hosts/breaking.py", "if not (host.off_failures or breaker.is_open):", "if False:"),
        on_a_day_with="no_shutdown_works",
    ),
    "first-shutdowns": without(
        "shutdowns go on",
        31,
        *("planning/limits.py", "view.ideal or breaker.proven or breaker.is_open", "True"),
        on_a_day_with="no_shutdown_works",
    ),
    "recover-hung-shutdown": without(
        "",
        31,
        *(
            "hosts/recovery.py",
            "return _recovered_by_default(host) and not",
            "return False and not",
        ),
        *("hosts/recovery.py", "hangs = power is", "hangs = False and power is"),
        on_a_day_with="no_shutdown_works",
    ),
    "recover-hung-boot": without(
        "",
        311,
        *("hosts/recovery.py", "cycle_hung or _recovered_by_default(host)", "cycle_hung"),
        on_a_day_with="no_boot_works",
    ),
    "cycle-before-quarantine": without(
        "before a power cycle",
        376,
        *("hosts/breaking.py", " or recovery.is_owed_a_cycle(table, host)", ""),
        on_a_day_with="dead_rack",
    ),
    "recover-once": without(
        "a second time",
        135,
        *("hosts/recovery.py", "if host.cycled or not", "if not"),
        *("hosts/recovery.py", " and not host.cycled", ""),
    ),
    "no-recovery-under-maintenance": without(
        "was cut",
        31,
        *("hosts/recovery.py", "or why_left_alone(table, host) or", "or"),
        *("hosts/stopping.py", "else recovery.why_left_alone(table, host)", "else None"),
        on_a_day_with="no_shutdown_works",
    ),
    "no-recovery-where-forbidden": without(
        "forbidden",
        3,
        *(
            "hosts/recovery.py",
            " and rules.force_off is not False and rules.cycle_hung is not False",
            "",
        ),
    ),
    "recover-only-our-own": without(
        "someone else switched it on",
        9,
        *("hosts/recovery.py", "return host.in_our_hands and ", "return "),
        on_a_day_with="firmware_update",
    ),
    "way-back": without(
        "no way back",
        0,
        *("hosts/commands.py", "WayBack(event.problem,", 'WayBack("",'),
        on_a_day_with="no_way_back",
    ),
    "lost-boot": without(
        "blamed",
        12,
        *("hosts/booting.py", "    if phase.lost:", "    if False:"),
    ),
    "lost-power-off": without(
        "",
        17,
        *("hosts/stopping.py", "elif phase.lost and _may_send_again(table, host):", "elif False:"),
    ),
    "look-after-hooks": without(
        "",
        96,
        *("hosts/commands.py", "if event.waited:", "if False:"),
    ),
    "wishes-after-the-drain": without(
        "was powered off",
        17,
        *("hosts/stopping.py", "if phase.cancellable or host.spared else None", "and None"),
    ),
    "stored-times": without(
        "",
        18,
        *("hosts/records.py", "min(self.now, time if believed else time + self.seconds)", "time"),
    ),
    "stored-timers": without(
        "disabled",
        18,
        *("hosts/records.py", "if 0 <= self.seconds <= LONGEST_RESTART", "if True"),
    ),
    "clocks-of-nodes": without(
        "heartbeats list work",
        194,
        *("hosts/reports.py", "if overtaken and not", "if event.sent < host.beat.sent and not"),
        on_a_day_with="outside_work",
    ),
    "unwatched-boots": without(
        "boots are believed",
        51,
        *("hosts/booting.py", "        if not untimed:", "        if True:"),
    ),
    "lost-state": without(
        "wishes are lost",
        10,
        *("hosts/marks.py", "controls.lose_wishes(cause, table.outbox)", "pass"),
    ),
    "second-daemon": without(
        "switched off",
        4,
        *("hosts/marks.py", "elif in_sight and not", "elif False and not"),
        on_a_day_with="second_daemon",
    ),
    "drains-at-the-same-moment": without(
        "switched off",
        1388,
        *("hosts/drains.py", "marks.found_by_drain(table, node)", "pass"),
        on_a_day_with="second_daemon",
    ),
    "slips": without(
        "meant to exclude",
        6,
        *("hosts/roster.py", "        _check_names(table, once_listed)", "        pass"),
        on_a_day_with="slip",
    ),
}


def take_out(mutant):
    def get_code(loader, name):
        source = Path(loader.path).read_text()
        for path, text, replacement in mutant.edits:
            if loader.path.endswith(f"clues/core/{path}"):
                source = source.replace(text, replacement)
        return compile(source, loader.path, "exec", dont_inherit=True)

    usual = SourceFileLoader.get_code
    SourceFileLoader.get_code = lambda loader, name: (
        get_code if name.startswith("clues.core") else usual
    )(loader, name)


def main(rule):
    mutant = MUTANTS[rule]
    take_out(mutant)
    from tests.support.bad_days import bad_day
    from tests.support.world import Violation

    for seed in range(mutant.first_seed, mutant.first_seed + SEEDS):
        day = bad_day(seed)
        if mutant.great_fault not in ("", *day.great_faults):
            continue
        try:
            day.play()
        except Violation as violation:
            if mutant.finding in str(violation):
                print(f"seed {seed}: {violation}")
                return 0
    print(f"{SEEDS} seeds pass without it")
    return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
