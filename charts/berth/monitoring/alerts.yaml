# Each alert has an entry of its name in docs/runbook.md. An Envoy that is turned away raises nothing: that is how it
# finds its replica.
groups:
  - name: berth
    rules:
      - alert: BerthDown
        expr: absent(berth_build_info)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica of Berth answers. Envoys keep serving, but no change reaches them.
      - alert: BerthHasNoLeader
        expr: sum by (namespace) (berth_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Berth in {{ $labels.namespace }} has no leader, so new Gateways get no port and no status is written.
      - alert: BerthLeadershipFlaps
        expr: sum by (namespace) (changes(berth_leader[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: The leader of Berth in {{ $labels.namespace }} has changed more than five times in 15 minutes.
      - alert: BerthReplicaIsNotServing
        expr: berth_standing{standing!="serving"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.pod }} is {{ $labels.standing }}.
      - alert: BerthWatchIsBehind
        expr: berth_watch_behind == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.pod }} is not following {{ $labels.kind }}.
      - alert: BerthEnvoyRejectsConfiguration
        expr: sum by (namespace) (berth_xds_withheld_resources) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Envoys have rejected {{ $value }} resources, which are withheld from them.
      - alert: BerthPropagationIsSlow
        expr: histogram_quantile(0.99, sum by (namespace, le) (rate(berth_propagation_seconds_bucket[10m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One change in a hundred takes {{ $value | humanizeDuration }} or more to reach an Envoy.
      - alert: BerthTranslationPanics
        expr: sum by (namespace) (increase(berth_translation_panics_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Berth in {{ $labels.namespace }} failed to translate a Gateway.
      - alert: BerthWritesFail
        expr: sum by (namespace, cause) (rate(berth_kubernetes_write_failures_total[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps failing Berth's writes ({{ $labels.cause }}).
      - alert: BerthGatewaysWait
        expr: max by (namespace, reason) (berth_gateways{reason=~"Pending|AddressNotAssigned|NoResources"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Gateways are not programmed, for the reason {{ $labels.reason }}."
      - alert: BerthCertificateExpires
        expr: min by (namespace, certificate) (berth_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Berth's {{ $labels.certificate }} certificate expires in {{ $value | humanizeDuration }}.
      - alert: BerthEnvoyIsDisconnected
        expr: envoy_control_plane_connected_state{berth_dev_fleet!=""} == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Envoy {{ $labels.namespace }}/{{ $labels.pod }} has no replica, so its endpoints are going stale.
      - alert: BerthEnvoyShedsLoad
        expr: max_over_time(envoy_overload_envoy_resource_monitors_fixed_heap_pressure{berth_dev_fleet!=""}[5m]) >= 80
        labels: {severity: critical}
        annotations:
          summary: Envoy {{ $labels.namespace }}/{{ $labels.pod }} is short of memory, and ends its heaviest streams.
      - alert: BerthNamespaceIsAtItsBudget
        expr: >-
          sum by (namespace, gateway_namespace) (
            rate(envoy_listener_downstream_cx_overflow{berth_dev_fleet!=""}[5m]) > 0
            or rate(envoy_extension_config_discovery_http_filter_large_bodies_adaptive_concurrency_gradient_controller_rq_blocked{berth_dev_fleet!=""}[5m]) > 0
            or rate(envoy_budget_requests_http_local_rate_limit_enforced{berth_dev_fleet!=""}[5m]) > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Shared Envoys refuse traffic to {{ $labels.gateway_namespace }}, which has its whole share of them.
