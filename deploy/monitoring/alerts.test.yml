# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: A healthy cluster, scraped in different rounds, raises nothing
    interval: 1m
    input_series:
      - {series: 'dflc_round{job="dflc",instance="a"}', values: 1+1x30}
      - {series: 'dflc_round{job="dflc",instance="b"}', values: 2+1x30}
      - {series: 'dflc_model_hash{job="dflc",instance="a"}', values: 100+100x30}
      - {series: 'dflc_model_hash{job="dflc",instance="b"}', values: 200+100x30}
      - {series: 'dflc_round_age_seconds{job="dflc",instance="a"}', values: 500x30}
      - {series: 'dflc_agreed_delay_seconds{job="dflc",instance="a"}', values: 400x30}
      - {series: 'dflc_quorum{job="dflc",instance="a"}', values: 1x30}
      - {series: 'dflc_nodes{job="dflc",instance="a"}', values: 1x30}
      - {series: 'dflc_build_info{job="dflc",instance="a",aggregation="d2ts"}', values: 1x30}
      - {series: 'dflc_peer_connected{job="dflc",instance="a",peer="0"}', values: 1x30}
      - {series: 'dflc_peer_included{job="dflc",instance="a",peer="0"}', values: 1x30}
      - {series: 'dflc_peer_excluded{job="dflc",instance="a",peer="0"}', values: 0x30}
      - {series: 'dflc_peer_trust{job="dflc",instance="a",peer="0"}', values: 0.8x30}
      - {series: 'dflc_training_failures_total{job="dflc",instance="a"}', values: 0x30}
      - {series: 'dflc_model_frozen{job="dflc",instance="a"}', values: 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 25m, exp_samples: []}

  - name: A sick cluster raises every alert
    interval: 1m
    input_series:
      - {series: 'dflc_round{job="dflc",instance="a"}', values: 7x30}
      - {series: 'dflc_round{job="dflc",instance="b"}', values: 7x30}
      - {series: 'dflc_model_hash{job="dflc",instance="a"}', values: 100x30}
      - {series: 'dflc_model_hash{job="dflc",instance="b"}', values: 200x30}
      - {series: 'dflc_round_age_seconds{job="dflc",instance="a"}', values: 100x30}
      - {series: 'dflc_agreed_delay_seconds{job="dflc",instance="a"}', values: 1x30}
      - {series: 'dflc_quorum{job="dflc",instance="a"}', values: 1x30}
      - {series: 'dflc_nodes{job="dflc",instance="a"}', values: 3x30}
      - {series: 'dflc_build_info{job="dflc",instance="a",aggregation="d2ts"}', values: 1x30}
      - {series: 'dflc_peer_connected{job="dflc",instance="a",peer="0"}', values: 1x30}
      - {series: 'dflc_peer_connected{job="dflc",instance="a",peer="1"}', values: 0x30}
      - {series: 'dflc_peer_included{job="dflc",instance="a",peer="1"}', values: 0x30}
      - {series: 'dflc_peer_included{job="dflc",instance="a",peer="2"}', values: 0x30}
      - {series: 'dflc_peer_excluded{job="dflc",instance="a",peer="0"}', values: 0x30}
      - {series: 'dflc_peer_excluded{job="dflc",instance="a",peer="1"}', values: 0x30}
      - {series: 'dflc_peer_excluded{job="dflc",instance="a",peer="2"}', values: 1x30}
      - {series: 'dflc_peer_trust{job="dflc",instance="a",peer="0"}', values: 0.2x30}
      - {series: 'dflc_peer_trust{job="dflc",instance="a",peer="2"}', values: 0x30}
      - {series: 'dflc_peer_trust{job="dflc",instance="a",peer="3"}', values: 0.2x30}
      - {series: 'dflc_peer_excluded{job="dflc",instance="a",peer="3"}', values: 0x30}
      - {series: 'dflc_guest_counted{job="dflc",instance="a",peer="3"}', values: 0.9x30}
      - {series: 'dflc_training_failures_total{job="dflc",instance="a"}', values: 0+1x30}
      - {series: 'dflc_model_frozen{job="dflc",instance="a"}', values: 1x30}
      - {series: 'up{job="dflc",instance="c"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, peer) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="DflcStalled"}', value: 1}
          - {labels: '{alertname="DflcDiverged"}', value: 1}
          - {labels: '{alertname="DflcEquivocation",peer="2"}', value: 1}
          - {labels: '{alertname="DflcPeerDown",peer="1"}', value: 1}
          - {labels: '{alertname="DflcQuorumAtRisk"}', value: 1}
          - {labels: '{alertname="DflcNodeDistrusted",peer="0"}', value: 1}
          - {labels: '{alertname="DflcNodeLeftOut",peer="1"}', value: 1}
          - {labels: '{alertname="DflcTrainingFailing"}', value: 1}
          - {labels: '{alertname="DflcModelFrozen"}', value: 1}
          - {labels: '{alertname="DflcUnreachable"}', value: 1}
