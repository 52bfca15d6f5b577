# Example Prometheus alerts for clues. They assume a scrape job named "clues".
groups:
  - name: clues
    rules:
      - alert: CluesDown
        expr: up{job="clues"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: clues does not answer, so no node is booted for jobs.
      - alert: CluesBreakerOpen
        expr: clues_breaker_open == 1
        labels: {severity: critical}
        annotations:
          summary: Boots or shutdowns keep failing, so clues has stopped powering nodes off.
      - alert: CluesWarning
        expr: clues_warnings > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: clues status shows a warning, which may be keeping nodes on.
      - alert: CluesManagerUnreadable
        expr: clues_manager_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "clues cannot read {{ $labels.manager }}. See clues status."
      - alert: CluesNodesLost
        expr: clues_nodes{state=~"failed|down|unknown"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Nodes in state {{ $labels.state }}: {{ $value }}. See clues status."
      - alert: CluesBootsFailing
        expr: increase(clues_boots_total{outcome="failed"}[1h]) >= 3
        labels: {severity: warning}
        annotations:
          summary: Three or more boots failed within an hour. See clues history.
      - alert: CluesShedMissed
        expr: clues_shed_over_target == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The nodes draw more than a shed allows. clues shed says why.
      - alert: CluesLagging
        expr: clues_queue_lag_seconds > 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Events wait over 2 s for the engine, and so do job submissions.
      - alert: CluesNotRunning
        expr: clues_mode{mode="running"} == 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: clues has been paused, or keeping every node on, for a day.
