//! Lets the endpoints of a cluster's fallbacks have other TLS than the cluster's own.

use envoy_types::pb::{
    envoy::config::{cluster::v3::cluster::TransportSocketMatch, core::v3::Metadata},
    google::protobuf::{Struct, Value, value::Kind},
};

use super::{scope::Scope, tls};
use crate::translate::model::Backend;

fn label(fallback: &Backend) -> Struct {
    let name = Value { kind: Some(Kind::StringValue(fallback.name.to_string())) };
    Struct { fields: [("fallback".into(), name)].into() }
}

/// For each endpoint of the fallback.
pub(super) fn metadata(fallback: &Backend) -> Metadata {
    Metadata {
        filter_metadata: [("envoy.transport_socket_match".into(), label(fallback))].into(),
        ..Default::default()
    }
}

pub(super) fn sockets(scope: Scope, backend: &Backend) -> Vec<TransportSocketMatch> {
    let socket = |(position, fallback): (usize, &Backend)| TransportSocketMatch {
        name: format!("fallback_{position}"),
        r#match: Some(label(fallback)),
        transport_socket: Some(fallback.tls.as_ref().map_or_else(tls::plain, |it| tls::upstream(scope, it))),
    };
    backend.target.fallbacks().iter().map(|it| &**it).enumerate().map(socket).collect()
}
