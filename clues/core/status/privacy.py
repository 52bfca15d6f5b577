"""Who asks, and what they may see.

Someone with no login never sees an admin's note or a program's error text. Where a manager hides
other people's jobs, its reservations or its nodes from its users, those are hidden here too.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from clues.base.nodelist import fold
from clues.core.managers.state import ManagerState
from clues.core.status import stock_reasons
from clues.core.status.snapshot import Snapshot
from clues.model.actions import Reason
from clues.model.alerts import Alert
from clues.model.jobs import Job
from clues.model.nodes import Private


class Viewer(NamedTuple):
    user: str = ""  # their name on this machine, if the kernel has told us
    trusted: bool = False  # root, the daemon's own user, or someone who has logged in


TRUSTED = Viewer(trusted=True)


class Sight:
    """What one viewer may see of the cluster as it is now."""

    def __init__(self, snapshot: Snapshot, viewer: Viewer) -> None:
        self.trusted, self._user = viewer.trusted, viewer.user
        # A host may serve several managers, so its reason is as private as the strictest of them.
        managers = snapshot.table.managers.values()
        self._private = {kind for manager in managers for kind in self._hidden_by(manager)}

    def _hidden_by(self, manager: ManagerState) -> frozenset[Private]:
        return frozenset() if self.trusted else manager.private

    @property
    def hidden(self) -> list[str]:
        return sorted(kind.value for kind in self._private)

    @property
    def sees_nodes(self) -> bool:
        return Private.NODES not in self._private

    def sees_all_jobs(self, manager: ManagerState) -> bool:
        return not self._hidden_by(manager) - {Private.NODES}

    def sees_jobs_of(self, manager: ManagerState, user: str) -> bool:
        hidden = self._hidden_by(manager)
        if Private.OWN_JOBS in hidden:
            return False
        return Private.JOBS not in hidden or (bool(user) and user == self._user)

    def sees_job(self, manager: ManagerState, job: Job) -> bool:
        if self.sees_all_jobs(manager):
            return True
        if job.is_reservation:
            return Private.RESERVATIONS not in self._hidden_by(manager)
        return self.sees_jobs_of(manager, job.facts.user)

    def word(self, reason: Reason) -> Reason:
        """The reason of a node, a warning or a decision, as this viewer may read it.

        Its own text is shown only if its code is known to carry nothing private. A code that
        nobody has thought about gets a stock sentence, so a new reason cannot leak.
        """
        if self.trusted or (not self._private and stock_reasons.quotes_nobody(reason.code)):
            return reason
        return Reason(reason.code, stock_reasons.sentence(reason.code))

    def word_job(self, reason: Reason) -> Reason:
        """The reason of a job that this viewer may see. Its text may name nodes."""
        if self.sees_nodes:
            return reason
        return Reason(reason.code, stock_reasons.job_sentence(reason.code))

    def word_alert(self, alert: Alert) -> dict[str, Any]:
        """An alert is meant for admins. Others learn only what kind it is, and of which nodes."""
        stock = stock_reasons.sentence(alert.code)
        nodes = list(alert.nodes) if self.sees_nodes else []
        return {
            "id": alert.id if self.trusted else alert.code,
            "code": alert.code,
            "reason": self.detail(alert.reason_with_jobs)
            or (f"{fold(nodes)}: {stock}" if nodes else stock),
            "nodes": nodes,
            "jobs": list(alert.jobs) if self.trusted else [],
            "since": alert.since,
        }

    def word_shed(self, row: Mapping[str, Any]) -> dict[str, Any]:
        if self.trusted:
            return dict(row)
        return {**row, "user": "", "reason": stock_reasons.shed_sentence(row["code"])}

    def detail(self, text: str) -> str:
        """Text that an admin or an outside program wrote."""
        return text if self.trusted else ""

    def decision(self, decision: Mapping[str, Any]) -> dict[str, Any]:
        """A row of the history. It needs no snapshot, so any thread may call this."""
        if self.trusted:
            return dict(decision)
        kept = {key: decision[key] for key in ("time", "before", "after", "code", "warning")}
        return {
            **kept,
            "nodes": decision["nodes"] if self.sees_nodes else [],
            "reason": self.word(Reason(decision["code"], decision["reason"])).text,
            "user": None,
        }
