"""The order in which Slurm before 23.02 takes sleeping nodes, which can get a job preempted.

It sorts by the lines of slurm.conf, and puts the sleeping nodes of a partly woken line last. It
also ignores the Weight of every sleeping node.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from clues.managers.slurm.node import SlurmNode
from clues.managers.slurm.preemption import rivalries
from clues.managers.slurm.site import SlurmSite


def is_faulty(site: SlurmSite) -> bool:
    return "" < site.release < "23.02"


def splits(nodes: Sequence[SlurmNode]) -> Iterator[tuple[list[SlurmNode], str]]:
    """Updates after which each node is as if it had a line of its own, until a reconfigure.

    Setting some nodes of a line to the weight that they have parts them from the rest of it. Each
    update after the first halves what is left together.
    """
    by_weight = defaultdict(list)
    for node in nodes:
        if weight := node.field("Weight"):
            by_weight[f"weight={weight}"].append(node)
    for change, alike in by_weight.items():
        yield alike, change
        for bit in range((len(alike) - 1).bit_length()):
            yield [node for place, node in enumerate(alike) if place >> bit & 1], change


def kept_on_for_weight(site: SlurmSite, nodes: Sequence[SlurmNode]) -> dict[str, str]:
    """Each node that must stay on for jobs to land where they would with all on, and why.

    Awake nodes are taken by weight and sleeping ones after them, so the heaviest may sleep.
    """
    weights = {node.name: node.number("Weight") for node in nodes}
    lighter: set[str] = set()
    for rivalry in rivalries(site) if is_faulty(site) else ():
        shared = (rivalry.preempting | rivalry.victims) & weights.keys()
        heaviest = max(map(weights.__getitem__, shared), default=0)
        lighter.update(name for name in shared if weights[name] < heaviest)
    cause = (
        f"Slurm {site.release} ignores the Weight of sleeping nodes, and a job could be "
        "preempted for that. Upgrade to 23.02 or later, or give these nodes one Weight"
    )
    return dict.fromkeys(lighter, cause)
