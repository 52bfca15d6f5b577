# Prometheus rules for clues. They assume a scrape job named "clues".
groups:
  # One rule for each code that the alert hook can get. The daemon has already waited to see that
  # the condition lasts, so these fire at once.
  - name: clues-alerts
    rules:
      - alert: CluesBootFailed
        expr: clues_alerts{code="boot_failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: Nodes have failed to boot. See clues status.
      - alert: CluesNodesQuarantined
        expr: clues_alerts{code="quarantined"} > 0
        labels: {severity: warning}
        annotations:
          summary: Nodes are quarantined until clues enable. See clues status.
      - alert: CluesShutdownFailed
        expr: clues_alerts{code="shutdown_failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: Nodes have failed to shut down. See clues status.
      - alert: CluesDrainFailed
        expr: clues_alerts{code="drain_failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: Idle nodes cannot be drained, so they stay on. See clues status.
      - alert: CluesResumeFailed
        expr: clues_alerts{code="resume_failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: Nodes are up, but cannot be put back in service. See clues status.
      - alert: CluesNodesHung
        expr: clues_alerts{code="node_hung"} > 0
        labels: {severity: warning}
        annotations:
          summary: Nodes went down and have not recovered. See clues status.
      - alert: CluesNodesUnknown
        expr: clues_alerts{code="node_unknown"} > 0
        labels: {severity: warning}
        annotations:
          summary: The manager gives no usable state for some nodes. See clues status.
      - alert: CluesBmcLost
        expr: clues_alerts{code="bmc_lost"} > 0
        labels: {severity: warning}
        annotations:
          summary: BMCs do not answer. See clues status.
      - alert: CluesCannotBoot
        expr: clues_alerts{code="cannot_boot"} > 0
        labels: {severity: warning}
        annotations:
          summary: Nodes stay on because they could not be booted again. See clues status.
      - alert: CluesMaintenanceFailed
        expr: clues_alerts{code="maintenance_failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: Nodes stay closed because their maintenance failed. See clues status.
      - alert: CluesJobWaiting
        expr: clues_alerts{code="job_waiting"} > 0
        labels: {severity: critical}
        annotations:
          summary: Jobs wait for sleeping nodes that do not come up. See clues status.
      - alert: CluesJobStalled
        expr: clues_alerts{code="job_stalled"} > 0
        labels: {severity: warning}
        annotations:
          summary: Jobs wait while suitable nodes sleep, for no known cause. See clues status.
      - alert: CluesBreakerOpen
        expr: clues_alerts{code="breaker_open"} > 0
        labels: {severity: critical}
        annotations:
          summary: Boots or shutdowns keep failing, so no node is powered off. See clues status.
      - alert: CluesManagerUnreadable
        expr: clues_alerts{code="stale_data"} > 0
        labels: {severity: warning}
        annotations:
          summary: A resource manager cannot be read. See clues status.
      - alert: CluesNotSetUp
        expr: clues_alerts{code="not_set_up"} > 0
        labels: {severity: warning}
        annotations:
          summary: A resource manager is not set up for sleeping nodes. See clues status.
      - alert: CluesDiskFailing
        expr: clues_alerts{code="disk_failing"} > 0
        labels: {severity: critical}
        annotations:
          summary: The state cannot be saved, so no node is powered off. See clues status.
      - alert: CluesStateLost
        expr: clues_alerts{code="state_lost"} > 0
        labels: {severity: warning}
        annotations:
          summary: The state was lost, so no node is powered off until clues resume. See clues status.
      - alert: CluesMistypedName
        expr: clues_alerts{code="mistyped_name"} > 0
        labels: {severity: warning}
        annotations:
          summary: A node name in the configuration looks mistyped. See clues status.
      - alert: CluesShedMissed
        expr: clues_alerts{code="shed_missed"} > 0
        labels: {severity: warning}
        annotations:
          summary: The nodes draw more than a shed allows. See clues status.
      - alert: CluesDryRunLeftOn
        expr: clues_alerts{code="dry_run"} > 0
        labels: {severity: info}
        annotations:
          summary: The dry run has been on for over a week. See clues status.
      - alert: CluesNotRunning
        expr: clues_alerts{code="paused"} > 0
        labels: {severity: info}
        annotations:
          summary: clues has been paused, or keeping every node on, for over a day. See clues status.
      - alert: CluesAlertHookFailing
        expr: clues_alerts{code="hook_failing"} > 0
        labels: {severity: warning}
        annotations:
          summary: The alert hook fails, so its alerts reach nobody. See clues status.

  # What the daemon cannot tell of itself, or does not count as an alert.
  - name: clues
    rules:
      - alert: CluesDown
        expr: up{job="clues"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: clues does not answer, so it switches no node and sends no alert.
      - alert: CluesLagging
        expr: clues_queue_lag_seconds > 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Events wait over 2 s for the engine, and so do job submissions.
      - alert: CluesWarning
        expr: clues_warnings > 0 unless ignoring (code) clues_alerts > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: clues status shows a warning, which may be keeping nodes on.
      - alert: CluesBootsFailing
        expr: increase(clues_boots_total{outcome="failed"}[1h]) >= 3
        labels: {severity: info}
        annotations:
          summary: Three or more boots failed within an hour. See clues history.
      - alert: CluesNodesLost
        expr: clues_nodes{state=~"failed|down|unknown"} > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Nodes in state {{ $labels.state }}, disabled ones too: {{ $value }}."
