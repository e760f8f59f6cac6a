//! Active health checks, and the ejection of outliers.

use envoy_types::pb::envoy::{
    config::{
        cluster::v3::{Cluster, OutlierDetection},
        core::v3::{
            HealthCheck, RequestMethod, TypedExtensionConfig,
            health_check::{
                GrpcHealthCheck, HealthChecker, HttpHealthCheck, Payload, TcpHealthCheck, payload,
            },
        },
    },
    extensions::health_check::event_sinks::file::v3::HealthCheckEventFileSink,
    r#type::v3::{CodecClientType, Int64Range, Percent},
};

use super::connection::may_speak_http2;
use crate::translate::{
    envoy::{canonical, proto, scope::Scope},
    model::{
        Backend, BackendProtocol,
        traffic::{ActiveCheck, HttpProbe, PassiveCheck, Probe, Upstream},
    },
};

/// What an endpoint must have been sent in an interval for its percentage of failures to count.
const LEAST_REQUESTS: u32 = 50;

pub(super) fn apply(scope: Scope, upstream: &Upstream, backend: &Backend, cluster: &mut Cluster) {
    if let Some(check) = &upstream.active {
        let mut probe = active(check, checker(&check.probe, upstream, backend));
        if let Some(log) = check.log.as_ref().or(scope.options.telemetry.health_log.as_ref()) {
            let sink = canonical::pack(&HealthCheckEventFileSink { event_log_path: log.path.clone() });
            let name = "envoy.health_check.event_sink.file".into();
            probe.event_logger = vec![TypedExtensionConfig { name, typed_config: Some(sink) }];
            probe.always_log_health_check_failures = log.every_failure;
            probe.always_log_health_check_success = log.every_success;
        }
        cluster.health_checks = vec![probe];
        // Envoy would keep a removed endpoint until it failed a check, and its address may go to another's pod.
        cluster.ignore_health_on_host_removal = true;
    }
    cluster.outlier_detection = upstream.passive.as_ref().map(passive);
    if let Some(percent) = upstream.panic_threshold {
        cluster.common_lb_config.get_or_insert_default().healthy_panic_threshold =
            Some(Percent { value: percent.into() });
    }
}

fn active(check: &ActiveCheck, checker: HealthChecker) -> HealthCheck {
    let interval = Some(proto::duration(check.interval));
    HealthCheck {
        timeout: Some(proto::duration(check.timeout)),
        interval,
        // Until a cluster's first request, Envoy would check once a minute.
        no_traffic_interval: interval,
        unhealthy_threshold: proto::count(check.unhealthy_after),
        healthy_threshold: proto::count(check.healthy_after),
        health_checker: Some(checker),
        ..Default::default()
    }
}

fn checker(probe: &Probe, upstream: &Upstream, backend: &Backend) -> HealthChecker {
    match probe {
        Probe::Http(probe) => HealthChecker::HttpHealthCheck(http(probe, backend)),
        Probe::Tcp { send, receive } => HealthChecker::TcpHealthCheck(TcpHealthCheck {
            send: bytes(send),
            receive: bytes(receive).into_iter().collect(),
            ..Default::default()
        }),
        Probe::Grpc { service } if may_speak_http2(upstream, backend.protocol) => {
            let (service_name, authority) = (service.clone(), host(backend));
            HealthChecker::GrpcHealthCheck(GrpcHealthCheck { service_name, authority, ..Default::default() })
        }
        // Envoy rejects a gRPC check on a cluster without HTTP/2, and one policy may cover both sorts.
        Probe::Grpc { .. } => HealthChecker::TcpHealthCheck(TcpHealthCheck::default()),
    }
}

fn http(probe: &HttpProbe, backend: &Backend) -> HttpHealthCheck {
    let ranges = |statuses: &[i64]| {
        statuses.iter().map(|status| Int64Range { start: *status, end: status + 1 }).collect()
    };
    let codec = if backend.protocol == BackendProtocol::Http2 {
        CodecClientType::Http2
    } else {
        CodecClientType::Http1
    };
    HttpHealthCheck {
        host: probe.host.clone().unwrap_or_else(|| host(backend)),
        path: probe.path.clone(),
        method: RequestMethod::from_str_name(&probe.method).unwrap_or(RequestMethod::Get).into(),
        expected_statuses: ranges(&probe.expected),
        retriable_statuses: ranges(&probe.retriable),
        send: bytes(&probe.send),
        receive: bytes(&probe.receive).into_iter().collect(),
        codec_client_type: codec.into(),
        ..Default::default()
    }
}

/// Envoy's own default is the cluster's name, which is no hostname.
fn host(backend: &Backend) -> String {
    backend.hostname().unwrap_or_else(|| {
        let services = backend.target.services().into_iter().take(1);
        services.map(|port| format!("{}.{}.svc", port.service.name, port.service.namespace)).collect()
    })
}

/// In hexadecimal, because a TCP check silently sends nothing of a payload that is given as binary.
fn bytes(bytes: &Option<Vec<u8>>) -> Option<Payload> {
    let digits = bytes.as_ref()?.iter().map(|byte| format!("{byte:02x}"));
    Some(Payload { payload: Some(payload::Payload::Text(digits.collect())) })
}

fn passive(check: &PassiveCheck) -> OutlierDetection {
    let own = |value: Option<u32>| value.and_then(proto::count);
    let when_set = |value: Option<u32>, number| own(value.and(Some(number)));
    OutlierDetection {
        consecutive_5xx: own(check.errors),
        consecutive_gateway_failure: own(check.gateway_errors),
        enforcing_consecutive_gateway_failure: when_set(check.gateway_errors, 100),
        split_external_local_origin_errors: check.split,
        consecutive_local_origin_failure: own(check.local_failures),
        failure_percentage_threshold: own(check.failure_percent),
        enforcing_failure_percentage: when_set(check.failure_percent, 100),
        failure_percentage_minimum_hosts: when_set(check.failure_percent, 1),
        failure_percentage_request_volume: when_set(check.failure_percent, LEAST_REQUESTS),
        // Envoy's ejection by deviation from the mean, which no field asks for or could tune.
        enforcing_success_rate: proto::count(0),
        enforcing_local_origin_success_rate: proto::count(0),
        interval: Some(proto::duration(check.interval)),
        base_ejection_time: check.ejection.map(proto::duration),
        max_ejection_percent: own(check.most_percent),
        always_eject_one_host: proto::flag(check.always_one),
        ..Default::default()
    }
}
