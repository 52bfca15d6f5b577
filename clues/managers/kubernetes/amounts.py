"""Quantities, what a pod requests in all, and how both are written in plugin lines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import ceil

from clues.managers.kubernetes.api import Json
from clues.model.specs import MAX_AMOUNT

# By resource, in thousandths of a CPU, in bytes or in pieces. Those of zero are left out.
Needs = tuple[tuple[str, int], ...]
_Written = tuple[tuple[str, str], ...]

ONE_POD: Needs = (("pods", 1),)

_QUANTITY = re.compile(r"(.*?)([KMGTPE]i|[numkMGTPE]|)")
_FACTORS = {
    **{suffix: 1000.0 ** (power - 3) for power, suffix in enumerate([*"num", "", *"kMGTPE"])},
    **{f"{letter}i": 1024.0 ** (power + 1) for power, letter in enumerate("KMGTPE")},
}
_IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")
_LINE_NAMES = {"cpu": "millicpus", "memory": "mem"}
_GPU = re.compile(r".*/gpu|gpu\.intel\.com/(i915|xe)")


@lru_cache(maxsize=4096)
def quantity(resource: str, text: str) -> int:
    """Rounded up, as the scheduler does."""
    found = _QUANTITY.fullmatch(str(text))
    if not found:
        raise ValueError(f"{text!r} is not a quantity")
    amount = float(found[1]) * _FACTORS[found[2]] * (1000 if resource == "cpu" else 1)
    return ceil(round(max(0.0, min(amount, MAX_AMOUNT)), 7))


def amounts_of(written: Iterable[tuple[str, str]]) -> Counter[str]:
    return +Counter({resource: quantity(resource, text) for resource, text in written})


def is_extended(resource: str) -> bool:
    """Such as a GPU, which a device plugin must announce again after each boot."""
    return "/" in resource


def is_gpu(resource: str) -> bool:
    return bool(_GPU.fullmatch(resource))


def requests_of(spec: Json) -> Needs:
    """What the scheduler counts for a pod."""
    inits = spec.get("initContainers") or ()
    return _in_all(
        tuple([_requests(container) for container in spec["containers"]]),
        tuple([(_requests(each), each.get("restartPolicy") == "Always") for each in inits]),
        _requests(spec),
        tuple(spec["overhead"].items()) if spec.get("overhead") else (),
    )


def _requests(owner: Json) -> _Written:
    resources = owner.get("resources")
    if not resources:
        return ()
    # The API server copies limits into missing requests for a pod, but not for a template.
    return tuple({**(resources.get("limits") or {}), **(resources.get("requests") or {})}.items())


@lru_cache(maxsize=4096)
def _in_all(
    containers: tuple[_Written, ...],
    inits: tuple[tuple[_Written, bool], ...],
    whole_pod: _Written,
    overhead: _Written,
) -> Needs:
    sidecars, starting = Counter[str](), Counter[str]()
    for written, is_sidecar in inits:
        if is_sidecar:
            sidecars += amounts_of(written)
        else:  # it runs alone, but for the sidecars that began before it
            starting |= amounts_of(written) + sidecars
    running = sum(map(amounts_of, containers), sidecars)
    total = Counter({**(running | starting), **amounts_of(whole_pod)}) + amounts_of(overhead)
    return tuple(sorted({**total, **dict(ONE_POD)}.items()))


def copies_that_fit(needs: Needs, room: Mapping[str, int]) -> int:
    return max(0, min(room.get(resource, 0) // need for resource, need in needs))


def slots(needs: Needs) -> float:
    """Its CPUs. A pod that requests none must still show as work."""
    return dict(needs).get("cpu", 1) / 1000


def in_line(amounts: Iterable[tuple[str, int]]) -> dict[str, float]:
    """By the names and in the units of plugin lines.

    CPUs are given here as well as in slots, which the daemon compares only to within a hundredth.
    """
    named: dict[str, float] = {}
    for resource, amount in amounts:
        for name, unit in _line_names(resource):
            named[name] = min(MAX_AMOUNT, named.get(name, 0) + amount / unit)
    return named


@lru_cache(maxsize=256)
def _line_names(resource: str) -> list[tuple[str, int]]:
    name = _LINE_NAMES.get(resource) or line_name(resource)
    names = [(name, 2**20 if resource.startswith(_IN_BYTES) else 1)]
    return [*names, ("gpus", 1)] if is_gpu(resource) else names


def line_name(key: str) -> str:
    """`nvidia.com/gpu` becomes `nvidia.com_gpu`."""
    return re.sub(r"[^A-Za-z0-9.]", "_", key)
