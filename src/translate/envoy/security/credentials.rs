//! Configures the filters that check users' passwords and API keys.

use envoy_types::pb::{
    envoy::extensions::filters::http::{
        api_key_auth::v3::{ApiKeyAuthPerRoute, Credential, Forwarding, KeySource},
        basic_auth::v3 as basic_auth,
    },
    google::protobuf::Any,
};

use crate::translate::{
    envoy::{canonical, proto},
    model::security::{ApiKeys, BasicAuth, Source},
};

pub(super) fn basic(basic: &BasicAuth) -> Any {
    canonical::pack(&basic_auth::BasicAuth {
        users: Some(proto::inline(&basic.users.0)),
        forward_username_header: basic.user_header.clone().unwrap_or_default(),
        ..Default::default()
    })
}

/// The shared filter has no key of its own, so it admits only these.
pub(crate) fn api_keys(keys: &ApiKeys) -> Any {
    let credential =
        |(client, key): (&String, &String)| Credential { key: key.clone(), client: client.clone() };
    let source = |source: &Source| match source.clone() {
        Source::Header { name, .. } => KeySource { header: name, ..Default::default() },
        Source::Query(query) => KeySource { query, ..Default::default() },
        Source::Cookie(cookie) => KeySource { cookie, ..Default::default() },
    };
    let header = keys.client_header.clone().unwrap_or_default();
    canonical::pack(&ApiKeyAuthPerRoute {
        credentials: keys.keys.0.iter().map(credential).collect(),
        key_sources: keys.sources.iter().map(source).collect(),
        forwarding: Some(Forwarding { header, hide_credentials: keys.remove_key }),
        allowed_clients: Vec::new(),
    })
}
