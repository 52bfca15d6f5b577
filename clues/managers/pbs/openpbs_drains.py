"""OpenPBS: drain, resume and schedule.

A drain is marked twice. The comment shows when an admin has taken it over, but the server
forgets comments when it restarts; a resource of our own survives that.

Where the server's `power_provisioning` is on, a drained host also gets the state `sleep`. The
scheduler then expects it back within ten minutes, and confirms later reservations on it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress

from clues.managers.memory import remembered
from clues.managers.pbs.formats import PbsRecord, true
from clues.managers.pbs.marks import has_mark, with_mark, without_mark, write_notes
from clues.managers.pbs.openpbs_server import (
    MARK_KEY,
    MARK_RESOURCE,
    OpenPbsHost,
    list_schedulers,
    pbs_home,
    read_hosts,
    read_server,
    states_of,
)
from clues.managers.pbs.server_log import taken_over
from clues.managers.plugin_io import CommandError, found_marks, run


def drain(names: Sequence[str]) -> list[str]:
    with remembered("marks"):
        named = _named(names)
        hosts = [
            host
            for host in named
            # Taking a node offline would degrade the reservation that it holds.
            if not (host.drained_by_us or host.closed_by_others)
            and (host.down or not host.values("resv"))
        ]
        try:
            _set_mark_resource(hosts)
        except CommandError:
            # If this fails because the resource exists, the retry below reports the real error.
            with suppress(CommandError):
                run("qmgr", "-c", f"create resource {MARK_RESOURCE} type=string,flag=h")
            _set_mark_resource(hosts)
        write_notes("-o -C", {h.name: with_mark(h.comment) for h in hosts if h.comment_takes_mark})
        if others := [host.name for host in hosts if not host.comment_takes_mark]:
            run("pbsnodes", "-o", *others)
        if hosts and true(read_server().get("power_provisioning")):
            _set_sleep(hosts, True)
    return found_marks(host.name for host in named if host.drained_by_us)


def resume(names: Sequence[str]) -> None:
    with remembered("marks"):
        named = _named(names)
        hosts = [host for host in named if host.drained_by_us]
        _set_sleep(hosts, False)
        marked = {host.name: without_mark(host.comment) for host in hosts if host.comment_is_ours}
        write_notes("-r -C", marked)
        if others := [host.name for host in hosts if host.name not in marked]:
            run("pbsnodes", "-r", *others)
        _unset_mark_resource(hosts)
    if not all(host.closed_by_others for host in named):
        schedule(())  # a node's return starts no cycle by itself


def schedule(_: Sequence[str]) -> None:
    # Setting `scheduling` starts a cycle, but would also undo an admin's pause. So it is set only
    # where the command just before has shown it true.
    for name, scheduler in list_schedulers().items():
        if true(scheduler.get("scheduling")):
            target = "server" if name == "default" else f"sched {name}"
            run("qmgr", "-c", f"set {target} scheduling=true")


def read_and_mend_hosts(server: PbsRecord) -> list[OpenPbsHost]:
    """The hosts, once our marks on them agree with what admins and MoMs have done meanwhile.

    A mark that outlived our drain would make an admin's later drain look like ours.
    """

    def lacks_sleep(host: OpenPbsHost) -> bool:
        asleep = host.drained_by_us and host.down and true(server.get("power_provisioning"))
        return asleep and "sleep" not in host.states

    hosts = _read_hosts_and_log()
    if not any(host.stale_mark or lacks_sleep(host) for host in hosts):
        return hosts
    with suppress(CommandError), remembered("marks"):
        hosts = _read_hosts_and_log()
        stale = [host for host in hosts if host.stale_mark]
        _set_sleep([host for host in stale if host.has_mark_resource], False)
        _restore_comments(host for host in stale if host.stale_comment)
        _unset_mark_resource(stale)
        _set_sleep(filter(lacks_sleep, hosts), True)
    return _read_hosts_and_log()


def _read_hosts_and_log() -> list[OpenPbsHost]:
    hosts = read_hosts()
    drained = {name: list(host.vnodes) for name, host in hosts.items() if host.drained_by_us}
    for name in taken_over(pbs_home(), drained, f"{MARK_KEY} = drained"):
        hosts[name].taken_over = True
    return list(hosts.values())


def _named(names: Sequence[str]) -> list[OpenPbsHost]:
    wanted = set(names)
    return [host for host in _read_hosts_and_log() if host.name in wanted]


def _restore_comments(hosts: Iterable[OpenPbsHost]) -> None:
    for host in hosts:
        if earlier := without_mark(host.comment):
            run("pbsnodes", "-C", earlier, host.name)
            continue
        # An empty `pbsnodes -C` crashes the server if the host has several vnodes.
        for name, vnode in host.vnodes.items():
            if has_mark(vnode.get("comment", "")):
                run("qmgr", "-c", f"unset node {name} comment")


def _set_mark_resource(hosts: Iterable[OpenPbsHost]) -> None:
    for host in hosts:
        name = next(name for name, vnode in host.vnodes.items() if vnode is host.live[0])
        run("qmgr", "-c", f"set node {name} {MARK_KEY}={host.mark_value}")


def _unset_mark_resource(hosts: Iterable[OpenPbsHost]) -> None:
    for host in hosts:
        for name, vnode in host.vnodes.items():
            if MARK_KEY in vnode:
                run("qmgr", "-c", f"unset node {name} {MARK_KEY}")


def _set_sleep(hosts: Iterable[OpenPbsHost], asleep: bool) -> None:
    for host in hosts:
        for name, vnode in host.vnodes.items():
            states = states_of(vnode)
            if "stale" not in states and ("sleep" in states) != asleep:
                run("qmgr", "-c", f"set node {name} state {'+=' if asleep else '-='} sleep")
