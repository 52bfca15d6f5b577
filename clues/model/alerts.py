"""An alert: a condition that needs a person."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple


class AlertCode(str, Enum):
    BOOT_FAILED = "boot_failed"
    QUARANTINED = "quarantined"
    SHUTDOWN_FAILED = "shutdown_failed"
    DRAIN_FAILED = "drain_failed"
    RESUME_FAILED = "resume_failed"
    NODE_HUNG = "node_hung"
    NODE_UNKNOWN = "node_unknown"
    BMC_LOST = "bmc_lost"
    CANNOT_BOOT = "cannot_boot"
    MAINTENANCE_FAILED = "maintenance_failed"
    JOB_WAITING = "job_waiting"
    JOB_STALLED = "job_stalled"
    BREAKER_OPEN = "breaker_open"
    STALE_DATA = "stale_data"
    NOT_SET_UP = "not_set_up"
    DISK_FAILING = "disk_failing"
    STATE_LOST = "state_lost"
    MISTYPED_NAME = "mistyped_name"
    SHED_MISSED = "shed_missed"
    DRY_RUN = "dry_run"
    PAUSED = "paused"
    HOOK_FAILING = "hook_failing"


# `status` warns of these from their first moment, so their alerts would say it a second time.
ALREADY_WARNED_OF = (
    *(AlertCode.BREAKER_OPEN, AlertCode.CANNOT_BOOT, AlertCode.NOT_SET_UP),
    *(AlertCode.DISK_FAILING, AlertCode.STATE_LOST, AlertCode.MISTYPED_NAME),
)


class Alert(NamedTuple):
    id: str  # the same at its beginning and at its end
    code: str  # the value of an `AlertCode`
    reason: str  # it never names a job, nor quotes an admin's note
    since: float  # by the system clock
    nodes: Sequence[str] = ()
    jobs: Sequence[str] = ()  # some of those that it concerns
    manager: str = ""  # of those jobs

    @property
    def kind(self) -> AlertCode:
        return AlertCode(self.code)

    @property
    def reason_with_jobs(self) -> str:
        if not self.jobs:
            return self.reason
        return f"{self.reason} ({'job' if len(self.jobs) == 1 else 'jobs'} {', '.join(self.jobs)})"
