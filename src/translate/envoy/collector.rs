//! Configures how one Gateway's loggers and tracer reach a collector, through a cluster of that Gateway's
//! own.

use envoy_types::pb::envoy::config::core::v3::{GrpcService, HeaderValue, grpc_service};

use super::{proto, scope::Scope};
use crate::translate::{
    model,
    parameters::{Collector, Otlp},
};

/// In seconds. It bounds what Envoy holds for a collector that has stopped reading.
pub(super) const EXPORT_TIMEOUT: i64 = 10;

pub(super) fn cluster(scope: Scope, collector: &Collector, is_grpc: bool) -> String {
    scope.name(model::collector_name(collector, is_grpc))
}

pub(super) fn service_name(scope: Scope) -> String {
    format!("{}.{}", scope.gateway.name, scope.gateway.namespace)
}

pub(super) fn grpc_service(scope: Scope, otlp: &Otlp) -> GrpcService {
    let header = |(name, value): &(String, String)| HeaderValue {
        key: name.clone(),
        value: proto::literal_format(value),
        ..Default::default()
    };
    GrpcService {
        target_specifier: Some(grpc_service::TargetSpecifier::EnvoyGrpc(grpc_service::EnvoyGrpc {
            cluster_name: cluster(scope, &otlp.collector, true),
            authority: otlp.collector.host(),
            ..Default::default()
        })),
        timeout: proto::seconds(EXPORT_TIMEOUT),
        initial_metadata: otlp.headers.iter().map(header).collect(),
        ..Default::default()
    }
}
