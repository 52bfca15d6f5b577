"""/metrics, in Prometheus's text format. No label names a node, so its size is fixed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from clues import __version__
from clues.base.text import plain
from clues.core.status import views
from clues.daemon.interfaces import PageSource
from clues.model.alerts import AlertCode
from clues.model.settings import Mode
from clues.report.accounts import JsonObject
from clues.store import Database, StoreError
from clues.store.series import all_time, most_used
from clues.store.usage import UsageTotals


def render(source: PageSource) -> str:
    lag = max(source.queue_lag, source.lag())
    status = source.view(lambda snapshot: views.status(snapshot, []))
    families = [
        _labelled("build_info", "The version of clues.", "version", {__version__: 1}),
        _single("queue_lag_seconds", "How long the last event waited for the engine.", lag),
        *_present(status),
        *_sheds(status["sheds"]),
        *_managers(status["managers"]),
    ]
    try:
        with Database(source.config.server.state_dir) as database, database.reading() as sql:
            families += _totals(all_time(sql), most_used(sql))
    except StoreError:
        # The totals are left out, because Prometheus would take zeros for a counter reset.
        pass
    return "".join(families)


def _present(status: JsonObject) -> Iterator[str]:
    yield _labelled("nodes", "Nodes in each state.", "state", status["counts"])
    yield _single("power_watts", "What the nodes draw.", status["watts"])
    for name, meaning in (("metered", "is readings"), ("built_in", "rests on the built-in watts")):
        share = status[f"{name}_percent"] / 100
        yield _single(f"power_{name}_ratio", f"The share of the draw that {meaning}.", share)
    yield _single("always_on_power_watts", "The same if none were off.", status["always_on_watts"])
    modes = {mode.value: mode.value == status["mode"] for mode in Mode}
    yield _labelled("mode", "1 for the mode that the daemon is in.", "mode", modes)
    yield _single("dry_run", "1 in a dry run.", status["dry_run"])
    yield _single("breaker_open", "1 while failures keep nodes on.", status["breaker_open"])
    yield _single("warnings", "Warnings that clues status shows.", len(status["warnings"]))
    open_alerts = Counter(alert["code"] for alert in status["alerts"])
    by_code = {code.value: open_alerts[code.value] for code in AlertCode}
    yield _labelled("alerts", "Open alerts: conditions that need a person.", "code", by_code)


def _sheds(sheds: list[JsonObject]) -> Iterator[str]:
    active = [each for each in sheds if each["active"]]
    yield _single("shed_active", "1 during a shed.", bool(active))
    missed = not all(each["met"] for each in active)
    yield _single("shed_over_target", "1 while a shed's target is not met.", missed)
    for unit in ("watts", "nodes"):
        capped = sorted(
            (s[f"max_{unit}"], s["group"]) for s in active if s[f"max_{unit}"] is not None
        )
        lowest = {group: target for target, group in reversed(capped)}
        meaning = "The lowest target in force. The cluster's has an empty group."
        yield _labelled(f"shed_target_{unit}", meaning, "group", lowest)


def _managers(managers: list[JsonObject]) -> Iterator[str]:
    for name, key, meaning in (
        ("manager_up", "ok", "1 while the manager's last read is good and fresh."),
        ("read_age_seconds", "read_age", "Time since the manager was last read."),
        ("queued_jobs", "queued_jobs", "Jobs that would start if they had nodes."),
        ("waiting_requests", "waiting_requests", "Callers of new_job that wait for a boot."),
    ):
        values = {each["name"]: each[key] for each in managers if each[key] is not None}
        yield _labelled(name, meaning, "manager", values)


def _totals(usage: UsageTotals, counted: float) -> Iterator[str]:
    used, always_on = usage["joules"], usage["always_on_joules"]
    yield _single("energy_used_joules_total", "What the nodes have used.", counted)
    yield _single(
        "energy_metered_joules", "The part of that from readings.", usage["metered_joules"]
    )
    share = usage["built_in_joules"] / (used + always_on or 1)
    yield _single("energy_built_in_ratio", "The share that rests on the built-in watts.", share)
    yield _single("energy_saved_joules", "Against always-on; a boot lowers it.", always_on - used)
    yield _single("power_cycles_total", "Nodes that were powered off.", usage["power_cycles"])
    outcomes = {"ok": usage["boots"], "failed": usage["failed_boots"]}
    yield _labelled("boots_total", "Boots that have ended.", "outcome", outcomes)
    timed = {"_sum": usage["boot_seconds"], "_count": usage["timed_boots"]}
    yield _family("boot_duration_seconds", "Time from booting to on.", timed, "summary")


def _single(name: str, meaning: str, value: float) -> str:
    return _family(name, meaning, {"": value})


def _labelled(name: str, meaning: str, label: str, values: Mapping[str, float]) -> str:
    def quoted(text: str) -> str:
        return plain(text).replace("\\", "\\\\").replace('"', '\\"')

    return _family(name, meaning, {f'{{{label}="{quoted(k)}"}}': v for k, v in values.items()})


def _family(name: str, meaning: str, samples: Mapping[str, float], kind: str = "") -> str:
    kind = kind or ("counter" if name.endswith("_total") else "gauge")
    lines = [f"# HELP clues_{name} {meaning}", f"# TYPE clues_{name} {kind}"]
    lines += [f"clues_{name}{suffix} {value:.15g}" for suffix, value in samples.items()]
    return "\n".join(lines) + "\n"
