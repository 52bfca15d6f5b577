"""`--from-slurm`: a workload from the Slurm of this login node, if it shows this user all of it."""

from __future__ import annotations

import os
import pwd
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Optional

from clues.base import bitsets
from clues.base.errors import CluesError, InputError
from clues.base.text import plain
from clues.managers.slurm.commands import in_seconds, integer
from clues.simulator.cluster import Cluster
from clues.simulator.logs.loading import LogOptions, read
from clues.simulator.sites import scontrol
from clues.simulator.sites.accounting import DAY, job_records, nodes_with_jobs
from clues.simulator.sites.asking import FROM_FILES, Patience, SlurmRefusal, ask_text
from clues.simulator.sites.description import Description, Fields, cluster_of, some_nodes
from clues.simulator.watts import with_watts
from clues.simulator.workload import Workload

MAX_YEARS = 20

_PATIENCE = Patience()
_MOST_UNEXPLAINED = 0.2  # of the busy nodes
_MOST_UNCOUNTED = 0.1  # of the idle watts, in nodes whose GPUs accounting may leave out
_USUAL_LULL = 6 * 3600  # seconds that may pass on any cluster before a job ends
_UNITS = {"hour": 3600, "day": DAY, "month": 28 * DAY}  # the shortest that each can be
_PRIVILEGED = "root, SlurmUser or a Slurm operator"
_HIDDEN_JOBS = (
    "Without them the cluster would seem nearly empty, and the saving far too high. "
    f"Ask {_PRIVILEGED} to run this command"
)


def from_slurm(
    seconds_back: float,
    options: LogOptions,
    progress: Optional[Callable[[int], None]] = None,
    patience: Patience = _PATIENCE,
) -> Workload:
    """`options.cluster`, if given, replaces what scontrol says of the nodes."""
    if not 0 < seconds_back <= MAX_YEARS * 366 * DAY:
        raise InputError(f"--since must be more than nothing, and at most {MAX_YEARS} years")
    slurm = _LocalSlurm(patience)
    slurm.check_accounting()
    site = slurm.description(needed=options.cluster is None)
    cluster = options.cluster or _cluster_of(site)
    slurm.check_against_busy_nodes()

    now = int(time.time()) + 1
    asked = now - int(seconds_back) - 1
    kept = max(asked, now - slurm.purged_after) if slurm.purged_after else asked
    records = job_records(kept, now, patience.database)
    is_late = records.complete_from - kept > _USUAL_LULL
    since = records.complete_from if is_late else kept
    try:
        workload = read(records.text, options._replace(cluster=cluster, since=since), progress)
    except InputError as error:
        raise InputError(f"sacct: {error}") from None
    slurm.check_users(workload)
    _check_gpus(site.settings, workload.cluster)

    notes = [*_power_saving(site), *workload.notes]
    if since > asked:
        cause = "sacct lists no job that ended earlier"
        if not is_late:
            cause = "slurmdbd purges earlier jobs (PurgeJobAfter)"
        day = time.strftime("%Y-%m-%d", time.localtime(since))
        notes.append(f"The replay begins on {day}, since {cause}.")
    return workload._replace(notes=notes)


class _LocalSlurm:
    def __init__(self, patience: Patience) -> None:
        self._patience = patience
        self._user = _own_name()
        self._config = self._show("config")
        self._settings = scontrol.read_settings(self._config)
        self._database: Fields = {}  # slurmdbd.conf, if sacctmgr shows it
        self._may_hide_jobs = True
        self._busy: set[str] = set()
        self._seen_busy = time.time()

    def _show(self, what: str) -> str:
        return ask_text(self._patience.controller, "scontrol", "--local", "--all", "show", what)

    def _sacctmgr(self, *arguments: str) -> str:
        """Nothing if it fails: some sites keep it from their users."""
        with suppress(CluesError):
            return ask_text(self._patience.controller, "sacctmgr", *arguments)
        return ""

    def check_accounting(self) -> None:
        """It is slurmdbd's PrivateData that limits sacct. slurm.conf's is a sign that it is set."""
        stored = "slurmdbd" in self._settings.get("accountingstoragetype", "")
        if not stored or "nojobs" in self._settings.get("accountingstorageenforce", ""):
            cause = "AccountingStorageEnforce has nojobs"
            if not stored:
                cause = "AccountingStorageType is not accounting_storage/slurmdbd"
            raise CluesError(
                f"this Slurm keeps no record of past jobs: {cause}. Turn accounting on, and try "
                "again in a few weeks. Until then, `clues simulate` replays an example"
            )
        shown = self._sacctmgr("show", "config")
        self._database = scontrol.read_settings(shown.partition("SlurmDBD configuration")[2])
        private = [_hides(self._database, "jobs"), _hides(self._settings, "jobs")]
        self._may_hide_jobs = (any(private) or not self._database) and not self._sees_all()
        if self._may_hide_jobs and _hides(self._database or self._settings, "jobs"):
            raise CluesError(
                f"PrivateData=jobs in {'slurmdbd.conf' if self._database else 'slurm.conf'} hides "
                f"other users' jobs from {plain(self._user)}. {_HIDDEN_JOBS}"
            )

    def _sees_all(self) -> bool:
        slurm_user = (self._database or self._settings).get("slurmuser", "")
        if os.getuid() == 0 or slurm_user.endswith(f"({os.getuid()})"):
            return True
        level = self._sacctmgr("-nP", "show", "user", f"names={self._user}", "format=AdminLevel")
        return level.strip() in ("Operator", "Administrator")

    @property
    def purged_after(self) -> int:
        """Seconds for which slurmdbd surely keeps a job; 0 for ever."""
        found = re.match("([0-9]+) (hour|day|month)", self._database.get("purgejobafter", ""))
        return int(found[1]) * _UNITS[found[2]] if found else 0

    def description(self, needed: bool) -> Description:
        nodes = partitions = ""
        notes = []
        try:
            nodes = self._show("nodes")
        except SlurmRefusal:
            if not _hides(self._settings, "nodes"):
                raise
            if needed:
                conf = plain(self._settings.get("slurm_conf", "slurm.conf"))
                raise CluesError(
                    f"PrivateData=nodes hides the nodes from {plain(self._user)}. Add "
                    f"--cluster {conf}, or ask {_PRIVILEGED} to run this command"
                ) from None
        try:
            partitions = self._show("partitions")
        except SlurmRefusal:
            if not _hides(self._settings, "partitions"):
                raise
            notes = ["PrivateData=partitions hides LLN and OverSubscribe, so both are taken as NO."]
        self._busy = {
            fields["nodename"]
            for fields, _ in scontrol.records(nodes)
            if integer(fields.get("cpualloc", "")) and "COMPLETING" not in fields.get("state", "")
        }
        site = scontrol.read_scontrol(f"{nodes}\n{partitions}\n{self._config}")
        return site._replace(notes=[*site.notes, *notes])

    def check_against_busy_nodes(self) -> None:
        """Whatever the settings say, accounting must know the jobs that run now."""
        for pause in (0, self._patience.lag):
            time.sleep(pause)
            unexplained = self._busy and self._busy - nodes_with_jobs(
                self._seen_busy, self._patience.database
            )
            if len(unexplained) <= _MOST_UNEXPLAINED * len(self._busy):
                return
        raise CluesError(
            f"scontrol shows jobs on {some_nodes(unexplained)} that sacct does not list. Either "
            f"PrivateData hides them, or slurmdbd is behind (see `sdiag`). {_HIDDEN_JOBS}"
        )

    def check_users(self, workload: Workload) -> None:
        if self._may_hide_jobs and set(workload.jobs.user) <= {self._user}:
            raise CluesError(
                f"sacct lists only the jobs of {plain(self._user)}, so PrivateData may be hiding "
                f"the others. {_HIDDEN_JOBS}. If there are no others, {FROM_FILES}"
            )


def _own_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _hides(settings: Fields, what: str) -> bool:
    return what in settings.get("privatedata", "").lower().split(",")


def _cluster_of(site: Description) -> Cluster:
    try:
        return cluster_of(site)
    except InputError as error:
        raise InputError(f"scontrol: {error} Give the nodes with --cluster FILE") from None


def _check_gpus(settings: Fields, cluster: Cluster) -> None:
    """By default Slurm does not record GPUs. A replay would then pack their jobs too tightly.

    Partitions of GPU nodes alone have been left out by now, so these are mixed with other nodes.
    """
    if "gres/gpu" in settings.get("accountingstoragetres", ""):
        return
    nodes = with_watts(cluster, None, {}).nodes
    shared = bitsets.union(p.nodes for p in cluster.partitions.values() if not p.whole_nodes)
    sharing = map(nodes.__getitem__, bitsets.members(shared)) if cluster.partitions else nodes
    with_gpus = [node for node in sharing if node.gpus]
    watts = [sum(node.watts.idle_watts for node in each) for each in (with_gpus, nodes)]
    if watts[0] > _MOST_UNCOUNTED * watts[1]:
        raise CluesError(
            "AccountingStorageTRES lacks gres/gpu, so sacct does not say which jobs held the GPUs "
            f"of {some_nodes([node.name for node in with_gpus])}, and the saving could be far too "
            "high. Add it, and try again in a few weeks. Until then, export the partitions that "
            "have no GPUs (`sacct -r`), and replay that file with --cluster"
        )


def _power_saving(site: Description) -> Iterator[str]:
    records = [site.settings, *(each.fields for each in site.partitions.values())]
    timed = any(in_seconds(each.get("suspendtime", "")) for each in records)
    if timed and site.settings.get("suspendprogram"):
        yield (
            "Slurm's power saving is already on (SuspendTime). Savings are counted against nodes "
            "that are always on, so you already have some of them."
        )
