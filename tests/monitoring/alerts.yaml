# For `promtool test rules`. Each alert fires on its fault, and none on a healthy install that is being upgraded.
rule_files: [../../charts/berth/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: an upgrade, with its turn-aways and one failed write, raises nothing
    interval: 1m
    input_series:
      - {series: 'berth_build_info{pod="a"}', values: 1+0x60}
      - {series: 'berth_leader{pod="a"}', values: 1+0x9 0+0x1 1+0x48}
      - {series: 'berth_leader{pod="b"}', values: 0+0x10 1 0+0x48}
      - {series: 'berth_standing{pod="a", standing="serving"}', values: 1+0x9 0 1+0x49}
      - {series: 'berth_standing{pod="a", standing="starting"}', values: 0+0x9 1 0+0x49}
      - {series: 'berth_watch_behind{pod="a"}', values: 0+0x9 1 0+0x49}
      - {series: 'berth_xds_turn_aways_total{reason="not_owner"}', values: 0+1000x60}
      - {series: 'berth_xds_withheld_resources', values: 0+0x60}
      - {series: 'berth_translation_panics_total', values: 0+0x60}
      - {series: 'berth_kubernetes_write_failures_total{cause="unavailable"}', values: 0+0x9 1+0x50}
      - {series: 'berth_propagation_seconds_bucket{le="0.1"}', values: 0+10x60}
      - {series: 'berth_propagation_seconds_bucket{le="+Inf"}', values: 0+10x60}
      - {series: 'berth_gateways{reason="Invalid"}', values: 3+0x60}
      - {series: 'berth_gateways{reason="Pending"}', values: 0+0x9 5+0x3 0+0x46}
      - {series: 'berth_certificate_expiry_timestamp_seconds', values: 3888000+0x60}
      - {series: 'envoy_control_plane_connected_state{berth_dev_fleet="berth-0"}', values: 1+0x9 0 1+0x49}
      - {series: 'envoy_overload_envoy_resource_monitors_fixed_heap_pressure{berth_dev_fleet="berth-0"}', values: 75+0x60}
      - {series: 'envoy_listener_downstream_cx_overflow{berth_dev_fleet="berth-0"}', values: 0+0x9 40+0x50}
      - {series: 'envoy_control_plane_connected_state{job="another-mesh"}', values: 0+0x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: every fault at once
    interval: 1m
    input_series:
      - {series: 'berth_leader{namespace="leaderless"}', values: 0+0x30}
      - {series: 'berth_leader{namespace="flapping"}', values: 1+0x16 0 1 0 1 0 1 0 1 0 1 0 1 0 1}
      - {series: 'berth_standing{standing="stale"}', values: 1+0x30}
      - {series: 'berth_watch_behind', values: 1+0x30}
      - {series: 'berth_xds_withheld_resources', values: 2+0x30}
      - {series: 'berth_translation_panics_total', values: 0+0x25 1+0x4}
      - {series: 'berth_kubernetes_write_failures_total{cause="refused"}', values: 0+1x30}
      - {series: 'berth_propagation_seconds_bucket{le="2.5"}', values: 0+9x30}
      - {series: 'berth_propagation_seconds_bucket{le="5"}', values: 0+10x30}
      - {series: 'berth_propagation_seconds_bucket{le="+Inf"}', values: 0+10x30}
      - {series: 'berth_gateways{reason="NoResources"}', values: 1+0x30}
      - {series: 'berth_certificate_expiry_timestamp_seconds', values: 86400+0x30}
      - {series: 'envoy_control_plane_connected_state{berth_dev_fleet="berth-0"}', values: 0+0x30}
      - {series: 'envoy_overload_envoy_resource_monitors_fixed_heap_pressure{berth_dev_fleet="berth-0"}', values: 40+0x27 83 40 40}
      - {series: 'envoy_listener_downstream_cx_overflow{berth_dev_fleet="berth-0", gateway_namespace="a"}', values: 0+9x30}
      - {series: 'envoy_extension_config_discovery_http_filter_large_bodies_adaptive_concurrency_gradient_controller_rq_blocked{berth_dev_fleet="berth-0", gateway_namespace="b"}', values: 0+9x30}
      - {series: 'envoy_budget_requests_http_local_rate_limit_enforced{berth_dev_fleet="berth-0", gateway_namespace="c"}', values: 0+9x30}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="BerthDown"}', value: 1}
          - {labels: '{alertname="BerthHasNoLeader"}', value: 1}
          - {labels: '{alertname="BerthLeadershipFlaps"}', value: 1}
          - {labels: '{alertname="BerthReplicaIsNotServing"}', value: 1}
          - {labels: '{alertname="BerthWatchIsBehind"}', value: 1}
          - {labels: '{alertname="BerthEnvoyRejectsConfiguration"}', value: 1}
          - {labels: '{alertname="BerthPropagationIsSlow"}', value: 1}
          - {labels: '{alertname="BerthTranslationPanics"}', value: 1}
          - {labels: '{alertname="BerthWritesFail"}', value: 1}
          - {labels: '{alertname="BerthGatewaysWait"}', value: 1}
          - {labels: '{alertname="BerthCertificateExpires"}', value: 1}
          - {labels: '{alertname="BerthEnvoyIsDisconnected"}', value: 1}
          - {labels: '{alertname="BerthEnvoyShedsLoad"}', value: 1}
          - {labels: '{alertname="BerthNamespaceIsAtItsBudget"}', value: 3}
