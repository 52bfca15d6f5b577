"""Drain and resume.

Our mark is written before the queues are disabled, and removed after they are enabled. So after a
crash, we still recognise every queue that we disabled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from tempfile import NamedTemporaryFile

from clues.managers import plugin_io
from clues.managers.each import for_each
from clues.managers.gridengine import config, messages
from clues.managers.gridengine.hosts import MARK, SEPARATOR, GridEngineHost, read_hosts
from clues.managers.memory import remembered


def drain(names: Sequence[str]) -> list[str]:
    if MARK not in config.complexes():
        _define_mark()
    messages.have_it_logged()
    hosts = _for_each(names, _disable)
    return plugin_io.found_marks(host.name for host in hosts if host.drained_by_us)


def resume(names: Sequence[str]) -> None:
    _for_each(names, _enable)


def _define_mark() -> None:
    table = plugin_io.run("qconf", "-sc")
    # Univa's and Altair's tables have more than eight columns. Those of a built-in string suit.
    rows = (line.split() for line in table.splitlines())
    more = next((row[8:] for row in rows if row[:1] == ["qname"]), [])
    line = " ".join([MARK, MARK, "STRING == NO NO NONE 0", *more])
    with NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(f"{table}\n{line}\n")
        file.flush()
        plugin_io.run("qconf", "-Mc", file.name)


def _for_each(
    names: Sequence[str], change: Callable[[GridEngineHost], bool]
) -> list[GridEngineHost]:
    """`change` says whether it rewrote the mark. Returns the hosts as they were before."""
    with remembered("lapsed") as lapsed:
        hosts = read_hosts(lapsed)

        def one(name: str) -> None:
            if name not in hosts:
                raise plugin_io.CommandError("not an execution host")
            if change(hosts[name]):
                lapsed.pop(name, None)

        for_each(names, one)
    return [hosts[name] for name in names]


def _disable(host: GridEngineHost) -> bool:
    enabled = host.queues.keys() - host.disabled
    if not enabled or not host.open_queues:
        return False
    mark = SEPARATOR.join(sorted(host.disabled_by_us | enabled))
    plugin_io.run("qconf", "-mattr", "exechost", "complex_values", f"{MARK}={mark}", host.name)
    plugin_io.run("qmod", "-d", *(f"{queue}@{host.name}" for queue in sorted(enabled)))
    return True


def _enable(host: GridEngineHost) -> bool:
    if host.disabled_by_us:
        plugin_io.run(
            "qmod", "-e", *(f"{queue}@{host.name}" for queue in sorted(host.disabled_by_us))
        )
    if host.queues_in_mark:
        mark = f"{MARK}={host.values[MARK].text}"
        plugin_io.run("qconf", "-dattr", "exechost", "complex_values", mark, host.name)
    return True
