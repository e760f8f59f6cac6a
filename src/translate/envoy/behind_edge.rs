//! Makes a Gateway's TCP listener take its connections, and their clients' addresses, from its edge alone.

use envoy_types::pb::envoy::{
    config::{
        core::v3::proxy_protocol_config::Version,
        listener::v3::{Filter, Listener},
        rbac::v3::{self as rbac, Permission, Principal, SourcedMetadata, permission, principal::Identifier},
    },
    extensions::filters::{
        listener::proxy_protocol::v3::{ProxyProtocol, proxy_protocol},
        network::{
            http_connection_manager::v3::HttpConnectionManager, rbac::v3::Rbac,
            set_filter_state::v3 as set_state,
        },
    },
    r#type::matcher::v3::{
        MetadataMatcher, ValueMatcher,
        metadata_matcher::{PathSegment, path_segment::Segment},
        string_matcher::MatchPattern::Exact,
        value_matcher::MatchPattern,
    },
};

use super::{
    canonical,
    filter_state::{self, TCP_PROXY_CLUSTER},
    proto::{self, PROXY_PROTOCOL, TCP_PROXY, listener_filter, network_filter},
};
use crate::translate::model::edge::{EdgeLink, EdgeSecret};

/// The type of the PROXY header's TLV that has the secret. It is among those for an application's own use.
pub(super) const SECRET_TLV: u32 = 0xE7;

/// Where the listener keeps what that TLV had.
const NAMESPACE: &str = "berth_edge";
const KEY: &str = "sent";

/// It takes the place of a ClientTrafficPolicy's `proxyProtocol`.
pub(super) fn listener(secret: &EdgeSecret, listener: &mut Listener) {
    let kept = proxy_protocol::KeyValuePair {
        metadata_namespace: NAMESPACE.into(),
        key: KEY.into(),
        ..Default::default()
    };
    let header = ProxyProtocol {
        rules: vec![proxy_protocol::Rule { tlv_type: SECRET_TLV, on_tlv_present: Some(kept) }],
        disallowed_versions: vec![Version::V1.into()],
        ..Default::default()
    };
    listener.listener_filters.retain(|filter| filter.name != PROXY_PROTOCOL);
    listener.listener_filters.insert(0, listener_filter(PROXY_PROTOCOL, canonical::pack(&header)));
    let (before_connecting, at_first_byte) = (before_connecting(secret), at_first_byte(secret));
    for chain in &mut listener.filter_chains {
        let Some(last) = chain.filters.last() else { continue };
        let check = if last.name == TCP_PROXY { &before_connecting } else { &at_first_byte };
        chain.filters.insert(0, check.clone());
    }
}

/// Sends the connection to a cluster that does not exist. RBAC would decide only after a backend has spoken first.
fn before_connecting(secret: &EdgeSecret) -> Filter {
    let (all, secret) = ("metadata.filter_metadata", secret.reveal());
    let cluster =
        format!("%CEL('{NAMESPACE}' in {all} && {all}.{NAMESPACE}.{KEY} == '{secret}' ? '' : 'refused')%");
    let on_new_connection = vec![filter_state::unless_empty(TCP_PROXY_CLUSTER, cluster)];
    network_filter(
        "berth.edge",
        canonical::pack(&set_state::Config { on_new_connection, ..Default::default() }),
    )
}

fn at_first_byte(secret: &EdgeSecret) -> Filter {
    let text = MatchPattern::StringMatch(proto::pattern(Exact(secret.reveal().into())));
    let sent = MetadataMatcher {
        filter: NAMESPACE.into(),
        path: vec![PathSegment { segment: Some(Segment::Key(KEY.into())) }],
        value: Some(ValueMatcher { match_pattern: Some(text) }),
        invert: false,
    };
    let edge =
        Identifier::SourcedMetadata(SourcedMetadata { metadata_matcher: Some(sent), ..Default::default() });
    let policy = rbac::Policy {
        permissions: vec![Permission { rule: Some(permission::Rule::Any(true)) }],
        principals: vec![Principal { identifier: Some(edge) }],
        ..Default::default()
    };
    let rules = rbac::Rbac { policies: [("edge".to_owned(), policy)].into(), ..Default::default() };
    let check = Rbac { stat_prefix: NAMESPACE.into(), rules: Some(rules), ..Default::default() };
    network_filter("berth.edge", canonical::pack(&check))
}

/// For HTTPS. Requests and streams that are under way at that age go on.
pub(super) fn limit_age(link: &EdgeLink, manager: &mut HttpConnectionManager) {
    let limit = proto::duration(link.https_lifetime);
    let age = &mut manager.common_http_protocol_options.get_or_insert_default().max_connection_duration;
    if age.is_none_or(|own| (own.seconds, own.nanos) > (limit.seconds, limit.nanos)) {
        *age = Some(limit);
        manager.http1_safe_max_connection_duration = true;
    }
}
