"""What each code of a reason says to someone who may not read the reason's own text."""

# The texts of these codes may name jobs, users and nodes, but never quote an admin's note or a
# program's output. They are shown as they are wherever no manager hides anything.
_WITHOUT_NOTES = frozenset(
    {
        *("job", "request", "claimed", "busy", "idle", "due", "expected", "unexpected"),
        *("lingering", "min_nodes", "spare", "min_on_time", "schedule", "block", "cap"),
        *("max_booting", "max_powering_off", "dry_run", "widened", "claim_lapsed", "learned"),
        *("breaker_open", "shutdowns_fail", "no_drain", "cap_missed"),
        *("booted", "up", "came_up", "late", "off", "empty", "suspended", "retry", "probe"),
        *("first_shutdowns", "resting", "paused", "all_on", "shed_met", "shed_begun"),
        "starting",
    }
)

_UNLISTED = "an admin can see the details"
_SENTENCES = {
    # Demand
    "job request": "a job or a reservation needs it",
    "claimed": "it is kept for a job or a reservation",
    "called": "the scheduler has called for it",
    "busy has_work": "it has work",
    "job_arrived": "a job reached it before it was switched off",
    "due expected unexpected lingering starting": "it is kept ready for jobs that may come",
    "min_nodes spare block": "the site keeps some nodes on, ready for new jobs",
    "widened": "a job did not start on the nodes that were ready, so others are tried",
    "claim_lapsed": "a job did not start on the nodes that were ready, and is tried again later",
    "learned": "a job has started on other nodes than were first tried",
    "held_back": "nodes are no longer kept for announced jobs that never ran",
    "node_failed requeue cancel relaunch": "a node failed a job that was waiting for it",
    # The usual round
    "not_needed": "no job needs it",
    "idle": "it is idle",
    "empty unfinished": "it is empty, and is being switched off",
    "settling": "it waits until no job can reach it any more",
    "hook": "the site's hooks are running",
    "off suspended": "it is off",
    "boot retry cycle resent probe stand_in restore": "it is being booted or switched again",
    "booted up came_up late": "it is up",
    "dropped": "its boot was called off",
    "silent": "it has stopped reporting, so it stays on",
    "not_ready": "it is up, but not ready for jobs yet",
    "trial": "it is switched off to test that nodes go off and come back",
    # Limits
    "cap": "a limit on power or on the number of nodes applies",
    "cap_missed": "a limit on power or on the number of nodes may be exceeded",
    "max_booting": "it waits its turn to boot",
    "max_powering_off first_shutdowns": "it waits its turn to be switched off",
    "resting": "it was switched a short while ago, and waits before its next boot",
    "min_on_time": "it was booted a short while ago, and stays on for now",
    "schedule": "nodes are not switched off at this time",
    "keep_on needed_on": "nodes that the scheduler needs are kept on",
    "shed shed_nears shed_begun shed_met shed_put_off": "the site is reducing its power draw",
    "shed_off shed_ended": "the site has stopped reducing its power draw",
    # Admins
    "admin": "an admin has asked for this",
    "excluded": "an admin has told clues to leave it alone",
    "enabled cleared": "clues may switch it again",
    "offline": "it is drained or offline in its scheduler",
    "maintenance maintain": "it is closed for maintenance",
    "maintenance_failed": "it is closed, and waits for an admin",
    "paused": "clues is paused",
    "resumed": "nodes are switched on and off as needed",
    "all_on": "an admin wants every node on",
    "dry_run": "this is a dry run, so no node is switched",
    "reloaded": "the configuration was read again",
    # Trouble
    "down hung node_hung partly_down": "it is down",
    "boot_failed repair_failed": "its boot failed",
    "quarantined": "it has failed too often, and waits for an admin",
    "breaker_open": "boots are failing, so nodes that are on stay on",
    "breaker_closed shutdowns_work": "nodes are switched on and off as needed again",
    "shutdowns_fail": "shutdowns are failing, so nodes that are on stay on",
    "poweroff_failed poweroff_error forced shutdown_failed": "its shutdown went wrong",
    "poweroff_unconfirmed": "it is not known whether its shutdown has ended",
    "drain_failed resume_failed": "the scheduler could not be told to drain or resume it",
    "job_waiting": "some jobs wait although no node is booting for them",
    "job_stalled": "some jobs have not started on nodes that were ready",
    "shed_missed": "a limit on power is being exceeded",
    "hook_failing": "one of the site's hooks is failing",
    "no_way_back cannot_boot": "nodes that could not be booted again are kept on",
    "stale stale_data read_failed": "the scheduler cannot be read, so no node is switched off",
    "read_again": "the scheduler can be read again",
    "unread unclear power_unknown node_unknown bmc_lost": "its state is not known",
    "disk wishes_lost slip not_set_up": "no node is switched off until an admin mends a fault",
    "disk_failing state_lost mistyped_name": "no node is switched off until an admin mends a fault",
    "no_drain": "a job can start just before its node is switched off",
}
_BY_CODE = {code: text for codes, text in _SENTENCES.items() for code in codes.split()}

_JOB_SENTENCES = {
    "running": "it is running",
    "booting": "it waits for nodes to come up",
    "ready": "its nodes are ready, and the scheduler has yet to start it",
    "holding": "it waits for busy nodes",
    "full": "the nodes that suit it are in use",
    "impossible": "no node that is in service suits it",
    "not_yet": "its begin time is still ahead",
    "scheduler": "the scheduler has not given it nodes yet",
    "widened": "it did not start on the nodes that were ready, so others are tried",
    "claim_lapsed": "it did not start on the nodes that were ready, and is tried again later",
    "node_failing": "a node that it waits for is in trouble",
    "node_failed": "it left the queue without starting, after a node failed it",
    "reservation": "its nodes are booted shortly before it begins",
}
_SHED_SENTENCES = {
    "met": "the target is met",
    "on_time": "it should be met on time",
    "under_way": "nodes are being switched off",
    "late": "it may be met late",
    "out_of_reach": "it may be missed",
    "dry_run": "a dry run switches no node off",
}


def quotes_nobody(code: str) -> bool:
    return code in _WITHOUT_NOTES


def sentence(code: str) -> str:
    return _BY_CODE.get(code, _UNLISTED)


def job_sentence(code: str) -> str:
    return _JOB_SENTENCES.get(code, "its nodes may not be booted yet")


def shed_sentence(code: str) -> str:
    return _SHED_SENTENCES.get(code, "it is not known when it will be met")
