//! Keeps the last good copy of each remote key set in the cluster that fetches it.
//!
//! Envoy's own cache is part of the filter that verifies tokens. That filter is built anew whenever a JWT policy of the
//! Gateway or its listener changes, and would have no keys for as long as their server is down. A cluster outlasts
//! those changes, and a script is the one filter of a cluster that can remember a response.

use std::time::Duration;

use envoy_types::pb::envoy::{config::cluster::v3::Cluster, extensions::filters::http::lua::v3::Lua};

use super::{canonical, codec, proto};
use crate::translate::model::security::RemoteKeys;

const SCRIPT: &str = include_str!("key_cache.lua");

pub(super) fn cluster(cluster: &mut Cluster) {
    // In decimal escapes, so that no name can be read as code.
    let name: String = cluster.name.bytes().flat_map(|byte| ["\\".to_owned(), byte.to_string()]).collect();
    let script = proto::inline(&format!("local CLUSTER = \"{name}\"\n{SCRIPT}"));
    let lua = canonical::pack(&Lua { default_source_code: Some(script), ..Default::default() });
    codec::add_filter(cluster, proto::http_filter("berth.key_cache", lua));
}

/// The URL for the filter to fetch, and how often. It gets the copy of one period before, so two periods make up
/// `cacheDuration`. The fragment tells the script how long to keep a copy that is no longer asked for.
pub(super) fn fetch(keys: &RemoteKeys) -> (String, Duration) {
    if keys.server.backend.as_ref().is_some_and(|backend| !backend.is_key_server()) {
        return (keys.server.url.clone(), keys.kept_for);
    }
    let period = (keys.kept_for.as_secs() / 2).max(1);
    let root = if keys.server.url.matches('/').count() > 2 { "" } else { "/" };
    (format!("{}{root}#{period}", keys.server.url), Duration::from_secs(period))
}
