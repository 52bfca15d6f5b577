"""A what-if as JSON. docs/reference/simulate.md lists the keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from clues.simulator.output.answer import WhatIf
from clues.simulator.output.cautions import warnings
from clues.simulator.output.kinds import mean_watts
from clues.simulator.output.yearly import Pricing
from clues.simulator.results import Result


def as_json(answer: WhatIf) -> dict[str, Any]:
    study = answer.study
    if study.compared:
        figures = {
            **_saving(answer.pricing, study.featured.kwh_saved_by_period),
            "results": [_entry(answer, result) for result in study.results],
            "recommended": {
                **_entry(answer, study.featured),
                "configuration": answer.configuration,
            },
        }
    else:
        figures = _entry(answer, study.featured)
    return {
        **_what_was_read(answer),
        **figures,
        "baseline": _entry(answer, study.baseline),
        "advice": _advice(answer),
        "counted": _counted(answer),
        "waits": study.waits._asdict() if study.waits else None,
    }


def _what_was_read(answer: WhatIf) -> dict[str, Any]:
    workload, pricing = answer.study.workload, answer.pricing
    return {
        "jobs": len(workload.jobs),
        "skipped": dict(workload.skipped),
        "nodes": len(workload.cluster.nodes),
        "cores": workload.cores or None,
        "days": answer.study.days,
        "cluster_from": workload.cluster.origin.value,
        "node_kinds": [kind._asdict() for kind in answer.kinds],
        "notes": answer.notes,
        "warnings": warnings(answer),
        "prices": {
            "price": pricing.price.mean,
            "currency": pricing.currency,
            "co2_per_kwh": pricing.co2.mean,
            "pue": pricing.pue,
            "notes": list(pricing.notes),
        },
    }


def _entry(answer: WhatIf, result: Result) -> dict[str, Any]:
    return {
        **asdict(result.scenario),
        "max_booting": str(result.scenario.max_booting),
        **mean_watts(answer.kinds),
        **result.figures._asdict(),
        **_saving(answer.pricing, result.kwh_saved_by_period),
    }


def _saving(pricing: Pricing, kwh: Sequence[float]) -> dict[str, Any]:
    year = pricing.in_year(kwh)
    return {
        "period": pricing.in_period(kwh)._asdict(),
        "year": {**year._asdict(), "rough": pricing.is_rough} if year else None,
    }


def _advice(answer: WhatIf) -> list[dict[str, Any]]:
    return [
        {
            "kind": advice.kind,
            "text": advice.text,
            "lines": list(advice.lines),
            "kwh_saved": advice.kwh_saved,
            "saved_percent": advice.saved_percent,
            "with": advice.result.scenario.label,
            "saved_percent_in_all": advice.result.figures.saved_percent,
            "boot_delay": advice.result.figures.boot_delay,
            **_saving(answer.pricing, [advice.kwh_saved]),
        }
        for advice in answer.study.advice
    ]


def _counted(answer: WhatIf) -> dict[str, Any] | None:
    counted = answer.study.counted
    if not counted:
        return None
    return {
        **counted._asdict(),
        "empty_percent_in_replay": answer.study.empty_percent_in_replay,
        "far_from_replay": answer.study.answers_disagree,
        **_saving(answer.pricing, [counted.kwh_saved]),
    }
