"""Which nodes have a meter, and what one node's meter shows as it goes off and on."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Optional, Union

from clues.base.errors import CluesError
from clues.config import Config
from clues.core.metering.belief import LEAST_WATTS, MOST_WATTS
from clues.model.nodes import Power
from clues.power.meters.choice import make_meter
from clues.power.meters.meter import Errand, MeterValue, NoMeter, NoReading
from clues.power.settings import METER_SCRIPT
from clues.setup.findings import Finding, for_any_node, ok, warning

_PATIENCE = 10  # seconds
_ASSUMED = "configured or built-in watts stand in"
_BY_HAND = "measure one such node at the socket, and set busy_watts, idle_watts and off_watts"
_DO_WITHOUT = f"set meter_interval = 0 for its group, then {_BY_HAND}"
_SETTLING = 30  # seconds for which a meter may still show the draw from before a power-off
_SAMPLE_TIME = 2
_ALIKE = 0.9  # a node that is off cannot draw this share of its idle watts

# A value, why there is none, or None if the meter is not to be read.
Answer = Union[MeterValue, CluesError, None]


def ask_meter(config: Config, node: str) -> Answer:
    settings = config.power[config.settings.group_of(node).name]
    if not settings.meter_interval:
        return None
    try:
        return make_meter(settings, Path(config.server.bin_dir)).read(node, Errand(_PATIENCE))
    except CluesError as failure:
        # Thousands of tracebacks would keep much memory.
        failure.__cause__ = failure.__context__ = None
        return failure.with_traceback(None)


def judge_meters(answers: Mapping[str, Answer], up: set[str]) -> Iterator[Finding]:
    """One finding for each kind of meter, and for each reason why there is none."""
    alike: dict[Finding, list[str]] = {}
    for node, answer in answers.items():
        alike.setdefault(_judge(node, answer, node in up), []).append(node)
    for finding, nodes in alike.items():
        watts = [each for each in (_watts(answers[node]) for node in nodes) if each is not None]
        text = f"{finding.text}: {_span(watts)}" if watts else finding.text
        yield finding._replace(text=text, nodes=tuple(nodes))


def _judge(node: str, answer: Answer, is_up: bool) -> Finding:
    """Nothing here is an error, since nodes are switched just as well with no meter."""
    if answer is None:
        return ok("meter", f"not read, since meter_interval = 0; {_ASSUMED}")
    if isinstance(answer, MeterValue):
        if answer.watts is not None and not LEAST_WATTS * is_up <= answer.watts <= MOST_WATTS:
            mend = f"have {METER_SCRIPT} print watts, or else {_DO_WITHOUT}"
            text = "the reading cannot be true, and is not used"
            return warning("meter", text, mend if answer.source == METER_SCRIPT else _DO_WITHOUT)
        counter = ", with an energy counter" if answer.joules is not None else ""
        return ok("meter", f"metered by {answer.source}{counter}")
    cause = for_any_node(str(answer), node)
    if isinstance(answer, NoMeter):
        return ok("meter", f"no meter, since {cause}; {_ASSUMED}")
    if isinstance(answer, NoReading) and not is_up:
        return ok("meter", f"no reading while down, which is common: {cause}")
    if isinstance(answer, NoReading):
        return warning("meter", f"no reading, since {cause}", f"if that lasts, {_BY_HAND}")
    return warning("meter", f"the meter cannot be read: {cause}", f"correct it, or {_DO_WITHOUT}")


def _watts(answer: Answer) -> Optional[float]:
    return answer.watts if isinstance(answer, MeterValue) else None


def _span(watts: Sequence[float]) -> str:
    least, most = _shown(min(watts)), _shown(max(watts))
    return most if least == most else f"{least.removesuffix(' W')} to {most}"


def _shown(watts: float) -> str:
    return f"{watts:.0f} W" if watts >= 100 else f"{round(watts, 1):g} W"


class CycleWatts:
    """Reads one node's meter while it is idle, off and booting."""

    def __init__(self, config: Config, node: str) -> None:
        """The node must be up and empty."""
        self._config, self._node = config, node
        interval = config.power[config.settings.group_of(node).name].meter_interval
        self._settling = min(_SETTLING, interval)
        self._idle = _watts(ask_meter(config, node))
        self._off: Optional[float] = None
        self._boot: list[float] = []
        self._is_powered = False
        self._next_sample = 0.0

    def read_off(self, is_off: Callable[[], bool]) -> None:
        """Many BMCs average over some seconds, so it waits for the value to fall and settle."""
        deadline = time.monotonic() + self._settling
        while self._idle:
            before, watts = self._off, _watts(ask_meter(self._config, self._node))
            if watts is None or not is_off():  # a live daemon may have booted it again
                return
            self._off = watts
            has_settled = before is not None and _ALIKE * before <= watts < _ALIKE * self._idle
            if has_settled or time.monotonic() >= deadline:
                return
            time.sleep(min(_SAMPLE_TIME, self._settling / 4))

    def read_boot(self) -> None:
        """Call it often during the boot."""
        if not self._idle or time.monotonic() < self._next_sample:
            return
        self._next_sample = time.monotonic() + min(_SAMPLE_TIME, self._settling)
        if not self._is_powered:
            with suppress(CluesError):
                power = self._config.driver_for(self._node).read(self._node)
                self._is_powered = power is not Power.OFF
        watts = _watts(ask_meter(self._config, self._node)) if self._is_powered else None
        # Until the boot shows in the meter, it gives the draw of a node that is off.
        if watts and (self._boot or self._off is None or self._is_stuck or watts > 2 * self._off):
            self._boot.append(watts)

    @property
    def _is_stuck(self) -> bool:
        return bool(self._idle and self._off is not None and self._off >= _ALIKE * self._idle)

    def findings(self) -> Iterator[Finding]:
        node = [self._node]
        if not self._idle:
            yield ok("cycle", "its watts were not measured, for lack of a reading", node)
            return
        boot = sum(self._boot) / len(self._boot) if self._boot else None
        figures = {"idle": self._idle, "boot": boot, "off": self._off}
        text = ", ".join(
            f"{name} {'not measured' if watts is None else _shown(watts)}"
            for name, watts in figures.items()
        )
        if max(self._idle, boot or 0) > MOST_WATTS:
            yield warning("cycle", f"{text}: no node draws that much", _DO_WITHOUT, node)
        elif self._is_stuck:
            cause = "the meter hardly fell with the power off, so it is stuck or not this node's"
            yield warning("cycle", f"{text}: {cause}", _DO_WITHOUT, node)
        elif self._off is None:
            yield ok("cycle", f"{text}; off_watts stands in while it is off", node)
        else:
            yield ok("cycle", text, node)
