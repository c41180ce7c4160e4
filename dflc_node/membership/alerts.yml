# Prometheus alert rules for dflc. Each cluster's nodes share one `job` label.
groups:
  - name: dflc
    rules:
      - alert: DflcStalled
        expr: |
          dflc_round_age_seconds > 600 + 5 * dflc_agreed_delay_seconds
          or dflc_round > 0 and dflc_round_age_seconds > 60 + 5 * dflc_agreed_delay_seconds
          or dflc_round_age_seconds > 10 and sum without (peer) (dflc_peer_connected) < dflc_quorum
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} finalises no rounds. Its log says what it waits for."

      # Nodes that are in one round hold one model, so there are as many sums as rounds.
      - alert: DflcDiverged
        expr: |
          count by (job) (count_values by (job) ("pair", dflc_round + dflc_model_hash))
          > count by (job) (count_values by (job) ("round", dflc_round))
        labels: {severity: critical}
        annotations:
          summary: "Nodes of {{ $labels.job }} hold different models for one round."

      - alert: DflcEquivocation
        expr: |
          max by (job, peer) (dflc_peer_excluded or dflc_faults_total{kind="equivocation"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "node{{ $labels.peer }} signed two proposals for a round. Re-form without it."

      - alert: DflcPeerDown
        expr: avg by (job, peer) (dflc_peer_connected) <= 0.5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Half of the nodes or more have no connection to node{{ $labels.peer }}."

      - alert: DflcQuorumAtRisk
        expr: |
          sum without (peer) (dflc_peer_connected * (1 - dflc_peer_excluded)) <= dflc_quorum
          and dflc_quorum < dflc_nodes
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} can spare no peer: one more fault stops its rounds."

      - alert: DflcNodeDistrusted
        expr: |
          min by (job, peer) (dflc_peer_trust + dflc_peer_excluded) < 0.5 and on (job) dflc_build_info{aggregation="d2ts"}
          unless on (job, peer) avg_over_time(dflc_guest_counted[2m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "node{{ $labels.peer }} has lost its trust. dflc_peer_low_weight says why."

      - alert: DflcNodeLeftOut
        expr: |
          max by (job, peer) (avg_over_time(dflc_peer_included[10m]) + dflc_peer_excluded) < 0.5
          and on (job) dflc_round > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "node{{ $labels.peer }} misses most subsets. It may be too slow for the grace."

      - alert: DflcTrainingFailing
        expr: |
          increase(dflc_training_failures_total[10m]) > 0
          or dflc_training_failures_total > 0 unless dflc_training_failures_total offset 10m
        labels: {severity: warning}
        annotations:
          summary: "Training fails on {{ $labels.instance }}. Its log has the traceback."

      - alert: DflcModelFrozen
        expr: dflc_model_frozen > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Too few sites send updates, so the model of {{ $labels.instance }} cannot move.
            Its /readyz and `dflc status` name the sites that are empty or absent.

      - alert: DflcUnreachable
        expr: up{job=~"dflc.*"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}."
